"""The client of the routes at $GITSTATE_RECORDER."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys

from .environment import MODE, RECORDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The covered call that is running. Kept on `sys`, since a child that has gitstate loads this package under two names.
CURRENT: contextvars.ContextVar[Any] = vars(sys).setdefault("_gitstate_call", contextvars.ContextVar("gitstate_call"))
_reported: set[tuple[str, str, str]] = set()


class Stopped(SystemExit):
    """Ends the agent. It is no `Exception`, which a framework would hand to the model as the tool's failure."""

    def __init__(self, message: str) -> None:
        super().__init__(1)
        self.message = message

    def __str__(self) -> str:
        return self.message


class Unreachable(Exception):
    """The recorder is gone, or refused a request."""


def address() -> str:
    return os.environ.get(RECORDER, "")


def may_run_unrecorded() -> bool:
    """A first run goes on when its recorder fails. Any later run stops, since no tool may run without consent."""
    return os.environ.get(MODE) == "record"


def running_call() -> Any:
    call = CURRENT.get(None)
    return call if call is not None and call.running else None


def post(route: str, document: dict[str, Any]) -> dict[str, Any]:
    """Each request has its own connection, so threads and forked processes share nothing."""
    import http.client
    import json
    import urllib.parse

    try:
        url = urllib.parse.urlsplit(address())
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=None)) as connection:
            headers = {"Content-Type": "application/json", "Connection": "close"}
            connection.request("POST", url.path.rstrip("/") + route, json.dumps(document).encode(), headers)
            response = connection.getresponse()
            body = response.read()
        if response.status >= 300:
            raise Unreachable(f"it answered {response.status}: {body[:300].decode(errors='replace')}")
        return dict(json.loads(body or b"{}"))
    except (OSError, ValueError, TypeError, http.client.HTTPException) as error:
        raise Unreachable(str(error)) from None


def report(**facts: Any) -> dict[str, Any]:
    try:
        return post("/adapters", facts) if address() else {}
    except Unreachable:
        return {}


def announce(name: str, *, internal: bool = False) -> None:
    """Tell the recorder of a tool before a model can ask for it. It withholds an answer that asks for any other.

    An internal tool is part of the framework, such as a handoff. It touches nothing outside the agent, and always runs.
    """
    _report_once("internal" if internal else "tools", name, [name])


def notice(text: str) -> None:
    _report_once("notice", text, text)


def _report_once(key: str, identity: str, value: Any) -> None:
    if (address(), key, identity) not in _reported:
        report(**{key: value})
        _reported.add((address(), key, identity))
