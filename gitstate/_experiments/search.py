"""Choosing probes, and weighing their outcomes. Nothing here runs anything.

A probe runs the agent again with some of the suspects made afresh. If the culprit is among them, it passes at an
unknown rescue rate. If not, it passes only by luck, and in most runs never. So a pass all but rules out the other
suspects, while a failure only makes its own less likely. The search keeps a posterior over the culprit and both rates,
and takes the probe that tells most about the culprit for its cost.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

CONFIDENCE = 0.95

# Rescue rates, with the belief in each before any probe. A rarer rescue than the last reads as none at all.
_RATES = {0.99: 0.4, 0.75: 0.27, 0.5: 0.27, 0.3: 0.05, 0.15: 0.01}
# The same for luck: a later step may make up for the culprit, and a judge may pass a run by mistake.
_LUCK, _LUCK_WITH_A_JUDGE = {0.0: 0.95, 0.05: 0.05}, {0.0: 0.7, 0.07: 0.3}
_ALWAYS_FAILS = 0.2
_UNREACHING = 0.01
# By the number of passing runs: the belief that a step which departs from them is the culprit.
_DEPARTING = (0.0, 0.25, 0.4, 0.55)
_JUST_AFTER = 0.1
_BEFORE_DEPARTING = 0.2
_SURE_ENOUGH_TO_GO_AHEAD = 0.8
# In nats. Without it, a probe that makes no model call would be repeated without end once the budget is spent.
_LEAST_INFORMATION = 0.001


class Start(NamedTuple):
    """A place from which a probe can run."""

    fresh: Sequence[range]
    """The suspects that it makes afresh, by their numbers in order of time."""
    cost: float


class Belief(NamedTuple):
    chances: list[float]
    """For each suspect, that it is the culprit."""
    rates: list[float]
    """For each suspect, the rescue rate to expect if it is."""
    lucks: list[float]
    """And the rate of luck."""
    always_fails: float
    """That there is no culprit, and only luck passes."""
    luck_alone: float
    """The rate of luck to expect then."""

    @property
    def best(self) -> int:
        return max(range(len(self.chances)), key=self.chances.__getitem__)


class Search:
    """The first `suspects` of the `starts` are the suspects' own. Any further ones begin at no suspect."""

    def __init__(self, starts: Sequence[Start], suspects: int, *, has_judge: bool = False) -> None:
        self._starts, self._suspects = starts, suspects
        self._luck = _LUCK_WITH_A_JUDGE if has_judge else _LUCK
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
            is_sure = belief.chances[belief.best] >= CONFIDENCE  # all that is lacking then is a pass from that step
            options = [
                (information / self._starts[start].cost, start, chance)
                for information, start, chance in self._options(belief)
                if int(self._starts[start].cost) <= budget
                and (start == belief.best if is_sure else information >= _LEAST_INFORMATION)
            ]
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
        failures = len(outcomes) - passes
        covering = [self._coverage(start for start, passed in outcomes if passed is kind) for kind in (True, False)]
        if max(covering[0]) < passes:
            return None
        counts = list(zip(*covering, strict=True))
        fresh = {count: _fit(_RATES, *count) for count in set(counts)}
        kept = {count: _fit(self._luck, passes - count[0], failures - count[1]) for count in fresh}
        odds = _ALWAYS_FAILS / (1 - _ALWAYS_FAILS) / (2 if self._has_passed else 1)
        priors = [*self._weights, odds * sum(self._weights)]
        alone = _fit(self._luck, passes, failures)
        logs = [*(fresh[count].log + kept[count].log for count in counts), alone.log]
        most = max(logs)
        masses = [prior * math.exp(log - most) for prior, log in zip(priors, logs, strict=True)]
        total = sum(masses)
        *chances, never = (mass / total for mass in masses)
        rates, lucks = ([fits[count].rate for count in counts] for fits in (fresh, kept))
        return Belief(chances, rates, lucks, never, alone.rate)

    def _coverage(self, starts: Iterator[int]) -> list[int]:
        """For each suspect, how many of these probes made it afresh."""
        changes = [0] * (self._suspects + 1)
        for span in (span for start in starts for span in self._starts[start].fresh):
            changes[span.start] += 1
            changes[span.stop] -= 1
        return list(itertools.accumulate(changes[:-1]))

    def _options(self, belief: Belief) -> Iterator[tuple[float, int, float]]:
        """For each start: what it tells about the culprit, its number, and its chance to pass."""
        suspects = list(zip(belief.chances, belief.rates, belief.lucks, strict=True))

        def expected(of: Callable[[float], float]) -> Iterator[float]:
            """For each start, the mean of a function of its rate of passing."""
            by_luck = belief.always_fails * of(belief.luck_alone)
            by_luck += sum(chance * of(luck) for chance, _, luck in suspects)
            gains = [0.0, *itertools.accumulate(chance * (of(rate) - of(luck)) for chance, rate, luck in suspects)]
            return (by_luck + sum(gains[s.stop] - gains[s.start] for s in start.fresh) for start in self._starts)

        for number, (chance, noise) in enumerate(zip(expected(float), expected(_entropy), strict=True)):
            yield _entropy(chance) - noise, number, chance


class _Fit(NamedTuple):
    log: float
    """The logarithm of the outcomes' likelihood, which is too small for a float after many probes."""
    rate: float
    """The rate to expect after them."""


def _fit(prior: dict[float, float], passes: int, failures: int) -> _Fit:
    logs = {
        rate: math.log(belief) + (passes and passes * math.log(rate)) + failures * math.log(1 - rate)
        for rate, belief in prior.items()
        if rate or not passes
    }
    most = max(logs.values())
    masses = {rate: math.exp(log - most) for rate, log in logs.items()}
    total = sum(masses.values())
    return _Fit(most + math.log(total), sum(rate * mass for rate, mass in masses.items()) / total)


def _entropy(chance: float) -> float:
    return -sum(part * math.log(part) for part in (chance, 1 - chance) if part > 0)
