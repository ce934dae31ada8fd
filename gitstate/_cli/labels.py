"""The --label option, for commands that create runs and for those that look for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gitstate._errors import InvalidArgument
from gitstate._values.labels import parse_labels

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _parse(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    try:
        return parse_labels(words, "--label")
    except InvalidArgument as error:
        raise click.UsageError(f"{error.message} {error.hint}".strip()) from None


def label_option(help: str = "A label to find the run by. Repeatable.") -> Callable[[_Command], _Command]:
    """The command gets `labels`, a dict."""
    return click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, callback=_parse, help=help)
