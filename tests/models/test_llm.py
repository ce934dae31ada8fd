import asyncio
import itertools
import subprocess
import sys
import threading
from typing import Literal

import pytest
from pydantic import BaseModel

import gitstate
from support.model import Answer
from support.one_step import calls, record, workflow_of


class City(BaseModel):
    name: str
    millions: float


def weather(city: str, unit: Literal["C", "F"] = "C"):
    """Today's weather."""
    return {"city": city, "degrees": 21}


def test_a_call_is_sent_at_temperature_zero_and_recorded(store, model):
    model.script("It is Paris")

    def ask(ctx):
        reply = ctx.llm("Capital of France?", system="Be brief.", max_tokens=9, extra_body={"seed": 7})
        return [reply.text, reply.finish_reason, reply.input_tokens, reply.output_tokens]

    assert record(store, ask) == ["It is Paris", "stop", 5, 3]
    [request], [call] = model.requests, calls(store)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Capital of France?"}]
    assert request.body == {"model": "mock-model", "messages": messages, "temperature": 0, "max_tokens": 9, "seed": 7}
    assert request.path == "/v1/chat/completions"
    assert (call.kind, call.request, call.temperature, call.output_tokens) == ("model", request.body, 0, 3)
    assert call.response["choices"][0]["message"]["content"] == "It is Paris"


def test_a_tool_loop(store, model):
    model.script(Answer(tool_calls=[("weather", {"city": "Oslo"})]), "Mild.")

    def ask(ctx):
        messages = [{"role": "user", "content": "How is Oslo?"}]
        while (reply := ctx.llm(messages, tools=[weather])).tool_calls:
            messages.append(reply.message)
            for call in reply.tool_calls:
                messages.append(call.result_message(ctx.call(call.name, weather, **call.arguments)))
        return reply.text

    assert record(store, ask) == "Mild."
    first, second = (request.body for request in model.requests)
    offered = first["tools"][0]["function"]
    assert (offered["description"], offered["parameters"]["required"]) == ("Today's weather.", ["city"])
    assert second["messages"][1]["tool_calls"][0]["id"] == second["messages"][2]["tool_call_id"] == "call_1"
    assert second["messages"][2]["content"] == '{"city": "Oslo", "degrees": 21}'
    assert [len(call.request["messages"]) for call in calls(store) if call.kind == "model"] == [1, 3]


@pytest.mark.parametrize(
    ("returns", "text", "value"),
    [
        (City, '{"name": "Oslo", "millions": 0.7}', City(name="Oslo", millions=0.7)),
        (City, 'Here:\n```json\n{"name": "Oslo", "millions": 1}\n```', City(name="Oslo", millions=1)),
        (list[City], '{"value": [{"name": "Oslo", "millions": 1}]}', [City(name="Oslo", millions=1)]),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
    ],
)
def test_typed_answers(store, model, returns, text, value):
    model.script(text)
    assert record(store, lambda ctx: ctx.llm("?", returns=returns).value == value)
    assert model.requests[0].body["response_format"]["json_schema"]["schema"]["type"] == "object"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer('{"name": "Oslo"}'), "does not fit City at millions"),
        (Answer('{"name": "Os', finish_reason="length"), "raise max_tokens"),
        (Answer(tool_calls=[("weather", '{"city": ')]), "no JSON object"),
        (Answer(body=b"<html>Welcome</html>"), "no chat completion: <html>Welcome"),
        (Answer(body=b'{"error": {"message": "Out of credit"}}'), "Out of credit"),
        (Answer(body=b'{"choices": [null]}'), "no chat completion"),
    ],
)
def test_an_answer_of_the_wrong_shape_is_explained(store, model, answer, message):
    model.script(answer)
    with pytest.raises(gitstate.ModelError, match=message):
        record(store, lambda ctx: ctx.llm("?", returns=City).value)


def test_gathered_calls_overlap_and_each_replays_its_own_answer(store, model):
    everyone = threading.Barrier(40, timeout=30)
    model.respond = lambda body: (everyone.wait(), body["messages"][0]["content"].upper())[1]

    async def ask(ctx):
        return [reply.text for reply in await asyncio.gather(*(ctx.allm(f"q{n}") for n in range(40)))]

    assert record(store, ask) == [f"Q{n}" for n in range(40)]


def test_one_prompt_sent_twice_replays_both_answers_in_order(store, model):
    model.script("heads", "tails")
    assert record(store, lambda ctx: [ctx.llm("Toss").text, ctx.llm("Toss").text]) == ["heads", "tails"]


def test_steps_share_a_connection_whether_sync_async_or_streamed(store, model):
    async def later(ctx):
        await ctx.allm("b")

    steps = [lambda ctx: ctx.llm("a").text, later, lambda ctx: list(ctx.stream("c"))]
    cycle = [gitstate.step(name="ask")(step) for step in itertools.islice(itertools.cycle(steps), 12)]
    gitstate.workflow(lambda flow: [flow.run(step) for step in cycle], name="w").start(store, "r")
    # A stream's connection returns to the pool a moment after its last event, so the next call may open a second.
    assert len({request.port for request in model.requests}) <= 4


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.31},
        {"extra_body": {"temperature": 1}},
        {"extra_body": {"options": {"temperature": 0.9}}},
        {"temperature": None, "extra_body": {"generation_config": '{"do_sample": true, "temperature": 0.9}'}},
    ],
)
def test_a_high_temperature_needs_a_creative_step(store, model, options):
    def ask(ctx):
        return ctx.llm("?", **options).text

    with pytest.raises(gitstate.PolicyViolation, match=r"above the limit of 0\.3"):
        workflow_of(ask).start(store, "refused")
    assert model.requests == []
    record(store, ask, creative=True)
    assert calls(store)[0].temperature > 0.3


def test_a_call_with_no_temperature_is_unpinned(store, model):
    record(store, lambda ctx: ctx.llm("?", temperature=None).text)
    assert "temperature" not in model.requests[0].body
    assert calls(store)[0].temperature is None


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (None, {}, "The prompt is"),
        (["hello"], {}, "list of messages"),
        ([{"role": "user", "content": b"x"}], {}, "holds bytes"),
        ([{"role": "user", "content": {1, 2}}], {}, "messages/0/content"),
        ("?", {"top_p": 1}, "no option 'top_p'.*extra_body"),
        ("?", {"retries": -1}, "retries is -1"),
        ("?", {"timeout": "5"}, "timeout is"),
        ("?", {"tools": weather}, "Give a list"),
        ("?", {"returns": threading.Thread}, "cannot describe"),
        ("?", {"extra_body": {"stream": True}}, "ctx.stream"),
        ("?", {"extra_body": {"temperature": "0.9"}}, "temperature is '0.9'"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(store, model, prompt, options, message):
    with pytest.raises(gitstate.InvalidArgument, match=message):
        record(store, lambda ctx: ctx.llm(prompt, **options))
    assert model.requests == []


def test_any_text_goes_there_and_back(store, model):
    text = "nul \0, lone \ud800, line \u2028 and 😀"
    model.respond = lambda body: body["messages"][0]["content"]
    assert record(store, lambda ctx: [ctx.llm(text).text, "".join(ctx.stream(text))]) == [text, text]


def test_httpx_and_pydantic_load_only_when_needed():
    code = "import sys, gitstate._recording.chat.access; print({'httpx', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
