"""Replay beside recording, and how resume, blame and compare grow with the length of a run.

A turn reads the last answer, makes one call and appends the result to a list. The instant model is the tests' mock
server on loopback; the instant tool is a Python function, which leaves recording no network to hide behind.
A conversation keeps its messages in the state and sends them all on each turn. Its peers are a loop that posts the same
requests with httpx, and the last release. Their server only parses each request and answers, in the same process.
Growth is the least CPU time of three, each on a newly opened store and with Python's garbage collector paused.
Linear is 10x, and the target allows for noise.
"""

from __future__ import annotations

import collections
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx

import gitstate
from benchmarks import last_release
from benchmarks.report import Row, print_table
from tests.support.model import Answer, mock_model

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
            gc.collect()
            gc.disable()  # Its full passes begin only once the heap has grown, so a short run would be spared them.
            try:
                return timed(lambda: measure(store), time.process_time)
            finally:
                gc.enable()

    for turns in (SHORT, LONG):
        record(root / str(turns), "a", turns)
        record(root / str(turns), "b", turns + 1, slip=turns // 2)
    for title, measure in MEASURES.items():
        rounds = [(once(measure, LONG), once(measure, SHORT)) for _ in range(3)]
        long, short = map(min, zip(*rounds, strict=True))
        yield Row(f"{title}: {LONG:,} steps (peer: {SHORT:,})", long, short, "ms", at_most=LINEAR)


QUESTION = {"role": "user", "content": "What follows from that, and what should be checked next? " * 3}
ANSWER = {"role": "assistant", "content": "One thing follows, and another should be checked after it. " * 6}


def answer_at_once(body: Any) -> Answer:
    message = {**ANSWER, "content": f"{len(body['messages'])}. {ANSWER['content']}"}
    return Answer(body=json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())


@gitstate.step
def converse(ctx: gitstate.Context) -> None:
    reply = ctx.llm([*ctx.get("variables/messages"), QUESTION])
    ctx.append("variables/messages", QUESTION)
    ctx.append("variables/messages", reply.message)


@gitstate.workflow(budget=None)
def chat(flow: gitstate.Flow) -> None:
    for _ in range(flow.get("variables/turns")):
        flow.run(converse)


def bare_chat(url: str, turns: int, earlier: Sequence[Any] = ()) -> None:
    messages = list(earlier)
    with httpx.Client() as client:
        for _ in range(turns):
            messages.append(QUESTION)
            answer = client.post(f"{url}/chat/completions", json={"model": "m", "messages": messages, "temperature": 0})
            messages.append(answer.json()["choices"][0]["message"])


def time_conversation(root: Path, name: str, first: int, last: int) -> dict[str, float]:
    """The bare loop, the recording and its replay, with whichever gitstate this process has imported."""
    earlier = [one for n in range(first) for one in (QUESTION, {**ANSWER, "content": f"{n}. {ANSWER['content']}"})]

    def start(name: str, turns: int) -> None:
        with gitstate.Store(root) as store:
            chat.start(store, name, {"variables": {"turns": turns, "messages": earlier}})

    def replay() -> None:
        with gitstate.Store(root) as store:
            chat.replay(store, name)

    def measure(what: str, work: Callable[[], object]) -> None:
        began = time.process_time()
        times[what] = timed(work, time.perf_counter)
        times[f"{what} CPU"] = (time.process_time() - began) * 1000

    times: dict[str, float] = {}
    with mock_model() as model:
        model.respond, model.requests = answer_at_once, collections.deque(maxlen=1)
        start(f"warm-{name}", 1)
        bare_chat(model.url, 1)
        measure("bare", lambda: bare_chat(model.url, last - first, earlier))
        measure("record", lambda: start(name, last - first))
        measure("replay", replay)
    return times


_CONVERSATION = """
import json, pathlib, sys
sys.path.append(sys.argv[1])
from benchmarks.workflows import time_conversation
print(json.dumps(time_conversation(pathlib.Path(), sys.argv[2], *map(int, sys.argv[3:]))))
"""


def conversation(root: Path, first: int = 0, last: int = 300, *, with_last_release: bool = True) -> Iterator[Row]:
    release = last_release.environment(root / "release")

    def former(name: str) -> dict[str, float]:
        arguments = map(str, (Path(__file__).parent.parent, f"former-{name}", first, last))
        said = subprocess.check_output([sys.executable, "-c", _CONVERSATION, *arguments], env=release, cwd=root)
        return {f"former {measure}": ms for measure, ms in json.loads(said).items()}

    names = (f"chat-{last}-{round}" for round in range(5))
    rounds = [
        time_conversation(root, name, first, last) | (former(name) if with_last_release else {}) for name in names
    ]
    ms = {measure: min(times[measure] for times in rounds) for measure in rounds[0]}
    for verb in ("record", "replay"):
        title = f"{verb} turns {first + 1:,} to {last:,}, each sending the whole conversation"
        yield Row(f"{title} (peer: a bare httpx loop)", ms[verb], ms["bare"], "ms", at_most=3)
        if verb == "record":
            yield Row("the same, in CPU time", ms["record CPU"], ms["bare CPU"], "ms")
        if with_last_release:
            cpu = f"{verb} CPU"
            yield Row(
                "the same, in CPU time (peer: the last release)", ms[cpu], ms[f"former {cpu}"], "ms", speedup=True
            )


def long_conversation(root: Path) -> Iterator[Row]:
    """Only its last and dearest turns, which keeps the benchmark short."""
    return conversation(root, 2940, 3000, with_last_release=False)


_ANALYSIS = """
import sys, time, gitstate
from gitstate import blame, compare
with gitstate.Store(sys.argv[1]) as store:
    a, b, start = store.open("a"), store.open("b"), time.process_time()
    compare(a, b) if sys.argv[2] == "compare" else blame(a, "outputs/log/0")
    print((time.process_time() - start) * 1000)
"""


def analysis(root: Path) -> Iterator[Row]:
    """CPU time in a new process, on the two long runs of `growth`."""
    folder = root / str(LONG)
    if not folder.exists():
        record(folder, "a", LONG)
        record(folder, "b", LONG + 1, slip=LONG // 2)
    sides = dict(os.environ), last_release.environment(root / "release")
    for name in ("compare", "blame"):
        command = [sys.executable, "-c", _ANALYSIS, str(folder), name]
        ours, peer = (float(subprocess.check_output(command, env=side, cwd=root)) for side in sides)
        yield Row(f"{name} at {LONG:,} steps (peer: the last release)", ours, peer, "ms", at_least=3, speedup=True)


PARTS = {part.__name__: part for part in (replaying, conversation, long_conversation, growth, analysis)}


def main(names: list[str]) -> int:
    with tempfile.TemporaryDirectory() as root:
        rows = (row for name in names or PARTS for row in PARTS[name](Path(root)))
        return 0 if print_table("Workflows", rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
