"""Who gets in, how a daemon starts and ends, and what it logs."""

import os
import signal
import socket
import stat
import threading
from pathlib import Path

import httpx
import pytest

import gitstate
from gitstate_daemon import server, sockets
from support.cli import cli
from support.daemon import Daemon


@pytest.fixture
def tcp(daemon):
    with httpx.Client(base_url=daemon.url, trust_env=False, verify=False) as client:
        yield client


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_the_socket_and_the_token_are_the_owners_alone(daemon):
    token = Path(daemon.facts["token_file"])
    assert (mode(daemon.socket), mode(token), mode(token.parent)) == (0o600, 0o600, 0o700)
    assert daemon.url.startswith("http://127.0.0.1:") and daemon.token not in str(daemon.facts)


def test_tcp_needs_the_token_on_every_route(daemon, tcp, http):
    routes = [(method, path) for path, both in http.get("/openapi.json").json()["paths"].items() for method in both]
    for method, path in [*routes, ("get", "/openapi.json"), ("get", "/absent")]:
        response = tcp.request(method, path)
        assert (response.status_code, response.json()["code"]) == (401, "access_denied")
    for wrong in ("Bearer", "Bearer wrong", f"Basic {daemon.token}", f"Bearer {daemon.token[:-1]}", b"Bearer \xff"):
        assert tcp.get("/v1/runs", headers={"authorization": wrong}).status_code == 401
    assert tcp.get("/v1/runs", params={"token": daemon.token}).status_code == 401


def test_a_foreign_host_or_origin_is_refused_even_with_the_token(daemon, tcp):
    def status(**headers):
        return tcp.get("/v1/runs", headers={"authorization": f"Bearer {daemon.token}", **headers}).status_code

    assert status() == status(origin=daemon.url) == status(host="localhost:9", origin="http://localhost:9") == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", ""):
        assert status(host=host) == 403
    for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"{daemon.url}.other.example"):
        assert status(origin=origin) == 403


def test_a_page_cannot_use_the_socket_either(http):
    assert http.get("/v1/runs", headers={"host": "anything"}).status_code == 200
    assert http.get("/v1/runs", headers={"origin": "http://other.example"}).status_code == 403


def test_every_way_to_connect(daemon, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.invalid")
    monkeypatch.delenv("GITSTATE_TOKEN", raising=False)
    with pytest.raises(gitstate.AccessDenied):
        gitstate.connect(daemon.url)
    monkeypatch.setenv("GITSTATE_STORE", str(daemon.store))
    monkeypatch.setenv("GITSTATE_TOKEN", daemon.token)
    for arguments in [(), (daemon.store,), (daemon.socket,), (daemon.url,), (daemon.url + "/", daemon.token + "\r\n")]:
        with gitstate.connect(*arguments) as store:
            assert store.path == daemon.store


def test_connecting_to_nothing_says_how_to_start_a_daemon(tmp_path):
    with pytest.raises(gitstate.DaemonUnavailable, match="gitstate serve"):
        gitstate.connect(tmp_path, timeout=0)


def test_a_live_daemon_is_not_displaced(daemon, connected):
    assert "already running" in cli(gitstate.Store(daemon.store), "serve", status=1).err
    with gitstate.connect(daemon.socket) as again:
        assert again.list() == connected.list()


def test_what_is_not_a_dead_socket_is_left_alone(store, daemon, tmp_path, monkeypatch):
    def refused(*options):
        return cli(store, "serve", *options, status=1).err

    monkeypatch.chdir(tmp_path)
    Path("notes").write_text("mine")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind("other")
        other.listen()
        assert "already running" in refused("--socket", "other") and Path("other").is_socket()
    assert "not a socket" in refused("--socket", "notes") and Path("notes").read_text() == "mine"
    assert "longer than" in refused("--socket", "x" * 120)
    assert "No such file" in refused("--socket", "absent/socket")
    assert "already in use" in refused("--socket", "own", "--port", daemon.url.rpartition(":")[2])
    assert sorted(os.listdir()) == ["notes", "other", "runs"]


def test_a_token_lasts_until_others_could_have_read_it(tmp_path):
    path = tmp_path / "token"
    first = sockets.kept_token(path)
    assert sockets.kept_token(path) == first
    path.chmod(0o644)
    assert sockets.kept_token(path) != first and mode(path) == 0o600


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_a_deep_folder_and_ends_cleanly_despite_listeners(tmp_path, number):
    folder = tmp_path / ("deep" * 40)
    with Daemon(folder) as daemon, gitstate.connect(folder) as store:
        assert daemon.url is None and mode(Path(daemon.socket).parent) == 0o700
        run = store.create("r")
        run.commit("main", "s", set={"a": 1})
        with daemon.http().stream("GET", "/v1/runs/r/watch") as stream:
            pids = daemon.pids()
            os.killpg(daemon.process.pid, number)  # as a terminal or a service manager does
            assert b"event: ready" in stream.read()
        assert (daemon.process.wait(30), daemon.log) == (0, "")
        assert not list(Path(daemon.socket).parent.glob(Path(daemon.socket).name + "*"))
        for pid in pids:
            with pytest.raises(ProcessLookupError):
                os.kill(pid, 0)
    assert not list(run.path.glob("*journal*")) and gitstate.Store(folder).verify("r").ok


def test_a_bug_is_logged_without_its_values_and_a_page_may_be_public(store, capfd):
    ready = threading.Event()
    with server.Daemon(store) as daemon:
        url = daemon.open_port(0, token := sockets.new_token())
        daemon.app.get("/page")(lambda: "shell")
        daemon.app.get("/bug")(lambda value: int(value))
        thread = threading.Thread(target=daemon.run, args=[ready.set], kwargs={"public": ["/page"]})
        thread.start()
        try:
            assert ready.wait(30)
            with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
                assert (client.get("/page").status_code, client.get("/bug").status_code) == (200, 401)
                assert client.get("/page", headers={"host": "other.example"}).status_code == 403
                response = client.get("/bug?value=s3cret", headers={"authorization": f"Bearer {token}"})
        finally:
            daemon.stop()
            thread.join()
    assert (response.status_code, response.json()["code"]) == (500, "error")
    log = capfd.readouterr().err
    assert "Unexpected ValueError" in log and "s3cret" not in log + response.text and token not in log
