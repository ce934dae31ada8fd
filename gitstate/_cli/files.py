"""`gitstate checkout`, and changed files as people read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import click

from gitstate._cli.changes import MARKS, unified_lines
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.snapshots import headline
from gitstate._cli.terminal import bold, colour, count, indent, line
from gitstate._values.file_diff import FileChange, as_value, file_diff


@command("gitstate checkout fix-bug /tmp/fixed", "gitstate checkout fix-bug@model#3 /tmp/turn-3")
@click.argument("run", metavar="RUN[@REV]", type=SNAPSHOT)
@click.argument("folder", metavar="DIR", type=click.Path(readable=False))
def checkout(env: Environment, run: str, folder: str) -> None:
    """Write a snapshot's files to DIR, which must be new or empty.

    Nothing is written outside DIR, whoever made the run.
    """
    from gitstate._files.checkout import checkout as write_files

    snapshot = env.snapshot(run)
    path, files = write_files(snapshot, folder), len(snapshot.files())
    if env.json:
        env.print_json({"run": snapshot.run.name, "snapshot": snapshot.id, "folder": str(path), "files": files})
    else:
        env.print(f"Wrote {count(files, 'file')} of {headline(snapshot)} to {line(str(path))}.")


def file_change_document(change: FileChange) -> dict[str, Any]:
    """Shaped as a change of state is, with `file` and the modes added."""
    sides = {name: as_value(data) for name, data in (("old", change.old), ("new", change.new)) if data is not None}
    facts = {"file": change.path, "old_mode": change.old_mode, "new_mode": change.new_mode}
    return {"op": change.op, "path": f"files/{change.path}", **sides, **facts}


def file_change_lines(changes: Iterable[FileChange]) -> Iterator[str]:
    for change in changes:
        yield f"{colour(*MARKS[change.op])} {bold(line(f'files/{change.path}'))}"
        if rows := list(file_diff(change)):
            yield from (indent(row, "    ") for row in unified_lines("\n".join(rows)))
