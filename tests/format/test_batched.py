"""A step's draft collects its changes, and must behave exactly as one that applies each at once."""

import random

import pytest

from gitstate._errors import InvalidState
from gitstate._format.batched import BatchedDraft
from gitstate._format.draft import Draft
from gitstate._format.tree import Tree
from gitstate._values.tagged import dumps

STATE = {
    "a": {"a": 1, "b": [1, {"a": 2}]},
    "b": [{"a": "x" * 200, "0": n} for n in range(40)],
    "wide": {key: [1] for key in ["a", "0", *map(str, range(1, 140))]},
}
VALUES = [1, "text", [], {}, [[0], {"a": 1}], {"b": {"0": []}, "a": 0}, "y" * 9000]


def outcome(draft, verb, path, value):
    try:
        return dumps(repr(getattr(draft, verb)(path, *([] if verb in ("get", "delete") else [value]))))
    except InvalidState as error:
        return str(error)


@pytest.mark.parametrize("seed", range(40))
def test_it_gives_the_same_states_reads_and_errors(seed):
    rng, tree = random.Random(seed), Tree.detached()
    root = tree.store(STATE) if seed % 4 else STATE
    drafts = Draft(tree, root), BatchedDraft(tree, root)
    if seed % 5 == 0:
        for draft in drafts:
            for index in range(30):
                draft.set(("b", str(index), "a"), index)
            for index in range(1, 140):
                draft.extend(("wide", str(index)), [index])
    for _ in range(120):
        below = (rng.choice(["a", "b", "0", "1", "40", "new"]) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3])))
        path = (rng.choice([*STATE, "new"]), *below)
        verb, value = rng.choice(["set", "set", "extend", "delete", "get"]), rng.choice(VALUES)
        assert outcome(drafts[0], verb, path, value) == outcome(drafts[1], verb, path, value)
    assert tree.store(drafts[0].root) == tree.store(drafts[1].root)
    assert list(drafts[0].written) == list(drafts[1].written)
