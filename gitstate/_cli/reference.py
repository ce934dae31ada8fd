"""Writes docs/cli.md from the commands' own help: `python -m gitstate._cli.reference > docs/cli.md`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from gitstate._cli.main import JOBS, cli

_INTRODUCTION = """\
# The command line

<!-- Generated: python -m gitstate._cli.reference > docs/cli.md -->

`gitstate [--store DIR] COMMAND`. The store is `$GITSTATE_STORE`, else `./.gitstate`.

## Naming things

| form | meaning |
|---|---|
| `trip` | the head of the run's `main` branch |
| `trip@cheaper` | a branch; `trip@cheaper:` if a step has that name too |
| `trip@4f2a9c1e` | a hash, or its prefix |
| `trip@critique`, `trip@critique#2` | a step, or its second occurrence |
| `trip@v2`, `trip@cheaper:v2` | the second snapshot along `main`, or along a branch |
| `outputs/plan/0` | a PATH: a JSON Pointer whose leading slash is optional |
| `report.py`, `flows.py:report` | a FLOW: a Python file and a workflow in it |
| `-- python agent.py` | a COMMAND: any program with its arguments, given last |
| a FLOW, or `-- COMMAND` | an AGENT: what `replay`, `fork`, `why`, `eval` and `drift` run |

An ambiguous revision is an error that lists the candidates. A run's name may hold an `@`: the longest name of an
existing run wins. A FLOW is imported with its folder on the path, and is never taken from a run.

## Scripts

- The exit status is 0 for success, 1 for a failure or a difference found, 2 for wrong usage and 130 after Ctrl-C.
- Data goes to stdout; progress, advice and errors go to stderr. Colour is for terminals, and `NO_COLOR` turns it off.
- With `--json`, stdout holds only JSON, even if a step prints. A failure is
  `{"error": {"code", "message", "hint", "details"}}`.
- JSON is read and written with [tags](format.md) for what it lacks, such as `{"$bytes": "AAE="}`. A FILE may be
  UTF-8, UTF-16 or UTF-32. Malformed JSON and duplicate keys are refused with their line and column.

## Shell completion

Commands, options, runs and branches complete. Add your shell's line to its start-up file:

```sh
eval "$(_GITSTATE_COMPLETE=bash_source gitstate)"   # ~/.bashrc
eval "$(_GITSTATE_COMPLETE=zsh_source gitstate)"    # ~/.zshrc
_GITSTATE_COMPLETE=fish_source gitstate | source    # ~/.config/fish/config.fish
```
"""


def page() -> str:
    return "\n".join(_sections())


def _sections() -> Iterator[str]:
    yield _INTRODUCTION
    yield "## Commands\n\n| job | commands |\n|---|---|"
    jobs = {job: commands for job, commands in JOBS.items() if commands}
    for job, commands in jobs.items():
        yield f"| {job.lower()} | {', '.join(f'[{name}](#{name})' for name in commands)} |"
    yield ""
    root = click.Context(cli, info_name="gitstate", terminal_width=100, help_option_names=[])
    for name in cli.list_commands(root):
        command = cli.get_command(root, name)
        assert command
        yield f"### {name}\n\n```text\n{command.get_help(click.Context(command, root, name))}\n```\n"


if __name__ == "__main__":
    click.echo(page(), nl=False)
