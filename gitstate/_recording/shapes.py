"""Matching a call to its record when the two may differ in what changes on every run of an unchanged agent."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from gitstate._recording.matching import Matcher
from gitstate._values.ids import Renaming, find_ids, rename_ids, split_ids
from gitstate._values.records import Call
from gitstate._values.tagged import dumps, fingerprint

MASKED = "\u27e8masked\u27e9"

_RANDOMISED = frozenset({"prompt_cache_key", "user", "metadata", "safety_identifier"})
_LONGEST_MEMBER = 200


class Shape(NamedTuple):
    """A digest that is equal for requests that differ only in what is disregarded, and the request's generated ids."""

    key: str
    ids: list[str]


class Tolerance(NamedTuple):
    """What is disregarded beside randomised fields and generated ids. Ids in `keep` were given by a person."""

    masks: Sequence[re.Pattern[str]] = ()
    keep: Collection[str] = frozenset()

    def masked(self, call: Call) -> Any:
        request = call.request
        if call.kind == "model" and type(request) is dict:
            request = {key: value for key, value in request.items() if key not in _RANDOMISED}
        return self._masked(request) if self.masks else request

    def split(self, call: Call) -> tuple[Any, list[str]]:
        return split_ids(self.masked(call), keep=self.keep)

    def shape(self, call: Call) -> Shape:
        request, ids = self.split(call)
        files = [call.files.get("digest")] if call.files else []
        return Shape(hashlib.sha256(fingerprint([call.kind, call.name, request, *files]).encode()).hexdigest(), ids)

    def _masked(self, value: Any) -> Any:
        if type(value) is str:
            for mask in self.masks:
                value = mask.sub(MASKED, value)
            return value
        if type(value) is dict:
            return {key: MASKED if self._hides(key, item) else self._masked(item) for key, item in value.items()}
        return [self._masked(item) for item in value] if type(value) is list else value

    def _hides(self, key: str, value: Any) -> bool:
        """A mask may also match a whole member as JSON spells it, which is how a number is masked."""
        if type(value) in (dict, list, bytes) or (type(value) is str and len(value) > _LONGEST_MEMBER):
            return False
        member = member_text(key, value)
        return any(mask.fullmatch(member) for mask in self.masks if '"' in mask.pattern)


def outline(call: Call) -> int:
    """How many items a request's lists hold. Nothing that is disregarded changes it, so it tells most turns apart."""
    fields = call.request.items() if type(call.request) is dict else ()
    return sum(len(value) for key, value in fields if type(value) is list and key not in _RANDOMISED)


def member_text(key: str, value: Any) -> str:
    return dumps({key: value}).decode()[1:-1]


class Candidate(Protocol):
    """A record whose request is read only if no record has the very key of a call."""

    used: bool

    @property
    def group(self) -> tuple[str, str, int]:
        """Its call's kind, name and `outline`."""

    @property
    def key(self) -> str: ...
    @property
    def execution(self) -> int:
        """Records of one process share it. Each process generated ids of its own."""

    def asked(self) -> Call: ...


C = TypeVar("C", bound=Candidate)


class TolerantMatcher(Generic[C]):
    """Takes the record with a call's own key, else one of the same shape whose ids can be renamed to the call's.

    The renaming holds for the whole execution. So where a model knew two ids and now chooses the other, that differs.
    """

    def __init__(self, records: Sequence[C], tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._groups = defaultdict[tuple[str, str, int], list[C]](list)
        for record in records:
            self._groups[record.group].append(record)
        self._exact = Matcher((record.key, record) for record in records)
        self._by_shape: dict[tuple[str, str, int], Matcher[tuple[C, list[str]]]] = {}
        self._renamings = defaultdict[int, Renaming](Renaming)
        self._seen: set[str] = set()
        """The ids that the agent has sent or been given."""
        self._paired: set[str] = set()
        self._scanned: dict[tuple[int | None, int], Any] = {}
        """The last request's messages, by execution and identity. Each is held, so no other gets its identity."""

    def take(self, call: Call, key: str, prefers: Callable[[C], bool] | None = None) -> C | None:
        """Of several records with the call's key it takes the first that it `prefers`, or else the first."""
        record = self._exact.take(key, lambda record: not record.used and prefers(record)) if prefers else None
        record = record or self._exact.take(key, lambda record: not record.used)
        if record:
            self._keep_names(record, self._new_ids(call.request, record.execution))
        elif not (record := self._by_its_shape(call)):
            self._seen |= self._new_ids(call.request, None)
        if record:
            record.used = True
        return record

    def renamed(self, record: C, answer: Any) -> Any:
        """A record's answer, under the ids that the agent uses now."""
        renaming = self._renamings[record.execution].a_to_b
        ids = find_ids(answer)
        self._keep_names(record, ids)
        return rename_ids(answer, {old: new for old, new in renaming.items() if old != new})

    def see(self, value: Any) -> None:
        """Note a live answer. Its ids are the world's, and stand for no recorded ones in a tool's arguments."""
        self._seen |= find_ids(value)

    def _new_ids(self, request: Any, execution: int | None) -> set[str]:
        """A long conversation's requests share their earlier messages, which need no second look."""
        if type(request) is not dict:
            return find_ids(request)
        rest = {key: value for key, value in request.items() if type(value) is not list}
        items = [item for value in request.values() if type(value) is list for item in value]
        new = [item for item in items if (execution, id(item)) not in self._scanned]
        self._scanned = {(execution, id(item)): item for item in items}
        return find_ids([rest, new])

    def _keep_names(self, record: C, ids: set[str]) -> None:
        renaming = self._renamings[record.execution]
        for name in ids - renaming.a_to_b.keys():
            if renaming.pair([name], [name]):
                self._seen.add(name)
                self._paired.add(name)

    def _by_its_shape(self, call: Call) -> C | None:
        group = call.kind, call.name, outline(call)
        if not (unused := [record for record in self._groups.get(group, ()) if not record.used]):
            return None
        if group not in self._by_shape:
            shapes = ((record, self._tolerance.shape(record.asked())) for record in unused)
            self._by_shape[group] = Matcher((found.key, (record, found.ids)) for record, found in shapes)
        shape = self._tolerance.shape(call)

        def is_same(candidate: tuple[C, list[str]]) -> bool:
            return not candidate[0].used and candidate[1] == shape.ids

        def can_be_renamed(candidate: tuple[C, list[str]]) -> bool:
            record, ids = candidate
            if record.used or len(ids) != len(shape.ids):
                return False
            renaming = self._renamings[record.execution]
            pairs = [(old, new) for old, new in zip(ids, shape.ids, strict=True) if old != new]
            # An id from a changed prompt or a live answer may name another order, so a tool must not get the old one's.
            if call.kind == "tool" and any(new in self._seen and new not in self._paired for _, new in pairs):
                return False
            return renaming.pair(ids, shape.ids)

        matcher = self._by_shape[group]
        found = matcher.take(shape.key, is_same) or matcher.take(shape.key, can_be_renamed)
        if found:
            self._renamings[found[0].execution].pair(found[1], shape.ids)
            self._paired.update(shape.ids)
        return found[0] if found else None
