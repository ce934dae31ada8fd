"""Tools that one answer asks for start at once, and so reach the files in any order."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitstate
from gitstate._commands import file_order
from gitstate._commands.executions import open_fork, open_recording, open_replay
from gitstate._commands.options import Options
from support.commands import clean_environment, client_of
from support.folders import texts
from support.model import Answer

TOOLS = [("read", {}), ("write", {"path": "a"}), ("write", {"path": "b"})]


@pytest.fixture
def options(model, project):
    return Options(environ=clean_environment(model), folder=str(project), files=True)


@pytest.fixture
def run(store, model, project, options):
    """The tools happened not to overlap, and the last that was asked for came first."""
    model.script(Answer(tool_calls=TOOLS))
    with client_of(open_recording(store, "r", ["agent"], options)) as client:
        client.chat("Go.")
        for name, arguments in (TOOLS[2], TOOLS[0], TOOLS[1]):
            told = client.begin(name, arguments)
            if arguments:
                (project / arguments["path"]).write_text("x")
            client.route("/tools/end", id=told["id"], result=name)
    return store.open("r")


@pytest.mark.parametrize("order", list(itertools.permutations(TOOLS)))
@pytest.mark.parametrize("forks", [False, True])
def test_they_get_their_records_whichever_comes_first(store, run, options, monkeypatch, order, forks):
    arrived, earlier = threading.Semaphore(0), file_order.FileOrder._earlier
    monkeypatch.setattr(file_order.FileOrder, "_earlier", lambda *given: arrived.release() or earlier(*given))
    if forks:
        execution = open_fork(store, run, "model#1", "alt", ["agent"], options)
    else:
        execution = open_replay(store, run, "main", ["agent"], options)
    with client_of(execution) as client, ThreadPoolExecutor(3) as pool:
        client.chat("Go.")
        told = []
        for tool in order:
            told.append(pool.submit(client.begin, *tool))
            assert arrived.acquire(timeout=60)
        assert [each.result().get("result") for each in told] == [name for name, _ in order]
    assert client.outcome.error is None and texts(client.outcome.head) == {"a": "x", "b": "x"}


def test_a_tool_that_never_comes_is_still_a_divergence(store, run, options, monkeypatch):
    monkeypatch.setattr(file_order, "_MOST_SECONDS", 0)
    with client_of(open_replay(store, run, "main", ["agent"], options)) as client:
        client.chat("Go.")
        assert client.begin(*TOOLS[1])["action"] == "stop"
    assert "finds other files" in client.outcome.error.message


def test_tools_that_overlapped_still_fit_once_their_arguments_are_cleaned(store, project, options):
    with client_of(open_recording(store, "r", ["agent"], options)) as client:
        client.chat("Use PIN-4711.")
        begun = {name: client.begin("write", {"path": name, "text": "PIN-4711"}) for name in "ab"}
        for name in "ab":
            (project / name).write_text("PIN-4711")
            client.route("/tools/end", id=begun[name]["id"], result="")
    copy = gitstate.clean_copy(store, "r", "copy", redact=["PIN-4711"])
    with client_of(open_replay(store, copy, "main", ["agent"], options)) as client:
        client.chat("Use PIN-4711.", status=400)
    assert "redact.txt" in client.outcome.error.hint
    with gitstate.Store(store.path, redact=["PIN-4711"]) as redacting:
        with client_of(open_replay(redacting, redacting.open("copy"), "main", ["agent"], options)) as client:
            client.chat("Use PIN-4711.")
            assert [client.begin("write", {"path": name, "text": "PIN-4711"})["action"] for name in "ab"] == [
                "return"
            ] * 2
        assert client.outcome.error is None
