"""Where calls go when the environment names no base URL. A mock stands in for each vendor."""

import pytest

from gitstate._commands import upstreams
from gitstate._commands.executions import open_recording
from gitstate._commands.options import Options
from support.commands import client_of
from support.model import Answer


@pytest.fixture
def unset(store, model, tmp_path, monkeypatch):
    """Records `python app/agent.py` in the folder `project`, whose vendor is the mock under /vendor."""
    vendors = [(f"{model.origin}/vendor/v1", *vendor[1:]) for vendor in upstreams._VENDORS]
    monkeypatch.setattr(upstreams, "_VENDORS", vendors)
    (tmp_path / "project/app").mkdir(parents=True)
    options = Options(environ={}, folder=str(tmp_path / "project"))
    return lambda: client_of(open_recording(store, "r", ["python", "app/agent.py"], options))


@pytest.mark.parametrize(
    ("file", "content", "path"),
    [
        (".env", '\ufeffexport OPENAI_BASE_URL="{}/own/v1" # own\r\n', "/own"),
        (".env", "# caf\udce9 in Windows-1252\nOPENAI_API_BASE = {}/own/v1", "/own"),
        (".env", "OPENAI_BASE_URL={}/own/v1\nOPENAI_BASE_URL= # none\n", "/vendor"),
        (".env", "# OPENAI_BASE_URL={}/own/v1", "/vendor"),
        ("../.env", "OPENAI_BASE_URL={}/vendor/v1/", "/vendor"),
    ],
)
def test_the_working_folders_dotenv_counts_as_set(unset, model, tmp_path, file, content, path):
    (tmp_path / "project" / file).write_text(content.format(model.origin), errors="surrogateescape")
    with unset() as client:
        client.chat("Hi")
    assert model.requests[0].path == f"{path}/v1/chat/completions"


@pytest.mark.parametrize("file", [".env", ".env.local", "app/.env", "../.env"])
def test_the_vendor_gets_nothing_that_may_be_meant_for_another_server(unset, model, tmp_path, file):
    url = "${HOST}/v1" if file == ".env" else "http://127.0.0.1:1/v1"
    (tmp_path / "project" / file).write_text(f"OPENAI_BASE_URL={url}\n")
    with unset() as client:
        client.chat("Private", status=400)
    assert model.requests == [] and str((tmp_path / "project" / file).resolve()) in client.outcome.error.message
    assert "--upstream OPENAI_BASE_URL=URL" in client.outcome.error.hint


def test_a_vendor_that_refuses_the_key_may_not_have_been_meant(unset, model):
    model.script(Answer("Wrong key.", status=401))
    with unset() as client:
        client.chat("Hi", status=401)
    assert "OPENAI_BASE_URL is not set" in client.outcome.notices[0]
    assert client.outcome.run.log()[1].step.error["message"] == "The model server answered 401: Wrong key."
