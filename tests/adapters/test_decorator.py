"""`@gitstate.tool`, and through it what every adapter's calls share."""

import asyncio
import dataclasses
import inspect
import threading

import pytest

import gitstate
from gitstate._commands.adapters.memory import CallWithMemory


def test_outside_a_recording_a_function_is_as_it_was(monkeypatch):
    monkeypatch.delenv("GITSTATE_RECORDER", raising=False)

    @gitstate.tool
    async def count(text: str, *, start: int = 0):
        """Count."""
        return start + len(text)

    @gitstate.tool
    async def letters(text):
        for letter in text:
            yield letter

    async def both():
        return await count("ab", start=1), [letter async for letter in letters("ab")]

    assert asyncio.run(both()) == (3, ["a", "b"])
    assert (count.__doc__, str(inspect.signature(count))) == ("Count.", "(text: str, *, start: int = 0)")
    assert inspect.iscoroutinefunction(count) and inspect.isasyncgenfunction(letters)


def test_a_call_is_answered_however_its_arguments_are_passed(routes):
    sent = []

    class Mailer:
        @gitstate.tool(name="send_email", ignore=["request_id"])
        def send(self, to, request_id, **headers):
            sent.append(to)
            return to, len(sent)

    assert Mailer().send("ann", 1, subject="Hi") == ("ann", 1)
    assert routes.begun == [{"name": "send_email", "arguments": {"to": "ann", "subject": "Hi"}}]
    assert routes.reported("tools") == ["send_email"]
    routes.rewind()
    assert Mailer().send(subject="Hi", request_id=2, to="ann") == ("ann", 1)
    with pytest.raises(SystemExit, match="send_email has no record"):
        Mailer().send("bob", 3)
    assert sent == ["ann"]


def test_async_calls_errors_and_timeouts_come_out_the_same(routes):
    ran = []

    @gitstate.tool
    async def fetch(key):
        ran.append(key)
        await asyncio.sleep(600 if key == "slow" else 0)
        return {"a": 1}[key]

    @gitstate.tool
    def later(key):
        return fetch(key)

    async def slow(has_begun):
        async with asyncio.timeout(None) as limit:
            asyncio.get_running_loop().create_task(expire(limit, has_begun))
            await fetch("slow")

    async def expire(limit, has_begun):
        while not has_begun():
            await asyncio.sleep(0.01)
        limit.reschedule(asyncio.get_running_loop().time() + 0.05)

    async def agent():
        return repr(await asyncio.gather(later("a"), fetch("b"), slow(lambda: "slow" in ran), return_exceptions=True))

    assert asyncio.run(agent()) == "[1, KeyError('b'), TimeoutError()]"
    routes.rewind()
    assert asyncio.run(agent()) == "[1, KeyError('b'), TimeoutError()]" and len(ran) == 3


def test_a_generator_gives_its_items_again_and_then_its_error(routes):
    ran = []

    @gitstate.tool
    def pages(count):
        ran.append(count)
        yield from ((number,) for number in range(count))
        raise ValueError("no more")

    @gitstate.tool
    async def lines():
        ran.append("lines")
        yield "a"
        yield "b"

    async def agent():
        seen, closed = [line async for line in lines()], pages(9)
        seen.append(next(closed))
        closed.close()
        with pytest.raises(ValueError, match="no more"):
            seen.extend(pages(2))
        return seen

    assert asyncio.run(agent()) == ["a", "b", (0,), (0,), (1,)]
    routes.rewind()
    assert asyncio.run(agent()) == ["a", "b", (0,), (0,), (1,)] and len(ran) == 3


def test_an_inner_tool_names_its_parent_and_a_second_layer_is_no_second_call(routes):
    inner = gitstate.tool(gitstate.tool(name="inner")(lambda: 1))
    assert gitstate.tool(name="outer")(lambda: inner() + inner())() == 2
    assert [(call["name"], call.get("parent")) for call in routes.begun][:3] == [
        ("outer", None),
        ("<lambda>", 0),
        ("inner", 1),
    ]
    routes.begun.clear()
    assert gitstate.tool(gitstate.tool(abs))(-1) == 1 and len(routes.begun) == 1


def test_without_its_recorder_a_first_run_goes_on_and_no_other_runs_a_tool(routes, monkeypatch):
    ran = []
    send = gitstate.tool(name="send")(lambda: ran.append(1))
    routes.stop()
    send()
    monkeypatch.setenv("GITSTATE_MODE", "rerun")
    with pytest.raises(SystemExit, match="send was not run"):
        send()
    assert ran == [1]


def test_a_result_that_cannot_be_rebuilt_is_noticed(routes):
    gitstate.tool(name="connect")(lambda: threading.Event())()
    assert ["connect" in text and "Event" in text for text in routes.reported("notice")] == [True]


def test_a_misuse_is_named():
    with pytest.raises(TypeError, match=r'tool\(name="..."\)'):
        gitstate.tool("search")
    with pytest.raises(TypeError, match="no parameter 'clinet'"):
        gitstate.tool(ignore=["clinet"])(lambda client: None)


def test_changes_to_the_agents_memory_are_made_again_in_any_order_and_its_key_is_not_stored(routes):
    @dataclasses.dataclass
    class Memory:
        seen: list
        key: str = "hunter2"

    def visit(memory, city):
        CallWithMemory("visit", {"city": city}, None, memory).run(lambda: memory.seen.append(city))

    recorded = Memory([])
    visit(recorded, "Paris")
    visit(recorded, "Nice")
    routes.rewind()
    replayed = Memory(seen := [])
    visit(replayed, "Nice")
    visit(replayed, "Paris")
    assert seen == ["Paris", "Nice"] and "hunter2" not in str(routes.ended)
