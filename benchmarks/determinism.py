"""One parallel workflow with random delays, run many times on a shared dict and on gitstate.

Four workers each wait, read the notes so far, wait again, then add a note and their cost. Both sides run the same
function with the same delays. The dict is locked for every read and write, so it loses no update: what varies
is only what a worker sees and where its note lands.
"""

from __future__ import annotations

import json
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Any

import gitstate
from benchmarks.report import Row, print_table

RUNS = 100
COSTS = {"hotel": 90, "train": 60, "food": 45, "museum": 12}
LONGEST_DELAY = 0.01


def research(topic: str, seed: int, read_notes: Callable[[], list[str]]) -> str:
    delays = Random(f"{seed} {topic}")
    time.sleep(delays.uniform(0, LONGEST_DELAY))
    seen = len(read_notes())
    time.sleep(delays.uniform(0, LONGEST_DELAY))
    return f"{topic}, after reading {seen} notes"


def on_a_shared_dict(seed: int) -> dict[str, Any]:
    state: dict[str, Any] = {"notes": [], "cost": 0}
    lock = threading.Lock()

    def read_notes() -> list[str]:
        with lock:
            return list(state["notes"])

    def work(topic: str) -> None:
        note = research(topic, seed, read_notes)
        with lock:
            state["notes"].append(note)
            state["cost"] += COSTS[topic]

    with ThreadPoolExecutor(len(COSTS)) as pool:
        list(pool.map(work, COSTS))
    return state


@gitstate.step
def work(ctx: gitstate.Context, topic: str) -> None:
    ctx.append("outputs/notes", research(topic, ctx.deps, lambda: ctx.get("outputs/notes")))
    ctx.set("outputs/cost", ctx.get("outputs/cost") + COSTS[topic])


@gitstate.workflow(rules={"outputs/notes": "append", "outputs/cost": "sum"})
def trip(flow: gitstate.Flow) -> None:
    flow.parallel(work.bind(topic) for topic in COSTS)


def on_gitstate(store: gitstate.Store, seed: int) -> dict[str, Any]:
    run = trip.start(store, f"run-{seed}", {"outputs": {"notes": [], "cost": 0}}, deps=seed)
    outputs: dict[str, Any] = run.head().get("outputs")
    return outputs


def distinct(run_once: Callable[[int], dict[str, Any]]) -> int:
    states = [run_once(seed) for seed in range(RUNS)]
    assert all(len(state["notes"]) == len(COSTS) and state["cost"] == sum(COSTS.values()) for state in states)
    return len(set(map(json.dumps, states)))


def main() -> int:
    with tempfile.TemporaryDirectory() as root, gitstate.Store(root) as store:
        ours = distinct(lambda seed: on_gitstate(store, seed))
    rows = [
        Row(f"distinct final states of {RUNS} runs on a shared dict", distinct(on_a_shared_dict)),
        Row(f"distinct final states of {RUNS} runs on gitstate", ours, at_most=1),
    ]
    return 0 if print_table("Determinism", rows) else 1


if __name__ == "__main__":
    sys.exit(main())
