"""One run's commits: reading them, walking them and adding to them."""

from __future__ import annotations

import difflib
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from gitstate._errors import CorruptRun, InvalidArgument, InvalidState, RevisionNotFound, StaleSnapshot
from gitstate._format.commits import Commit, make_commit, parse_commit, place_after
from gitstate._format.diff import differences
from gitstate._format.file_trees import NewFiles
from gitstate._format.merging import MergeFunction
from gitstate._format.metadata import (
    Settings,
    decode_settings,
    decode_step,
    encode_settings,
    encode_step,
    step_subject,
    step_trailers,
)
from gitstate._format.names import branch_ref, check_name, ref_branch
from gitstate._format.nodes import FILES, FOLDER, JSON, KEY_ORDER, Node, Objects, Stored, inside, malformed
from gitstate._format.objects import BLOB, COMMIT, TREE, GitObject, decode_tree
from gitstate._format.reading import TreeReader
from gitstate._format.tree import Tree
from gitstate._format.versions import FILES_VERSION, version_for
from gitstate._storage.repository import Repository
from gitstate._store.request_ids import Requests
from gitstate._store.schemas import check_schema, check_state
from gitstate._values.paths import Path, format_path
from gitstate._values.plain import to_plain
from gitstate._values.records import StepRecord
from gitstate._values.redaction import Redactor
from gitstate._values.walks import oldest_first

MAIN = "main"
CALLS_BRANCH = "gitstate-calls"

_ROOT_FILES = {"run": JSON, "step": JSON, "state": FOLDER}


def check_branch(name: object) -> str:
    branch = check_name(name, "a branch")
    if branch.lower() == CALLS_BRANCH:
        raise InvalidArgument(f"The branch {CALLS_BRANCH!r} holds recorded calls, not states.", "Use another name.")
    return branch


def nearest(name: str, names: Iterable[str]) -> str:
    """A hint's first sentence, or "" if no name is close."""
    close = difflib.get_close_matches(name, list(names), n=3)
    return f"Did you mean {' or '.join(map(repr, close))}? " if close else ""


def state_folder(tree: Tree, state: Node) -> Stored:
    """The state/ folder. Git cannot show an empty one, so an empty state holds an empty list of keys."""
    if state == {}:
        return tree.objects.add_folder({KEY_ORDER: tree.store([])}, "state")
    return tree.store(state, "state")


def build_commit(
    tree: Tree,
    parents: Sequence[Commit],
    state: Stored,
    settings: Stored,
    step: StepRecord,
    own_files: NewFiles | None = None,
) -> list[GitObject]:
    """A snapshot's new objects, the commit last."""
    files = {"run": settings, "step": tree.objects.add_file(JSON, encode_step(step), "step"), "state": state}
    if own_files and own_files.id:
        files[FILES] = Stored(FOLDER, own_files.id)
    root = tree.objects.add_folder(files, "")
    stored = [Stored(FOLDER, parent.tree) for parent in parents[:1] if not parent.by_hand]
    version = decode_settings(tree.objects.blob(settings.id)).format
    email = step.meta.get("email", "")
    commit = make_commit(root.id, parents, step_subject(step), step.agent, step_trailers(step), version, email)
    return [*(own_files.objects if own_files else ()), *tree.objects.needed_by(root, stored), commit]


class History:
    """A run's commits, as the layers above read and add them. A `Store` makes one for each open run."""

    def __init__(
        self,
        repository: Repository,
        name: str,
        *,
        functions: Mapping[str, MergeFunction] | None = None,
        redact: Redactor | None = None,
        on_write: Callable[[Repository], None] = lambda repository: None,
    ) -> None:
        self.repository = repository
        self.name = name
        self.functions = functions or {}
        self.redact = redact
        self.on_write = on_write
        self._counted: dict[bytes, Commit] = {}
        self._last_by_hand: tuple[bytes, Any] = (b"", None)
        self._last_files: tuple[bytes, Mapping[str, Stored]] = (b"", {})
        self._last_settings: tuple[bytes, Settings | None] = (b"", None)
        self._requests = Requests()

    def tree(self) -> Tree:
        """A workspace for one operation. Nodes made in it mean nothing in another until they are committed."""
        return Tree(self.repository.read, read_ahead=self.repository.read_ahead)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other writer out, so that what this thread reads still holds when it writes."""
        with self.repository.locked():
            self.settle()
            yield

    def settle(self) -> None:
        """Finish the commit of a writer that was killed, which would else appear with this thread's first write."""
        with self.repository.batch():
            pass

    def batch(self) -> AbstractContextManager[None]:
        """For a `with` block whose commits and call-log entries share one sync. See `Repository.batch`."""
        return self.repository.batch()

    def plain(self, value: Any, path: Path = ()) -> Any:
        return to_plain(value, path, self.redact)

    def commit(self, id: bytes) -> Commit:
        commit = self._parse(id)
        if commit.depth:
            return commit
        pending = [commit]
        while pending:  # commits made with git carry no depth, and may come in long chains
            parents = [self._parse(parent) for parent in pending[-1].parents]
            if uncounted := [parent for parent in parents if not parent.depth]:
                pending += uncounted
            else:
                depth, number = place_after(parents)
                commit = pending.pop()._replace(depth=depth, number=number)
                self._counted[commit.id] = commit
        return commit

    def _parse(self, id: bytes) -> Commit:
        return self._counted.get(id) or parse_commit(id, self.repository.read(id, COMMIT))

    def parent(self, commit: Commit) -> Commit | None:
        return self.commit(commit.parents[0]) if commit.parents else None

    def files(self, commit: Commit) -> Mapping[str, Stored]:
        tree, files = self._last_files
        if tree == commit.tree:
            return files
        files = Objects(self.repository.read).folder(commit.tree)
        for stem, node in files.items():
            if (stem, node.kind) == (FILES, FOLDER) and self.settings(commit).format >= FILES_VERSION:
                continue
            if _ROOT_FILES.get(stem) != node.kind:
                raise malformed(stem + node.kind, "is outside state/, where only run.json and step.json belong")
        for stem in ("run",) if commit.by_hand else _ROOT_FILES:
            if stem not in files:
                raise malformed(stem + _ROOT_FILES[stem], f"is missing from commit {commit.id.hex()[:12]}")
        if not commit.by_hand:
            self._last_files = commit.tree, files
        return files

    def files_id(self, commit: Commit) -> bytes | None:
        """The id of the snapshot's files/, if it has one."""
        if commit.version < FILES_VERSION and not commit.by_hand:
            return None
        entry = decode_tree(self.repository.read(commit.tree, TREE)).get(FILES)
        return entry.id if entry and entry.is_folder and self.settings(commit).format >= FILES_VERSION else None

    def settings(self, commit: Commit) -> Settings:
        """Looks at run.json alone: it says whether the rest of the tree is in a format that this code knows."""
        tree, files = self._last_files
        if tree == commit.tree:
            return decode_settings(self.repository.read(files["run"].id, BLOB))
        tree, settings = self._last_settings
        if settings is None or tree != commit.tree:
            entry = decode_tree(self.repository.read(commit.tree, TREE)).get("run.json")
            if entry is None or entry.is_folder:
                raise malformed("run.json", f"is missing from commit {commit.id.hex()[:12]}")
            settings = decode_settings(self.repository.read(entry.id, BLOB))
            self._last_settings = commit.tree, settings
        return settings

    def state(self, commit: Commit) -> Node:
        """The state's folder; or, as a hand-edited tree may be in any shape, its checked plain value."""
        if not commit.by_hand:
            return self.files(commit)["state"]
        id, state = self._last_by_hand
        if id != commit.id:
            try:
                state = self._read_by_hand(commit)
            except CorruptRun as error:
                if not error.details:  # the disk's fault names no file of the snapshot
                    raise
                raise _malformed_edit(error, commit) from None
            self._last_by_hand = commit.id, state
        return state

    def readable_state(self, commit: Commit | None) -> Node:
        """For looking back through history, where a malformed edit counts as having changed nothing."""
        for earlier in self.lineage(commit):
            try:
                return self.state(earlier)
            except CorruptRun as error:
                if not is_malformed_edit(error):
                    raise
        return {}

    def _read_by_hand(self, commit: Commit) -> Any:
        schema = self.settings(commit).schema
        reader = TreeReader(Objects(self.repository.read), by_hand=True)
        folder: Node = self.files(commit).get("state", {})
        with inside("state"):
            state = reader.load(folder)
            if type(state) is not dict:
                raise malformed("", "must be an object's folder")
        try:
            state = to_plain(state)
            check_state(check_schema(schema), self.tree(), state)
        except (InvalidState, InvalidArgument) as error:
            message = f"Commit {commit.id.hex()[:12]} was made with git and cannot be used. {error.message}"
            raise CorruptRun(message, **{"path": "", **error.details}) from None
        return state

    def step(self, commit: Commit) -> StepRecord:
        if not commit.by_hand:
            return decode_step(self.repository.read(self.files(commit)["step"].id, BLOB))
        try:
            state = self.state(commit)
            writes = self.changed_paths(self.tree(), self.readable_state(self.parent(commit)), state)
        except CorruptRun:  # a malformed edit must not hide the log
            writes = [""]
        return StepRecord(name=commit.subject, kind="manual", agent=commit.author, writes=writes)

    @staticmethod
    def changed_paths(tree: Tree, old: Node, new: Node) -> list[str]:
        return [format_path(found.path) for found in differences(tree, old, new, items=False)]

    def ref(self, branch: str) -> str:
        """Git's name for the branch. One made with git, like "fix/typo", may not be spelt as gitstate would."""
        ref = branch_ref(branch)
        if ref != branch and self.repository.head(ref) is None:
            return next((made for made in self.repository.heads() if ref_branch(made) == branch), ref)
        return ref

    def heads(self) -> dict[str, bytes]:
        """The branches that hold states, main first."""
        heads = {ref_branch(ref): id for ref, id in self.repository.heads().items() if ref != CALLS_BRANCH}
        return dict(sorted(heads.items(), key=lambda head: (head[0] != MAIN, head[0])))

    def find_head(self, branch: str) -> Commit | None:
        id = self.repository.head(self.ref(check_branch(branch)))
        return self.commit(id) if id else None

    def head(self, branch: str) -> Commit:
        if commit := self.find_head(branch):
            return commit
        raise RevisionNotFound(
            f"Run {self.name!r} has no branch {branch!r}.",
            nearest(branch, self.heads()) + "`gitstate branch RUN` lists the branches.",
            revision=branch,
        )

    def walk(self, ids: Iterable[bytes]) -> Iterator[Commit]:
        """These commits and their ancestors, children before parents. No clock is consulted."""
        order = itertools.count()
        queued = set[bytes]()
        queue: list[tuple[int, int, Commit]] = []
        while True:
            for id in ids:
                if id not in queued:
                    queued.add(id)
                    commit = self.commit(id)
                    heapq.heappush(queue, (-commit.depth, next(order), commit))
            if not queue:
                return
            commit = heapq.heappop(queue)[2]
            yield commit
            ids = reversed(commit.parents)

    def lineage(self, commit: Commit | None, *, follow_adopted: bool = False) -> Iterator[Commit]:
        """A commit and its first parents; or, where a branch was adopted, that branch."""
        while commit:
            yield commit
            adopted = follow_adopted and commit.kind == "adopt"
            commit = self.commit(commit.parents[-1]) if adopted else self.parent(commit)

    def oldest_first(self, ids: Sequence[bytes], *, follow_adopted: bool = False) -> list[Commit]:
        """Commits oldest first, each merged branch whole and in the order it was given."""

        def parents(commit: Commit) -> list[Commit]:
            is_adopted = follow_adopted and commit.kind == "adopt"
            return list(map(self.commit, commit.parents[-1:] if is_adopted else commit.parents))

        return list(oldest_first(map(self.commit, ids), parents, lambda commit: commit.id))

    def is_ancestor(self, ancestor: Commit, commit: Commit) -> bool:
        nearby = itertools.takewhile(lambda found: found.depth >= ancestor.depth, self.walk([commit.id]))
        return any(found.id == ancestor.id for found in nearby)

    def earlier_request(self, branch: str, head: bytes | None, request_id: str) -> Commit | None:
        """The commit on this branch that already answered `request_id`."""
        if not request_id or head is None:
            return None
        id = self._requests.find(request_id, branch, head, self.lineage(self.commit(head)))
        return self.commit(id) if id else None

    def write(
        self,
        tree: Tree,
        parents: Sequence[Commit],
        state: Node,
        step: StepRecord,
        settings: Settings | None = None,
        *,
        files: NewFiles | None = None,
    ) -> Commit:
        """Commit on `step.branch`, which must be at the first parent or not exist yet.

        Without `files`, the first parent's are carried along.
        """
        base = parents[0]
        files = files or NewFiles(self.files_id(base))
        versions = [self.settings(parent).format if parent.by_hand else parent.version for parent in parents]
        version = max(version_for(step), FILES_VERSION if files.id else 1, *versions)
        if settings or version > base.version:
            settings = settings or self.settings(base)
            settings = replace(settings, format=max(version, settings.format))
        folder = state_folder(tree, state)
        if settings is None and not base.by_hand:
            if (schema := self.settings(base).schema) is not None:
                check_state(schema, tree, folder, valid=self.state(base))
            settings_file = self.files(base)["run"]
        else:
            settings = settings or self.settings(base)
            check_state(settings.schema, tree, folder)
            settings_file = tree.objects.add_file(JSON, encode_settings(settings), "run")
        if self.redact:
            step = replace(step, name=self.redact(step.name), agent=self.redact(step.agent))
        objects = build_commit(tree, parents, folder, settings_file, step, files)
        self.on_write(self.repository)
        with self.repository.update(self.ref(check_branch(step.branch))) as update:
            if earlier := self.earlier_request(step.branch, update.head, step.request_id):
                return earlier
            if update.head and update.head != base.id:
                raise stale(step.branch, base.id, update.head)
            update.commit(objects[-1].id, objects)
        return parse_commit(objects[-1].id, objects[-1].data)


def _malformed_edit(error: CorruptRun, commit: Commit) -> CorruptRun:
    return CorruptRun(
        error.message,
        f"It was edited with git, in commit {commit.id.hex()[:8]}. Push a commit that corrects it, "
        "or go back to an earlier snapshot with `gitstate adopt RUN REV`.",
        **error.details,
        edit=commit.id.hex(),
    )


def is_malformed_edit(error: CorruptRun) -> bool:
    return "edit" in error.details


def stale(branch: str, base: bytes, head: bytes) -> StaleSnapshot:
    return StaleSnapshot(
        f"Branch {branch!r} is at {head.hex()}, not at this step's base {base.hex()}.",
        "Read the new head and do the step again, or commit to a new branch and merge it.",
        branch=branch,
        base=base.hex(),
        head=head.hex(),
    )
