"""Which steps go with how a run ends: among runs grouped by an outcome, or against runs that passed."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from gitstate._analysis.amounts import amounts_in
from gitstate._analysis.files import file_path, values_at
from gitstate._analysis.reach import reaching
from gitstate._analysis.results import Outcome, Suspect
from gitstate._analysis.steps import Step
from gitstate._analysis.substance import Prose, substance
from gitstate._analysis.timeline import Row, labels, paired, steps_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import MISSING, Path, format_path
from gitstate._values.tagged import fingerprint

_MOST_FACTS = 200
_LONGEST_LABEL = 40
_RAN: Path = ("ran",)
_STATED, _CHANGED = "stated amounts in", "changed"

Facts: TypeAlias = dict[Path, Any]
"""What a step did, as small values by name. One that always varies then hides none of the others."""


def facts(step: Step | None) -> Facts:
    if step is None:
        return {_RAN: False}
    done = {
        "wrote": {format_path(path): value for path, value in step.substance.items()},
        _STATED: {format_path(path): _amounts(step.written(path)) for path in step.substance},
        "returned": [*step.outcome_substance, _amounts(step.record.returned)],
        "called": [call.substance for call in step.calls],
        _CHANGED: {
            format_path(file_path(path)): entry.id.hex()[:12] if entry else "deleted"
            for path, entry in itertools.islice(step.file_changes.items(), _MOST_FACTS)
        },
    }
    return {**dict(itertools.islice(_leaves(done, ()), _MOST_FACTS)), _RAN: True}


def _amounts(value: Any) -> str | None:
    substance(value, prose=(prose := Prose([], [])))
    return amounts_in(prose.said) or None


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if type(value) in (dict, list):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _leaves(item, (*path, str(key)))
    elif value is not MISSING and value is not None:
        yield path, value


def _key(value: Any) -> Hashable:
    return value if value is MISSING else fingerprint(value)


def grouped(heads: Sequence[Snapshot], names: Sequence[str], path: Path) -> list[Outcome]:
    """The runs by the value that they ended with at `path`, the commonest first."""
    groups: dict[Hashable, Outcome] = {}
    for value, name in zip(values_at(heads, path), names, strict=True):
        group = Outcome(value=None if value is MISSING else value, missing=value is MISSING, runs=[])
        groups.setdefault(_key(value), group).runs.append(name)
    return sorted(groups.values(), key=lambda group: -len(group.runs))


def suspects(
    table: Sequence[Row], timelines: Sequence[list[Step]], groups: list[list[int]], path: Path
) -> list[Suspect]:
    """The rows whose substance separates the groups of runs: the best first, and the earliest among equals."""
    if len(groups) < 2:
        return []
    bearing = {step for steps in timelines for step in reaching(steps, [path])}
    named = {step: label for steps in timelines for step, label in labels(steps).items()}
    found = []
    for row in table:
        step = next(iter(row.values()))
        if step.is_merge or bearing.isdisjoint(row.values()):
            continue
        done = [[facts(row.get(run)) for run in group] for group in groups]
        names = dict.fromkeys(name for group in done for each in group for name in each)
        values = {name: [[each.get(name, MISSING) for each in group] for group in done] for name in names}
        scores = {name: _score([Counter(map(_key, group)) for group in values[name]]) for name in names}
        best = max(names, key=lambda name: (scores[name], name == _RAN))
        if scores[best]:
            seen = [list({_key(v): None if v is MISSING else v for v in group}.values()) for group in values[best]]
            found.append(
                Suspect(
                    name=step.record.name,
                    label=named[step],
                    position=step.record.position,
                    score=round(scores[best], 2),
                    fact=_describe(best),
                    values=seen,
                )
            )
    return sorted(found, key=lambda suspect: -suspect.score)


def _describe(name: Path) -> str:
    return f"{name[0]} {'/'.join(name[2:] if name[0] in ('returned', 'called') else name[1:])}".strip()


def _score(groups: list[Counter[Hashable]]) -> float:
    """From 0 to 1: how often runs of unlike outcome differ in a fact, less if runs of one outcome differ in it too."""

    def pairs(counts: Sequence[int]) -> int:
        return sum(count * (count - 1) // 2 for count in counts)

    sizes, total = [group.total() for group in groups], sum(groups, Counter[Hashable]())
    within, alike_within = pairs(sizes), sum(pairs(list(group.values())) for group in groups)
    apart = 1 - (pairs(list(total.values())) - alike_within) / (pairs([sum(sizes)]) - within)
    agreed = alike_within / within if within else 1
    # Several values may lead to one outcome, so agreement in a third of the pairs is enough.
    return apart * min(1, 3 * agreed) if apart > 1 - agreed else 0


def departures(failed: Snapshot, passing: Sequence[Snapshot]) -> Iterator[Step]:
    """The steps of `failed` that differ in substance from what all of `passing` agree on, oldest first.

    A step that none of them has departs, and so does the step before one that all of them have and `failed` lacks.
    """
    steps = steps_of(failed)
    partners: dict[Step, list[Step | None]] = {step: [] for step in steps}
    cut_short = Counter[Step]()
    for other in passing:
        rows = paired(steps, steps_of(other, like=steps))
        for own, theirs in rows:
            if own:
                partners[own].append(theirs)
        cut_short.update(own for (own, _), (following, _) in itertools.pairwise(rows) if own and not following)
    for step in steps[1:] if passing else ():
        own_facts, others = facts(step), [facts(other) for other in partners[step]]
        agreed = {name: {_key(each.get(name, MISSING)) for each in others} for name in {*own_facts, *others[0]}}
        if len(passing) == 1:  # one run cannot show that a long text or a file is ever repeated
            agreed = {name: keys for name, keys in agreed.items() if not _is_long(name, own_facts.get(name))}
        differs = (len(keys) == 1 and _key(own_facts.get(name, MISSING)) not in keys for name, keys in agreed.items())
        if any(differs) or cut_short[step] == len(passing):
            yield step


def _is_long(name: Path, value: Any) -> bool:
    return name[0] == _CHANGED or (type(value) is str and len(value) > _LONGEST_LABEL)
