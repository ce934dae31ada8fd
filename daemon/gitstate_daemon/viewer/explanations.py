"""The analyses, as the page shows them: who wrote a value, the decisions, and two histories side by side."""

from __future__ import annotations

from typing import Any

from gitstate._analysis.blame import blame, decision_history
from gitstate._analysis.compare import aligned_comparison
from gitstate._analysis.results import Difference
from gitstate._analysis.timeline import Paired
from gitstate._store.interface import history_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import Path
from gitstate_daemon.viewer.outlines import Document, Show
from gitstate_daemon.viewer.steps import mention, preview

_MOST_CONTRIBUTORS = 20
_LONGEST_REASON = 2000
_ALIKE_STEPS_SHOWN = 3


def author(snapshot: Snapshot, path: Path) -> Document:
    found = blame(snapshot, path)
    return {
        "step": mention(found.step),
        "reads": found.reads,
        "rule": found.rule,
        "contributors": [
            {"step": mention(part.step), "added": "" if part.added is None else preview(part.added, 60)}
            for part in found.contributors[-_MOST_CONTRIBUTORS:]
        ],
        "earlier_contributors": max(len(found.contributors) - _MOST_CONTRIBUTORS, 0),
    }


def decisions(snapshot: Snapshot, show: Show) -> Document:
    tree = history_of(snapshot).tree()
    made = [
        {
            "name": decision.name,
            "value": show(tree, decision.value),
            "why": preview(decision.why, _LONGEST_REASON),
            "step": mention(decision.step),
            "in_force": decision.in_force,
        }
        for decision in decision_history(snapshot)
    ]
    return {"at": snapshot.id, "decisions": made}


def decision_values(snapshot: Snapshot) -> list[Any]:
    return [decision.value for decision in decision_history(snapshot)]


def comparison(a: Snapshot, b: Snapshot) -> Document:
    found, pairs = aligned_comparison(a, b)
    return {
        "same_state": found.same_state,
        "steps": found.steps,
        "notes": found.notes,
        "decisive": next((n for n, each in enumerate(found.differences) if each is found.decisive), None),
        "differences": [_difference(difference) for difference in found.differences],
        "rows": _rows(pairs, found.differences),
    }


def _difference(difference: Difference) -> Document:
    sides = {side: mention(step) if step else None for side, step in (("a", difference.a), ("b", difference.b))}
    return {**vars(difference), **sides}


def _rows(pairs: list[Paired], differences: list[Difference]) -> list[Document]:
    """The aligned steps: a `difference` by its index, a `same` step, or how many of those were `skipped`."""
    index = {
        (side, step.snapshot): n for n, d in enumerate(differences) for side, step in enumerate((d.a, d.b)) if step
    }
    rows: list[Document] = []
    alike: list[Document] = []
    for pair in pairs:
        side, step = next((side, step) for side, step in enumerate(pair) if step)
        if (number := index.get((side, step.snapshot.id))) is None:
            alike.append({"same": [mention(each.ref) if each else None for each in pair]})
        else:
            rows += [*_folded(alike), {"difference": number}]
            alike = []
    return rows + _folded(alike)


def _folded(alike: list[Document]) -> list[Document]:
    skipped = len(alike) - 2 * _ALIKE_STEPS_SHOWN
    if skipped < 2:
        return alike
    return [*alike[:_ALIKE_STEPS_SHOWN], {"skipped": skipped}, *alike[-_ALIKE_STEPS_SHOWN:]]
