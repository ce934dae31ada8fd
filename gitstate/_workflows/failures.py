"""Exceptions as data, and back."""

from __future__ import annotations

import builtins
import contextlib
import os
import re
import traceback
from collections.abc import Iterator
from typing import Any

from gitstate._errors import GitStateError, InvalidState, StepFailed
from gitstate._values.plain import to_plain
from gitstate._values.redaction import Redactor, scrub
from gitstate._values.tagged import dumps

_LONGEST_MESSAGE = 2000
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_FOLDER = re.compile(r'^(\s*\|?\s*File ")[^"]*/', re.MULTILINE)


class Halt(BaseException):
    """Stops a workflow with `error`. It is no `Exception`, so that the workflow's own handlers let it pass."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Suspend(BaseException):
    """Stops a workflow that cannot go on yet: it waits at the commits `waits`, or a replay has run out."""

    def __init__(self, waits: list[str]) -> None:
        self.waits = waits


@contextlib.contextmanager
def halting() -> Iterator[None]:
    """The store's own troubles are not a step's failure, and no workflow may catch them."""
    try:
        yield
    except InvalidState:
        raise
    except GitStateError as error:
        raise Halt(error) from None


def describe(error: BaseException, redact: Redactor | None) -> dict[str, Any]:
    """The error as plain data with no credentials, with what `rebuild` needs where that is small."""

    def clean(text: str) -> str:
        return scrub(redact(text) if redact else text)

    kind = type(error)
    record = {"type": kind.__qualname__, "module": kind.__module__, "message": clean(str(error))[:_LONGEST_MESSAGE]}
    attributes = {}
    for name, value in {"args": error.args, **vars(error)}.items():
        with contextlib.suppress(InvalidState):
            plain = to_plain(value, redact=clean)
            if not name.startswith("__") and len(dumps(plain)) <= _LONGEST_MESSAGE:
                attributes[name] = plain
    return record if attributes == {"args": [record["message"]]} else {**record, "attributes": attributes}


def rebuild(record: dict[str, Any]) -> Exception:
    """The recorded error as its own class, if that is loaded already. Nothing is imported, and no __init__ runs."""
    name, message = record.get("type"), str(record.get("message", ""))
    named = [kind for kind in _exception_classes() if kind.__qualname__ == name]
    same_module = [kind for kind in named if kind.__module__ == record.get("module")]
    # A workflow's file has another module name as a script than under the CLI.
    for kind in reversed(same_module or (named if len(named) == 1 else [])):
        native = next(base for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base)
        with contextlib.suppress(TypeError, ValueError):
            error: Exception = native.__new__(kind)
            attributes = dict(record.get("attributes", {}))
            error.args = tuple(attributes.pop("args", [message]))
            if isinstance(error, OSError) and len(error.args) == 2:
                error.errno, error.strerror = error.args
            if isinstance(error, GitStateError):
                attributes = {"message": message, "hint": "", "details": {}, **attributes}
            vars(error).update(attributes)
            return error
    return StepFailed(f"{name}: {message}", "This failure was recorded earlier.", type=name)


def _exception_classes() -> list[type[Exception]]:
    found = [Exception]
    for kind in found:
        found += type.__subclasses__(kind)
    return list(dict.fromkeys(found))


def traceback_text(error: BaseException, redact: Redactor | None) -> str:
    """The user's own frames, with no credentials and no folder names, since a run gets shared."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE + os.sep)]
    text = _FOLDER.sub(r"\1", "".join(report.format()))
    return scrub(redact(text) if redact else text)
