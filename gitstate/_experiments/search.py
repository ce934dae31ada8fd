"""Choosing probes, and weighing their outcomes. Nothing here runs anything.

A probe runs the agent again with some of the suspects made afresh. It passes, at an unknown rescue rate, only if the
culprit is among them. So a pass rules out all the others, while a failure only makes its own less likely. The search
keeps a posterior over the culprit and that rate, and takes the probe that tells most about the culprit for its cost.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

CONFIDENCE = 0.95

# Rescue rates, with the belief in each before any probe. A rarer rescue than the last reads as none at all.
_RATES = {0.99: 0.35, 0.75: 0.27, 0.5: 0.29, 0.3: 0.07, 0.15: 0.02}
_ALWAYS_FAILS = 0.2
_UNREACHING = 0.01
# By the number of passing runs: the belief that a step which departs from them is the culprit.
_DEPARTING = (0.0, 0.25, 0.4, 0.55)
_JUST_AFTER = 0.1
_BEFORE_DEPARTING = 0.2
_SURE_ENOUGH_TO_GO_AHEAD = 0.8


class Start(NamedTuple):
    """A place from which a probe can run."""

    fresh: Sequence[range]
    """The suspects that it makes afresh, by their numbers in order of time."""
    cost: float

    def covers(self, suspect: int) -> bool:
        return any(suspect in span for span in self.fresh)


class Belief(NamedTuple):
    chances: list[float]
    """For each suspect, that it is the culprit."""
    rates: list[float]
    """For each suspect, the rescue rate to expect if it is."""
    always_fails: float

    @property
    def best(self) -> int:
        return max(range(len(self.chances)), key=self.chances.__getitem__)


class Search:
    """The first `suspects` of the `starts` are the suspects' own. Any further ones begin at no suspect."""

    def __init__(self, starts: Sequence[Start], suspects: int) -> None:
        self._starts, self._suspects = starts, suspects
        self._weights = [1.0] * suspects
        self._has_passed = False
        self.outcomes: list[tuple[int, bool]] = []

    def expect(self, reaching: Collection[int], departing: Collection[int], passing_runs: int) -> None:
        """Set the prior. `departing` are the suspects that did otherwise than all of the passing runs."""
        self._weights = base = [1.0 if suspect in reaching else _UNREACHING for suspect in range(self._suspects)]
        self._has_passed = passing_runs > 0
        if not (departing and passing_runs):
            return
        # A harmless value may depart by chance, so every step that begins a stretch of departures gets its share.
        first = [suspect for suspect in departing if suspect - 1 not in departing]
        second = [suspect for suspect in departing if suspect - 1 in first]
        on_them = _DEPARTING[min(passing_runs, len(_DEPARTING) - 1)]
        # A fault may show only in a later step, so the steps before a departure gain too.
        last, whole = max(first), sum(base)
        anywhere, earlier = (1 - on_them - _BEFORE_DEPARTING) / whole, _BEFORE_DEPARTING / sum(base[: last + 1])
        self._weights = [weight * (anywhere + earlier * (suspect <= last)) for suspect, weight in enumerate(base)]
        for suspects, share in ((first, 1 - _JUST_AFTER), (second, _JUST_AFTER)):
            for suspect in suspects:
                self._weights[suspect] += on_them * share * base[suspect] / len(first)

    def belief(self) -> Belief | None:
        """None if the passes contradict each other: no one suspect was fresh in them all."""
        return self._belief(self.outcomes)

    def culprit(self) -> int | None:
        """Once it is sure enough, and a probe from that very step has passed."""
        return self._culprit(self.outcomes, self.belief())

    def next_starts(self, most: int, budget: float = math.inf) -> list[int]:
        """Probes to run side by side; none once the search is over, or the budget too small.

        A further one is added only while it would most likely have been chosen anyway, after the earlier ones.
        """
        chosen: list[int] = []
        outcomes, likelihood = list(self.outcomes), 1.0
        while len(chosen) < most and likelihood >= _SURE_ENOUGH_TO_GO_AHEAD:
            belief = self._belief(outcomes)
            if belief is None or belief.always_fails >= CONFIDENCE or self._culprit(outcomes, belief) is not None:
                break
            options = [option for option in self._options(belief) if int(self._starts[option[1]].cost) <= budget]
            if belief.chances[belief.best] >= CONFIDENCE:
                options = [option for option in options if option[1] == belief.best]
            if not options:
                break
            _, start, chance = max(options)
            chosen.append(start)
            outcomes.append((start, chance > 0.5))
            likelihood *= max(chance, 1 - chance)
            budget -= int(self._starts[start].cost)
        return chosen

    def _culprit(self, outcomes: list[tuple[int, bool]], belief: Belief | None) -> int | None:
        is_sure = belief is not None and belief.chances[belief.best] >= CONFIDENCE
        return belief.best if belief and is_sure and (belief.best, True) in outcomes else None

    def _belief(self, outcomes: list[tuple[int, bool]]) -> Belief | None:
        passes = sum(passed for _, passed in outcomes)
        covering = [self._coverage(start for start, passed in outcomes if passed is kind) for kind in (True, False)]
        by_failures: dict[int, tuple[float, float]] = {}
        masses, rates, whole = [], [], sum(self._weights)
        for weight, its_passes, failures in zip(self._weights, *covering, strict=True):
            if failures not in by_failures:
                each = {rate: prior * rate**passes * (1 - rate) ** failures for rate, prior in _RATES.items()}
                by_failures[failures] = sum(each.values()), sum(rate * mass for rate, mass in each.items())
            mass, passing = by_failures[failures]
            masses.append(weight / whole * mass if its_passes == passes else 0.0)
            rates.append(passing / mass if mass else 0.0)
        odds = _ALWAYS_FAILS / (1 - _ALWAYS_FAILS)
        never = 0.0 if passes else odds / 2 if self._has_passed else odds
        if not (total := sum(masses) + never):
            return None
        return Belief([mass / total for mass in masses], rates, never / total)

    def _coverage(self, starts: Iterator[int]) -> list[int]:
        """For each suspect, how many of these probes made it afresh."""
        changes = [0] * (self._suspects + 1)
        for span in (span for start in starts for span in self._starts[start].fresh):
            changes[span.start] += 1
            changes[span.stop] -= 1
        return list(itertools.accumulate(changes[:-1]))

    def _options(self, belief: Belief) -> Iterator[tuple[float, int, float]]:
        """Each start that can tell something: the information for its cost, its number, and its chance to pass."""
        pairs = list(zip(belief.chances, belief.rates, strict=True))
        passing = [0.0, *itertools.accumulate(chance * rate for chance, rate in pairs)]
        noise = [0.0, *itertools.accumulate(chance * _entropy(rate) for chance, rate in pairs)]
        for number, start in enumerate(self._starts):
            chance = sum(passing[span.stop] - passing[span.start] for span in start.fresh)
            information = _entropy(chance) - sum(noise[span.stop] - noise[span.start] for span in start.fresh)
            if chance > 0:
                yield information / start.cost, number, chance


def _entropy(chance: float) -> float:
    return -sum(part * math.log(part) for part in (chance, 1 - chance) if part > 0)
