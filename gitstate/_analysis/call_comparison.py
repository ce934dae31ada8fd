"""Where the calls of two steps first differ: in what was asked, or in what came back."""

from __future__ import annotations

import functools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

from gitstate._analysis.evidence import Finding, value_diff
from gitstate._analysis.likeness import Likeness
from gitstate._analysis.substance import ANSWER_TOOLS, substance
from gitstate._format.nodes import Stored
from gitstate._format.tree import Tree
from gitstate._recording.protocols import read_answer
from gitstate._recording.protocols.messages import objects
from gitstate._values.ids import find_ids
from gitstate._values.paths import MISSING, brief
from gitstate._values.records import CallSummary
from gitstate._values.tagged import fingerprint

if TYPE_CHECKING:
    from gitstate._analysis.steps import Step

REQUEST_CAUSES = ("prompt", "tool_request")

_PROMPT = frozenset(
    {"messages", "input", "prompt", "system", "instructions", "contents", "tools", "functions", "systemInstruction"}
)
_BOOKKEEPING = frozenset(
    {"user", "metadata", "store", "stream", "stream_options", "previous_response_id", "prompt_cache_key"}
)
_VOLATILE = frozenset(
    {"id", "created", "created_at", "system_fingerprint", "timings", "usage", "service_tier", "event_stream"}
)
_TOOL_CALL_IDS = frozenset({"id", "tool_call_id", "tool_use_id", "call_id"})
_NULL = Tree.detached().store(None)
_IDEMPOTENCY_KEY = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


class RecordedCall:
    """A call of a step. Bodies are compared by hash, and read only where that is not enough."""

    def __init__(self, step: Step, summary: CallSummary) -> None:
        self._tree, self._log = step.tree, step.source.log
        self.summary = summary
        self.name: str = summary["name"]
        self.is_model = summary["kind"] == "model"
        self.entry = step.source.find_call(summary["id"])

    @property
    def title(self) -> str:
        return f"the model call {brief(self.name)}" if self.is_model else f"the tool {brief(self.name)}"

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
        """Those of the response's ids that could not be told by their form."""
        response = self.load("response") if self.is_model else None
        if type(response) is not dict:
            return []
        said = read_answer(response)
        ids = [response.get("id"), *(call.id for call in (said.tool_calls if said else ()))]
        return [id for id in ids if id and type(id) is str and not find_ids(id)]

    @property
    def is_clock(self) -> bool:
        return not self.is_model and self.name == "now"

    @property
    def substance(self) -> Any:
        if self.is_model:
            return {"model": substance(self.answer)}
        done = {"arguments": self.load("request"), "result": self.answer}
        return None if self.is_clock else {self.name: substance(done, exact=self.name not in ANSWER_TOOLS)}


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


def _same_arguments(a: RecordedCall, b: RecordedCall, likeness: Likeness) -> bool:
    """`ctx.key` gives every run its own version 5 UUIDs."""
    requests = [a.load("request"), b.load("request")]
    likeness.learn(_IDEMPOTENCY_KEY.findall(fingerprint(requests)))
    return likeness.same(*requests)


def answer_difference(a: Step, b: Step, likeness: Likeness) -> Finding | None:
    """The first answer of a model that differs, preferring one that differs in substance, whatever was asked."""
    pairs = [(x, y) for x, y in _pairs(a.calls, b.calls) if x and y and x.is_model and x.entry and y.entry]
    unlike = [(x, y) for x, y in pairs if not likeness.same(x.answer, y.answer)]
    if not unlike:
        return None
    x, y = min(unlike, key=lambda pair: likeness.same_substance(pair[0].answer, pair[1].answer))
    detail = "Given a request that differs only in wording, the model answered otherwise."
    return Finding("model_answer", detail, lambda: value_diff("answer", x.answer, y.answer))


def edit_difference(a: Step, b: Step, likeness: Likeness) -> Finding | None:
    """The first call that was given its outcome by a fork, where that differs from the other side's."""
    if not any(call.get("edit") for step in (a, b) for call in step.record.calls):
        return None
    for x, y in _pairs(a.calls, b.calls):
        if not (x and y) or x.summary["id"] == y.summary["id"]:
            continue
        sides = " and ".join(side for side, call in (("a", x), ("b", y)) if call.summary.get("edit"))
        if sides and not (x.entry and y.entry and likeness.same(x.answer, y.answer)):
            what = "answer" if x.is_model else "result"
            whose = "The model's answer" if x.is_model else f"The result of {x.title}"
            diff = functools.partial(value_diff, what, x.answer, y.answer) if x.entry and y.entry else str
            return Finding("edit", f"{whose} was replaced in {sides}.", diff)
    return None


def calls_differ_in_substance(a: Step, b: Step, likeness: Likeness) -> bool:
    """Whether other tools were called or asked for, or with other arguments or results.

    A model's text counts through what the step made of it, and so does the number of times that it was asked.
    """
    for x, y in _pairs(a.calls, b.calls):
        if not (x and y):
            if any(call and not call.is_model for call in (x, y)):
                return True
        elif x.is_model:
            asked = [call.answer if type(call.answer) is dict else None for call in (x, y)]
            likeness.same_substance(x.answer, y.answer)  # so that a tool that is handed this wording is excused
            if x.entry and y.entry and not likeness.same_substance(*asked):
                return True
        elif x.entry and y.entry and not x.is_clock:
            exact = x.name not in ANSWER_TOOLS
            if not (
                (
                    _same_arguments(x, y, likeness)
                    or likeness.same_substance(*(c.load("request") for c in (x, y)), exact=exact)
                )
                and likeness.same_substance(x.answer, y.answer, exact=exact)
            ):
                return True
    return False


def call_difference(a: Step, b: Step, likeness: Likeness, *, inputs_differ: bool = False) -> Finding | None:
    """The first call in which two steps differ.

    Where `inputs_differ`, a different request is no news: any other finding comes first, and unlike hashes are
    proof enough, since a prompt may hold the whole transcript.
    """
    if [call["id"] for call in a.record.calls] == [call["id"] for call in b.record.calls]:
        return None
    findings = (_difference(one, other, likeness, inputs_differ) for one, other in _pairs(a.calls, b.calls))
    if inputs_differ:
        return min(filter(None, findings), key=lambda found: found.cause in REQUEST_CAUSES, default=None)
    return next(filter(None, findings), None)


def _pairs(a: list[RecordedCall], b: list[RecordedCall]) -> Iterator[tuple[RecordedCall | None, RecordedCall | None]]:
    """Concurrent calls are listed in any order, so equal requests pair first."""
    if len(a) == len(b) == 1 and (a[0].is_model, a[0].name) == (b[0].is_model, b[0].name):
        yield a[0], b[0]
        return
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


def _difference(
    a: RecordedCall | None, b: RecordedCall | None, likeness: Likeness, inputs_differ: bool
) -> Finding | None:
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
    return _request_difference(a, b, likeness, inputs_differ) or _answer_difference(a, b, likeness)


def _request_difference(a: RecordedCall, b: RecordedCall, likeness: Likeness, inputs_differ: bool) -> Finding | None:
    if a.stored("request") == b.stored("request"):
        return _settings_difference(a, a.pinned, b.pinned)
    if not a.is_model:
        if (likeness.has_renamed or not inputs_differ) and _same_arguments(a, b, likeness):
            return None
        detail = f"It gave {a.title} different arguments."
        return Finding("tool_request", detail, lambda: value_diff("request", a.load("request"), b.load("request")))
    if found := _settings_difference(a, a.settings, b.settings):
        return found
    if not inputs_differ and likeness.same(a.prompt, b.prompt):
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


def _answer_difference(a: RecordedCall, b: RecordedCall, likeness: Likeness) -> Finding | None:
    # A call that failed has no response, and keeps its error beside it.
    if a.stored("response") == b.stored("response") != _NULL or likeness.same(a.answer, b.answer):
        return None
    if not a.is_model:
        detail = f"Given the same arguments, {a.title} had a different result."
        return Finding("tool_result", detail, lambda: value_diff("result", a.answer, b.answer))
    temperature = a.summary.get("temperature")
    setting = "with no temperature pinned" if temperature is None else f"at temperature {temperature}"
    detail = f"The model answered the same request differently, {setting}."
    return Finding("model_answer", detail, lambda: value_diff("answer", a.answer, b.answer))
