"""Importing the threads of a SqliteSaver file."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import sqlite3
from collections.abc import Iterator
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import ERROR

from gitstate._errors import GitStateError, InvalidArgument
from gitstate._store.interface import redactor_of
from gitstate._store.store import Store
from gitstate._values.paths import brief
from gitstate._values.redaction import scrub
from gitstate.integrations.langgraph._codec import Codec
from gitstate.integrations.langgraph._pending import Write
from gitstate.integrations.langgraph._secrets import is_secret
from gitstate.integrations.langgraph._thread import Thread
from gitstate.integrations.langgraph._threads import Threads, add_missing_writes

_WHERE = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"


def import_sqlite(
    store: Store, path: str | os.PathLike[str], *, serde: SerializerProtocol | None = None
) -> dict[str, int]:
    """Copy every thread of a SqliteSaver file into `store`, and give the number of checkpoints added to each.

    The file is only read. What the store has already is skipped, so an import can be repeated or taken up again.
    No class is needed or imported, unless `serde` is given: that is for files with encrypted or pickled values.
    """
    threads = Threads(store)
    with _reading(pathlib.Path(path).expanduser().absolute()) as database:
        names = [name for (name,) in database.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")]
        for name in names:
            threads.find(name)  # refuses a name that cannot be used, before anything is written
        return {name: _Importer(database, store, serde).copy(name, threads) for name in names}


@contextlib.contextmanager
def _reading(file: pathlib.Path) -> Iterator[sqlite3.Connection]:
    hint = "Give the database file of a SqliteSaver."
    if not os.path.isfile(file):
        raise InvalidArgument(f"There is no file {file}.", hint)
    # Even a read-only connection leaves -wal and -shm files behind, unless it is told that there is no writer.
    in_use = any(os.path.exists(f"{file.resolve()}-{ending}") for ending in ("wal", "journal"))
    uri = f"{file.as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            database.execute("BEGIN")
            if "thread_ts" in {column[1] for column in database.execute("PRAGMA table_info(checkpoints)")}:
                raise InvalidArgument(
                    f"{file} was written by the SqliteSaver of LangGraph 0.1 or earlier, which keyed checkpoints by "
                    "thread_ts. Today's LangGraph cannot resume those, so they are not imported.",
                    "Read each thread's state with that release, and give it to a new thread with update_state.",
                )
            yield database
    except sqlite3.Error as error:
        raise InvalidArgument(f"{file} cannot be read as a SqliteSaver's database: {error}.", hint) from None


class _Importer:
    def __init__(self, database: sqlite3.Connection, store: Store, serde: SerializerProtocol | None) -> None:
        self._database = database
        self._keeps_bytes = serde is None
        # With this hook an object stays the bytes that it was, and is written back as such.
        self._serde = serde or JsonPlusSerializer(__unpack_ext_hook__=ormsgpack.Ext)
        self._codec = Codec(self._serde, redactor_of(store), live=False)
        self._items: dict[bytes, Any] = {}
        columns = {column[1] for column in database.execute("PRAGMA table_info(writes)")}
        self._task_path = "task_path" if "task_path" in columns else "''"

    def copy(self, name: str, threads: Threads) -> int:
        query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_id"
        added = 0
        for ns, id in self._database.execute(query, (name,)).fetchall():
            with _located(name, id):
                thread, writes = threads.find(name), self._writes(name, ns, id)
                if thread is None or not thread.has(ns, id):
                    thread = self._copy_checkpoint(threads, name, ns, id)
                    added += 1
                add_missing_writes(thread, ns, id, writes)
        if thread:
            thread.history.repository.close()
        return added

    def _copy_checkpoint(self, threads: Threads, name: str, ns: str, id: str) -> Thread:
        query = f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints {_WHERE}"
        parent, kind, data, metadata = self._database.execute(query, (name, ns, id)).fetchone()
        checkpoint = self._serde.loads_typed((kind, data))
        checkpoint["channel_versions"] = _numbered(checkpoint["channel_versions"])
        checkpoint["versions_seen"] = {node: _numbered(seen) for node, seen in checkpoint["versions_seen"].items()}
        if self._keeps_bytes and kind == "msgpack":
            self._share_items(checkpoint["channel_values"])
        # SqliteSaver put all of `configurable` in the metadata.
        kept = {key: value for key, value in json.loads(metadata or "{}").items() if not is_secret(key, value)}
        thread = threads.find_or_create(name)
        thread.put(self._codec, ns, parent, checkpoint, kept)
        return thread

    def _share_items(self, values: dict[str, Any]) -> None:
        """Make items that the checkpoint before had the same objects, so that they are not converted again."""
        earlier, self._items = self._items, {}
        for items in values.values():
            for index, item in enumerate(items if type(items) is list else ()):
                data = ormsgpack.packb(item, option=ormsgpack.OPT_NON_STR_KEYS)
                items[index] = self._items[data] = earlier.get(data, item)

    def _writes(self, name: str, ns: str, id: str) -> list[Write]:
        query = f"SELECT {self._task_path}, task_id, idx, channel, type, value FROM writes {_WHERE}"
        writes = []
        for path, task, number, channel, kind, data in self._database.execute(query, (name, ns, id)):
            value = self._serde.loads_typed((kind, data))
            value = scrub(value) if channel == ERROR and isinstance(value, str) else value
            writes.append(Write(path, task, number, channel, self._codec.dump(value, (channel,))))
        return writes


def _numbered(versions: dict[str, Any]) -> dict[str, Any]:
    """SqliteSaver's versions are a counter and a random part. LangGraph cannot compare those with numbers."""
    return {name: int(old.partition(".")[0]) if isinstance(old, str) else old for name, old in versions.items()}


@contextlib.contextmanager
def _located(thread: str, id: str) -> Iterator[None]:
    place = f"Checkpoint {brief(id)} of thread {brief(thread)} cannot be imported"
    try:
        yield
    except GitStateError as error:
        raise type(error)(f"{place}. {error.message}", error.hint, **error.details) from None
    except NotImplementedError as error:
        hint = "For encrypted or pickled values, call import_sqlite from Python with the serde= that wrote them."
        raise InvalidArgument(f"{place} ({error}).", hint) from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        hint = "What came before it is imported. Mend or delete it in a copy of the file, and import that."
        raise InvalidArgument(f"{place}: it is damaged ({brief(error)}).", hint) from None
