import asyncio
import collections
import subprocess
import sys

import pydantic
import pytest

import gitstate
from gitstate import step, workflow


class Crash(BaseException):
    """Ends the runner as a kill would: with nothing recorded about it."""


note = step(name="note")(lambda ctx, text: ctx.append("outputs/notes", text))

KILLED = """
import os, signal, sys
import gitstate

folder, mode, last = sys.argv[1], sys.argv[2], int(sys.argv[3])

def mark(text):
    with open(folder + "/ran", "a") as file:
        file.write(text + "\\n")
    return text

def point(number):
    if number == last:
        os.kill(os.getpid(), signal.SIGKILL)

@gitstate.step
def two_calls(ctx, n):
    point(3 * n)
    first = ctx.call("first", mark, f"first {n}")
    point(3 * n + 1)
    second = ctx.call("second", mark, f"second {n}")
    point(3 * n + 2)
    ctx.append("outputs/all", [first, second])

@gitstate.workflow(rules={"outputs/all": "append"})
def flow(flow):
    flow.run(two_calls, 0)
    flow.parallel([two_calls.bind(1), two_calls.bind(2)], limit=1)
    point(9)
    flow.run(two_calls, 4)

getattr(flow, mode)(gitstate.Store(folder + "/runs"), "r")
"""


def test_after_kill_9_no_finished_step_and_no_answered_call_runs_again(store, tmp_path):
    def launch(mode, last):
        return subprocess.run([sys.executable, "-c", KILLED, tmp_path, mode, str(last)]).returncode

    assert launch("start", 0) == -9
    for last in (1, 2, 4, 6, 8, 9, 13):
        assert store.open("r").status() == "failed"
        assert launch("resume", last) == -9
    assert launch("resume", -1) == 0
    expected = [[f"first {n}", f"second {n}"] for n in (0, 1, 2, 4)]
    assert store.open("r").head().get("outputs/all") == expected
    assert (tmp_path / "ran").read_text().splitlines() == [call for pair in expected for call in pair]


def test_a_call_then_a_wait_looped_three_times_makes_three_calls(store):
    made = []
    ask = step(name="ask")(lambda ctx: ctx.call("tool", made.append, 1))

    @workflow
    def chat(flow):
        for turn in range(3):
            assert len(flow.get("outputs/notes", [])) == turn
            flow.run(ask)
            flow.run(note, flow.wait("reply", ask={"turn": turn}))

    run = chat.start(store, "r")
    for turn in range(3):
        assert (run.status(), run.waits()) == ("waiting", [gitstate.Wait("reply", {"turn": turn})])
        assert chat.resume(store, "r").status() == "waiting"
        run.send("reply", f"answer {turn}", request_id=str(turn))
        run.send("reply", f"answer {turn}", request_id=str(turn))
        chat.resume(store, "r")
    assert (run.status(), len(made)) == ("done", 3)
    assert run.head().get("outputs/notes") == ["answer 0", "answer 1", "answer 2"]


def test_the_same_fan_out_in_a_second_turn_runs_again(store):
    counter = iter(range(9))
    draw = step(name="draw")(lambda ctx: ctx.append("outputs/all", ctx.call("next", lambda: next(counter))))

    @workflow(rules={"outputs/all": "append"})
    def turns(flow):
        for _ in range(2):
            flow.parallel([draw, draw], limit=1)
            flow.wait("go")

    turns.start(store, "r").send("go", None)
    assert turns.resume(store, "r").head().get("outputs/all") == [0, 1, 2, 3]


def test_an_answer_that_does_not_fit_makes_room_for_the_next(store):
    asking = workflow(name="w")(lambda flow: flow.wait("n", into="outputs/n", returns=int))
    run = asking.start(store, "r")
    run.send("n", "many")
    with pytest.raises(gitstate.InvalidState):
        asking.resume(store, "r")
    assert asking.resume(store, "r").status() == "waiting"
    run.send("n", 3)
    assert asking.resume(store, "r").head().get("outputs/n") == 3


class Refused(Exception):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


def test_a_caught_failure_replays_as_that_failure(store):
    tries, caught = [], []

    @step
    def risky(ctx):
        tries.append(1)
        raise Refused(503)

    @step
    def fallback(ctx):
        if len(caught) == 1:
            raise Crash

    @workflow
    def careful(flow):
        try:
            flow.run(risky)
        except Refused as error:
            caught.append((str(error), error.status))
            flow.run(fallback)

    with pytest.raises(Crash):
        careful.start(store, "r")
    careful.resume(store, "r")
    careful.replay(store, "r")
    assert (len(tries), caught) == (1, [("status 503", 503)] * 3)


def test_a_failed_step_runs_again_with_its_answers_but_not_its_errors(store):
    made = collections.Counter()

    def tool(name):
        made[name] += 1
        if name == "down" and made[name] == 1:
            raise ConnectionError(name)

    calls = step(name="calls")(lambda ctx: [ctx.call("tool", tool, name) for name in ("up", "down")])
    once = workflow(name="w")(lambda flow: flow.run(calls))
    with pytest.raises(ConnectionError):
        once.start(store, "r")
    assert (once.resume(store, "r").status(), made) == ("done", {"up": 1, "down": 2})


def test_fresh_asks_again_where_the_recorded_answer_is_what_fails(store):
    answers = iter(["nonsense", "7"])
    once = workflow(name="w")(
        lambda flow: flow.run(step(name="s")(lambda ctx: int(ctx.call("ask", lambda: next(answers)))))
    )
    for attempt in (once.start, once.resume):
        with pytest.raises(ValueError, match="nonsense"):
            attempt(store, "r")
    assert once.resume(store, "r", fresh=True).head().step.returned == 7


@pytest.mark.parametrize("interruption", [Crash, TimeoutError])
def test_an_effect_with_an_unknown_outcome_stops_the_run(store, interruption):
    keys = []

    def pay(key):
        keys.append(key)
        if len(keys) == 1:
            raise interruption

    @workflow
    def paying(flow):
        flow.run(step(name="pay")(lambda ctx: ctx.call("pay", pay, ctx.key("pay"), effect=True)))

    with pytest.raises(interruption):
        paying.start(store, "r")
    with pytest.raises(gitstate.EffectBlocked, match="outcome is unknown"):
        paying.resume(store, "r")
    assert len(keys) == 1
    assert paying.resume(store, "r", allow_effects=True).status() == "done"
    assert keys == [keys[0]] * 2
    paying.start(store, "other")
    assert keys[2] != keys[0]


def test_a_retry_does_not_repeat_an_effect_with_another_request(store):
    paid = []

    @step(retries=1)
    def pay(ctx):
        ctx.call("pay", paid.append, ctx.random(), effect=True)
        raise RuntimeError

    with pytest.raises(gitstate.EffectBlocked, match="another request"):
        workflow(name="w")(lambda flow: flow.run(pay)).start(store, "r")
    assert len(paid) == 1


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (lambda flow: flow.run(note, "b"), '-text: "a"\n\\+text: "b"'),
        (lambda flow: flow.run(step(name="other")(lambda ctx: None)), "now runs 'other'"),
        (lambda flow: None, "now ends before it"),
    ],
)
def test_another_step_diverges_and_leaves_the_run_waiting(store, changed, complaint):
    run = workflow(name="w")(lambda flow: [flow.run(note, "a"), flow.wait("go")]).start(store, "r")
    before = run.branches()
    with pytest.raises(gitstate.ReplayDivergence, match=complaint):
        workflow(name="w", rules={"x": "sum"})(changed).resume(store, "r")
    assert (run.status(), run.branches()) == ("waiting", before)


def test_changed_code_does_not_strand_a_waiting_run(store):
    workflow(name="w")(lambda flow: [flow.run(note, "a"), flow.wait("go")]).start(store, "r").send("go", 1)
    rewritten = step(name="note")(lambda ctx, text: 1 / 0)
    assert (
        workflow(name="w")(lambda flow: [flow.run(rewritten, text="a"), flow.wait("go")]).resume(store, "r").status()
        == "done"
    )


def test_a_newer_schema_needs_a_migration(store):
    class Old(pydantic.BaseModel):
        name: str

    class New(pydantic.BaseModel):
        first: str
        last: str

    def migrate(state):
        first, last = state.pop("name").split()
        return {**state, "first": first, "last": last}

    def greet(flow):
        first = flow.get("first")
        flow.wait("go")
        flow.run(note, first)

    run = workflow(name="greet", schema=Old)(lambda flow: flow.wait("go")).start(store, "r", {"name": "given family"})
    run.send("go", 1)
    with pytest.raises(gitstate.InvalidState, match=r"another schema.*'first'.*migrate="):
        workflow(schema=New)(greet).resume(store, "r")
    assert run.status() == "waiting"
    workflow(schema=New, migrate=migrate)(greet).resume(store, "r")
    assert [snapshot.step.name for snapshot in run.log()] == ["note", "go", "migrate", "go", "start"]
    assert (run.head().get("last"), run.head().get("outputs/notes")) == ("family", ["given"])


def test_a_mistyped_run_is_not_found_and_not_created(store):
    empty = workflow(name="w")(lambda flow: None)
    empty.start(store, "ticket-41")
    with pytest.raises(gitstate.RunNotFound, match="Did you mean 'ticket-41'"):
        empty.resume(store, "ticket-14")
    assert store.list() == ["ticket-41"]


def test_gathered_calls_get_their_own_answers_when_the_order_is_reversed(store):
    @step
    async def gather(ctx):
        async def one(n):
            await asyncio.sleep(ctx.deps[n])
            return await ctx.acall("square", lambda n: n * n, n)

        ctx.set("outputs/squares", await asyncio.gather(*map(one, range(3))))

    squares = workflow(name="w")(lambda flow: flow.run(gather))
    assert squares.start(store, "r", deps=[0, 0.01, 0.02]).head().get("outputs/squares") == [0, 1, 4]
    assert squares.replay(store, "r", deps=[0.02, 0.01, 0]) == gitstate.Replay(steps=1, calls=3)
