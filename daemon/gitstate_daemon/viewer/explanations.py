"""The analyses, as the page shows them: who wrote a value, the decisions, two histories side by side, and `why`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gitstate._analysis.blame import blame, decision_history
from gitstate._analysis.compare import aligned_comparison
from gitstate._analysis.contributions import Contributions
from gitstate._analysis.results import Contribution, Difference, StepRef
from gitstate._analysis.timeline import Paired
from gitstate._experiments.diagnoses import last_diagnosis
from gitstate._store.snapshot import Snapshot
from gitstate._values.line_diff import value_lines
from gitstate._values.paths import Path
from gitstate_daemon.viewer.changes import line_diff
from gitstate_daemon.viewer.outlines import Document, preview
from gitstate_daemon.viewer.steps import StepReader

_MOST_CONTRIBUTORS = 20
_LONGEST_REASON, _LONGEST_ANSWER = 2000, 20_000
_ALIKE_STEPS_SHOWN = 3


def author(reader: StepReader, snapshot: Snapshot, path: Path) -> Document:
    found = blame(snapshot, path)
    listed = _contributors(found.contributors[-_MOST_CONTRIBUTORS:], len(found.contributors), reader.mention)
    return {"step": reader.mention(found.step), "reads": found.reads, "rule": found.rule, **listed}


def contributions(found: Contributions | None, name: Callable[[StepRef], Any]) -> Document:
    return _contributors(found.newest(_MOST_CONTRIBUTORS), found.size, name) if found else {}


def _contributors(newest: list[Contribution], size: int, name: Callable[[StepRef], Any]) -> Document:
    listed = [[name(part.step), "" if part.added is None else preview(part.added, 60)] for part in newest]
    return {"contributors": listed, "earlier_contributors": size - len(newest)}


def decisions(reader: StepReader, snapshot: Snapshot) -> Document:
    made = [
        {
            "name": decision.name,
            "value": reader.show.value(reader.source.tree, decision.value),
            "why": preview(decision.why, _LONGEST_REASON),
            "step": reader.mention(decision.step),
            "in_force": decision.in_force,
        }
        for decision in decision_history(snapshot)
    ]
    return {"at": snapshot.id, "decisions": made}


def decision_values(snapshot: Snapshot) -> list[Any]:
    return [decision.value for decision in decision_history(snapshot)]


def diagnosis(reader: StepReader, branch: str) -> Document:
    """The last result of `why` on the branch."""
    source = reader.source
    if (found := last_diagnosis(source.run, branch)) is None:
        return {"verdict": None}

    def step(id: str | None) -> Document | None:
        known = source.history.repository.find(id) if id else ()
        return reader.mention(reader.step(known[0]).ref) if len(known) == 1 else None

    said = [each and "\n".join(value_lines(each.value))[:_LONGEST_ANSWER] for each in (found.recorded, found.rescuing)]
    names = ("verdict", "branch", "head", "confidence", "rescued", "probes", "calls", "cost", "reason", "notes")
    return {
        **{name: getattr(found, name) for name in names},
        "label": found.step,
        "culprit": step(found.snapshot),
        "rescuer": step(found.rescuing_snapshot),
        "kind": found.recorded and found.recorded.kind,
        "said": said,
        "lines": list(line_diff(said[0], said[1])) if said[0] and said[1] else [],
        "tried": [{**vars(probe), "from": step(probe.snapshot)} for probe in found.tried],
    }


def comparison(reader: StepReader, a: Snapshot, b: Snapshot) -> Document:
    found, pairs = aligned_comparison(a, b)
    return {
        "heads": [found.a, found.b],
        "same_state": found.same_state,
        "steps": found.steps,
        "notes": reader.censor(found.notes),
        "decisive": next((n for n, each in enumerate(found.differences) if each is found.decisive), None),
        "differences": [_difference(reader, difference) for difference in found.differences],
        "rows": _rows(reader, pairs, found.differences),
    }


def _difference(reader: StepReader, difference: Difference) -> Document:
    sides = {side: step and reader.mention(step) for side, step in (("a", difference.a), ("b", difference.b))}
    evidence = {"detail": reader.censor(difference.detail), "diff": reader.censor(difference.diff)}
    return {**vars(difference), **sides, **evidence}


def _rows(reader: StepReader, pairs: list[Paired], differences: list[Difference]) -> list[Document]:
    """The aligned steps: a `difference` by its index, a `same` step, or how many of those were `skipped`."""
    index = {
        (side, step.snapshot): n for n, d in enumerate(differences) for side, step in enumerate((d.a, d.b)) if step
    }
    rows: list[Document] = []
    alike: list[Paired] = []
    for pair in pairs:
        side, step = next((side, step) for side, step in enumerate(pair) if step)
        if (number := index.get((side, step.commit.id.hex()))) is None:
            alike.append(pair)
        else:
            rows += [*_folded(reader, alike), {"difference": number}]
            alike = []
    return rows + _folded(reader, alike)


def _folded(reader: StepReader, alike: list[Paired]) -> list[Document]:
    def shown(pairs: list[Paired]) -> list[Document]:
        return [{"same": [step and reader.mention(step.ref) for step in pair]} for pair in pairs]

    if (skipped := len(alike) - 2 * _ALIKE_STEPS_SHOWN) < 2:
        return shown(alike)
    return [*shown(alike[:_ALIKE_STEPS_SHOWN]), {"skipped": skipped}, *shown(alike[-_ALIKE_STEPS_SHOWN:])]
