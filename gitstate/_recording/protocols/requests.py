"""What any vendor's request says of sampling, and what must be left out of its record."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from gitstate._values.redaction import REDACTED

CHAT = "llm"
"""The name of a call to a chat endpoint, in any protocol."""

# Where servers take sampling settings other than at the top of the body.
_SETTINGS = ("generation_config", "generationConfig", "inferenceConfig", "options", "parameters", "sampling_params")

_CREDENTIALS = ("api_key", "authorization", "authorization_token", "headers", "extra_headers")


def requested_temperature(body: Mapping[str, Any]) -> Any:
    """The highest one given anywhere that a server would look, or None. One that is no number is passed on."""
    found = [body.get("temperature")]
    for key in (*_SETTINGS, "extra_body"):
        settings = body.get(key)
        if isinstance(settings, str):
            with contextlib.suppress(ValueError, RecursionError):
                settings = json.loads(settings)
        if isinstance(settings, dict):
            found.append(requested_temperature(settings))
    given = [value for value in found if value is not None]
    odd = [value for value in given if type(value) not in (int, float) or value != value]
    return odd[0] if odd else max(given, default=None)


def without_credentials(body: Any) -> Any:
    """The request as it is recorded. Gateways take a key in the body, and so do the MCP servers that a model uses."""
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
