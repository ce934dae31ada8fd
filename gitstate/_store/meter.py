"""Counting a run's steps, and the tokens and money that its model calls took.

Calls are counted from the call log, each entry once. So an attempt that was retried counts, and a record that a
fork or a resume reused does not count again. Where the calls were dropped, what step.json kept of them counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gitstate._format.commits import Commit
from gitstate._format.entries import CALL
from gitstate._format.nodes import Node
from gitstate._storage.locks import ThreadLock
from gitstate._store.call_log import CallLog, LogEntry
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._store.prices import price
from gitstate._values.paths import MISSING
from gitstate._values.tokens import token_usage

_MOST_TOKENS = 2**53


@dataclass(frozen=True, kw_only=True)
class Spend:
    """What some model calls took."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that the vendor read from its cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that the model spent on reasoning."""
    cost: float | None = 0.0
    """In US dollars, of the calls that have a price. None if there are calls and none of them has one."""
    unpriced_calls: int = 0
    """Calls that `cost` leaves out, since their model or their tokens are unknown."""


def total(spends: Iterable[Spend]) -> Spend:
    calls = input = output = cached = reasoning = unpriced = 0
    cost = 0.0
    for spend in spends:
        calls, unpriced = calls + spend.calls, unpriced + spend.unpriced_calls
        input, output = input + spend.input_tokens, output + spend.output_tokens
        cached, reasoning = cached + spend.cached_tokens, reasoning + spend.reasoning_tokens
        cost += spend.cost or 0.0
    return Spend(
        calls=calls,
        input_tokens=input,
        output_tokens=output,
        cached_tokens=cached,
        reasoning_tokens=reasoning,
        cost=None if calls and unpriced == calls else round(cost, 12),
        unpriced_calls=unpriced,
    )


class Item(NamedTuple):
    """What the steps of one name spent on one model. `step` is None for calls whose step made no snapshot."""

    step: str | None
    model: str | None
    spend: Spend


class Reading(NamedTuple):
    steps: int
    """The steps that led to one head, those of merged branches included."""
    created: int
    updated: int
    items: list[Item]
    """Over every branch."""
    refs: list[str]


class _Paid(NamedTuple):
    model: str | None
    spend: Spend
    slot: str
    bodies: object
    """Equal for two reports of one call by an agent outside a workflow; else None."""


class Meter:
    """Each `Run` has one. It remembers what it has read, so a further reading reads only the new commits."""

    def __init__(self, history: History, log: CallLog) -> None:
        self._history, self._log = history, log
        self._lock = ThreadLock()
        self._reset()

    def read(self, head: Commit) -> Reading:
        with self._lock:
            try:
                tips = self._history.repository.heads()
                self._catch_up(tips, head)
            except BaseException:
                self._reset()
                raise
            updated = max(self._history.commit(id).time for id in {head.id, *tips.values()})
            return Reading(self._steps(head), self._created, updated, self._items(), list(tips))

    def _reset(self) -> None:
        self._tips: set[bytes] = set()
        self._snapshots: dict[bytes, tuple[tuple[bytes, ...], bool]] = {}
        """Each one's parents, and whether it is a step."""
        self._entries: set[bytes] = set()
        self._paid: dict[str, _Paid] = {}
        self._listed: dict[str, tuple[str, bool, int, Mapping[str, Any]]] = {}
        """By a call's id: its step's name, whether that has a position, its time, and what step.json keeps."""
        self._created = 0

    def _catch_up(self, tips: Mapping[str, bytes], head: Commit) -> None:
        reached: set[bytes] = set()
        heads = [head.id, *(id for ref, id in tips.items() if ref != CALLS_BRANCH)]
        calls = [tips[CALLS_BRANCH]] if CALLS_BRANCH in tips else []
        for commit in self._unread(heads, self._snapshots, reached):
            self._add_snapshot(commit)
        for commit in self._unread(calls, self._entries, reached):
            self._entries.add(commit.id)
            if commit.kind == CALL.name and commit.subject.startswith("model "):
                self._add_call(commit)
        if not self._tips <= reached:  # a branch or the calls were dropped
            self._reset()
            self._catch_up(tips, head)
        self._tips = {*heads, *calls}

    def _unread(
        self, pending: list[bytes], known: Mapping[bytes, object] | set[bytes], reached: set[bytes]
    ) -> Iterator[Commit]:
        """The caller adds each commit to `known` before it takes the next."""
        pending = list(pending)
        while pending:
            if (id := pending.pop()) in known:
                reached.add(id)
            else:
                commit = self._history.commit(id)
                yield commit
                pending += commit.parents

    def _add_snapshot(self, commit: Commit) -> None:
        kind = commit.kind
        parents = commit.parents[-1:] if kind == "adopt" else commit.parents
        self._snapshots[commit.id] = parents, kind in ("step", "manual")
        if not commit.parents:
            self._created = commit.time
        elif not commit.by_hand:
            step = self._history.step(commit)
            for call in step.calls:
                # The step that made a call comes before those that reused it.
                if call["kind"] == "model" and not (call.get("reused") and call["id"] in self._listed):
                    self._listed[call["id"]] = step.name, bool(step.position), commit.time, call

    def _add_call(self, commit: Commit) -> None:
        entry = LogEntry(commit.kind, commit.trailer("Id"), commit.tree)
        fields, tree = self._log.fields(entry), self._history.tree()
        files = tree.objects.folder(entry.tree)
        body: Node = files.get("response", MISSING)

        def response(*names: str) -> dict[str, Any]:
            parts = {name: tree.child(body, name) for name in names} if tree.is_object(body) else {}
            return {name: tree.load(node) for name, node in parts.items() if node is not MISSING}

        if "protocol" not in fields:  # recorded by an earlier release, or reported by an agent
            counts = token_usage(response("usage", "usageMetadata", "x_groq"))._asdict()
            fields |= {name: count for name, count in counts.items() if count is not None}
        is_free = fields.get("reused") or fields.get("edit")
        spend = Spend() if is_free else _spend(fields, commit.time, lambda: _model(response("model")))
        bodies = None if "key" in fields else (files.get("request"), body, spend.input_tokens, spend.output_tokens)
        self._paid[entry.id] = _Paid(_model(fields), spend, commit.trailer("Slot"), bodies)

    def _steps(self, head: Commit) -> int:
        steps, seen, pending = 0, set(), [head.id]
        while pending:
            if (id := pending.pop()) not in seen:
                seen.add(id)
                parents, is_step = self._snapshots[id]
                steps += is_step
                pending += parents
        return steps

    def _items(self) -> list[Item]:
        groups: dict[tuple[str | None, str | None], list[Spend]] = {}
        in_slot: dict[str, str] = {}
        reported = set()
        for id, (step, has_position, time, call) in self._listed.items():
            if paid := self._paid.get(id):
                groups.setdefault((step, paid.model), []).append(paid.spend)
                reported.add(paid.bodies)
                if has_position:
                    in_slot[paid.slot] = step
            elif not call.get("reused"):
                groups.setdefault((step, _model(call)), []).append(_spend(call, time))
        for id, paid in self._paid.items():
            # An agent whose commit was stale may report the very same call with its next.
            if id not in self._listed and (paid.bodies is None or paid.bodies not in reported):
                groups.setdefault((in_slot.get(paid.slot), paid.model), []).append(paid.spend)
                reported.add(paid.bodies)
        items = (Item(step, model, total(spends)) for (step, model), spends in groups.items())
        return sorted((item for item in items if item.spend.calls), key=lambda item: repr(item[:2]))


def spend_on(fields: Mapping[str, Any], time: int) -> Spend:
    """Of one call, given its entry's fields."""
    is_paid = fields.get("kind") == "model" and not (fields.get("reused") or fields.get("edit"))
    return _spend(fields, time) if is_paid else Spend()


def _model(fields: Mapping[str, Any]) -> str | None:
    model = fields.get("model")
    return model if model and type(model) is str else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < _MOST_TOKENS else None


def _spend(fields: Mapping[str, Any], time: int, answered_by: Callable[[], str | None] = lambda: None) -> Spend:
    input, output = _count(fields.get("input_tokens")), _count(fields.get("output_tokens"))
    cached, written = _count(fields.get("cached_tokens")) or 0, _count(fields.get("cache_write_tokens")) or 0

    def cost_as(model: str | None) -> float | None:
        counts = {"input": input or 0, "output": output or 0, "cached": cached, "cache_written": written}
        return price(model, time, **counts) if model else None

    cost = None
    if input is not None or output is not None:
        # A deployment's name, as on Azure, is in no list, but the answer names the model behind it.
        cost = listed if (listed := cost_as(_model(fields))) is not None else cost_as(answered_by())
    elif fields.get("error"):  # a request that was refused is not billed
        return Spend()
    return Spend(
        calls=1,
        input_tokens=input or 0,
        output_tokens=output or 0,
        cached_tokens=cached,
        reasoning_tokens=_count(fields.get("reasoning_tokens")) or 0,
        cost=cost,
        unpriced_calls=int(cost is None),
    )
