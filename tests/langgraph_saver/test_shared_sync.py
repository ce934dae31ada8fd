"""A task's writes share the sync of the checkpoint after them, and are durable whether or not that comes."""

import concurrent.futures
import sys
import time

import pytest

import gitstate
from gitstate._storage.journal import Journal
from gitstate.integrations.langgraph import GitStateSaver, _outbox, _steps, _thread
from support.graphs import put, thread


def running(config):
    return {"configurable": {**config["configurable"], "__pregel_runtime": object()}}


def writes_on_disk(store, config):
    with gitstate.Store(store.path) as other:
        return GitStateSaver(other).get_tuple(config).pending_writes


@pytest.mark.parametrize("value", [2, sys.stdout], ids=["stored", "refused"])
def test_one_sync_stores_both_and_a_refused_checkpoint_loses_no_write(store, monkeypatch, value):
    saver, syncs, sync = GitStateSaver(store), [], Journal.sync
    first = put(saver, {"n": 1})
    monkeypatch.setattr(_outbox, "LONGEST_WAIT", 120)
    monkeypatch.setattr(Journal, "sync", lambda journal: syncs.append(sync(journal)))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        writing = pool.submit(saver.put_writes, running(first), [("n", 2)], "task")
        while not (saver._threads.find("t")._outbox._waiting or writing.done()):
            time.sleep(0.005)
        assert not writing.done()
        refusal = pool.submit(put, saver, {"n": value}, first).exception()
        writing.result()
    assert isinstance(refusal, gitstate.InvalidState) == (value is sys.stdout)
    assert (len(syncs), writes_on_disk(store, first)) == (1, [("task", "n", 2)])


def test_writes_that_no_checkpoint_follows_are_stored_before_the_call_returns(store):
    saver = GitStateSaver(store)
    saver.put_writes(running(put(saver, {"n": 1})), [("n", 2)], "task")
    assert writes_on_disk(store, thread()) == [("task", "n", 2)]


def test_writes_that_their_checkpoint_has_overtaken_still_share_its_sync(store, monkeypatch):
    saver, syncs, sync, writing = GitStateSaver(store), [], Journal.sync, []
    first = put(saver, {"n": 1})

    def describe_while_writes_arrive(*arguments):
        writing.append(pool.submit(saver.put_writes, running(first), [("n", 2)], "task"))
        deadline = time.monotonic() + 20
        while not saver._threads.find("t")._outbox._waiting and time.monotonic() < deadline:
            time.sleep(0.005)
        return _steps.describe(*arguments)

    monkeypatch.setattr(_outbox, "LONGEST_WAIT", 120)
    monkeypatch.setattr(_thread, "describe", describe_while_writes_arrive)
    monkeypatch.setattr(Journal, "sync", lambda journal: syncs.append(sync(journal)))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        put(saver, {"n": 2}, first)
        writing[0].result()
    assert (len(syncs), writes_on_disk(store, first)) == (1, [("task", "n", 2)])
