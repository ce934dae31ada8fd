"""Taking snapshots of a folder, with and without change events, beside Git itself."""

import contextlib
import os
import random
import shutil
import subprocess
import sys

import pytest

import gitstate
from gitstate._files import folder as folders
from gitstate._files import listing
from gitstate._files.ignore import Rules
from gitstate._files.workdir import folder_for_new_run
from support.folders import make_repository, write
from support.git import GIT_ENV, git


@pytest.fixture(params=["events", "status"])
def watched(request, store, project, monkeypatch):
    """The project as a run sees it. `notices` holds what it has said."""
    monkeypatch.setattr(listing, "_WORTH_WATCHING", -1 if request.param == "events" else 10**9)
    write(project, {"first": ""})
    notices = []
    with folder_for_new_run(project, store, notices.append) as workdir:
        workdir.notices, workdir.mode = notices, request.param
        yield workdir


def files_of(workdir):
    return {path: workdir.trees.content(entry) for path, entry in workdir.trees.walk(workdir.snapshot())}


def test_any_changes_give_the_tree_that_git_gives(watched, project, tmp_path):
    chance = random.Random(5)
    git(tmp_path, "init", "-q", "--bare", "peer")

    def somewhere():
        return project.joinpath(*chance.choices(["a", "b é", "c"], k=chance.randint(1, 3)))

    actions = [
        lambda: somewhere().write_text(str(chance.randrange(10))),
        lambda: somewhere().mkdir(parents=True),
        lambda: somewhere().rename(somewhere()),
        lambda: somewhere().unlink(),
        lambda: shutil.rmtree(somewhere()),
        lambda: somewhere().symlink_to("nowhere/at/all"),
        lambda: somewhere().chmod(0o755),
        lambda: os.link(somewhere(), somewhere()),
    ]
    for _ in range(25):
        for action in chance.choices(actions, [8, 4, 4, 1, 1, 1, 2, 4], k=20):
            with contextlib.suppress(OSError):
                action()
        peer = ["--git-dir", tmp_path / "peer", "--work-tree", project]
        (tmp_path / "peer/index").unlink(missing_ok=True)
        git(project, *peer, "add", "-A")
        assert watched.trees.digest(watched.snapshot()).hex() == git(project, *peer, "write-tree").strip()


def test_an_edit_within_one_tick_with_the_same_size_is_never_missed(watched, project, monkeypatch):
    frozen = listing.signature(os.lstat(project / "first"))
    for module in (listing, folders):  # a clock so coarse that no edit shows in a file's status
        monkeypatch.setattr(module, "signature", lambda status: frozen)
    for number in range(10):
        write(project, {"first": str(number)})
        assert files_of(watched) == {"first": b"%d" % number}


def test_a_step_reads_only_what_changed(watched, project, monkeypatch):
    write(project, {f"{number % 10}/{number}": "" for number in range(300)})
    watched.snapshot()
    looked, real = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **more: looked.append(path) or real(path, **more))
    write(project, {"3/33": "changed"})
    assert files_of(watched)["3/33"] == b"changed"
    assert (len(looked) < 5) == (watched.mode == "events" and sys.platform == "linux")


def test_what_is_left_out_is_said_once(watched, project):
    write(project, {".env.local": "", ".env.example": "", "git~1": "", "inner/code": "", "__pycache__/x.pyc": ""})
    make_repository(project / "inner")
    os.mkfifo(project / "pipe")
    with open(project / "huge", "wb") as file:
        file.truncate(17 << 20)
    assert set(files_of(watched)) == set(files_of(watched)) == {"first", ".env.example", "inner/code"}
    [said] = watched.notices
    assert all(f"{name} (" in said for name in (".env.local", "git~1", "pipe", "huge"))


def test_a_file_that_changes_while_it_is_read_is_read_again(watched, project, monkeypatch):
    real, changes = folders.read_file, [1]

    def racing(path, status):
        if changes:
            write(project, {"first": "x" * (status.st_size + changes.pop())})
        return real(path, status)

    monkeypatch.setattr(folders, "read_file", racing)
    assert (files_of(watched), watched.notices) == ({"first": b"x"}, [])
    changes += [1] * 3
    write(project, {"first": ""})
    watched.snapshot()
    assert "Changed while being read" in watched.notices[0] and files_of(watched) == {"first": b"xxx"}


def test_a_large_folder_is_refused_before_any_file_is_read(store, project, monkeypatch):
    write(project, {f"photos/{number}": "" for number in range(50)} | {"notes": ""})
    monkeypatch.setenv("GITSTATE_MAX_FILES", "20")
    monkeypatch.setattr(folders, "read_file", None)
    with pytest.raises(gitstate.InvalidArgument, match=r"more than 20 files.*are 'photos/'"):
        gitstate.workflow(lambda flow: None, name="flow").start(store, "r", files=project)
    assert store.list() == []


def test_a_file_that_git_tracks_is_recorded_though_it_is_ignored(store, project):
    write(project, {"dist/kept": "", "code": ""})
    make_repository(project)
    write(project, {".gitignore": b"\xef\xbb\xbfdist/\r\n", "dist/built": "", ".git/info/exclude": "mine", "mine": ""})
    run = gitstate.workflow(lambda flow: None, name="flow").start(store, "r", files=project)
    assert run.head().files() == [".gitignore", "code", "dist/kept"]


def test_patterns_mean_what_they_mean_to_git(project):
    chance = random.Random(1)
    git(project, "init", "-q")
    paths = [f"{a}/{b}/{c}" for a in ("a", "ab") for b in ("a", "b c") for c in ("a", "b.c", "[a]", "é")]
    write(project, dict.fromkeys(paths, ""))
    parts = ["a", "*", "**", "?", "b*", "*.c", "[a-b]", "[!a]*", "\\[a]", "[[:alpha:]]b", "b c", "é", "*b*", "[", "a "]
    for _ in range(150):
        patterns = (
            chance.choice(["", "", "!", "/"])
            + "/".join(chance.choices(parts, k=chance.randint(1, 3)))
            + chance.choice(["", "", "/"])
            for _ in range(3)
        )
        (project / ".git/info/exclude").write_text(text := "\n".join(patterns))
        rules = Rules().within("", text.encode())
        listed = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=project, env=GIT_ENV)
        ours = {p for p in paths if not any(rules.ignores(p.rsplit("/", up)[0], up > 0) for up in range(3))}
        assert ours == set(listed.decode().split("\0")[:-1]), text


def test_installed_packages_are_left_out_unless_they_are_tracked_or_asked_for(store, project):
    wanted = {"action/node_modules/a/x": "", "asked/.gitignore": "!venv/", "asked/venv/x": ""}
    write(project, wanted)
    make_repository(project)
    write(project, {".venv/pyvenv.cfg": "", "venv/pyvenv.cfg": "", "web/node_modules/a/x": "", "asked/venv/y": ""})
    with folder_for_new_run(project, store, lambda notice: None) as workdir:
        assert set(files_of(workdir)) == {*wanted, "asked/venv/y"}
