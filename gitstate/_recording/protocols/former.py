"""Calls as release 1.0 recorded them. Its records match only in that form, so nothing here may change."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gitstate._recording.protocols.endpoints import CHAT
from gitstate._recording.protocols.messages import as_object
from gitstate._values.records import Call
from gitstate._values.redaction import REDACTED

_CREDENTIALS = ("api_key", "authorization", "authorization_token", "headers", "extra_headers")


def former_call(call: Call, name: str, body: Any) -> Call | None:
    """`call` as that release made it from the endpoint's name and the body, or None if that is no different."""
    is_model = (
        name == CHAT or call.temperature is not None or (type(model := as_object(body).get("model")) is str and model)
    )
    former = replace(call, kind="model" if is_model else "tool", name=name, request=_without_credentials(body))
    return None if former == call else former


def _without_credentials(body: Any) -> Any:
    if not isinstance(body, dict):
        return body
    return {
        key: [_masked(item) for item in value] if key in ("tools", "mcp_servers") and isinstance(value, list) else value
        for key, value in _masked(body).items()
    }


def _masked(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    return {key: REDACTED if value and key in _CREDENTIALS else value for key, value in part.items()}
