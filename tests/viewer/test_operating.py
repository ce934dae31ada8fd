"""The viewer beside runs that are at work, wait or have stopped; the list; and the page on any screen."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

import gitstate
from gitstate._commands.executions import open_recording
from gitstate._commands.options import Options
from gitstate_daemon.viewer.bookmarks import Tokens
from support import viewed_runs
from support.browser import Viewer
from support.cli import cli
from support.commands import clean_environment, client_of
from support.viewed_runs import write


@gitstate.workflow
def twice(flow):
    for amount in (10, 9000):
        flow.wait("approval", ask=f"Refund {amount}?")


def test_an_answered_question_says_so_and_its_command_answers_no_other(page, show_live, runs):
    twice.start(runs, "refund")
    show_live("refund")
    expect(page.locator(".why")).to_contain_text("Refund 10?")
    send = shlex.split(page.locator("[data-command=answer] code").text_content())[1:]
    cli(None, *send)
    expect(page.locator(".why p")).to_have_text("approval was answered (true); resume to go on.")
    expect(page.locator(".standing .status")).to_have_text("ready")
    assert "already has an answer" in cli(None, *send, status=1).err
    resume = shlex.split(page.locator("[data-command=resume] code").text_content())[1:]
    cli(None, *[f"{__file__}:twice" if word == "workflow.py" else word for word in resume])
    expect(page.locator(".why")).to_contain_text("Refund 9000?")
    runs.open("refund").cancel("too dear")
    expect(page.locator(".why.cancelled")).to_contain_text("too dear")


def test_a_sleep_says_when_it_ends(page, show_live, runs):
    gitstate.workflow(lambda flow: flow.sleep(86400), name="napper").start(runs, "napping")
    show_live("napping")
    expect(page.locator(".why")).to_contain_text("Asleep. The sleep ends")


def test_a_bookmark_works_after_a_restart_and_strangers_stay_out(page, store):
    store.create("trip", {})
    with Viewer(store) as first:
        page.goto(first.at(run="trip"))
        expect(page.locator("h1")).to_have_text("trip")
    bookmark = page.url
    assert first.token not in bookmark
    page.goto("about:blank")
    with Viewer(store) as second:
        page.goto(bookmark)
        expect(page.locator(".step-heading .name")).to_have_text("start")
        assert httpx.get(f"{second.origin}/viewer/runs", trust_env=False).status_code == 401
    [file] = (store.path.parent / "state/gitstate/viewer").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    with Viewer(store, "--no-browser", "--new-token"):
        expect(page.locator(".top .status:visible")).to_have_text("locked")


def test_the_token_of_an_earlier_start_serves_only_the_same_user(store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    earlier, tokens = (Tokens(store, renew=False) for _ in range(2))
    assert earlier.current != tokens.current
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        scope = {"client": client.getsockname(), "server": server.getsockname()}
        assert tokens.admits_earlier(earlier.current, scope) == (sys.platform == "linux")
        assert not any(tokens.admits_earlier(token, scope) for token in ("", earlier.current[:9], "é" * 86))
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert not tokens.admits_earlier(earlier.current, scope)


def test_new_steps_take_no_click_and_fold_nothing_up(page, show_live, runs):
    run = runs.create("busy", {"numbers": list(range(99))})
    for n in range(14):
        run.branch(f"side-{n}", "main")
    first = run.commit("main", "first", set={"n": 0})
    show_live("busy")
    follow, name = page.get_by_role("button", name="Follow"), page.locator(".step-heading .name")
    page.locator(".branches .more").click()
    page.get_by_role("link", name="State", exact=True).click()
    run.commit("main", "second", set={"n": 1})
    expect(name).to_have_text("second")
    expect(follow).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".step .tabs [aria-current]")).to_have_text("State")
    expect(page.locator(".branches a")).to_have_count(15)

    page.get_by_role("button", name="numbers").click()
    page.get_by_text("87 left").click()
    expect(follow).to_have_attribute("aria-pressed", "false")
    run.commit("main", "third", set={"n": 2})
    expect(page.locator(".row")).to_have_count(4)
    expect(page.get_by_text("37 left")).to_be_visible()

    page.locator(".row", has_text="first").first.hover()
    page.mouse.down()
    with page.expect_response("**/viewer/summary*"):
        run.commit("main", "fourth", set={"n": 3})
    page.wait_for_timeout(800)
    page.mouse.up()
    expect(name).to_have_text("first")
    assert first.id in page.url
    follow.click()
    expect(name).to_have_text("fourth")


began, may_end = threading.Event(), threading.Event()


@gitstate.step
def linger(ctx):
    if ctx.get("variables/slow", False):
        began.set()
        may_end.wait(60)
        raise TimeoutError("too slow")


@gitstate.workflow
def lingering(flow):
    flow.parallel(write.bind(f"outputs/{key}", 1) for key in "ab")
    flow.run(linger)


def test_a_fork_that_runs_and_fails_shows_in_the_header_with_its_step_in_flight(page, show_live, runs):
    lingering.start(runs, "slow")
    show_live("slow")
    expect(page.locator(".standing .status")).to_have_text("done")
    with ThreadPoolExecutor() as threads:
        threads.submit(lingering.fork, runs, "slow", at="linger", branch="prompt-v1.2.0", set={"variables/slow": True})
        try:
            assert began.wait(60)
            expect(page.locator(".standing .status")).to_have_text(["main: done", "prompt-v1.2.0: running"])
            expect(page.locator(".in-flight .name")).to_have_text("linger")
            expect(page.locator(".branches .badge")).to_have_text(["main", "prompt-v1.2.0"])
        finally:
            may_end.set()
    expect(page.locator(".standing .status")).to_have_text(["main: done", "prompt-v1.2.0: failed"])
    expect(page.locator(".why.failed")).to_contain_text("TimeoutError: too slow")
    expect(page.locator(".notice.failed")).to_have_text("TimeoutError: too slow")
    expect(page.locator(".in-flight")).to_be_empty()


def test_a_commands_tool_is_in_flight_until_it_ends(page, show_live, runs, model):
    with client_of(open_recording(runs, "working", ["agent"], Options(environ=clean_environment(model)))) as agent:
        told = agent.begin("compile", {})
        show_live("working")
        expect(page.locator(".in-flight .name")).to_have_text("compile")
        agent.route("/tools/end", id=told["id"], result="ok")
        expect(page.locator(".in-flight .name")).to_have_text("")


KILLED = """
import os, sys, gitstate
@gitstate.step
def charge(ctx):
    ctx.call("pay", lambda: os._exit(9), effect=True)
gitstate.workflow(lambda flow: flow.run(charge), name="till").start(gitstate.Store(sys.argv[1]), "killed")
"""


@gitstate.workflow
def careless(flow):
    flow.run(write, "outputs/a", 1)
    return {}["missing"]


@gitstate.workflow
def forgiving(flow):
    with contextlib.suppress(gitstate.MergeConflict):
        flow.parallel(write.bind("outputs/n", n) for n in (7, 8))


@pytest.fixture(scope="module")
def stopped(runs):
    assert subprocess.run([sys.executable, "-c", KILLED, runs.path], check=False).returncode == 9
    with pytest.raises(KeyError):
        careless.start(runs, "careless")
    viewed_runs.clashed(runs)
    forgiving.start(runs, "forgiving")


def test_a_failed_run_says_why(page, show, stopped):
    show("killed")
    expect(page.locator(".why p")).to_contain_text(["killed or crashed during charge", "1 effect is unknown: pay"])
    show("careless")
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator(".trace .prose")).to_contain_text('return {}["missing"]')
    show("clashed")
    expect(page.locator(".conflict .version")).to_have_text(
        ["beforenothing", "main.1.1A Tale of Tea", "main.1.2The Last Tin"]
    )
    assert page.locator(".why > p").evaluate("line => line.scrollWidth <= line.clientWidth")
    show("forgiving")
    expect(page.locator(".step .version .prose")).to_have_text(["7", "8"])


def test_the_list_filters_sorts_and_keeps_its_place(page, store):
    for name, team, tokens in [("cheap", "red", 1000), ("dear", "red", 900_000), ("other", "blue", 50_000)]:
        call = {"model": "gpt-4o", "input_tokens": tokens, "output_tokens": 0}
        store.create(name, {"goal": f"Be {name}"}, labels={"team": team}).commit("main", "ask", calls=[call])
    twice.start(store, "asking", labels={"team": "red"})
    names = page.locator("a.run strong")
    with Viewer(store) as viewer:
        page.goto(viewer.url)
        page.get_by_label("Sort by cost").click()
        expect(names).to_have_text(["dear", "other", "cheap", "asking"])
        expect(page.locator("a.run").first).to_contain_text(f"${store.open('dear').summary().cost:.2f}")
        page.get_by_label("Label", exact=True).select_option("team=red")
        expect(names).to_have_text(["dear", "cheap", "asking"])
        page.get_by_label("Status").focus()
        page.get_by_label("Status").select_option("done")
        expect(names).to_have_text(["dear", "cheap"])
        expect(page.get_by_label("Status")).to_be_focused()
        page.get_by_label("Filter").fill("be ch")
        expect(names).to_have_text(["cheap"])
        names.click()
        expect(page.locator(".standing")).to_contain_text("team=red")
        page.go_back()
        expect(page.get_by_label("Filter")).to_have_value("be ch")
        expect(page.get_by_label("Status")).to_have_value("done")
        expect(names).to_have_text(["cheap"])


def test_a_phone_scrolls_the_page_and_never_sideways(page, show_live, runs):
    runs.create("phone", {}).commit("main", "write", set={"essay": "A sentence of the essay. " * 50})
    page.set_viewport_size({"width": 375, "height": 553})
    show_live("phone")
    expect(page.locator(".side .value")).to_contain_text("A sentence")
    assert page.locator(".body").evaluate("body => body.clientHeight > 553 && body.scrollHeight === body.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.mouse.move(200, 500)
    page.mouse.wheel(0, 5000)
    expect(page.locator(".commands")).to_be_in_viewport()


LOWEST_CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const brightness = (colours) => {
        for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        const linear = [...pen.getImageData(0, 0, 1, 1).data].map((n) => ((n / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
    };
    const grounds = (at) => (at ? [...grounds(at.parentElement), getComputedStyle(at).backgroundColor] : []);
    const hasText = (at) => at.checkVisibility() && [...at.childNodes].some((node) => node.data?.trim());
    return [...document.body.querySelectorAll("*")].filter(hasText).map((at) => {
        const [one, other] = [brightness(grounds(at)), brightness([getComputedStyle(at).color])];
        return [Math.max(one / other, other / one), at.className];
    }).sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_a_contrast_of_4_5(page, show_live, stopped, scheme):
    page.emulate_media(color_scheme=scheme)
    for run in ("clashed", "forgiving", "careless"):
        show_live(run)
        expect(page.locator("h1")).to_have_text(run)
        expect(page.locator(".commands")).to_contain_text(re.compile(f"{run}.git"))
        contrast, where = page.evaluate(LOWEST_CONTRAST)
        assert contrast >= 4.5, where
