"""Sending a request again when the failure may pass."""

from __future__ import annotations

import email.utils
import random
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from gitstate._errors import ModelError
from gitstate._recording.http.background import Job
from gitstate._recording.http.wire import Wire

T = TypeVar("T")

FIRST_DELAY, LONGEST_BACKOFF, LONGEST_RETRY_AFTER = 0.5, 8.0, 60.0

_jitter = random.SystemRandom()  # leaves the user's seeded generator alone


def send_with_retries(wire: Wire, retries: int, timeout: float, check: Callable[[Wire], T]) -> Job[T]:
    """`check` reads a successful response, and raises if that reports a failure after all."""
    attempt = 0
    while True:
        headers: Mapping[str, str] = {}
        try:
            yield from wire.send(timeout)
            headers = wire.headers
            if not 200 <= wire.status < 300:
                raise wire.refusal()
            return check(wire)
        except ModelError as error:
            if attempt >= retries or not _may_pass(error):
                tries = f" That was attempt {attempt + 1}." if attempt else ""
                raise ModelError(error.message + tries, error.hint, **error.details) from None
        yield from wire.pause(delay(attempt, headers))
        attempt += 1


def _may_pass(error: ModelError) -> bool:
    if "status" not in error.details:
        return "reason" in error.details
    if error.status == 429:
        return "insufficient_quota" not in error.body
    return error.status in (408, 409) or (error.status >= 500 and error.status != 501)


def delay(attempt: int, headers: Mapping[str, str]) -> float:
    asked = _retry_after(headers)
    if asked is not None and asked >= 0:
        return min(asked, LONGEST_RETRY_AFTER)
    return min(FIRST_DELAY * 2.0 ** min(attempt, 16), LONGEST_BACKOFF) * _jitter.uniform(0.75, 1)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            return float(headers[name]) * unit
        except (KeyError, ValueError):
            pass
    try:
        date = email.utils.parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
