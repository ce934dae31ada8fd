"""`gitstate ls`."""

from __future__ import annotations

import datetime
from typing import Any

from gitstate._cli import terminal
from gitstate._cli.command import command
from gitstate._cli.environment import Environment, as_json
from gitstate._cli.terminal import colour, dim, line, pad
from gitstate._errors import GitStateError
from gitstate._store.summary import summarise_run

_WIDEST_NAME = 40
_COLOURS = {"running": "cyan", "waiting": "yellow", "failed": "red", "done": "green", "damaged": "red"}


@command("gitstate ls", "gitstate ls --json")
def ls(env: Environment) -> None:
    """List the runs, each with its status and the last step on main.

    A run that cannot be read is listed as damaged.
    """
    names = env.store.list()
    if env.json:
        for index, name in enumerate(names):
            row = as_json([_describe(env, name)]).removeprefix(b"[").removesuffix(b"\n]\n")
            env.print_bytes((b"," if index else b"[") + row)
        env.print_bytes(b"\n]\n" if names else b"[]\n")
    elif not names:
        env.note(f"There are no runs in {line(str(env.store.path))}. `gitstate run` or `gitstate init` makes one.")
    else:
        # Only the names are measured, so that each row is printed as soon as its run is read.
        width = min(max(terminal.width(line(name)) for name in ["RUN", *names]), _WIDEST_NAME)
        env.print(dim(f"{pad('RUN', width)}  STATUS   UPDATED           HEAD      LAST STEP"))
        for name in names:
            env.print(_row(_describe(env, name), width))


def _describe(env: Environment, name: str) -> dict[str, Any]:
    try:
        head, status, *_ = summarise_run(env.store.open(name))
        last = {"head": head.id, "number": head.number, "step": head.step.name, "time": head.time}
        return {"name": name, "status": status, **last}
    except GitStateError as error:
        return {"name": name, "status": "damaged", "error": {"code": error.code, "message": error.message}}


def _row(run: dict[str, Any], width: int) -> str:
    start = f"{pad(line(run['name']), width)}  {pad(colour(run['status'], _COLOURS[run['status']]), 7)}  "
    if "error" in run:
        return start + line(run["error"]["message"])
    time: datetime.datetime = run["time"].astimezone()
    return start + f"{time:%Y-%m-%d %H:%M}  {terminal.short(run['head'])}  v{run['number']} {line(run['step'], 60)}"
