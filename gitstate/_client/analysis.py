"""`blame`, `decision_history` and `compare` for connected runs: the daemon works them out."""

from __future__ import annotations

from gitstate._analysis.blame import blame_at, decisions_at
from gitstate._analysis.compare import compare_at
from gitstate._analysis.results import Blame, Comparison, Decision
from gitstate._analysis.steps import last_snapshot
from gitstate._client.run import RemoteRun
from gitstate._client.snapshot import RemoteSnapshot
from gitstate._client.wire import record
from gitstate._errors import InvalidArgument


def register() -> None:
    blame_at.register(RemoteSnapshot, _blame)
    decisions_at.register(RemoteSnapshot, _decisions)
    compare_at.register(RemoteSnapshot, _compare)


def _blame(snapshot: RemoteSnapshot, path: str) -> Blame:
    return record(Blame, snapshot.run._get("/blame", revision=snapshot.id, path=path))


def _decisions(snapshot: RemoteSnapshot, name: str | None) -> list[Decision]:
    return [record(Decision, found) for found in snapshot.run._get("/decisions", revision=snapshot.id, name=name)]


def _compare(a: RemoteSnapshot, b: object) -> Comparison:
    if not isinstance(b, RemoteSnapshot) or a.run.path.parent != b.run.path.parent:
        raise InvalidArgument(
            "A connected run can be compared only with another of the same daemon.", "Open both in the same way."
        )
    return record(Comparison, a.run._get("/compare", a=a.id, b=b.id, b_run=b.run.name))


last_snapshot.register(RemoteRun, lambda run: run.head())
last_snapshot.register(RemoteSnapshot, lambda snapshot: snapshot)
