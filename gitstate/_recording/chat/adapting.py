"""Learning from a model's refusal how it wants to be asked. The record keeps the request as the step wrote it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

from gitstate._errors import ModelError
from gitstate._recording.protocols.messages import as_object
from gitstate._storage.locks import ThreadLock

Body = dict[str, Any]

_UNSUPPORTED = re.compile(
    r"unsupported[ _](?:value|param)|n[o']t (?:be )?(?:support|allow|permit|accept)|deprecated"
    r"|only (?:the default|1\b|be set|supports?)|unrecognized|unknown (?:parameter|field)",
    re.IGNORECASE,
)
_REASONING = ("reasoning_effort", "reasoning", "thinking")


def _without_temperature(body: Body) -> Body:
    return {key: value for key, value in body.items() if key != "temperature"}


def _with_completion_tokens(body: Body) -> Body:
    if "max_tokens" not in body:
        return body
    return {"max_completion_tokens": body["max_tokens"], **{k: v for k, v in body.items() if k != "max_tokens"}}


def _with_strict_schema(body: Body) -> Body:
    described = as_object(as_object(body.get("response_format")).get("json_schema"))
    if not described or "strict" in described:
        return body
    strict = {**described, "strict": True, "schema": _closed(described.get("schema"))}
    return {**body, "response_format": {**body["response_format"], "json_schema": strict}}


def _closed(schema: Any) -> Any:
    """A strict schema's objects require all their properties, and allow no other."""
    if isinstance(schema, list):
        return [_closed(choice) for choice in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: value for key, value in schema.items() if key != "default"}
    for key in ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties"):
        closed |= {key: _closed(schema[key])} if key in schema else {}
    for key in ("properties", "$defs"):
        closed |= {key: {name: _closed(part) for name, part in schema[key].items()}} if key in schema else {}
    if "properties" in schema:
        closed |= {"required": list(schema["properties"]), "additionalProperties": False}
    return closed


_REMEDIES: dict[Callable[[Body], Body], Callable[[str], object]] = {
    _with_completion_tokens: lambda said: "max_tokens" in said and "max_completion_tokens" in said,
    _without_temperature: lambda said: "temperature" in said.lower() and _UNSUPPORTED.search(said),
    _with_strict_schema: lambda said: re.search(r"\bstrict\b", said),
}

_lock = ThreadLock()
_learned: dict[str, set[Callable[[Body], Body]]] = {}
_warned: set[str] = set()


class Adapted:
    """One request, changed as its server has demanded for its model, earlier in this process or now."""

    def __init__(self, url: str, body: Body) -> None:
        self._asked = self.body = body
        # Some models take a temperature only while they do not reason.
        self._model = repr([url, body["model"], *(body.get(key) for key in _REASONING)])
        with _lock:
            known = [remedy for remedy in _REMEDIES if remedy in _learned.get(self._model, ())]
        for remedy in known:
            self.body = remedy(self.body)
        self._tried: list[Callable[[Body], Body]] = []

    def change_for(self, refusal: ModelError) -> bool:
        """Whether there is now another body to send."""
        said = refusal.details.get("body", "") if refusal.details.get("status") in (400, 422) else ""
        for remedy, is_asked_for in _REMEDIES.items():
            if is_asked_for(said) and (changed := remedy(self.body)) != self.body:
                self.body = changed
                self._tried.append(remedy)
                return True
        return False

    def succeeded(self) -> None:
        """Only a change that helped is made again."""
        if self._tried:
            with _lock:
                _learned.setdefault(self._model, set()).update(self._tried)

    def warn(self) -> None:
        if "temperature" in self.body or "temperature" not in self._asked:
            return
        with _lock:
            is_new = self._model not in _warned
            _warned.add(self._model)
        if is_new:
            warnings.warn(
                f"The model {self.body['model']!r} refuses temperature={self._asked['temperature']}, so its calls send "
                "none and are recorded as unpinned. Pass temperature=None to choose that.",
                stacklevel=2,
            )
