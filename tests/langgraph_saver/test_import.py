"""Importing a SqliteSaver file."""

import contextlib
import dataclasses
import sqlite3
import sys

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from gitstate.integrations.langgraph import GitStateSaver, import_sqlite
from support import graphs
from support.cli import cli
from support.git import git
from support.graphs import put, thread, values_of


@dataclasses.dataclass
class Order:
    item: str


@pytest.fixture
def file(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old" / "what? #1.sqlite"


def history(build, saver, name):
    states = build().compile(checkpointer=saver).get_state_history(thread(name))
    return [(state.values, state.next, state.config, state.parent_config, state.interrupts) for state in states]


def test_imported_threads_read_the_same_and_go_on(store, file):
    builds = {"chat": graphs.chat, "approval": graphs.approval, "deltas": lambda: graphs.deltas(4)}
    with SqliteSaver.from_conn_string(str(file)) as old:
        for name, build in builds.items():
            graph = build().compile(checkpointer=old)
            for _ in range(2):
                # Under the default durability SqliteSaver may store a join's live set after later nodes added to it.
                config = thread(name, api_key="hunter2-hunter2")
                graph.invoke({"messages": ["hi"], "log": ["a"]}, config, durability="sync")
        expected = {name: history(build, old, name) for name, build in builds.items()}
    original = file.read_bytes()

    assert "chat: 6 checkpoints imported" in cli(store, "import-langgraph", str(file)).out

    saver = GitStateSaver(store)
    assert {name: history(build, saver, name) for name, build in builds.items()} == expected
    resumed = graphs.approval().compile(checkpointer=saver).invoke(Command(resume="yes"), thread("approval"))
    assert resumed["log"][-3:] == ["draft", "yes", "sent"]
    assert store.open("chat").head().step.name == "answer"
    assert "hunter2" not in git(store.open("chat").path, "cat-file", "--batch-all-objects", "--batch")
    assert [found["checkpoints"] for found in cli(store, "import-langgraph", str(file), "--json").json] == [0, 0, 0]
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], original)


def test_a_file_in_use_imports_without_its_classes_and_again_later(store, file, monkeypatch):
    with SqliteSaver.from_conn_string(str(file)) as old:
        config = put(old, {"orders": [Order("tea")]})
        with monkeypatch.context() as patch:
            patch.delattr(sys.modules[Order.__module__], "Order")
            assert import_sqlite(store, file) == {"t": 1}
        assert values_of(GitStateSaver(store)) == {"orders": [Order("tea")]}
        put(old, {"orders": [Order("tea"), Order("rum")]}, config)
        assert import_sqlite(store, file) == {"t": 1}
    assert store.open("t").head().get("orders/1/item") == "rum"


@pytest.mark.parametrize(
    ("content", "message"), [(None, "There is no file"), (b"", "no such table"), (b"notes" * 99, "not a database")]
)
def test_a_wrong_file_is_explained(store, file, content, message):
    if content is not None:
        file.write_bytes(content)
    assert message in cli(store, "import-langgraph", str(file), status=1).err
    assert store.list() == []


@pytest.mark.parametrize(("change", "message"), [("checkpoint = x'c1'", "damaged"), ("type = 'msgpack+aes'", "serde=")])
def test_an_unreadable_checkpoint_is_named(store, file, change, message):
    with SqliteSaver.from_conn_string(str(file)) as old:
        id = put(old, {"n": 1})["configurable"]["checkpoint_id"]
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute(f"UPDATE checkpoints SET {change}")
    error = cli(store, "import-langgraph", str(file), status=1).err
    assert id in error and message in error
