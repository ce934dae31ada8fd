"""The search alone, against simulated probes."""

import random
from statistics import mean

import pytest

from gitstate._experiments.search import Search, Start
from gitstate._experiments.wording import sources_of_new_words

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


@pytest.mark.parametrize("departing", [(), (0,), (5, 6), (3, 11)])
def test_no_hint_names_a_step_from_which_nothing_passed(departing):
    search = Search([Start([range(step, STEPS)], STEPS - step) for step in range(STEPS)], STEPS)
    search.expect({5}, departing, 3)
    while starts := search.next_starts(4):
        search.outcomes += [(start, False) for start in starts]
    assert search.culprit() is None
    assert search.belief().always_fails >= 0.95


def test_a_later_departure_must_be_ruled_out_before_an_earlier_one_is_named():
    def confidence(departing):
        search = Search([Start([range(step, STEPS)], STEPS - step) for step in range(STEPS)], STEPS)
        search.expect(range(STEPS), departing, 3)
        search.outcomes += [(2, True), (3, False)]
        return search.belief().chances[2]

    assert confidence({2, 6, 7, 8}) < confidence({2}) - 0.1


def test_a_new_word_points_at_its_step_unless_every_step_brings_one():
    known = {"the", "order"}
    assert sources_of_new_words([{"the", "a1"}, {"order", "5372"}, {"5372", "b2"}, {"5372"}], known) == {1}
    assert sources_of_new_words([{f"w{earlier}" for earlier in range(step + 1)} for step in range(8)], known) == set()
