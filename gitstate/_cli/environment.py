"""The one object that every command is given."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import click

from gitstate._cli.terminal import CONTROLS, quoted
from gitstate._errors import InvalidArgument, RunNotFound
from gitstate._store.history import MAIN
from gitstate._store.store import Store
from gitstate._values.paths import MISSING
from gitstate._values.tagged import dumps, dumps_indented

if TYPE_CHECKING:
    from gitstate._store.run import Run
    from gitstate._store.snapshot import Snapshot
    from gitstate._workflows.workflow import Workflow

_RAW_IN_JSON = re.compile(f"(?!\n)[{CONTROLS}]")


class Environment:
    """The store, the meaning of RUN@REV and FLOW, and the way out to the user."""

    def __init__(self, store_path: str | None = None, *, json: bool = False) -> None:
        self.json = json
        self.store_path = store_path
        self._stdout = sys.stdout
        self._closing = contextlib.ExitStack()
        self._located: Run | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    @functools.cached_property
    def store(self) -> Store:
        return self._closing.enter_context(Store(self.store_path))

    def locate(self, name: str) -> tuple[Run, str | None]:
        """Split RUN[@REV]. Both may hold an "@", so the longest name of an existing run wins."""
        ends = [len(name), *(at.start() for at in reversed(list(re.finditer("@", name[:1000]))) if at.start())]
        end = next((end for end in ends if self.has_run(name[:end])), ends[min(1, len(ends) - 1)])
        try:
            self._located = self.store.open(name[:end])
        except RunNotFound as error:
            if self._located is None or name not in self._located.branches():
                raise
            hint = f"For that branch, write {quoted(f'{self._located.name}@{name}')}."
            raise RunNotFound(error.message, hint, **error.details) from None
        return self._located, name[end + 1 :] or None

    def run_and_branch(self, name: str, branch: str | None) -> tuple[str, str]:
        """The names of the run and the branch, which is given as RUN@BRANCH or by --branch."""
        run, revision = self.locate(name)
        if revision and branch is not None:
            raise click.UsageError("Name the branch once: as RUN@BRANCH, or with --branch.")
        return run.name, revision or (MAIN if branch is None else branch)

    def snapshot(self, name: str) -> Snapshot:
        """The snapshot that RUN[@REV] names: without a revision, the head of main."""
        run, revision = self.locate(name)
        return run.at(revision or MAIN)

    def workflow(self, flow: str) -> tuple[Workflow[...], Any]:
        """Load FLOW, and give its deps too. With --json, the user's prints go to stderr from here on."""
        from gitstate._cli.flows import load_flow

        self.divert_prints()
        loaded = self._closing.enter_context(load_flow(flow))
        if loaded.functions:
            self.store = self._closing.enter_context(Store(self.store_path, functions=loaded.functions))
        return loaded.workflow, loaded.deps

    def divert_prints(self) -> None:
        """With --json, keep stdout for the command's own output."""
        if self.json and self._stdout is sys.stdout:
            self._closing.enter_context(self._stdout_set_aside())

    def command_line(self, *words: str, branch: str = MAIN) -> str:
        """A command for the user to paste, on this same store."""
        store = ["--store", self.store_path] if self.store_path else []
        return " ".join(map(quoted, ["gitstate", *store, *words, *(["--branch", branch] if branch != MAIN else [])]))

    def print(self, text: str = "", *, end: str = "\n") -> None:
        """Write to stdout. Whatever came from a user must have gone through `terminal.line` or `terminal.text`."""
        click.echo(_encodable(text + end, self._stdout.encoding), self._stdout, nl=False, color=_colour())

    def note(self, text: str = "") -> None:
        """Write progress or advice to stderr."""
        note(text)

    def print_json(self, value: Any) -> None:
        """Write tagged JSON. Dataclasses become objects, without the fields that are `MISSING`."""
        self.print_bytes(as_json(value))

    def print_bytes(self, data: bytes) -> None:
        click.echo(data, self._stdout, nl=False)

    def has_run(self, name: str) -> bool:
        try:
            return name in self.store
        except InvalidArgument:
            return False

    @contextlib.contextmanager
    def _stdout_set_aside(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if sys.stdout is sys.__stdout__:  # a step's child processes write to the descriptor itself
                self._stdout.flush()
                self._stdout = undo.enter_context(open(os.dup(1), "w", encoding=self._stdout.encoding))
                undo.callback(os.dup2, self._stdout.fileno(), 1)
                os.dup2(2, 1)
            with contextlib.redirect_stdout(sys.stderr):
                yield


def note(text: str) -> None:
    click.echo(text, err=True, color=_colour())


def as_json(value: Any) -> bytes:
    """Indented, and with no character left raw that a terminal would obey."""
    return _escaped(dumps_indented(_as_data(value)).decode())


def as_json_line(value: Any) -> bytes:
    return _escaped(dumps(_as_data(value)).decode())


def _escaped(text: str) -> bytes:
    return _RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def _as_data(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items() if item is not MISSING}
    if isinstance(value, list | tuple):
        return [_as_data(item) for item in value]
    if dataclasses.is_dataclass(value):
        return _as_data({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    return value.isoformat() if isinstance(value, datetime.datetime) else str(value)


def _colour() -> bool | None:
    """None leaves it to click, which colours only a terminal."""
    return False if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else None


def _encodable(text: str, encoding: str | None) -> str:
    return text if text.isascii() else text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
