import contextlib
import random

import pytest

from gitstate import AmbiguousRevision, GitStateError, RevisionNotFound
from support.git import git


@pytest.fixture
def run(store):
    run = store.create("r", {"n": 1})
    for n, name in enumerate(["plan", "critique", "critique", "a:b#1\n"], 2):
        run.commit(run.head(), name, set={"n": n})
    run.commit("plan", "detour", branch="alt", set={"n": 9}, calls=[{"name": "tool"}])
    return run


def test_each_form(run):
    plan = run.at("plan").id
    forms = {"main": 5, "alt": 9, "alt:": 9, "v1": 1, "v3": 3, "alt:v3": 9, "alt:plan": 2, "detour": 9, "start": 1}
    forms |= {"critique#1": 3, "critique#2": 4, "a:b#1\n": 5, plan: 2, plan[:8].upper(): 2}
    assert {form: run.at(form).get("n") for form in forms} == forms


def test_an_ambiguous_revision_lists_its_candidates(run):
    with pytest.raises(AmbiguousRevision, match=r"critique#1 .*critique#2") as refused:
        run.at("critique")
    assert [run.at(id).get("n") for id in refused.value.candidates] == [3, 4]
    run.branch("plan")
    with pytest.raises(AmbiguousRevision):
        run.at("plan")
    assert (run.at("plan:").get("n"), run.at("main:plan").get("n")) == (5, 2)


def test_what_names_no_snapshot(run):
    call, tree = git(run.path, "rev-parse", "gitstate-calls", "main^{tree}").split()
    for revision in ["v0", "v6", "critique#3", "alt:critique", "gitstate-calls", "0" * 40, call, tree]:
        with pytest.raises(RevisionNotFound):
            run.at(revision)
    with pytest.raises(RevisionNotFound, match="Did you mean 'critique'"):
        run.at("critiqeu")


def test_a_snapshot_of_another_run_is_no_base(store, run):
    with pytest.raises(RevisionNotFound):
        run.commit(store.create("other").head(), "s", branch="new")


@pytest.mark.usefixtures("capped_memory")
@pytest.mark.timeout(60)
def test_random_revisions_and_paths_raise_only_our_errors(run):
    rng = random.Random(0)
    pieces = ["main", "alt", "v", "1", "9" * 30, "#", ":", "/", "..", "~", "~1", "\0", "\ud800", "n", "abcd", "%", "-"]
    for _ in range(300):
        text = "".join(rng.choices(pieces, k=rng.randrange(6)))
        for use in (run.at, run.head, run.head().get, run.preview_merge):
            with contextlib.suppress(GitStateError):
                assert use(text) is not None
