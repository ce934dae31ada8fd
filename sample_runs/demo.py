"""A tour of gitstate through its command line. Needs no model and no key, and works in a temporary folder."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLES = Path(__file__).resolve().parent


def an_ordinary_agent():
    say("Part 1. An ordinary coding agent, with no gitstate in it. A small real model wrote three functions for it.")
    say("That run was recorded with: gitstate record --id coder --files -- python3 agent.py")
    run("gitstate import ../run.bundle")
    run("gitstate log coder")

    say("Replay runs the agent again on the recorded answers, in a copy of the files. The same tests fail.")
    run("gitstate replay coder -- python3 agent.py")

    say("The model's second answer is the wrong one.")
    run("gitstate show coder@model#2 --calls")

    say("Fork there, with an answer of our own in its place. The other answers are reused, so no model is asked.")
    answer = "def quarter(month): return (month + 2) // 3"
    run(f"gitstate fork coder --at model#2 --branch fixed --answer '{answer}' -- python3 agent.py")

    say("A run is an ordinary Git repository, so plain git shows what that did to the code.")
    run("git --git-dir .gitstate/coder.git diff main fixed -- files/")


def workflows():
    say("Part 2. A workflow. A real model planned, researched three moons in parallel, chose one and wrote it up.")
    run("gitstate import research/run.bundle")
    run("gitstate log research")
    run("gitstate show research outputs/report")

    say("Replay runs the workflow's code on the recorded calls, and checks every state's hash.")
    run("gitstate replay research research/workflow.py")

    say("What if the launch slips four years? Fork at that step. No prompt changes, so no model is asked.")
    run("gitstate fork research research/workflow.py --at decide --branch later --set variables/launch=2036")

    say("Compare names the step where the two part, the cause, and what follows from it.")
    run("gitstate compare research research@later", status=1)
    run("git --git-dir .gitstate/research.git diff main later -- state/outputs/report.txt")

    say("Now a live run, with no model: three steps write the same paths at once, and rules merge them.")
    run("gitstate run invoices/workflow.py --id invoices --input invoices/input.json")
    run("gitstate blame invoices outputs/owed")


def say(text):
    print(f"\n{styled(f'# {text}', '1')}", flush=True)


def run(command, status=0):
    """`status` is the exit status to expect: compare gives 1 when it finds a difference."""
    print(f"\n{styled(f'$ {command}', '36')}", flush=True)
    program, *arguments = shlex.split(command)
    start = [sys.executable, "-m", "gitstate"] if program == "gitstate" else ["git", "--no-pager"]
    found = subprocess.run([*start, *arguments], stderr=subprocess.STDOUT).returncode
    if found != status:
        sys.exit(f"The demo stopped: that command exited with {found}, not {status}.")


def styled(text, code):
    return f"\033[{code}m{text}\033[0m" if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else text


def main():
    for name in list(os.environ):
        if name.startswith(("GITSTATE_", "OPENAI_", "GIT_")):
            del os.environ[name]
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    with tempfile.TemporaryDirectory() as folder, socket.socket() as closed:
        # Nothing listens on this port, so a request for a model would fail here and never reach a vendor.
        closed.bind(("127.0.0.1", 0))
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        for sample in ("coder", "research", "invoices"):
            shutil.copytree(SAMPLES / sample, Path(folder, sample))
        with contextlib.chdir(Path(folder, "coder/project")):
            an_ordinary_agent()
        with contextlib.chdir(folder):
            workflows()
    say("The samples are in sample_runs/. Next, record your own agent: gitstate record -- COMMAND")


if __name__ == "__main__":
    main()
