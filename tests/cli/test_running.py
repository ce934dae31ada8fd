"""run, resume, fork and replay, and loading the workflow that they are given."""

import contextlib
import os
import pty
import shlex
import signal
import subprocess
import textwrap

import pytest

from support.cli import cli, cli_process, command_line

REPORT = """
import os

@gitstate.step
def plan(ctx):
    ctx.set("outputs/plan", ctx.llm(f"Plan {ctx.get('goal')}").text)

def search(topic):
    if topic == os.environ.get("MISSING_PAGE"):
        raise LookupError(f"no page on {topic}")
    return topic.upper()

@gitstate.step
def research(ctx, topic):
    ctx.append("outputs/notes", ctx.call("search", search, topic))

@gitstate.step
def write(ctx):
    ctx.set("outputs/report", ctx.llm(f"Write up {ctx.get('outputs/notes')}").text)

@gitstate.workflow(rules={"outputs/notes": "append"})
def report(flow):
    flow.run(plan)
    flow.parallel(research.bind(topic) for topic in ("air", "light"))
    flow.run(write)
"""

ONE_STEP = """
@gitstate.workflow
def only(flow):
    flow.run(work)
"""


@pytest.fixture
def flow(tmp_path):
    def save(*sources, name="flow.py"):
        path = tmp_path / name
        path.write_text("import gitstate\n" + "".join(map(textwrap.dedent, sources)))
        return path

    return save


def paste(said, after, **blanks):
    """Run the command line that was suggested."""
    [suggested] = [row.partition(after)[2] for row in said.splitlines() if after in row]
    return cli(None, *(blanks.get(word, word) for word in shlex.split(suggested)[1:]))


def test_run_reports_progress_and_the_outcome(store, flow, model):
    result = cli(store, "run", flow(REPORT), "--id", "r1", "--goal", "sky", "--model", "other")
    assert "r1 is done: 4 steps run; 4 calls made, 0 reused." in result.out
    assert "✓ research on main.2.2" in result.err
    assert {request.body["model"] for request in model.requests} == {"other"}
    assert "│ Plan sky" in cli(store, "show", "r1@plan", "--calls").out
    assert "gitstate --store" in cli(store, "run", flow(REPORT), "--id", "r1", "--goal", "sky", status=1).err


def test_run_needs_exactly_one_input(store, flow):
    cli(store, "run", flow(REPORT), "--id", "r1", status=2)
    cli(store, "run", flow(REPORT), "--id", "r1", "--goal", "x", "--input", "-", status=2)


def test_a_failure_shows_the_users_frames_and_how_to_go_on(store, flow, model, monkeypatch):
    monkeypatch.setenv("MISSING_PAGE", "light")
    said = cli(store, "run", flow(REPORT), "--id", "r1", "--goal", "sky", status=1).err
    assert "in search\n" in said
    assert "error: LookupError: no page on light" in said
    assert all("flow.py" in row for row in said.splitlines() if row.startswith("  File"))
    log = cli(store, "log", "r1").out
    assert any("main.2.2" in row and "LookupError: no page on light" in row for row in log.splitlines())
    assert 'research("air")' in log
    assert "raise LookupError" in cli(store, "show", "r1@main.2.2").out
    monkeypatch.delenv("MISSING_PAGE")
    assert "r1 is done: 2 steps run" in paste(said, "Go on with: ").out


def test_log_tells_of_a_failure_that_left_no_commit(store, flow, model):
    said = cli(store, "run", flow(REPORT.replace('"append"', '"agree"')), "--id", "r1", "--goal", "x", status=1).err
    assert 'main.2.2  ["LIGHT"]' in said
    assert "--resolve" not in said
    assert "main has failed: MergeConflict" in cli(store, "log", "r1").err


def test_an_effect_is_repeated_only_when_allowed(store, flow):
    source = """
        @gitstate.step
        def work(ctx):
            ctx.call("pay", print, f"paid {ctx.get('goal')}", effect=True)
    """
    file = flow(source, ONE_STEP)
    cli(store, "run", file, "--id", "r1", "--goal", "10")
    stopped = cli(store, "fork", "r1", file, "--at", "work", "--branch", "more", "--set", 'goal="20"', status=1)
    assert "--allow-effects" in stopped.err
    assert "paid" not in stopped.out
    assert "paid 20" in cli(store, "resume", "r1", file, "--branch", "more", "--allow-effects").out


def test_a_waiting_run_says_how_to_answer(store, flow):
    file = flow("""
        @gitstate.workflow
        def refund(flow):
            flow.wait("the approval", ask="Refund 30?", into="variables/ok")
    """)
    said = cli(store, "run", file, "--id", "a ticket", "--input", "-", input='{"goal": "x"}').out
    assert 'the approval asks: "Refund 30?"' in said
    assert 'asked: "Refund 30?"' in cli(store, "log", "a ticket").out
    waits = cli(store, "resume", "a ticket", file, "--json").json["waits"]
    assert [(wait["name"], wait["ask"]) for wait in waits] == [("the approval", "Refund 30?")]
    paste(said, "Answer: ", JSON="true")
    assert "is done" in paste(said, "Go on: ").out
    assert store.open("a ticket").head().get("variables/ok") is True


def test_a_fork_pays_for_what_changed(store, flow, model):
    file = flow(REPORT)
    cli(store, "run", file, "--id", "r1", "--goal", "sky")
    fork = ["fork", "r1", file, "--at", "plan", "--set", 'goal="sea"']
    assert "r1@sea is done: 4 steps run; 1 call made, 3 reused." in cli(store, *fork, "--branch", "sea").out
    fresh = cli(store, *fork, "--branch", "fresh", "--fresh", "--json").json
    assert (fresh["calls_made"], fresh["calls_reused"]) == (4, 0)
    assert cli(store, "replay", "r1", file, "--branch", "sea", "--json").json["steps"] == 4


def test_replay_names_the_step_the_difference_and_the_cause(store, flow, model):
    cli(store, "run", flow(REPORT), "--id", "r1", "--goal", "sky")
    assert "4 steps and 4 recorded calls" in cli(store, "replay", "r1", flow(REPORT)).out
    result = cli(store, "replay", "r1", flow(REPORT.replace("Write up", "Write on")), "--json", status=1)
    assert result.err.startswith("error: Step 'write'")
    assert result.err.count('+messages/0/content: "Write on') == 1
    assert "code has changed" in result.err
    assert result.json["error"]["details"]["cause"] == "code"
    assert len(model.requests) == 2


def test_a_real_file_loads_and_its_prints_stay_out_of_json(store, flow, tmp_path):
    (tmp_path / "prices.py").write_text("INN = 90")
    file = tmp_path / "trip.py"
    source = """
        from __future__ import annotations
        import atexit, dataclasses, os, gitstate, pydantic, prices
        print("importing")
        atexit.register(print, "leaving")

        @dataclasses.dataclass
        class Stay:
            cost: int

        class Plan(pydantic.BaseModel):
            stay: Stay

        @gitstate.step
        def work(ctx):
            print("stepping")
            os.system("echo a child")
            ctx.set("outputs/plan", Plan(stay=Stay(prices.INN)))

        if __name__ == "__main__":
            raise SystemExit("not a script")
    """
    file.write_text(textwrap.dedent(source) + ONE_STEP, encoding="utf-8-sig", newline="\r\n")
    result = cli_process(store, "run", file, "--id", "r1", "--goal", "x", "--json")
    assert result.json["status"] == "done"
    assert all(word in result.err for word in ("importing", "stepping", "a child", "leaving"))
    assert store.open("r1").head().get("outputs/plan") == {"stay": {"cost": 90}}


NESTED = """
@gitstate.step
def mark(ctx, name):
    ctx.set(f"outputs/{name}", True)

@gitstate.workflow
def inner(flow):
    flow.run(mark, "inner")

def children():
    return [inner.bind() for _ in range(1)]

@gitstate.workflow
def outer(flow):
    flow.parallel(children())
    flow.run(mark, "outer")

alias = outer
"""


@pytest.mark.parametrize(("suffix", "ran"), [("", ["inner", "outer"]), (":inner", ["inner"])])
def test_the_workflow_is_the_named_or_the_outermost_one(store, flow, suffix, ran):
    cli(store, "run", f"{flow(NESTED, name='json.py')}{suffix}", "--id", "r1", "--goal", "x")
    assert list(store.open("r1").head().get("outputs")) == ran


@pytest.mark.parametrize(
    ("source", "suffix", "said"),
    [
        ("", "", "has no workflow."),
        ("", "x", "There is no file"),
        (NESTED, ":outr", "Did you mean 'outer'"),
        (NESTED + ONE_STEP, "", "several workflows: outer, only."),
        ("def broken(:\n", "", "def broken(:"),
        ("import not_installed\n", "", "No module named 'not_installed'"),
        ("raise EOFError('no input')\n", "", "EOFError: no input"),
        ("raise SystemExit(0)\n", "", "exited while it was being imported"),
    ],
)
def test_a_file_that_gives_no_workflow_makes_no_run(store, flow, source, suffix, said):
    result = cli(store, "run", f"{flow(source)}{suffix}", "--id", "r1", "--goal", "x", status=1)
    assert said in result.err
    assert "_cli" not in result.err
    assert store.list() == []


def test_a_terminal_shows_the_running_step_and_ctrl_c_is_quiet(store, flow):
    source = """
        import time

        @gitstate.step
        def work(ctx):
            ctx.emit("half \\x1b[2Jway")
            time.sleep(60)
    """
    ours, theirs = pty.openpty()
    words = command_line(store, "run", flow(source, ONE_STEP), "--id", "r1", "--goal", "x")
    options = {"env": {**os.environ, "TERM": "xterm", "COLUMNS": "100"}, "preexec_fn": _hear_interrupts}
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, **options) as process:
        os.close(theirs)
        screen = b""
        while b"half \\x1b[2Jway" not in screen:
            screen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert process.returncode == 130
    assert b"resume r1" in screen
    assert b"Traceback" not in screen


def _hear_interrupts():
    """A suite started in the background inherits SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
