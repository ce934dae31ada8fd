"""What a scratch copy shares with the user's folder, and what it never does."""

import os
import subprocess
import sys

import pytest

import gitstate
from gitstate._files import project as projects
from gitstate._files.checkout import scratch_copy
from support.cli import cli
from support.folders import contents, make_repository, untouched, write
from support.git import git

idle = gitstate.workflow(lambda flow: None, name="idle")


@pytest.mark.parametrize("kind", ["linked worktree", "fixed work tree", "borrowed objects"])
def test_git_in_the_copy_never_writes_to_the_users_repository(store, project, tmp_path, monkeypatch, kind):
    write(project, {"code": "one\n", "vendor/lib": ""})
    make_repository(project / "vendor")
    make_repository(project)
    folder = tmp_path / "linked" if kind == "linked worktree" else project
    if kind == "linked worktree":
        git(project, "worktree", "add", "-q", folder)
    elif kind == "fixed work tree":
        git(project, "config", "core.worktree", project)
    else:
        monkeypatch.setattr(projects, "_MOST_OBJECT_FILES", 0)
    before = untouched(project), untouched(folder)
    with scratch_copy(idle.start(store, "r", files=folder).head()) as copy:
        assert git(copy.path, "status", "--short") == ""
        write(copy.path, {"code": "two\n"})
        git(copy.path, "commit", "-qam", "in the copy")
        git(copy.path, "checkout", "-q", "HEAD~")
        git(f"{copy.path}/vendor", "tag", "in-the-copy")
    assert (untouched(project), untouched(folder)) == before


def test_a_package_installed_as_editable_comes_from_the_copy(store, project, tmp_path):
    write(project, {"src/shop.py": "print('recorded')"})
    write(tmp_path, {"env/lib/python3/site-packages/shop.pth": f"{project}/src\n"})
    run = idle.start(store, "r", files=project)
    write(project, {"src/shop.py": "print('today')"})
    with scratch_copy(run.head()) as copy:
        variables = copy.environment({**os.environ, "VIRTUAL_ENV": str(tmp_path / "env")})
        assert subprocess.check_output([sys.executable, "-Sc", "import shop"], env=variables) == b"recorded\n"


def test_a_copied_environment_installs_into_itself(store, project):
    script, pointer = ".venv/bin/pip", ".venv/lib/python3/site-packages/shop.pth"
    texts = {script: "#!{}/.venv/bin/python\n", pointer: "{}/src\n"}
    write(project, {".gitignore": ".venv", ".venv/pyvenv.cfg": "", **{p: t.format(project) for p, t in texts.items()}})
    with scratch_copy(idle.start(store, "r", files=project).head()) as copy:
        assert {path: contents(copy.path)[path] for path in texts} == {p: t.format(copy.path) for p, t in texts.items()}


def test_too_much_to_copy_is_refused_unless_it_may_be_shared(store, project, monkeypatch):
    write(project, {".gitignore": "data/", "data/rows": bytes(2 << 20)})
    monkeypatch.setenv("GITSTATE_MAX_COPY_MB", "1")
    head = idle.start(store, "r", files=project).head()
    with scratch_copy(head) as copy, pytest.raises(gitstate.InvalidArgument, match="GITSTATE_SHARE=data"):
        os.listdir(copy.path)
    monkeypatch.setenv("GITSTATE_SHARE", "data")
    with scratch_copy(head) as copy:
        assert os.path.samefile(f"{copy.path}/data/rows", project / "data/rows")


def test_show_prints_a_file_and_names_those_that_a_step_changed(store, project):
    change = gitstate.step(lambda ctx: write(ctx.files, {"src/app.py": "x = 1\n"}), name="change")
    gitstate.workflow(lambda flow: flow.run(change), name="flow").start(store, "r", files=project)
    assert cli(store, "show", "r", "files/src/app.py").out == "x = 1\n"
    assert cli(store, "show", "r", "files/src", "--json").json == ["app.py"]
    assert "src/app.py" in cli(store, "show", "r").out
    assert "Did you mean 'src/app.py'" in cli(store, "show", "r", "files/src/ap.py", status=None).err
