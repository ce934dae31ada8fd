"""Calls that release 1.0 recorded still match, though today's are keyed, read and stored otherwise."""

from pathlib import Path

import pytest

import gitstate
from support.former_calls import former


@pytest.fixture
def run(store):
    gitstate.import_run(store, Path(__file__).with_name("former-calls.bundle"))
    return store.open("former")


def test_it_replays_and_resumes(store, model, run):
    former.replay(store, "former", deps=model.origin)
    run.send("go", True)
    assert former.resume(store, "former", deps=model.origin).status() == "done"
    former.replay(store, "former", deps=model.origin)
    assert not model.requests


def test_a_fork_reuses_its_calls_and_its_effect(store, model, run):
    before = [call["id"] for snapshot in run.log() for call in snapshot.step.calls]
    with pytest.raises(gitstate.InvalidState, match="secret"):
        former.fork(store, "former", at="urls", branch="again", deps=model.origin)
    assert [call["id"] for snapshot in run.log("again") for call in snapshot.step.calls] == before
    assert run.head("again").get("outputs/replies") == run.head().get("outputs/replies")
    assert not model.requests
