"""What is read from a request in any protocol: its temperature, and the call that it makes."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from gitstate._recording.protocols.credentials import without_credential_parameters, without_credentials
from gitstate._recording.protocols.endpoints import CHAT, Endpoint
from gitstate._recording.protocols.messages import as_object
from gitstate._values.records import Call

# Where servers take sampling settings other than at the top of the body.
_SETTINGS = ("generation_config", "generationConfig", "inferenceConfig", "options", "parameters", "sampling_params")


def read_call(endpoint: Endpoint, body: Any, content_type: str = "") -> Call:
    """The call that a decoded body makes, as it is recorded: with the URL's address, and with no credential."""
    fields = as_object(body)
    model = fields["model"] if isinstance(fields.get("model"), str) else None
    temperature = requested_temperature(fields)
    is_model = bool(endpoint.name == CHAT or model or temperature is not None)
    is_form = isinstance(body, str) and "x-www-form-urlencoded" in content_type
    return Call(
        kind="model" if is_model else "tool",
        name=endpoint.name,
        request=endpoint.recorded(without_credential_parameters(body) if is_form else without_credentials(body)),
        model=model or (endpoint.model if is_model else None),
        temperature=temperature,
        protocol=endpoint.protocol,
    )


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
