"""The one file that a commit syncs. A recovery aid, not part of the format: a closed run has none.

    mark     epoch, end of the published records, their weight, checksum   (never synced)
    record   epoch, length, checksum, then a ref's move and the objects that it needs
    record   ...
    zeros    written ahead, since syncing an overwrite is much cheaper than syncing an append

The first record after a reset draws a random epoch, and the rest repeat it. Whatever lies further on in
the file from before the reset has another epoch, and is dead.

The mark's checksum covers the boot id and the file's inode. So a valid mark proves that the unsynced files
published so far are still whole, and a reboot or a copy voids it.

A Journal lives for one lock only, since any process may have appended, reset or removed the file.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from gitstate._format.objects import GitObject, make_object
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach

NAME = "gitstate-journal"

# These bound the pause of a checkpoint, and the number of live packs.
FULL_BYTES = 2 << 20
FULL_RECORDS = 100
_OBJECTS_WORTH_A_RECORD = 20

START = 512
_FIRST_SIZE = 32 << 10
_MARK = struct.Struct(">8sQI")
_FRAME = struct.Struct(">8sII")
_MOVE = struct.Struct(">20s20s20s20sI")
_OBJECT = struct.Struct(">20sBII")
_NO_ID = bytes(20)
_NO_EPOCH = bytes(8)


class Record(NamedTuple):
    ref: str
    old: bytes | None
    """In a branch's first record, this is its last checkpointed tip."""
    packed: bytes | None
    """The value in packed-refs, which shows through if a power cut takes the loose ref."""
    new: bytes
    live_pack: str | None
    objects: Sequence[GitObject]


class Journal:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        status = os.fstat(fd)
        self._size = status.st_size
        self._mark_seed = zlib.crc32(b"%s %d %d" % (disk.boot_id(), status.st_dev, status.st_ino))
        mark = os.pread(fd, _MARK.size + 4, 0)
        self.is_marked = mark == self._seal(mark[: _MARK.size])
        self._end: int
        self._weight: int
        self._epoch, self._end, self._weight = _MARK.unpack_from(mark) if self.is_marked else (_NO_EPOCH, START, 0)

    @staticmethod
    def open(root: str, *, writable: bool = True) -> Journal | None:
        try:
            return Journal(os.open(f"{root}/{NAME}", os.O_RDWR if writable else os.O_RDONLY))
        except FileNotFoundError:
            return None

    @staticmethod
    def create(root: str) -> Journal:
        journal = Journal(disk.create(f"{root}/{NAME}"))
        try:
            journal._reserve(_FIRST_SIZE)
            reach(Point.JOURNAL_CREATED)
            # The run's own name too, which its creator may not have lived to sync.
            disk.sync_with_name(root)
            journal.mark_published()
        except BaseException:
            journal.close()
            raise
        return journal

    def close(self) -> None:
        os.close(self._fd)

    def is_full(self) -> bool:
        return self._end >= FULL_BYTES or self._weight >= FULL_RECORDS

    def is_settled(self) -> bool:
        """Whether every record is known to be published."""
        return self.is_marked and self._read_frame(self._end, self._epoch) is None

    def records(self) -> list[Record]:
        return [_decode(body) for _, body in self._scan(START, _NO_EPOCH)]

    def adopt_unpublished(self) -> list[Record]:
        """The records past the mark, synced: their writer may have died before it could sync them."""
        records = []
        for epoch, body in self._scan(self._end, self._epoch):
            self._epoch = epoch
            records.append(_decode(body))
            self._end += _FRAME.size + len(body)
            self._weight += _weight(records[-1])
        disk.sync(self._fd)
        return records

    def append(self, record: Record) -> None:
        """Make a record durable. Follow it with `advance` once it is published, or with `revoke`."""
        if self._end == START:
            self._epoch = os.urandom(8)
        body = _encode(record)
        frame = _FRAME.pack(self._epoch, len(body), zlib.crc32(body, zlib.crc32(self._epoch))) + body
        self._appended = len(frame), _weight(record)
        self._reserve(self._end + len(frame))
        disk.write_at(self._fd, frame, self._end)
        reach(Point.RECORD_WRITTEN)
        disk.sync(self._fd, data_only=True)
        reach(Point.RECORD_SYNCED)

    def advance(self) -> None:
        self._end += self._appended[0]
        self._weight += self._appended[1]
        self.mark_published()

    def revoke(self) -> None:
        """Erase the record past the mark, so that a commit that failed cannot be replayed later."""
        if os.pread(self._fd, _FRAME.size, self._end).strip(b"\0"):
            disk.write_at(self._fd, bytes(_FRAME.size), self._end)
            disk.sync(self._fd, data_only=True)

    def reset(self) -> None:
        self._epoch, self._end, self._weight = _NO_EPOCH, START, 0
        # The mark goes first. A crash between the two replays records that change nothing.
        self.mark_published()
        self.revoke()
        reach(Point.JOURNAL_RESET)

    def mark_published(self) -> None:
        disk.write_at(self._fd, self._seal(_MARK.pack(self._epoch, self._end, self._weight)), 0)
        self.is_marked = True

    def unmark(self) -> None:
        disk.write_at(self._fd, bytes(_MARK.size + 4), 0)

    def _seal(self, mark: bytes) -> bytes:
        return mark + zlib.crc32(mark, self._mark_seed).to_bytes(4)

    def _reserve(self, needed: int) -> None:
        if needed > self._size:
            size = max(needed, min(2 * needed, FULL_BYTES + _FIRST_SIZE))
            disk.write_at(self._fd, bytes(size - self._size), self._size)
            self._size = size

    def _scan(self, offset: int, epoch: bytes) -> Iterator[tuple[bytes, bytes]]:
        while frame := self._read_frame(offset, epoch):
            yield frame
            epoch, body = frame
            offset += _FRAME.size + len(body)

    def _read_frame(self, offset: int, expected_epoch: bytes) -> tuple[bytes, bytes] | None:
        header = os.pread(self._fd, _FRAME.size, offset)
        if len(header) < _FRAME.size:
            return None
        epoch, length, checksum = _FRAME.unpack(header)
        if (offset > START and epoch != expected_epoch) or not _MOVE.size <= length <= self._size - offset:
            return None
        body = os.pread(self._fd, length, offset + _FRAME.size)
        return (epoch, body) if zlib.crc32(body, zlib.crc32(epoch)) == checksum else None


class _Place(NamedTuple):
    offset: int
    length: int
    type: int
    live_pack: str


class Contents:
    """An index of the published records of one epoch. It lasts between locks, and catches up from the file."""

    def __init__(self, epoch: bytes = _NO_EPOCH) -> None:
        self._epoch, self._read_to = epoch, START
        self._places: dict[bytes, _Place] = {}
        self._without_pack: set[int] = set()
        self.tips: dict[str, bytes] = {}
        self.commits: set[bytes] = set()
        self.live_packs: set[str] = set()

    @property
    def pack_version(self) -> tuple[bytes, int]:
        """Changes at each checkpoint, and with each commit that may have written a durable pack of its own."""
        return self._epoch, len(self._without_pack)

    def following(self, journal: Journal) -> Contents:
        """This index brought up to date, or a new one if the journal has been reset."""
        epoch = journal._epoch if journal.is_marked else os.pread(journal._fd, 8, START)
        contents = self if epoch == self._epoch else Contents(epoch)
        offset = contents._read_to
        # A record past the mark may yet be revoked. Until it is marked, it is found in its live pack.
        while (offset < journal._end or not journal.is_marked) and (frame := journal._read_frame(offset, epoch)):
            offset = contents.add(offset, frame[1])
        return contents

    def add(self, offset: int, body: bytes) -> int:
        """Index the record at `offset`, and return its end. Threads may race here: they add the same things."""
        record, offset = _decode_move(body), offset + _FRAME.size
        self.tips[record.ref] = record.new
        self.commits.add(record.new)
        if record.live_pack:
            self.live_packs.add(record.live_pack)
            for id, type, _, start, end in _locate_objects(body):
                self._places[id] = _Place(offset + start, end - start, type, record.live_pack)
        else:
            self._without_pack.add(offset)
        self._read_to = offset + len(body)
        return offset + len(body)

    def read(self, journal: Journal, id: bytes) -> tuple[int, bytes, str] | None:
        """An object's type and data, and the live pack that should hold it."""
        if place := self._places.get(id):
            data = os.pread(journal._fd, place.length, place.offset)
            if make_object(place.type, data).id == id:  # or the journal has just been reset
                return place.type, data, place.live_pack
        return None


def read_records(root: str) -> list[Record]:
    """Needs no lock and no right to write: a record that is being written fails its checksum."""
    journal = Journal.open(root, writable=False)
    if journal is None:
        return []
    with closing(journal):
        return journal.records()


def _weight(record: Record) -> int:
    return 1 + len(record.objects) // _OBJECTS_WORTH_A_RECORD


def _encode(record: Record) -> bytes:
    ref = os.fsencode(record.ref)
    pack = bytes.fromhex(record.live_pack.removeprefix("pack-")) if record.live_pack else _NO_ID
    parts = [_MOVE.pack(record.old or _NO_ID, record.packed or _NO_ID, record.new, pack, len(ref)), ref]
    for id, type, data, family in record.objects:
        name = family.encode(errors="replace")
        parts += (_OBJECT.pack(id, type, len(name), len(data)), name, data)
    return b"".join(parts)


def _decode(body: bytes) -> Record:
    objects = [
        GitObject(id, type, body[start:end], family.decode()) for id, type, family, start, end in _locate_objects(body)
    ]
    return _decode_move(body)._replace(objects=objects)


def _decode_move(body: bytes) -> Record:
    *ids, length = _MOVE.unpack_from(body)
    old, packed, _, pack = [None if id == _NO_ID else id for id in ids]
    ref = os.fsdecode(body[_MOVE.size : _MOVE.size + length])
    return Record(ref, old, packed, ids[2], f"pack-{pack.hex()}" if pack else None, ())


def _locate_objects(body: bytes) -> Iterator[tuple[bytes, int, bytes, int, int]]:
    """Each object's id, type and family, and where its data starts and ends."""
    end = _MOVE.size + _MOVE.unpack_from(body)[-1]
    while end < len(body):
        id, type, family_length, length = _OBJECT.unpack_from(body, end)
        start = end + _OBJECT.size + family_length
        end = start + length
        yield id, type, body[start - family_length : start], start, end
