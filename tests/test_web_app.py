"""The manual's web app keeps the promises that its page makes."""

import asyncio
import re
from pathlib import Path

import httpx
import pytest

from support.cli import cli
from support.model import Answer

PAGE = Path(__file__).parent.parent / "docs/operating.md"


class Chat:
    """One chat of the page's app, and the worker that its page starts."""

    def __init__(self, app, store):
        self._transport, self.store = httpx.ASGITransport(app), store
        self._path = "/chats"
        self._path += f"/{self.request('POST').json()}"

    def request(self, method, route="", **query):
        async def send():
            async with httpx.AsyncClient(transport=self._transport, base_url="http://app") as client:
                return await client.request(method, self._path + route, params=query)

        return asyncio.run(send())

    def work(self):
        assert self.request("GET").json()["busy"]
        cli(self.store, "worker", "app.py", "--once")
        return self.request("GET").json()

    def said(self, role):
        messages = self.store.open(self._path.rpartition("/")[2]).head().get("variables/messages")
        return [message["content"] for message in messages if message["role"] == role]


@pytest.fixture
def chat(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "app.py"
    source.write_text(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    page = {"__name__": "app"}
    exec(compile(source.read_text(), source, "exec"), page)
    with page["store"] as store:
        yield Chat(page["app"], store)


def test_a_double_click_does_not_approve_the_next_refund(chat, model):
    model.script(*(Answer(tool_calls=[("refund", {"order": order})]) for order in ("A1", "B2")), "Done.")
    chat.request("POST", "/messages/1", text="Refund both")
    [first] = chat.work()["approvals"]
    assert chat.request("POST", f"/approvals/{first['id']}", approved=True).status_code == 202
    assert chat.request("POST", f"/approvals/{first['id']}", approved=True).status_code == 409
    [second] = chat.work()["approvals"]
    assert chat.request("POST", f"/approvals/{first['id']}", approved=True).status_code == 409
    chat.request("POST", f"/approvals/{second['id']}", approved=False)
    assert chat.work() == {"busy": False, "reply": "Done.", "approvals": []}
    assert chat.said("tool") == ["Refunded A1.", "This refund was not approved."]


def test_messages_sent_early_or_twice_are_each_heard_once(chat):
    for text in "abab":
        chat.request("POST", f"/messages/{text}", text=text)
    chat.work()
    assert chat.said("user") == ["a", "b"]
