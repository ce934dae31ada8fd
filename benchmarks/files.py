"""What a folder costs, beside Git: the first snapshot, a step that changes one file, and a scratch copy.

The tree is the first 5,000 Python files of this environment. The larger one is ten copies, each with a line added.
"""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pygit2

import gitstate
from benchmarks.report import Row, print_table
from gitstate._files.checkout import scratch_copy

FILES, STEPS = 5000, 15
GIT = ["git", "-c", "user.name=b", "-c", "user.email=b@example.invalid", "-c", "gc.auto=0"]


def make_tree(folder: Path, copies: int) -> None:
    roots = dict.fromkeys([Path(pygit2.__file__).parent.parent, Path(sysconfig.get_path("stdlib"))])
    found = ((root, path) for root in roots for path in sorted(root.rglob("*.py")))
    for root, path in itertools.islice(found, FILES):
        data = path.read_bytes()
        for number in range(copies):
            target = folder / str(number) / path.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data + b"# %d\n" % number)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(base: Path, copies: int) -> dict[str, tuple[float, float]]:
    """Ours and Git's, in seconds."""
    folder, moments = base / "project", list[float]()
    make_tree(folder, copies)
    edited = sorted(folder.glob("0/*/*.py"))[0].relative_to(folder)

    def git(*words: str) -> None:
        environment = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run([*GIT, *words], cwd=folder, env=environment, check=True, capture_output=True)

    def change(within: Path) -> None:
        with open(within / edited, "a") as file:
            file.write("# more\n")

    def commit() -> None:
        git("add", "-A")
        git("commit", "-qm", "step")

    @gitstate.step
    def step(ctx: gitstate.Context) -> None:
        change(ctx.files)

    @gitstate.workflow
    def steps(flow: gitstate.Flow) -> None:
        for _ in range(STEPS + 1):
            moments.append(time.perf_counter())
            flow.run(step)

    git("init", "-q")
    os.sync()
    their_first = seconds(commit)
    their_step = statistics.median(seconds(lambda: (change(folder), commit())) for _ in range(5))
    os.sync()
    with gitstate.Store(base / "runs") as store:
        began = time.perf_counter()
        steps.start(store, "r", files=folder, on_event=lambda event: None)
    our_step = statistics.median(later - earlier for earlier, later in itertools.pairwise(moments))
    os.sync()
    their_copy = seconds(lambda: git("worktree", "add", "-q", "--detach", str(base / "worktree")))
    os.sync()
    with gitstate.Store(base / "runs") as store:
        copy_began = time.perf_counter()
        with scratch_copy(store.open("r").head()) as copy:
            assert Path(copy.path, edited).exists()
            our_copy = time.perf_counter() - copy_began
    return {"first": (moments[0] - began, their_first), "step": (our_step, their_step), "copy": (our_copy, their_copy)}


def rows() -> Iterator[Row]:
    steps = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as base:
            found, size = measure(Path(base), copies), f"{copies * FILES:,} files"
        steps.append(step := [1000 * side for side in found["step"]])
        yield Row(f"first snapshot, {size} (peer: `git add -A && git commit`)", *found["first"], "s", at_most=2)
        yield Row(f"a step that changes one file, {size} (the same peer)", *step, "ms", at_most=1)
        yield Row(f"a scratch copy, {size} (peer: `git worktree add`)", *found["copy"], "s", at_most=2)
    if sys.platform == "linux":
        yield Row("that step in the larger tree (peer: in the smaller)", steps[1][0], steps[0][0], "ms", at_most=1.5)


if __name__ == "__main__":
    sys.exit(not print_table("Files", rows()))
