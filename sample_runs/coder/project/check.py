"""Tests the functions that the agent wrote to dates.py."""

import sys

import dates

CASES = [("minutes", 2, 120), ("quarter", 3, 1), ("quarter", 10, 4), ("weeks", 15, 2)]

failed = False
for name, given, expected in CASES:
    found = getattr(dates, name)(given)
    print(f"{name}({given}) is {found!r}: " + ("ok" if found == expected else f"WRONG, expected {expected}"))
    failed |= found != expected
sys.exit(failed)
