import random

from hypothesis import given
from hypothesis import strategies as st

from gitstate._analysis.alignment import align


def rows(a, b):
    """A step is a name, or a name and what it did."""
    return align(a, b, key=lambda step: step[0], mark=lambda step: step)


def unpaired(a, b):
    return [row for row in rows(a, b) if None in row]


def longest_common(a, b):
    best = [0] * (len(b) + 1)
    for one in a:
        above = list(best)
        for j, other in enumerate(b, 1):
            best[j] = above[j - 1] + 1 if one == other else max(above[j], best[j - 1])
    return best[-1]


@given(st.text("abc", max_size=25), st.text("abcd", max_size=25))
def test_every_step_appears_once_in_order_and_as_many_pair_as_can(a, b):
    found = rows(a, b)
    assert [i for i, _ in found if i is not None] == list(range(len(a)))
    assert [j for _, j in found if j is not None] == list(range(len(b)))
    pairs = [(i, j) for i, j in found if None not in (i, j)]
    assert all(a[i] == b[j] for i, j in pairs)
    assert len(pairs) == longest_common(a, b)


def test_the_extra_turn_of_a_long_loop_is_found_by_what_it_did():
    a = [("turn", number) for number in range(10_000)]
    assert unpaired(a, [*a[:6000], ("turn", "extra"), *a[6000:]]) == [(None, 6000)]


def test_the_extra_turn_is_found_among_turns_that_repeat():
    a = [("turn", number % 3) for number in range(10_000)]
    assert unpaired(a, [*a[:6000], ("turn", "extra"), *a[6000:]]) == [(None, 6000)]


def test_a_loop_whose_turns_all_differ_has_its_extra_turns_at_the_end():
    a, b = ([("turn", side, number) for number in range(length)] for side, length in (("a", 500), ("b", 700)))
    assert unpaired([*a, ("end",)], [*b, ("end",)]) == [(None, index) for index in range(500, 700)]


def test_equal_names_pair_in_order_though_results_happen_to_be_shifted():
    assert unpaired([("turn", n) for n in range(1, 9)], [("turn", n) for n in range(2, 10)]) == []


def test_work_grows_linearly_for_runs_with_nothing_in_common(monkeypatch):
    from gitstate._analysis import alignment

    def probes(length):
        counted, slide = [], alignment._run_length
        with monkeypatch.context() as patch:
            patch.setattr(alignment, "_run_length", lambda *given: counted.append(1) or slide(*given))
            rows(*(random.Random(seed).choices("abcde", k=length) for seed in (1, 2)))
        return len(counted)

    assert probes(4000) < 5 * probes(1000)
