"""Reading one object out of one pack, as gitformat-pack(5) describes.

libgit2 follows deltas much faster, but it picks the pack itself, gives one answer for damage and for a lack of memory
or descriptors, and inflates at half the speed of libdeflate. This reader is asked when it matters which copy is sound,
or why none could be read, and for the many whole pages of a long list.
"""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Callable

from gitstate._format.objects import BLOB, object_id
from gitstate._storage.packfile import OFFSET_DELTA, DamagedPack, Index

_REFERENCE_DELTA = 7
_LONGEST_HEADER = 40
_LARGEST_PAGE, _MOST_GROWTH = 64 << 10, 64
_MOST_READ_AT_ONCE = 1 << 20


def read_object(fd: int, index: Index, id: bytes) -> tuple[int, bytes]:
    """The object's type and contents, checked against its id. Raises DamagedPack."""
    deltas: dict[int, bytes] = {}
    offset = index.offset(id)
    try:
        while True:
            type, size, start, base = _read_header(fd, index, offset)
            data = _inflate(fd, start, size)
            if base is None:
                break
            if base in deltas:
                raise DamagedPack
            deltas[offset], offset = data, base
        for delta in reversed(deltas.values()):
            data = _apply(data, delta)
        if object_id(type, data) == id:
            return type, data
    except (LookupError, OverflowError, zlib.error):
        pass
    raise DamagedPack


def read_whole_blob(fd: int, index: Index, id: bytes) -> bytes | None:
    """A blob of a page's size that is stored as no delta. None for any other, and for a damaged one."""
    try:
        type, size, start, _ = _read_header(fd, index, index.offset(id))
        if type != BLOB or size > _LARGEST_PAGE:
            return None
        # Without zlib's header and checksum: the id is checked instead.
        data = _inflater()(os.pread(fd, size + _MOST_GROWTH, start + 2), size)
    except (DamagedPack, LookupError, OverflowError):
        return None
    return data if object_id(BLOB, data) == id else None


@functools.cache
def _inflater() -> Callable[[bytes, int], bytes]:
    """Inflates the raw stream that its input starts with, to that size. Gives nothing if it cannot."""
    try:
        import deflate
    except ImportError:  # on a platform for which it has no wheel
        return _inflate_with_zlib

    def inflate(stored: bytes, size: int) -> bytes:
        try:
            return bytes(deflate.deflate_decompress(stored, size))
        except deflate.DeflateError:
            return b""

    return inflate


def _inflate_with_zlib(stored: bytes, size: int) -> bytes:
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, size + 1)
    except zlib.error:
        return b""


def base_of(fd: int, index: Index, offset: int) -> int | None:
    """Where the base of the entry at `offset` starts, if that is a delta."""
    try:
        return _read_header(fd, index, offset)[3]
    except (LookupError, OverflowError):
        raise DamagedPack from None


def _read_header(fd: int, index: Index, offset: int) -> tuple[int, int, int, int | None]:
    """An entry's type and size, where its body starts and, for a delta, where its base does."""
    if offset <= 0:
        raise DamagedPack
    header = os.pread(fd, _LONGEST_HEADER, offset)
    type, size, at, base = header[0] >> 4 & 7, header[0] & 0xF, 1, None
    if header[0] & 0x80:
        rest, at = _varint(header, 1)
        size |= rest << 4
    if type == OFFSET_DELTA:
        distance = header[at] & 0x7F
        while header[at] & 0x80:
            at += 1
            distance = (distance + 1) << 7 | header[at] & 0x7F
        base, at = offset - distance, at + 1
    elif type == _REFERENCE_DELTA:
        base, at = index.offset(header[at : at + 20]), at + 20
    return type, size, offset + at, base


def _inflate(fd: int, offset: int, size: int) -> bytes:
    stream, parts, room = zlib.decompressobj(), [], size + 1
    while not stream.eof:
        stored = os.pread(fd, min(size + 64, _MOST_READ_AT_ONCE), offset)
        if not stored or not room:
            raise DamagedPack
        parts.append(stream.decompress(stored, room))
        offset, room = offset + len(stored), room - len(parts[-1])
    return b"".join(parts)


def _apply(base: bytes, delta: bytes) -> bytes:
    size, at = _varint(delta, _varint(delta, 0)[1])
    result = bytearray()
    while at < len(delta):
        code, at = delta[at], at + 1
        if code & 0x80:
            operands = 0
            for place in range(7):
                if code >> place & 1:
                    operands, at = operands | delta[at] << 8 * place, at + 1
            start, length = operands & 0xFFFFFFFF, operands >> 32 or 0x10000
            result += base[start : start + length]
        else:
            result += delta[at : at + code]
            at += code
        if len(result) > size:
            raise DamagedPack
    return bytes(result)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return number, at
