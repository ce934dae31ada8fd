"""The command's process, under the real program: its terminal, its input, its signals, and what may befall it."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import termios

import pytest

from gitstate._commands.options import Options
from gitstate._commands.records import read_launch
from gitstate._commands.running import fork, record, replay
from support.cli import cli, command_line
from support.commands import AGENT, clean_environment, shop, step_names

ASK = """
import http.client, os, sys
def ask():
    _, _, host, path = os.environ["OPENAI_BASE_URL"].split("/", 3)
    connection = http.client.HTTPConnection(host)
    connection.request("POST", f"/{path}/chat/completions", '{"messages": []}', {"content-type": "application/json"})
    connection.getresponse().read()
"""


@pytest.fixture
def start(store, model, tmp_path):
    """Starts `gitstate record` in a session of its own, on Python code that may call `ask()`."""
    with contextlib.ExitStack() as running:

        def begin(code, words=("record", "--id", "r"), **options):
            command = command_line(store, *words, "--", sys.executable, "-SIuc", ASK + code)
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
            environ = clean_environment(model)
            process = subprocess.Popen(command, env=environ, cwd=tmp_path, text=True, start_new_session=True, **pipes)
            running.enter_context(process)
            running.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
            return process

        yield begin


@pytest.mark.parametrize(
    ("content", "mode", "status", "said"),
    [(None, 0, 127, "was not found"), ("", 0o644, 126, "cannot be executed"), ("#!/no/such\n", 0o755, 127, "#! line")],
)
def test_a_command_that_cannot_start_leaves_no_run(store, model, tmp_path, content, mode, status, said):
    if content is not None:
        (tmp_path / "agent").write_text(content)
        (tmp_path / "agent").chmod(mode)
    assert said in cli(store, "record", "--id", "r", "--", tmp_path / "agent", status=status).err
    assert store.list() == []


def test_a_command_that_is_killed_keeps_its_steps(start, store):
    assert start("ask(); os.kill(os.getpid(), 9)").wait() == 137
    run = store.open("r")
    assert (step_names(run), run.head().get("outputs/exit_code")) == (["model", "exit"], 137)
    assert "SIGKILL" in run.summary().error["message"]


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_reaches_the_command_once_and_it_may_still_call(start, store, send, number):
    code = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [{number:d}])
print("ready")
signal.sigwait([{number:d}])
ask()
import time; time.sleep(0.5)
sys.exit(7 + len(signal.sigpending()))
"""
    process = start(code)
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 7
    assert (step_names(store.open("r")), store.open("r").status()) == (["model", "exit"], "failed")


def test_when_gitstate_is_killed_the_steps_stay_and_the_command_stops(start, store):
    process = start("ask(); print('asked'); import time; time.sleep(170)")
    assert process.stdout.readline() == "asked\n"
    process.kill()
    assert "gitstate was killed" in process.communicate(timeout=120)[1]  # the command holds stderr until it ends
    assert (step_names(store.open("r")), store.open("r").status()) == (["model"], "failed")
    replay = start("ask()", ("replay", "r"))
    assert "has no end" in replay.communicate()[1] and replay.returncode == 1


def test_a_command_keeps_its_terminal(start, store):
    outer, inner = os.openpty()
    try:
        termios.tcsetwinsize(outer, (31, 97))
        os.write(outer, b"typed\n")
        code = "print(input(), [os.isatty(n) for n in range(3)], os.get_terminal_size().columns)"
        assert start(code, stdin=inner, stdout=inner, stderr=inner).wait() == 0
        assert b"typed [True, True, True] 97\r\n" in os.read(outer, 65536)
    finally:
        os.close(outer)
        os.close(inner)
    assert store.open("r").head().get("outputs/stdout") == "typed [True, True, True] 97\n"


def test_input_is_recorded_and_fed_to_a_replay_unless_it_is_given_its_own(start, store):
    code = "print('x' * 100_000); print(input())"
    process = start(code, stdin=subprocess.PIPE)
    process.stdin.write("first\n")
    process.stdin.flush()
    assert process.stdout.read() == "x" * 100_000 + "\nfirst\n" and process.wait() == 0  # its input is still open
    assert store.open("r").head().get("outputs/stdout") == "first\n"
    replay = ("replay", "r", "--run-tools", "all")
    assert start(code, replay).communicate()[0].endswith("\nfirst\n")
    assert start(code, replay, stdin=subprocess.PIPE).communicate("second\n")[0].endswith("\nsecond\n")


@pytest.mark.parametrize("frees_up", [False, True])
def test_when_the_disk_fills_the_agent_goes_on_and_the_run_says_so(store, model, tmp_path, monkeypatch, frees_up):
    write = os.pwrite

    def refuse(*arguments):
        if len(model.requests) == 2 or (len(model.requests) == 3 and not frees_up):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(*arguments)

    model.respond = shop
    options = Options(environ=clean_environment(model, STREAM="1"), folder=str(tmp_path), quiet=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        outcome = record(store, "r", AGENT, options)
    assert (outcome.exit_code, outcome.stdout) == (0, 'Done: {"stock": 3}\n') and "No space left" in outcome.incomplete
    assert step_names(outcome.run) == ["model", "lookup", *["model", "exit"] * frees_up]
    assert outcome.run.status() == "failed" and outcome.run.verify().ok
    assert ("incomplete" if frees_up else "has no end") in replay(store, outcome.run, AGENT, options).error.hint


@pytest.mark.skipif(sys.platform != "linux", reason="it needs tee(2)")
@pytest.mark.parametrize("size", [0, 5, 20_000])
def test_what_the_command_does_not_read_stays_in_the_pipe(start, store, size):
    given = b"ticket\n" * 5000
    source, sink = os.pipe()
    os.write(sink, given)
    os.close(sink)
    with open(source, "rb") as pipe:
        code = f"left = {size}\nwhile left: left -= len(os.read(0, left))"
        assert start(code, stdin=pipe).wait() == 0
        assert pipe.read() == given[size:]
    assert read_launch(store.open("r")).stdin == given[:size]


TWO_AT_ONCE = """
import json, threading, time
def post(route, **body):
    _, _, host, path = os.environ["GITSTATE_RECORDER"].split("/", 3)
    connection = http.client.HTTPConnection(host)
    connection.request("POST", f"/{path}/tools/{route}", json.dumps(body))
    return json.load(connection.getresponse())
ask()
pay, other = post("begin", name="pay"), threading.Thread(target=post, args=["begin"], kwargs={"name": "mail"})
other.start()
if pay["action"] == "run":
    print("paid", flush=True)
    time.sleep(0.5)
    post("end", id=pay["id"], result="paid")
"""


def test_a_stop_lets_a_running_tool_finish_so_that_going_on_does_not_repeat_it(store, model):
    def options(*run_tools):
        return Options(environ=clean_environment(model), quiet=True, run_tools=run_tools)

    run, command = record(store, "r", [sys.executable, "-SIc", ASK + "ask()"], options()).run, [sys.executable, "-SIc"]
    command.append(ASK + TWO_AT_ONCE)
    stopped = fork(store, run, command, options("pay"), at="exit", branch="b")
    assert (stopped.error.tools, stopped.stdout) == (["mail"], "paid\n")
    going_on = fork(store, run, command, options("all"), at="exit", branch="b")
    assert (going_on.error, going_on.stdout) == (None, "")
