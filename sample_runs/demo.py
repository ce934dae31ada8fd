"""A tour of gitstate through its command line. Needs no model and no key, and works in a temporary folder."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLES = Path(__file__).resolve().parent


def tour():
    say("A real model planned, researched three moons in parallel, chose one and wrote it up. This is that run.")
    run("gitstate import research/run.bundle")
    run("gitstate log research")
    run("gitstate show research outputs/report")

    say("The state holds what was learned. What the model saw and said is kept beside it.")
    run("gitstate show research@decide --calls")

    say("Replay runs the workflow's code on the recorded calls, and checks every state's hash.")
    run("gitstate replay research research/workflow.py")

    say("What if the launch slips four years? Fork at that step. No prompt changes, so no model is asked.")
    run("gitstate fork research research/workflow.py --at decide --branch later --set variables/launch=2036")

    say("Compare names the step where the two part, the cause, and what follows from it.")
    run("gitstate compare research research@later", status=1)

    say("A run is an ordinary Git repository.")
    run("git -C .gitstate/research.git log --graph --oneline --decorate main later")
    run("git -C .gitstate/research.git diff main later -- state/outputs/report.txt")

    say("Now a live run, with no model: three steps write the same paths at once, and rules merge them.")
    run("gitstate run invoices/workflow.py --id invoices --input invoices/input.json")
    run("gitstate blame invoices outputs/owed")

    say("The workflows are in sample_runs/, and the manual is in docs/.")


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
    with tempfile.TemporaryDirectory() as folder:
        for sample in ("research", "invoices"):
            shutil.copytree(SAMPLES / sample, Path(folder, sample))
        os.chdir(folder)
        tour()


if __name__ == "__main__":
    main()
