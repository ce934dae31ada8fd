"""Where the calls of two steps first differ: in what was asked, or in what came back."""

from __future__ import annotations

import functools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

from gitstate._analysis.evidence import Finding, value_diff
from gitstate._format.nodes import Stored
from gitstate._recording.protocols import read_answer
from gitstate._recording.protocols.messages import objects
from gitstate._store.interface import call_log_of
from gitstate._values.paths import MISSING, brief
from gitstate._values.records import CallSummary
from gitstate._values.tagged import fingerprint

if TYPE_CHECKING:
    from gitstate._analysis.steps import Step

REQUEST_CAUSES = ("prompt", "tool_request")

_PROMPT = frozenset({"messages", "input", "prompt", "system", "instructions", "contents", "tools", "functions"})
_BOOKKEEPING = frozenset({"user", "metadata", "store", "stream", "stream_options", "previous_response_id"})
_VOLATILE = frozenset(
    {"id", "created", "created_at", "system_fingerprint", "timings", "usage", "service_tier", "event_stream"}
)
_TOOL_CALL_IDS = frozenset({"id", "tool_call_id", "tool_use_id", "call_id"})
_IDEMPOTENCY_KEY = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


class RecordedCall:
    """A call of a step. Bodies are compared by hash, and read only where that is not enough."""

    def __init__(self, step: Step, summary: CallSummary) -> None:
        self._tree, self._log = step.tree, call_log_of(step.run)
        self.summary = summary
        self.name: str = summary["name"]
        self.is_model = summary["kind"] == "model"
        self.title = f"the model call {brief(self.name)}" if self.is_model else f"the tool {brief(self.name)}"
        self.entry = self._log.find(summary["id"])

    def stored(self, body: str) -> Stored | None:
        return self._tree.objects.folder(self.entry.tree).get(body) if self.entry else None

    def load(self, body: str) -> Any:
        return self._tree.load(self.stored(body))

    @functools.cached_property
    def _request_keys(self) -> list[str] | None:
        request = self.stored("request")
        return self._tree.keys(request) if self._tree.is_object(request) else None

    def _request_members(self, wanted: Callable[[str], bool]) -> dict[str, Any]:
        request, keys = self.stored("request"), sorted(filter(wanted, self._request_keys or ()))
        return {key: self._tree.load(self._tree.child(request, key)) for key in keys}

    @property
    def pinned(self) -> dict[str, Any]:
        """The settings that step.json keeps, and so outlive the call's body."""
        return {name: value for name, value in self.summary.items() if name in ("model", "temperature")}

    @property
    def settings(self) -> dict[str, Any]:
        return self.pinned | self._request_members(lambda key: key not in _PROMPT and key not in _BOOKKEEPING)

    @property
    def prompt(self) -> Any:
        if self._request_keys is None:
            return self.load("request")
        return _without_ids(self._request_members(_PROMPT.__contains__))

    @functools.cached_property
    def answer(self) -> Any:
        """What came back, less what a server makes up anew for every response."""
        if self.entry and (error := self._log.fields(self.entry).get("error")):
            return {"error": error}
        response = self.load("response")
        if not self.is_model or type(response) is not dict:
            return response
        choices = [{"choices": [choice]} for choice in objects(response, "choices")] or [response]
        said = [_said(choice) for choice in choices]
        return said[0] if len(said) == 1 else said

    @property
    def made_up_ids(self) -> list[str]:
        response = self.load("response") if self.is_model else None
        if type(response) is not dict:
            return []
        said = read_answer(response)
        ids = [response.get("id"), *(call.id for call in (said.tool_calls if said else ()))]
        return [id for id in ids if id and type(id) is str]


def _said(response: dict[str, Any]) -> Any:
    message = read_answer(response)
    if message is None:
        return {key: value for key, value in response.items() if key not in _VOLATILE}
    asked = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return {"text": message.text, "tool_calls": asked} if asked else message.text


def _without_ids(value: Any) -> Any:
    """A prompt repeats the ids that a server gave to earlier tool calls."""
    if type(value) is list:
        return [_without_ids(item) for item in value]
    if type(value) is not dict:
        return value
    ids = _TOOL_CALL_IDS if "role" in value or type(value.get("type")) is str else ()
    return {key: _without_ids(item) for key, item in value.items() if key not in ids or type(item) is not str}


def _without_keys(request: Any) -> str:
    """`ctx.key` gives every run its own version 5 UUIDs."""
    return _IDEMPOTENCY_KEY.sub("", fingerprint(request))


def call_difference(a: Step, b: Step, *, inputs_differ: bool = False) -> Finding | None:
    """The first call in which two steps differ.

    Where `inputs_differ`, a different request is no news: any other finding comes first, and unlike hashes are
    proof enough, since a prompt may hold the whole transcript.
    """
    if [call["id"] for call in a.record.calls] == [call["id"] for call in b.record.calls]:
        return None
    findings = (_difference(one, other, inputs_differ) for one, other in _pairs(a.calls, b.calls))
    if inputs_differ:
        return min(filter(None, findings), key=lambda found: found.cause in REQUEST_CAUSES, default=None)
    return next(filter(None, findings), None)


def _pairs(a: list[RecordedCall], b: list[RecordedCall]) -> Iterator[tuple[RecordedCall | None, RecordedCall | None]]:
    """Concurrent calls are listed in any order, so equal requests pair first."""
    partners: dict[RecordedCall, RecordedCall] = {}
    unpaired = dict.fromkeys(b)
    keys: list[Callable[[RecordedCall], Hashable]] = [
        lambda call: (call.is_model, call.name, call.stored("request")),
        lambda call: (call.is_model, call.name),
    ]
    for key in keys:
        waiting = defaultdict[Hashable, deque[RecordedCall]](deque)
        for call in unpaired:
            waiting[key(call)].append(call)
        for call in a:
            if call not in partners and (queue := waiting[key(call)]):
                partners[call] = queue.popleft()
                del unpaired[partners[call]]
    yield from ((call, partners.get(call)) for call in a)
    yield from ((None, call) for call in unpaired)


def _difference(a: RecordedCall | None, b: RecordedCall | None, inputs_differ: bool) -> Finding | None:
    if a is None or b is None:
        call = a or b
        assert call
        return Finding(
            "prompt" if call.is_model else "tool_request",
            f"Only {'a' if a else 'b'} made a call to {call.title}.",
            lambda: value_diff("request", *(side.load("request") if side else MISSING for side in (a, b))),
        )
    if a.summary["id"] == b.summary["id"]:
        return None
    if not (a.entry and b.entry):
        return _settings_difference(a, a.pinned, b.pinned)
    return _request_difference(a, b, inputs_differ) or _answer_difference(a, b)


def _request_difference(a: RecordedCall, b: RecordedCall, inputs_differ: bool) -> Finding | None:
    if a.stored("request") == b.stored("request"):
        return _settings_difference(a, a.pinned, b.pinned)
    if not a.is_model:
        if not inputs_differ and _without_keys(a.load("request")) == _without_keys(b.load("request")):
            return None
        detail = f"It gave {a.title} different arguments."
        return Finding("tool_request", detail, lambda: value_diff("request", a.load("request"), b.load("request")))
    if found := _settings_difference(a, a.settings, b.settings):
        return found
    if not inputs_differ and fingerprint(a.prompt) == fingerprint(b.prompt):
        return None
    return Finding("prompt", "It sent the model a different prompt.", lambda: value_diff("prompt", a.prompt, b.prompt))


def _settings_difference(call: RecordedCall, a: dict[str, Any], b: dict[str, Any]) -> Finding | None:
    def shown(settings: dict[str, Any], name: str) -> str:
        return brief(settings[name], 40) if name in settings else "unset"

    changed = [name for name in a | b if a.get(name) != b.get(name)]
    if not changed:
        return None
    listed = "; ".join(f"{name} is {shown(a, name)} in a and {shown(b, name)} in b" for name in changed)
    return Finding("model_settings", f"The model's settings differ: {listed}.", lambda: value_diff("settings", a, b))


def _answer_difference(a: RecordedCall, b: RecordedCall) -> Finding | None:
    if fingerprint(a.answer) == fingerprint(b.answer):
        return None
    if not a.is_model:
        detail = f"Given the same arguments, {a.title} had a different result."
        return Finding("tool_result", detail, lambda: value_diff("result", a.answer, b.answer))
    temperature = a.summary.get("temperature")
    setting = "with no temperature pinned" if temperature is None else f"at temperature {temperature}"
    detail = f"The model answered the same request differently, {setting}."
    return Finding("model_answer", detail, lambda: value_diff("answer", a.answer, b.answer))
