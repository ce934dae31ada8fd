"""Following a run, embedded and through the daemon."""

import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time

import pytest
import watchfiles

import gitstate
from gitstate._storage import signals
from support.cli import cli
from support.daemon import GITSTATE
from support.git import git

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def run(either, name):
    return either.create(name, {"a": 0, "b": 0})


def names(snapshots):
    return [f"{snapshot.branch}:{snapshot.step.name}" for snapshot in snapshots]


@contextlib.contextmanager
def later(action):
    """Do it once the listener has had time to start waiting."""
    timer = threading.Timer(0.15, action)
    timer.start()
    yield
    timer.join()


def events(text):
    blocks = [dict(line.split(": ", 1) for line in block.split("\n")) for block in text.split("\n\n") if block]
    return [{**block, "data": json.loads(block["data"])} for block in blocks]


def tangle(run, steps):
    choose = random.Random(7).choice
    for number in range(steps):
        branches = list(run.branches())
        one, other = choose(branches), choose(branches)
        if number % 5 == 4 and one != other:
            run.merge(other, one)
        else:
            run.commit(run.head(one), f"s{number}", set={f"k{number}": 1}, branch=choose([one, one, f"b{number}"]))
    return {snapshot.id for branch in run.branches() for snapshot in run.log(branch)}


def test_it_starts_from_the_call_and_not_from_the_first_next(run):
    run.commit("main", "before")
    snapshots = run.watch(timeout=0)
    run.commit("main", "after")
    run.branch("empty")
    assert names(snapshots) == ["main:after"]
    assert names(run.watch(after={}, timeout=0)) == ["main:start", "main:before", "main:after"]


def test_stopping_after_any_snapshot_misses_nothing_and_parents_come_first(run):
    everything = tangle(run, 30)
    cursor, seen = {}, []
    for _ in everything:
        with run.watch(after=cursor, timeout=0) as snapshots:
            snapshot = next(snapshots)
            cursor = snapshots.cursor
        assert set(snapshot.parents) <= set(seen)
        seen.append(snapshot.id)
    assert set(seen) == everything and list(run.watch(after=cursor, timeout=0)) == []


def test_a_branch_or_a_path(run):
    cursor, base = run.branches(), run.head()
    run.commit(base, "b", set={"b": 1})
    run.commit(run.commit(base, "a", set={"a": 1}, branch="side"), "same a", set={"a": 1})
    run.merge("side")
    assert names(run.watch(after=cursor, branch="main", timeout=0)) == ["main:b", "main:merge"]
    assert names(run.watch(after=cursor, branch="side", timeout=0)) == ["side:a", "side:same a"]
    assert names(run.watch(after=cursor, path="a", timeout=0)) == ["side:a", "main:merge"]
    assert names(run.watch(after=cursor, branch="not yet", timeout=0)) == []


def test_a_hash_that_the_run_lacks_repeats_rather_than_skips(run):
    assert names(run.watch(after={"main": "0" * 40}, timeout=0)) == ["main:start"]


def test_commits_of_the_library_and_of_git_push_arrive(run, direct, tmp_path):
    with run.watch(timeout=10) as snapshots:
        with later(lambda: direct.open(run.name).commit("main", "line\u2028break")):
            assert names([next(snapshots)]) == ["main:line\u2028break"]
        git(tmp_path, "clone", "-q", run.path, "clone")
        (tmp_path / "clone/state/a.json").write_text("{ not json")
        git(tmp_path / "clone", "commit", "-qam", "by hand")
        with later(lambda: git(tmp_path / "clone", "push", "-q", "origin", "HEAD:refs/heads/fix/typo")):
            broken = next(snapshots)
    assert names([broken]) == ["fix/typo:by hand"]
    with pytest.raises(gitstate.CorruptRun):
        _ = broken.state_id


def test_removing_the_run_ends_the_stream_with_an_error(run, direct):
    with later(direct.open(run.name)._history.repository.destroy), pytest.raises(gitstate.RunNotFound):
        next(run.watch(timeout=10))


def test_file_events_wake_a_listener_without_the_backstop(store, monkeypatch):
    monkeypatch.setattr(signals, "_BACKSTOP_SECONDS", 1000)
    run = store.create("r")
    with run.watch(timeout=10) as snapshots:
        for step in ("one", "two", "three"):
            with later(lambda step=step: run.commit("main", step)):
                assert next(snapshots).step.name == step


def test_polling_takes_over_when_no_inotify_watch_is_left(store, monkeypatch):
    def exhausted(*paths, **options):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(watchfiles, "watch", exhausted)
    run = store.create("r")
    with run.watch(timeout=10) as snapshots, later(lambda: run.commit("main", "polled")):
        assert next(snapshots).step.name == "polled"


def inotify_watches(pid):
    count = 0
    for name in os.listdir(f"/proc/{pid}/fdinfo"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/fdinfo/{name}") as info:
            count += info.read().count("inotify wd:")
    return count


def eventually(check):
    deadline = time.monotonic() + 10
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@linux_only
def test_only_runs_with_listeners_are_watched_and_each_once(daemon, http, connected, name):
    for suffix in "abc":
        connected.create(name + suffix)
    with contextlib.ExitStack() as streams:
        for suffix in "aab":
            streams.enter_context(http.stream("GET", f"/v1/runs/{name}{suffix}/watch"))
        eventually(lambda: inotify_watches(daemon.process.pid) == 2)
    eventually(lambda: inotify_watches(daemon.process.pid) == 0)


def test_each_event_id_resumes_with_exactly_the_rest(http, connected, name):
    everything = tangle(connected.create(name), 25)
    url = f"/v1/runs/{name}/watch?timeout=0"
    ready, *snapshots, end = events(http.get(f"{url}&after={{}}").text)
    assert (ready["event"], end["event"]) == ("ready", "end")
    assert {event["data"]["id"] for event in snapshots} == everything
    for index, event in enumerate([ready, *snapshots]):
        rest = events(http.get(url, headers={"last-event-id": event["id"]}).text)[1:-1]
        assert [again["data"] for again in rest] == [expected["data"] for expected in snapshots[index:]]


def test_many_branches_keep_ids_short_and_lose_nothing(http, direct, name):
    run = direct.create(name)
    made = [run.commit(run.at("main"), "work", branch=f"b{number}").id for number in range(140)]
    stream = events(http.get(f"/v1/runs/{name}/watch?timeout=0&after=start").text)
    assert sorted(event["data"]["id"] for event in stream[2:-1]) == sorted(made)
    merged = run.merge([f"b{number}" for number in range(140)])
    assert events(http.get(f"/v1/runs/{name}/watch?timeout=0").text)[0]["id"] == merged.id


def test_a_listener_that_never_reads_holds_up_no_writer_and_misses_nothing(daemon, connected, name):
    run = connected.create(name)
    head = run.head()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.connect(daemon.socket)
        listener.sendall(f"GET /v1/runs/{name}/watch HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        received = listener.recv(4096)
        for _ in range(40):  # 4 MB of events, far more than the socket holds
            head = run.commit(head, "wide", reads=["x" * 1000] * 100)
        listener.settimeout(20)
        while b'"number": 41' not in received:
            received += listener.recv(1 << 20)
    assert received.count(b"event: snapshot") == 40


def test_a_hundred_listeners_each_hear_every_commit(http, connected, name):
    run = connected.create(name)
    with contextlib.ExitStack() as streams:
        url = f"/v1/runs/{name}/watch"
        listeners = [streams.enter_context(http.stream("GET", url)).iter_lines() for _ in range(100)]
        made = [run.commit("main", "step").id for _ in range(3)]
        for lines in listeners:
            ids = (line.removeprefix("id: ") for line in lines if line.startswith("id: "))
            assert list(itertools.islice(ids, 1, 4)) == made


def test_the_command_follows_a_run(store):
    run = store.create("r")
    command = [*GITSTATE, "--store", str(store.path), "watch", "r", "--json", "--path", "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            assert "Watching r" in watcher.stderr.readline()
            made = run.commit(run.commit("main", "other"), "evil\x1b[2J", set={"a": 1}, agent="me")
            assert json.loads(watcher.stdout.readline())["id"] == made.id
        finally:
            watcher.terminate()
    shown = cli(store, "watch", "r", "--after", "{}", "--timeout", "0").out
    assert shown.count("\n") == 3 and "\x1b" not in shown and "main:v3" in shown and "by me" in shown
