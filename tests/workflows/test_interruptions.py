import asyncio
import contextlib
import json
import signal
import sys
import threading
import warnings

import pydantic
import pytest

import gitstate
from gitstate import step, workflow
from support.git import git

note = step(name="note")(lambda ctx, text: ctx.append("outputs/notes", text))


def test_finally_around_a_wait_runs_its_step_only_after_the_answer(store):
    @workflow
    def tidy(flow):
        try:
            flow.wait("go")
        finally:
            flow.run(note, "tidied")

    run = tidy.start(store, "r")
    assert (run.status(), run.head().get("outputs")) == ("waiting", {})
    run.send("go", 1)
    assert tidy.resume(store, "r").head().get("outputs/notes") == ["tidied"]


@pytest.mark.parametrize("then", [lambda flow: None, lambda flow: flow.run(note, "x"), lambda flow: 1 / 0])
def test_a_workflow_cannot_swallow_a_wait(store, then):
    @workflow
    def greedy(flow):
        try:
            flow.wait("go")
        except BaseException:
            then(flow)

    run = greedy.start(store, "r")
    assert (run.status(), run.head().step.kind) == ("waiting", "wait")


def test_a_wait_inside_a_task_group_waits(store):
    @workflow
    async def grouped(flow):
        async with asyncio.TaskGroup() as group:
            group.create_task(flow.wait("go"))

    assert grouped.start(store, "r").status() == "waiting"


def test_a_workflow_that_cancels_its_own_step_is_told_why_not(store):
    @step
    async def slow(ctx):
        await asyncio.sleep(60)

    @workflow
    async def impatient(flow):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(flow.run(slow), 0.05)
        await flow.run(note, "late")

    with pytest.raises(gitstate.InvalidArgument, match="timeout="):
        impatient.start(store, "r")


def test_a_step_that_exits_is_kept_as_a_failure_and_tried_again(store):
    leave = step(name="leave", retries=3)(lambda ctx: ctx.deps and sys.exit(ctx.deps.pop()))
    flow = workflow(name="w")(lambda flow: flow.parallel([leave], on_error="collect"))
    with pytest.raises(SystemExit):
        flow.start(store, "r", deps=[3])
    run = store.open("r")
    assert (run.status(), run.head("main.1.1").step.error["type"]) == ("failed", "SystemExit")
    assert flow.resume(store, "r").head("main.1.1").step.kind == "step"


def test_a_steps_stray_cancellation_is_its_failure(store):
    @step
    async def stray(ctx):
        task = asyncio.ensure_future(asyncio.sleep(60))
        task.cancel()
        await task

    with pytest.raises(gitstate.StepFailed, match="CancelledError"):
        workflow(name="w")(lambda flow: flow.run(stray)).start(store, "r")
    assert store.open("r").head().step.kind == "failure"


def test_ctrl_c_starts_no_further_branch(store):
    ran = []

    @step
    def interrupted(ctx, number):
        ran.append(number)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workflow(name="w")(lambda flow: flow.parallel(map(interrupted.bind, range(3)), limit=1)).start(store, "r")
    assert (ran, store.open("r").status()) == ([0], "failed")


def test_after_ctrl_c_a_thread_left_behind_makes_no_call_and_no_commit(store):
    paid, threads, released = [], [], threading.Event()

    @step
    def slow(ctx):
        threads.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(20)
        ctx.call("pay", paid.append, 1, effect=True)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            workflow(name="w")(lambda flow: flow.parallel([slow])).start(store, "r")
    finally:
        signal.signal(signal.SIGINT, handler)
    released.set()
    threads[0].join(20)
    assert (paid, list(store.open("r").branches())) == ([], ["main"])


def test_a_listener_that_raises_is_logged_once_and_changes_nothing(store, caplog):
    pay = step(name="pay")(lambda ctx: ctx.call("pay", int, effect=True))
    flow = workflow(name="w")(lambda flow: flow.run(pay))
    assert flow.start(store, "r", on_event=lambda event: 1 / 0).status() == "done"
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
    with pytest.raises(gitstate.InvalidArgument, match="on_event="):
        flow.start(store, "other", on_event=asyncio.sleep)
    assert store.list() == ["r"]


def test_a_budget_warning_made_an_error_is_no_failure_to_catch(store):
    @workflow(budget=10)
    def careless(flow):
        with contextlib.suppress(Exception):
            flow.run(note, "long enough")

    with warnings.catch_warnings(action="error"), pytest.raises(gitstate.StateBudgetWarning):
        careless.start(store, "r")
    assert careless.resume(store, "r").status() == "done"


class Order(pydantic.BaseModel):
    count: int


class Described(Exception):
    def __init__(self):
        self.source = sys.stderr

    def __str__(self):
        return f"from a {type(self.source).__name__}"


def throw(error):
    raise error


@pytest.mark.parametrize("in_tool", [False, True])
@pytest.mark.parametrize(
    ("fail", "kind", "detail"),
    [
        (lambda: Order(count="{many}"), pydantic.ValidationError, lambda e: [(x["loc"], x["msg"]) for x in e.errors()]),
        (
            lambda: throw(ExceptionGroup("both", [KeyError("a"), OSError()])),
            ExceptionGroup,
            lambda e: repr(e.exceptions),
        ),
        (lambda: open("/no/such/file"), FileNotFoundError, lambda e: [e.errno, e.filename]),  # noqa: SIM115
        (lambda: b"\xff".decode(), UnicodeDecodeError, lambda e: None),
        (lambda: json.loads("{"), json.JSONDecodeError, lambda e: e.pos),
        (lambda: {}[1, 2], KeyError, lambda e: None),
        (lambda: throw(Described()), Described, lambda e: None),
        (lambda: throw(ValueError("long " * 9000)), ValueError, lambda e: None),
        (lambda: throw(ValueError("at https://me:hunter2@example.com/")), ValueError, lambda e: None),
    ],
)
def test_a_caught_error_has_the_same_class_and_text_on_resume(store, fail, kind, detail, in_tool):
    def caught(work):
        try:
            work()
        except kind as error:
            return [str(error), detail(error)]

    @workflow
    def forgiving(flow):
        if in_tool:
            flow.run(step(name="s")(lambda ctx: caught(lambda: ctx.call("tool", fail))))
        else:
            flow.run(note, caught(lambda: flow.run(step(name="s")(lambda ctx: fail()))))

    forgiving.start(store, "r")
    assert (forgiving.resume(store, "r").status(), forgiving.replay(store, "r").steps) == ("done", 1)


@pytest.mark.parametrize("parallel", [False, True])
def test_a_commit_from_outside_during_a_step_loses_neither_side(store, tmp_path, parallel):
    asked = []

    def edit_with_git():
        asked.append(1)
        git(tmp_path, "clone", "--quiet", store.open("r").path, "work")
        (tmp_path / "work/state/goal.txt").write_text("edited")
        git(tmp_path / "work", "-c", "user.name=n", "-c", "user.email=n@example.com", "commit", "-qam", "Edit")
        git(tmp_path / "work", "push", "--quiet", "origin", "main")

    slow = step(name="slow")(lambda ctx: ctx.set("outputs/x", ctx.call("tool", edit_with_git)))
    flow = workflow(name="w")(lambda flow: flow.parallel([slow]) if parallel else flow.run(slow))
    with pytest.raises(gitstate.StaleSnapshot):
        flow.start(store, "r")
    head = flow.resume(store, "r").head()
    assert (head.get("goal"), head.get("outputs"), asked) == ("edited", {"x": None}, [1])
    assert flow.replay(store, "r").steps == 1
    assert flow.fork(store, "r", at="Edit", branch="without").head("without").get("goal") == ""
