"""The digests by which a resume or a replay recognises a call and a step."""

from __future__ import annotations

import hashlib
from typing import Any

from gitstate._values.conversations import request_fingerprint
from gitstate._values.records import Call
from gitstate._values.tagged import fingerprint

UNKNOWN_ARGUMENTS = "redacted"
"""What a cleaned copy has in place of a digest that could not be made again. Any arguments match it."""


def request_key(call: Call) -> str:
    """Calls are matched by this, never by the order in which they were scheduled. A tool's files are part of it."""
    digest = hashlib.sha256(f"[{fingerprint(call.kind)}, {fingerprint(call.name)}, ".encode())
    for piece in (*request_fingerprint(call.request), b"]"):
        digest.update(piece)
    if call.files:
        digest.update(fingerprint(call.files.get("digest")).encode())
    return digest.hexdigest()


def arguments_digest(arguments: Any) -> str:
    return hashlib.sha256(fingerprint(arguments).encode()).hexdigest()[:16] if arguments else ""


def same_arguments(recorded: str, now: str) -> bool:
    return recorded in (now, UNKNOWN_ARGUMENTS)
