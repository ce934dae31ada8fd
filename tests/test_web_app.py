"""The manual's web app keeps the promises that its page makes."""

import asyncio
import re
from pathlib import Path

import httpx
import pytest

from support.model import Answer

PAGE = Path(__file__).parent.parent / "docs/web-apps.md"


@pytest.fixture
def talk(model, tmp_path, monkeypatch):
    """Runs a conversation, which is given a function that posts to one chat. Gives that chat's messages."""
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "app.py"
    source.write_text(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    page = {"__name__": "app"}
    exec(compile(source.read_text(), source, "exec"), page)

    async def hold(conversation):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(page["app"]), base_url="http://app") as client:
            chat = (await client.post("/chats")).json()

            async def post(route, **query):
                return (await client.post(f"/chats/{chat}/{route}", params=query)).raise_for_status().json()

            await conversation(post)
        return page["store"].open(chat).head().get("variables/messages")

    with page["store"]:
        yield lambda conversation: asyncio.run(hold(conversation))


def test_a_double_click_does_not_approve_the_next_refund(talk, model):
    first, second = (Answer(tool_calls=[("refund", {"order": order})]) for order in ("A1", "B2"))
    model.script(first, "Done.", second, "Sorry.")

    async def conversation(post):
        await post("messages/1", text="Refund A1")
        for _ in range(2):
            assert (await post("approvals/1", approved=True))["reply"] == "Done."
        assert [wait["name"] for wait in (await post("messages/2", text="And B2"))["waits"]] == ["approval-2"]
        assert (await post("approvals/2", approved=False))["reply"] == "Sorry."

    results = [message["content"] for message in talk(conversation) if message["role"] == "tool"]
    assert results == ["Refunded A1.", "A person declined this refund."]


def test_messages_sent_at_once_or_twice_are_each_heard_once(talk):
    async def conversation(post):
        await asyncio.gather(*(post(f"messages/{text}", text=text) for text in "abab"))

    assert sorted(message["content"] for message in talk(conversation) if message["role"] == "user") == ["a", "b"]
