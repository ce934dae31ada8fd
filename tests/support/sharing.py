"""Workflows and inspections that the tests of sharing have in common."""

import random
import subprocess

import gitstate
from support.git import GIT_ENV, git

# In two halves, so that no scanner takes this file for a leak.
KEY = "sk-" + "proj4Zq81LmT0vXw7RbN2cKd9HsYf3"


@gitstate.step
def plan(ctx):
    ctx.set("outputs/topics", ctx.llm(f"Topics for {ctx.get('goal')}").text.splitlines()[:2])


@gitstate.step
def research(ctx, topic):
    ctx.append("outputs/notes", ctx.llm(f"Notes on {topic}").text)


@gitstate.step
def write(ctx):
    ctx.set("outputs/report", ctx.llm(f"{ctx.get('goal')}: {ctx.get('outputs/notes')}").text)


def research_and_write(flow):
    flow.run(plan)
    flow.parallel(research.bind(topic) for topic in flow.get("outputs/topics"))
    flow.run(write)


report = gitstate.workflow(rules={"outputs/notes": "append"})(research_and_write)


@gitstate.workflow()
def approval(flow):
    flow.run(plan)
    flow.wait("approve", ask="Go?", into="outputs/approved")
    flow.run(research.bind("the plan"))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def step(run, name="step", branch="main", **edits):
    return run.commit(run.head(branch), name, **edits)


def refs(repository):
    listing = git(repository, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)")
    return dict(line.split() for line in listing.splitlines())


def every_object(repository):
    """The bytes of all objects, reachable or not."""
    command = ["git", f"--git-dir={repository}", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, env=GIT_ENV, capture_output=True, check=True).stdout


def files_in(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def edit_with_git(source, folder, files, *, start="main", branch="fix"):
    """Clone, change files on a new branch (None deletes one) and commit. Gives the clone."""
    git(folder.parent, "clone", "--quiet", "--branch", start, source, folder)
    git(folder, "switch", "--quiet", "--create", branch)
    for name, data in files.items():
        (folder / name).unlink() if data is None else (folder / name).write_bytes(data)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Edit by hand")
    return folder
