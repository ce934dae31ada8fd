"""Format versions. A commit says the lowest version whose readers understand it and all that led to it."""

from __future__ import annotations

from gitstate._errors import UnsupportedFormat
from gitstate._values.records import StepRecord

NEWEST_VERSION = 2
FILES_VERSION = 2

# What a reader of an earlier version would misread, and not merely ignore. Entries say so in `entries.py`.
_STEP_KINDS: dict[str, int] = {
    "cancel": 2,
}
_META_KEYS: dict[str, int] = {
    "deadline": 2,
}


def version_for(step: StepRecord) -> int:
    return max([_STEP_KINDS.get(step.kind, 1), *(_META_KEYS.get(key, 1) for key in step.meta)])


def version_for_response(response: object) -> int:
    """A reader of version 1 would take the lengths in a stream's nested deltas for their text."""
    stream = response.get("event_stream") if isinstance(response, dict) else None
    return 2 if isinstance(stream, dict) and stream.get("nested") else 1


def newer_format(version: int) -> UnsupportedFormat:
    return UnsupportedFormat(
        f"This run has format version {version}, and this gitstate reads up to version {NEWEST_VERSION}.",
        "Upgrade gitstate. The run was left untouched.",
        version=version,
    )
