"""A support desk whose model never words anything the same way twice."""

import itertools
import threading

import gitstate

sent = []
numbers = itertools.count()


class Desk:
    """A model's `respond`. `bad` lists, by topic, whether each next answer is the wrong one; after that none is."""

    def __init__(self, **bad):
        self.bad = {topic: iter(answers) for topic, answers in bad.items()}
        self._lock = threading.Lock()

    def __call__(self, body):
        topic, _, rest = body["messages"][-1]["content"].partition(":")
        with self._lock:
            is_bad = next(self.bad.get(topic, iter(())), False)
        if topic == "classify":
            return "complaint" if is_bad else "refund"
        slip = " and it is overdue" if is_bad or "overdue" in rest else ""
        return f"Here is the {topic} that you asked me for, take {next(numbers)}{slip}."


@gitstate.step
def summarise(ctx):
    ctx.set("variables/summary", ctx.llm(f"summarise: {ctx.get('goal')}").text)


@gitstate.step
def classify(ctx):
    ctx.set("variables/kind", ctx.llm(f"classify: {ctx.get('variables/summary')}").text)


@gitstate.step
def look_up(ctx):
    ctx.set("variables/paid", ctx.call("orders", (ctx.deps or {}).get("orders", lambda: 40)))


@gitstate.step
def draft(ctx):
    ctx.set("outputs/reply", ctx.llm(f"draft: {ctx.get('variables/kind')} {ctx.get('variables/summary')}").text)


@gitstate.step
def settle(ctx):
    ctx.set("outputs/refund", ctx.get("variables/paid") if ctx.get("variables/kind") == "refund" else 0)


@gitstate.step
def send(ctx):
    ctx.set(
        "outputs/sent", ctx.call("mail", lambda text: sent.append(text) or "ok", ctx.get("outputs/reply"), effect=True)
    )


@gitstate.workflow
def desk(flow):
    for step in (summarise, classify, look_up, draft, settle, send):
        flow.run(step)


def is_refunded(snapshot):
    return snapshot.get("outputs/refund") == 40
