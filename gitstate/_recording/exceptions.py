"""Exceptions as data, and back."""

from __future__ import annotations

import builtins
import contextlib
import functools
import os
import re
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from gitstate._errors import GitStateError, InvalidState, StepFailed
from gitstate._recording.http_errors import describe_http, rebuild_http
from gitstate._values.plain import to_plain
from gitstate._values.records import ErrorRecord
from gitstate._values.redaction import Redactor, scrub
from gitstate._values.tagged import dumps

_LONGEST_MESSAGE, _LARGEST_ATTRIBUTE, _MOST_MEMBERS = 10_000, 10_000, 50
_TEXT = "__recorded_text__"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_FOLDER = re.compile(r'^(\s*\|?\s*File ")[^"]*/', re.MULTILINE)


def describe(error: BaseException, redact: Redactor | None) -> ErrorRecord:
    """The error as plain data with no credentials, with what `rebuild` needs where that is small."""

    def clean(text: str) -> str:
        return scrub(redact(text) if redact else text)

    kind = type(error)
    record: ErrorRecord = {"type": kind.__qualname__, "module": kind.__module__}
    record["message"] = clean(_text(error))[:_LONGEST_MESSAGE]
    attributes = {}
    for name, value in _attributes(error).items():
        with contextlib.suppress(InvalidState):
            plain = to_plain(value, redact=clean)
            if not name.startswith("__") and len(dumps(plain)) <= _LARGEST_ATTRIBUTE:
                attributes[name] = plain
    if http := describe_http(error, record["message"], clean):
        record["http"] = http
    if isinstance(error, BaseExceptionGroup):
        record["members"] = [describe(member, redact) for member in error.exceptions[:_MOST_MEMBERS]]
    return record if attributes == {"args": [record["message"]]} else {**record, "attributes": attributes}


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _attributes(error: Any) -> dict[str, Any]:
    """With those that some classes keep outside their __dict__."""
    found = {"args": error.args, **vars(error)}
    if isinstance(error, BaseExceptionGroup):
        found["args"] = [error.message]
    elif isinstance(error, OSError) and error.filename is not None:
        found["filename"] = str(error.filename)
    elif _is_validation_error(type(error)):
        errors = error.errors(include_url=False, include_context=False, include_input=False)
        found |= {"title": error.title, "errors": errors}
    return found


def _is_validation_error(kind: type) -> bool:
    core = sys.modules.get("pydantic_core")
    return core is not None and issubclass(kind, core.ValidationError)


def rebuild(record: Mapping[str, Any]) -> Exception:
    """The recorded error as its own class, if that is loaded already. Nothing is imported, and no __init__ runs."""
    name = record.get("type")
    named = [kind for kind in _exception_classes() if kind.__qualname__ == name and _TEXT not in vars(kind)]
    same_module = [kind for kind in named if kind.__module__ == record.get("module")]
    # A workflow's file has another module name as a script than under the CLI.
    for kind in reversed(same_module or (named if len(named) == 1 else [])):
        if (error := _instance(kind, record, {})) is not None:
            return error
    return StepFailed(f"{name}: {record.get('message', '')}", "This failure was recorded earlier.", type=name)


def as_recorded(error: BaseException, record: Mapping[str, Any]) -> BaseException:
    """A live error, with the text that a resume will give it: code may pass that text on to a step."""
    if not isinstance(error, Exception) or _text(error) == record.get("message"):
        return error
    twin = _instance(type(error), record, vars(error))
    return error if twin is None else twin.with_traceback(error.__traceback__)


def _instance(kind: type, record: Mapping[str, Any], more: dict[str, Any]) -> Exception | None:
    message, error = str(record.get("message", "")), None
    with contextlib.suppress(Exception):  # the class is anyone's, and the record may be of another version of it
        error = _filled(kind, record, more)
        if _text(error) != message:
            error = _filled(_with_own_text(kind), record, {**more, _TEXT: message})
    return error


def _filled(kind: Any, record: Mapping[str, Any], more: dict[str, Any]) -> Exception:
    message, attributes = str(record.get("message", "")), dict(record.get("attributes", {}))
    args = tuple(attributes.pop("args", [message]))
    error: Exception
    if issubclass(kind, BaseExceptionGroup):
        args = (args[0], [rebuild(member) for member in record["members"]])
        error = BaseExceptionGroup.__new__(kind, *args)
    elif _is_validation_error(kind):
        custom = sys.modules["pydantic_core"].PydanticCustomError
        errors = attributes.pop("errors", ())
        lines = [{"type": custom(e["type"], e["msg"]), "loc": tuple(e["loc"]), "input": None} for e in errors]
        error = kind.from_exception_data(attributes.pop("title", ""), lines)
    else:
        error = next(base for base in kind.__mro__ if getattr(builtins, base.__name__, None) is base).__new__(kind)
    error.args = args
    if isinstance(error, OSError) and len(args) == 2:
        error.errno, error.strerror = args
        if "filename" in attributes:
            error.filename = attributes.pop("filename")
    if isinstance(error, GitStateError):
        attributes = {"message": message, "hint": "", "details": {}, **attributes}
    with contextlib.suppress(Exception):  # the error is worth more than its response
        attributes |= rebuild_http(record.get("http", {}))
    vars(error).update(attributes | more)
    return error


@functools.lru_cache(maxsize=256)
def _with_own_text(kind: type) -> type[Exception]:
    """A subclass of the same name, for a class that makes its text from what could not be recorded."""
    members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, _TEXT: ""}
    return type(kind.__name__, (kind,), {**members, "__str__": lambda self: getattr(self, _TEXT)})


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
