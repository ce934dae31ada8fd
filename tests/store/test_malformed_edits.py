"""A malformed edit that was pushed straight into a run can be undone, and then troubles nothing."""

import pytest

import gitstate
from gitstate import CorruptRun
from support.cli import cli
from support.git import git


@pytest.fixture(params=[("{oops", "state/cost.json"), ('"text"', "'cost'")], ids=["not JSON", "against the schema"])
def broken(request, store, tmp_path):
    """The run, the clone that broke it, and what the error must name."""
    content, named = request.param
    schema = {"properties": {"cost": {"type": "integer"}}}
    run = store.create("trip", {"cost": 0, "notes": []}, rules={"notes": "append"}, schema=schema)
    run.commit("main", "price", set={"cost": 90})
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "-q", run.path, clone)
    (clone / "state/cost.json").write_text(content)
    git(clone, "commit", "-qam", "slip")
    git(clone, "push", "-q", "origin", "main")
    return run, clone, named


def test_the_error_names_the_place_the_commit_and_the_way_back(store, broken):
    run, _, named = broken
    said = cli(store, "show", "trip", status=1).err
    assert named in said
    assert run.head().id[:8] in said
    cli(store, "adopt", "trip", "v2")
    assert run.head().state == {"cost": 90, "notes": []}
    assert run.verify().ok


def test_it_is_not_shared_while_it_is_a_head(broken, tmp_path):
    run, _, named = broken
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    for share, target in ((gitstate.push, "remote.git"), (gitstate.export_run, "trip.bundle")):
        with pytest.raises(CorruptRun, match=named):
            share(run, tmp_path / target)
    assert git(tmp_path / "remote.git", "for-each-ref") == ""
    assert not (tmp_path / "trip.bundle").exists()


@pytest.mark.parametrize("undo", ["revert", "adopt"])
def test_once_undone_it_is_passed_over(store, broken, tmp_path, undo):
    run, clone, _ = broken
    if undo == "revert":
        git(clone, "revert", "--no-edit", "HEAD")
        git(clone, "push", "-q", "origin", "main")
    else:
        run.adopt("v2")
    assert run.head().step.writes == []
    assert cli(store, "diff", "trip").err == "The states are the same.\n"
    assert gitstate.compare(run.at("v2"), run).same_state

    run.commit("main", "note", append={"notes": "inn"})
    run.commit("v2", "other", branch="side", append={"notes": "rail"}, reads=["notes", "cost"])
    assert run.merge("side").get("notes") == ["inn", "rail"]
    assert gitstate.blame(run, "cost").step.name == "price"
    assert gitstate.decision_history(run) == []
    assert gitstate.bisect(run, lambda snapshot: not snapshot.get("notes")).step.name == "note"
    assert [row["step"]["name"] for row in cli(store, "log", "trip", "--path", "cost", "--json").json] == [
        "price",
        "start",
    ]
    gitstate.export_run(run, tmp_path / "trip.bundle")
    assert gitstate.import_run(store, tmp_path / "trip.bundle", name="copy").run.head() == run.head()
