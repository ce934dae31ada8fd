"""Taking credentials out of a request before it is recorded, so that it also matches under another key."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

from gitstate._values.redaction import REDACTED

_CREDENTIAL = re.compile(
    "(api|access|secret|private|subscription|account|master|license)_?key(_id|_string)?$|secret(_value)?$|passw(or)?d$"
    "|(access|auth|authorization|api|bearer|refresh|session|security|identity|bot|github|hf)_?token$"
    "|(^|_)(authorization|credentials?|connection_string|cookie|passphrase)$"
)
_IN_URLS = re.compile("key$|token$|signature$|^(sig|code|auth|jwt|pwd|pass|expires|se|st)$|^x_(amz|goog)_")
_CURSOR = re.compile("page|next|continuation|sync|cursor|sort|order|group|partition")
_HOLDS_CREDENTIALS = re.compile("(^|_)(auth|authentication|authorization|oauth|credentials?|secrets|env|variables)$")
_INSIDE_THOSE = re.compile("(^|_)(key|token|value)$")
_HEADERS = re.compile("(^|_)headers$")
_URL = re.compile("(url|uri|endpoint|api_base)$")
_URL_PARAMETER = re.compile(r"(^|[?&#])([^=?&#\s]+)=([^&#\s]+)")
_URL_USER = re.compile(r"(?<=://)[^/?#\s]+(?=@)")
_SHORTEST_TOKEN = 20

# What a model reads is the substance of a request: two that differ there must not match.
_CONTENT = frozenset({"messages", "input", "contents", "system", "prompt", "properties", "$defs", "json_schema"})


@functools.lru_cache(maxsize=1024)
def _words(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def is_credential_parameter(name: str) -> bool:
    """In a URL or a form, where a signature and its expiry change with each request."""
    words = _words(name)
    return bool(_CREDENTIAL.search(words) or (_IN_URLS.search(words) and not _CURSOR.search(words)))


def without_credential_parameters(text: str) -> str:
    """A URL, or the body of a form."""

    def masked(found: re.Match[str]) -> str:
        return f"{found[1]}{found[2]}={REDACTED}" if is_credential_parameter(found[2]) else found[0]

    return _URL_PARAMETER.sub(masked, _URL_USER.sub(REDACTED, text))


def without_credentials(body: Any) -> Any:
    """Gateways take keys in the body, and so do the MCP servers, sandboxes and data sources that a model uses."""
    masked = _masked(body, "", 0)
    if isinstance(body, dict) and isinstance(items := body.get("input"), list):  # an item may declare more tools
        masked["input"] = [_masked(item, "", 1) if type(item) is dict and "tools" in item else item for item in items]
    return masked


def credentials_in(body: Any) -> list[str]:
    """The texts that `without_credentials` takes out, for finding them where a server quotes them."""
    return list(_removed(body, without_credentials(body)))


def _removed(value: Any, masked: Any) -> Iterator[str]:
    if value is masked:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _removed(item, masked[key] if isinstance(masked, dict) else masked)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _removed(item, masked[index] if isinstance(masked, list) else masked)
    elif isinstance(value, str) and masked == REDACTED:
        yield from value.split()[-1:]
    elif isinstance(value, str):
        yield from (found[3] for found in _URL_PARAMETER.finditer(value) if is_credential_parameter(found[2]))
        yield from _URL_USER.findall(value)


def without_echoed_credentials(response: Any) -> Any:
    """The Responses API repeats a request's tools in its response."""
    if not (isinstance(response, dict) and response.get("object") == "response" and response.get("tools")):
        return response
    return {**response, "tools": _masked(response["tools"], "", 1)}


def _masked(value: Any, parent: str, depth: int) -> Any:
    if depth > 100:  # too deep to be recorded at all
        return value
    if isinstance(value, list):
        return [_masked(item, parent, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item if key in _CONTENT or not item else _field(_words(str(key)), item, parent, depth + 1)
        for key, item in value.items()
    }


def _field(name: str, value: Any, parent: str, depth: int) -> Any:
    if _HEADERS.search(name) or (_CREDENTIAL.search(name) and not isinstance(value, bool)):
        return REDACTED
    if not isinstance(value, str):
        return _masked(value, name, depth)
    if _HOLDS_CREDENTIALS.search(parent) and _INSIDE_THOSE.search(name):
        return REDACTED
    if name == "token" and len(value) >= _SHORTEST_TOKEN:
        return REDACTED
    return without_credential_parameters(value) if _URL.search(name) else value
