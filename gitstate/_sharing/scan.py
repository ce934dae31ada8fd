"""Looking through history for likely credentials, in values as they read and not as they are stored."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gitstate._errors import CorruptRun, SecretFound
from gitstate._format import lists, wide
from gitstate._format.commits import Commit
from gitstate._format.file_trees import decode_folder, files_in
from gitstate._format.names import unescape
from gitstate._format.nodes import FILES, FOLDER, JSON, KEY_ORDER, LIST_MARK, TEXT_MARK, WIDE_MARK, Stored
from gitstate._format.objects import BLOB, COMMIT, TREE, decode_tree
from gitstate._sharing.credentials import NAMED, credentials_in, is_secret_name, masked, named_credential, text_of
from gitstate._sharing.local import require_local
from gitstate._sharing.workspace import Heads, heads_of
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._store.interface import history_of
from gitstate._store.run import Run
from gitstate._values.paths import Path, format_path

_OVERLAP = 8192
_MOST_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Secret:
    """A likely credential, at the first place where it was written. No field holds the credential itself."""

    kind: str
    """Such as "an API key"."""
    preview: str
    step: str
    commit: str
    part: str
    """`state`, `files`, `step` for its record, `run` for the settings, `call`, `commit` for a message, or `branch`."""
    path: str

    def __str__(self) -> str:
        part = _PARTS[self.part]
        place = f"at {self.path!r} in {part}" if self.path else f"in {part}"
        return f"{self.kind} ({self.preview}) {place} of step {self.step!r} ({self.commit[:8]})"


_PARTS = {
    "state": "the state",
    "files": "the files",
    "step": "the record",
    "run": "the settings",
    "call": "a recorded call",
    "commit": "the commit",
    "branch": "the name of the branch",
}


class _Hit(NamedTuple):
    path: Path
    kind: str
    text: str


def find_secrets(run: Run, *, without_calls: bool = False) -> list[Secret]:
    """The likely credentials anywhere in the run's history, each once: those in states first, oldest first."""
    require_local(run, Run)
    return list(_secrets(history_of(run), heads_of(history_of(run), with_calls=not without_calls), ()))


def named_credentials(history: History) -> set[str]:
    """Those that only a name beside them gives away, so that `masked` would miss them where they stand alone."""
    scanner = _Scanner(history)
    hits = (hit for commit in history.walk(heads_of(history).values()) for hit in scanner.commit(commit))
    return {hit.text for hit in hits if hit.kind == NAMED}


def stop_at_secrets(history: History, heads: Heads, shared: Iterable[bytes]) -> None:
    """Raise SecretFound for what `heads` reach and the `shared` commits do not."""
    found = list(_secrets(history, heads, shared))
    if not found:
        return
    more = f"; and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
    only_calls = all(secret.part == "call" for secret in found)
    raise SecretFound(
        f"Run {history.name!r} seems to hold {'; '.join(map(str, found[:_MOST_SHOWN]))}{more}.",
        f"Nothing was shared. {'Use --without-calls, or share' if only_calls else 'Share'} a copy made by "
        "`gitstate clean`. If this is no secret, use --allow-secrets.",
        secrets=[vars(secret) for secret in found],
    )


def _secrets(history: History, heads: Heads, shared: Iterable[bytes]) -> Iterator[Secret]:
    old = {commit.id for commit in history.walk(shared)}
    states = [id for branch, id in heads.items() if branch != CALLS_BRANCH]
    calls = [heads[CALLS_BRANCH]] if CALLS_BRANCH in heads else []
    commits = [c for tips in (states, calls) for c in reversed(_new_commits(history, tips, old))]
    scanner = _Scanner(history)
    # What the other side has already is not going out, even if the new steps still hold it.
    edge = {parent for commit in commits for parent in commit.parents} & old
    known = {hit.text for id in edge for hit in scanner.commit(history.commit(id))}
    hits = itertools.chain(
        ((commit, hit) for commit in commits for hit in scanner.commit(commit)),
        ((history.commit(id), hit) for branch, id in heads.items() for hit in _in_value(branch, ("branch",))),
    )
    callers = None
    for commit, hit in hits:
        if hit.text not in known:
            known.add(hit.text)
            if commit.trailer("Slot"):
                callers = _callers(history, states) if callers is None else callers
                commit = callers.get(commit.trailer("Id"), commit)
            yield Secret(
                kind=hit.kind,
                preview=hit.text[:4] + "…" if "password" not in hit.kind and hit.kind != NAMED else "…",
                step=masked(commit.subject)[:200],
                commit=commit.id.hex(),
                part=hit.path[0],
                path=format_path(tuple(map(masked, hit.path[1:]))),
            )


def _new_commits(history: History, tips: list[bytes], old: set[bytes]) -> list[Commit]:
    return [commit for commit in history.walk(set(tips) - old) if commit.id not in old]


def _callers(history: History, heads: list[bytes]) -> dict[str, Commit]:
    """The step behind each entry of the call log, by the entry's id."""
    callers = {}
    for commit in history.walk(heads):
        if not commit.by_hand:
            step = history.step(commit)
            for id in (*(call["id"] for call in step.calls), step.meta.get("traceback")):
                callers[str(id)] = commit
    return callers


class _Scanner:
    """Reads each file once, however many commits share it."""

    def __init__(self, history: History) -> None:
        self._read, self._tree = history.repository.read, history.tree()
        self._seen: set[bytes] = set()
        self._seams: set[tuple[bytes, bytes]] = set()

    def commit(self, commit: Commit) -> Iterator[_Hit]:
        if own_files := files_in(self._read, commit.tree):
            yield from self._files(own_files, (FILES,))
        if commit.by_hand:
            yield from self._edited(commit.tree, ())
        elif own_files and commit.trailer("Slot"):
            yield from self._value(self._tree.objects.folder(commit.tree)["entry"], ("call",))
        elif commit.trailer("Slot"):
            yield from self._value(Stored(FOLDER, commit.tree), ("call",))
        else:
            files = self._tree.objects.folder(commit.tree)
            for part in ("state", "step", "run"):
                yield from self._value(files[part], (part,))
        yield from _in_value(self._read(commit.id, COMMIT), ("commit",))

    def _is_new(self, id: bytes) -> bool:
        is_new = id not in self._seen
        self._seen.add(id)
        return is_new

    def _files(self, folder: bytes, path: Path) -> Iterator[_Hit]:
        if not self._is_new(folder):
            return
        entries = decode_folder(self._read(folder, TREE))
        yield from _in_value(dict.fromkeys(entries), path)
        for name, entry in entries.items():
            if entry.is_folder:
                yield from self._files(entry.id, (*path, name))
            elif self._is_new(entry.id):
                yield from _in_value(self._read(entry.id, BLOB), (*path, name))

    def _value(self, node: Stored, path: Path) -> Iterator[_Hit]:
        if not self._is_new(node.id):
            return
        mark = self._tree.mark(node)
        if mark is None:
            yield from _in_value(self._tree.load(node), path)
        elif mark == LIST_MARK:
            yield from self._items(node, path, 0)
        elif mark == TEXT_MARK:
            yield from self._cut_text(node, path)
        elif mark == WIDE_MARK:
            for stem, bucket in self._tree.objects.folder(node.id).items():
                if bucket.kind == FOLDER and stem != KEY_ORDER:
                    yield from self._value(bucket, path)
                elif stem not in (KEY_ORDER, WIDE_MARK) and self._is_new(bucket.id):
                    yield from _in_value(wide.pairs(self._tree.load(bucket)), path)
        else:
            members = self._tree.members(node)
            yield from _in_value(dict.fromkeys(members), path)
            for key, member in members.items():
                if is_secret_name(key) and member.kind != FOLDER:
                    yield from _in_value({key: self._tree.load(member)}, path)
                yield from self._value(member, (*path, key))

    def _items(self, folder: Stored, path: Path, start: int) -> Iterator[_Hit]:
        for part in lists.parts(self._tree.objects, folder):
            if part.is_item:
                yield from self._value(part.node, (*path, str(start + part.offset)))
            elif self._is_new(part.node.id):
                if part.is_group:
                    yield from self._items(part.node, path, start + part.offset)
                else:
                    items = enumerate(self._tree.load(part.node), start + part.offset)
                    yield from _in_value({str(index): item for index, item in items}, path)

    def _cut_text(self, folder: Stored, path: Path) -> Iterator[_Hit]:
        """Each page is read together with the end of the text before it, since a cut can fall anywhere."""
        before: list[Stored] = []
        for page in self._pages(folder):
            seam = (before[-1].id if before else b"", page.id)
            if seam not in self._seams:
                self._seams.add(seam)
                lead = "".join(map(self._page_text, before[-2:]))[-_OVERLAP:]
                is_cut = len(lead) == _OVERLAP or len(before) > 2
                # A word whose start was cut off must not pass for a key: "ta|sk-…".
                text = "x" * is_cut + lead + self._page_text(page)
                yield from (_Hit(path, *found) for found in credentials_in(text))
            before.append(page)

    def _pages(self, folder: Stored) -> Iterator[Stored]:
        for part in lists.parts(self._tree.objects, folder):
            yield from self._pages(part.node) if part.is_group else [part.node]

    def _page_text(self, page: Stored) -> str:
        return "".join(map(str, self._tree.load(page)))

    def _edited(self, tree: bytes, folders: Path) -> Iterator[_Hit]:
        """A tree made with git, which may be in any shape: file by file."""
        for name, entry in decode_tree(self._read(tree, TREE)).items():
            stem = name if entry.is_folder else name.rpartition(".")[0] or name
            keys = (*folders, unescape(stem))
            path = keys if keys[0] in ("state", "step", "run") else ("commit", *keys)
            yield from _in_value(unescape(name), path)
            if not self._is_new(entry.id):
                continue
            if entry.is_folder:
                yield from self._edited(entry.id, keys)
                continue
            if name.endswith(JSON):
                with contextlib.suppress(CorruptRun):
                    yield from _in_value(self._tree.load(Stored(JSON, entry.id)), path)
            yield from _in_value(self._read(entry.id, BLOB), path)


def _in_value(value: Any, path: Path) -> Iterator[_Hit]:
    texts = list(_texts(value, path))
    # Nearly every file is clean, and one search of all its text costs far less than one for each string.
    if any(credentials_in("\n".join([text for _, text in texts]))):
        for place, text in texts:
            yield from (_Hit(place, *found) for found in credentials_in(text))


def _texts(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if type(value) is str:
        yield path, value
    elif type(value) is bytes:
        yield path, text_of(value)
    elif type(value) is dict:
        for key, item in value.items():
            yield (*path, key), f"{key}={item}" if named_credential(key, item) else key
            yield from _texts(item, (*path, key))
    elif type(value) is list:
        for index, item in enumerate(value):
            if type(item) not in (int, float):
                yield from _texts(item, (*path, str(index)))
