"""The index's SQLite file, which lets a new process start from what earlier ones read.

It is only a cache, so no trouble with it is an error: a file that is damaged is deleted, and one that is locked or
read-only is done without. Each row has a checksum, since SQLite does not notice a changed byte in a value.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping

FOLDER = ".index"

_TABLE = "CREATE TABLE IF NOT EXISTS runs (folder BLOB PRIMARY KEY, record BLOB NOT NULL, checksum INTEGER NOT NULL)"
_SECONDS_OF_PATIENCE = 2.0
_MOST_LOOKUPS = 500


class IndexFile:
    """Maps a run's folder to a record. A record written under another `version` reads as absent."""

    def __init__(self, store: str, version: str = "") -> None:
        self._folder = f"{store}/{FOLDER}"
        self._path = f"{self._folder}/runs.sqlite"
        self._seed = zlib.crc32(version.encode())
        self._was_locked = False

    def load(self, folders: Collection[str] | None = None) -> dict[str, bytes | None]:
        """The records of at least these folders, or of all. None stands for a row that cannot be used."""
        records: dict[str, bytes | None] = {}
        if os.path.isfile(self._path):
            with self._forgiving(), self._connection() as connection:
                query, keys = "SELECT folder, record, checksum FROM runs", list[bytes]()
                if folders is not None and len(folders) <= _MOST_LOOKUPS:
                    keys = list(map(os.fsencode, folders))
                    query += f" WHERE folder IN ({','.join('?' * len(keys))})"
                for folder, record, checksum in connection.execute(query, keys):
                    if type(folder) is not bytes or type(record) is not bytes:
                        raise sqlite3.DatabaseError("a row has the wrong types")
                    records[os.fsdecode(folder)] = record if checksum == self._checksum(folder, record) else None
        return records

    def save(self, records: Mapping[str, bytes], is_current: Callable[[str], bool]) -> None:
        """`is_current` is asked with the file locked, so no record can come back after `erase` has removed it."""
        if not records or self._was_locked:
            return
        with self._forgiving():
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._folder)
                with open(f"{self._folder}/.gitignore", "w") as file:
                    file.write("*\n")
            with self._connection() as connection:
                connection.execute("BEGIN IMMEDIATE")
                connection.execute(_TABLE)
                rows = [(os.fsencode(folder), record) for folder, record in records.items() if is_current(folder)]
                connection.executemany(
                    "INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", [(*row, self._checksum(*row)) for row in rows]
                )
                connection.execute("COMMIT")

    def erase(self, folders: Collection[str]) -> None:
        """Leave no byte of these records, even if that takes deleting the file."""
        if not folders or not os.path.isfile(self._path):
            return
        try:
            with self._connection() as connection:
                connection.execute("BEGIN IMMEDIATE")
                keys = [(os.fsencode(folder),) for folder in folders]
                deleted = connection.executemany("DELETE FROM runs WHERE folder = ?", keys).rowcount
                connection.execute("COMMIT")
                if deleted:  # SQLite leaves copies of the rows that it moves between pages
                    connection.execute("VACUUM")
        except (sqlite3.Error, UnicodeError):
            self._delete()

    def _checksum(self, folder: bytes, record: bytes) -> int:
        return zlib.crc32(record, zlib.crc32(folder, self._seed))

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One for each use, so that threads and forked children share none."""
        connection = sqlite3.connect(self._path, timeout=_SECONDS_OF_PATIENCE, isolation_level=None)
        with contextlib.closing(connection):
            for setting in ("synchronous = OFF", "secure_delete = ON", "temp_store = MEMORY"):
                connection.execute(f"PRAGMA {setting}")
            yield connection

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            pass
        except (sqlite3.Error, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            self._was_locked = code == sqlite3.SQLITE_BUSY
            is_new = "no such table" in str(error)  # another process has only just made the file
            if not is_new and code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL):
                self._delete()

    def _delete(self) -> None:
        for ending in ("-journal", ""):
            with contextlib.suppress(OSError):
                os.unlink(self._path + ending)
