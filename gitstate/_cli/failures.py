"""The one place where errors become words and an exit status."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Iterator

import click

from gitstate._cli.changes import conflict_lines, stale_read_lines, unified_lines
from gitstate._cli.environment import as_json, note
from gitstate._cli.terminal import colour, count, indent, quoted, text
from gitstate._cli.tracebacks import users_traceback
from gitstate._errors import (
    GitStateError,
    MergeConflict,
    PathNotFound,
    ReplayDivergence,
    RunNotFound,
    StaleRead,
    StepFailed,
    StorageError,
)

_INTERRUPTED = 130
_MOST_SHOWN = 20


class _Usage(GitStateError):
    code = "usage"


def report(error: Exception, *, as_json: bool) -> int:
    """Say the fact and then the hint on stderr. With --json, stdout gets an error object as well."""
    if isinstance(error, click.Abort):
        return _INTERRUPTED
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return error.exit_code
    # Where a workflow parted from its record is in the message; only what it now raises needs frames.
    frames = users_traceback((error.__cause__ or Exception()) if isinstance(error, ReplayDivergence) else error)
    explained = _explained(error, bool(frames))
    hints = [hint for hint in (explained.hint, *getattr(error, "__notes__", ())) if hint]
    with contextlib.suppress(OSError):
        if frames:
            note(frames)
        note(f"{colour('error:', 'red')} {text(_fact(explained))}")
        for row in _evidence(explained):
            note(indent(row))
        for hint in hints:
            note(f"{colour('hint:', 'cyan')} {text(str(hint))}")
    if as_json:
        _print_json(explained, " ".join(map(str, hints)))
    return error.exit_code if isinstance(error, click.ClickException) else 1


def _explained(error: Exception, from_user: bool) -> GitStateError:
    if isinstance(error, GitStateError):
        return error if from_user else _in_command_terms(error)
    if isinstance(error, click.NoSuchOption) and error.option_name == "--store":
        return _Usage("--store goes before the command.", "Write `gitstate --store DIR COMMAND`.")
    if isinstance(error, click.UsageError):
        return _Usage(error.format_message(), f"See `{error.ctx.command_path if error.ctx else 'gitstate'} --help`.")
    if isinstance(error, click.ClickException):
        return GitStateError(error.format_message())
    if from_user:
        message = error.msg if isinstance(error, SyntaxError) else str(error)
        return StepFailed(f"{type(error).__name__}: {message}".removesuffix(": "), type=type(error).__name__)
    if isinstance(error, MemoryError):
        return StorageError("There is not enough memory.", "Free some or raise the limit (ulimit -v), then try again.")
    if isinstance(error, OSError):
        return StorageError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    note(text("".join(traceback.format_exception(error))).rstrip())
    return GitStateError("gitstate failed unexpectedly.", "This is a bug; please report it with the traceback above.")


def _in_command_terms(error: GitStateError) -> GitStateError:
    """The library's advice names Python's arguments."""
    if isinstance(error, PathNotFound):
        return PathNotFound(error.message, error.hint.replace(", or give a default", ""), **error.details)
    if isinstance(error, RunNotFound) and re.search(r"\.py(:\w+)?\Z", error.details.get("run") or ""):
        return RunNotFound(error.message, "The run's name comes first, then the workflow's file.", **error.details)
    if isinstance(error, MergeConflict) and (conflicts := error.details.get("conflicts")):
        example = quoted(f"{conflicts[0].path}=JSON")
        return MergeConflict(
            f"The merge has {count(len(conflicts), 'conflict')}. Nothing has moved.",
            f"Settle each with --resolve, as in --resolve {example}; or keep one branch whole with `gitstate adopt`.",
            **error.details,
        )
    return error


def _fact(error: GitStateError) -> str:
    """A divergence's message ends with its diff, which is shown in colour instead."""
    return error.message.removesuffix(f"\n{error.details.get('diff')}\n")


def _evidence(error: GitStateError) -> Iterator[str]:
    details = error.details
    if isinstance(error, MergeConflict):
        conflicts = details.get("conflicts", [])
        yield from conflict_lines(conflicts[:_MOST_SHOWN])
        if len(conflicts) > _MOST_SHOWN:
            yield f"and {len(conflicts) - _MOST_SHOWN:,} more; --json lists them all"
    elif isinstance(error, StaleRead):
        yield from stale_read_lines(details.get("stale_reads", [])[1:_MOST_SHOWN])
    elif isinstance(error, ReplayDivergence):
        yield from unified_lines(details["diff"]) if details.get("diff") else ()


def _print_json(error: GitStateError, hint: str) -> None:
    body = {"code": error.code, "message": error.message, "hint": hint, "details": error.details}
    with contextlib.suppress(OSError):
        click.echo(as_json({"error": body}), nl=False)
