"""The check that a command is given: a Python function or a program."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

from gitstate._cli.environment import Environment
from gitstate._cli.flows import load_module, split_flow
from gitstate._cli.tracebacks import flow_files
from gitstate._errors import InvalidArgument, PathNotFound
from gitstate._store.history import nearest
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import brief
from gitstate._values.tagged import dumps

# As for `git bisect run`. Higher statuses are the shell's own, or a signal's.
_CANNOT_JUDGE = 125


@contextlib.contextmanager
def load_check(env: Environment, words: Sequence[str]) -> Iterator[Callable[[Snapshot], object]]:
    file, name = split_flow(words[0])
    if len(words) == 1 and file.endswith(".py") and name:
        with load_function(env, words[0]) as function:
            yield function
    else:
        quoted_whole = len(words) == 1 and " " in words[0] and not os.path.exists(words[0])
        yield lambda snapshot: _passes(["sh", "-c", words[0]] if quoted_whole else words, env, snapshot)


@contextlib.contextmanager
def load_function(env: Environment, given: str) -> Iterator[Callable[[Snapshot], object]]:
    """`given` is file.py:function. A file that is loaded already, as the FLOW, is not run a second time."""
    file, name = split_flow(given)
    if not (file.endswith(".py") and name):
        hint = "Write it as checks.py:passes. A shell command goes in --check-command, and plain words in --judge."
        raise InvalidArgument(f"The check {brief(given, 200)} names no function of a Python file.", hint)
    env.divert_prints()
    path = os.path.realpath(os.path.expanduser(file))
    loaded = next(
        (each for each in list(sys.modules.values()) if getattr(each, "__dict__", {}).get("__file__") == path), None
    )
    with contextlib.nullcontext(loaded) if loaded and path in flow_files else load_module(file) as module:
        functions = {key: value for key, value in vars(module).items() if callable(value)}
        if name not in functions:
            hint = nearest(name, functions) + "Name a function of one snapshot."
            raise InvalidArgument(f"{file} has no function {name!r}.", hint)
        yield functions[name]


def _passes(program: Sequence[str], env: Environment, snapshot: Snapshot) -> bool:
    variables = {"GITSTATE_STORE": str(env.store.path), "GITSTATE_SNAPSHOT": f"{snapshot.run.name}@{snapshot.id}"}
    try:
        status = subprocess.run(
            program, input=dumps(snapshot.state) + b"\n", stdout=subprocess.DEVNULL, env=os.environ | variables
        ).returncode
    except (OSError, ValueError) as error:
        raise InvalidArgument(
            f"Cannot run the check {brief(program[0])}: {getattr(error, 'strerror', None) or error}.",
            "Give file.py:function, or a program and its arguments after --.",
        ) from None
    if status == _CANNOT_JUDGE:
        raise PathNotFound("The check could judge no snapshot.", f"It exited with {_CANNOT_JUDGE} on each.", path="")
    if not 0 <= status < _CANNOT_JUDGE:
        raise InvalidArgument(
            f"The check ended with status {status} on snapshot {snapshot.id[:8]}.",
            "Exit with 0 for a good state, 1 to 124 for a bad one, or 125 to skip it.",
        )
    return status == 0
