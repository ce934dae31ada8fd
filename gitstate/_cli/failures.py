"""The one place where errors become words and an exit status."""

from __future__ import annotations

import contextlib
import pathlib
import traceback

import click

from gitstate._cli import terminal
from gitstate._cli.environment import as_json, note
from gitstate._errors import GitStateError, StepFailed, StorageError

_INTERRUPTED = 130
_PACKAGE = str(pathlib.Path(__file__).parents[1]) + "/"


class _Usage(GitStateError):
    code = "usage"


def report(error: Exception, *, as_json: bool) -> int:
    """Say the fact and then the hint on stderr. With --json, stdout gets an error object as well."""
    if isinstance(error, click.Abort):
        return _INTERRUPTED
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return error.exit_code
    frames = users_traceback(error)
    explained = _explained(error, bool(frames))
    if frames:
        note(frames)
    note(f"{terminal.colour('error:', 'red')} {terminal.text(explained.message)}")
    if explained.hint:
        note(f"{terminal.colour('hint:', 'cyan')} {terminal.text(explained.hint)}")
    if as_json:
        _print_json(explained)
    return error.exit_code if isinstance(error, click.ClickException) else 1


def _explained(error: Exception, from_user: bool) -> GitStateError:
    if isinstance(error, GitStateError):
        return error
    if isinstance(error, click.NoSuchOption) and error.option_name == "--store":
        return _Usage("--store goes before the command.", "Write `gitstate --store DIR COMMAND`.")
    if isinstance(error, click.UsageError):
        return _Usage(error.format_message(), f"See `{error.ctx.command_path if error.ctx else 'gitstate'} --help`.")
    if isinstance(error, click.ClickException):
        return GitStateError(error.format_message())
    if from_user:
        return StepFailed(f"{type(error).__name__}: {error}".removesuffix(": "), type=type(error).__name__)
    if isinstance(error, OSError):
        return StorageError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    raise error


def users_traceback(error: BaseException) -> str:
    return ""


def _print_json(error: GitStateError) -> None:
    body = {"code": error.code, "message": error.message, "hint": error.hint, "details": error.details}
    with contextlib.suppress(OSError):
        click.echo(as_json({"error": body}), nl=False)
