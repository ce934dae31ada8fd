"""The temperature policy."""

from __future__ import annotations

from gitstate._errors import InvalidArgument, PolicyViolation
from gitstate._values.paths import brief

DEFAULT_MAX_TEMPERATURE = 0.3


def check_number(value: object, option: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e18:
        raise InvalidArgument(f"{option} is {brief(value)}.", "Give a number, zero or more.")
    return value


def check_temperature(temperature: object, *, step: str, creative: bool, limit: float) -> None:
    """None is an unpinned call, which passes."""
    if temperature is not None and check_number(temperature, "The temperature") > limit and not creative:
        raise PolicyViolation(
            f"Step {step!r} calls a model at temperature {temperature}, above the limit of {limit}.",
            "Lower the temperature, or mark a terminal step with creative=True.",
            step=step,
            temperature=temperature,
            limit=limit,
        )
