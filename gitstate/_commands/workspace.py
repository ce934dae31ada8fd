"""Where a command works, and the points at which a session looks at that folder."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gitstate._commands.consent import needs_consent
from gitstate._commands.mismatch import divergence
from gitstate._commands.records import Record
from gitstate._errors import EffectBlocked, GitStateError
from gitstate._files.paths import PathMap
from gitstate._files.scratch import Scratch
from gitstate._files.workdir import Workdir
from gitstate._format.file_trees import NewFiles
from gitstate._recording.files import Begun, CallFiles
from gitstate._recording.protocols.messages import as_object
from gitstate._values.records import Call, RepositoryState

VOLATILE = "If a file differs in every run, as a log does, list it in .gitignore and record again."


class Mark(NamedTuple):
    """The files when a tool ended, and at the mark before. Its step may have to wait for others."""

    number: int
    earlier: bytes
    tree: bytes


class Workspace:
    """A session has one. Without `files` it is the user's own folder, and nothing is kept of it.

    `records` are those that tools may be answered from. Trouble with the folder never stops a first recording: it
    ends the recording of files, and `failure` says why.
    """

    def __init__(
        self,
        folder: str | None,
        files: CallFiles | None = None,
        records: Sequence[Record] = (),
        notices: list[str] | None = None,
        *,
        is_further_run: bool = False,
    ) -> None:
        self._files, self._records, self._is_further_run = files, records, is_further_run
        self._workdir: Workdir | None = files.workdir if files else None
        self._scratch = self._workdir if isinstance(self._workdir, Scratch) else None
        self.folder = self._scratch.path if self._scratch else folder
        """The command's working folder; None is this process's."""
        self.paths = self._workdir.paths if self._workdir else PathMap()
        self.notices = [] if notices is None else notices
        self.failure: str | None = None
        self._last = Mark(0, b"", self._workdir.snapshot() if self._workdir else b"")
        self._newest_committed = self._last
        self._waiting: list[Mark] = []

    def to_record(self, value: Any) -> Any:
        """A request, a tool's arguments or its result, as it is matched and recorded."""
        return self.paths.outward.value(value)

    def to_agent(self, value: Any) -> Any:
        """A recorded answer or result, as the command gets it."""
        return self.paths.inward.value(value)

    def command(self, words: Sequence[str]) -> Sequence[str]:
        return self._scratch.command(words) if self._scratch else words

    def environment(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        return self._scratch.environment(variables) if self._scratch else variables

    # Around a covered tool

    def describe(self, call: Call, *, is_inner: bool) -> Call:
        """The call with the files that it finds. Kept files count as the recorded ones for records that must repeat."""
        with self._trying(stops=True):
            if (files := self._files) and not self.failure:
                if self._scratch and self._scratch.kept:
                    files.hides_kept = files.digest(hides_kept=True) in self._digests()
                return files.describe(call, is_inner=is_inner)
        return call

    def begin(self, call: Call, *, is_inner: bool) -> Begun | None:
        return self._files.begin(call, is_inner=is_inner) if self._files and call.files else None

    def end(self, begun: Begun | None) -> dict[str, Any] | None:
        with self._trying():
            if self._files and begun and not self.failure:
                return self._files.end(begun)
        return begun.files if begun else None

    def apply(self, recorded: Call) -> None:
        if self._files:
            self._files.apply(recorded)

    def explained(self, refusal: GitStateError, call: Call) -> GitStateError:
        """A clearer error, where a call would have its record but for the files."""
        alike = (r for r in self._records if not r.used and r.name == call.name and "files" in r.fields)
        record = next((r for r in alike if r.load().request == call.request), None) if self._files else None
        if not (self._files and record and (diff := self._files.difference(record.answered(), call))):
            return refusal
        if isinstance(refusal, EffectBlocked):
            return needs_consent(call.name, "the files are not those that its record found", call.request)
        message = f"The tool of step {record.label} finds other files than it did in the recording."
        return divergence(
            record, message, f"{VOLATILE} If the change is intended, fork with --at {record.label}.", diff
        )

    # Steps

    def mark(self, *, thorough: bool = False) -> Mark | None:
        with self._trying():
            if self._workdir and not self.failure:
                self._last = Mark(self._last.number + 1, self._last.tree, self._workdir.snapshot(thorough=thorough))
                self._waiting.append(self._last)
                return self._last
        return None

    def for_step(self, mark: Mark | None) -> tuple[NewFiles | None, RepositoryState | None]:
        """Its files, which lack the changes of tools whose steps are yet to come; and what Git did meanwhile."""
        if self._workdir is None or mark is None:
            return None, None
        trees = self._workdir.trees
        self._waiting = [other for other in self._waiting if other is not mark]
        self._newest_committed = newest = max(mark, self._newest_committed)
        with self._workdir.lock:
            tree = newest.tree
            for later in (other for other in reversed(self._waiting) if other.number < newest.number):
                changes = trees.differences(later.earlier, later.tree)
                tree = trees.edit(tree, {path: old for path, old, new in changes if trees.find(tree, path) == new})
            return trees.new_files(tree), self._workdir.git_change()

    def with_kept(self, tree: bytes | None) -> NewFiles | None:
        """The files of the step that opens a fork."""
        return self._workdir.trees.new_files(self._workdir.with_kept(tree)) if self._workdir and tree else None

    def stored(self, files: NewFiles) -> None:
        if self._workdir:
            with self._workdir.lock:
                self._workdir.trees.forget_new(new.id for new in files.objects)

    def difference_from(self, recorded: bytes | None) -> str:
        if not (self._workdir and recorded):
            return ""
        return self._workdir.difference_from(self._workdir.as_recorded(recorded), thorough=True)

    def _digests(self) -> set[object]:
        """A further run has no records that must repeat, and is made to try today's agent on all of them."""
        due = (record for record in self._records if not record.used and (record.kept or self._is_further_run))
        return {as_object(record.fields.get("files")).get("digest") for record in due if record.kind == "tool"}

    @contextlib.contextmanager
    def _trying(self, *, stops: bool = False) -> Iterator[None]:
        try:
            yield
        except GitStateError as error:
            if stops and self._records:
                raise
            self.failure = self.failure or f"Its files could no longer be recorded. {error.message} {error.hint}"
