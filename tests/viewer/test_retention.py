"""The viewer on runs that were cleaned, stripped of their calls or removed."""

import datetime
import pathlib

from playwright.sync_api import expect

import gitstate
from support.cli import cli

SAMPLES = pathlib.Path(__file__).parents[2] / "sample_runs"


def test_a_command_without_its_calls_opens_at_what_remains(page, show_live, runs):
    cli(runs, "import", SAMPLES / "coder/run.bundle")
    gitstate.drop_calls(runs.open("coder"))
    show_live("coder", at=runs.open("coder").at("model#2").id)
    expect(page.locator(".step .body")).to_contain_text("def quarter")
    expect(page.locator("[data-command=branch]")).to_be_visible()
    expect(page.locator("[data-command=fork], [data-tab=conversation]")).to_have_count(0)


def test_a_copy_without_history_is_no_crash_and_an_expired_run_has_no_status(page, show_live, runs):
    cli(runs, "import", SAMPLES / "research/run.bundle")
    cli(runs, "clean", "research", "bare", "--without-history")
    show_live("bare")
    expect(page.locator(".why")).to_contain_text("This cleaned copy has no steps.")
    expect(page.locator("[data-command=resume]")).to_have_count(0)
    assert "bare" in gitstate.expire(runs, datetime.timedelta(0))
    expect(page.locator(".problem").first).to_contain_text("There is no run 'bare'")
    expect(page.locator(".standing .status, .why")).to_have_count(0)
    runs.create("bare", {})
    expect(page.locator(".standing .status")).to_have_text("done")
