"""GitStateSaver against SqliteSaver, end to end: `python -m benchmarks.langgraph_saver`.

Each graph has one node that appends 1 KB of random words and runs with durability="sync". The time covers opening
the saver, the whole graph, and closing the saver. The size is that of all its files once it is closed.
"""

import contextlib
import operator
import random
import statistics
import string
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages

import gitstate
from benchmarks.report import Row, print_table
from gitstate.integrations.langgraph import GitStateSaver

Opener = Callable[[Path], contextlib.AbstractContextManager[Any]]


def concatenate(items: list[str], writes: list[list[str]]) -> list[str]:
    return [*items, *(item for write in writes for item in write)]


class Texts(TypedDict):
    log: Annotated[list[str], operator.add]


class Messages(TypedDict):
    log: Annotated[list[AIMessage], add_messages]


class Deltas(TypedDict):
    log: Annotated[list[str], DeltaChannel(concatenate)]


class Result(NamedTuple):
    seconds: float
    megabytes: float
    reopen_ms: float


@contextlib.contextmanager
def ours(folder: Path) -> Iterator[GitStateSaver]:
    with gitstate.Store(folder) as store:
        yield GitStateSaver(store)


def peer(folder: Path) -> contextlib.AbstractContextManager[SqliteSaver]:
    return SqliteSaver.from_conn_string(str(folder / "checkpoints.sqlite"))


def make_texts(count: int) -> list[str]:
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(5000)]
    return [" ".join(chance.choices(words, k=300))[:1024] for _ in range(count)]


def measure(opener: Opener, schema: Any, texts: list[str]) -> Result:
    def write(state: Any) -> dict[str, Any]:
        text = texts[len(state["log"])]
        return {"log": [AIMessage(text) if schema is Messages else text]}

    builder = StateGraph(schema).add_node("write", write).add_edge(START, "write")
    builder.add_conditional_edges("write", lambda state: "write" if len(state["log"]) < len(texts) else END)
    config: Any = {"configurable": {"thread_id": "bench"}, "recursion_limit": len(texts) + 10}
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        with opener(folder) as saver:
            builder.compile(checkpointer=saver).invoke({"log": []}, config, durability="sync")
        finished = time.perf_counter()
        with opener(folder) as saver:
            log = builder.compile(checkpointer=saver).get_state(config).values["log"]
        reopened = time.perf_counter()
        if [getattr(item, "content", item) for item in log] != texts:
            raise AssertionError("the thread did not read back as it was written")
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return Result(finished - started, size / 1e6, (reopened - finished) * 1000)


def compare(schema: Any, steps: int, rounds: int) -> tuple[Result, Result]:
    """The medians of each saver, run in turns."""
    texts = make_texts(steps)
    turns = [(measure(ours, schema, texts), measure(peer, schema, texts)) for _ in range(rounds)]
    one, other = (Result(*map(statistics.median, zip(*side, strict=True))) for side in zip(*turns, strict=True))
    return one, other


def rows() -> Iterator[Row]:
    measure(ours, Texts, make_texts(2))  # modules that load on first use are no part of any row
    measure(peer, Texts, make_texts(2))
    cases: list[tuple[str, Any, int, int, float, float | None, float | None]] = [
        ("1,000 steps, a list of text", Texts, 1000, 3, 1.6, 0.01, 0.25),
        ("1,000 steps, add_messages", Messages, 1000, 1, 1.25, 0.01, None),
        ("1,000 steps, DeltaChannel", Deltas, 1000, 3, 0.5, None, None),
        ("20 steps, a list of text", Texts, 20, 9, 0.6, None, None),
    ]
    for name, schema, steps, rounds, speedup, share, reopening in cases:
        one, other = compare(schema, steps, rounds)
        yield Row(f"{name}: time", one.seconds, other.seconds, "s", at_least=speedup, speedup=True)
        yield Row(f"{name}: size", one.megabytes, other.megabytes, "MB", at_most=share)
        title = f"{name}: open and read the latest"
        yield Row(title, one.reopen_ms, other.reopen_ms, "ms", at_least=reopening, speedup=True)


def main() -> bool:
    return print_table("LangGraph: GitStateSaver against SqliteSaver", rows())


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
