"""How compare, drift, blame and bisect name steps, causes and paths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gitstate._analysis.results import StepRef
from gitstate._cli.changes import path_name
from gitstate._cli.terminal import bold, dim, line, preview, short
from gitstate._store.history import MAIN

MOST_ROWS = 20
_CAUSES = {
    "code": "step code",
    "model_answer": "the model's answer",
    "tool_request": "a tool's arguments",
    "tool_result": "a tool's result",
    "merge": "a merge",
    "edit": "an edit",
    "failure": "a failure",
    "answer": "the answer to a wait",
}


def step_title(step: StepRef, label: str = "") -> str:
    """Its arguments tell a step from its parallel siblings."""
    given = step.args if type(step.args) is dict and step.kind != "merge" else {}
    arguments = ", ".join(f"{name}={preview(value, 30)}" for name, value in given.items())
    return bold(line(label or step.name, 60)) + (f"({line(arguments, 40)})" if arguments else "")


def cause_name(cause: str) -> str:
    return _CAUSES.get(cause, cause.replace("_", " "))


def path_list(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MOST_ROWS:,} more" if len(paths) > MOST_ROWS else ""
    return ", ".join(map(path_name, paths[:MOST_ROWS])) + more


def left_out(number: int, option: str) -> Iterator[str]:
    if number:
        yield dim(f"  … {number:,} more; {option} lists them.")


def step_line(step: StepRef) -> str:
    branch = f" on {line(step.branch)}" if step.branch not in ("", MAIN) else ""
    return f"{short(step.snapshot)} v{step.number} {step_title(step)}{branch}"
