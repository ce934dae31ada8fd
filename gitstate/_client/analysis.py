"""`blame`, `decision_history`, `compare` and `drift` for connected runs: the daemon works them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gitstate._analysis.blame import blame_at, decisions_at
from gitstate._analysis.compare import compare_at
from gitstate._analysis.results import Blame, Comparison, Decision, Drift
from gitstate._analysis.steps import last_snapshot
from gitstate._analysis.variation import variation_at
from gitstate._client.run import RemoteRun
from gitstate._client.snapshot import RemoteSnapshot
from gitstate._client.wire import record
from gitstate._errors import InvalidArgument
from gitstate._values.paths import Path, format_path


def register() -> None:
    blame_at.register(RemoteSnapshot, _blame)
    decisions_at.register(RemoteSnapshot, _decisions)
    compare_at.register(RemoteSnapshot, _compare)
    variation_at.register(RemoteSnapshot, _variation)


def _blame(snapshot: RemoteSnapshot, path: str) -> Blame:
    return record(Blame, snapshot.run._get("/blame", revision=snapshot.id, path=path))


def _decisions(snapshot: RemoteSnapshot, name: str | None) -> list[Decision]:
    return [record(Decision, found) for found in snapshot.run._get("/decisions", revision=snapshot.id, name=name)]


def _compare(a: RemoteSnapshot, b: object, ignore: Sequence[Path], path: Path | None) -> Comparison:
    if not isinstance(b, RemoteSnapshot) or a.run.path.parent != b.run.path.parent:
        raise InvalidArgument(
            "A connected run can be compared only with another of the same daemon.", "Open both in the same way."
        )
    paths: dict[str, Any] = {"ignore": list(map(format_path, ignore)), "path": _text(path)}
    return record(Comparison, a.run._get("/compare", a=a.id, b=b.id, b_run=b.run.name, **paths))


def _variation(first: RemoteSnapshot, heads: Sequence[Any], errors: dict[str, str], outcome: Path | None) -> Drift:
    if not all(isinstance(head, RemoteSnapshot) and head.run.path.parent == first.run.path.parent for head in heads):
        raise InvalidArgument(
            "A connected run can be judged only with others of the same daemon.", "Open all in the same way."
        )
    others: dict[str, Any] = {"other": [f"{head.run.name}@{head.id}" for head in heads[1:]]}
    return record(Drift, first.run._get("/drift", revision=first.id, outcome=_text(outcome), **others))


def _text(path: Path | None) -> str | None:
    return None if path is None else format_path(path)


last_snapshot.register(RemoteRun, lambda run: run.head())
last_snapshot.register(RemoteSnapshot, lambda snapshot: snapshot)
