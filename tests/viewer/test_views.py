"""Each view in a real browser: served live, and as a report opened from disk."""

import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import gitstate
from support.browser import Viewer
from support.cli import cli
from support.git import git
from support.model import mock_model

MARKUP = '</script><img src=x onerror="document.title=1"><b>\'&amp;'


@gitstate.step(reads=["goal"])
def plan(ctx):
    ctx.set("outputs/plan", ctx.llm(f"Plan: {ctx.get('goal')}", system="Be brief.", temperature=0.2).text)
    ctx.decide("city", "Lyon", why="it is near")


@gitstate.step
def price(ctx, item):
    if item == "yacht":
        raise LookupError("no yacht is for hire")
    ctx.append("outputs/items", item)
    ctx.set("outputs/cost", ctx.call("quote", len, item))


@gitstate.step
def settle(ctx):
    ctx.set("outputs/plan", ctx.get("outputs/plan").replace("by train", "by bus"))
    ctx.decide("city", "Nice", why="it is warm")


@gitstate.workflow(rules={"outputs/items": "append", "outputs/cost": "sum"})
def travel(flow):
    flow.run(plan)
    flow.parallel(price.bind(item) for item in flow.get("variables/items"))
    flow.run(settle)
    flow.wait("approval", ask="Shall we go?")


@pytest.fixture(scope="module")
def trip(runs):
    """A waiting run with a fork whose model answered otherwise, and `broken`, which failed in its fan-out."""
    lines = [f"Day {day}: walk." for day in range(1, 21)]
    with mock_model() as model:
        model.respond = lambda body: "\n".join([*lines, "Then go home by train, at noon."])
        run = travel.start(runs, "trip", {"goal": "See France", "variables": {"items": ["inn", "ferry"]}})
        with pytest.raises(LookupError):
            travel.start(runs, "broken", {"goal": "Sail", "variables": {"items": ["inn", "yacht", "map"]}})
        model.respond = lambda body: "Stay at home."
        travel.fork(runs, "trip", at="plan", branch="lazy", fresh=True)
    return run


def value_at(page, key):
    return page.locator(".line", has=page.locator(".key", has_text=re.compile(f"^{key}$"))).locator(".value")


def test_the_runs_are_listed_and_filtered(page, viewer, trip):
    page.goto(viewer.url)
    row = page.locator("a.run", has_text="trip")
    summary = trip.summary()
    tokens = str(summary.input_tokens + summary.output_tokens)
    expect(row.locator("> *")).to_have_text(
        ["trip", "waiting", "See France", str(summary.steps), tokens, "—", re.compile("just now|min ago")]
    )
    assert viewer.token not in page.url
    page.keyboard.type("/FAILED sail")
    expect(page.locator("a.run strong")).to_have_text(["broken"])
    page.keyboard.type("boat")
    expect(page.locator(".empty")).to_contain_text("No run fits")
    page.get_by_label("Filter").fill("france")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("trip")


def test_the_graph_has_every_kind_of_step_in_its_lane(page, show, trip):
    show("trip")
    expect(page.locator(".step-heading .name")).to_have_text("approval")
    expect(page.locator(".ask")).to_have_text("Shall we go?")
    expect(page.locator(".why")).to_contain_text("Waiting for approval")
    rows = page.locator(".row").evaluate_all(
        "rows => rows.map(row => [row.dataset.kind, row.querySelector('.revision').textContent,"
        " row.querySelector('.mark').classList[1]])"
    )
    assert [row[:2] for row in rows if row[2] == "lane-0"] == [
        ["wait", "v5"], ["step", "v4"], ["merge", "v3"], ["step", "v2"], ["start", "v1"]
    ]  # fmt: skip
    lanes = {revision: lane for _, revision, lane in rows}
    assert len({lanes["main.2.1:v3"], lanes["main.2.2:v3"], lanes["v3"]}) == 3
    assert ["fork", "lazy:v2"] in [row[:2] for row in rows]


def test_a_failed_run_opens_at_the_failure_on_its_unmerged_branch(page, show, trip):
    show("broken")
    expect(page.locator(".row[aria-current=true]")).to_contain_text("yacht")
    expect(page.locator(".notice")).to_have_text("LookupError: no yacht is for hire")
    expect(page.locator(".traceback")).to_contain_text("in price")


def test_a_step_shows_its_reads_its_changes_by_line_and_its_calls(page, show, trip):
    show("trip", at=trip.at("settle").id)
    expect(page.locator("section", has_text="Read").locator(".chips .path").first).to_have_text("outputs/plan")
    expect(page.locator(".diff-line .line-number")).to_have_text(["19", "20", "21", "21"])
    expect(page.locator(".diff-line mark")).to_have_text(["train", "bus"])

    show("trip", at=trip.at("plan").id, tab="calls")
    [call] = trip.at("plan").calls()
    expect(page.locator(".turn .role")).to_have_text(["system", "user", "answer"])
    expect(page.locator(".said")).to_contain_text(["Be brief.", "Plan: See France", "by train"])
    expect(page.locator(".facts .badge")).to_have_text(
        ["temperature 0.2", f"tokens {call.input_tokens} in, {call.output_tokens} out", re.compile(r"\d m?s$")]
    )
    page.locator("summary").click()
    expect(value_at(page, "temperature")).to_have_text("0.2")


def test_clicking_a_value_names_the_step_that_wrote_it(page, show, trip):
    show("trip", tab="state")
    value_at(page, "cost").click()
    expect(page.locator(".author .name")).to_have_text(["merge price", "price", "price"])
    value_at(page, "cost").click()
    page.locator(".value", has_text="ferry").first.click()
    page.locator(".author .step-link").click()
    expect(page.locator(".step-heading h2")).to_have_text("priceferry")


def test_a_merge_shows_its_rules_and_stale_reads(page, show, runs, request):
    run = runs.create(request.node.name, {"draft": "a", "cost": 0}, rules={"cost": "sum"})
    run.commit("v1", "edit", branch="editor", set={"draft": "b", "cost": 1})
    run.commit("v1", "approve", branch="reviewer", reads=["draft"], set={"cost": 2})
    run.merge(["editor", "reviewer"])
    show(run.name)
    expect(page.locator(".rule")).to_have_text(["costsum"])
    expect(page.locator(".notice")).to_have_text("approve on reviewer read draft, which edit on editor changed")
    expect(page.locator(".row[data-kind=merge]")).to_contain_text("1 stale read")


def test_decisions_show_what_is_in_force_and_what_it_superseded(page, show, trip):
    show("trip", view="decisions")
    expect(page.locator(".decision")).to_have_text([re.compile("Nice.*warm.*in force.*v4"), re.compile("Lyon.*supers")])
    page.get_by_label("Branch").select_option("lazy")
    expect(page.locator(".decision .revision")).to_have_text(["lazy:v5", "lazy:v3"])


def test_a_difference_is_shown_with_its_cause(page, show, trip):
    show("trip", view="compare", difference=0)
    expect(page.locator(".body > h2")).to_have_text("planWording onlyFirst difference")
    expect(page.locator(".cause")).to_contain_text("Cause: the model's answer.")
    expect(page.locator(".diff-line.added")).to_contain_text(["Stay at home."])
    expect(page.locator(".column .turn.answer")).to_contain_text(["Day 1", "Stay at home."])
    page.keyboard.press("j")
    expect(page.locator(".body > h2")).to_have_text(re.compile("settle.*Follows"))


def test_two_runs_are_compared(page, show_live, trip):
    show_live("trip", view="compare")
    page.get_by_label("Run b").select_option("broken")
    expect(page.locator(".cause")).to_contain_text("Cause: the input.")


def test_keys_walk_the_steps_and_the_address_follows(page, show, trip):
    show("trip")
    expect(page.locator(".step-heading .name")).to_have_text("approval")
    page.keyboard.type("jjk2")
    expect(page.locator(".step .tabs [aria-current]")).to_have_text("State")
    page.reload()
    expect(page.locator(".step-heading .name")).to_have_text("settle")
    assert trip.at("settle").id in page.url
    page.keyboard.press("g")
    expect(page.locator("[data-command=git] button")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.endswith(f"/trip.git show {trip.at('settle').id[:10]}")

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    before = background()
    page.keyboard.press("t")
    assert {before, background()} == {"rgb(255, 255, 255)", "rgb(20, 21, 26)"}
    page.keyboard.press("?")
    expect(page.locator("dialog")).to_be_visible()


def test_copied_commands_work_in_a_shell_whatever_the_name(page, show_live, runs, model):
    name = "-it's $(here)\n"
    run = travel.start(runs, name, {"goal": "Go", "variables": {"items": ["inn"]}})
    show_live(name, at=run.at("settle").id)

    def pasted(command, before=""):
        line = page.locator(f"[data-command={command}] code").text_content()
        return subprocess.run(["bash", "-c", before + line], capture_output=True, text=True, check=True).stdout

    assert "state/decisions.json" in pasted("git")
    words = pasted("fork", before="printf '%s\\0' ").split("\0")[1:-1]
    expect(page.locator("[data-command=fork] var")).to_have_text("workflow.py")
    expect(page.locator("[data-command=fork]")).to_contain_text("Replace workflow.py")
    for ending in ("", "-2"):
        cli(None, *[__file__ if word == "workflow.py" else word for word in words])
        assert run.head(f"retry-{run.at('settle').id[:6]}{ending}").step.kind == "wait"


def test_markup_in_a_run_stays_text(page, show, runs, request):
    run = runs.create(f"{MARKUP}{request.node.callspec.id}", {"goal": MARKUP, "decisions": []})
    call = {"model": MARKUP, "request": {"messages": [{"role": MARKUP, "content": MARKUP}]}, "response": MARKUP}
    writes = {(MARKUP,): MARKUP, "__proto__": {"pooled": 0}, "turned": "a\u202eb\ud800"}
    decision = {"name": MARKUP, "value": MARKUP, "why": MARKUP}
    run.commit("main", MARKUP, agent=MARKUP, set=writes, append={"decisions": decision}, calls=[call])
    run.commit("v1", MARKUP, branch=MARKUP, set={"goal": MARKUP * 2})
    for place, selector in [
        ({}, ".step-heading .name"),
        ({"tab": "calls"}, ".turn.answer .prose"),
        ({"view": "decisions"}, ".decision .prose"),
        ({"view": "compare"}, ".body > h2 .name"),
        ({"tab": "state"}, ".tree > .changed > .line > .key >> nth=0"),
    ]:
        show(run.name, **place)
        expect(page.locator(selector)).to_have_text(MARKUP)
        expect(page.locator("img, b")).to_have_count(0)
    expect(value_at(page, "turned")).to_have_text(r"a\u202eb\ud800")
    expect(value_at(page, "pooled")).to_have_text("0")
    assert page.title() == f"{run.name} · gitstate"
    refusal = page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }")
    assert refusal == "TypeError"
    page.faults.clear()


def test_new_steps_and_runs_appear_as_they_happen(page, viewer, runs):
    page.goto(viewer.url)
    expect(page.locator(".title p")).to_contain_text(" in ")
    run = runs.create("growing", {"n": 0})
    page.locator("a.run", has_text="growing").click()
    expect(page.locator(".row")).to_have_count(1)
    run.commit("main", "first", set={"n": 1})
    expect(page.locator(".step-heading .name")).to_have_text("first")
    page.locator(".row", has_text="start").click()
    run.commit("v1", "aside", branch="side", set={"n": 2})
    expect(page.locator(".row .name")).to_have_text(["first", "aside", "start"])
    expect(page.locator(".totals")).to_have_text("1 step")
    expect(page.locator(".step-heading .name")).to_have_text("start")


def test_a_running_workflow_is_followed_to_its_end(page, show_live, runs):
    began, may_end = threading.Event(), threading.Event()

    @gitstate.step
    def linger(ctx):
        began.set()
        may_end.wait(60)

    with ThreadPoolExecutor() as threads:
        threads.submit(gitstate.workflow(lambda flow: flow.run(linger)).start, runs, "lingering")
        assert began.wait(60)
        show_live("lingering")
        expect(page.locator(".standing .status")).to_have_text("running")
        may_end.set()
    expect(page.locator(".standing .status")).to_have_text("done")
    expect(page.locator(".step-heading .name")).to_have_text("linger")


def test_a_long_run_is_drawn_a_screen_at_a_time(page, show, runs):
    if "long" not in runs:
        run = runs.create("long", {"n": 0})
        for n in range(1, 260):
            run.commit("main", f"turn {n}", set={"n": n})
    show("long")
    expect(page.locator(".step-heading .name")).to_have_text("turn 259")
    assert page.locator(".row").count() < 40
    page.locator(".graph").evaluate("graph => graph.scrollTop = 1e6")
    expect(page.locator(".row", has_text="turn 155")).to_be_attached()
    show("long", at=runs.open("long").at("v3").id)
    expect(page.locator(".row[aria-current=true] .name")).to_have_text("turn 2")
    expect(page.locator(".row[aria-current=true]")).to_be_in_viewport()


def test_large_values_come_a_part_at_a_time(page, show, runs, request):
    messages = [{"role": "user", "content": f"message {n}"} for n in range(70)]
    run = runs.create(request.node.name, {"text": "Word. " * 900_000, "numbers": list(range(500))})
    run.commit("main", "chat", calls=[{"request": {"messages": messages}, "response": "Yes."}])
    show(run.name, tab="state")
    value_at(page, "text").get_by_text("5,398,500 characters left").click()
    expect(value_at(page, "text")).to_contain_text("5,368,500 characters left")
    assert len(page.locator("main").text_content()) < 40_000
    page.get_by_role("button", name="numbers").click()
    page.get_by_text("488 left").click()
    expect(page.locator(".value.number")).to_have_text([str(n) for n in range(62)])
    page.keyboard.press("3")
    page.get_by_text("Show earlier (41 messages)").click()
    expect(page.locator(".turn.user .said")).to_have_text([f"message {n}" for n in range(11, 70)])


def test_empty_and_error_states_say_what_to_do(page, store):
    with Viewer(store) as viewer:
        page.goto(viewer.origin)
        expect(page.get_by_role("alert")).to_contain_text("needs its token")
        expect(page.locator(".top .status:visible")).to_have_text("locked")
        page.goto(viewer.url)
        expect(page.locator(".empty")).to_contain_text("no runs here yet")
        verbs = ("record", "run", "import")
        expect(page.locator(".empty code")).to_contain_text([f"--store {store.path} {verb}" for verb in verbs])
        store.create("trip", {})
        page.goto(viewer.at(run="trap"))
        expect(page.get_by_role("alert")).to_contain_text("Did you mean 'trip'?")
        for place, advice in [
            ({"at": "v9"}, "has no snapshot 'v9'"),
            ({"view": "decisions"}, "ctx.decide"),
            ({"view": "compare"}, "nothing to compare"),
            ({"view": "why"}, "gitstate why"),
            ({"tab": "calls"}, "made no calls"),
        ]:
            page.goto(viewer.at(run="trip", **place))
            expect(page.locator(".empty")).to_contain_text(advice)
        viewer.stop()
        expect(page.get_by_text("disconnected")).to_be_visible()
        expect(page.locator(".row")).to_have_count(1)


def test_a_malformed_edit_made_with_git_hides_nothing_else(page, show, runs, tmp_path, request):
    run = runs.create(f"edited-{request.node.callspec.id}", {"goal": "Go"})
    git(tmp_path, "clone", run.path, "copy")
    for name, text in [("goal.txt", "Stay\n"), ("cost.json", "{oops")]:
        (tmp_path / "copy/state" / name).write_text(text)
        git(tmp_path / "copy", "add", "state")
        git(tmp_path / "copy", "commit", "-m", f"edit {name}")
    git(tmp_path / "copy", "push")
    show(run.name)
    expect(page.get_by_role("alert")).to_contain_text("cost.json")
    page.keyboard.press("j")
    expect(page.locator(".side .value")).to_have_text(["Go", "Stay"])
    (tmp_path / "copy/state/cost.json").write_text("12")
    git(tmp_path / "copy", "commit", "-am", "correct cost.json")
    git(tmp_path / "copy", "push")
    (tmp_path / "report-0.html").unlink(missing_ok=True)
    page.goto("about:blank")
    show(run.name, at=run.head().id)
    expect(page.locator(".side .value")).to_have_text(["12"])


def test_a_report_without_calls_says_so(page, show_report, trip):
    show_report("trip", "--without-calls", at=trip.at("plan").id, tab="calls")
    expect(page.locator(".call")).to_contain_text("prompts and answers were left out")
    expect(page.locator(".facts")).to_contain_text("temperature 0.2")


def test_a_report_holds_the_values_and_names_the_authors_that_the_store_does(page, show_report, runs):
    window = [f"{n} " + "x" * 90 for n in range(60)]
    state = {"log": ["same"], "window": window, "wide": {f"k{n}": n for n in range(1100, 0, -1)}, "n": 0, "best": 0}
    odd = {"float": 1.0, "huge": 2**2000, "bytes": b"\0\xff", "nan": float("nan"), "": [{}, [], None, True, ""]}
    run = runs.create("twins", {**state, "odd": odd}, rules={"log": "append", "n": "sum", "best": "max"})
    run.commit("main", "slide", set={"window": [*window[2:], "y" * 40_000]}, append={"log": "same"})
    for n, side in enumerate("ab", 1):
        run.commit("v2", side, branch=side, append={"log": "same"}, set={"n": n, "best": 3 - n, side: {"deep": [n]}})
    run.merge(["a", "b"])
    run.commit("main", "again", set={"wide/k1100": 1100, "wide/k1099": 0, "window/3": "edited"}, delete=["odd/nan"])
    run.commit("main", "cut", branch="fix", delete=["window/1"])
    head = run.adopt("fix")
    show_report("twins", tab="state")
    page.get_by_role("button", name="wide").click()
    page.get_by_role("button", name="window").click()
    expect(value_at(page, "float")).to_have_text("1.0")
    expect(value_at(page, "huge")).to_have_text(hex(2**2000))
    expect(value_at(page, "bytes")).to_have_text("00ff")
    expect(value_at(page, "wide")).to_have_text("{ 1,100 keys }")
    page.locator(".traceable").evaluate_all("values => values.forEach(value => value.click())")
    expect(page.locator(".author[aria-busy]")).to_have_count(0)
    found = page.locator(".author").evaluate_all(
        "all => all.map(author => [author.querySelector('.path').textContent, author.querySelector('a').hash,"
        " author.parentNode.querySelector('.value').textContent])"
    )
    assert len(found) > 40
    for path, link, text in found:
        assert link.endswith(gitstate.blame(head, path).step.snapshot), path
        if path.startswith(("wide/", "window/", "log/")):
            assert text == str(head.get(path))
    assert [path for path, *_ in found if path.startswith("wide/")][:3] == ["wide/k1100", "wide/k1099", "wide/k1098"]
