"""Leaving differences out of a comparison, so that those that remain still refer to each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gitstate._analysis.results import Difference, Relation


def selected(differences: Sequence[Difference], wanted: Sequence[bool]) -> list[Difference]:
    places = {old: new for new, old in enumerate(index for index, is_wanted in enumerate(wanted) if is_wanted)}
    if len(places) == len(differences):
        return list(differences)
    kept = []
    for old, new in places.items():
        found = differences[old]
        follows = [places[origin] for origin in found.follows if origin in places]
        alone: Relation = "unknown" if found.relation == "unknown" else "independent"
        kept.append(replace(found, follows=follows, relation="follows" if follows else alone if new else "first"))
    return kept
