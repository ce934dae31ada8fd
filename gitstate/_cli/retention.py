"""`gitstate rm`, `expire`, `pin`, `drop-calls` and `clean`."""

from __future__ import annotations

import datetime
import re
import sys
from typing import IO

import click

from gitstate._cli.command import RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.remains import note_what_remains
from gitstate._cli.terminal import count, indent, line, size, warning
from gitstate._errors import InvalidArgument
from gitstate._files.folder import listed
from gitstate._sharing import cleaning, retention
from gitstate._store.redaction_file import parse_redactions

_AGE = re.compile(r"([0-9]{1,7}(?:\.[0-9]{1,7})?)([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LARGEST_RULES = 1 << 20

_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@command("gitstate rm trip", "gitstate rm trip --yes")
@click.argument("run", type=RUN)
@_yes
@click.option("--force", is_flag=True, help="Even if it is pinned or running.")
def rm(env: Environment, run: str, yes: bool, force: bool) -> None:
    """Remove a run and all of its history, for good. Its copies elsewhere stay."""
    if run not in env.store:
        env.store.open(run)  # says which runs there are
    _confirm(yes, f"Remove {line(run)} and all of its history?")
    env.store.remove(run, force=force)
    _say(env, {"removed": [run]}, f"Removed {line(run)}.")


def _age(ctx: click.Context, param: click.Parameter, text: str) -> datetime.timedelta:
    if age := _AGE.fullmatch(text):
        return datetime.timedelta(**{_UNITS[age[2]]: float(age[1])})
    raise click.BadParameter(f"{line(text, 40)!r} is not an age. Give a number and s, m, h, d or w, as in 30d.")


@command("gitstate expire --older-than 30d --dry-run", "gitstate expire --older-than 12h --yes")
@click.option("--older-than", metavar="AGE", required=True, callback=_age, help="Such as 90m, 12h, 30d or 8w.")
@click.option("--dry-run", is_flag=True, help="List the runs, and remove none.")
@click.option("--include-waiting", is_flag=True, help="Also runs that are waiting for an answer.")
@_yes
def expire(env: Environment, older_than: datetime.timedelta, dry_run: bool, include_waiting: bool, yes: bool) -> None:
    """Remove the runs that nothing has been written to for a while.

    Runs that are pinned, running, waiting or damaged stay.
    """
    names = []
    if dry_run or not yes:
        started = datetime.datetime.now(datetime.UTC)
        names = retention.expire(env.store, older_than, dry_run=True, include_waiting=include_waiting)
        if names and not dry_run:
            _confirm(False, "\n".join([*(indent(line(name)) for name in names), f"Remove {count(len(names), 'run')}?"]))
            # No run may expire while the question stands.
            older_than += datetime.datetime.now(datetime.UTC) - started
    if not dry_run and (yes or names):
        names = retention.expire(env.store, older_than, include_waiting=include_waiting)
    headline = f"{'Would remove' if dry_run else 'Removed'} {count(len(names), 'run')}{':' if names else '.'}"
    _say(env, {"expired": names, "dry_run": dry_run}, "\n".join([headline, *(indent(line(name)) for name in names)]))


@command("gitstate pin trip", "gitstate pin trip --off")
@click.argument("run", type=RUN)
@click.option("--off", is_flag=True, help="Unpin it.")
def pin(env: Environment, run: str, off: bool) -> None:
    """Keep a run in this store from expiring and from being removed."""
    retention.pin(env.store.open(run), pinned=not off)
    _say(env, {"run": run, "pinned": not off}, f"{'Unpinned' if off else 'Pinned'} {line(run)}.")


@command("gitstate drop-calls trip --yes", name="drop-calls")
@click.argument("run", type=RUN)
@_yes
def drop_calls(env: Environment, run: str, yes: bool) -> None:
    """Erase a run's recorded prompts, answers and tracebacks.

    Every snapshot keeps its hash, and the run can go on, but it can no longer be replayed.
    """
    opened = env.store.open(run)
    note_what_remains(env, opened)
    _confirm(yes, f"Erase the recorded calls of {line(run)}? It can then no longer be replayed.")
    freed = retention.drop_calls(opened)
    _say(env, {"run": run, "freed": freed}, f"Dropped the calls of {line(run)}, which freed {size(freed)}.")


@command(
    "gitstate clean trip trip-clean --credentials",
    "gitstate clean trip trip-clean --redact 'Baker Street'",
    "gitstate clean chat chat-short --without-history",
)
@click.argument("run", type=RUN)
@click.argument("name")
@click.option("--redact", metavar="TEXT", multiple=True, help="Text to take out. May be repeated.")
@click.option("--redact-file", type=click.File("rb"), help="What to take out, as in redact.txt; - for stdin.")
@click.option("--credentials", is_flag=True, help="Take out the likely credentials that would stop a push.")
@click.option("--without-history", is_flag=True, help="Keep only the state at the head of main.")
def clean(
    env: Environment,
    run: str,
    name: str,
    redact: tuple[str, ...],
    redact_file: IO[bytes] | None,
    credentials: bool,
    without_history: bool,
) -> None:
    """Copy a run to a new one called NAME, without a leaked value or without its history.

    The copy has a UUID and hashes of its own. The original stays until you remove it.
    """
    rules = redact_file.read(_LARGEST_RULES + 1) if redact_file else b""
    if len(rules) > _LARGEST_RULES:
        raise InvalidArgument("--redact-file is larger than 1 MiB.", "Give the list of secrets, one a line.")
    secrets = [*redact, *parse_redactions(rules, "--redact-file")]
    options = {"credentials": credentials, "without_history": without_history}
    copy = cleaning.clean_copy(env.store, run, name, redact=secrets, **options)
    if unchecked := cleaning.steps_with_unknown_arguments(copy):
        reason = "Only a digest of theirs was stored, and that could confirm a guess at what was taken out."
        env.note(warning(f"The copy will not notice other arguments for {listed(unchecked)}. {reason}"))
    advice = f"The original is unchanged. To remove it: {env.command_line('rm', run)}"
    _say(env, {"run": name, "head": copy.head().id}, f"Copied {line(run)} to {line(name)}. {advice}")


def _confirm(yes: bool, question: str) -> None:
    if yes:
        return
    click.echo(f"{question} [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        click.echo(err=True)
    if answer.strip().lower() not in ("y", "yes"):
        raise InvalidArgument("Nothing was removed.", "Answer y, or give --yes.")


def _say(env: Environment, data: object, text: str) -> None:
    if env.json:
        env.print_json(data)
    else:
        env.print(text)
