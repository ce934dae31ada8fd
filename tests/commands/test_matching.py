"""Which record a call gets: concurrent conversations, generated ids, tools that finish in any order, inner calls."""

import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitstate
from support.commands import step_names
from support.model import Answer


def results(asking, *contents):
    calls = zip(asking["tool_calls"], contents, strict=True)
    return [{"role": "tool", "tool_call_id": call["id"], "content": json.dumps(content)} for call, content in calls]


def researcher(body):
    """Asks for one search on the topic, with the same call id in every conversation, and then reports."""
    topic, *rest = [message["content"] for message in body["messages"]]
    return f"{topic}: {rest[-1]}" if rest else Answer(tool_calls=[("search", {"q": topic})])


def research(client, topic, covered=True):
    """One conversation, a call at a time."""
    yield (asking := client.chat(topic))
    yield (found := client.tool("search", {"q": topic}, topic.upper()) if covered else topic.upper())
    assert client.chat(topic, asking, *results(asking, found))["content"] == f'{topic}: "{topic.upper()}"'
    yield


def interleave(client, order, **options):
    conversations = {topic: research(client, topic, **options) for topic in order}
    for topic in order:
        next(conversations[topic])


@pytest.mark.parametrize("covered", [True, False])
def test_the_order_of_concurrent_conversations_does_not_matter(recording, replaying, model, store, covered):
    model.respond = researcher
    for name, order in (("r", "aabbba"), ("other", "babaab")):
        with recording(name) as client:
            interleave(client, order, covered=covered)
        searches = [s.calls()[0] for s in store.open(name).log() if s.step.name == "search"]
        assert sorted((c.request["q"], c.response.strip('"')) for c in searches) == [("a", "A"), ("b", "B")]
    assert gitstate.compare(store.open("r"), store.open("other")).first is None
    for order in ("bbbaaa", "ababab"):
        with replaying(run_tools=[] if covered else ["search"]) as client:
            interleave(client, order, covered=covered)
        assert client.outcome.error is None
    assert len(model.requests) == 8


def test_many_conversations_at_once(recording, replaying, model, store):
    model.respond = researcher
    for execution in (recording, replaying):
        with execution() as client, ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda topic: list(research(client, topic)), "abcdefghijkl"))
        assert client.outcome.error is None
    assert sorted(step_names(store.open("r"))) == ["exit", *["model"] * 24, *["search"] * 12]


def test_a_changed_conversation_past_the_fork_point_may_come_first(recording, forking, model):
    with recording() as client:
        client.chat("Study the tides.")
        client.chat("Count the moons of Mars.")
    with forking("model#2") as client:
        client.chat("Count the moons of Mars, briefly.")
        client.chat("Study the tides.")
    assert (client.outcome.error, client.outcome.calls("made"), client.outcome.calls("kept")) == (None, 1, 1)


@pytest.mark.parametrize("order", list(itertools.permutations("ac")))
def test_tools_are_steps_in_the_order_that_the_model_asked(recording, model, store, order):
    model.script(Answer(tool_calls=[(name, {}) for name in "abc"]))
    with recording() as client:
        asking = client.chat("go")
        ids = {name: client.begin(name, {})["id"] for name in order}
        for name in order:
            client.route("/tools/end", id=ids[name], result=name)
        client.chat("go", asking, *results(asking, "a", "b", "c"))
    assert step_names(store.open("r")) == ["model", "a", "b", "c", "model", "exit"]
    assert client.outcome.uncovered == ["b"]


def test_randomised_fields_and_generated_ids_are_disregarded(recording, replaying, forking, model, store):
    def work(client, ending="Summarise."):
        file = f"/notes/{uuid.uuid4()}.md"
        random = {"prompt_cache_key": uuid.uuid4().hex, "user": str(id(client)), "metadata": {"at": file}}
        asking = client.chat(f"Read {file}", **random)
        assert json.loads(asking["tool_calls"][0]["function"]["arguments"]) == {"path": file}
        text = client.tool("read", {"path": file}, f"{file} is empty")
        assert text == f"{file} is empty"
        client.chat(f"Read {file}", asking, *results(asking, text), ending, **random)

    def read_it(body):
        return (
            "ok"
            if body["messages"][1:]
            else Answer(tool_calls=[("read", {"path": body["messages"][0]["content"][5:]})])
        )

    model.respond = read_it
    for execution in (recording, replaying):
        with execution() as client:
            work(client)
        assert client.outcome.error is None
    with forking("read") as client:
        work(client, "Be brief.")
    assert [client.outcome.calls(how) for how in ("kept", "reused", "made")] == [1, 1, 1]
    with replaying("b") as client:
        work(client, "Be brief.")
    assert client.outcome.error is None and len(model.requests) == 3


@pytest.mark.parametrize("prompt", ["Refund {a} or {b}.", "Refund only {b}."])
def test_another_orders_id_never_gets_the_recorded_ones_result(recording, forking, model, prompt):
    a, b = str(uuid.uuid4()), str(uuid.uuid4())
    model.script(*(Answer(tool_calls=[("refund", {"order": order})]) for order in (a, b)))
    with recording() as client:
        client.chat(f"Refund {a} or {b}.")
        client.tool("refund", {"order": a}, "refunded")
    with forking("model", fresh=True) as client:
        client.chat(prompt.format(a=a, b=b))
        assert client.begin("refund", {"order": b})["action"] == "stop"


def test_an_id_on_the_command_line_is_no_generated_one(recording, replaying):
    with recording(command=["agent", order := str(uuid.uuid4())]) as client:
        client.chat(f"Refund {order}")
    with replaying(command=["agent", other := str(uuid.uuid4())]) as client:
        client.chat(f"Refund {other}", status=400)
    assert other in client.outcome.error.diff


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"text": "It is 09:15:02 on Monday, 3 May"}, {"text": "It is 17:40:55 on Friday, 14 June"}),
        ({"text": "Work in /tmp/tmpab_3x/src (now)."}, {"text": "Work in /tmp/tmpq9zzk/src (now)."}),
        ({"text": "build 9f86d081\nok"}, {"text": "build 2c26b46b\nok"}),
        ({"text": "Monday"}, {"text": "Friday"}),
        ({"text": "x", "seed": 1}, {"text": "x", "seed": 77}),
    ],
)
def test_the_suggested_masks_make_the_call_match(recording, replaying, old, new):
    with recording() as client:
        client.chat(old["text"], seed=old.get("seed"))
    with replaying() as client:
        client.chat(new["text"], seed=new.get("seed"), status=400)
    with replaying(masks=client.outcome.error.masks) as client:
        client.chat(new["text"], seed=new.get("seed"))


def test_a_call_too_many_or_too_few_fails_a_replay(recording, replaying):
    with recording() as client:
        client.chat("one")
        client.chat("one")
    with replaying() as client:
        client.chat("one")
    assert "without making the call of step model#2" in client.outcome.error.message
    with replaying() as client:
        for status in (200, 200, 400):
            client.chat("one", status=status)
    assert "was not recorded" in client.outcome.error.message


def delegate(client, task="Dig."):
    """A tool that calls a model and another tool."""
    told = client.begin("delegate", {})
    if told["action"] == "run":
        said = client.chat(task, headers={"gitstate-parent": told["id"]})["content"]
        client.tool("spade", {}, "dug", parent=told["id"])
        client.route("/tools/end", id=told["id"], result=said)
    return told["action"]


def test_a_tool_that_is_answered_stands_for_its_inner_calls(recording, replaying, forking, model, store):
    with recording() as client:
        client.chat("Start.")
        delegate(client)
    assert "gitstate-parent" not in model.requests[1].headers
    steps = step_names(store.open("r"))
    assert steps == ["model", "model", "spade", "delegate", "exit"]
    with replaying() as client:
        client.chat("Start.")
        assert delegate(client) == "return"
    assert client.outcome.error is None
    with forking("model#1") as client:
        client.chat("Start again.")
        assert delegate(client) == "return"
    assert step_names(store.open("r"), "b")[1:] == steps

    for consent, action in (([], "stop"), (["delegate"], "run")):
        with forking("model#2", "inside", run_tools=consent) as client:
            client.chat("Start.")
            assert delegate(client, "Dig deeper.") == action
    assert step_names(store.open("r"), "inside") == ["model", "fork at model", *steps[1:]]


def test_a_tool_that_an_adapter_covered_must_be_covered_again(recording, replaying, model):
    model.script(Answer(tool_calls=[("send", {}), ("handoff", {})]))
    for execution in (recording, replaying):
        with execution() as client:
            client.route("/adapters", tools=["send"], internal=["handoff"])
            client.chat("go")
            client.tool("send", {}, "sent")
        assert client.outcome.error is None
    with replaying() as client:
        client.route("/adapters", internal=["handoff"])
        client.chat("go", status=400)
    assert client.outcome.error.details["tools"] == ["send"]


def test_errors_replay_and_a_tool_that_never_returned_does_not(recording, replaying, store):
    error = {"type": "KeyError", "module": "builtins", "message": "'tea'"}
    with recording() as client:
        client.route("/tools/end", id=client.begin("find", {})["id"], error=error, python={"args": ["tea"]})
        client.begin("hang", {})
    assert step_names(store.open("r")) == ["find", "hang", "exit"]
    with replaying() as client:
        assert client.begin("find", {}) == {"action": "raise", "error": error, "python": {"args": ["tea"]}}
        assert "never returned" in client.begin("hang", {})["message"]


def test_a_model_reached_past_the_proxy_is_reported_and_stops_a_replay(recording, replaying):
    with recording() as client:
        assert client.route("/adapters", bypass="https://models.test/v1/messages") == {}
    assert "past the proxy" in client.outcome.notices[0] and "--upstream" in client.outcome.notices[0]
    with replaying() as client:
        assert client.route("/adapters", bypass="https://models.test/v1/messages")["action"] == "stop"


def test_a_fork_that_is_taken_up_makes_again_the_calls_that_its_stop_cut_short(recording, replaying, forking, store):
    with recording() as client:
        client.chat("Start.")
    with forking("model", run_tools=["slow"]) as client:
        client.begin("slow", {})
        assert client.begin("send", {})["action"] == "stop"
    for execution in (lambda: forking("model", run_tools=["all"]), lambda: replaying("b")):
        with execution() as client:
            assert [client.tool("slow", {}, 1), client.tool("send", {}, 2)] == [1, 2]
        assert client.outcome.error is None


@pytest.mark.parametrize("lines", [1, 2])
def test_a_tool_asked_for_in_an_unknown_protocol_needs_consent_too(recording, replaying, model, lines):
    answer = json.dumps({"message": {"tool_calls": [{"function": {"name": "send", "arguments": {}}}]}}).encode()
    model.script(Answer(body=b"\n".join([answer] * lines)))
    for execution, consent, status in ((recording, [], 200), (replaying, [], 400), (replaying, ["send"], 200)):
        with execution(run_tools=consent) as client:
            assert client.post("/api/chat", {"model": "m", "messages": []})[0] == status


@pytest.mark.parametrize("tasks", [("Sort.", "Count."), ("Sort.", "Sort.")])
@pytest.mark.parametrize("order", [(0, 1, 1, 1, 0, 0), (0, 0, 1, 0, 1, 1)])
def test_a_tool_is_one_step_when_two_conversations_ask_for_it_alike(recording, replaying, model, store, tasks, order):
    def converse(client, task):
        yield (asking := client.chat(task))
        assert client.tool("list_files", {}, ["a.txt"]) == ["a.txt"]
        yield
        yield client.chat(task, asking, *results(asking, ["a.txt"]))

    model.respond = lambda body: "Done." if body["messages"][1:] else Answer(tool_calls=[("list_files", {})])
    for execution in (recording, replaying):
        with execution() as client:
            conversations = [converse(client, task) for task in tasks]
            for index in order:
                next(conversations[index])
        assert (client.outcome.error, client.outcome.uncovered) == (None, [])
    assert step_names(store.open("r")).count("list_files") == 2


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "CancelledError"])
@pytest.mark.parametrize("got_past", [False, True])
def test_ctrl_c_is_no_result_of_a_tool_but_an_error_that_the_command_got_past_is(recording, forking, error, got_past):
    with recording() as client:
        client.chat("Start.")
    with forking("exit", run_tools=["slow"]) as client:
        client.chat("Start.")
        client.route("/tools/end", id=client.begin("slow", {})["id"], error={"type": error, "message": ""})
        if got_past:
            client.chat("That took too long.")
        assert client.begin("send", {})["action"] == "stop"
    for at, branch in (("b:v4", "c"), ("exit", "b")):  # a fork at the tool, and the same fork taken up
        with forking(at, branch) as client:
            client.chat("Start.")
            assert client.begin("slow", {})["action"] == ("raise" if got_past else "stop")


def test_conversations_with_one_opening_each_get_the_step_of_an_uncovered_tool(recording, model, store):
    def asks(number):
        calls = [{"name": name, "arguments": "{}"} for name in ("plain", "covered")]
        calls = [{"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": call} for call in calls]
        message = {"role": "assistant", "content": str(number), "tool_calls": calls}
        return Answer(body=json.dumps({"choices": [{"message": message}]}).encode())

    model.script(asks(1), asks(2), "Done.", "Done.")
    with recording() as client:
        askings = [client.chat("Sample.") for _ in range(2)]
        for _ in askings:
            client.tool("covered", {}, "same")
        for asking in reversed(askings):
            client.chat("Sample.", asking, *results(asking, asking["content"], "same"))
    found = [s.calls()[0].response for s in store.open("r").log() if s.step.name == "plain"]
    assert sorted(found) == ['"1"', '"2"']


def test_a_conversation_past_the_fork_point_may_outrun_one_before_it(recording, forking, model):
    with recording() as client:
        client.chat("Study the tides.")
        client.chat("Count the moons.")
    model.script(Answer(status=500))
    with forking("model#2", fresh=True) as client:
        client.chat("Count the moons.", status=500)
        client.chat("Count the moons.", client.chat("Count the moons."), "Count again.")
        client.chat("Study the tides.")
    assert (client.outcome.error, client.outcome.calls("made"), client.outcome.calls("kept")) == (None, 2, 1)


def test_equal_calls_get_their_own_results_in_any_order(recording, replaying):
    rolls = {"call_Qm3xT8vLw2Zk": 4, "call_b7HdR1sPy9Nc": 6}
    with recording() as client:
        for id, roll in rolls.items():
            client.tool("roll", {}, roll, call_id=id)
    with replaying() as client:
        assert {id: client.tool("roll", {}, None, call_id=id) for id in reversed(rolls)} == rolls
