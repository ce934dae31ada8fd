"""Bounding the time that a JSON Schema takes. A few references or one pattern can make a check last for years."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from gitstate._values.tagged import dumps

_FREE_SECONDS, _SECONDS_A_BYTE = 2.0, 100e-6

Keyword: TypeAlias = Callable[[Any, Any, Any, Any], Any]

_current: contextvars.ContextVar[Budget] = contextvars.ContextVar("gitstate_schema_budget")


class Budget:
    """The processor time for checking one state. It grows with the values checked, so a large state is not refused."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + _FREE_SECONDS
        self._uncounted: list[Any] = []

    @contextlib.contextmanager
    def checking(self, value: Any) -> Iterator[None]:
        self._uncounted.append(value)
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def check(self) -> None:
        while time.thread_time() > self._deadline:
            if not self._uncounted:
                raise TimeoutError
            self._deadline += _SECONDS_A_BYTE * len(dumps(self._uncounted.pop()))


def bounded(keywords: Mapping[str, Keyword]) -> dict[str, Keyword]:
    """A dialect's keywords, such that each raises TimeoutError once the budget is spent."""

    def timed(keyword: Keyword) -> Keyword:
        def check(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
            _current.get().check()
            return keyword(validator, value, instance, schema)

        return check

    def additional_properties(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        if validator.is_type(instance, "object") and (patterns := schema.get("patternProperties")):
            matched = (key for key in instance if any(_matches(pattern, key) for pattern in patterns))
            schema = {"properties": dict.fromkeys([*schema.get("properties", ()), *matched])}
        return keywords["additionalProperties"](validator, value, instance, schema)

    def unevaluated_properties(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        if validator.is_type(instance, "object"):
            others = {name: inner for name, inner in schema.items() if name != "unevaluatedProperties"}
            schema = {"properties": dict.fromkeys(_evaluated(validator, instance, others), True)}
        return keywords["unevaluatedProperties"](validator, value, instance, schema)

    own = {"pattern": _pattern, "patternProperties": _pattern_properties, "additionalProperties": additional_properties}
    own |= {"unevaluatedProperties": unevaluated_properties} if "unevaluatedProperties" in keywords else {}
    return {name: timed(keyword) for name, keyword in {**keywords, **own}.items()}


def _pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if validator.is_type(instance, "string") and not _matches(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Iterator[Exception]:
    for pattern, inner in patterns.items() if validator.is_type(instance, "object") else ():
        for key in filter(functools.partial(_matches, pattern), instance):
            yield from validator.descend(instance[key], inner, path=key, schema_path=pattern)


def _evaluated(validator: Any, instance: dict[str, Any], schema: Any) -> set[str]:
    """The keys that `schema` has a rule for. jsonschema would find them with `re`, and with no check of the time."""
    _current.get().check()
    if not isinstance(schema, dict):
        return set()

    def fits(value: Any, inner: Any) -> bool:
        return next(validator.descend(value, inner), None) is None

    patterns = schema.get("patternProperties", ())
    rest = [schema[name] for name in ("additionalProperties", "unevaluatedProperties") if name in schema]
    keys = {
        key
        for key, value in instance.items()
        if key in schema.get("properties", ())
        or any(_matches(pattern, key) for pattern in patterns)
        or any(fits(value, inner) for inner in rest)
    }
    applied = [inner for name in ("allOf", "anyOf", "oneOf") for inner in schema.get(name, ()) if fits(instance, inner)]
    applied += [inner for key, inner in schema.get("dependentSchemas", {}).items() if key in instance]
    if "if" in schema:
        applied += [schema["if"], schema.get("then")] if fits(instance, schema["if"]) else [schema.get("else")]
    for name in ("$ref", "$dynamicRef", "$recursiveRef"):
        if name in schema and name in validator.VALIDATORS:
            from referencing.jsonschema import lookup_recursive_ref

            resolver = validator._resolver
            found = lookup_recursive_ref(resolver) if name == "$recursiveRef" else resolver.lookup(schema[name])
            keys |= _evaluated(
                validator.evolve(schema=found.contents, _resolver=found.resolver), instance, found.contents
            )
    return keys.union(*(_evaluated(validator, instance, inner) for inner in applied))


def _matches(pattern: str, text: str) -> bool:
    """The standard `re` cannot be stopped in the middle of a search."""
    import regex

    try:
        return bool(regex.search(pattern, text, timeout=_FREE_SECONDS + len(text) * 1e-6))
    except regex.error as error:
        raise ValueError(f"its pattern is not valid: {error}") from None
