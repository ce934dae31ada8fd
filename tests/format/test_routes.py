"""Equal states have equal ids, however they were reached."""

import copy
import random

import pytest

from gitstate._format.diff import differences
from gitstate._format.draft import Draft
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, format_path
from support.git import git
from support.values import assert_same, random_key, random_value, shrink_thresholds


def random_edit(rng, state):
    """Change `state` in place, and give the same change as a patch."""
    path, parent = (), state
    while True:
        members = parent.items() if type(parent) is dict else enumerate(parent)
        inner = [(key, value) for key, value in members if type(value) in (dict, list)]
        if not inner or (path and rng.random() < 0.7):
            break
        key, parent = rng.choice(inner)
        path += (str(key),)
    op = rng.choice(["add", "replace", "remove"]) if parent and path else "add"
    if type(parent) is dict:
        key = random_key(rng) if op == "add" else rng.choice(list(parent))
    else:
        last = len(parent) - (op != "add")
        key = rng.choice([0, last, rng.randint(0, last)])
    value = random_value(rng, rng.choice([0, 0, 1, 2]))
    if op == "remove":
        del parent[key]
    elif op == "add" and type(parent) is list:
        parent.insert(key, copy.deepcopy(value))
    else:
        parent[key] = copy.deepcopy(value)
    return [{"op": op, "path": format_path((*path, str(key))), "value": value}]


@pytest.mark.parametrize("seed", range(12))
def test_edits_reach_the_tree_that_writing_afresh_gives(seed, monkeypatch):
    shrink_thresholds(monkeypatch)
    rng, tree = random.Random(seed), Tree(None)
    state = {
        "list": [random_value(rng, 1) for _ in range(rng.choice([3, 40]))],
        "wide": {random_key(rng): random_value(rng, 1) for _ in range(rng.choice([4, 20]))},
    }
    root = tree.store(state)
    for _ in range(80):
        draft = Draft(tree, root)
        draft.patch(random_edit(rng, state))
        before, root = root, tree.store(draft.root)
        assert root == Tree(None).store(state)
        found = list(differences(tree, before, root))
        assert bool(found) == (before != root)
        assert all(new is MISSING or tree.same(new, tree.at(root, path)) for path, _, new in found)
    assert_same(tree.load(root), state)


@pytest.mark.parametrize("seed", range(8))
def test_any_splice_of_a_tall_list(seed, monkeypatch):
    shrink_thresholds(monkeypatch)
    rng, tree = random.Random(seed), Tree(None)
    items, node = [], []
    for _ in range(100):
        start = rng.choice([0, len(items), rng.randint(0, len(items))])
        stop = rng.choice([start, start, len(items), rng.randint(start, len(items))])
        items[start:stop] = new = [random_value(rng, 0) for _ in range(rng.choice([0, 1, 2, 30, 90]))]
        node = tree.store(tree.splice(node, start, stop, new))
        assert node == Tree(None).store(items)
        assert tree.length(node) == len(items)


def test_a_wide_object_grown_and_emptied_one_key_at_a_time(store):
    members = {f"key {n}": "x" * (9000 if n % 40 == 0 else n * 9) for n in range(126)}
    run = store.create("r", {"o": members})
    head = run.head()
    for key in ["a", "b", "c", "d", "key 0", "a", "key 7", "d"]:
        if members.pop(key, None) is None:
            members[key] = key
            head = run.commit(head, "add", set={("o", key): key})
        else:
            head = run.commit(head, "remove", delete=[("o", key)])
        assert head.state_id == Tree(None).store({"o": members}).id.hex()


def test_dropping_the_oldest_item_rewrites_little(store):
    messages = [{"n": n, "text": f"{n} " * 250} for n in range(1000)]
    run = store.create("r", {"messages": messages})
    old, new = run.head(), run.commit("main", "drop", delete=["messages/0"])
    assert new.state_id == Tree(None).store({"messages": messages[1:]}).id.hex()
    pages = [set(git(run.path, "ls-tree", "-r", "--object-only", s.state_id).split()) for s in (old, new)]
    assert len(pages[0]) > 40
    assert len(pages[1] - pages[0]) <= 3
