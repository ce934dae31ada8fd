import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitstate
from gitstate._experiments.checks import _verdict_in
from gitstate._experiments.diagnoses import last_diagnosis
from support import desk
from support.cli import cli
from support.desk import Desk, is_refunded
from support.model import Answer

FLOW = desk.__file__
CHECK = f"{FLOW}:is_refunded"


def test_it_names_the_step_and_keeps_one_rescued_branch_that_replays(store, model, lost):
    asked = len(model.requests)
    found = gitstate.why(desk.desk, lost, is_refunded)

    assert (found.verdict, found.step, found.snapshot) == ("found", "classify", lost.at("classify").id)
    assert found.confidence >= 0.95
    assert (found.recorded.value, found.rescuing.value) == ("complaint", "refund")
    assert (found.calls, found.probes) == (len(model.requests) - asked, len(found.tried))
    assert list(lost.branches()) == ["main", found.rescued]
    assert is_refunded(lost.head(found.rescued))
    assert lost.at(found.rescuing_snapshot).get("variables/kind") == "refund"
    assert len(desk.sent) == 1
    assert any("'mail' was not really called" in note for note in found.notes)
    assert desk.desk.replay(store, "lost", branch=found.rescued).steps == 6
    assert gitstate.compare(lost, lost.head(found.rescued)).decisive.step == "classify"
    assert last_diagnosis(lost) == found
    assert lost.verify().ok
    assert gitstate.why(desk.desk, lost, is_refunded).rescued == "rescued-2"


def test_a_fault_in_prose_that_recurs_is_found(store, model):
    model.respond = Desk(summarise=itertools.cycle([True, True, False]))
    run = desk.desk.start(store, "r", {"goal": "Help."})
    found = gitstate.why(desk.desk, run, lambda last: "overdue" not in last.get("outputs/reply"))
    assert (found.verdict, found.step) == ("found", "summarise")


@pytest.mark.parametrize("outcome", [0, TimeoutError("no answer")])
def test_a_bad_tool_result_or_error_is_found(store, model, outcome):
    model.respond, outcomes = Desk(), iter([outcome])

    def orders():
        if isinstance(result := next(outcomes, 40), Exception):
            raise result
        return result

    try:
        desk.desk.start(store, "r", {"goal": "Help."}, deps={"orders": orders})
    except TimeoutError:
        assert outcome
    found = gitstate.why(desk.desk, store.open("r"), None if outcome else is_refunded, deps={"orders": orders})
    assert (found.step, found.rescuing.value) == ("look_up", 40)
    assert found.recorded.value == ({"error": {"type": "TimeoutError", "message": "no answer"}} if outcome else 0)


def test_no_step_is_named_for_a_run_that_always_fails(model, lost):
    model.respond = Desk(classify=itertools.repeat(True))
    found = gitstate.why(desk.desk, lost, is_refunded)
    assert (found.verdict, found.snapshot, found.rescued) == ("always_fails", None, None)
    assert list(lost.branches()) == ["main"]


def test_no_step_is_named_for_a_run_that_does_not_fail_again(store, model, monkeypatch):
    @gitstate.step
    def ask(ctx):
        ctx.llm("anything")
        assert not os.environ.get("DISK_IS_FULL")

    flow = gitstate.workflow(lambda flow: flow.run(ask), name="flaky")
    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setenv("DISK_IS_FULL", "1")
        flow.start(store, "r")
    found = gitstate.why(flow, store.open("r"))
    assert (found.verdict, found.snapshot, found.calls) == ("not_reproduced", None, 0)
    assert gitstate.why(flow, flow.start(store, "fine")).verdict == "not_reproduced"


@pytest.mark.parametrize("budget", [0, 1, 4])
def test_the_budget_is_never_passed(model, lost, budget):
    model.respond, asked = Desk(classify=itertools.repeat(True)), len(model.requests)
    found = gitstate.why(desk.desk, lost, is_refunded, budget=budget)
    assert (found.verdict, found.snapshot) == ("undecided", None)
    assert found.calls == len(model.requests) - asked <= budget


def test_an_outage_of_the_model_is_no_failure_of_the_agent(model, lost):
    model.respond = lambda body: Answer("bad key", status=401)
    found = gitstate.why(desk.desk, lost, is_refunded)
    assert found.verdict == "undecided"
    assert "bad key" in found.reason


@gitstate.step
def write(ctx, topic, place, source="goal"):
    ctx.set(f"outputs/{place}", ctx.llm(f"{topic}: {ctx.get(source)}").text)


def test_steps_that_cannot_reach_the_check_are_skipped(store, model):
    @gitstate.workflow
    def notes(flow):
        flow.run(write, "first", "wanted")
        for number in range(8):
            flow.run(write, "aside", f"aside{number}")

    def calls(name, check):
        model.respond = Desk(first=[True])
        found = gitstate.why(notes, notes.start(store, name, {"goal": "Go."}), check)
        assert found.step == "write#1"
        return found.calls

    narrow = calls("narrow", lambda last: "overdue" not in last.get("outputs/wanted"))
    assert narrow * 2 <= calls("wide", lambda last: "overdue" not in last.state["outputs"]["wanted"])


def test_a_step_that_failed_the_run_by_what_it_did_not_write_is_found(store, model):
    @gitstate.step
    def decide(ctx):
        ctx.set(f"outputs/{ctx.llm('classify: it').text}", True)

    @gitstate.workflow
    def flow(flow):
        for step in (write.bind("first", "note"), decide.bind(), write.bind("last", "aside")):
            flow.run(step)

    model.respond = Desk(classify=[True])
    run = flow.start(store, "r", {"goal": "Go."})
    assert (
        gitstate.why(flow, run, lambda last: last.get("outputs/note") and last.get("outputs/refund")).step == "decide"
    )


@gitstate.workflow
def panel(flow):
    flow.parallel([write.bind(topic, topic) for topic in ("left", "middle", "right")])
    flow.run(write, "verdict", "verdict", "outputs")


def is_on_time(last):
    return "overdue" not in last.get("outputs/verdict")


def test_the_branch_of_a_fan_out_is_found(store, model):
    model.respond = Desk(middle=[True, True])
    run = panel.start(store, "r", {"goal": "Go."})
    found = gitstate.why(panel, run, is_on_time)
    assert run.at(found.snapshot).step.args["topic"] == "middle"
    assert panel.replay(store, "r", branch=found.rescued).steps == 4


def test_probes_run_on_an_executor_and_make_no_effect_there(lost):
    class Counting(ThreadPoolExecutor):
        jobs = 0

        def submit(self, *job):
            self.jobs += 1
            return super().submit(*job)

    with Counting(2) as executor:
        found = gitstate.why(desk.desk, lost, is_refunded, executor=executor)
    assert (found.step, len(desk.sent)) == ("classify", 1)
    assert executor.jobs > found.probes
    assert found.calls == sum(probe.calls for probe in found.tried) > 0
    assert lost.head("rescued").calls()[0].edit


def test_probes_run_side_by_side(model, lost):
    answer, meeting, met = Desk(classify=itertools.repeat(True)), threading.Barrier(2), threading.Event()

    def respond(body):
        try:
            if not met.is_set():
                meeting.wait(0.5)
                met.set()
        except threading.BrokenBarrierError:
            meeting.reset()
        return answer(body)

    model.respond = respond
    gitstate.why(desk.desk, lost, is_refunded, budget=20)
    assert met.is_set()


def test_a_person_is_not_asked_again_however_the_question_is_worded(store, model):
    @gitstate.workflow
    def reviewed(flow):
        flow.run(write, "draft", "draft")
        flow.wait("approval", ask=flow.get("outputs/draft"), into="variables/approved")
        flow.run(write, "verdict", "verdict", "outputs/draft")

    model.respond = Desk(draft=[True])
    reviewed.start(store, "r", {"goal": "Go."}).send("approval", "yes")
    found = gitstate.why(reviewed, run := reviewed.resume(store, "r"), is_on_time)
    assert (found.step, run.head("rescued").get("variables/approved")) == ("write#1", "yes")


def test_an_effect_that_the_run_never_made_needs_a_stub_if_its_result_matters(store, model):
    @gitstate.step
    def pay(ctx):
        if ctx.llm("classify: it").text == "refund":
            ctx.set("outputs/receipt", ctx.call("pay", pytest.fail, effect=True)["id"])

    flow, model.respond = gitstate.workflow(lambda flow: flow.run(pay), name="paying"), Desk(classify=[True])
    run = flow.start(store, "r")
    found = gitstate.why(flow, run, lambda last: last.get("outputs/receipt"))
    assert found.verdict == "undecided"
    assert "--stub-tool pay=JSON" in found.reason
    paid = gitstate.why(flow, run, lambda last: last.get("outputs/receipt"), stub_tools={"pay": {"id": 7}})
    assert paid.step == "pay"


def test_the_command_line_with_each_kind_of_check(store, model, lost):
    desk.desk.start(store, "good", {"goal": "My money back, please."})
    shown = cli(store, "why", "lost", FLOW, "--check", CHECK, "--like", "good", "good")
    assert f"lost was lost at classify ({lost.at('classify').id[:8]}), with 9" in shown.out
    assert "  recorded  complaint\n  rescuing  refund\n" in shown.out
    assert "✓ from classify" in shown.err

    document = cli(store, "why", "lost", FLOW, "--check-command", "grep -q '\"refund\": 40'", "--json").json
    assert (document["verdict"], document["snapshot"]) == ("found", lost.at("classify").id)
    assert document.keys() >= {"confidence", "rescued", "probes", "calls"}

    def respond(body, answer=model.respond):
        prompt = body["messages"][-1]["content"]
        is_judge = prompt.startswith("Requirement: they get their money")
        return answer(body) if not is_judge else "It says so. PASS" if '"refund": 40' in prompt else "No. FAIL"

    model.respond, asked = respond, len(model.requests)
    document = cli(store, "why", "lost", FLOW, "--judge", "they get their money", "--json").json
    assert (document["step"], document["calls"]) == ("classify", len(model.requests) - asked)
    assert "budget of 0" in cli(store, "why", "lost", FLOW, "--check", CHECK, "--budget", 0, status=1).out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Give the agent"),
        ([FLOW, "--check", "pytest -q"], "--check-command"),
        ([FLOW, "--check", CHECK, "--judge", "fine"], "Give one of"),
        ([FLOW, "--check", CHECK, "--like", "lost"], "does not pass either"),
        ([FLOW, "--check-command", "no-such-program-here"], "Cannot run the check"),
        (["--", "python", "agent.py"], "not the recording of a command"),
    ],
)
def test_mistakes_are_named_before_any_model_call(store, model, lost, words, said):
    asked, result = len(model.requests), cli(store, "why", "lost", *words, status=None)
    assert result.status
    assert said in result.err
    assert len(model.requests) == asked


def test_the_result_follows_a_cleaned_copy_and_goes_with_the_calls(store, lost):
    gitstate.why(desk.desk, lost, is_refunded)
    cli(store, "clean", "lost", "tidy", "--redact", "money")
    tidy = store.open("tidy")
    assert last_diagnosis(tidy).snapshot == tidy.at("classify").id != lost.at("classify").id
    gitstate.drop_calls(lost)
    assert last_diagnosis(store.open("lost")) is None
    with pytest.raises(gitstate.CallNotFound, match="lacks its calls"):
        gitstate.why(desk.desk, store.open("lost"), is_refunded)


def test_no_step_is_blamed_for_what_a_person_set(store, model):
    model.respond = Desk()
    run = desk.desk.start(store, "r", {"goal": "Help."})
    desk.desk.fork(store, "r", at="settle", branch="b", set={"variables/paid": 0})
    found = gitstate.why(desk.desk, run.head("b"), is_refunded)
    assert (found.verdict, found.branch) == ("always_fails", "b")
    assert any("edited by hand" in note for note in found.notes)


def test_a_mistake_in_the_check_shows_in_the_verdict(lost):
    found = gitstate.why(desk.desk, lost, lambda last: last.get("outputs/refnd"))
    assert found.verdict == "always_fails"
    assert "'outputs/refnd'" in found.notes[0] and "Did you mean" in found.notes[0]


def test_an_adopted_branch_is_searched_as_the_run(store, model):
    model.respond = Desk(classify=[False, True])
    run = desk.desk.start(store, "r", {"goal": "Help."})
    desk.desk.fork(store, "r", at="classify", branch="b", fresh=True, allow_effects=True)
    cli(store, "adopt", "r", "b")
    found = gitstate.why(desk.desk, run, is_refunded)
    assert (found.step, found.snapshot) == ("classify", run.at("b:classify").id)
    assert is_refunded(run.head(found.rescued))


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("It names its sources. PASS", True),
        ("It would pass if it did.\n\n**FAIL**", False),
        ("FAIL. It would PASS if it named them.", False),
        ("PASS - nothing here would FAIL it.", True),
        ("Verdict: Pass", True),
        ("So my answer is FAIL", False),
        ("It does not PASS.", None),
        ("It does not pass.", None),
        ("It may PASS or FAIL", None),
    ],
)
def test_a_judge_is_understood_or_refused(answer, passes):
    if passes is None:
        with pytest.raises(gitstate.ModelError):
            _verdict_in(answer)
    else:
        assert _verdict_in(answer) is passes


def test_a_judge_that_fails_once_does_not_end_the_search(model, lost):
    answer, turns = model.respond, itertools.count()

    def respond(body):
        prompt = body["messages"][-1]["content"]
        if not prompt.startswith("Requirement"):
            return answer(body)
        return "Hard to say." if next(turns) == 2 else "PASS" if '"refund": 40' in prompt else "FAIL"

    model.respond = respond
    found = gitstate.why(desk.desk, lost, judge="they get their money")
    assert (found.step, [probe.outcome for probe in found.tried].count("stopped")) == ("classify", 1)


@pytest.mark.parametrize("waits_for", ["model", "check"])
def test_ctrl_c_waits_for_neither_a_model_nor_a_check(store, model, lost, tmp_path, waits_for):
    scratch, pipe, asked = tmp_path / "scratch", tmp_path / "pipe", threading.Event()
    scratch.mkdir()
    os.mkfifo(pipe)
    check = f"grep -q '\"refund\": 40' && echo >{pipe} && sleep 600"
    if waits_for == "model":
        model.respond = lambda body: asked.set() or Answer("late", delay=600)
    words = [sys.executable, "-m", "gitstate", "--store", store.path, "why", "lost", FLOW, "--check-command", check]
    with subprocess.Popen(
        words,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            assert asked.wait(60) if waits_for == "model" else pipe.read_text()
            child.send_signal(signal.SIGINT)
            assert b"Traceback" not in child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert (child.returncode, list(scratch.iterdir()), list(lost.branches())) == (130, [], ["main"])
