"""Git's pack and index files, version 2 of each, as gitformat-pack(5) lays them out.

We write packs ourselves because libgit2's builder searches for deltas, which takes seconds, and we know them.
"""

from __future__ import annotations

import bisect
import functools
import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple, cast

from gitstate._format.objects import COMMIT, GitObject
from gitstate._storage.deltas import make_delta

MAX_CHAIN = 40
_BASES_KEPT = 3  # A sliding window changes two pages of one family at each step.
_MAX_BASE_BYTES = 64 << 20
_WORTH_DEFLATING, _WORTH_LIBDEFLATE = 96, 768
_SMALL = 128
_BLOCK = 0xFFFF
OFFSET_DELTA = 6
_PACK_MAGIC = b"PACK\0\0\0\2"
_INDEX_MAGIC = b"\xfftOc\0\0\0\2"
_IDS_START = len(_INDEX_MAGIC) + 256 * 4
_LARGE_OFFSET = 1 << 31
_SHA1 = hashlib.sha1(usedforsecurity=False)


class DamagedPack(Exception):
    """A pack or its index is not what its checksum or its header says."""


class Index:
    """The sorted ids of a pack, and where each object starts."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(_INDEX_MAGIC) or len(data) < _IDS_START + 40:
            raise DamagedPack
        self._data = data
        self._fan_out = (0, *struct.unpack_from(">256I", data, len(_INDEX_MAGIC)))
        self.count: int = self._fan_out[-1]
        if len(data) < _IDS_START + 28 * self.count + 40:
            raise DamagedPack
        self.pack_checksum = data[-40:-20]

    def __contains__(self, id: bytes) -> bool:
        return self._place(id) >= 0

    def offset(self, id: bytes) -> int:
        if (place := self._place(id)) < 0:
            raise DamagedPack
        at = _IDS_START + 24 * self.count + (place - _IDS_START) // 5
        offset = int.from_bytes(self._data[at : at + 4])
        return offset if offset < _LARGE_OFFSET else self._large_offset(offset)

    def _place(self, id: bytes) -> int:
        start, end = _IDS_START + 20 * self._fan_out[id[0]], _IDS_START + 20 * self._fan_out[id[0] + 1]
        found = self._data.find(id, start, end)
        while found >= 0 and (found - start) % 20:
            found = self._data.find(id, found + 1, end)
        return found

    def is_intact(self) -> bool:
        return _sha1(self._data[:-20]) == self._data[-20:]

    def ids(self, hex_prefix: str = "") -> list[bytes]:
        first, last = 0, self.count
        if hex_prefix:
            numbers = range(self.count)
            first = bisect.bisect_left(numbers, bytes.fromhex(hex_prefix.ljust(40, "0")), key=self._id)
            last = bisect.bisect_right(numbers, bytes.fromhex(hex_prefix.ljust(40, "f")), key=self._id)
        return [self._data[at : at + 20] for at in range(_IDS_START + 20 * first, _IDS_START + 20 * last, 20)]

    def entries(self) -> list[tuple[int, bytes, int]]:
        """Each object's offset, id and CRC, in the order of the pack."""
        columns = struct.unpack_from(f">{2 * self.count}I", self._data, _IDS_START + 20 * self.count)
        offsets = [n if n < _LARGE_OFFSET else self._large_offset(n) for n in columns[self.count :]]
        return sorted(zip(offsets, self.ids(), columns[: self.count], strict=True))

    def _id(self, number: int) -> bytes:
        return self._data[_IDS_START + 20 * number : _IDS_START + 20 * number + 20]

    def _large_offset(self, reference: int) -> int:
        at = _IDS_START + 28 * self.count + 8 * (reference - _LARGE_OFFSET)
        return int.from_bytes(self._data[at : at + 8])


class _Base(NamedTuple):
    data: bytes
    offset: int
    depth: int


class PackWriter:
    """Streams objects into a pack. An id is stored once, however often it is given."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = file.write(_PACK_MAGIC + bytes(4))
        self.entries: dict[bytes, tuple[int, int]] = {}

    def add(self, newest_first: Iterable[GitObject], *, quickly: bool = False) -> None:
        """Store each object as a delta from the next newer one of its family.

        So the head reads fastest, and the older versions of a growing page cost a few bytes each. `quickly`
        stores small objects as they are: shrinking them would take most of the time, and save little.
        """
        families: dict[tuple[int, str], list[_Base]] = {}
        held = 0
        for id, type, data, family in newest_first:
            if id in self.entries:
                continue
            if quickly and len(data) < _SMALL:
                self._append(id, b"".join((_stored_header(type, len(data)), data, zlib.adler32(data).to_bytes(4))))
                continue
            if type == COMMIT:  # Two commits differ at both ends, so `make_delta` would find nothing.
                self._append(id, _entry_header(type, len(data)) + _deflate(data))
                continue
            held += len(data)
            if held > _MAX_BASE_BYTES:
                families, held = {}, len(data)
            bases = families.setdefault((type, family), [])
            entry, depth = self._encode(type, data, bases)
            bases[:] = [_Base(data, self._offset, depth), *bases[: _BASES_KEPT - 1]]
            self._append(id, entry)

    def _encode(self, type: int, data: bytes, bases: list[_Base]) -> tuple[bytes, int]:
        """An object's entry, and the length of its chain. A base that it is a version of is used up."""
        for number, base in enumerate(bases):
            if delta := make_delta(base.data, data):
                del bases[number]
                if base.depth == MAX_CHAIN:
                    break
                header = _entry_header(OFFSET_DELTA, len(delta)) + _encode_distance(self._offset - base.offset)
                return header + _deflate(delta), base.depth + 1
        return _entry_header(type, len(data)) + _deflate(data), 0

    def copy(self, file: BinaryIO, index: Index, *, salvage: bool = False) -> None:
        """Take over another pack's entries, without inflating them. `salvage` leaves out damaged ones."""
        if not index.is_intact():
            raise DamagedPack
        entries = index.entries()
        ends = [offset for offset, _, _ in entries[1:]] + [file.seek(0, os.SEEK_END) - 20]
        # Deltas name their base by distance, which changes only if entries are left out.
        has_gaps = salvage or any(id in self.entries for _, id, _ in entries)
        id_at = {offset: id for offset, id, _ in entries} if has_gaps else {}
        file.seek(len(_PACK_MAGIC) + 4)
        for (offset, id, crc), end in zip(entries, ends, strict=False):
            entry = file.read(max(0, end - offset))
            is_sound = zlib.crc32(entry) == crc
            if not is_sound and not salvage:
                raise DamagedPack
            if not is_sound or id in self.entries:
                continue
            if has_gaps and entry[0] >> 4 & 7 == OFFSET_DELTA:
                header, distance, body = _split_delta(entry)
                base = self.entries.get(id_at[offset - distance])
                if base is None:
                    continue
                entry = header + _encode_distance(self._offset - base[0]) + body
            self._append(id, entry)

    def finish(self) -> tuple[str, bytes]:
        """Complete the pack. Returns its name and the contents of its index."""
        self._file.seek(len(_PACK_MAGIC))
        self._file.write(len(self.entries).to_bytes(4))
        self._file.seek(0)
        checksum = _sha1_of_file(self._file, self._offset)
        self._file.write(checksum)
        self._file.flush()
        return f"pack-{checksum.hex()}", encode_index(self.entries, checksum)

    def _append(self, id: bytes, entry: bytes) -> None:
        self.entries[id] = self._offset, zlib.crc32(entry)
        self._offset += self._file.write(entry)


def uncompressed_pack(objects: Iterable[GitObject]) -> tuple[bytes, dict[bytes, tuple[int, int]]]:
    """A pack that is as cheap to make as can be, and the entries for its index."""
    entries: dict[bytes, tuple[int, int]] = {}
    parts, offset = [b""], len(_PACK_MAGIC) + 4
    for id, type, data, _ in objects:
        if id not in entries:
            if (size := len(data)) <= _BLOCK:
                entry = b"".join((_stored_header(type, size), data, zlib.adler32(data).to_bytes(4)))
            else:
                entry = _entry_header(type, len(data)) + _store(data)
            entries[id] = offset, zlib.crc32(entry)
            offset += len(entry)
            parts.append(entry)
    parts[0] = _PACK_MAGIC + len(entries).to_bytes(4)
    data = b"".join(parts)
    return data + _sha1(data), entries


@functools.lru_cache(maxsize=1024)
def _stored_header(type: int, size: int) -> bytes:
    """All that comes before the data, in the entry of an object that fits one uncompressed block."""
    return _entry_header(type, size) + b"\x78\x01" + struct.pack("<BHH", 1, size, size ^ 0xFFFF)


def matches_checksum(file: BinaryIO) -> bool:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return _sha1_of_file(file, size - 20) == file.read()


def encode_index(entries: dict[bytes, tuple[int, int]], pack_checksum: bytes) -> bytes:
    ids = sorted(entries)
    fan_out, offsets, crcs, first_byte = [], [], [], 0
    large: list[bytes] = []
    for count, id in enumerate(ids):
        offset, crc = entries[id]
        if offset >= _LARGE_OFFSET:
            large.append(offset.to_bytes(8))
            offset = _LARGE_OFFSET + len(large) - 1
        if id[0] != first_byte:
            fan_out.append(count.to_bytes(4) * (id[0] - first_byte))
            first_byte = id[0]
        offsets.append(offset)
        crcs.append(crc)
    fan_out.append(len(ids).to_bytes(4) * (256 - first_byte))
    columns = struct.pack(f">{2 * len(ids)}I", *crcs, *offsets)
    index = b"".join([_INDEX_MAGIC, *fan_out, *ids, columns, *large, pack_checksum])
    return index + _sha1(index)


def _entry_header(type: int, size: int) -> bytes:
    header = bytearray([type << 4 | size & 0xF])
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


def _encode_distance(distance: int) -> bytes:
    encoded = [distance & 0x7F]
    while distance := distance >> 7:
        distance -= 1
        encoded.append(distance & 0x7F | 0x80)
    return bytes(reversed(encoded))


def _split_delta(entry: bytes) -> tuple[bytes, int, bytes]:
    """An offset delta's header, the distance back to its base, and its deflated body."""
    at = header_end = next(n for n, byte in enumerate(entry) if byte < 0x80) + 1
    distance = entry[at] & 0x7F
    while entry[at] & 0x80:
        at += 1
        distance = (distance + 1) << 7 | entry[at] & 0x7F
    return entry[:header_end], distance, entry[at + 1 :]


def _deflate(data: bytes) -> bytes:
    if len(data) < _WORTH_DEFLATING:
        return _store(data)
    return zlib.compress(data, 1) if len(data) < _WORTH_LIBDEFLATE else bytes(_fast_compressor()(data, 1))


@functools.cache
def _fast_compressor() -> Callable[[bytes, int], bytes]:
    """libdeflate takes longer to start than zlib, and then a third of its time."""
    try:
        import deflate
    except ImportError:  # on a platform for which it has no wheel
        return zlib.compress
    return cast(Callable[[bytes, int], bytes], deflate.zlib_compress)


def _store(data: bytes) -> bytes:
    """A zlib stream that compresses nothing."""
    parts = [b"\x78\x01"]
    for start in range(0, len(data) or 1, _BLOCK):
        block = data[start : start + _BLOCK]
        parts += (struct.pack("<BHH", start + _BLOCK >= len(data), len(block), len(block) ^ 0xFFFF), block)
    parts.append(zlib.adler32(data).to_bytes(4))
    return b"".join(parts)


def _sha1(data: bytes) -> bytes:
    digest = _SHA1.copy()
    digest.update(data)
    return digest.digest()


def _sha1_of_file(file: BinaryIO, size: int) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for start in range(0, size, 1 << 20):
        digest.update(file.read(min(1 << 20, size - start)))
    return digest.digest()
