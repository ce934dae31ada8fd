"""The one file that a commit syncs. A recovery aid, not part of the format: a closed run has none.

    mark     epoch, end of the published records, their count of objects, checksum   (never synced)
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
from typing import NamedTuple

from gitstate._format.objects import GitObject
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach

NAME = "gitstate-journal"

# These bound the pause of a checkpoint, and the number of loose files.
FULL_BYTES = 2 << 20
FULL_OBJECTS = 1000

START = 512
_FIRST_SIZE = 32 << 10
_MARK = struct.Struct(">8sQI")
_FRAME = struct.Struct(">8sII")
_MOVE = struct.Struct(">20s20s20sI")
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
        self._objects: int
        self._epoch, self._end, self._objects = _MARK.unpack_from(mark) if self.is_marked else (_NO_EPOCH, START, 0)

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
        return self._end >= FULL_BYTES or self._objects >= FULL_OBJECTS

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
            self._objects += len(records[-1].objects) + 1
        disk.sync(self._fd)
        return records

    def append(self, record: Record) -> None:
        """Make a record durable. Follow it with `advance` once it is published, or with `revoke`."""
        if self._end == START:
            self._epoch = os.urandom(8)
        body = _encode(record)
        frame = _FRAME.pack(self._epoch, len(body), zlib.crc32(body, zlib.crc32(self._epoch))) + body
        self._appended = len(frame), len(record.objects) + 1
        self._reserve(self._end + len(frame))
        disk.write_at(self._fd, frame, self._end)
        reach(Point.RECORD_WRITTEN)
        disk.sync(self._fd, data_only=True)
        reach(Point.RECORD_SYNCED)

    def advance(self) -> None:
        self._end += self._appended[0]
        self._objects += self._appended[1]
        self.mark_published()

    def revoke(self) -> None:
        """Erase the record past the mark, so that a commit that failed cannot be replayed later."""
        if os.pread(self._fd, _FRAME.size, self._end).strip(b"\0"):
            disk.write_at(self._fd, bytes(_FRAME.size), self._end)
            disk.sync(self._fd, data_only=True)

    def reset(self) -> None:
        self._epoch, self._end, self._objects = _NO_EPOCH, START, 0
        # The mark goes first. A crash between the two replays records that change nothing.
        self.mark_published()
        self.revoke()
        reach(Point.JOURNAL_RESET)

    def mark_published(self) -> None:
        disk.write_at(self._fd, self._seal(_MARK.pack(self._epoch, self._end, self._objects)), 0)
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


class Tips:
    """What the journal vouches for. Kept between locks, and brought up to date from the file."""

    def __init__(self) -> None:
        self._epoch, self._read_to = _NO_EPOCH, START
        self.by_ref: dict[str, bytes] = {}
        self.commits: set[bytes] = set()

    def follow(self, journal: Journal) -> None:
        if journal._epoch != self._epoch or journal._end < self._read_to:
            self._epoch, self._read_to = journal._epoch, START
            self.by_ref, self.commits = {}, set()
        for _, body in journal._scan(self._read_to, self._epoch):
            _, _, new, length = _MOVE.unpack_from(body)
            self.by_ref[os.fsdecode(body[_MOVE.size : _MOVE.size + length])] = new
            self.commits.add(new)
            self._read_to += _FRAME.size + len(body)


def read_records(root: str) -> list[Record]:
    """Needs no lock and no right to write: a record that is being written fails its checksum."""
    journal = Journal.open(root, writable=False)
    if journal is None:
        return []
    try:
        return journal.records()
    finally:
        journal.close()


def _encode(record: Record) -> bytes:
    ref = os.fsencode(record.ref)
    parts = [_MOVE.pack(record.old or _NO_ID, record.packed or _NO_ID, record.new, len(ref)), ref]
    for id, type, data, family in record.objects:
        name = family.encode(errors="replace")
        parts += (_OBJECT.pack(id, type, len(name), len(data)), name, data)
    return b"".join(parts)


def _decode(body: bytes) -> Record:
    old, packed, new, length = _MOVE.unpack_from(body)
    offset = _MOVE.size + length
    ref = os.fsdecode(body[_MOVE.size : offset])
    objects = []
    while offset < len(body):
        id, type, name_length, length = _OBJECT.unpack_from(body, offset)
        name_start = offset + _OBJECT.size
        data_start = name_start + name_length
        offset = data_start + length
        objects.append(GitObject(id, type, body[data_start:offset], body[name_start:data_start].decode()))
    return Record(ref, None if old == _NO_ID else old, None if packed == _NO_ID else packed, new, objects)
