"""Replay beside recording, and how resume, blame and compare grow with the length of a run.

A turn reads the last answer, makes one call and appends the result to a list. The instant model is the tests' mock
server on loopback; the instant tool is a Python function, which leaves recording no network to hide behind.
Growth is the least CPU time of three, each on a newly opened store. Linear is 10x, and the target allows for noise.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gitstate
from benchmarks.report import Row, print_table
from tests.support.model import mock_model

SHORT, LONG = 1000, 10_000
LINEAR = 1.25 * LONG / SHORT


def keep(ctx: gitstate.Context, answer: object) -> None:
    ctx.set("variables/last", answer)
    ctx.append("outputs/log", answer)


@gitstate.step
def ask(ctx: gitstate.Context) -> None:
    keep(ctx, ctx.llm(f"Go on from: {ctx.get('variables/last', '')}").text)


@gitstate.step
def look(ctx: gitstate.Context) -> None:
    """`deps` is the turn at which the tool slips, after which every turn differs."""
    keep(ctx, ctx.call("next", lambda last: last + (1.5 if last == ctx.deps else 1), ctx.get("variables/last", 0)))


@gitstate.workflow(budget=None)
def loop(flow: gitstate.Flow) -> None:
    for _ in range(flow.get("variables/turns")):
        flow.run(ask if flow.get("goal") == "model" else look)


def record(folder: Path, name: str, turns: int, goal: str = "tool", slip: int | None = None) -> None:
    with gitstate.Store(folder) as store:
        loop.start(store, name, {"goal": goal, "variables": {"turns": turns}}, deps=slip)


def timed(work: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    work()
    return (clock() - start) * 1000


def replaying(root: Path) -> Iterator[Row]:
    def measure(goal: str) -> Row:
        recorded = timed(lambda: record(root, goal, SHORT, goal), time.perf_counter)
        with gitstate.Store(root) as store:
            replayed = timed(lambda: loop.replay(store, goal), time.perf_counter)
        title = f"replay {SHORT:,} steps (peer: record them with an instant {goal})"
        return Row(title, replayed, recorded, "ms", at_least=1, speedup=True)

    with mock_model():
        yield from map(measure, ("model", "tool"))


MEASURES: dict[str, Callable[[gitstate.Store], object]] = {
    "resume": lambda store: loop.resume(store, "a"),
    "blame the first item of a list": lambda store: gitstate.blame(store.open("a"), "outputs/log/0"),
    "compare, with one more turn and half the turns different": lambda store: gitstate.compare(
        store.open("a"), store.open("b")
    ),
}


def growth(root: Path) -> Iterator[Row]:
    def once(measure: Callable[[gitstate.Store], object], turns: int) -> float:
        with gitstate.Store(root / str(turns)) as store:
            return timed(lambda: measure(store), time.process_time)

    for turns in (SHORT, LONG):
        record(root / str(turns), "a", turns)
        record(root / str(turns), "b", turns + 1, slip=turns // 2)
    for title, measure in MEASURES.items():
        rounds = [(once(measure, LONG), once(measure, SHORT)) for _ in range(3)]
        long, short = map(min, zip(*rounds, strict=True))
        yield Row(f"{title}: {LONG:,} steps (peer: {SHORT:,})", long, short, "ms", at_most=LINEAR)


PARTS = {part.__name__: part for part in (replaying, growth)}


def main(names: list[str]) -> int:
    with tempfile.TemporaryDirectory() as root:
        rows = (row for name in names or PARTS for row in PARTS[name](Path(root)))
        return 0 if print_table("Workflows", rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
