"""A tool's exception as data, and back: the same class, text and attributes, so that the agent handles it alike."""

from __future__ import annotations

import builtins
import contextlib
import sys
from typing import Any

from .classes import find, name_of
from .decoding import decode
from .encoding import Encoder, TooLarge, text_of

_MOST_VALUES = 10_000
# Attributes that built-in exceptions keep outside their __dict__.
_BUILT_IN = ("errno", "strerror", "filename", "filename2", "code")


def describe(error: BaseException, call_id: str | None = None) -> tuple[dict[str, str], dict[str, Any]]:
    """The error as people read it, and the details that `rebuild` needs beside that."""
    kind = type(error)
    attributes = {
        name: getattr(error, name)
        for name in _BUILT_IN
        if isinstance(error, (OSError, SystemExit)) and hasattr(error, name)
    }
    attributes = {name: value for name, value in attributes.items() if value is not None}
    attributes.update((name, value) for name, value in vars(error).items() if not name.startswith("_"))
    details: dict[str, Any] = {"classes": [name_of(base) for base in kind.__mro__ if issubclass(base, BaseException)]}
    args = error.args
    if isinstance(error, getattr(builtins, "BaseExceptionGroup", ())):
        args = args[:1]
        details["members"] = [describe(member, call_id) for member in error.exceptions]  # type: ignore[attr-defined]
    elif _is_validation_error(kind):
        lines = error.errors(include_url=False, include_context=False, include_input=False)  # type: ignore[attr-defined]
        attributes.update(title=error.title, errors=lines)  # type: ignore[attr-defined]
    with contextlib.suppress(TooLarge):
        details["state"] = Encoder(call_id, most_values=_MOST_VALUES).encode({**attributes, "args": args})
    return {"type": kind.__qualname__, "module": kind.__module__, "message": text_of(error)}, details


def rebuild(record: Any, details: Any, call_id: str | None = None) -> BaseException:
    """A class that is not loaded becomes one of the same name, under the nearest of its bases that is."""
    record = record if isinstance(record, dict) else {"message": record}
    name, module = str(record.get("type") or "RuntimeError"), str(record.get("module") or "builtins")
    message, details = str(record.get("message", "")), details or {}
    state = decode(*details["state"], call_id=call_id) if "state" in details else {"args": (message,)}
    members = [rebuild(member, more, call_id) for member, more in details.get("members", ())]
    for candidate in [*details.get("classes", [f"{module}:{name}"]), "builtins:Exception"]:
        kind = find(candidate)
        if kind is None or not issubclass(kind, BaseException) or hasattr(kind, "__del__"):
            continue
        with contextlib.suppress(Exception):  # the class is anyone's, and may have changed since
            error = _filled(kind, dict(state), members)
            if kind.__qualname__ == name and text_of(error) == message:
                return error
            namespace = {"__module__": module, "__qualname__": name, "__str__": lambda _: message, "_gitstate_copy": 1}
            return _filled(type(name.rpartition(".")[2], (kind,), namespace), dict(state), members)
    return RuntimeError(message)


def _is_validation_error(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("pydantic_core"), "ValidationError", ()))


def _filled(kind: Any, state: dict[str, Any], members: list[BaseException]) -> BaseException:
    args = tuple(state.pop("args"))
    built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException
    if _is_validation_error(kind):
        custom = sys.modules["pydantic_core"].PydanticCustomError
        lines = [{"type": custom(e["type"], e["msg"]), "loc": e["loc"], "input": None} for e in state.pop("errors")]
        error = kind.from_exception_data(state.pop("title"), lines)
    elif members and "Group" in built_in.__name__:
        error = built_in.__new__(kind, args[0], members)
        error.args = (args[0], members)
    else:
        error = built_in.__new__(kind)
        with contextlib.suppress(TypeError):
            built_in.__init__(error, *args)
        error.args = args
    for name, value in state.items():
        if name in _BUILT_IN and isinstance(error, (OSError, SystemExit)) and hasattr(built_in, name):
            getattr(built_in, name).__set__(error, value)
        else:
            vars(error)[name] = value
    return error
