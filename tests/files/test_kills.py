"""A real process is killed before each change that it would make to a folder."""

import itertools
import os
import shutil
import signal
import sys

import pytest

import gitstate
from support.crashes import KILLED, Child
from support.folders import contents, write

RECORDED = {".gitignore": "private\n", "edited": "old", "gone": "old", "was_file": "old", "was_folder/inner": "old"}
MESS = {".gitignore": "", "edited": "new", "was_file/inner": "new", "was_folder": "new", "made/deep/file": "new"}


def is_killed(work, number):
    """The writer names files relative to a folder's descriptor, which sets its changes apart from the store's."""
    changes = itertools.count()

    def audit(event, args):
        is_change = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") or (
            event == "open" and args[2] & os.O_CREAT
        )
        if is_change and sys._getframe(1).f_code.co_filename.endswith("writing.py") and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def run(report):
        sys.addaudithook(audit)
        work()
        report("finished")
        os.kill(os.getpid(), signal.SIGKILL)

    return not Child(run).wait(KILLED)


@gitstate.step
def work(ctx):
    if ctx.deps:
        shutil.rmtree(ctx.files / "was_folder")
        for name in ("gone", "was_file"):
            (ctx.files / name).unlink()
        write(ctx.files, MESS)
        os.kill(os.getpid(), signal.SIGKILL)


flow = gitstate.workflow(lambda flow: flow.run(work), name="flow")


def test_a_rollback_that_is_killed_is_finished_by_the_next_resume(tmp_path):
    for number in itertools.count():
        folder, path = tmp_path / f"project-{number}", tmp_path / f"store-{number}"
        write(folder, {**RECORDED, "private": "mine"})
        before = contents(folder)
        assert is_killed(lambda: flow.start(gitstate.Store(path), "r", files=folder, deps=True), -1)  # noqa: B023
        was_killed = is_killed(lambda: flow.resume(gitstate.Store(path), "r"), number)  # noqa: B023
        with gitstate.Store(path) as store:
            run = flow.resume(store, "r")
            assert (contents(folder), run.head().files()) == (before, sorted(RECORDED)), number
            assert {name: run.head("saved-1").read_file(name).decode() for name in MESS} == MESS
        if not was_killed:
            break
    assert number > 15


def test_a_checkout_that_is_killed_does_not_pass_for_a_whole_one(store, project, tmp_path):
    write(project, RECORDED)
    head = flow.start(store, "r", files=project).head()
    for number in itertools.count():
        target = tmp_path / f"out-{number}"
        if not is_killed(lambda: gitstate.checkout(head, target), number):  # noqa: B023
            break
        with pytest.raises(gitstate.InvalidArgument, match="did not finish"):
            gitstate.checkout(head, target)
    assert number > 5 and contents(target) == contents(project)
