"""Checking and applying the changes that a caller hands to a commit."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._format.draft import Draft
from gitstate._store.history import History, nearest
from gitstate._values.paths import Path, format_path, parse_path, parse_paths
from gitstate._values.rules import PAIRWISE_RULES, is_built_in, normalise_rules


def apply_edits(
    draft: Draft,
    *,
    set: Any = None,
    append: Any = None,
    extend: Any = None,
    delete: Any = None,
    patch: Any = None,
    state: Any = None,
) -> list[str]:
    """Change the draft, and give the paths written."""
    by_path = not (set is None and append is None and extend is None and delete is None)
    if by_path + (patch is not None) + (state is not None) > 1:
        raise InvalidArgument(
            "A commit takes one form of change.",
            "Give set=, append=, extend= and delete=; or patch=; or state=.",
        )
    if state is not None:
        before = draft.root
        draft.set((), state)
        draft.root = draft.root and draft.tree.store(draft.root, "state")
        return History.changed_paths(draft.tree, before, draft.root)
    if patch is not None:
        draft.patch(patch)
    appended = ((path, [item]) for path, item in _by_path(append, "append"))
    draft.set_and_extend(_by_path(set, "set"), itertools.chain(appended, _by_path(extend, "extend")))
    for path in () if delete is None else parse_paths(delete, "delete"):
        draft.delete(path)
    return [format_path(path) for path in draft.written]


def _by_path(edits: Any, option: str) -> Iterator[tuple[Path, Any]]:
    if edits is None:
        return iter(())
    if type(edits) is not dict and not isinstance(edits, Mapping):
        raise InvalidArgument(f"{option}= must map paths to values.", f"For example {option}={{'notes': ...}}.")
    return ((parse_path(path), value) for path, value in edits.items())


def check_rules(rules: Any, functions: Mapping[str, Any]) -> dict[str, str]:
    checked = normalise_rules(rules)
    for pattern, rule in checked.items():
        if not is_built_in(rule) and rule not in functions:
            raise InvalidArgument(
                f"The rule {rule!r} for {pattern!r} is neither built in nor a function of this store.",
                nearest(rule, [*PAIRWISE_RULES, *functions])
                + f"Use {', '.join(PAIRWISE_RULES)}, by_key:FIELD, or a name from Store(functions=...).",
            )
    return checked
