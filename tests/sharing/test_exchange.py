import os
import signal
import subprocess
import time

import pytest

import gitstate
from gitstate._sharing.remote import Remote
from support.cli import cli, command_line
from support.git import git
from support.git_server import PASSWORD, USER
from support.sharing import approval, files_in, noise, refs, report, research_and_write, step


@pytest.mark.parametrize("way", ["path", "http"])
def test_a_colleague_replays_a_run_forks_it_and_pushes_the_fork_back(store, other, remote, model, way, request):
    address = request.getfixturevalue("server").remote if way == "http" else remote
    run = report.start(store, "r1", {"goal": "bees"})
    assert gitstate.push(run, address).created
    [arrived] = gitstate.pull(other, address)
    assert (arrived.created, arrived.run.uuid, arrived.run.branches()) == (True, run.uuid, run.branches())

    asked = len(model.requests)
    assert report.replay(other, "r1").calls == asked == len(model.requests)
    report.fork(other, "r1", at="write", branch="wasps", set={"goal": "wasps"})
    # The owner goes on meanwhile, so both copies append to the call log.
    report.fork(store, "r1", at="write", branch="ants", set={"goal": "ants"})
    gitstate.push(run, address)
    assert list(gitstate.push(arrived.run, address).moved) == ["gitstate-calls", "wasps"]

    gitstate.pull(store, address, "r1")
    assert run.head("wasps").get("goal") == "wasps"
    assert [report.replay(store, "r1", branch=branch).calls for branch in ("ants", "wasps")] == [asked, asked]
    assert gitstate.push(run, address).moved == {}
    assert run.verify().ok
    git(remote, "fsck", "--strict")


def test_one_remote_holds_runs_and_branches_of_any_name(store, other, remote):
    names = ["a", "a/b", "-x", "é" * 200, "x.lock\n\x00"]
    for name in names:
        run = store.create(name, {"name": name})
        run.commit("main", "try", branch=name, set={"n": 1})
        gitstate.push(run, remote)
    assert {"a/main", "a/a", "a%2Fb/main"} < refs(remote).keys()
    gitstate.pull(other, remote)
    assert other.list() == sorted(names)
    assert all(other.open(name).branches() == store.open(name).branches() for name in names)


def test_transfers_are_incremental_and_show_progress(run, other, server):
    step(run, set={"large": noise(400_000)})
    progress = []
    gitstate.push(run, server.remote, on_progress=progress.append)
    gitstate.pull(other, server.remote, on_progress=progress.append)
    assert {"Writing objects", "Receiving objects"} <= {line.partition(":")[0] for line in progress}
    assert server.bytes_moved > 400_000
    server.bytes_moved = 0
    head = step(run, set={"cost": 1})
    gitstate.push(run, server.remote)
    assert gitstate.pull(other, server.remote)[0].moved == {"main": head.id}
    assert server.bytes_moved < 10_000


def test_an_interrupted_transfer_loses_nothing(run, store, other, remote, server):
    gitstate.push(run, server.remote)
    first = run.head()
    step(run, set={"large": noise(40_000)})
    server.breaks_off = True
    with pytest.raises(gitstate.TransferFailed):
        gitstate.push(run, server.remote)
    assert refs(remote) == {"trip/main": first.id}
    with pytest.raises(gitstate.TransferFailed):
        gitstate.pull(other, server.remote)
    assert not other.path.exists()
    server.breaks_off = False
    gitstate.push(run, server.remote)
    assert gitstate.pull(other, server.remote)[0].run.head() == run.head()


def test_a_killed_pull_shows_no_run_and_the_next_reclaims_its_files(run, other, remote, git_config, tmp_path):
    gitstate.push(run, remote)
    stall = tmp_path / "stall"
    stall.write_text(f'#!/bin/sh\n"$@" | head -c 300; touch {tmp_path}/stalled; sleep 60\n')
    stall.chmod(0o755)
    git_config.write_text(f"[uploadpack]\npackObjectsHook = {stall}\n")
    with subprocess.Popen(command_line(other, "pull", remote), start_new_session=True) as pulling:
        while pulling.poll() is None and not (tmp_path / "stalled").exists():
            time.sleep(0.01)
        os.killpg(pulling.pid, signal.SIGKILL)
    assert other.list() == [] and os.listdir(other.path) == [".staging"]
    git_config.write_text("")
    gitstate.pull(other, remote)
    assert sorted(os.listdir(other.path)) == [".gitignore", "trip.git"]


def test_a_diverged_branch_is_never_forced_and_arrives_under_another_name(run, store, other, remote):
    gitstate.push(run, remote)
    copy = gitstate.pull(other, remote)[0].run
    theirs = step(copy, append={"notes": "theirs"})
    gitstate.push(copy, remote)
    ours = step(run, append={"notes": "ours"})
    run.branch("extra")
    with pytest.raises(gitstate.BranchDiverged, match="both sides have new steps on 'main'"):
        gitstate.push(run, remote)
    assert refs(remote) == {"trip/main": theirs.id}

    name = f"main.from-{theirs.id[:7]}"
    assert f"merge trip {name}" in cli(store, "pull", remote).out
    again = gitstate.pull(store, remote)[0]
    assert (again.diverged, again.moved, run.head(), run.head(name)) == ({"main": name}, {}, ours, theirs)
    assert run.merge(name).get("notes") == ["ours", "theirs"]
    gitstate.push(run, remote)
    assert gitstate.push(copy, remote).kept == ["main"]
    gitstate.pull(other, remote)
    assert copy.head() == run.head()


def test_two_copies_that_ran_one_fan_out_can_be_reconciled(store, other, remote, model):
    @gitstate.workflow(rules={"outputs/notes": "append"})
    def gated(flow):
        flow.wait("go", into="goal")
        research_and_write(flow)

    run = gated.start(store, "r", {"goal": ""})
    gitstate.push(run, remote)
    copy = gitstate.pull(other, remote)[0].run
    for place, one in ((store, run), (other, copy)):
        one.send("go", place.path.name)
        gated.resume(place, "r")
    gitstate.push(copy, remote)
    diverged = gitstate.pull(store, remote)[0].diverged
    assert len(diverged) == 3
    run.adopt(diverged["main"])
    gitstate.push(run, remote)
    assert gitstate.pull(other, remote)[0].diverged == {}
    assert copy.head() == run.head() and copy.status() == "done"


def test_an_answer_sent_to_a_copy_reaches_the_original(store, other, remote, model):
    run = approval.start(store, "r", {"goal": "bees"})
    gitstate.push(run, remote)
    copy = gitstate.pull(other, remote)[0].run
    assert copy.waits() == [gitstate.Wait("approve", "Go?")]
    copy.send("approve", "yes")
    gitstate.push(copy, remote)
    gitstate.pull(store, remote)
    assert approval.resume(store, "r").head().get("outputs/approved") == "yes"


def test_each_side_of_a_divergence_keeps_its_own_status(store, other, remote, model):
    run = approval.start(store, "r", {"goal": "bees"})
    gitstate.push(run, remote)
    copy = gitstate.pull(other, remote)[0].run
    copy.send("approve", "yes")
    gitstate.push(approval.resume(other, "r"), remote)
    step(run, set={"goal": "wasps"})
    arrived = gitstate.pull(store, remote)[0].diverged["main"]
    assert (run.status(), run.status(arrived)) == ("waiting", "done")


def test_a_pull_moves_no_branch_under_a_running_workflow(run, store, other, remote):
    gitstate.push(run, remote)
    copy = gitstate.pull(other, remote)[0].run
    step(run, set={"cost": 1})
    gitstate.push(run, remote)
    with copy._history.repository.claim("main"), pytest.raises(gitstate.RunBusy, match="running on 'main'"):
        gitstate.pull(other, remote)
    assert copy.head().number == 1


def test_runs_of_one_name_are_told_apart_by_uuid(run, store, other, remote):
    gitstate.push(run, remote)
    gitstate.push(store.create("zoo"), remote)
    namesake = other.create("trip", {"goal": "another"})
    with pytest.raises(gitstate.RunExists, match=f"different run.*{run.uuid}"):
        gitstate.push(namesake, remote)
    with pytest.raises(gitstate.RunExists, match=r"different run.*1 of the 2 runs arrived"):
        gitstate.pull(other, remote)
    assert (other.list(), namesake.head().get("goal")) == (["trip", "zoo"], "another")
    cli(other, "pull", remote, "trip", "--as", "their-trip")
    cli(other, "push", "trip", remote, "--as", "my-trip")
    assert other.open("their-trip").uuid == run.uuid
    assert refs(remote)["my-trip/main"] == namesake.head().id


def test_a_repository_that_got_one_run_by_plain_push(run, other, remote):
    run.commit("main", "try", branch="alt", set={"cost": 1})
    git(run.path, "branch", "fix/typo", "alt")
    git(run.path, "push", "--all", remote)
    copy = gitstate.pull(other, remote, "trip")[0].run
    assert copy.branches() == run.branches()
    head = step(copy, branch="fix/typo", set={"cost": 2})
    gitstate.push(copy, remote)
    assert refs(remote) == {**refs(run.path), "fix/typo": head.id}


def test_the_folder_of_a_run_takes_that_run_and_no_other(run, other):
    copy = gitstate.pull(other, run.path)[0].run
    head = step(copy, set={"cost": 5})
    gitstate.push(copy, run.path)
    with pytest.raises(gitstate.RunExists, match="folder of a different run"):
        gitstate.push(other.create("zoo"), run.path)
    assert run.branches() == {"main": head.id}


def test_a_remote_may_have_a_main_branch_of_its_own(run, other, remote, tmp_path):
    project = tmp_path / "project"
    git(tmp_path, "init", "--quiet", "--initial-branch=main", project)
    (project / "README").symlink_to("elsewhere")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message", "Start")
    git(project, "push", "--quiet", remote, "main")
    with pytest.raises(gitstate.RunNotFound, match="holds no runs"):
        gitstate.pull(other, remote)
    refused = cli(other, "pull", remote, status=1).err
    assert "holds no runs" in refused and "Traceback" not in refused
    cli(None, "hooks", "install", remote)
    gitstate.push(run, remote)
    assert [transfer.run.name for transfer in gitstate.pull(other, remote)] == ["trip"]
    with pytest.raises(gitstate.RunNotFound, match="Did you mean 'trip'"):
        gitstate.pull(other, remote, "trp")


def test_without_calls_shares_the_hashes_and_no_prompt(run, other, remote):
    head = step(run, set={"cost": 1}, calls=[{"name": "search", "request": "a private question"}])
    cli(run.path.parent, "push", "trip", remote, "--without-calls")
    copy = gitstate.pull(other, remote)[0].run
    assert refs(remote) == {"trip/main": head.id} and copy.verify().ok
    with pytest.raises(gitstate.CallNotFound):
        copy.head().calls()


def test_a_large_file_a_refusal_and_a_missing_remote_have_their_own_messages(run, remote, tmp_path):
    step(run, set={"large": noise(40_000)})
    git(remote, "config", "receive.maxInputSize", "1000")
    with pytest.raises(gitstate.TransferFailed, match=r"too large.*gitstate du"):
        gitstate.push(run, remote)
    git(remote, "config", "--unset", "receive.maxInputSize")
    (remote / "hooks").mkdir()
    (remote / "hooks/pre-receive").write_text("#!/bin/sh\nprintf 'Closed \\033[2Jtoday\\n' >&2; exit 1\n")
    (remote / "hooks/pre-receive").chmod(0o755)
    with pytest.raises(gitstate.TransferFailed, match=r"refused the push: Closed [ -~]+\[2Jtoday"):
        gitstate.push(run, remote)
    with pytest.raises(gitstate.TransferFailed, match="git init --bare"):
        gitstate.push(run, tmp_path / "nowhere")


def test_a_remote_that_cannot_push_atomically(run, remote):
    git(remote, "config", "receive.advertiseAtomic", "false")
    gitstate.push(run, remote)
    assert refs(remote) == {"trip/main": run.head().id}


def test_a_password_in_the_url_is_neither_shown_nor_stored(run, store, other, server, git_config):
    git_config.write_text("")
    with pytest.raises(gitstate.TransferFailed, match="Cannot reach"):
        gitstate.push(run, server.remote)
    url = server.remote.replace("//", f"//{USER}:{PASSWORD}@")
    results = [cli(store, "push", "trip", url), cli(other, "pull", url), cli(other, "pull", url + "x", status=1)]
    assert PASSWORD not in "".join(result.out + result.err for result in results)
    assert not any(PASSWORD.encode() in (data or b"") for data in files_in(other.path).values())


def test_the_users_ssh_command_is_used(run, other, remote, git_config, tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text('#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n')
    ssh.chmod(0o755)
    git_config.write_text(f"[core]\nsshCommand = {ssh}\n")
    gitstate.push(run, f"tester@127.0.0.1:{remote}")
    assert gitstate.pull(other, f"ssh://127.0.0.1{remote}")[0].run.head() == run.head()


def test_git_dir_and_global_hooks_signing_and_templates_have_no_effect(
    run, other, remote, git_config, tmp_path, monkeypatch
):
    hooks, decoy = tmp_path / "template/hooks", tmp_path / "decoy.git"
    hooks.mkdir(parents=True)
    for name in ("pre-push", "pre-receive", "reference-transaction", "post-update"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran; exit 1\n")
        (hooks / name).chmod(0o755)
    git(tmp_path, "init", "--quiet", "--bare", decoy)
    untouched = files_in(decoy)
    git_config.write_text(
        f"[core]\nhooksPath = {hooks}\nautocrlf = true\n[init]\ntemplateDir = {hooks.parent}\n"
        "[commit]\ngpgSign = true\n[push]\ngpgSign = true\nfollowTags = true\n[gpg]\nprogram = false\n"
        "[safe]\nbareRepository = explicit\n[fetch]\nprune = true\n[user]\nuseConfigOnly = true\n"
    )
    monkeypatch.setenv("GIT_DIR", str(decoy))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(decoy / "objects"))
    monkeypatch.setenv("GIT_NAMESPACE", "elsewhere")
    step(run, set={"goal": "two\nlines"})
    gitstate.push(run, remote)
    gitstate.export_run(run, tmp_path / "trip.bundle")
    pulled = gitstate.pull(other, f"file://{remote}")[0].run
    imported = gitstate.import_run(other, tmp_path / "trip.bundle", name="again").run
    assert pulled.head().state_id == imported.head().state_id == run.head().state_id
    assert not (tmp_path / "ran").exists() and files_in(decoy) == untouched


def test_a_remote_that_looks_like_an_option_is_a_path(run, other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for address in ("--upload-pack=touch ran", "--receive-pack=touch ran:x"):
        with pytest.raises(gitstate.TransferFailed, match="no repository"):
            gitstate.push(run, address)
    git(tmp_path, "init", "--quiet", "--bare", "./-r.git")
    gitstate.push(run, "-r.git")
    assert gitstate.pull(other, "-r.git")[0].created and not list(tmp_path.glob("ran*"))


def test_a_store_inside_a_project_assumes_no_remote_and_stays_out_of_it(run, remote, tmp_path, monkeypatch):
    project = tmp_path / "project"
    git(tmp_path, "init", "--quiet", project)
    git(project, "remote", "add", "origin", remote)
    monkeypatch.chdir(project)
    monkeypatch.delenv("GITSTATE_STORE", raising=False)
    cli(None, "pull", run.path)
    cli(None, "push", "trip", status=2)
    assert "no repository at 'origin'" in cli(None, "push", "trip", "origin", status=1).err
    git(project, "add", ".")
    assert (git(project, "status", "--porcelain"), refs(remote)) == ("", {})


def test_without_the_git_program(run, remote, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(gitstate.TransferFailed, match="Install Git"):
        patch.setenv("PATH", str(tmp_path))
        gitstate.push(run, remote)


def test_a_name_or_a_path_in_place_of_a_run_or_a_store(remote):
    with pytest.raises(gitstate.InvalidArgument, match=r"'trip' is not a Run.*open\(name\)"):
        gitstate.push("trip", remote)
    with pytest.raises(gitstate.InvalidArgument, match="'runs' is not a Store"):
        gitstate.pull("runs", remote)


def test_a_push_that_loses_a_race_forces_nothing(run, other, remote, monkeypatch):
    gitstate.push(run, remote)
    copy = gitstate.pull(other, remote)[0].run
    theirs, send = step(copy, set={"cost": 1}), Remote.send

    def overtaken(*arguments):
        monkeypatch.setattr(Remote, "send", send)
        gitstate.push(copy, remote)
        send(*arguments)

    monkeypatch.setattr(Remote, "send", overtaken)
    step(run, set={"cost": 2})
    run.branch("extra")
    with pytest.raises(gitstate.BranchDiverged, match="at the same moment"):
        gitstate.push(run, remote)
    assert refs(remote) == {"trip/main": theirs.id}
