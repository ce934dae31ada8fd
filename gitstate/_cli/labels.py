"""The --label option, for commands that create runs and for those that look for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gitstate._values.labels import check_labels
from gitstate._values.paths import brief

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _parse(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise click.UsageError(f"--label takes KEY=VALUE, such as customer=acme, not {brief(word)}.")
        if labels.setdefault(name, value) != value:
            raise click.UsageError(f"--label gives {brief(name)} two values, and a run has only one.")
    return check_labels(labels)


def label_option(help: str = "A label to find the run by. Repeatable.") -> Callable[[_Command], _Command]:
    """The command gets `labels`, a dict."""
    return click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, callback=_parse, help=help)
