"""The workflow and the steps behind version-1.bundle, a run that uses every feature of format version 1.

The bundle is never recorded again, and this code changes only in ways that keep it replaying.
"""

import pydantic

import gitstate


class State(pydantic.BaseModel):
    goal: str
    turns: int = 0


def longest(base, values):
    return max(values, key=len)


FUNCTIONS = {"longest": longest}

VALUES = {
    "z": 1,
    "a": [1, 1.0, True, None, -0.0, float("inf"), float("nan"), 2**70, 2**2000],
    "text": "line one\r\nline two\n",
    "nul": "a\0b",
    "surrogates": "\ud83d" + "\ude00",
    "bytes": b"\x00\xff",
    "empty": {"object": {}, "list": [], "text": ""},
    "like a tag": {"$bytes": "AA=="},
    "keys": dict.fromkeys(
        ["", ".git", "goal", "goal.txt", "Case", "case", "CON", "a/b~", "é目", "\ud800", "k" * 300], 0
    ),
    "long list": [f"item {n} " * 40 for n in range(1500)],
    "large items": ["x" * 9000, {"inner": ["y" * 9000]}, "small"],
    "wide": {f"key {n}": "v" * (9000 if n == 7 else n % 50) for n in range(1000, 0, -1)},
}


@gitstate.step(writes=["outputs/values"])
def keep_values(ctx):
    ctx.set("outputs/values", VALUES)


@gitstate.step(reads=["goal"])
def ask(ctx):
    ctx.set("outputs/answer", ctx.llm(" ".join(f"Fact {n}." for n in range(3000)) + ctx.get("goal")).text)
    ctx.set("outputs/streamed", "".join(ctx.stream("Say it slowly", temperature=None)))
    ctx.set("variables/recorded", [ctx.now(), ctx.random(), ctx.uuid()])
    try:
        ctx.call("divide", divmod, 1, 0)
    except ZeroDivisionError:
        ctx.decide("divide", False, why="it failed")
    ctx.decide("divide", None, why="superseded")
    return {"asked": True}


@gitstate.step
def contribute(ctx, n):
    ctx.set("turns", ctx.get("turns") + 1)
    for rule in ("append", "union"):
        ctx.append(f"outputs/{rule}", n % 2)
    ctx.append("outputs/by_key", {"id": n})
    for rule in ("max", "min", "first", "last"):
        ctx.set(f"outputs/{rule}", n)
    ctx.set("outputs/agree", "same")
    ctx.set("outputs/longest", "x" * n)


@gitstate.step
def fail(ctx):
    raise KeyError("planned")


@gitstate.step
def pay(ctx):
    ctx.set("outputs/receipt", ctx.call("pay", lambda key: "paid", ctx.key("pay"), effect=True))


@gitstate.step(creative=True)
async def write(ctx):
    ctx.set("outputs/poem", (await ctx.allm(f"A poem, {ctx.get('variables/style', 'plain')}", temperature=0.9)).text)


@gitstate.step(reads_creative=True)
def publish(ctx):
    return ctx.get("outputs/poem")


@gitstate.workflow
def inner(flow, n):
    flow.run(contribute, n)
    flow.parallel([contribute.bind(n + 1), contribute.bind(n + 2)])


RULES = {f"outputs/{rule}": rule for rule in ("append", "union", "max", "min", "first", "last", "agree", "longest")}


@gitstate.workflow(rules={**RULES, "outputs/by_key": "by_key:id", "turns": "sum"}, schema=State, budget=None)
def everything(flow):
    flow.run(ask)
    flow.parallel([contribute.bind(1), inner.bind(2), fail], on_error="collect")
    try:
        flow.run(fail)
    except KeyError:
        flow.wait("approval", ask={"amount": 5}, into="variables/approved")
    flow.run(pay)
    flow.run(write)
    flow.run(publish)
    flow.run(keep_values)
    flow.wait("more")
