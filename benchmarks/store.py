"""The store beside LangGraph's SqliteSaver, plain and with DeltaChannel.

A step appends 1 KB of prose and sets a counter. Both sides sync every step, and both are timed from creation
to close, so packing is counted. "Cold" is a new store or connection, with the files in the system's cache.
Paired timings alternate, and each figure is the median of its rounds.
"""

from __future__ import annotations

import multiprocessing
import resource
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics
from random import Random
from typing import Annotated, Any, NamedTuple, TypedDict

import gitstate
from benchmarks.report import Row, print_table

ENGLISH = " ".join(word for topic in topics.values() for word in topic.split() if word.isascii())
THREAD = {"configurable": {"thread_id": "r", "checkpoint_ns": ""}}
COMMAND = str(Path(sys.executable).with_name("gitstate"))


class Written(NamedTuple):
    ms_a_step: float
    slowest_ms: float
    megabytes: float
    ids: list[str]
    peak_megabytes: float


def prose(count: int) -> Iterator[str]:
    random = Random(0)
    for _ in range(count):
        start = random.randrange(len(ENGLISH) - 1024)
        yield ENGLISH[start : start + 1024]


def timed(work: Callable[..., object], *args: Any) -> float:
    start = time.perf_counter()
    work(*args)
    return (time.perf_counter() - start) * 1000


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_blocks * 512 for path in [folder, *folder.rglob("*")]) / 1e6


def peak_megabytes() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux's getrusage would include the peak of the process that started this one.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def write_ours(folder: Path, steps: int) -> Written:
    emptied(folder)
    ids, times = [], [time.perf_counter()]
    with gitstate.Store(folder) as store:
        run = store.create("r", {"messages": [], "count": 0})
        head = run.head()
        for count, text in enumerate(prose(steps), 1):
            head = run.commit(head, "say", append={"messages": text}, set={"count": count})
            ids.append(head.id)
            times.append(time.perf_counter())
    times.append(time.perf_counter())
    slowest = max(map(float.__sub__, times[1:], times)) * 1000
    return Written((times[-1] - times[0]) * 1000 / steps, slowest, megabytes(run.path), ids, peak_megabytes())


def write_plain_peer(folder: Path, steps: int) -> float:
    from langgraph.checkpoint.base import empty_checkpoint
    from langgraph.checkpoint.sqlite import SqliteSaver

    def write() -> None:
        with SqliteSaver.from_conn_string(str(folder / "db")) as saver:
            config, messages = THREAD, []
            for count, text in enumerate(prose(steps), 1):
                messages.append(text)
                versions = {"messages": count, "count": count}
                values = {"messages": messages, "count": count}
                checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": versions}
                config = saver.put(config, checkpoint, {"step": count}, versions)

    emptied(folder)
    return timed(write) / steps


def delta_graph(steps: int, message: Callable[[str], object] = str) -> Any:
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import END, START, StateGraph

    channel = DeltaChannel(lambda old, writes: old + [item for write in writes for item in write])
    state = TypedDict("state", {"messages": Annotated[list, channel], "count": int})  # noqa: UP013
    texts = prose(steps)
    graph = StateGraph(state)
    graph.add_node("say", lambda values: {"messages": [message(next(texts))], "count": values["count"] + 1})
    graph.add_edge(START, "say")
    graph.add_conditional_edges("say", lambda values: "say" if values["count"] < steps else END)
    return graph.compile()


def with_saver(graph: Any, folder: Path, work: Callable[[], object]) -> None:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with closing(sqlite3.connect(folder / "db", check_same_thread=False)) as connection:
        graph.checkpointer = SqliteSaver(connection)
        work()


def beside_the_peer(root: Path) -> Iterator[Row]:
    ours, peer = root / "ours", root / "peer"
    for steps, rounds, target in [(100, 11, 0.8), (1000, 3, 3.5)]:
        pair = medians(rounds, lambda n=steps: write_ours(ours, n).ms_a_step, lambda n=steps: write_plain_peer(peer, n))
        yield Row(f"a step, over {steps:,} (peer: `SqliteSaver.put`)", *pair, "ms", at_least=target, speedup=True)
    yield Row("disk after 1,000 steps", megabytes(ours / "r.git"), unit="MB", at_most=2.5)
    yield Row("the same (peer: `SqliteSaver`)", megabytes(ours / "r.git"), megabytes(peer), "MB")

    graph, config = delta_graph(1000), {**THREAD, "recursion_limit": 2000}
    took = timed(with_saver, graph, emptied(peer), lambda: graph.invoke({"count": 0}, config, durability="sync"))
    yield Row("the same (peer: with `DeltaChannel`)", megabytes(ours / "r.git"), megabytes(peer), "MB")
    label = "a step, over 1,000 (peer: a graph with `DeltaChannel`, whose own work is counted)"
    yield Row(label, pair[0], took / 1000, "ms", speedup=True)

    states: list[Any] = []

    def read_ours() -> None:
        with gitstate.Store(ours) as store:
            states.append(store.open("r").head().state)

    def read_peer() -> None:
        with_saver(graph, peer, lambda: states.append(graph.get_state(THREAD).values))

    pair = medians(15, lambda: timed(read_ours), lambda: timed(read_peer))
    assert all(state == {"messages": list(prose(1000)), "count": 1000} for state in states)
    yield Row("whole state of 1,000 messages, cold (peer: `get_state`, `DeltaChannel`)", *pair, "ms", at_most=2.5)

    from langchain_core.messages import AIMessage

    graph = delta_graph(1000, AIMessage)
    with_saver(graph, emptied(peer), lambda: graph.invoke({"count": 0}, config, durability="sync"))
    pair = medians(15, lambda: timed(read_ours), lambda: timed(read_peer))
    yield Row("the same, when the peer holds `AIMessage` objects and not bare strings", *pair, "ms")


def long_runs(root: Path) -> Iterator[Row]:
    # Each in a fresh process, whose peak memory is then its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        short, middle, long = (pool.apply(write_ours, (root / str(n), n)) for n in (100, 1000, 10_000))
    yield Row("a step over 10,000 (peer: over 1,000)", long.ms_a_step, middle.ms_a_step, "ms", at_most=1.5)
    yield Row("slowest of 10,000 steps", long.slowest_ms, unit="ms", at_most=250)
    yield Row("disk after 10,000 steps (peer: after 1,000)", long.megabytes, middle.megabytes, "MB", at_most=12)
    yield Row("peak memory over 10,000 steps", long.peak_megabytes, unit="MB", at_most=150)
    random = Random(0)

    def read_one_path(ids: list[str]) -> None:
        number = random.randrange(len(ids))
        with gitstate.Store(root / str(len(ids))) as store:
            assert len(store.open("r").at(ids[number]).get(f"messages/{number // 2}")) == 1024

    pair = medians(300, lambda: timed(read_one_path, long.ids), lambda: timed(read_one_path, short.ids))
    yield Row("one path at an old hash, cold, in 10,000 steps (peer: in 100)", *pair, "ms", at_most=2)


def large_states(root: Path) -> Iterator[Row]:
    def documents(count: int) -> dict[str, Any]:
        texts = prose(10 * count)
        return {f"k{n}": {"text": "".join(next(texts) for _ in range(10)), "seen": 0} for n in range(count)}

    shapes: dict[str, tuple[Callable[[int], Any], int, str]] = {
        "a 10 MB state": (documents, 1000, "data/k{}/seen"),
        "a 100,000-item list": (lambda count: [f"item {n}" for n in range(count)], 100_000, "data/{}"),
        "a 100,000-key object": (lambda count: {f"k{n}": n for n in range(count)}, 100_000, "data/k{}"),
    }

    def change(folder: Path, count: int, path: str) -> None:
        random = Random()
        with gitstate.Store(folder) as store:
            run = store.open(str(count))
            head = run.head()
            for _ in range(100):
                head = run.commit(head, "edit", set={path.format(random.randrange(count)): random.random()})

    for name, (make, count, path) in shapes.items():
        folder = emptied(root / "large")
        with gitstate.Store(folder) as store:
            for size in (count, 10):
                store.create(str(size), {"data": make(size)})
        pair = medians(5, *(lambda a=(folder, n, path): timed(change, *a) / 100 for n in (count, 10)))
        yield Row(f"one change at a random place in {name} (peer: in one of 10 parts)", *pair, "ms", at_most=3)


def hold_every_run(folder: Path) -> float:
    store = gitstate.Store(folder)
    heads = [store.open(name).head() for name in store.list()]
    assert all(head.get("count") == 1 for head in heads)
    return peak_megabytes()


def many_runs(root: Path) -> Iterator[Row]:
    write_ours(root / "one", 1)
    yield Row("a closed one-step run", megabytes(root / "one/r.git") * 1e6 / 1024, unit="KB", at_most=64)

    def list_runs(count: int) -> tuple[float, float]:
        for number in range(len(list(store.iterdir())), count):
            shutil.copytree(root / "one/r.git", store / f"r{number}.git", copy_function=shutil.copyfile)
        start = time.perf_counter()
        with subprocess.Popen([COMMAND, "--store", store, "ls"], stdout=subprocess.PIPE) as process:
            arrivals = [(time.perf_counter() - start) * 1000 for _ in process.stdout or ()]
        assert process.returncode == 0 and len(arrivals) >= count
        return arrivals[1], arrivals[-1]

    store = emptied(root / "many")
    (_, thousand), (first, total) = list_runs(1000), list_runs(10_000)
    yield Row("`gitstate ls` on 10,000 runs (peer: on 1,000)", total, thousand, "ms", at_most=12)
    yield Row("its first run appears (peer: its last)", first, total, "ms", at_most=0.25)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield Row("peak memory with all of them open", pool.apply(hold_every_run, (store,)), unit="MB", at_most=250)


def start_up(_: Path) -> Iterator[Row]:
    def launch(*command: str) -> float:
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))

    pair = medians(15, lambda: launch(COMMAND, "--help"), lambda: launch(sys.executable, "-c", "import click"))
    yield Row('`gitstate --help` (peer: `python -c "import click"`)', *pair, "ms", at_most=2)


PARTS = {part.__name__: part for part in (beside_the_peer, long_runs, large_states, many_runs, start_up)}


def main(names: list[str]) -> int:
    with tempfile.TemporaryDirectory() as root:
        rows = (row for name in names or PARTS for row in PARTS[name](Path(root)))
        return 0 if print_table("The store", rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
