"""Replays of steps whose calls overlap or are given up, and what replays and forks cannot vouch for."""

import asyncio
import concurrent.futures
import contextlib
import socket
import threading
import time

import anyio
import pytest

import gitstate
from gitstate import step, workflow
from gitstate._store.run import Run
from support.cli import cli
from support.model import Answer


def only(function):
    made = step(name="work")(function)
    return workflow(name="w")(lambda flow: flow.run(made))


async def in_reverse(ctx):
    gates = [asyncio.Event() for _ in range(4)]
    gates[-1].set()

    async def search(n):
        await gates[n].wait()
        return n

    for finished in asyncio.as_completed([asyncio.ensure_future(ctx.acall("search", search, n)) for n in range(4)]):
        ctx.append("outputs/found", n := await finished)
        gates[n - 1].set()


def in_reverse_on_threads(ctx):
    gates = [threading.Event() for _ in range(4)]
    began = threading.Barrier(4, gates[-1].set)

    def search(n):
        began.wait(60)
        assert gates[n].wait(60)
        return n

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for finished in concurrent.futures.as_completed([pool.submit(ctx.call, "search", search, n) for n in range(4)]):
            ctx.append("outputs/found", n := finished.result())
            gates[n - 1].set()


@pytest.mark.parametrize("function", [in_reverse, in_reverse_on_threads])
def test_calls_replay_in_the_order_that_they_finished(store, function):
    assert only(function).start(store, "r").head().get("outputs/found") == [3, 2, 1, 0]
    assert only(function).replay(store, "r") == gitstate.Replay(1, 4)

    async def changed(ctx):
        ctx.set("outputs/found", [await ctx.acall("search", lambda n: n, n) for n in range(4)])

    if function is in_reverse:
        with pytest.raises(gitstate.ReplayDivergence, match="another state"):
            only(changed).replay(store, "r")


@pytest.mark.parametrize("client", ["llm", "http"])
def test_a_race_between_model_calls_replays(store, model, client):
    over = threading.Event()
    model.respond = lambda body: (body["messages"][0]["content"] == "slow" and over.wait(60) and "late") or "early"

    async def race(ctx):
        async def ask(text):
            if client == "llm":
                await ctx.allm(text)
            else:
                body = {"model": "m", "messages": [{"role": "user", "content": text}]}
                await ctx.ahttp_client().post(f"{model.url}/chat/completions", json=body)
            return text

        tasks = [asyncio.ensure_future(ask(text)) for text in ("slow", "fast")]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return sorted(task.result() for task in done)

    try:
        assert only(race).start(store, "r").head().step.returned == ["fast"]
    finally:
        over.set()
    assert only(race).replay(store, "r") == gitstate.Replay(1, 2)


@pytest.mark.parametrize("effect", [False, True])
def test_a_step_that_times_its_own_call_out_replays(store, effect):
    async def impatient(ctx):
        try:
            return await asyncio.wait_for(
                ctx.acall("slow", lambda: asyncio.sleep(ctx.deps, "in time"), effect=effect), 0.2
            )
        except TimeoutError:
            return "gave up"

    assert only(impatient).start(store, "r", deps=600).head().step.returned == "gave up"
    assert only(impatient).replay(store, "r").calls == 1
    if not effect:
        assert only(impatient).fork(store, "r", at="work", branch="f", deps=0).head("f").step.returned == "in time"


def test_a_step_that_gives_up_on_a_stalled_stream_replays(store, model):
    model.script(Answer("One two", hold=threading.Event()))

    async def impatient(ctx):
        pieces, stream = [], ctx.astream("Count")
        with contextlib.suppress(TimeoutError):
            while True:
                pieces.append(await asyncio.wait_for(anext(stream), 0.2 if len(pieces) == 2 else 60))
        return pieces

    assert only(impatient).start(store, "r").head().step.returned == ["One ", "two"]
    assert only(impatient).replay(store, "r").calls == 1


@pytest.mark.parametrize("how", ["directly", "in a thread", "in an older pool", "in a task", "in a tool"])
def test_a_replay_warns_of_a_step_that_connects(store, assert_replays, how):
    def connect():
        socket.create_connection(server.getsockname()).close()

    async def in_task():
        (await asyncio.open_connection(*server.getsockname()))[1].close()

    def work(ctx):
        if how == "in a thread":
            (thread := threading.Thread(target=connect)).start()
            thread.join()
        elif how == "in an older pool":
            pool.submit(connect).result()
        elif how == "in a tool":
            ctx.call("connect", connect)
        return in_task() if how == "in a task" else connect() if how == "directly" else None

    with socket.create_server(("127.0.0.1", 0)) as server, concurrent.futures.ThreadPoolExecutor(1) as pool:
        run = only(work).start(store, "r")
        if how == "in a tool":
            assert_replays(only(work), run)
            return
        with pytest.warns(gitstate.WorkflowWarning, match=f"'work' connected to 127.0.0.1:{server.getsockname()[1]}"):
            assert_replays(only(work), run)


def coding(world, **options):
    write = step(name="write")(
        lambda ctx: ctx.call("write_file", lambda code: world.update(code=code), ctx.get("goal"))
    )
    test = step(name="test")(
        lambda ctx: [ctx.now() and ctx.call("run_tests", lambda: world["code"] == "good", **options)]
    )
    return workflow(name="w")(lambda flow: [flow.run(write), flow.wait("go", ask=flow.get("goal")), flow.run(test)])


def test_a_fork_names_a_result_that_it_reused_after_another_tool_ran_differently(store):
    flow = coding({})
    run = flow.start(store, "r", {"goal": "good"})
    run.send("go", 1)
    flow.resume(store, "r")
    flow.fork(store, "r", at="write", branch="same")
    assert [call.reused for branch in ("main", "same") for call in run.head(branch).calls()] == [False] * 2 + [True] * 2
    flow.fork(store, "r", at="write", branch="broken", set={"goal": "bad"}).send("go", 1, branch="broken")
    with pytest.warns(gitstate.WorkflowWarning, match="result of 'run_tests', although 'write_file'") as warned:
        flow.resume(store, "r", branch="broken")
    assert len(warned) == 1
    assert "run_tests may be stale" in cli(store, "log", "r@broken").out


@pytest.mark.parametrize("in_lanes", [False, True])
def test_a_fork_names_a_result_that_it_reused_after_skipping_a_tool(store, in_lanes):
    write = step(name="write")(lambda ctx, n: ctx.get("goal") and ctx.call("write_file", str, n))
    test = step(name="test")(lambda ctx, n: ctx.call("run_tests", str, n))
    both = workflow(name="both")(lambda flow, n: [flow.run(write, n), flow.run(test, n)])
    flow = workflow(name="w")(
        lambda flow: [flow.run(item, 0), flow.parallel([both.bind(1), both.bind(2)]) if in_lanes else flow.run(both, 1)]
    )
    flow.start(store, "r", {"goal": "write"})
    flow.fork(store, "r", at="item", branch="same")
    with pytest.warns(gitstate.WorkflowWarning, match="result of 'run_tests', although 'write_file'"):
        flow.fork(store, "r", at="item", branch="skips", set={"goal": ""})


def test_reuse_false_runs_in_a_fork_but_not_in_a_replay(store):
    flow = coding(world := {}, reuse=False)
    run = flow.start(store, "r", {"goal": "good"})
    flow.fork(store, "r", at="write", branch="broken", set={"goal": "bad"})
    for branch, passes in [("main", True), ("broken", False)]:
        world["code"] = run.head(branch).get("goal")
        run.send("go", 1, branch=branch)
        assert flow.resume(store, "r", branch=branch).head(branch).step.returned == [passes]
    assert flow.fork(store, "r", at="test", branch="again").head("again").step.returned == [False]
    assert flow.replay(store, "r").calls == 3


def test_reuse_still_reaches_a_function_that_takes_it(store):
    flow = only(lambda ctx: ctx.call("open", lambda reuse=True: reuse, reuse=False))
    assert flow.start(store, "r").head().step.returned is False


item = step(name="item")(lambda ctx, n: ctx.set(f"outputs/{n}", n))
lane = workflow(name="lane")(lambda flow, n: [flow.run(item, n), flow.run(item, n + 10)])
wide = workflow(name="wide")(lambda flow: [flow.run(item, 0), flow.parallel(lane.bind(n) for n in range(1, 4))])


def test_a_fork_that_cannot_begin_leaves_its_name_free(store, monkeypatch):
    run = wide.start(store, "r")
    before, at, branch = run.branches(), run.head("main.2.2"), Run.branch
    other_lane = workflow(name="lane")(lambda flow, n: flow.run(item, -n))
    for wrong in [
        lambda flow: flow.run(item, 7),
        lambda flow: flow.get("absent"),
        lambda flow, needed: None,
        lambda flow: [flow.run(item, 0), flow.parallel(other_lane.bind(n) for n in range(1, 4))],
    ]:
        with pytest.raises(gitstate.GitStateError):
            workflow(name="wide")(wrong).fork(store, "r", at=at, branch="f")

    def interrupted(*arguments):
        branch(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "branch", interrupted)
        wide.fork(store, "r", at=at, branch="f")
    assert run.branches() == before
    run.branch("f.2.1", "main.2.1")  # as a kill in the middle of the write leaves it
    assert wide.fork(store, "r", at=at, branch="f").head("f").state_id == run.head().state_id


@pytest.mark.parametrize("how", ["anyio", "twice"])
def test_a_cancelled_astart_returns_without_its_lease(store, how):
    began, cancelled = threading.Event(), threading.Event()
    flow = only(lambda ctx: [began.set(), cancelled.wait(60), time.sleep(0.05)])

    async def scoped(scope):
        with scope:
            await flow.astart(store, "r")

    async def main():
        scope = anyio.CancelScope()
        task = asyncio.ensure_future(scoped(scope))
        await asyncio.to_thread(began.wait, 60)
        for _ in range(2):
            (scope if how == "anyio" else task).cancel()
            await asyncio.sleep(0.01)
        cancelled.set()
        await asyncio.wait([task])
        return store.open("r").status()

    assert asyncio.run(main()) == "failed"
