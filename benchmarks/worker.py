"""What a worker costs while it has nothing to do, and how soon it notices an answer, in a store of 10,000 runs."""

from __future__ import annotations

import queue
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import gitstate
from benchmarks.many_runs import RUNS, build, ticket
from benchmarks.report import Row, print_table
from gitstate._workflows.worker import Outcome, Worker

IDLE_SECONDS = 20
LABELS = {"customer": "c3"}
"""None of the copied runs with this label is ready, and the worker still has to look at every run."""


def rows(folder: Path) -> Iterator[Row]:
    build(folder, RUNS)
    with gitstate.Store(folder / "runs") as store:
        runs = [ticket.start(store, f"new-{number}", {"number": 3}, labels=LABELS) for number in range(3)]
        store.find()
        outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        worker = Worker(ticket, store, outcomes.put, labels=LABELS)
        (thread := threading.Thread(target=worker.work)).start()
        try:
            time.sleep(1)
            began = time.process_time()
            time.sleep(IDLE_SECONDS)
            share = (time.process_time() - began) / IDLE_SECONDS * 100
            assert outcomes.empty()
            yield Row(f"an idle worker at {RUNS:,} runs", share, unit="% of a core", at_most=2)
            delays = []
            for run in runs:
                run.send("approval", True)
                sent = time.perf_counter()
                assert outcomes.get(timeout=60) == Outcome(run.name, "done")
                delays.append(time.perf_counter() - sent)
            yield Row("from an answer, sent just after a look, to the run's end", statistics.median(delays), unit="s")
        finally:
            worker.drain()
            thread.join()


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return print_table("The worker", rows(Path(folder)))


if __name__ == "__main__":
    sys.exit(not main())
