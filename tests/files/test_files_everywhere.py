"""Files in analysis, retention and sharing, and runs from others that must not be trusted."""

import json
import os
import subprocess

import pytest

import gitstate
from gitstate import CorruptRun, InvalidArgument, PathNotFound
from support.cli import cli
from support.daemon import Daemon
from support.folders import contents, texts, write
from support.git import GIT_ENV, git

KEY = "sk-" + "a1" * 15


@gitstate.step
def edit(ctx):
    text = ctx.get("goal")
    ctx.call("write", lambda: write(ctx.files, {"src/app.py": f"x = {text}\n"}))
    (ctx.files / "old").unlink()


@gitstate.step
def lane(ctx, name):
    (ctx.files / name).write_text(ctx.call("read", (ctx.files / "src/app.py").read_text))


@gitstate.workflow
def coder(flow):
    flow.run(edit)
    flow.parallel([lane.bind("a"), lane.bind("b")])


@pytest.fixture
def run(store, project):
    write(project, {"src/app.py": "x = 0\n", "old": "", "run.sh": "", os.fsdecode(b"caf\xe9"): b"\0\xff"})
    (project / "run.sh").chmod(0o755)
    (project / "link").symlink_to("src/app.py")
    (project / "empty").mkdir()
    return coder.start(store, "r", {"goal": "1"}, files=project)


def test_a_shared_run_checks_out_exactly_and_replays(run, project, tmp_path):
    gitstate.export_run(run, tmp_path / "r.bundle")
    with gitstate.Store(tmp_path / "theirs") as theirs:
        gitstate.import_run(theirs, tmp_path / "r.bundle")
        assert coder.replay(theirs, "r").steps == 3 and theirs.open("r").verify().ok
        folder = gitstate.checkout(theirs.open("r").head(), tmp_path / "out")
    assert contents(folder) == contents(project) and (folder / "empty").is_dir()
    assert (os.access(folder / "run.sh", os.X_OK), (folder / "a").stat().st_mode & 0o111) == (True, 0)
    for occupied in (folder, tmp_path / ".git" / "hooks"):
        with pytest.raises(InvalidArgument, match=r"not empty|Git's own"):
            gitstate.checkout(run.head(), occupied)


def test_blame_diff_and_du(run, store):
    found = gitstate.blame(run, "files/b")
    assert (found.step.name, found.value, [merge.kind for merge in found.merges]) == ("lane", "x = 1\n", ["merge"])
    assert [(b.step.name, b.deleted) for b in (gitstate.blame(run, f"files/{p}") for p in ("old", "link"))] == [
        ("edit", True),
        ("start", False),
    ]
    with pytest.raises(PathNotFound):
        gitstate.blame(run, "files/never")
    changes = {change["path"]: change for change in cli(store, "diff", "r@edit", "--json", status=1).json}
    assert (changes["files/src/app.py"]["new"], changes["files/old"]["op"]) == ("x = 1\n", "remove")
    store.close()
    usage = store.open("r").du()
    assert usage.files > usage.file_paths["src"] > usage.file_paths["src/app.py"] > 0
    assert "src/app.py" in cli(store, "du", "r").out


def test_compare_finds_a_difference_that_is_only_in_a_file(store, project):
    texts_left = ["one\n", "two\n"]
    scribble = gitstate.step(lambda ctx: write(ctx.files, {"note": texts_left.pop(0)}), name="scribble")
    read = gitstate.step(lambda ctx: ctx.set("outputs/note", (ctx.files / "note").read_text()), name="read")
    flow = gitstate.workflow(lambda flow: (flow.run(scribble), flow.run(read)), name="flow")
    run = flow.start(store, "r", files=project)
    flow.fork(store, "r", at="scribble", branch="alt")
    found = gitstate.compare(run, run.head("alt"))
    assert (found.decisive.step, found.decisive.paths, found.same_state) == ("scribble", ["files/note"], False)
    assert "-one\n+two" in found.decisive.diff
    assert (found.differences[1].step, found.differences[1].follows) == ("read", [0])


def test_a_secret_in_a_file_is_found_and_cleaned_and_the_copy_replays(store, project, tmp_path):
    write(project, {"src/app.py": "", "old": f"key = {KEY}", f"{KEY}.txt": ""})
    run = coder.start(store, "r", {"goal": "1"}, files=project)
    assert [(secret.part, secret.step) for secret in gitstate.find_secrets(run)] == [("files", "start")]
    with pytest.raises(gitstate.SecretFound):
        gitstate.export_run(run, tmp_path / "r.bundle")
    copy = gitstate.clean_copy(store, "r", "clean", credentials=True)
    assert KEY not in git(copy.path, "log", "--all", "-p") and gitstate.find_secrets(copy) == []
    assert coder.replay(store, "clean").calls == 3
    assert texts(gitstate.clean_copy(store, "r", "last", without_history=True).head()) == texts(run.head())
    gitstate.drop_calls(run)
    assert run.verify().ok and texts(run.head()) == contents(project)


def test_a_file_with_text_that_the_store_redacts_is_left_out(tmp_path, project):
    write(project, {"src/app.py": "", "old": "", "notes": "hunter2"})
    with gitstate.Store(tmp_path / "redacting", redact=["hunter2"]) as store:
        assert "notes" not in coder.start(store, "r", {"goal": "1"}, files=project).head().files()


def test_an_edit_made_with_git_reaches_the_folder(run, store, project, tmp_path):
    git(tmp_path, "clone", "-q", run.path, "clone")
    write(tmp_path / "clone", {"files/a": "by hand"})
    git(tmp_path / "clone", "commit", "-qam", "by hand")
    git(tmp_path / "clone", "push", "-q")
    coder.resume(store, "r")
    assert contents(project)["a"] == "by hand" and run.verify().ok
    assert run.commit("main", "later").read_file("a") == b"by hand"


def hostile_trees(outside):
    hook, link = {"hooks": {"post-checkout": "#!/bin/sh\n"}}, ("120000", str(outside))
    bomb = {"x": ""}
    for _ in range(8):
        bomb = dict.fromkeys("abcdefgh", bomb)
    return {
        "parent": [("..", {"outside": {"planted": ""}})],
        "slash": [("../outside/planted", "")],
        **{name: [(name, hook)] for name in (".git", ".GIT", "git~1", ".git.", ".g\u200cit")},
        "nested .git": [("vendor", {".git": hook})],
        "a file beneath a link": [("a", link), ("a", {"planted": ""})],
        "case": [("A", link), ("a", {"planted": ""})],
        "a submodule": [("m", ("160000", ""))],
        "a bomb": [("b", bomb)],
    }


def test_a_run_from_someone_else_writes_nothing_outside_and_plants_no_hook(run, tmp_path):
    outside, made = tmp_path / "outside", {}
    outside.mkdir()

    def store_object(kind, data):
        command = ["git", "-C", tmp_path / "forged.git", "hash-object", "-w", "--literally", "-t", kind, "--stdin"]
        return subprocess.run(command, input=data, env=GIT_ENV, capture_output=True, check=True).stdout.decode().strip()

    def entry(value):
        if (key := id(value)) not in made or isinstance(value, str | list):
            if isinstance(value, str | tuple):
                mode, text = ("100644", value) if isinstance(value, str) else value
                made[key] = value, mode, store_object("blob", text.encode())
            else:
                rows = [(name, *entry(inner)) for name, inner in (value if isinstance(value, list) else value.items())]
                data = b"".join(f"{mode} {name}\0".encode() + bytes.fromhex(id) for name, mode, id in rows)
                made[key] = value, "40000", store_object("tree", data)
        return made[key][1:]

    forged = tmp_path / "forged.git"
    git(tmp_path, "clone", "-q", "--bare", "--single-branch", run.path, forged)
    rows = [line for line in git(forged, "ls-tree", "main").splitlines() if not line.endswith("files")]
    for name, tree in hostile_trees(outside).items():
        listing = "\n".join([*rows, f"040000 tree {entry(tree)[1]}\tfiles\n"])
        root = subprocess.run(["git", "-C", forged, "mktree"], input=listing, capture_output=True, text=True).stdout
        commit = git(forged, "commit-tree", root.strip(), "-p", run.head().id, "-m", "forged").strip()
        git(forged, "update-ref", "refs/heads/main", commit)
        with gitstate.Store(tmp_path) as unchecked, pytest.raises(CorruptRun):
            gitstate.checkout(unchecked.open("forged").head(), tmp_path / "out")
        if name in ("case", "a bomb"):  # Git's own check lets these through
            git(forged, "bundle", "create", "-q", tmp_path / "forged.bundle", "main")
            with gitstate.Store(tmp_path / "theirs") as theirs, pytest.raises(CorruptRun, match=r"case|unfolds"):
                gitstate.import_run(theirs, tmp_path / "forged.bundle")
        assert not os.listdir(outside) and not (tmp_path / "out").exists(), name


def test_only_a_run_that_needs_version_2_says_so(run, store):
    plain = store.create("plain", {"a": 1})
    plain.commit("main", "step", set={"a": 2}, calls=[{"name": "tool"}])
    seals = {
        name: set(git(r.path, "log", "--branches=main*", "--format=%(trailers:key=Gitstate,valueonly)").split()[::4])
        for name, r in (("files", run), ("plain", plain))
    }
    assert seals == {"files": {"2"}, "plain": {"1"}}
    assert [json.loads(git(r.path, "show", "main:run.json"))["format"] for r in (run, plain)] == [2, 1]


def test_the_daemon_serves_files(run, store):
    with Daemon(store.path) as daemon, daemon.connect() as remote:
        theirs = remote.open("r")
        assert theirs.head().files() == run.head().files() and theirs.diff_files("v1", "main") == run.diff_files(
            "v1", "main"
        )
        assert theirs.head().read_file(os.fsdecode(b"caf\xe9")) == b"\0\xff"
        assert gitstate.blame(theirs, "files/a") == gitstate.blame(run, "files/a")
        with pytest.raises(PathNotFound):
            theirs.head().read_file("../run.json")
