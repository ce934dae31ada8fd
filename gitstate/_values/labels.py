"""Labels: the names and values that a run is given when it is created, and is found by."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._values.paths import brief

MOST_LABELS, LONGEST_NAME, LONGEST_VALUE = 64, 200, 1000

_SURROGATE = re.compile("[\ud800-\udfff]")


def check_labels(labels: object) -> dict[str, str]:
    """Sorted by name, so that the order in which they were given changes no hash."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise InvalidArgument(f"labels= is {brief(labels)}.", 'Give a dict of text, such as {"customer": "acme"}.')
    if len(labels) > MOST_LABELS:
        raise InvalidArgument(f"There are {len(labels):,} labels.", f"Give at most {MOST_LABELS}.")
    for name, value in labels.items():
        if not _is_text(name, LONGEST_NAME) or not name or "=" in name:
            hint = f"Give text of 1 to {LONGEST_NAME} characters, without '='."
            raise InvalidArgument(f"{brief(name)} cannot be the name of a label.", hint)
        if not _is_text(value, LONGEST_VALUE):
            hint = f"Give text of at most {LONGEST_VALUE:,} characters; for a number, str() of it."
            raise InvalidArgument(f"The label {brief(name)} cannot be {brief(value)}.", hint)
    return {str.__str__(name): str.__str__(labels[name]) for name in sorted(labels)}


def parse_labels(words: Iterable[str], option: str) -> dict[str, str]:
    """From KEY=VALUE words."""
    labels: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise InvalidArgument(f"{option} takes KEY=VALUE, such as customer=acme, not {brief(word)}.")
        if labels.setdefault(name, value) != value:
            raise InvalidArgument(f"{option} gives {brief(name)} two values, and a run has only one.")
    return check_labels(labels)


def labels_in(origin: Mapping[str, Any]) -> dict[str, str]:
    """Those of run.json's `origin`. What an edit by hand left there that is not a label is ignored."""
    labels = origin.get("labels")
    return {name: value for name, value in labels.items() if type(value) is str} if type(labels) is dict else {}


def _is_text(value: object, longest: int) -> bool:
    return isinstance(value, str) and len(value) <= longest and not _SURROGATE.search(value)
