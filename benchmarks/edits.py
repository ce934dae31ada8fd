"""Many small changes in one step, beside one `ctx.set` of the whole value.

Each side is the least CPU time of five, for a whole run of one step: creating it, the step, and its commit.
"""

from __future__ import annotations

import functools
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import gitstate
from benchmarks.report import Row, print_table

COUNT = 10_000
_names = itertools.count()


def record(number: int) -> object:
    return {"id": number, "title": f"Result number {number}", "score": number / 7}


def set_each(ctx: gitstate.Context, make: Callable[[int], object]) -> None:
    for number in range(COUNT):
        ctx.set(f"outputs/items/k{number}", make(number))


def set_object(ctx: gitstate.Context, make: Callable[[int], object]) -> None:
    ctx.set("outputs/items", {f"k{number}": make(number) for number in range(COUNT)})


def append_each(ctx: gitstate.Context, make: Callable[[int], object]) -> None:
    for number in range(COUNT):
        ctx.append("outputs/items", make(number))


def set_list(ctx: gitstate.Context, make: Callable[[int], object]) -> None:
    ctx.set("outputs/items", [make(number) for number in range(COUNT)])


def run_once(store: gitstate.Store, function: Callable[..., None], make: Callable[[int], object]) -> tuple[float, str]:
    step = gitstate.step(name="fill")(functools.partial(function, make=make))
    workflow = gitstate.workflow(name="fill", budget=None)(lambda flow: flow.run(step))
    began = time.process_time()
    run = workflow.start(store, str(next(_names)))
    return (time.process_time() - began) * 1000, run.head().state_id


def rows(store: gitstate.Store) -> Iterator[Row]:
    for verb, many, whole in (("set", set_each, set_object), ("append", append_each, set_list)):
        for kind, make in (("numbers", int), ("small objects", record)):
            rounds = [[run_once(store, function, make) for function in (many, whole)] for _ in range(5)]
            (ours, state), (peer, peers_state) = map(min, zip(*rounds, strict=True))
            assert state == peers_state
            yield Row(f"{COUNT:,} `ctx.{verb}` calls of {kind} (peer: one `set` of the whole)", ours, peer, "ms", 3)


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder, gitstate.Store(folder) as store:
        return print_table("Many changes in one step", rows(store))


if __name__ == "__main__":
    sys.exit(not main())
