import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitstate
from support import desk
from support.cli import cli
from support.model import Answer


@gitstate.step
def classify(ctx, how="whole"):
    prompt = f"classify: {ctx.get('goal')}"
    said = ctx.llm(prompt).text if how == "whole" else "".join(ctx.stream(prompt))
    assert not (ctx.deps or {}).get("crash")
    ctx.set("variables/kind", said)


@gitstate.step
def look_up(ctx):
    ctx.now()
    ctx.set("variables/paid", [ctx.call("orders", lambda order: 40, order) for order in (1, 2)])


@gitstate.step
def settle(ctx):
    ctx.set("outputs/action", [ctx.get("variables/kind"), ctx.get("variables/paid")])


@gitstate.workflow
def refunds(flow):
    flow.run(classify, flow.get("variables/how", "whole"))
    flow.run(look_up)
    flow.run(settle)


FLOW = f"{__file__}:refunds"


@pytest.fixture
def run(store, model):
    model.script("complaint")
    return refunds.start(store, "r", {"goal": "Money back."})


@pytest.mark.parametrize("how", ["whole", "streamed"])
def test_an_answer_is_given_in_the_models_place_and_the_branch_replays(store, model, how):
    model.script("complaint")
    run = refunds.start(store, "r", {"goal": "Money back.", "variables": {"how": how}})
    refunds.fork(store, "r", at="classify", branch="b", answer="refund")

    assert run.head("b").get("outputs/action") == ["refund", [40, 40]]
    assert [call.edit for call in (*run.at("b:classify").calls(), *run.at("main:classify").calls())] == [True, False]
    difference = gitstate.compare(run, run.head("b")).decisive
    assert (difference.step, difference.cause) == ("classify", "edit")
    assert "+refund" in difference.diff
    assert refunds.replay(store, "r", branch="b").steps == 3
    assert len(model.requests) == run.summary().calls == 1


@pytest.mark.parametrize(("call", "paid"), [(None, [None, 40]), (3, [40, None])])
def test_a_result_is_given_to_one_call_of_the_step(store, run, call, paid):
    refunds.fork(store, "r", at="look_up", branch="b", result=None, call=call)
    assert run.head("b").get("variables/paid") == paid
    assert gitstate.compare(run, run.head("b")).first.cause == "edit"
    refunds.replay(store, "r", branch="b")


def test_an_edit_reaches_a_changed_request_and_outlasts_a_failure(store, model, run):
    with pytest.raises(AssertionError):
        refunds.fork(store, "r", at="classify", branch="b", set={"goal": "New."}, answer="refund", deps={"crash": 1})
    refunds.resume(store, "r", branch="b")
    assert (run.head("b").get("variables/kind"), len(model.requests)) == ("refund", 1)
    refunds.replay(store, "r", branch="b")


def test_an_edit_reaches_a_branch_that_ran_on_an_executor(store, model):
    with ThreadPoolExecutor(1) as executor:
        flow = gitstate.workflow(lambda flow: flow.parallel([classify.bind()], executor=executor), name="remote")
        run = flow.start(store, "r", {"goal": "Go."})
        flow.fork(store, "r", at="classify", branch="b", answer="refund")
    assert (run.head("b").get("variables/kind"), len(model.requests)) == ("refund", 1)


def test_an_effect_whose_result_is_replaced_is_not_made(store, lost):
    desk.desk.fork(store, "lost", at="send", branch="b", result="bounced")
    assert (lost.head("b").get("outputs/sent"), len(desk.sent)) == ("bounced", 1)


@pytest.mark.parametrize(
    "answer",
    [
        {"tool_calls": [{"name": "search", "arguments": {"query": "tea"}}]},
        '{"name": "search", "arguments": {"query": "tea"}}',
        '[{"function": {"name": "search", "arguments": "{\\"query\\": \\"tea\\"}"}}]',
    ],
)
def test_an_answer_may_ask_for_tools(store, model, answer):
    def search(query: str):
        """Look something up."""

    @gitstate.step
    def think(ctx):
        ctx.set("outputs/asked", [[call.name, call.arguments] for call in ctx.llm("Go.", tools=[search]).tool_calls])

    flow = gitstate.workflow(lambda flow: flow.run(think), name="thinking")
    model.script(Answer("Nothing to do."))
    flow.start(store, "r")
    run = flow.fork(store, "r", at="think", branch="b", answer=answer)
    assert run.head("b").get("outputs/asked") == [["search", {"query": "tea"}]]


@pytest.mark.parametrize(
    "saved", [b"two\nlines\n", b"\xef\xbb\xbftwo\r\nlines\r\n", "two\r\nlines".encode("utf-16")], ids=range(3)
)
def test_files_read_alike_however_they_were_saved(store, run, tmp_path, saved):
    (tmp_path / "said").write_bytes(saved)
    shown = cli(store, "fork", "r", FLOW, "--at", "classify", "--branch", "b", "--answer", f"@{tmp_path}/said")
    assert "  recorded  complaint\n  given     two\n            lines\n" in shown.err
    assert "0 calls made, 3 reused, 1 edited." in shown.out
    assert "edited" in cli(store, "log", "r@b").out
    assert run.head("b").get("variables/kind") == "two\nlines"
    assert "Cause: an edit. The model's answer was replaced in b." in cli(store, "compare", "r", "r@b", status=1).out


def test_a_result_that_looks_like_an_answer_is_shown_as_it_is(store, run):
    result = '{"text": "x", "tool_calls": [{"id": 1}]}'
    assert f"given     {result}" in cli(store, "fork", "r", FLOW, "--at", "look_up", "--result", result).err


def test_text_that_looks_like_json_or_a_file_stays_text(store, run, tmp_path):
    (tmp_path / "paid.json").write_text("7")
    for branch, text in enumerate(["@@ann", json.dumps({"name": "Ann"}), ""]):
        cli(store, "fork", "r", FLOW, "--at", "main:classify", "--branch", f"b{branch}", "--answer", text)
        assert run.head(f"b{branch}").get("variables/kind") == text.removeprefix("@")
    cli(store, "fork", "r", FLOW, "--at", "main:look_up", "--branch", "c", "--result", f"@{tmp_path}/paid.json")
    assert run.head("c").get("variables/paid") == [7, 40]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--at", "settle", "--answer", "x"], "made no model call"),
        (["--at", "classify", "--result", "1"], "which takes --answer"),
        (["--at", "look_up", "--result", "1", "--call", "9"], "Choose from 1 (now), 2 (orders), 3 (orders)"),
        (["--at", "look_up", "--result", "ok"], "JSON's quotes"),
        (["--at", "classify", "--answer", "x", "--result", "1"], "replaces one call"),
        (["--at", "classify", "--answer", '{"tool_calls": [{"name": "x",}]}'], "not valid JSON"),
        (["--at", "classify", "--answer", "@nowhere"], "write @@"),
    ],
)
def test_an_edit_that_fits_no_call_leaves_no_branch(store, run, words, said):
    assert said in cli(store, "fork", "r", FLOW, "--branch", "b", *words, status=1).err
    assert list(run.branches()) == ["main"]


def test_a_step_that_overwrites_what_was_set_is_named(store, run):
    with pytest.warns(gitstate.WorkflowWarning, match="'classify' overwrote .*variables/kind.* with --answer"):
        refunds.fork(store, "r", at="classify", branch="b", set={"variables/kind": "refund"})
    with warnings.catch_warnings(action="error"):
        refunds.fork(store, "r", at="main:look_up", branch="c", set={"variables/kind": "refund"})
        refunds.fork(store, "r", at="main:classify", branch="d", set={"variables/kind": "complaint"})
