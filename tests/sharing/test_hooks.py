import pytest

import gitstate
from support.cli import cli
from support.git import git, try_git
from support.sharing import edit_with_git, refs, report, step

ACCIDENTS = [
    ("rewind", "update-ref refs/heads/main main~1"),
    ("rewind", "branch --force alt main~1"),
    ("rewind", "fetch . +main~1:alt"),
    ("delete", "branch -D alt"),
    ("delete", "branch -M alt renamed"),
    ("delete", "update-ref -d refs/heads/alt"),
    ("delete", "update-ref -d refs/heads/alt alt"),
]


@pytest.mark.parametrize("origin", ["created", "imported", "collected"])
def test_a_run_refuses_rewinds_and_deletions_by_plain_git(run, other, origin):
    step(run, set={"cost": 1})
    run.branch("alt")
    if origin == "imported":
        run = gitstate.pull(other, run.path)[0].run
    if origin == "collected":
        git(run.path, "gc", "--quiet")
        assert not list((run.path / "refs/heads").iterdir())
    before = refs(run.path)
    for verb, command in ACCIDENTS:
        result = try_git(run.path, *command.replace("+main~1", f"+{run.at('v1').id}").split())
        assert result.returncode and f"refusing to {verb} the branch" in result.stderr, command
    assert refs(run.path) == before


def test_new_branches_steps_forward_tags_and_gc_pass_the_guard(run):
    git(run.path, "branch", "alt", "main")
    for number in range(2):
        head = step(run, set={"cost": number})
        git(run.path, "branch", "--force", "alt", "main")
        git(run.path, "tag", "seen", "main")
        git(run.path, "gc", "--quiet")
        git(run.path, "tag", "--delete", "seen")
    assert run.branches() == {"main": head.id, "alt": head.id}
    git(run.path, "-c", "core.hooksPath=/dev/null", "branch", "-D", "alt")


def test_a_closed_run_of_one_step_stays_small(run, store):
    step(run, set={"cost": 1})
    store.close()
    assert sum(path.stat().st_blocks * 512 for path in (run.path, *run.path.rglob("*"))) <= 64 * 1024


def test_an_edit_made_with_git_is_a_step_to_merge_adopt_or_continue_from(run, tmp_path):
    clone = edit_with_git(run.path, tmp_path / "clone", {"state/goal.txt": b"\xef\xbb\xbfStay home\r\n"})
    git(clone, "push", "--quiet", "origin", "fix")
    edit = run.head("fix")
    assert (edit.step.kind, edit.step.agent, edit.step.writes) == ("manual", "tester", ["goal"])
    step(run, set={"cost": 9})
    assert run.merge("fix").state == {"goal": "Stay home", "notes": [], "cost": 9}
    assert run.adopt("fix").get("cost") == 0
    assert step(run, branch="fix", append={"notes": "tea"}).get("goal") == "Stay home"
    result = try_git(clone, "push", "--force", "origin", "fix")
    assert result.returncode and "non-fast-forward" in result.stderr


@pytest.fixture
def guarded(remote, run):
    assert cli(None, "hooks", "install", remote, "--json").json["hooks"][1] == str(remote / "hooks/pre-receive")
    step(run, set={"cost": 1})
    gitstate.push(run, remote)
    return remote


def test_a_guarded_remote_takes_runs_and_sound_edits(guarded, store, run, tmp_path, model):
    gitstate.push(report.start(store, "r1", {"goal": "bees"}), guarded)
    clone = edit_with_git(guarded, tmp_path / "c", {"state/goal.txt": b"Stay\n"}, start="trip/main", branch="trip/fix")
    git(clone, "push", "--quiet", "origin", "trip/fix")
    git(guarded, "gc", "--quiet")
    gitstate.pull(store, guarded, "trip")
    assert run.merge("fix").get("goal") == "Stay"


def test_a_guarded_remote_says_what_it_refuses_and_what_to_do(guarded, tmp_path):
    before = refs(guarded)
    clone = edit_with_git(guarded, tmp_path / "c", {"state/cost.json": b"1,\n"}, start="trip/main", branch="trip/fix")
    for refspec, words in [
        ("trip/fix", ["'state/cost.json' is not valid JSON at line 1", "git commit --amend"]),
        ("trip/main:refs/heads/fix", ["'fix' belongs to no run", "RUN/BRANCH"]),
        ("+trip/main~1:trip/main", ["rewind the branch 'trip/main'", "new branch"]),
        (":trip/main", ["delete the branch 'trip/main'"]),
    ]:
        result = try_git(clone, "push", "origin", refspec)
        assert result.returncode and all(word in result.stderr for word in words), result.stderr
    assert try_git(guarded, "branch", "-D", "trip/main").returncode and refs(guarded) == before


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"state/cost.json": b"{"}, "state/cost.json"),
        ({"state/x.md": b""}, "state/x.md"),
        ({"run.json": None}, "run.json"),
    ],
)
def test_a_malformed_edit_is_refused_by_file_name(run, store, remote, tmp_path, files, named):
    gitstate.push(run, remote)
    clone = edit_with_git(remote, tmp_path / "c", files, start="trip/main", branch="trip/fix")
    git(clone, "push", "--quiet", "origin", "trip/fix")
    assert named in cli(store, "pull", remote, status=1).err
    assert list(run.branches()) == ["main"]
    git(clone, "push", "--quiet", run.path, "trip/fix:fix")
    assert named in cli(store, "merge", "trip", "fix", status=1).err
    git(clone, "revert", "--no-edit", "HEAD")
    git(clone, "push", "--quiet", "origin", "trip/fix")
    assert gitstate.pull(store, remote)[0].run.head("fix").state == run.head().state


def test_installing_twice_is_fine_and_a_foreign_hook_is_kept(remote, tmp_path):
    for _ in range(2):
        cli(None, "hooks", "install", remote)
    (remote / "hooks/pre-receive").write_text("#!/bin/sh\n# mine\n")
    assert "did not write it" in cli(None, "hooks", "install", remote, status=1).err
    assert "mine" in (remote / "hooks/pre-receive").read_text()
    git(tmp_path, "init", "--quiet", "project")
    for wrong in ("project", "project/.git", "missing"):
        assert "not a bare Git repository" in cli(None, "hooks", "install", tmp_path / wrong, status=1).err


def test_installing_overrules_a_global_hooks_path(remote, git_config, tmp_path):
    git_config.write_text(f"[core]\nhooksPath = {tmp_path}/elsewhere\n")
    cli(None, "hooks", "install", remote)
    assert git(remote, "config", "core.hooksPath").strip() == str(remote / "hooks")


def test_a_remote_whose_python_is_gone_refuses_and_says_so(remote, run, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "it's gone"))
    cli(None, "hooks", "install", remote)
    with pytest.raises(gitstate.TransferFailed, match=r"it's gone.*hooks install"):
        gitstate.push(run, remote)
