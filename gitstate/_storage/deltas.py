"""Git deltas between two versions of a file: copy what they share at both ends, and spell out the middle."""

from __future__ import annotations

import struct

_MAX_COPY = 0xFFFFFF
_MAX_INSERT = 0x7F
_MIN_SHARED = 32
_TAIL = 8
_WINDOW = 48


def make_delta(base: bytes, target: bytes) -> bytes | None:
    """None when the two share too little for a delta to pay."""
    limit = min(len(base), len(target))
    if limit < _MIN_SHARED:
        return None
    prefix = _shared_prefix(base, target, limit)
    suffix = _shared_suffix(base, target, limit - prefix)
    if prefix + suffix < max(_MIN_SHARED, len(target) // 4):
        return None
    parts = [_varint(len(base)), _varint(len(target)), *_copy(0, prefix)]
    middle = target[prefix : len(target) - suffix]
    for start in range(0, len(middle), _MAX_INSERT):
        piece = middle[start : start + _MAX_INSERT]
        parts += (len(piece).to_bytes(), piece)
    return b"".join(parts + _copy(len(base) - suffix, suffix))


def _shared_prefix(base: bytes, target: bytes, high: int) -> int:
    # A page that has grown differs from its last version only at its very end.
    low = high - _TAIL if high > _TAIL and base.startswith(target[: high - _TAIL]) else 0
    middle = low + _WINDOW  # Other files mostly differ from the start.
    while high - low > _WINDOW:
        low, high = (middle, high) if base.startswith(target[low:middle], low) else (low, middle)
        middle = (low + high) // 2
    difference = int.from_bytes(base[low:high]) ^ int.from_bytes(target[low:high])
    return high - (difference.bit_length() + 7) // 8


def _shared_suffix(base: bytes, target: bytes, high: int) -> int:
    base_end, end = len(base), len(target)
    low, middle = 0, _WINDOW
    while high - low > _WINDOW:
        is_shared = base.startswith(target[end - middle : end - low], base_end - middle)
        low, high = (middle, high) if is_shared else (low, middle)
        middle = (low + high) // 2
    one, other = base[base_end - high : base_end - low], target[end - high : end - low]
    difference = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return high - (difference.bit_length() + 7) // 8


def _copy(offset: int, size: int) -> list[bytes]:
    if size <= _MAX_COPY:
        return [struct.pack("<BII", 0xFF, offset, size)[:-1]] if size else []
    end = offset + size
    return [
        struct.pack("<BII", 0xFF, start, min(_MAX_COPY, end - start))[:-1] for start in range(offset, end, _MAX_COPY)
    ]


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
