"""The amounts that prose states. One that changes is a changed decision, however the sentence around it is worded.

Models also number their points, and mention a figure in one answer that they leave out of the next. So only a number
that has given way to another of its kind counts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

_UNITS = {
    "$": r"\$|usd|dollars?",
    "€": "€|eur|euros?",
    "£": "£|gbp|pounds?",
    "¥": "¥|jpy|yen",
    "%": "%|percent|per cent",
    "°": "°[cf]?|degrees?",
    **{unit: f"{unit}s?" for unit in ("cent", "minute", "hour", "day", "night", "week", "month", "year", "mile")},
    **{unit: f"{unit}s?" for unit in ("item", "unit", "seat", "ticket", "kg", "km", "cm", "mg", "ml", "lb", "gb")},
}
_SCALES = {"k": 10**3, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_CURRENCY = r"[$€£¥]|\b(?:usd|eur|gbp|jpy)"
_DIGITS = re.compile(r"(?<![\w.,/])\d{1,18}(?:[.,]\d{1,18}){0,6}(?![.,/]?\d)")
_BEFORE = re.compile(rf"(?:(?P<word>[^\W\d]+|=)[\s:#*_`]*?)??(?P<minus>(?<!\S)-)?(?:(?P<unit>{_CURRENCY}) ?)?\Z")
_AFTER = re.compile(
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)})\b)?(?!(?![a-z]{{2}}\b)\w)[*_`]*"
    rf"(?:[ -]?(?:business |working )?(?P<unit>{'|'.join(_UNITS.values())})(?!\w))?(?P<goes_on> ?[^\W\d])?"
)
_SUM = re.compile(
    r"\b(?:refund|pay|charge|cost|price|total|amount|balance|quantity|score)(?:s|ed)?(?: of| is| is now)?\W*\Z"
)
_EQUALS = frozenset({"is", "was", "be", "equals"})
_VALUE, _AROUND, _LEAST_REFERENCE = "=", 32, 100


class _Number(NamedTuple):
    value: Decimal
    unit: str
    """`_VALUE` for a result that has none, as in "the total is 40". Empty for a number that is no amount."""
    follows: str
    """The word before it."""


def numbers_in(text: str) -> set[Decimal]:
    return {_value(found[0]) for found in _DIGITS.finditer(text)}


def amounts_in(texts: Iterable[str]) -> str:
    """Equal for texts that state the same amounts, in any order."""
    stated = sorted({(number.unit, number.value) for number in _numbers(texts) if number.unit})
    return ", ".join(f"{value.normalize():f} {unit}".removesuffix(f" {_VALUE}") for unit, value in stated)


def amount_changed(a: Collection[str], b: Collection[str], given: Container[Decimal]) -> bool:
    """`given` are the numbers of the input and the tools' results. One of those counts too, as in "order 4471"."""
    sides = list(_numbers({*a} - {*b})), list(_numbers({*b} - {*a}))
    mentioned = [{number.value for number in side} for side in sides]
    kinds = defaultdict[tuple[str, str], tuple[list[Decimal], list[Decimal]]](lambda: ([], []))
    for side, numbers in enumerate(sides):
        for number in numbers:
            if number.unit or (number.follows and number.value >= _LEAST_REFERENCE):
                kinds[number.unit, "" if number.unit else number.follows][side].append(number.value)
    for (unit, _), (ours, theirs) in kinds.items():
        only_ours, only_theirs = set(ours) - mentioned[1], set(theirs) - mentioned[0]
        is_replaced = (only_ours and only_theirs) or (len(ours) == len(theirs) and (only_ours or only_theirs))
        if is_replaced and (unit or any(value in given for value in only_ours | only_theirs)):
            return True
    return False


def _numbers(texts: Iterable[str]) -> Iterator[_Number]:
    for text in map(str.lower, texts):
        for found in _DIGITS.finditer(text):
            lead = text[max(0, found.start() - _AROUND) : found.start()]
            before, after = _BEFORE.search(lead), _AFTER.match(text, found.end())
            if not (before and after):
                continue
            value = _value(found[0]) * _SCALES.get(after["scale"], 1) * (-1 if before["minus"] else 1)
            word, named = before["word"] or "", before["unit"] or after["unit"] or ""
            unit = next((unit for unit, forms in _UNITS.items() if re.fullmatch(forms, named)), "") if named else ""
            is_result = word == "=" or (word in _EQUALS and not after["goes_on"]) or _SUM.search(lead)
            yield _Number(value, unit or (_VALUE if is_result else ""), word)


def _value(digits: str) -> Decimal:
    """1,234.5 and 1.234,5 are one number. A comma before three last digits groups them, as one of several dots does."""
    *groups, last = re.split("[.,]", digits)
    mark = digits[-len(last) - 1] if groups else ""
    is_fraction = mark and digits.count(mark) == 1 and (mark == "." or len(last) != 3)
    return Decimal("".join(groups) + ("." if is_fraction else "") + last)
