"""Requests that travel in the caller's own thread behave as those of the shared client do."""

import asyncio
import contextlib
import gzip
import random
import shutil
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitstate import ModelError
from gitstate._recording.http import background
from gitstate._recording.http.background import await_, wait
from gitstate._recording.http.wire import Wire

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"content-length: 5\r\n\r\nhello"
STREAM = OK + b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n"
ZIPPED = gzip.compress(b"hello", mtime=0)
PATIENCE = 30


class Server:
    """Gives each request to `answer(connection)`, and leaves if that returns True."""

    def __init__(self, answer, tls):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.listener.getsockname()[1]}/v1?a=b"
        self.requests, self.connections = [], 0
        self.asked, self.ended = threading.Event(), threading.Event()
        threading.Thread(target=self.accept, args=(answer, tls), daemon=True).start()

    def accept(self, answer, tls):
        with contextlib.suppress(OSError):
            while True:
                connection = self.listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self.talk, args=(connection, answer, tls), daemon=True).start()

    def talk(self, plain, answer, tls):
        with contextlib.suppress(OSError), tls.wrap_socket(plain, server_side=True) if tls else plain as connection:
            request = b""
            while data := connection.recv(4096):
                if (request := request + data).endswith(b"{}"):
                    self.requests.append(request)
                    self.asked.set()
                    request = b""
                    if answer(connection):
                        break
        self.ended.set()


@pytest.fixture
def serve(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr(background, "_made", {})
    servers = []

    def start(answer, *, leave=False, tls=None):
        servers.append(Server(answer if callable(answer) else lambda to: to.sendall(answer) or leave, tls))
        return servers[-1]

    yield start
    for server in servers:
        server.listener.shutdown(socket.SHUT_RDWR)
        server.listener.close()
    background.submit(background.shared_client().aclose()).result(PATIENCE)
    background.direct_pool().close()


@pytest.fixture(params=["blocking", "awaited"])
def drive(request):
    return wait if request.param == "blocking" else lambda job: asyncio.run(await_(job))


def wire_to(server, **timeouts):
    return Wire("POST", server.url, {"X-Kind": "a b"}, b"{}", timeouts)


def fetch(drive, server, deadline=None):
    wire = wire_to(server)
    drive(wire.send(deadline))
    wire.close()
    return wire


@pytest.mark.parametrize(
    ("answer", "leave"),
    [
        (HELLO, False),
        (b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + HELLO, False),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", False),
        (OK + b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n%s" % (len(ZIPPED), ZIPPED), False),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True),
    ],
)
def test_each_framing_is_read_and_an_open_connection_is_used_again(serve, drive, answer, leave):
    server = serve(answer, leave=leave)
    assert [fetch(drive, server).body for _ in range(2)] == [b"hello"] * 2
    assert server.connections == (2 if leave else 1)
    assert server.requests[0].startswith(b"POST /v1?a=b HTTP/1.1\r\n")
    assert b"\r\nx-kind: a b\r\n" in server.requests[0].lower()


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"nonsense\r\n\r\n",
        HELLO[:-1],
        OK + b"content-len",
        OK + b"transfer-encoding: chunked\r\n\r\n5\r\nhe",
        OK + b"transfer-encoding: chunked\r\n\r\nzz\r\n",
        OK + b"content-encoding: gzip\r\ncontent-length: 5\r\n\r\nhello",
    ],
)
def test_a_broken_answer_is_a_lost_connection(serve, drive, answer):
    with pytest.raises(ModelError, match="connection to the model server failed"):
        fetch(drive, serve(answer, leave=True))


def test_a_mangled_answer_is_read_or_is_a_lost_connection(serve):
    chance, sent = random.Random(1), []
    server = serve(lambda connection: connection.sendall(sent[-1]) or True)
    framings = [HELLO, STREAM + b"0\r\n\r\n", OK + b"content-encoding: gzip\r\n\r\n" + ZIPPED]
    for _ in range(100):
        answer = bytearray(chance.choice(framings))
        at = chance.randrange(len(answer))
        answer[at : at + chance.choice([0, 1, 1000])] = chance.choice([b"", b"\r\n", b"-", b"9" * 30, b"\xff", b":"])
        sent.append(answer)
        wire = wire_to(server)
        try:
            wait(wire.send(PATIENCE))
            while wire.streaming and wait(wire.read()):
                pass
            assert b"\n\n" in answer.replace(b"\r", b"")
        except ModelError as error:
            assert error.details["reason"] == "connection"
        wire.close()
        background.direct_pool().close()


def test_a_blocking_caller_does_not_use_the_loop_and_notices_that_a_server_has_left(serve, monkeypatch):
    monkeypatch.setattr(Wire, "_send", None)
    server = serve(HELLO, leave=True)
    fetch(wait, server)
    assert server.ended.wait(PATIENCE)
    assert fetch(wait, server).body == b"hello"


@pytest.mark.parametrize("start", [OK + b"x: ", OK + b"content-length: 99999\r\n\r\n"])
def test_the_deadline_holds_against_a_trickle(serve, drive, start):
    def trickle(connection):
        connection.sendall(start)
        while not threading.Event().wait(0.01):
            connection.sendall(b"x")

    with pytest.raises(ModelError, match="did not answer in time"):
        fetch(drive, serve(trickle), deadline=0.2)


@pytest.mark.parametrize("answer", [b"", STREAM])
def test_another_thread_can_hang_up(serve, answer):
    server = serve(answer)
    wire = wire_to(server)

    def read():
        wait(wire.send())
        while wait(wire.read()):
            pass

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read)
        assert server.asked.wait(PATIENCE)
        wire.close()
        with pytest.raises(ModelError, match="still open"):
            reading.result(PATIENCE)
    assert server.ended.wait(PATIENCE)


def test_a_stream_that_began_blocking_can_be_awaited_and_cancelled(serve):
    server = serve(STREAM)
    wire = wire_to(server)
    wait(wire.send())

    async def read():
        assert await await_(wire.read()) == b"hi"
        await asyncio.wait_for(await_(wire.read()), 0.05)

    with pytest.raises(TimeoutError):
        asyncio.run(read())
    assert server.ended.wait(PATIENCE)


def test_a_stream_that_never_ends_is_drained_only_for_a_moment(serve):
    server = serve(STREAM)
    wire = wire_to(server)
    wait(wire.send())
    wire.close(drain=True)
    assert server.ended.wait(PATIENCE)


def test_a_proxy_is_not_passed_by(serve, drive, monkeypatch):
    server, proxy = serve(HELLO), serve(HELLO)
    monkeypatch.setenv("http_proxy", proxy.url.partition("/v1")[0])
    fetch(drive, server)
    assert not server.requests and proxy.requests[0].startswith(f"POST {server.url} ".encode())


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.parametrize(("name", "is_trusted"), [("IP:127.0.0.1", True), ("IP:127.0.0.1", False), ("DNS:other", True)])
def test_tls_checks_the_certificate_and_its_name(serve, drive, monkeypatch, tmp_path, name, is_trusted):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName={name}".split()
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    server = serve(HELLO, tls=tls)
    if is_trusted and name.startswith("IP"):
        assert [fetch(drive, server).body for _ in range(2)] == [b"hello"] * 2
        assert server.connections == 1
    else:
        with pytest.raises(ModelError, match="certificate"):
            fetch(drive, server)
        assert not server.requests
