"""The views that explain a run: conversations, search, files, blame, `why` and comparisons."""

import contextlib
import json
import random
import re

import pytest
from playwright.sync_api import expect

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from gitstate_daemon.viewer.outlines import preview
from support import graphs, viewed_runs
from support.cli import cli


@pytest.fixture(scope="module")
def shop(runs):
    return viewed_runs.shop(runs)


@pytest.fixture(scope="module")
def lost(runs):
    return viewed_runs.lost(runs)


def test_a_command_opens_at_the_end_of_its_conversation(page, show, shop):
    show("shop")
    expect(page.locator(".turn.answer")).to_contain_text("We have it")
    expect(page.locator(".turn.answer")).to_be_in_viewport()
    expect(page.locator(".row .note")).to_contain_text(["exit status 0", "We have it", "Shelf 4", "→ lookup"])
    expect(page.locator(".tool-call").last).to_have_text(re.compile("lookup.*tea19.*result.*Shelf 4"))
    expect(page.locator(".context .badge")).to_have_text(["2 added", "4 dropped", "1 truncated"])
    expect(page.locator(".turn.dropped").first).to_contain_text("Is there any tea17")
    expect(page.locator(".tool-call", has_text="truncated")).to_contain_text("tea18")
    page.get_by_text("Show earlier").click()
    page.get_by_text("Show earlier (").click()
    expect(page.locator(".turn").first).to_have_text("systemYou keep a shop.")

    show("shop", at=shop.at("lookup#1").id)
    expect(page.locator(".turn > .role")).to_have_text(["system", "user", "answer"])
    expect(page.locator(".given")).to_contain_text("Shelf 4")
    expect(page.locator("[data-command=fork] code")).to_contain_text("-- python agent.py")


LISTS = {
    "anthropic": [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "sky", "input": {"at": "Oslo"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Snow"}]},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "Weather?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "sky", "args": {"at": "Oslo"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "sky", "response": {"is": "Snow"}}}]},
    ],
    "responses": [
        {"role": "user", "content": "Weather?"},
        {"type": "function_call", "call_id": "t", "name": "sky", "arguments": '{"at": "Oslo"}'},
        {"type": "function_call_output", "call_id": "t", "output": "Snow"},
    ],
    "langchain": [
        {"type": "human", "content": "Weather?"},
        {"type": "ai", "content": "", "tool_calls": [{"id": "t", "name": "sky", "args": {"at": "Oslo"}}]},
        {"type": "tool", "tool_call_id": "t", "content": "Snow"},
    ],
}


def test_any_list_of_messages_reads_as_a_conversation(page, show, runs, request):
    run = runs.create(request.node.name, {})
    steps = [run.commit("main", name, set={f"chats/{name}": messages}) for name, messages in LISTS.items()]
    for step in steps:
        show(run.name, at=step.id)
        expect(page.locator(".step-heading .name")).to_have_text(step.step.name)
        expect(page.locator(".turn")).to_have_text([re.compile("user.*Weather"), re.compile("sky.*Oslo.*Snow")])


def test_a_thread_opens_where_langgraph_would_go_on(page, show, runs, request):
    name = f"thread-{request.node.callspec.id}"
    graph, config = graphs.chat().compile(checkpointer=GitStateSaver(runs)), graphs.thread(name)
    graph.invoke({"messages": [("user", "one")]}, config)
    earlier = graph.get_state(config).config
    for word in ("two", "three"):
        graph.invoke({"messages": [("user", word)]}, config)
    graph.invoke({"messages": [("user", "instead")]}, earlier)
    show(name)
    texts = [message.content for message in graph.get_state(config).values["messages"]]
    assert texts[-1] == "You said instead"
    expect(page.locator(".turn .said")).to_have_text(texts)
    expect(page.locator(".row[aria-current=true] .note")).to_have_text("assistant: You said instead")
    copied = json.loads(page.locator("[data-command=config] code").text_content())
    assert copied == graph.get_state(config).config


def test_a_delta_channel_reads_as_the_list_that_its_writes_make(page, show, runs, request):
    one, two, edited = ({"role": "user", "content": text, "id": id} for text, id in ["1a", "2b", "3a"])
    run = runs.create(request.node.name, {"messages": {"$seed": [one], "$writes": [[two]]}})
    run.commit("main", "edit", append={"messages/$writes": [edited]})
    show(run.name)
    expect(page.locator(".turn:not(.dropped) .said")).to_have_text(["3", "2"])
    page.keyboard.press("2")
    page.locator(".changed .value.list").click()
    expect(page.locator(".author .name")).to_have_text("edit")


def test_search_finds_names_values_prompts_answers_and_results(page, show, shop):
    show("shop")
    expect(page.locator(".turn.answer")).to_be_visible()
    page.keyboard.type("/KEEP a shop\n")
    expect(page.locator(".found")).to_have_text([re.compile("model.*v2.*call request/messages/0/content.*You keep")])
    expect(page.locator(".call .turn.system")).to_contain_text("You keep a shop.")
    page.wait_for_function("() => CSS.highlights.get('found').size === 1")
    for text, place in [("answer 8.", "state outputs/answer"), ("tins of", "call response"), ("exit", "step name")]:
        page.get_by_label("Search").fill(text)
        expect(page.locator(".found code", has_text=place).first).to_be_visible()
        expect(page.locator(".found mark").first).to_have_text(text)
    page.get_by_label("Search").fill("coffee")
    expect(page.locator(".results")).to_have_text("Nothing holds it.")
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="1 failure").click()
    expect(page.locator(".notice.failed")).to_have_text("OSError: no line")


@gitstate.step
def count(ctx, n):
    ctx.set("variables/n", 100 // n)


@gitstate.workflow
def patient(flow):
    for n in range(-2, 120):
        with contextlib.suppress(ZeroDivisionError):
            flow.run(count, n)
    flow.wait("approval")


def test_a_caught_failure_and_a_wait_are_a_click_away(page, show, runs):
    if "patient" not in runs:
        patient.start(runs, "patient")
    show("patient")
    page.get_by_role("button", name="1 failure").click()
    expect(page.locator(".notice.failed")).to_contain_text("ZeroDivisionError")
    page.get_by_role("button", name="1 failure").click()
    expect(page.locator(".row[aria-current=true]")).to_be_in_viewport()
    page.get_by_role("button", name="1 wait").click()
    expect(page.locator(".step-heading .name")).to_have_text("approval")


def test_a_step_shows_its_file_changes_and_its_tree(page, show, runs, tmp_path):
    if "coded" not in runs:
        viewed_runs.coded(runs, tmp_path / "project")
    show("coded")
    expect(page.locator(".file header")).to_have_text(["logo.pngadded", "old.txtremoved", "src/tax.pychanged"])
    expect(page.locator(".file").first).to_contain_text("binary file of 6 bytes")
    expect(page.locator(".file .diff-line.added")).to_contain_text(["round(n * 0.2, 2)"])
    page.keyboard.press("5")
    expect(page.locator(".files .key")).to_have_text(["src/", "tax.py", "README.md", "logo.png"])
    page.get_by_role("button", name="README.md").click()
    page.get_by_text("2,400 characters left").click()
    expect(page.locator(".source")).to_have_text("A long read. " * 300)
    page.get_by_label("Search").fill("round(")
    expect(page.locator(".found code")).to_have_text(["file src/tax.py:2"])


def test_why_shows_the_culprit_its_probes_and_both_answers(page, show, lost):
    run, found = lost
    show("lost", view="why")
    expect(page.locator(".diagnosis > h2")).to_have_text("The run was lost at classify.")
    expect(page.locator(".diagnosis")).to_contain_text(f"{int(found.confidence * 100)}% confidence")
    expect(page.locator(".columns .prose")).to_have_text(["complaint", "refund"])
    expect(page.locator(".probe .badge")).to_have_text([re.compile(probe.outcome) for probe in found.tried])
    page.get_by_text("Compare main with").click()
    expect(page.locator(".body > h2")).to_contain_text("classifyDecisive")
    assert run.at("classify").id in page.locator(".column .step-link").first.get_attribute("href")


def forked(runs, name, steps):
    """Main words each step in one way, and two forks in another. Only their last steps differ in substance."""
    run = runs.create(name, {})
    for branch, words in [("main", "as one would say it"), ("a", "in quite some other words"), ("b", "in yet a third")]:
        head = run.at("v1")
        for n in range(steps):
            head = run.commit(head, "say", branch=branch, set={f"said/{n}": f"Here is what step {n} says, {words}."})
        run.commit(head, "decide", branch=branch, set={"label": branch})
    return run


def test_compare_leads_with_the_decisive_difference_and_offers_only_what_it_has(page, show, runs, request):
    run = forked(runs, request.node.name, 40)
    for branch in "ab":
        show(run.name, branch=branch)
        expect(page.locator(".step-heading")).to_contain_text(f"{branch}:v42")
        page.get_by_role("link", name="compare", exact=True).click()
        expect(page.get_by_label("Branch of b")).to_have_value(branch)
    expect(page.locator(".body > h2")).to_contain_text("decideDecisive")
    expect(page.locator(".pair[aria-current=true]")).to_be_in_viewport()
    page.get_by_label("Branch of a").focus()
    page.get_by_label("Branch of a").select_option("b")
    expect(page.get_by_label("Branch of b")).to_have_value("main")
    expect(page.get_by_label("Branch of a")).to_be_focused()
    assert sorted(page.get_by_label("Branch of b").locator("option").all_text_contents()) == ["a", "main"]
    page.get_by_label("Branch of b").select_option("a")
    expect(page.locator(".column .revision")).to_have_text(["b:v42", "a:v42"])


def test_compare_notices_that_a_branch_has_moved(page, show_live, runs):
    run = runs.create("moving", {})
    run.branch("twin", "main")
    show_live("moving", view="compare")
    expect(page.locator(".empty")).to_contain_text("No step differs")
    run.commit("twin", "first", set={"a": 1})
    expect(page.locator(".pair[href]")).to_have_count(1)
    run.commit("twin", "second", set={"b": 1})
    page.get_by_text("Compare again").click()
    expect(page.locator(".pair[href]")).to_have_count(2)


def tangled(runs, seed):
    """Sums, reordered lists and moved items, on branches that merge into each other and are adopted."""
    chance, rules = (
        random.Random(seed),
        {"cost": "sum", "log": "append", "best": "max", "order": "last", "note": "last"},
    )
    state = {"cost": 0, "log": ["x"], "best": 0, "order": [{"n": n} for n in range(5)], "own": {}, "note": ""}
    run = runs.create(f"tangled-{seed}", state, rules=rules)
    for branch in "ab":
        run.branch(branch, "main")
    for number in range(24):
        branch = chance.choice(["main", "a", "b"])
        head = run.head(branch)
        order = head.get("order")
        edits = [
            {"set": {"cost": head.get("cost") + number + 1}},
            {"append": {"log": chance.choice("xy")}, "set": {"best": chance.randrange(9)}},
            {"set": {"order": chance.sample(order, len(order))}},
            {"set": {"order": [*order[1:], {"n": number}], "note": chance.choice("pq")}},
            {"set": {f"own/{branch}/{number}": [number, {"deep": number}], "order/1/n": number}},
        ]
        run.commit(head, f"s{number}", branch=branch, **chance.choice(edits))
        if number % 4 == 3:
            run.merge([other for other in ("main", "a", "b") if other != branch][: chance.randint(1, 2)], into=branch)
    run.adopt("a")
    return run


def paths_in(value, path=()):
    yield path
    for key, item in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        yield from paths_in(item, (*path, str(key)))


@pytest.mark.parametrize("seed", [1, 2])
def test_a_report_blames_every_path_of_every_step_as_the_store_does(page, runs, tmp_path, seed):
    run, file = tangled(runs, seed), tmp_path / "report.html"
    cli(runs, "report", run.name, "-o", file)
    # The same page, but with its source of answers within this test's reach.
    text = re.sub(r"<meta http-equiv[^>]*>", "", file.read_text())
    file.write_text(text.replace("const source =", "const source = window.source ="))
    page.goto(file.as_uri())
    snapshots = {snapshot for branch in run.branches() for snapshot in run.log(branch)}
    asked = [(snapshot, path) for snapshot in snapshots for path in paths_in(snapshot.state)]
    answers = page.evaluate(
        "async asked => JSON.stringify((await Promise.all(JSON.parse(asked).map(of => source.ask('author', of))))"
        ".map(found => [found.step.id, found.rule ?? null, found.contributors.map(([s, added]) => [s.id, added])]))",
        json.dumps([{"at": snapshot.id, "path": path} for snapshot, path in asked]),
    )
    for (snapshot, path), answer in zip(asked, json.loads(answers), strict=True):
        found = gitstate.blame(snapshot, path)
        parts = [
            [part.step.snapshot, "" if part.added is None else preview(part.added, 60)] for part in found.contributors
        ]
        assert answer == [found.step.snapshot, found.rule, parts[-20:]], (snapshot, path)


def test_a_sum_names_each_step_and_its_amount(page, show, runs, request):
    run = runs.create(request.node.name, {"cost": 0}, rules={"cost": "sum"})
    run.commit("v1", "five", set={"cost": 5})
    run.commit(run.commit("v1", "ten", branch="side", set={"cost": 10}), "twenty", branch="side", set={"cost": 30})
    run.merge(["side"])
    show(run.name, tab="state")
    page.locator(".traceable").click()
    expect(page.locator(".author li")).to_have_text(["fivev2 added 5", "tenside:v2 added 10", "twentyside:v3 added 20"])


@gitstate.step
def ask(ctx, prompt, topic):
    answer = ctx.llm(prompt).text
    raise ValueError(f"Cannot use {answer!r} for {prompt}")


def test_a_report_without_calls_quotes_none_and_says_what_remains(page, runs, model, tmp_path):
    prompt, file = "Tell me about the zebra merger,\nin confidence.", tmp_path / "report.html"
    flow = gitstate.workflow(lambda flow: flow.run(ask, prompt, "animals"), name="secretive")
    for answer, execute in [
        ("Okapi", lambda: flow.start(runs, "secretive")),
        ("The walrus will\nbuy it in May.", lambda: flow.fork(runs, "secretive", at="v2", branch="b", fresh=True)),
    ]:
        model.respond = lambda body, answer=answer: answer
        with pytest.raises(ValueError, match="Cannot use"):
            execute()
    assert "Every state and file remains" in cli(runs, "report", "secretive", "-o", file, "--without-calls").err
    assert not re.search("zebra|confidence\\.|Okapi|walrus|in May", "".join(re.findall('json">(.*)', file.read_text())))
    page.goto(file.as_uri())
    expect(page.locator(".omitted")).to_contain_text("Every state and file remains")
    expect(page.locator(".notice.failed")).to_have_text("ValueError: Cannot use '[left out]' for [left out].")
    expect(page.locator(".arguments")).to_contain_text("animals")
