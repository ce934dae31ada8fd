"""Nothing that was acknowledged is lost or doubled, whatever happens to the daemon."""

import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import gitstate
from gitstate._client.local_http import LocalHttp
from gitstate._store.answers import inbox
from support.daemon import Daemon
from support.git import assert_fsck_clean


def test_32_clients_commit_through_kills_and_restarts(tmp_path):
    finish, acknowledged = threading.Event(), [[] for _ in range(32)]

    def work(number):
        """Half of the clients have a run each, and half contend for two runs."""
        with gitstate.connect(daemon.socket, timeout=60) as store:
            run = store.open(f"shared{number % 4}") if number % 2 else store.create(f"own{number}", {"log": []})
            started.wait()
            head = run.head()
            while not finish.is_set():
                item = [number, len(acknowledged[number])]
                try:
                    head = run.commit(head, "add", append={"log": item})
                    acknowledged[number].append((run.name, head.id, item))
                except gitstate.StaleSnapshot:
                    head = run.head()

    def progress(commits):
        goal = sum(map(len, acknowledged)) + commits
        while sum(map(len, acknowledged)) < goal and not any(client.done() for client in clients):
            time.sleep(0.005)

    with Daemon(tmp_path) as daemon, ThreadPoolExecutor(33) as pool:
        store, started = daemon.connect(timeout=60), threading.Barrier(33, timeout=60)
        watched, _ = (store.create(f"shared{number}", {"log": []}) for number in (1, 3))
        snapshots = watched.watch()
        listener = pool.submit(lambda: [s.id for s in itertools.takewhile(lambda s: s.step.name != "last", snapshots)])
        clients = [pool.submit(work, number) for number in range(32)]
        try:
            started.wait()
            for workers_too in (True, False, True):
                progress(40)
                daemon.kill(workers_too=workers_too)
                daemon.start()
            progress(40)
            os.kill(daemon.pids()[1], signal.SIGKILL)
            progress(40)
        finally:
            finish.set()
            failures = [client.exception() for client in clients]
            watched.commit("main", "last")
        assert failures == [None] * 32
        heard = listener.result()
        snapshots.close()
        assert (daemon.stop(), daemon.log) == (0, "")

    with gitstate.Store(tmp_path) as store:
        for name in store.list():
            run, ours = store.open(name), [entry for own in acknowledged for entry in own if entry[0] == name]
            assert sorted(run.head().get("log")) == sorted(item for _, _, item in ours)
            assert all(run.at(id).get("log")[-1] == item for _, id, item in ours)
            assert_fsck_clean(run.path)
        assert heard == [snapshot.id for snapshot in reversed(store.open("shared1").log()[1:-1])]


@pytest.mark.parametrize("is_httpx_watched", [False, True])
def test_every_write_survives_the_loss_of_its_answer(is_httpx_watched, connected, direct, name, monkeypatch):
    send, answered = httpx.HTTPTransport.handle_request, set()

    def lose_first_answers(transport, request):
        response = send(transport, request)
        if request.method == "POST" and request.content not in answered:
            answered.add(request.content)
            response.close()
            raise httpx.ReadError("cut off")
        return response

    def lose_first_local_answers(local, method, target, headers, body, send=LocalHttp.send):
        answer = send(local, method, target, headers, body)
        if method == "POST" and body not in answered:
            answered.add(body)
            raise gitstate.DaemonUnavailable("cut off")
        return answer

    if is_httpx_watched:
        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lose_first_answers)
    else:
        monkeypatch.setattr(LocalHttp, "send", lose_first_local_answers)
    run = connected.create(name, {"n": 0})
    run.commit(run.branch("side"), "step", set={"n": 1})
    run.commit("step", "step")  # the name means two snapshots by the time of the retry
    run.merge("side", base="main")
    run.adopt("side")
    run.set_rules({"n": "sum"})
    run.set_schema({"type": "object"}, migrate=lambda state: {"n": state["n"] + 1})
    run.send("answer", 1)
    local = direct.open(name)
    steps = [snapshot.step.name for snapshot in local.log()]
    assert steps == ["migrate", "set rules", "adopt", "merge", "step", "step", "start"] and len(answered) == 9
    assert local.head().state == {"n": 2}
    assert len(local._log.in_slot(inbox("main", "answer"))) == 1


def test_a_clients_own_request_id_costs_no_search_of_old_history(connected, direct, name, monkeypatch):
    head = connected.create(name).head()
    for _ in range(30):
        head = head.run.commit(head, "step")
    run, read = direct.open(name), set()
    commit = run._history.commit
    monkeypatch.setattr(run._history, "commit", lambda id: read.add(id) or commit(id))
    assert run.commit(head.parents[0], "step", request_id=head.step.request_id).id == head.id
    assert len(read) <= 3


def test_a_tcp_client_gives_up_in_time_and_goes_on_after_a_restart(tmp_path):
    with Daemon(tmp_path, "--port", 0) as daemon, gitstate.connect(daemon.url, daemon.token, timeout=0.2) as store:
        base = store.create("r").head()
        first = base.run.commit(base, "once", request_id="r1")
        daemon.command[-1] = daemon.url.rpartition(":")[2]
        daemon.kill()
        with pytest.raises(gitstate.DaemonUnavailable, match="may have landed") as failure:
            base.run.commit(first, "unsure")
        daemon.start()
        assert base.run.commit(base, "once", request_id="r1") == first
        assert base.run.commit(first, "unsure", request_id=failure.value.request_id).number == 3
