"""Checking states against a JSON Schema, looking only at what changed where the schema allows it."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._format.diff import common_prefix
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._store.schema_budget import Budget, bounded
from gitstate._values.paths import MISSING, Path, brief
from gitstate._values.plain import invalid_at, to_plain

_NOTES = {"title", "description", "default", "examples", "$defs", "$schema", "$comment", "type"}
_BY_MEMBER = _NOTES | {"properties", "additionalProperties", "required"}
_BY_ITEM = _NOTES | {"items", "minItems", "maxItems"}
_LOCAL_DEFINITION = re.compile(r"#/\$defs/([\w.-]+)")
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def check_schema(schema: Any) -> dict[str, Any] | None:
    """A pydantic model or a JSON Schema, as a JSON Schema that is known to be valid."""
    if schema is None:
        return None
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise InvalidArgument(f"{brief(schema)} is not a schema.", "Give a pydantic model or a JSON Schema.")
    plain: dict[str, Any] = to_plain(schema)
    _validator(_text(plain))
    return plain


def _text(schema: dict[str, Any]) -> str:
    try:
        return json.dumps(schema)
    except (TypeError, ValueError):
        raise InvalidArgument("The schema is not plain JSON.", "Remove its bytes and huge integers.") from None


@functools.lru_cache(maxsize=64)
def _validator(text: str) -> Any:
    import jsonschema
    import referencing

    schema = json.loads(text)
    try:
        jsonschema.Draft202012Validator.check_schema(schema)
        dialect = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    except jsonschema.SchemaError as error:
        raise InvalidArgument(
            f"The schema is not valid at {error.json_path}: {error.message[:200]}.",
            "Correct the JSON Schema.",
        ) from None
    # pydantic describes bytes as a string.
    types = dialect.TYPE_CHECKER.redefine("string", lambda checker, value: isinstance(value, str | bytes))
    schema.pop("$schema", None)  # or jsonschema would go back to its own class for the dialect, and lose that
    keywords = bounded(dialect.VALIDATORS)
    # With an empty registry, a $ref to a URL is an error and never a download.
    extended = jsonschema.validators.extend(dialect, keywords, type_checker=types)  # type: ignore[no-untyped-call]
    return extended(schema, registry=referencing.Registry())


def check_state(schema: dict[str, Any] | None, tree: Tree, state: Node, valid: Node = MISSING) -> None:
    """Raise InvalidState unless `state` fits. `valid` is an earlier state that is known to."""
    if schema is not None:
        partial = schema.get("$schema", _DIALECT) == _DIALECT
        checker = _Checker(schema, tree)
        checker.check(checker.root, valid if partial else MISSING, state, ())


class _Checker:
    def __init__(self, root: dict[str, Any], tree: Tree) -> None:
        self.validator = _validator(_text(root))
        self.root, self.tree, self.budget = self.validator.schema, tree, Budget()

    def check(self, schema: Any, old: Node, new: Node, path: Path) -> None:
        tree = self.tree
        if schema is True or tree.same(old, new):
            return
        plain = self._dereferenced(schema)
        if plain.keys() <= _BY_MEMBER and tree.is_object(old) and tree.is_object(new):
            for key in tree.differing_keys(old, new):
                member = tree.child(new, key)
                if member is not MISSING:
                    inner = plain.get("properties", {}).get(key, plain.get("additionalProperties", True))
                    self.check(inner, tree.child(old, key), member, (*path, key))
                elif key in plain.get("required", ()):
                    raise invalid_at((*path, key), "is required by the run's schema", _HINT)
        elif plain.keys() <= _BY_ITEM and tree.is_list(old) and self._fits_length(plain, new):
            start = common_prefix(tree, old, new)
            for index, item in enumerate(tree.items(new, start) if "items" in plain else (), start):
                self.check(plain["items"], MISSING, item, (*path, str(index)))
        else:
            self._check_whole(schema, tree.load(new), path)

    def _fits_length(self, schema: Mapping[str, Any], node: Node) -> bool:
        fewest, most = schema.get("minItems", 0), schema.get("maxItems", math.inf)
        return self.tree.is_list(node) and bool(fewest <= self.tree.length(node) <= most)

    def _dereferenced(self, schema: Any) -> Mapping[str, Any]:
        """The keywords that decide how to check; an unknown one means the value is checked whole."""
        if type(schema) is dict and schema.keys() - _NOTES == {"anyOf"} and schema["anyOf"][1:] == [{"type": "null"}]:
            schema = schema["anyOf"][0]  # an optional field, and a list or an object is not null
        if type(schema) is dict and schema.keys() - _NOTES == {"$ref"} and "type" not in schema:
            local = _LOCAL_DEFINITION.fullmatch(schema["$ref"])
            schema = self.root.get("$defs", {}).get(local[1]) if local else None
        return schema if type(schema) is dict else {"whole": True}

    def _check_whole(self, schema: Any, value: Any, path: Path) -> None:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        try:
            with self.budget.checking(value):
                error = best_match(self.validator.evolve(schema=schema).iter_errors(value))
        except TimeoutError:
            hint = "Simplify the schema: look for a pattern that backtracks, or references that multiply."
            raise invalid_at(path, "takes too long to check against the run's schema", hint) from None
        except (Unresolvable, RecursionError):
            raise InvalidArgument(
                "The schema has a $ref that leads nowhere, or in a circle.", "Refer only to its own $defs."
            ) from None
        except (TypeError, ValueError, OverflowError) as problem:  # a pattern on bytes, multipleOf on NaN
            raise invalid_at(path, f"cannot be checked against the run's schema ({problem})", _HINT) from None
        if error is not None:
            message = "the schema has no place for it" if error.schema is False else error.message
            message = message if len(message) < 300 else f"{message[:120]} … {message[-120:]}"
            raise invalid_at((*path, *map(str, error.absolute_path)), f"breaks the run's schema: {message}", _HINT)


_HINT = "Change the value, or change the schema with run.set_schema()."
