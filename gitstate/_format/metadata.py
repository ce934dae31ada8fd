"""run.json and step.json."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

from gitstate._errors import CorruptRun, GitStateError
from gitstate._format.nodes import inside, malformed, relocate
from gitstate._format.pages import parse
from gitstate._format.versions import NEWEST_VERSION, newer_format
from gitstate._values.paths import parse_path
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE
from gitstate._values.records import StepRecord
from gitstate._values.rules import normalise_rules
from gitstate._values.tagged import dumps, dumps_indented

_MOST_WRITES_IN_MESSAGE = 8
_STEP_DEFAULTS = vars(StepRecord(name=""))
_OBJECT_OR_NULL = (dict, type(None))
_STEP_TYPES: dict[str, tuple[type, ...]] = {
    **{name: (type(default),) for name, default in _STEP_DEFAULTS.items() if default is not None},
    "error": _OBJECT_OR_NULL,
    "merge": _OBJECT_OR_NULL,
}
_MERGE_TYPES: dict[str, tuple[type, ...]] = {
    "branches": (list,),
    "rules": (dict,),
    "resolved": (list,),
    "stale_reads": (list,),
}
_CALL_TYPES: dict[str, tuple[type, ...]] = dict.fromkeys(("id", "kind", "name"), (str,))
_RUN_TYPES: dict[str, tuple[type, ...]] = {
    "format": (int,),
    "uuid": (str,),
    "rules": (dict,),
    "schema": _OBJECT_OR_NULL,
    "schema_version": (int,),
    "max_temperature": (int, float),
    "origin": (dict,),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The content of run.json. Instances are shared: do not change what they hold."""

    format: int = 1
    uuid: str
    rules: dict[str, str] = field(default_factory=dict)
    schema: dict[str, Any] | None = None
    schema_version: int = 0
    max_temperature: float = DEFAULT_MAX_TEMPERATURE
    origin: dict[str, Any] = field(default_factory=dict)
    """`name` as the run was created, and the `workflow` or the run that it came from."""


def encode_settings(settings: Settings) -> bytes:
    return dumps_indented(dataclasses.asdict(settings))


@functools.lru_cache(maxsize=64)
def decode_settings(data: bytes) -> Settings:
    with inside("run.json"):
        fields = parse(data, by_hand=True)
        version = fields.get("format") if type(fields) is dict else None
        if type(version) is not int or version < 1:
            raise malformed("", "has no format version")
        if version > NEWEST_VERSION:
            raise newer_format(version)
        known = _checked(fields, _RUN_TYPES, "uuid")
        try:
            known["rules"] = normalise_rules(known.get("rules"))
        except GitStateError as error:
            raise malformed("", f"has a bad rule: {error.message.removesuffix('.')}") from None
        return Settings(**{name: value for name, value in known.items() if name in _RUN_TYPES})


def encode_step(step: StepRecord) -> bytes:
    """One field a line, and none that holds its default."""
    lines = [
        b'  "%s": %s' % (name.encode(), dumps(value))
        for name, value in vars(step).items()
        if value != _STEP_DEFAULTS[name]
    ]
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


def decode_step(data: bytes) -> StepRecord:
    try:
        fields = _checked(parse(data), _STEP_TYPES, "name")
        if not fields.keys() <= _STEP_DEFAULTS.keys():
            fields = {name: value for name, value in fields.items() if name in _STEP_DEFAULTS}
        step = StepRecord(**fields)
        _check_paths(step.reads + step.writes)
        if step.merge:
            _checked(step.merge, _MERGE_TYPES)
        for call in step.calls:
            _checked(call, _CALL_TYPES, *_CALL_TYPES)
    except CorruptRun as error:
        raise relocate(error, "step.json") from None
    return step


def _check_paths(paths: list[str]) -> None:
    try:
        if "~" in "".join(paths):  # only an escape can be wrong
            for path in paths:
                parse_path(path)
    except TypeError:
        raise malformed("", "lists a path that is not text") from None
    except GitStateError:
        raise malformed("", "lists a path that is not one") from None


def _checked(fields: Any, types: dict[str, tuple[type, ...]], *required: str) -> dict[str, Any]:
    for name in required:
        if type(fields) is not dict or name not in fields:
            raise malformed("", f"has no {name!r}")
    for name, value in fields.items():
        if name in types and type(value) not in types[name]:
            raise malformed("", f"has a {name!r} of the wrong type")
    checked: dict[str, Any] = fields
    return checked


def step_subject(step: StepRecord) -> str:
    return step.name + SUBJECT_ENDINGS.get(step.kind, "")


SUBJECT_ENDINGS = {"failure": " (failed)", "wait": " (waiting)"}


def step_trailers(step: StepRecord) -> list[tuple[str, str]]:
    models = {str(call["model"]): None for call in step.calls if call.get("model")}
    return [
        ("Branch", step.branch),
        ("Kind", "" if step.kind == "step" else step.kind),
        ("Position", step.position),
        *[("Writes", path[:200]) for path in step.writes[:_MOST_WRITES_IN_MESSAGE]],
        *[("Model", model[:200]) for model in models],
        ("Request-Id", step.request_id),
    ]
