"""JSON that the user gives on the command line: a file, standard input, or PATH=JSON."""

from __future__ import annotations

import contextlib
import os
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
LARGEST_FILE = 256 << 20


def file_bytes(file: str, hint: str = "Give a file, or - for stdin.") -> bytes:
    """What a file holds, or standard input for "-". One that is too large, or endless, is refused unread."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            size = 0 if file == "-" else os.fstat(stream.fileno()).st_size
            data = bytearray()
            while max(size, len(data)) <= LARGEST_FILE and (chunk := stream.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise InvalidArgument(f"Cannot read {brief(file, 200)}: {error.strerror}.", hint) from None
    if max(size, len(data)) > LARGEST_FILE:
        raise InvalidArgument(
            f"{_source(file)} is larger than {LARGEST_FILE >> 20} MiB, the most that a command reads.",
            "State is meant to be small. Keep bulk data in a file, and its path in the state.",
        )
    return bytes(data)


def _source(file: str) -> str:
    return "Standard input" if file == "-" else file


def json_file(file: str) -> Any:
    """The JSON in a file, or on standard input for "-"."""
    looks_inline = file.lstrip().startswith(("{", "["))
    hint = "Pipe the JSON in and give - as the file." if looks_inline else "Give a JSON file, or - for stdin."
    return read_json(file_bytes(file, hint), _source(file))


def state_file(file: str) -> dict[str, Any]:
    state = json_file(file)
    if not isinstance(state, dict):
        raise InvalidState(
            f"{_source(file)} holds {preview(state, 40)}, not a JSON object.", 'A state is like {"goal": "…"}.'
        )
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


def json_argument(word: str, source: str) -> Any:
    """JSON as it is typed, in @FILE, or on standard input for - and @-."""
    return json_file(word.removeprefix("@")) if word == "-" or word.startswith("@") else json_word(word, source)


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
