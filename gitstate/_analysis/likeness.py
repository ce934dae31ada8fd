"""When values of two runs count as the same: but for generated ids, or in substance."""

from __future__ import annotations

import functools
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from gitstate._analysis.amounts import amount_changed, numbers_in
from gitstate._analysis.substance import Prose, substance, without_statistics, without_texts
from gitstate._values.ids import Renaming, is_uuid, split_ids, supplied_ids
from gitstate._values.paths import MISSING, Path
from gitstate._values.tagged import dumps, fingerprint

if TYPE_CHECKING:
    from gitstate._analysis.steps import Step

_TEXTS_REMEMBERED = 64


class MeaningfulIds:
    """The UUIDs that no run made up: those that a person gave, and those that several of the runs hold.

    Finding them reads every step, so it waits until a UUID turns up in a value that differs.
    """

    def __init__(self, timelines: Sequence[Sequence[Step]]) -> None:
        self._timelines = timelines
        self.numbers = _GivenNumbers(timelines)

    def __contains__(self, name: object) -> bool:
        return type(name) is str and is_uuid(name) and name in self._names

    @functools.cached_property
    def _names(self) -> set[str]:
        given, held = set[str](), Counter[str]()
        for steps in self._timelines:
            given |= supplied_ids([step.given for step in steps if step.is_given])
            held.update(supplied_ids(list(_values(steps))))
        return given | {name for name, runs in held.items() if runs > 1}


class _GivenNumbers:
    """The numbers that the runs got from people, tools and their first prompts. They are read when first asked for."""

    def __init__(self, timelines: Sequence[Sequence[Step]]) -> None:
        self._timelines = timelines

    def __contains__(self, number: object) -> bool:
        return number in self._numbers

    @functools.cached_property
    def _numbers(self) -> set[Decimal]:
        given = [step.given for steps in self._timelines for step in steps if step.is_given]
        given += [body for steps in self._timelines for body in _call_bodies(steps)]
        return numbers_in(dumps(given).decode().replace("\\n", " "))


def _values(steps: Sequence[Step]) -> Iterator[Any]:
    yield from ([step.record.args, step.record.returned, *map(step.written, step.writes)] for step in steps)
    yield from _call_bodies(steps)


def _call_bodies(steps: Sequence[Step]) -> Iterator[Any]:
    """Later prompts mostly repeat the first one and the tools' results, so they are not read."""
    prompted = False
    for call in (call for step in steps for call in step.calls if call.entry):
        if not (call.is_model and prompted):
            yield call.load("request" if call.is_model else "response")
        prompted |= call.is_model


class Likeness:
    """Compares the values of two runs in the order that they were made, under one renaming of ids."""

    def __init__(self, meaningful: MeaningfulIds, ignored: Sequence[Path] = ()) -> None:
        self.ignored = ignored
        self._renaming, self._given = Renaming(meaningful), meaningful.numbers
        self._known = set[str]()
        self._wording = deque[str](maxlen=_TEXTS_REMEMBERED)

    @property
    def has_renamed(self) -> bool:
        return bool(self._renaming.a_to_b or self._known)

    def learn(self, ids: Iterable[str]) -> None:
        """Count these as generated wherever they turn up, whatever their form."""
        self._known.update(ids)

    def same(self, a: Any, b: Any) -> bool:
        if a is MISSING or b is MISSING:
            return a is b
        if type(a) not in (str, list, dict):
            return type(a) is type(b) and (a == b or fingerprint(a) == fingerprint(b))
        (a, ids_a), (b, ids_b) = (
            split_ids(without_statistics(side), keep=self._renaming.keep, known=self._known) for side in (a, b)
        )
        return len(ids_a) == len(ids_b) and fingerprint(a) == fingerprint(b) and self._renaming.pair(ids_a, ids_b)

    def same_substance(self, a: Any, b: Any, *, exact: bool = False) -> bool:
        """`exact` is for a tool's arguments and result, where prose counts unless it only quotes earlier wording."""
        if a is MISSING or b is MISSING:
            return a is b
        if self.same(a, b):
            return True
        if type(a) not in (str, list, dict) and type(b) not in (str, list, dict):
            return False
        if exact:
            quoted = sorted(set(self._wording), key=len, reverse=True)
            a, b = without_texts(a, quoted), without_texts(b, quoted)
        ours, theirs = Prose([], []), Prose([], [])
        a, b = (substance(side, exact=exact, blank=False, prose=prose) for side, prose in ((a, ours), (b, theirs)))
        if ours.said and amount_changed(ours.said, theirs.said, self._given):
            return False
        self._wording.extend([*ours.remarks, *theirs.remarks, *ours.said, *theirs.said])
        return self.same(a, b)


def pruned(value: Any, at: Path, ignored: Sequence[Path]) -> Any:
    """The value that stands at `at`, less what the patterns in `ignored` cover; MISSING if they cover it whole."""
    below = [path for path in ignored if all(p in ("*", key) for p, key in zip(path, at, strict=False))]
    if any(len(path) <= len(at) for path in below):
        return MISSING
    if not below or type(value) not in (dict, list):
        return value
    members = value.items() if type(value) is dict else enumerate(value)
    kept = {key: rest for key, item in members if (rest := pruned(item, (*at, str(key)), below)) is not MISSING}
    return (kept if type(value) is dict else list(kept.values())) or MISSING
