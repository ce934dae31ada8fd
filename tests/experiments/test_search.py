"""The search alone, against simulated probes."""

import random
from statistics import mean

import pytest

from gitstate._experiments.search import Search, Start
from gitstate._experiments.wording import sources_of_new_words

STEPS = 12


def search_for(culprit, rescue_rate, chance, luck=0, has_judge=False):
    starts = [Start([range(step, STEPS)], STEPS - step + 0.3) for step in range(STEPS)]
    search, calls = Search(starts, STEPS, has_judge=has_judge), 0
    while starts := search.next_starts(4):
        calls += sum(STEPS - start for start in starts)
        assert len(search.outcomes) < 400
        search.outcomes += [(start, chance.random() < (rescue_rate if start <= culprit else luck)) for start in starts]
    return search.culprit(), search.belief(), calls


def test_the_stated_confidence_is_honest_and_the_cost_is_bounded():
    chance = random.Random(1)
    cases = [(step, rate) for step in range(STEPS) for rate in (1, 0.75, 0.5)] * 10
    results = [(step, *search_for(step, rate, chance)) for step, rate in cases]
    named = [(found == step, belief.chances[found]) for step, found, belief, _ in results if found is not None]
    assert mean(found == step for step, found, _, _ in results) >= 0.95
    assert mean(is_right for is_right, _ in named) >= mean(stated for _, stated in named) - 0.01
    assert mean(calls for *_, calls in results) <= 72


@pytest.mark.parametrize(("has_judge", "least"), [(False, 0.78), (True, 0.92)])
def test_a_pass_by_luck_seldom_moves_the_blame(has_judge, least):
    chance = random.Random(1)
    assert mean(search_for(step, 0.8, chance, 0.05, has_judge)[0] == step for step in [*range(STEPS)] * 8) >= least


def test_one_pass_from_the_last_step_is_not_enough():
    search = Search([Start([range(step, STEPS)], STEPS - step) for step in range(STEPS)], STEPS)
    search.outcomes += [(STEPS - 1, False)] * 3 + [(STEPS - 1, True)]
    assert search.culprit() is None


def test_a_free_probe_is_not_repeated_without_end_once_the_budget_is_spent():
    search = Search([Start([range(2)], 1.35), Start([range(1, 2)], 0.35)], 2)
    while (starts := search.next_starts(4, budget=0)) and len(search.outcomes) < 100:
        search.outcomes += [(start, False) for start in starts]
    assert len(search.outcomes) < 30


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
