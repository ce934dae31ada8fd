"""The files around a tool's call: what it found is part of its key, and its record restores what it left."""

from __future__ import annotations

import contextlib
import secrets
from dataclasses import dataclass, field, replace
from typing import Any

from gitstate._errors import CallNotFound, CorruptRun
from gitstate._files.workdir import Workdir
from gitstate._format.entries import FILES
from gitstate._format.file_trees import NewFiles
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.files import short_diff, trees_of
from gitstate._store.history import History
from gitstate._values.identity import request_key
from gitstate._values.records import Call, RepositoryState


@dataclass(eq=False)
class Begun:
    """A call that is being made."""

    files: dict[str, Any]
    request: str
    is_inner: bool
    git: RepositoryState | None
    name: str = field(default_factory=lambda: secrets.token_hex(4))
    beside: list[Begun] = field(default_factory=list)
    has_ended: bool = False


class CallFiles:
    """One attempt's, or one command's. `log` is None where nothing is written.

    Calls that run side by side share the folder, so their changes cannot be told apart. Each is keyed by the files
    as the last finished call left them, and names the others, so that they can be answered in any order.
    """

    def __init__(self, workdir: Workdir, log: CallLog | None, lender: History | None = None) -> None:
        """`lender` is another run whose records may be reused."""
        self.workdir, self._log, self._lender = workdir, log, lender
        self.hides_kept = True
        """Whether files that were kept from today count as the recorded ones."""
        self._running: list[Begun] = []
        self._latest = b""
        self._applied: bytes | None = None
        """The tree that the last reused record left."""
        self._expected: dict[str, tuple[str, str]] = {}
        """By name, the request and digest of each call that ran beside a reused one, and is yet to be asked for."""
        self._met: set[str] = set()
        self._superseded: set[str] = set()

    def digest(self, *, hides_kept: bool) -> str:
        with self.workdir.lock:
            tree = self.workdir.snapshot()
            return self.workdir.trees.digest(self.workdir.as_recorded(tree) if hides_kept else tree).hex()

    def describe(self, call: Call, *, is_inner: bool = False) -> Call:
        """The call, with the files that it finds. Its request must be as it is recorded."""
        with self.workdir.lock:
            if not any(running.is_inner == is_inner for running in self._running):
                self._latest = self._now()
            digest = self.workdir.trees.digest(self._latest).hex()
            if self._applied is None or self.workdir.trees.digest(self._applied).hex() != digest:
                self._expected.clear()
            request = request_digest(call) if self._expected else ""
            if name := next((name for name, known in self._expected.items() if known[0] == request), None):
                digest = self._expected.pop(name)[1]
            return replace(call, files={"digest": digest, "before": self._latest.hex()})

    def begin(self, call: Call, *, is_inner: bool = False) -> Begun:
        """A call that `describe` gave is about to be made."""
        assert call.files
        with self.workdir.lock:
            begun = Begun(call.files, request_digest(call), is_inner, self.workdir.git_state())
            begun.beside = [running for running in self._running if running.is_inner == is_inner]
            for running in begun.beside:
                running.beside.append(begun)
            self._running.append(begun)
            return begun

    def end(self, begun: Begun) -> dict[str, Any]:
        """The `files` of its record. Both trees are in the run on return."""
        with self.workdir.lock:
            begun.has_ended = True
            self._running = [running for running in self._running if running is not begun]
            self._latest = after = self._now()
            self._store(bytes.fromhex(begun.files["before"]))
            self._store(after)
            files = {**begun.files, "after": after.hex()}
            if (git := self.workdir.git_state()) != begun.git:
                files["git"] = git
            if begun.beside:
                others = [[call.name, call.request, call.files["digest"], call.has_ended] for call in begun.beside]
                files |= {"name": begun.name, "beside": others}
            return files

    def apply(self, recorded: Call) -> None:
        """Do to the folder what a call did, whose record is used in its place."""
        files = recorded.files
        if not files or "after" not in files:
            return
        with self.workdir.lock:
            try:
                before, after = (bytes.fromhex(files[side]) for side in ("before", "after"))
                name, others = str(files.get("name", "")), [tuple(other) for other in files.get("beside", ())]
                if name not in self._superseded:
                    self._change(self._applied if name in self._met and self._applied else before, after, recorded)
                    self.workdir.take_over(files.get("git"))
                for other, request, digest, has_ended in others:
                    self._expected |= {} if other in self._met else {other: (request, digest)}
                    self._superseded |= {other} if has_ended else set()
                self._met |= {name, *(other[0] for other in others)} if others else set()
                self._expected.pop(name, None)
            except (KeyError, TypeError, ValueError):
                raise CorruptRun(f"The record of the call {recorded.name!r} has malformed files.") from None

    def difference(self, recorded: Call, wanted: Call) -> str:
        """How the files that a call finds differ from those that its record found, or ""."""
        with self.workdir.lock, contextlib.suppress(CorruptRun, KeyError, TypeError, ValueError):
            then, now = (bytes.fromhex((call.files or {})["before"]) for call in (recorded, wanted))
            return short_diff(self.workdir.trees, then, now, ("recorded", "now"))
        return ""

    def _change(self, before: bytes, after: bytes, recorded: Call) -> None:
        workdir, trees, now = self.workdir, self.workdir.trees, self._now()
        if before != after:
            for tree in (before, after):
                self._find(tree, now, recorded)
            if trees.digest(now) != trees.digest(before):  # another call is writing
                after = trees.edit(now, {path: new for path, _, new in trees.differences(before, after)})
            workdir.restore(workdir.with_kept(after) if self.hides_kept else after)
            now = after
        self._latest = self._applied = now

    def _find(self, tree: bytes, near: bytes, recorded: Call) -> None:
        try:
            self.workdir.trees.folder(tree)
        except CorruptRun:
            if self._lender is None:
                message = f"The files that the call {recorded.name!r} changed are not in this copy of the run."
                raise CallNotFound(message, "Use a copy whose calls were not dropped.", call=recorded.id) from None
            self.workdir.trees.borrow(trees_of(self._lender), tree, near)
            self._store(tree)

    def _now(self) -> bytes:
        tree = self.workdir.snapshot()
        return self.workdir.as_recorded(tree) if self.hides_kept else tree

    def _store(self, tree: bytes) -> None:
        def write(files: NewFiles) -> None:
            if files.objects and self._log:
                self._log.append(FILES, "files", slot_for("files"), {}, own_files=files)

        if self._log:
            self.workdir.commit(tree, write)


def request_digest(call: Call) -> str:
    """What calls that ran side by side know each other by, whatever files they found."""
    return request_key(replace(call, files=None))[:16]
