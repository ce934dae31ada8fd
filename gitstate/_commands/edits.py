"""An answer or a result that a fork of a command is given in place of the recorded one."""

from __future__ import annotations

from collections.abc import Sequence

from gitstate._commands.records import Record
from gitstate._errors import InvalidArgument
from gitstate._recording.edits import Edit, said
from gitstate._values.plain import to_plain


def edit_to_apply(edit: Edit, point: Record | None, records: Sequence[Record]) -> Edit | None:
    """Checked before the command starts. None for a fork that is taken up again, and has had this very edit."""
    if point is None or any(record.kept and record.commit.number >= point.commit.number for record in records):
        given = next((r.load() for r in reversed(records) if r.kept and r.step.calls[0].get("edit")), None)
        if not (given and given.kind == edit.kind and said(given) == said(edit.applied_to(given, to_plain))):
            raise InvalidArgument(
                "There is no call to replace: that step made none, or the branch has gone past it already.",
                "Fork at a model call or a tool, on a new branch.",
            )
        return None
    edit.index_in(point.step)
    if point.is_uncovered:
        raise InvalidArgument(
            f"The tool {point.name!r} is not covered, so gitstate cannot answer in its place.",
            "Mark it with @gitstate.tool and record the run again, or replace the model's next answer.",
        )
    edit.applied_to(point.load(), to_plain)
    return edit
