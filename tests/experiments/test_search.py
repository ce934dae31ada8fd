"""The search alone, against simulated probes."""

import random
from statistics import mean

import pytest

from gitstate._experiments.search import Search, Start

STEPS = 12


def search_for(culprit, rescue_rate, chance):
    search, calls = Search([Start([range(step, STEPS)], STEPS - step + 0.3) for step in range(STEPS)], STEPS), 0
    while starts := search.next_starts(4):
        calls += sum(STEPS - start for start in starts)
        search.outcomes += [(start, start <= culprit and chance.random() < rescue_rate) for start in starts]
    return search.culprit(), search.belief(), calls


def test_the_stated_confidence_is_honest_and_the_cost_is_bounded():
    chance = random.Random(1)
    cases = [(step, rate) for step in range(STEPS) for rate in (1, 0.75, 0.5)] * 10
    results = [(step, *search_for(step, rate, chance)) for step, rate in cases]
    named = [(found == step, belief.chances[found]) for step, found, belief, _ in results if found is not None]
    assert mean(found == step for step, found, _, _ in results) >= 0.95
    assert mean(is_right for is_right, _ in named) >= mean(stated for _, stated in named) - 0.01
    assert mean(calls for *_, calls in results) <= 72


@pytest.mark.parametrize("departing", [None, 0, 5, 11])
def test_no_hint_names_a_step_from_which_nothing_passed(departing):
    search = Search([Start([range(step, STEPS)], STEPS - step) for step in range(STEPS)], STEPS)
    search.expect({5}, departing, 3)
    while starts := search.next_starts(4):
        search.outcomes += [(start, False) for start in starts]
    assert search.culprit() is None
    assert search.belief().always_fails >= 0.95
