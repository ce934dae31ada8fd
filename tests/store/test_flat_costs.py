"""What must not cost more as a run or a process grows older."""

import pytest

import gitstate
from gitstate._storage import journal
from gitstate._store import unpacked
from gitstate._store.history import History
from gitstate._store.interface import history_of
from support.git import git


@pytest.fixture
def run(tmp_path):
    with gitstate.Store(tmp_path) as store:
        run = store.create("r")
        with history_of(run).batch():
            for number in range(200):
                run.commit("main", "count", set={"n": number})
        run.branch("alt")
        yield run


@pytest.mark.parametrize("base", ["alt", "alt:"])
def test_a_branch_is_found_without_reading_the_history_again(base, run, monkeypatch):
    run.at(base)
    run.commit("main", "later")
    read, commit = set(), History.commit
    monkeypatch.setattr(History, "commit", lambda self, id: read.add(id) or commit(self, id))
    for handle in (run, gitstate.Store(run.path.parent).open("r")):
        assert handle.commit(base, "aside").branch == "alt"
    assert len(read) < 10


@pytest.mark.parametrize("branch", ["main", "merged"])
def test_a_step_that_later_takes_a_branchs_name_makes_it_ambiguous(branch, run):
    run.at("alt")
    run.commit("main", "alt", branch=branch, set={"more": 1})
    if branch != "main":
        run.merge(branch)
    for handle in (run, gitstate.Store(run.path.parent).open("r")):
        with pytest.raises(gitstate.AmbiguousRevision):
            handle.at("alt")
        assert handle.at("alt:").number == 201


def test_names_saved_for_a_main_that_git_has_dropped_do_no_harm(run):
    run.commit("main", "dropped")
    run.at("alt")
    history_of(run).repository.close()
    git(run.path, "-c", "core.hooksPath=/dev/null", "update-ref", "refs/heads/main", "main~5")
    git(run.path, "gc", "--prune=now")
    assert gitstate.Store(run.path.parent).open("r").at("alt").number == 201


def test_a_store_that_is_never_closed_packs_the_runs_that_it_wrote_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacked, "USUAL_LIMIT", 3)
    store = gitstate.Store(tmp_path)
    busy = store.create("busy")
    for number in range(8):
        store.create(f"r{number}").commit("main", "one")
        busy.commit("main", "again")
    assert sorted(path.parent.stem for path in tmp_path.glob(f"*/{journal.NAME}")) == ["busy", "r6", "r7"]
    with history_of(store.open("r6")).batch():  # the oldest, which this thread has locked
        store.create("new")
    store.close()
    assert not list(tmp_path.glob(f"*/{journal.NAME}"))


@pytest.mark.parametrize(("runs", "kept"), [(5, 5), (6, 6), (7, 3)])
def test_runs_that_take_turns_stay_open_up_to_a_limit_and_until_they_go_quiet(tmp_path, monkeypatch, runs, kept):
    monkeypatch.setattr(unpacked, "USUAL_LIMIT", 3)
    monkeypatch.setattr(unpacked, "HIGHEST_LIMIT", 6)
    with gitstate.Store(tmp_path) as store:
        taking_turns = [store.create(f"r{number}") for number in range(runs)]
        for run in taking_turns * 2:
            run.commit("main", "turn")
        assert len(list(tmp_path.glob(f"*/{journal.NAME}"))) == kept
        monkeypatch.setattr(unpacked, "_QUIET_SECONDS", 0)
        for _ in range(5):
            run.commit("main", "alone")
        assert len(list(tmp_path.glob(f"*/{journal.NAME}"))) == 3
