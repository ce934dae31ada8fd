"""JSON that the user gives on the command line: a file, standard input, or PATH=JSON."""

from __future__ import annotations

import pathlib
import sys
from collections.abc import Iterable
from typing import Any

import click

from gitstate._cli.terminal import line, preview, quoted
from gitstate._errors import InvalidArgument, InvalidState
from gitstate._values.documents import read_json
from gitstate._values.paths import brief
from gitstate._values.tagged import dumps

JSON_FILE = click.Path(allow_dash=True, readable=False)


def json_file(file: str) -> Any:
    """The JSON in a file, or on standard input for "-"."""
    if file == "-":
        return read_json(sys.stdin.buffer.read(), "Standard input")
    try:
        return read_json(pathlib.Path(file).read_bytes(), file)
    except OSError as error:
        looks_inline = file.lstrip().startswith(("{", "["))
        hint = "Pipe the JSON in and give - as the file." if looks_inline else "Give a JSON file, or - for stdin."
        raise InvalidArgument(f"Cannot read {brief(file, 200)}: {error.strerror}.", hint) from None


def state_file(file: str) -> dict[str, Any]:
    state = json_file(file)
    if not isinstance(state, dict):
        source = "Standard input" if file == "-" else file
        raise InvalidState(f"{source} holds {preview(state, 40)}, not a JSON object.", 'A state is like {"goal": "…"}.')
    return state


def json_word(word: str, source: str, prefix: str = "") -> Any:
    """JSON typed as an argument. The commonest slip is text whose quotes the shell ate."""
    try:
        return read_json(word, source)
    except InvalidState as error:
        if word.lstrip().startswith(("{", "[", '"')) or len(word) > 200:
            raise
        hint = f"Text needs JSON's quotes inside the shell's: {quoted(prefix + dumps(word).decode())}."
        if word in ("True", "False", "None"):
            hint = "JSON spells these true, false and null."
        raise InvalidState(error.message, hint, **error.details) from None


def assignments(words: Iterable[str], option: str) -> dict[str, Any]:
    """The values of a repeated PATH=JSON option, by path."""
    values = {}
    for word in words:
        path, equals, value = word.partition("=")
        if not equals:
            raise click.UsageError(f"{option} takes PATH=JSON, such as cost=90, not {brief(word)}.")
        if path in values:
            raise click.UsageError(f"{option} names {brief(path)} twice.")
        values[path] = json_word(value, f"The value of {option} {line(path, 80)}", f"{path}=")
    return values
