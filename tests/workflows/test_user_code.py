import asyncio
import functools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitstate
from gitstate import step, workflow
from support.cli import cli
from support.git import git


def single(body, **options):
    return workflow(name="w")(lambda flow: flow.run(step(name="s", **options)(body)))


def test_steps_and_tools_cannot_change_their_callers_values(store):
    @step(retries=1)
    def greedy(ctx, items):
        items.append("step")
        ctx.call("tool", list.append, items, "tool")
        if ctx.deps:
            raise ctx.deps.pop()
        return items

    @workflow
    def inner(flow, items):
        items.append("inner")
        return flow.run(greedy, items)

    @workflow
    def outer(flow):
        items = []
        assert flow.run(greedy, items) == ["step"]
        assert flow.parallel([inner.bind(items)] * 2) == [["inner", "step"]] * 2
        assert items == []

    outer.start(store, "r", deps=[OSError()])
    assert (outer.resume(store, "r").status(), outer.replay(store, "r").steps) == ("done", 3)


def test_calls_from_a_steps_own_threads_replay(store, model):
    def threaded(ctx):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda n: [ctx.call("square", pow, n, 2), ctx.llm(f"{n}").text], range(12)))

    run = single(threaded).start(store, "r")
    assert [square for square, _ in run.head().step.returned] == [n * n for n in range(12)]
    assert (single(threaded).replay(store, "r").calls, len(model.requests)) == (24, 12)


def test_a_tool_may_make_calls_but_not_write(store, model):
    nested = single(lambda ctx: ctx.call("agent", lambda: ctx.llm("Hello").text))
    assert [call["name"] for call in nested.start(store, "r").head().step.calls] == ["agent", "llm"]
    assert nested.replay(store, "r").steps == 1
    with pytest.raises(gitstate.PolicyViolation, match="inside the call 'save'"):
        single(lambda ctx: ctx.call("save", lambda: ctx.set("outputs/x", 1))).start(store, "writes")


def edit(name, function, effect=None, returns=None):
    return [name, function, effect, returns]


@pytest.mark.parametrize("option", [{"effect": "blur"}, {"effect": True}, {"returns": "json"}, {"returns": list}])
def test_an_option_that_the_tool_may_have_wanted_is_refused(store, option):
    with pytest.raises(gitstate.InvalidArgument, match="would not reach the function"):
        single(lambda ctx: ctx.call("edit", edit, 1, 2, **option)).start(store, "r")


def test_a_tools_own_keywords_reach_it(store):
    blur = functools.partial(edit, effect="blur")
    run = single(lambda ctx: ctx.call("edit", blur, name=1, function=2, effect=True)).start(store, "r")
    assert run.head().step.returned == [1, 2, "blur", None]
    with pytest.raises(gitstate.InvalidArgument, match="acall"):
        single(lambda ctx: ctx.call("nap", lambda: asyncio.sleep(0))).start(store, "async")


def add(amount, ctx, number):
    return amount + number


class Agent:
    borrowed = step(functools.partial(add, 1))

    def __init__(self, amount):
        self.amount = amount

    @step
    def method(self, ctx, number):
        return self.amount + number

    async def __call__(self, ctx, number):
        return self.amount + number

    @workflow
    def main(self, flow):
        flow.parallel(item.bind(100) for item in (self.method, self.borrowed, step(self), step(self.__call__)))


class Pipeline:
    async def __call__(self, flow):
        await flow.run(Agent(5).main)


def test_methods_partials_and_callable_objects_are_steps_and_workflows(store):
    run = workflow(Pipeline()).start(store, "r")
    steps = [run.head(f"main.1.{number}").step for number in (1, 2, 3, 4)]
    assert [(s.name, s.returned) for s in steps] == [("method", 105), ("add", 101), ("Agent", 105), ("__call__", 105)]
    assert all(s.code for s in steps)


def test_a_branch_cannot_take_a_parallel_branchs_name_unnoticed(store):
    nothing = step(name="nothing")(lambda ctx: None)
    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.parallel([nothing])])
    run = flow.start(store, "r")
    with pytest.raises(gitstate.InvalidArgument, match="kept for a parallel branch"):
        flow.fork(store, "r", at="go", branch="main.2.1")
    for name in ("alt.2.1", "main.2.1"):
        run.branch(name)
    with pytest.raises(gitstate.BranchExists, match=r"alt\.2\.1"):
        flow.fork(store, "r", at="go", branch="alt")
    run.send("go", 1)
    with pytest.raises(gitstate.BranchExists, match=r"main\.2\.1"):
        flow.resume(store, "r")
    assert flow.fork(store, "r", at="go", branch="v1.2.3").status("v1.2.3") == "waiting"


def test_redaction_covers_arguments_questions_answers_and_failures(tmp_path):
    echo = step(name="echo")(lambda ctx, text: ctx.decide(text, ctx.call(text, str, text), why=text) or text)
    fail = step(name="fail")(lambda ctx, text: {}[text])

    @workflow
    def chatty(flow):
        flow.parallel([echo.bind("pin-1"), fail.bind(text="pin-2")], on_error="collect")
        flow.wait("from pin-3", ask={"pin-4": "pin-5"}, into="variables/pin-6")

    with gitstate.Store(tmp_path, redact=[re.compile(r"pin-\d")]) as store:
        chatty.start(store, "r").send("from pin-3", "pin-7")
        run = chatty.resume(store, "r")
        assert (run.status(), chatty.replay(store, "r").steps) == ("done", 1)
    listing = git(run.path, "log", "--all", "--patch", "--text", "--format=full")
    assert "variables" in listing
    assert re.findall(r".*pin-\d.*", listing) == []


def test_a_store_takes_none_for_no_redaction(tmp_path):
    with gitstate.Store(tmp_path, redact=None) as store:
        assert store.create("r", {"a": "b"}).head().state == {"a": "b"}


FLOW = """
import gitstate

gitstate_functions = {"longest": lambda base, values: max(values, key=len)}

def gitstate_deps():
    yield {"prefix": "dear "}
    print("closed")

@gitstate.step
def greet(ctx, name):
    ctx.set("outputs/greeting", ctx.deps["prefix"] + name)

@gitstate.workflow(rules={"outputs/greeting": "longest"})
def greetings(flow):
    flow.parallel(greet.bind(name) for name in ("cat", "walrus", "dog"))
"""


def test_a_step_that_exits_with_0_fails_the_command(store, tmp_path):
    (file := tmp_path / "leaving.py").write_text(FLOW.replace("ctx.set(", "__import__('sys').exit(0); ("))
    assert "sys.exit(0)" in cli(store, "run", file, "--id", "r", "--goal", "greet", status=1).err


def test_text_from_other_steps_is_not_taken_for_the_creative_text_that_quotes_it(store):
    quote = step(name="quote", creative=True)(lambda ctx: f"A poem on {ctx.get('goal')}, at length")
    use = step(name="use")(lambda ctx, text: None)

    @workflow
    def quoting(flow):
        goal, poem = flow.get("goal"), flow.run(quote)
        flow.run(use, goal)
        flow.run(use, poem[2:])

    with pytest.raises(gitstate.PolicyViolation):
        quoting.start(store, "r", {"goal": "the history of green tea"})
    assert store.open("r").head().step.position == "3"


def test_a_flow_file_supplies_deps_and_merge_functions_to_every_command(store, tmp_path):
    file = tmp_path / "greetings.py"
    file.write_text(FLOW)
    for words in (
        ("run", file, "--id", "r", "--goal", "greet"),
        ("resume", "r", file),
        ("fork", "r", file, "--at", "greet#1", "--branch", "alt"),
        ("replay", "r", file),
        ("drift", file, "-n", "2"),
    ):
        assert cli(store, *words).out.endswith("closed\n")
    assert store.open("r").head("alt").get("outputs/greeting") == "dear walrus"
    for line in ("gitstate_deps = {}", "gitstate_functions = [len]"):
        file.write_text(FLOW + line)
        assert line.split()[0] in cli(store, "resume", "r", file, status=1).err
