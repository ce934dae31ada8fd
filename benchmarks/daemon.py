"""The daemon against the embedded store: `python -m benchmarks.daemon [--runs N]`.

Every commit sets a counter and appends 1 KB. The peer is the same work done directly, or on an idle daemon.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import gitstate
from benchmarks.report import Row, print_table

CLIENTS = 32
START = {"count": 0, "notes": [], "goal": "measure"}


@contextlib.contextmanager
def serving(store: Path) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-c", "from gitstate._cli.main import main; main()", "--store", str(store)]
    with subprocess.Popen([*command, "serve", "--json"], stdout=subprocess.PIPE) as daemon:
        try:
            yield json.loads(daemon.stdout.readline())["socket"], daemon.pid
        finally:
            daemon.terminate()


def step(head):
    return head.run.commit(head, "step", set={"count": head.number}, append={"notes": f"{head.number:>1000}"})


def timed_steps(run, count: int) -> list[float]:
    head, times = run.head(), []
    for _ in range(count):
        started = time.perf_counter()
        head = step(head)
        times.append((time.perf_counter() - started) * 1000)
    return times


def commit_cost(direct, connected) -> Row:
    runs = connected.create("through", START), direct.create("direct", START)
    ours, peer = [], []
    for _ in range(10):  # in turns, so that both meet the same noise
        ours += timed_steps(runs[0], 50)
        peer += timed_steps(runs[1], 50)
    return Row("a commit through the client, against a direct one", median(ours), median(peer), "ms", at_most=2.5)


def client(socket: str, name: str, rounds: int, steps: int, barrier) -> None:
    with gitstate.connect(socket) as store:
        head = step(store.create(name, START).head())
        for _ in range(rounds):
            barrier.wait()
            for _ in range(steps):
                head = step(head)
            barrier.wait()


def throughput(direct, socket: str, rounds: int, steps: int, at_least: float | None = None) -> Row:
    """A run packs its journal every 128 commits, so only long rounds count that work for the clients too."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(CLIENTS + 1, timeout=300)
    clients = [
        context.Process(target=client, args=(socket, f"client {steps} {n}", rounds, steps, barrier))
        for n in range(CLIENTS)
    ]
    for process in clients:
        process.start()
    while barrier.n_waiting < CLIENTS and not any(process.exitcode for process in clients):
        time.sleep(0.1)
    ours, peer = [], []
    for number in range(rounds):
        times = timed_steps(direct.create(f"alone {steps} {number}", START), 300)
        peer.append(1000 * len(times) / sum(times))
        barrier.wait()
        started = time.perf_counter()
        barrier.wait()
        ours.append(CLIENTS * steps / (time.perf_counter() - started))
    for process in clients:
        process.join()
    measure = f"{CLIENTS} client processes on separate runs, {steps} commits each, against one direct writer"
    return Row(measure, median(ours), median(peer), "commits/s", at_least=at_least)


def event_delay(connected, writer, name: str, count: int) -> float:
    """From just before the commit starts until the listener has its snapshot."""
    head, arrivals, delays = writer.create(name, START).head(), queue.Queue(), []
    snapshots = connected.open(name).watch(timeout=2)
    listener = threading.Thread(target=lambda: [arrivals.put(time.perf_counter()) for _ in snapshots])
    listener.start()
    for number in range(count):
        time.sleep(0.05 + number % 7 * 0.003)  # out of step with any polling
        started = time.perf_counter()
        head = step(head)
        delays.append((arrivals.get(timeout=10) - started) * 1000)
    listener.join()
    return median(delays)


def beside_a_long_query(direct, connected, steps: int) -> Iterator[Row]:
    head = direct.create("long", START).head()
    for _ in range(steps):
        head = head.run.commit(head, "step", set={"count": head.number})
    long, short = connected.open("long"), connected.create("short", START)
    idle, busy, queries = timed_steps(short, 200), [], []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            started = time.perf_counter()
            query = pool.submit(gitstate.compare, long, long.at(head.parents[0]))
            while not query.done():
                busy += timed_steps(short, 1)
            query.result()
            queries.append((time.perf_counter() - started) * 1000)
    yield Row(
        f"a commit during a compare of {steps:,} steps, against idle", median(busy), median(idle), "ms", at_most=3
    )
    yield Row("the slowest such commit, against the compare", max(busy), median(queries), "ms", at_most=0.5)


def resident_megabytes(pid: int) -> float:
    """Of the daemon and its workers. Pages that they share count once for each."""
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,rss="], capture_output=True, text=True, check=True).stdout
    rows = [list(map(int, row.split())) for row in table.splitlines()]
    return sum(size for own, parent, size in rows if pid in (own, parent)) * 1024 / 1e6


def memory(store: Path, runs: int) -> Row:
    with serving(store) as (socket, pid), gitstate.connect(socket) as connected, ThreadPoolExecutor(8) as pool:

        def write(name: str) -> None:
            step(connected.create(name, START).head())

        def read(name: str) -> None:
            assert connected.open(name).log()[0].state["count"] == 1

        peak = 0.0
        for work in (write, read):
            for start in range(0, runs, 250):
                list(pool.map(work, [f"run {n}" for n in range(start, min(start + 250, runs))]))
                peak = max(peak, resident_megabytes(pid))
    return Row(f"memory of all its processes, writing and reading {runs:,} runs", peak, unit="MB", at_most=250)


def rows(folder: Path, runs: int) -> Iterator[Row]:
    store = folder / "few"
    with gitstate.Store(store) as direct, serving(store) as (socket, _), gitstate.connect(socket) as connected:
        yield commit_cost(direct, connected)
        yield throughput(direct, socket, rounds=5, steps=20, at_least=1)
        yield throughput(direct, socket, rounds=3, steps=128)
        own, outside = event_delay(connected, connected, "own", 60), event_delay(connected, direct, "outside", 40)
        yield Row("an event for the daemon's own commit", own, unit="ms", at_most=20)
        yield Row("an event for another process's commit", outside, unit="ms", at_most=200)
        yield from beside_a_long_query(direct, connected, 3000)
    if runs:
        yield memory(folder / "many", runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="how many runs to measure memory across")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        return 0 if print_table("The daemon", rows(Path(folder), runs)) else 1


if __name__ == "__main__":
    sys.exit(main())
