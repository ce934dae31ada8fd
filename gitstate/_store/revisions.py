"""Finding the snapshot that a person means: a branch, a hash, a step's name or a number."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gitstate._errors import AmbiguousRevision, InvalidArgument, RevisionNotFound
from gitstate._format.commits import Commit, printable
from gitstate._format.metadata import SUBJECT_ENDINGS
from gitstate._format.names import MAX_NAME_LENGTH, branch_ref
from gitstate._store.history import CALLS_BRANCH, MAIN, History, nearest
from gitstate._store.step_names import subjects_up_to
from gitstate._values.paths import brief

_HASH = re.compile(r"[0-9a-fA-F]{4,40}")
_NUMBER = re.compile(r"v([1-9][0-9]{0,14})")
_REPEAT = re.compile(r"(.+)#([1-9][0-9]{0,14})", re.DOTALL)
_MOST_CANDIDATES_SHOWN = 10


def resolve(history: History, revision: str, branch: str = MAIN) -> tuple[Commit, str | None]:
    """The commit, and the branch that the revision named. Steps and numbers are sought on `branch`."""
    if not isinstance(revision, str) or not 0 < len(revision) <= 3 * MAX_NAME_LENGTH:
        raise InvalidArgument(f"{brief(revision)} is not a revision.", _FORMS)
    if revision == MAIN:
        return history.head(MAIN), MAIN
    if len(revision) == 40 and (by_hash := _by_hash(history, revision)):
        return by_hash[0], None
    if branch == MAIN and (head := _plainly_a_branch(history, revision)):
        return head, revision.removesuffix(":")
    found: dict[bytes, tuple[str, Commit, str | None]] = {}
    for label, commit, named in _candidates(history, revision, branch):
        found.setdefault(commit.id, (label, commit, named))
    if len(found) == 1:
        return next(iter(found.values()))[1:]
    if found:
        labels = [f"{label} ({commit.id.hex()[:8]})" for label, commit, _ in found.values()]
        more = ", …" if len(labels) > _MOST_CANDIDATES_SHOWN else ""
        as_branch = f"Write {revision + ':'!r} for the branch. " if revision in history.heads() else ""
        raise AmbiguousRevision(
            f"{revision!r} could mean {', '.join(labels[:_MOST_CANDIDATES_SHOWN])}{more}.",
            as_branch + "Name one of them, or give its hash.",
            candidates=[commit.id.hex() for _, commit, _ in found.values()],
        )
    heads = history.heads()
    names = {*heads, *(commit.subject for commit in history.walk(heads.values()))}
    raise RevisionNotFound(
        f"Run {history.name!r} has no snapshot {revision!r}.",
        nearest(revision, names) + _FORMS,
        revision=revision,
    )


_FORMS = "Give a branch, a hash, a step's name (critique#2 for a repeat) or a number (v2, alt:v2)."


def _plainly_a_branch(history: History, revision: str) -> Commit | None:
    """The branch's head, if the revision can mean nothing else. That is found at a cost that history does not raise."""
    name = revision.removesuffix(":")
    if not 0 < len(name) <= MAX_NAME_LENGTH or name.lower() == CALLS_BRANCH or ":" in name:
        return None
    head = history.find_head(name)
    if head is None or name != revision:
        return None if head is None or history.repository.head(branch_ref(revision)) else head
    if _NUMBER.fullmatch(name) or _by_hash(history, name):
        return None
    names = [name, *([repeat[1]] if (repeat := _REPEAT.fullmatch(name)) else [])]
    subjects = [printable(name + ending) for name in names for ending in ("", *SUBJECT_ENDINGS.values())]
    return head if subjects_up_to(history, history.head(MAIN)).isdisjoint(subjects) else None


def _candidates(history: History, revision: str, branch: str) -> Iterator[tuple[str, Commit, str | None]]:
    heads = history.heads()
    if revision in heads:
        yield f"{revision}:", history.commit(heads[revision]), revision
    for commit in _by_hash(history, revision):
        yield "the hash", commit, None
    along = list(_along(history, [history.head(branch).id], revision))
    if not along and revision not in heads and not _NUMBER.fullmatch(revision):
        along = list(_along(history, list(heads.values()), revision))
    for label, commit in along:
        yield f"{branch}:{label}" if label in heads else label, commit, None
    for colon in re.finditer(":", revision):
        name, rest = revision[: colon.start()], revision[colon.end() :]
        if name in heads:
            matches = _along(history, [heads[name]], rest) if rest else [("", history.commit(heads[name]))]
            yield from ((f"{name}:{label}", commit, name) for label, commit in matches)


def _by_hash(history: History, revision: str) -> list[Commit]:
    ids = history.repository.find(revision.lower()) if _HASH.fullmatch(revision) else []
    commits = map(history.commit, ids)
    # Entries of the call log are commits too, but not snapshots.
    return [commit for commit in commits if not commit.trailer("Slot") and commit.trailer("Branch") != CALLS_BRANCH]


def _along(history: History, heads: list[bytes], revision: str) -> Iterator[tuple[str, Commit]]:
    if number := _NUMBER.fullmatch(revision):
        lineage = history.lineage(history.commit(heads[0]))
        if numbered := next((commit for commit in lineage if commit.number == int(number[1])), None):
            yield revision, numbered
    commits = history.oldest_first(heads, follow_adopted=True)
    exact = _named(commits, revision)
    yield from ((f"{revision}#{n}" if len(exact) > 1 else revision, commit) for n, commit in enumerate(exact, 1))
    if repeat := _REPEAT.fullmatch(revision):
        yield from ((revision, commit) for commit in _named(commits, repeat[1])[int(repeat[2]) - 1 :][:1])


def _named(commits: list[Commit], name: str) -> list[Commit]:
    """The steps of that name that finished; failing those, the ones that failed or are waiting."""
    subject = printable(name)
    unfinished = {printable(name + ending) for ending in SUBJECT_ENDINGS.values()}
    return [c for c in commits if c.subject == subject] or [c for c in commits if c.subject in unfinished]
