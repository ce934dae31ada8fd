"""Commit objects: a readable message, and trailers that let history be walked without reading any tree."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gitstate._errors import CorruptRun
from gitstate._format.memo import Memo
from gitstate._format.objects import COMMIT, GitObject, make_object
from gitstate._format.versions import NEWEST_VERSION, newer_format

_HEADER = re.compile(
    rb"tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*+)author ([^<\n]*+)<[^\n]*+\ncommitter [^>\n]*+> (\d{1,11})"
)
_SEAL = re.compile(rb"\nGitstate: (\d{1,9}) (\d{1,15}) (\d{1,15}) ([0-9a-f]{12})\n\Z")
_UNPRINTABLE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\A | \Z")
_OWN_ADDRESS = "gitstate@localhost"
_LARGEST_KEPT = 4096


class Commit(NamedTuple):
    id: bytes
    tree: bytes
    parents: tuple[bytes, ...]
    depth: int
    """One more than its deepest parent's, so that walks need no clock."""
    number: int
    """One more than its first parent's: the 2 in v2."""
    by_hand: bool
    """Made or amended with plain git. Its depth and number then have to be counted."""
    author: str
    time: int
    message: str
    version: int = 1
    """The format version that its seal gives."""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def kind(self) -> str:
        return "manual" if self.by_hand else self.trailer("Kind") or "step"

    def trailer(self, name: str) -> str:
        """The trailer's value as `printable` wrote it, or ""."""
        return "" if self.by_hand else self.message.partition(f"\n{name}: ")[2].partition("\n")[0]


_parsed: Memo[Commit] = Memo()


def printable(text: str) -> str:
    """Text on one line with no control characters. Different texts stay different."""
    if text.isprintable() and "\\" not in text and text.strip(" ") == text:
        return text
    return _UNPRINTABLE.sub(lambda found: "\\\\" if found[0] == "\\" else f"\\u{ord(found[0]):04x}", text)


def _seal(tree: bytes, parents: Iterable[bytes]) -> bytes:
    return hashlib.sha256(tree + b"".join(parents)).hexdigest()[:12].encode()


def make_commit(
    tree: bytes,
    parents: Sequence[Commit],
    subject: str,
    agent: str,
    trailers: Iterable[tuple[str, str]],
    version: int = 1,
    email: str = "",
) -> GitObject:
    ids, parent_lines = [], ""
    for parent in parents:
        ids.append(parent.id)
        parent_lines += f"parent {parent.id.hex()}\n"
        version = max(version, parent.version)
    depth, number = place_after(parents)
    now, author = max(int(time.time()), 0), _in_header(agent)
    trailer_lines = "".join([f"{name}: {printable(value)}\n" for name, value in trailers if value])
    message = (
        f"{printable(subject)}\n\n{trailer_lines}Gitstate: {version} {number} {depth} {_seal(tree, ids).decode()}\n"
    )
    text = (
        f"tree {tree.hex()}\n{parent_lines}"
        f"author {author} <{_in_header(email) if email else _OWN_ADDRESS}> {now} +0000\n"
        f"committer gitstate <{_OWN_ADDRESS}> {now} +0000\n\n{message}"
    )
    made = make_object(COMMIT, text.encode(), "commit")
    if version <= NEWEST_VERSION:  # Its maker reads it next.
        _parsed.keep(
            made.id, Commit(made.id, tree, tuple(ids), depth, number, False, author.strip(), now, message, version)
        )
    return made


def _in_header(text: str) -> str:
    return printable(text).replace("<", "_").replace(">", "_")


def place_after(parents: Sequence[Commit]) -> tuple[int, int]:
    """The depth and number of a child of these."""
    return (max([parent.depth for parent in parents]) + 1, parents[0].number + 1) if parents else (1, 1)


def parse_commit(id: bytes, data: bytes) -> Commit:
    if known := _parsed.get(id):
        return known
    header = _HEADER.match(data)
    if header is None:
        raise CorruptRun(f"Commit {id.hex()} is malformed.", "Run `gitstate verify`.")
    tree = bytes.fromhex(header[1].decode())
    parents = tuple([bytes.fromhex(word) for word in header[2].decode().split()[1::2]])
    seal = _SEAL.search(data, max(len(data) - 80, 0))
    version = int(seal[1]) if seal else 1
    if version > NEWEST_VERSION:
        raise newer_format(version)
    depth, number = (int(seal[3]), int(seal[2])) if seal and seal[4] == _seal(tree, parents) else (0, 0)
    author, message = header[3].decode(errors="replace").strip(), data.partition(b"\n\n")[2].decode(errors="replace")
    commit = Commit(id, tree, parents, depth, number, not depth, author, int(header[4]), message, version)
    return _parsed.keep(id, commit) if len(data) <= _LARGEST_KEPT else commit
