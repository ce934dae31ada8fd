"""Listing and finding among many runs, beside the last release, which opened every run to list them.

`python -m benchmarks.many_runs 100000` measures a larger store, without the peer's targets.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gitstate
from benchmarks import last_release
from benchmarks.report import Row, print_table
from gitstate._storage.locks import OWNER, OWNER_TEXT
from gitstate._store.call_entries import write_call
from gitstate._store.interface import call_log_of

RUNS = 10_000
KINDS = 100
"""Runs that differ. Of them, 5 wait, 2 have an answer queued, 2 have failed and the rest are done."""
_COMMITS = 300


@gitstate.step
def handle(ctx, fails):
    if fails:
        raise ValueError("The order is unknown.")
    ctx.set("outputs/reply", ctx.call("look_up", lambda: "Refund the order."))


@gitstate.workflow
def ticket(flow):
    number = flow.get("number")
    flow.run(handle, fails=number in (7, 8))
    if number < 7:
        flow.wait("approval", ask={"refund": number})


def build(folder: Path, count: int) -> None:
    """Copies of `KINDS` real runs. They share their files' contents, but each has folders of its own."""
    with gitstate.Store(folder / "kinds") as kinds:
        for number in range(KINDS):
            name = str(number)
            try:
                ticket.start(kinds, name, {"number": number}, labels={"customer": f"c{number % 20}"})
            except ValueError:
                assert kinds.open(name).status() == "failed"
            run = kinds.open(name)
            call = gitstate.Call(name="llm", kind="model", model="gpt-4o", input_tokens=900 + number, output_tokens=40)
            write_call(call_log_of(run), call, "benchmark", key=name)
            if number < 2:
                run.send("approval", True)
    (folder / "runs").mkdir()
    for number in range(KINDS):
        source = folder / "kinds" / f"{number}.git"
        paths = [path.relative_to(source) for path in sorted(source.rglob("*"))]
        paths = [(str(path), (source / path).is_dir()) for path in paths if path.parts[0] not in ("hooks", OWNER)]
        for copy in range(number, count, KINDS):
            os.mkdir(target := f"{folder}/runs/ticket-{copy:06}.git")
            for path, is_folder in paths:
                os.mkdir(f"{target}/{path}") if is_folder else os.link(f"{source}/{path}", f"{target}/{path}")
            Path(target, OWNER).write_bytes(OWNER_TEXT)  # a second link to it would read as a dead writer's lock


def command(folder: Path, *words: str, env: dict[str, str] | None = None) -> tuple[float, float, int]:
    """A fresh process's seconds, its peak memory in MB, and the lines that it printed."""
    with tempfile.TemporaryFile() as out:
        started = time.perf_counter()
        line = [sys.executable, "-m", "gitstate", "--store", "runs", *words]
        process = subprocess.Popen(line, cwd=folder, env=env, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        assert status == 0
        out.seek(0)
        return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024), sum(1 for _ in out)


def commit_seconds(run: gitstate.Run) -> float:
    head, started = run.head(), time.perf_counter()
    run.commit(head, "count", set={"n": head.number})
    return time.perf_counter() - started


def rows(folder: Path, count: int) -> Iterator[Row]:
    def target(bound: float) -> float | None:
        return bound if count == RUNS else None

    build(folder, count)
    peer, peer_memory, listed = command(folder, "ls", env=last_release.environment(folder / "release"))
    first, first_memory, lines = command(folder, "ls")
    assert listed == lines == count + 1
    yield Row("`ls` with no index yet", first, peer, "s", speedup=True)
    seconds, memory, _ = min(command(folder, "ls") for _ in range(3 if count <= RUNS else 1))
    yield Row("`ls`", seconds, peer, "s", at_least=target(5), speedup=True)
    yield Row("`ls --json`", command(folder, "ls", "--json")[0], peer, "s", speedup=True)
    yield Row("`ls --status waiting`", command(folder, "ls", "--status", "waiting")[0], peer, "s", speedup=True)
    yield Row("`usage --by label`", command(folder, "usage", "--by", "label")[0], unit="s")
    yield Row("peak memory of `ls`", memory, peer_memory, "MB")
    yield Row("peak memory of `ls` with no index yet", first_memory, peer_memory, "MB")
    yield Row("size of the index", (folder / "runs/.index/runs.sqlite").stat().st_size / 1e6, unit="MB")

    with gitstate.Store(folder / "runs") as store, gitstate.Store(folder / "kinds") as unindexed:
        store.find(ready=True)
        for name, conditions, share in [
            ("ready=True", {"ready": True}, 2),
            ('status="waiting", labels=…', {"status": "waiting", "labels": {"customer": "c3"}}, 1),
        ]:
            times = []
            for _ in range(9):
                started = time.perf_counter()
                found = store.find(**conditions)
                times.append(time.perf_counter() - started)
                assert len(found) == count * share // KINDS
            yield Row(f"warm `find({name})`", statistics.median(times) * 1e3, peer * 1e3, "ms", at_most=target(0.01))

        runs = [each.create("busy") for each in (store, unindexed)]
        store.find(ready=True)
        ours, plain = zip(*([commit_seconds(run) for run in runs] for _ in range(_COMMITS)), strict=True)
        medians = statistics.median(ours) * 1e3, statistics.median(plain) * 1e3
        yield Row("a commit, against one in a store with no index", *medians, "ms", at_most=target(1.05))


def main() -> bool:
    count = int(sys.argv[1]) if sys.argv[1:] else RUNS
    with tempfile.TemporaryDirectory() as folder:
        return print_table(f"{count:,} runs", rows(Path(folder), count))


if __name__ == "__main__":
    sys.exit(not main())
