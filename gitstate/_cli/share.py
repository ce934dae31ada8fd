"""`gitstate push`, `pull`, `export`, `import` and `hooks`."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from gitstate._cli.command import RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.remains import note_what_remains, note_what_stays_behind
from gitstate._cli.terminal import colour, count, indent, line, short, size, table
from gitstate._sharing import bundles, exchange
from gitstate._sharing.git import Progress
from gitstate._sharing.reconcile import Transfer
from gitstate._sharing.remote import without_credentials
from gitstate._store.history import MAIN
from gitstate_hooks.install import install_hooks

_MOST_BRANCHES_SHOWN = 12
_LARGE_AND_DONE = re.compile(r"[MG]iB \|.*done")
_PATH = click.Path(readable=False)


def _outgoing(function: Callable[..., None]) -> Callable[..., None]:
    without_calls = click.option("--without-calls", is_flag=True, help="Leave out the prompts and answers.")
    allow_secrets = click.option("--allow-secrets", is_flag=True, help="Share it even if it seems to hold credentials.")
    return without_calls(allow_secrets(function))


@command("gitstate push trip git@example.com:team/runs.git", "gitstate push trip ../runs.git --without-calls")
@click.argument("run", type=RUN)
@click.argument("remote", type=_PATH)
@click.option("--as", "name", metavar="NAME", help="The run's name on the remote.")
@_outgoing
def push(env: Environment, run: str, remote: str, **options: Any) -> None:
    """Send a run to a Git remote: a URL, or the path of a bare repository.

    A remote holds any number of runs, as the branches RUN/BRANCH. Nothing is ever forced, and a likely credential
    in the outgoing history stops the push.
    """
    if options["without_calls"]:
        note_what_remains(env, env.store.open(run))
        note_what_stays_behind(env, env.store.open(run))
    with _meter() as show:
        transfer = exchange.push(env.store.open(run), remote, on_progress=show, **options)
    there = line(without_credentials(remote))
    _report(env, transfer, f"Pushed {line(run)} to {there}." if transfer.moved else f"{there} has all of {line(run)}.")
    if transfer.kept and not env.json:
        env.note(f"The remote is further on {line(', '.join(transfer.kept), 200)}. `gitstate pull` brings that here.")


@command("gitstate pull git@example.com:team/runs.git", "gitstate pull ../runs.git trip --as their-trip")
@click.argument("remote", type=_PATH)
@click.argument("run", required=False)
@click.option("--as", "name", metavar="NAME", help="The run's name in this store.")
def pull(env: Environment, remote: str, run: str | None, name: str | None) -> None:
    """Bring a run from a Git remote, or all of its runs.

    What arrives is checked before it becomes visible. A branch with new steps on both sides arrives under another
    name, ready to merge or adopt.
    """
    with _meter() as show:
        transfers = exchange.pull(env.store, remote, run, name=name, on_progress=show)
    if env.json:
        env.print_json([_as_data(transfer) for transfer in transfers])
    for transfer in () if env.json else transfers:
        _report(env, transfer, _arrival(transfer, "Pulled"))


@command("gitstate export trip trip.bundle", "gitstate export trip trip.bundle --without-calls")
@click.argument("run", type=RUN)
@click.argument("file", type=_PATH)
@_outgoing
def export(env: Environment, run: str, file: str, **options: Any) -> None:
    """Write a run to one file, a Git bundle.

    A likely credential anywhere in its history stops the export.
    """
    if options["without_calls"]:
        note_what_remains(env, env.store.open(run))
        note_what_stays_behind(env, env.store.open(run))
    with _meter() as show:
        transfer = bundles.export_run(env.store.open(run), file, on_progress=show, **options)
    _report(env, transfer, f"Exported {line(run)} to {line(file)} ({size(os.path.getsize(file))}).")


@command("gitstate import trip.bundle", "gitstate import trip.bundle --as their-trip", name="import")
@click.argument("file", type=_PATH)
@click.option("--as", "name", metavar="NAME", help="The run's name in this store. Default: the one it was made with.")
def import_(env: Environment, file: str, name: str | None) -> None:
    """Add the run in a bundle to the store, or bring the copy here up to date.

    The bundle may come from `gitstate export` or from `git bundle create FILE --all`. It is checked first, and
    nothing of a refused one stays.
    """
    with _meter() as show:
        transfer = bundles.import_run(env.store, file, name=name, on_progress=show)
    _report(env, transfer, _arrival(transfer, "Imported"))


@command("gitstate hooks install /srv/git/runs.git")
@click.argument("action", type=click.Choice(["install"]), metavar="install")
@click.argument("repo", type=_PATH)
def hooks(env: Environment, action: str, repo: str) -> None:
    """Make a bare repository refuse rewinds, deleted branches and malformed runs.

    Run it on the machine that holds the repository. Hooks stop accidents, not someone who can write to its files.
    """
    paths = install_hooks(repo)
    if env.json:
        env.print_json({"hooks": [str(path) for path in paths]})
    else:
        env.print(f"{line(repo)} now refuses rewinds, deletions and malformed runs.")


@contextlib.contextmanager
def _meter() -> Iterator[Progress]:
    """Git's progress: on one redrawn line of a terminal; elsewhere, one line when a large transfer ends."""
    if not sys.stderr.isatty():
        yield lambda text: click.echo(text, err=True) if _LARGE_AND_DONE.search(text) else None
        return
    try:
        yield lambda text: click.echo(f"\r{line(text, 78)}\x1b[K", err=True, nl=False)
    finally:
        click.echo("\r\x1b[K", err=True, nl=False)


def _arrival(transfer: Transfer, verb: str) -> str:
    name = line(transfer.run.name)
    return f"{verb} {name}." if transfer.moved else f"{name} has nothing new to take."


def _as_data(transfer: Transfer) -> dict[str, Any]:
    return {**vars(transfer), "run": transfer.run.name}


def _report(env: Environment, transfer: Transfer, headline: str) -> None:
    if env.json:
        env.print_json(_as_data(transfer))
        return
    env.print(headline)
    moved = list(transfer.moved.items())
    for row in table([short(id), line(branch)] for branch, id in moved[:_MOST_BRANCHES_SHOWN]):
        env.print(indent(row))
    if len(moved) > _MOST_BRANCHES_SHOWN:
        env.print(indent("and " + count(len(moved) - _MOST_BRANCHES_SHOWN, "more branch", "more branches")))
    for branch, arrived in transfer.diverged.items():
        env.print(
            f"{colour('diverged:', 'yellow')} {line(branch)} has new steps on both sides; theirs: {line(arrived)}"
        )
        into = [] if branch == MAIN else ["--into", branch]
        for verb in ("merge", "adopt"):
            env.print(indent(env.command_line(verb, transfer.run.name, arrived, *into)))
