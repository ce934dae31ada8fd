"""Three workers and a web app, as real processes that are killed at random. `make soak` gives it 200 runs."""

import collections
import concurrent.futures
import contextlib
import http.client
import json
import os
import random
import socket
import subprocess
import sys
import time

import pytest

from gitstate._store.call_log import slot_for
from gitstate._store.interface import call_log_of
from support import tickets
from support.cli import cli, command_line

RUNS = int(os.environ.get("GITSTATE_SOAK_RUNS", 10))
KINDS = [
    "approved",
    "raced",
    "approved",
    "ignored",
    "approved",
    "cancelled",
    "approved",
    "raced",
    "approved",
    "failing",
]


class Processes:
    def __init__(self, store, listener, log):
        self.options = {
            "env": {"PATH": os.environ["PATH"], "GITSTATE_STORE": str(store.path)},
            "stdout": log,
            "stderr": log,
        }
        self.listener, self.kills = listener, 0
        self.lines = [command_line(None, "worker", tickets.__file__, "--jobs", 4)] * 3
        self.lines.append([sys.executable, "-P", tickets.__file__, str(listener.fileno())])
        self.running = list(map(self.start, self.lines))

    def start(self, line):
        return subprocess.Popen(line, pass_fds=[self.listener.fileno()], **self.options)

    def kill(self, index):
        assert self.running[index].poll() is None
        self.running[index].kill()
        self.running[index].wait()
        self.running[index] = self.start(self.lines[index])
        self.kills += 1

    def close(self):
        for process in self.running:
            process.kill()
            process.wait()


def post(address, path):
    """As a browser would, it sends the request again until an answer comes."""
    while True:
        connection = http.client.HTTPConnection(*address, timeout=120)
        with (
            contextlib.closing(connection),
            contextlib.suppress(ConnectionError, http.client.HTTPException, ValueError),
        ):
            connection.request("POST", path)
            return json.load(connection.getresponse())


def customer(store, address, name, kind):
    """Gives whether an approval was accepted."""
    post(address, f"/start/{name}/{kind}")
    while not (questions := post(address, f"/look/{name}/")):
        if store.open(name).status() == "done":
            return False
        time.sleep(0.1)
    if kind == "cancelled":
        post(address, f"/cancel/{name}/withdrawn")
    time.sleep(0.15 if kind == "raced" else 0)
    clicks = [] if kind == "ignored" else [post(address, f"/approve/{name}/{questions[0]}-{n}") for n in range(2)]
    assert [click for click in clicks[1:] if click not in ("question_closed", "run_cancelled")] == []
    return any(type(click) is list for click in clicks)


def settle_by_the_ledger(store, name, ledger):
    [effect] = cli(store, "effects", name, "--json").json
    if f"paid {name}\n" in ledger.read_text():
        cli(store, "effects", name, "--done", effect["id"], "--result", json.dumps(f"receipt {name}"))
    else:
        cli(store, "effects", name, "--not-done", effect["id"])
    tickets.ticket.resume(store, name)


@pytest.mark.timeout(180 + 5 * RUNS)
def test_every_run_finishes_once_and_no_effect_repeats(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (ledger := tmp_path / "ledger").touch()
    rng, kinds = random.Random(1), {f"t{number}": KINDS[number % len(KINDS)] for number in range(RUNS)}
    with contextlib.ExitStack() as closing:
        pool = closing.enter_context(concurrent.futures.ThreadPoolExecutor(6))
        listener = closing.enter_context(socket.create_server(("127.0.0.1", 0)))
        processes = Processes(store, listener, closing.enter_context(open(tmp_path / "log", "a")))
        closing.callback(processes.close)
        approved = {name: pool.submit(customer, store, listener.getsockname(), name, kinds[name]) for name in kinds}
        settled = paid_at_last_kill = 0
        while True:
            time.sleep(0.03)
            # Kills follow progress and not the clock, so that they fall while work is under way on any machine.
            if (paid := ledger.read_text().count("paid")) >= paid_at_last_kill + 2:
                paid_at_last_kill = paid
                processes.kill(rng.randrange(4))
            if all(future.done() for future in approved.values()):
                unfinished = [found for found in store.find() if found.status not in ("done", "cancelled")]
                if all(found.error for found in unfinished):
                    blocked = [found.name for found in unfinished if found.error["type"] == "EffectBlocked"]
                    if not blocked:
                        break
                    for name in blocked:
                        settle_by_the_ledger(store, name, ledger)
                    settled += len(blocked)
                time.sleep(0.2)
    approved = {name: future.result() for name, future in approved.items()}

    world = collections.Counter(ledger.read_text().splitlines())
    sys.stderr.write(f"{RUNS} runs, {processes.kills} kills, {settled} effects settled, {world.total()} lines\n")
    assert processes.kills and "Traceback" not in (tmp_path / "log").read_text()
    for name, kind in kinds.items():
        run = store.open(name)
        assert run.status() == {"cancelled": "cancelled", "failing": "failed"}.get(kind, "done")
        assert world[f"paid {name}"] == (approved[name] and kind != "failing")
        assert approved[name] == (kind in ("approved", "failing")) or kind == "raced"
        if kind == "failing":
            assert 1 <= world[f"tried {name}"] <= 3  # a kill may come between the try and its record
        elif kind != "cancelled":
            outputs, log = run.head().get("outputs"), call_log_of(run)
            assert (outputs["approved"], outputs["told"]) == (approved[name], ["customer", "accounts"])
            assert [log.fields(entry)["status"] for entry in log.in_slot(slot_for("status", "main"))].count("done") == 1
        assert tickets.ticket.replay(store, name).steps
    assert collections.Counter(ledger.read_text().splitlines()) == world
