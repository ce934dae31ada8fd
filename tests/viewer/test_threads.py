"""A LangGraph thread that has not finished."""

import contextlib

from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt
from playwright.sync_api import expect

from gitstate.integrations.langgraph import GitStateSaver
from support.cli import cli
from support.graphs import chain, thread
from support.mail_graph import World

PROMPT = "offer the violet bicycle to our oldest customer"


def offering(store, then, **options):
    world = World()

    def offer(state):
        world.model.invoke(PROMPT)
        world.send_mail.invoke({"to": "ann"})
        return {"messages": [("ai", then())]}

    builder = chain(MessagesState, greet=lambda state: {"messages": [("ai", "hello")]}, offer=offer)
    return builder.compile(checkpointer=GitStateSaver(store).record_calls(), **options)


def test_a_question_is_a_click_away_with_the_calls_that_led_to_it(page, show, runs, request):
    graph, name = offering(runs, lambda: interrupt("What next?")), request.node.name
    graph.invoke({"messages": []}, thread(name))
    graph.invoke(Command(resume="call her"), thread(name))
    graph.invoke({"messages": [("user", "again")]}, thread(name))
    show(name, at=runs.open(name).log()[-1].id)
    page.get_by_role("button", name="1 wait").click()
    expect(page.locator(".found")).to_contain_text("offer asks: What next?")
    expect(page.locator(".step-heading")).to_contain_text(runs.open(name).head().id[:8])
    page.get_by_text("2 calls since the last checkpoint").click()
    expect(page.locator(".since .call").first).to_contain_text(PROMPT)
    expect(page.locator(".since .call").last).to_contain_text("queued")


def test_a_thread_that_asks_nothing_is_not_said_to_await_an_answer(page, show_live, runs):
    graph = offering(runs, lambda: 1 / 0, interrupt_before=["offer"])
    graph.invoke({"messages": []}, thread("stopped"))
    show_live("stopped")
    expect(page.locator(".why")).to_contain_text("Next to run: offer. No question is open.")
    with contextlib.suppress(ZeroDivisionError):
        graph.invoke(None, thread("stopped"))
    expect(page.locator(".why")).to_contain_text("2 calls since the last checkpoint")
    page.get_by_role("button", name="1 failure").click()
    expect(page.locator(".found")).to_contain_text("ZeroDivisionError")


def test_a_report_without_calls_takes_them_out_of_a_question(runs, tmp_path):
    offering(runs, lambda: interrupt({"check": f"May I {PROMPT}?"})).invoke({"messages": []}, thread("quoting"))
    cli(runs, "report", "quoting", "-o", tmp_path / "report.html", "--without-calls")
    text = (tmp_path / "report.html").read_text()
    assert "May I [left out]?" in text and "violet" not in text


def test_a_credential_in_a_question_stops_a_report_without_calls(runs, tmp_path):
    key = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    offering(runs, lambda: interrupt({"use": key})).invoke({"messages": []}, thread("keyed"))
    refused = cli(runs, "report", "keyed", "-o", tmp_path / "report.html", "--without-calls", status=None)
    assert refused.status and "credential in the question" in refused.err and not (tmp_path / "report.html").exists()
