"""Saying how a call differs from the record that is most like it, and which mask would make the two match."""

from __future__ import annotations

import difflib
import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from gitstate._commands.records import Record
from gitstate._errors import ReplayDivergence
from gitstate._recording.shapes import Tolerance, member_text
from gitstate._values.line_diff import unified, value_lines
from gitstate._values.paths import MISSING
from gitstate._values.records import Call
from gitstate._values.redaction import REDACTED

_MOST_COMPARED, _MOST_MASKS, _LONGEST_MASK = 40, 3, 120
_WORD = re.compile(r"\w+")
_VARYING = re.compile(r"\b(?=[0-9a-f]*\d)(?=[0-9a-f]*[a-f])[0-9a-f]{6,}\b|\d+")
_SPECIAL = re.compile(r"[\\.^$*+?{}\[\]|()]")


def nearest(call: Call, records: Sequence[Record], tolerance: Tolerance) -> Record | None:
    """Of the next unused record of each conversation, the one most like `call`. Ties go to the earliest."""
    heads: dict[object, Record] = {}
    for record in records:
        if not record.used and (record.kind, record.name) == (call.kind, call.name):
            heads.setdefault(record.step.meta.get("conversation") if call.kind == "model" else record, record)
    if len(heads) < 2:
        return next(iter(heads.values()), None)
    wanted = set(_lines(tolerance.split(call)[0]))

    def distance(record: Record) -> tuple[int, int]:
        lines = set(_lines(tolerance.split(record.asked())[0]))
        old, new = (set(_WORD.findall("\n".join(side))) for side in (lines - wanted, wanted - lines))
        return len(old ^ new), len(lines ^ wanted)

    return min(itertools.islice(heads.values(), _MOST_COMPARED), key=distance)


def other_request(call: Call, record: Record, tolerance: Tolerance, advice: str) -> ReplayDivergence:
    asked = record.asked()
    old, new = tolerance.split(asked)[0], tolerance.split(call)[0]
    if old == new:  # the same ids, in other places
        old, new = tolerance.masked(asked), tolerance.masked(call)
    masks = _masks(asked, call, tolerance)
    given = " ".join(f"--mask {shlex.quote(mask)}" for mask in masks) or "--mask REGEX"
    what = "gives other arguments than" if call.protocol is None else "sends another request than"
    hint = f"If that text changes on every run, disregard it with {given}."
    if sum(REDACTED in line for line in _lines(old)) > sum(REDACTED in line for line in _lines(new)):
        hint = "The record is redacted there, and matches only if the store's redact.txt takes out the same."
    return divergence(
        record,
        f"The command {what} it did at step {record.label}.",
        f"{hint} {advice}",
        _diff(old, new),
        masks=masks,
    )


def unrecorded_call(call: Call, reason: str, hint: str) -> ReplayDivergence:
    what = "a model call" if call.kind == "model" else f"a call to {call.name!r}"
    lines = list(_lines(call.request))
    return divergence(None, f"The command makes {what} {reason}.", hint, unified([], lines[-20:], ("recorded", "now")))


def divergence(record: Record | None, message: str, hint: str, diff: str = "", **details: Any) -> ReplayDivergence:
    step, position = (record.step.name, record.step.position) if record else ("", "")
    message += f"\n{diff}\n" if diff else ""
    return ReplayDivergence(message, hint, step=step, position=position, cause="command", diff=diff, **details)


def _lines(value: Any) -> Iterator[str]:
    return value_lines(value, quoted=True)


def _diff(old: Any, new: Any) -> str:
    if type(old) is dict and type(new) is dict:
        new = {key: new[key] for key in (*old, *new) if key in new}
    return unified(_lines(old), _lines(new), ("recorded", "now"), context=1)


def _masks(old: Call, new: Call, tolerance: Tolerance) -> list[str]:
    """Only masks that were tried, and do make the two requests match."""
    changes = _changes(tolerance.split(old)[0], tolerance.split(new)[0], "")
    masks = list(dict.fromkeys(itertools.islice(changes, 10 * _MOST_MASKS)))
    if not 0 < len(masks) <= _MOST_MASKS or not all(0 < len(mask) <= _LONGEST_MASK for mask in masks):
        return []
    tried = tolerance._replace(masks=[*tolerance.masks, *(re.compile(mask, re.MULTILINE) for mask in masks)])
    return masks if tried.shape(old).key == tried.shape(new).key else []


def _changes(old: Any, new: Any, key: str) -> Iterator[str]:
    """A mask for each difference, and "" for one that no mask covers."""
    if old == new:
        return
    if type(old) is dict and type(new) is dict:
        for name in old | new:
            yield from _changes(old.get(name, MISSING), new.get(name, MISSING), name)
    elif type(old) is list and type(new) is list and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from _changes(*pair, "")
    elif type(old) is str and type(new) is str and old.count("\n") == new.count("\n"):
        for pair in zip(old.split("\n"), new.split("\n"), strict=True):
            yield from _line_masks(*pair) if pair[0] != pair[1] else ()
    elif key and {type(old), type(new)} <= {int, float}:
        yield _escaped(member_text(key, 0)[:-1]) + r"\S+"
    else:
        yield ""


def _line_masks(old: str, new: str) -> Iterator[str]:
    """Each run of changed words, after the two words that lead to it."""
    start = next(
        (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), min(len(old), len(new))
    )
    start = old.rfind(" ", 0, max(0, start - _LONGEST_MASK)) + 1
    a, b = (line[start:].split(" ")[:500] for line in (old, new))
    for i, i_end, j, j_end in _changed_runs(a, b):
        before, was, now = " ".join(a[max(0, i - 2) : i]), " ".join(a[i:i_end]), " ".join(b[j:j_end])
        lead = f"{_general(before)} " if before else ""
        if was and re.fullmatch(_general(was), now):
            yield lead + _general(was)
        elif i_end < len(a):
            yield f"{lead.rstrip() or '^'}.*?{_general(a[i_end])}"
        else:
            yield f"{lead.rstrip()}.*" if lead else f"^({_escaped(was)}|{_escaped(now)})$"


def _changed_runs(a: list[str], b: list[str]) -> list[tuple[int, int, int, int]]:
    """Runs that are close become one, or the words that lead to the second would already be masked."""
    runs: list[tuple[int, int, int, int]] = []
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if tag != "equal" and runs and i - runs[-1][1] < 3:
            runs[-1] = runs[-1][0], i_end, runs[-1][2], j_end
        elif tag != "equal":
            runs.append((i, i_end, j, j_end))
    return runs


def _general(text: str) -> str:
    """A pattern for `text` with any numbers in it."""
    parts = _VARYING.split(text)
    numbers = [r"\d+" if found.isdecimal() else "[0-9a-f]+" for found in _VARYING.findall(text)]
    return "".join(_escaped(part) + number for part, number in zip(parts, [*numbers, ""], strict=True))


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)
