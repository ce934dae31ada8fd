"""The cost of a run's life, and what must not grow with a run's history or with the runs that a process has written."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import gitstate
from benchmarks.report import Row, print_table
from benchmarks.store import medians, megabytes, timed
from gitstate._storage import disk


@gitstate.step
def note(ctx, number: int, with_a_call: bool) -> None:
    ctx.set(f"outputs/{number}", ctx.call("tool", str, number) if with_a_call else number)


@gitstate.workflow
def five_steps(flow) -> None:
    for number in range(5):
        flow.run(note, number, flow.get("inputs/with_calls"))


def syncs(root: Path) -> Iterator[Row]:
    """Where several files are synced together, macOS needs one F_FULLFSYNC for them all."""
    with gitstate.Store(root / "syncs") as store:
        store.create("earlier")
    for with_calls, label in [(False, "a five-step workflow"), (True, "the same with a call in each step")]:
        with (
            mock.patch.object(disk, "sync", wraps=disk.sync) as every,
            mock.patch.object(disk, "_sync_and_close", wraps=disk._sync_and_close) as joined,
            gitstate.Store(root / "syncs") as store,
        ):
            five_steps.start(store, label, {"inputs": {"with_calls": with_calls}})
        full = every.call_count - (0 if sys.platform == "darwin" else joined.call_count)
        yield Row(f"{label}, from creation to close: full syncs, as macOS makes them", full, at_most=20)
        yield Row("its files and folders synced, each an `fsync` on Linux", full + joined.call_count, at_most=20)


def history(root: Path) -> Iterator[Row]:
    def make(steps: int) -> Path:
        with gitstate.Store(root / str(steps)) as store:
            run = store.create("r")
            head = run.head()
            for number in range(steps):
                head = run.commit(head, "count", set={"n": number}, calls=[{"name": "tool", "request": number}])
            run.branch("alt")
            run.at("alt")
        return store.path

    def cold(folder: Path, work: Callable[[gitstate.Run], object]) -> float:
        with gitstate.Store(folder) as store:
            return timed(work, store.open("r"))

    long, short = make(3000), make(100)
    works: dict[str, Callable[[gitstate.Run], object]] = {
        "a commit on a base named by a branch": lambda run: run.commit("alt", "aside"),
        "`status()` with no status entry": lambda run: run.status(),
        "the calls of the first step": lambda run: run.at(first[run.path.parent]).calls(),
    }
    first = {folder: gitstate.Store(folder).open("r").at("v2").id for folder in (long, short)}
    for label, work in works.items():
        pair = medians(25, *(lambda folder=folder, work=work: cold(folder, work) for folder in (long, short)))
        yield Row(f"{label}, cold, after 3,000 steps (peer: after 100)", *pair, "ms", at_most=2.5)


def many_writes(root: Path) -> Iterator[Row]:
    def write(count: int) -> tuple[float, float]:
        store = gitstate.Store(root / f"runs-{count}")
        for number in range(count):
            run = store.create(f"r{number}", {"notes": []})
            for _ in range(3):
                run.commit("main", "note", append={"notes": os.urandom(500).hex()})
        held, took = megabytes(store.path), timed(store.close)
        return held - megabytes(store.path), took

    (held, took), (peer_held, peer_took) = write(2000), write(200)
    yield Row("disk that `close()` gives back after 2,000 runs (peer: after 200)", held, peer_held, "MB", at_most=1.5)
    yield Row("the time that it takes", took, peer_took, "ms", at_most=2)


def main() -> int:
    with tempfile.TemporaryDirectory() as root:
        rows = (row for part in (syncs, history, many_writes) for row in part(Path(root)))
        return 0 if print_table("Syncs and growth", rows) else 1


if __name__ == "__main__":
    sys.exit(main())
