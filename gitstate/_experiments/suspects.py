"""The steps of a failed run that may have lost it, and what its history and passing runs say of each."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection

from gitstate._analysis.outcomes import departures
from gitstate._analysis.reach import reaching
from gitstate._analysis.steps import Step
from gitstate._analysis.timeline import labels, paired, steps_of
from gitstate._experiments.checks import Judgement
from gitstate._experiments.search import Search, Start
from gitstate._experiments.wording import sources_of_new_words, words_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.positions import position_numbers

_MOST_PASSING_RUNS = 8
# In model calls: what it costs to start any probe, and to run a tool.
_PROBE_COST, _TOOL_COST = 0.3, 0.05

Place = tuple[int, ...]


class Suspects:
    """Numbers the suspects in the order of their positions, as the `search` does."""

    def __init__(self, head: Snapshot, steps: list[Step], tried: Collection[Step], failure: Judgement) -> None:
        """Probes may start at the steps in `tried`. `failure` is how the check failed the run."""
        self._head, self._steps, self._labels = head, steps, labels(steps)
        done = sorted((step for step in steps if step in tried), key=_place)
        self.suspects = [s for s in done if s.record.kind in ("step", "failure") and not s.is_merge]
        self.starts = self.suspects + [step for step in done if step.is_merge]
        """A probe from the end of a fan-out runs all its branches again."""
        self._places = list(map(_place, self.suspects))
        costs = [0.0, *itertools.accumulate(map(_cost, self.suspects))]
        spans = map(self._fresh_from, map(_place, self.starts))
        starts = [Start(own, _PROBE_COST + sum(costs[s.stop] - costs[s.start] for s in own)) for own in spans]
        self.search = Search(starts, len(self.suspects), has_judge=failure.is_opinion)
        self._passing: list[Snapshot] = []
        self._words, self._known_words = list(map(words_of, self.suspects)), words_of(steps[0])
        self._reads = None if () in failure.reads else failure.reads
        self._reaching = set(steps if self._reads is None else reaching(steps, self._reads))
        self._reaching.update(step for step in self.suspects if not step.writes)
        self._expect()

    def label(self, step: Step) -> str:
        return self._labels[step]

    def learn(self, *passing: Snapshot) -> None:
        """A step may fail a run by what it did not write, which shows only in a run that passed."""
        self._passing = [*self._passing, *passing][-_MOST_PASSING_RUNS:]
        for other in passing:
            theirs = steps_of(other, like=self._steps)
            self._known_words.update(*map(words_of, theirs))
            if self._reads is not None and not self._reaching.issuperset(self.suspects):
                bearing = set(reaching(theirs, self._reads))
                self._reaching.update(own for own, same in paired(self._steps, theirs) if own and same in bearing)
        self._expect()

    def _expect(self) -> None:
        reach = {number for number, step in enumerate(self.suspects) if step in self._reaching}
        departing = set(map(self._last_suspect_up_to, departures(self._head, self._passing) if self._passing else ()))
        departing |= sources_of_new_words(self._words, self._known_words) if self._passing else set()
        self.search.expect(reach, departing - {-1}, len(self._passing))

    def _last_suspect_up_to(self, step: Step) -> int:
        """A step with no call of its own shows what an earlier call did. -1 if there is none."""
        place = (*_place(step), 1 << 62) if step.is_merge else _place(step)
        return bisect.bisect_right(self._places, place) - 1

    def _fresh_from(self, place: Place) -> list[range]:
        """The rest of its own branch, and all that follows each fan-out around it. Sibling branches are kept."""
        spans = []
        for depth in range(len(place) - 1, -1, -2):
            lane, operation = place[:depth], place[depth] + (depth < len(place) - 1)
            first, end = (bisect.bisect_left(self._places, (*lane, number)) for number in (operation, 1 << 62))
            spans.append(range(first, end))
        return spans


def model_calls(step: Step) -> int:
    return sum(call["kind"] == "model" for call in step.record.calls)


def _cost(step: Step) -> float:
    return model_calls(step) or _TOOL_COST


def _place(step: Step) -> Place:
    return position_numbers(step.record.position)
