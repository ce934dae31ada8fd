"""A snapshot that a daemon holds."""

from __future__ import annotations

import datetime
import functools
import os
from typing import TYPE_CHECKING, Any

from gitstate._client.wire import record
from gitstate._errors import PathNotFound
from gitstate._store.files import file_path
from gitstate._store.snapshot import REQUIRED
from gitstate._values.paths import PathLike, format_path, parse_path
from gitstate._values.plain import from_state
from gitstate._values.records import Call, StepRecord

if TYPE_CHECKING:
    from gitstate._client.run import RemoteRun


class RemoteSnapshot:
    """As `Snapshot`. Its step came with it; its state is fetched by hash, a path at a time."""

    def __init__(self, run: RemoteRun, document: dict[str, Any]) -> None:
        self._document = document
        self.run = run
        self.id: str = document["id"]
        self.number: int = document["number"]
        self.branch: str = document["branch"]

    @property
    def state_id(self) -> str:
        if self._document["state_id"] is None:
            self.get(())  # raises CorruptRun, with the cause
        return str(self._document["state_id"])

    @property
    def parents(self) -> list[str]:
        return list(self._document["parents"])

    @property
    def time(self) -> datetime.datetime:
        return datetime.datetime.fromisoformat(self._document["time"])

    @functools.cached_property
    def step(self) -> StepRecord:
        return record(StepRecord, self._document["step"])

    @property
    def rules(self) -> dict[str, str]:
        return dict(self._read("rules"))

    @property
    def schema(self) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = self._read("schema")
        return schema

    @property
    def state(self) -> dict[str, Any]:
        return dict(self.get(()))

    def get(self, path: PathLike, default: Any = REQUIRED, *, schema: Any = None) -> Any:
        keys = parse_path(path)
        try:
            value = self._read("state", path=format_path(keys))
        except PathNotFound:
            if default is REQUIRED:
                raise
            return default
        return value if schema is None else from_state(value, schema, keys)

    def calls(self) -> list[Call]:
        return [record(Call, call) for call in self._read("calls")]

    def files(self) -> list[str]:
        return list(self._read("files"))

    def read_file(self, path: str | os.PathLike[str]) -> bytes:
        return bytes(self._read("file", path=file_path(path)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteSnapshot) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Snapshot {self.id[:8]} v{self.number} {self.step.name!r}>"

    def _read(self, part: str, **query: str) -> Any:
        return self.run._get(f"/snapshots/{self.id}/{part}", **query)
