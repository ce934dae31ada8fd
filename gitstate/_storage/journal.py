"""The one file that a commit syncs. A recovery aid, not part of the format: a closed run has none.

    mark     epoch, end of the published records, their weight, checksum   (never synced)
    record   epoch, length, checksum, then a ref's move and the objects that it needs
    record   ...                       (a commit that moves several refs has all its objects in the first)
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
from typing import NamedTuple, Self

from gitstate._format.objects import GitObject, make_object
from gitstate._storage import disk, sync_notes
from gitstate._storage.failpoints import Point, reach

NAME = "gitstate-journal"

# These bound the pause of a checkpoint, and the number of live packs.
FULL_BYTES = 2 << 20
FULL_RECORDS = 128
_OBJECTS_WORTH_A_RECORD = 20

START = 512
_FIRST_SIZE = 32 << 10
_MARK = struct.Struct(">8sQI")
_FRAME = struct.Struct(">8sII")
_MOVE = struct.Struct(">20s20s20s20sI")
_OBJECT = struct.Struct(">20sBII")
_NO_ID = bytes(20)
_NO_EPOCH = bytes(8)

Seed = tuple[bytes, int]
"""The boot id, and the start of the mark's checksum, which is made from that and the file's inode."""
_NO_SEED: Seed = (b"", 0)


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
    """`seed` is what an earlier Journal of this run had. While it fits the mark, the file's status is not asked for.

    Asking makes Linux stamp the next write with a new time, which the sync then has to write as well.
    """

    def __init__(self, fd: int, seed: Seed = _NO_SEED) -> None:
        self._fd = fd
        self._size = os.lseek(fd, 0, os.SEEK_END)
        self._appended: list[tuple[int, int]] = []
        mark = os.pread(fd, _MARK.size + 4, 0)
        self.seed = seed
        self.is_marked = seed[0] == disk.boot_id() and mark == self._seal(mark[: _MARK.size])
        if not self.is_marked:
            status = os.fstat(fd)
            self.seed = disk.boot_id(), zlib.crc32(b"%s %d %d" % (disk.boot_id(), status.st_dev, status.st_ino))
            self.is_marked = mark == self._seal(mark[: _MARK.size])
        self._end: int
        self._weight: int
        self._epoch, self._end, self._weight = _MARK.unpack_from(mark) if self.is_marked else (_NO_EPOCH, START, 0)

    @staticmethod
    def open(root: str, *, writable: bool = True, seed: Seed = _NO_SEED) -> Journal | None:
        try:
            fd = os.open(f"{root}/{NAME}", os.O_RDWR if writable else os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            return Journal(fd, seed)
        except BaseException:
            os.close(fd)
            raise

    @staticmethod
    def create(root: str, *, is_staged: bool = False) -> Journal:
        """A run that is still staged has its folder synced when it is installed."""
        journal = Journal(disk.create(f"{root}/{NAME}"))
        try:
            journal._reserve(_FIRST_SIZE // 4)
            reach(Point.JOURNAL_CREATED)
            if not is_staged:
                # The run's own name too, if its creator may not have lived to sync it.
                (disk.sync_path if sync_notes.is_noted_synced(f"{root}/HEAD") else disk.sync_with_name)(root)
            journal.mark_published()
        except BaseException:
            journal.close()
            disk.remove(f"{root}/{NAME}")
            raise
        return journal

    def close(self) -> None:
        try:
            os.close(self._fd)
        except OSError:  # Whatever counts has been synced.
            return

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
        # A power cut may have torn a commit's first record and spared its second, which must not follow a later one.
        if not self.is_marked and (rest := os.pread(self._fd, self._size, self._end).rstrip(b"\0")):
            disk.write_at(self._fd, bytes(len(rest)), self._end)
        disk.sync(self._fd)
        return records

    def append(self, records: Sequence[Record]) -> None:
        """Follow this with `sync`; then with `advance` once the records are published, or with `revoke`."""
        if self._end == START:
            self._epoch = os.urandom(8)
        epoch, frames, self._appended = self._epoch, [], []
        for record in records:
            body = _encode(record)
            frames += [_FRAME.pack(epoch, len(body), zlib.crc32(body, zlib.crc32(epoch))), body]
            self._appended.append((_FRAME.size + len(body), _weight(record)))
        data = b"".join(frames)
        self._reserve(self._end + len(data))
        disk.write_at(self._fd, data, self._end)
        disk.start_writing(self._fd)
        reach(Point.RECORD_WRITTEN)

    def sync(self) -> None:
        disk.sync(self._fd, data_only=True)
        reach(Point.RECORD_SYNCED)

    def advance(self) -> None:
        for size, weight in self._appended:
            self._end += size
            self._weight += weight
        self._appended = []
        self.mark_published()

    def revoke(self, keep: int = 0) -> None:
        """Erase the records just appended, but for the first `keep`, so that they cannot be replayed later."""
        offset, erased = self._end, False
        for number, (size, _) in enumerate(self._appended):
            erased |= number >= keep and self._erase(offset)
            offset += size
        if erased:
            disk.sync(self._fd, data_only=True)

    def reset(self) -> None:
        self._epoch, self._end, self._weight = _NO_EPOCH, START, 0
        # The mark goes first. A crash between the two replays records that change nothing.
        self.mark_published()
        if self._erase(START):
            disk.sync(self._fd, data_only=True)
        reach(Point.JOURNAL_RESET)

    def _erase(self, offset: int) -> bool:
        header = os.pread(self._fd, _FRAME.size, offset).rstrip(b"\0")
        disk.write_at(self._fd, bytes(len(header)), offset)
        return bool(header)

    def mark_published(self) -> None:
        disk.write_at(self._fd, self._seal(_MARK.pack(self._epoch, self._end, self._weight)), 0)
        self.is_marked = True

    def unmark(self) -> None:
        disk.write_at(self._fd, bytes(_MARK.size + 4), 0)

    def _seal(self, mark: bytes) -> bytes:
        return mark + zlib.crc32(mark, self.seed[1]).to_bytes(4)

    def _reserve(self, needed: int) -> None:
        if needed > self._size:
            size = max(needed, min(4 * needed, FULL_BYTES + _FIRST_SIZE))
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


class Tips:
    """What the published records of one epoch have moved. It lasts between locks, and catches up from the file."""

    def __init__(self, epoch: bytes = _NO_EPOCH) -> None:
        self._epoch, self._read_to = epoch, START
        self.seed = _NO_SEED
        self.by_ref: dict[str, bytes] = {}
        self.commits: set[bytes] = set()
        self.live_packs: set[str] = set()

    def following(self, journal: Journal) -> Self:
        """This index brought up to date, or a new one if the journal has been reset."""
        epoch = journal._epoch if journal.is_marked else os.pread(journal._fd, 8, START)
        index = self if epoch == self._epoch else type(self)(epoch)
        index.seed, offset = journal.seed, index._read_to
        # A record past the mark may yet be revoked. Until it is marked, it is found in its live pack.
        while (offset < journal._end or not journal.is_marked) and (frame := journal._read_frame(offset, epoch)):
            # Threads may race here: they add the same things.
            index._add(_decode_move(frame[1]), offset + _FRAME.size, frame[1])
            index._read_to = offset = offset + _FRAME.size + len(frame[1])
        return index

    def note(self, journal: Journal, records: Sequence[Record]) -> None:
        """Take in the records that the writer has just published, without reading them back."""
        for record in records:
            self._add(record, 0, b"")
        self._epoch, self._read_to = journal._epoch, journal._end

    def _add(self, record: Record, offset: int, body: bytes) -> None:
        self.by_ref[record.ref] = record.new
        self.commits.add(record.new)
        if record.live_pack:
            self.live_packs.add(record.live_pack)


class Contents(Tips):
    """For a reader: also where each object lies."""

    def __init__(self, epoch: bytes = _NO_EPOCH) -> None:
        super().__init__(epoch)
        self._places: dict[bytes, _Place] = {}
        self._without_pack: set[int] = set()

    @property
    def pack_version(self) -> tuple[bytes, int]:
        """Changes at each checkpoint, and with each commit that may have written a durable pack of its own."""
        return self._epoch, len(self._without_pack)

    def _add(self, record: Record, offset: int, body: bytes) -> None:
        super()._add(record, offset, body)
        if record.live_pack:
            for id, type, _, start, end in _locate_objects(body):
                self._places[id] = _Place(offset + start, end - start, type, record.live_pack)
        else:
            self._without_pack.add(offset)

    def __contains__(self, id: bytes) -> bool:
        return id in self._places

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
        tuple.__new__(GitObject, (id, type, body[start:end], family.decode()))
        for id, type, family, start, end in _locate_objects(body)
    ]
    return Record(*_decode_move(body)[:5], objects)


def _decode_move(body: bytes) -> Record:
    old, packed, new, pack, length = _MOVE.unpack_from(body)
    ref = os.fsdecode(body[_MOVE.size : _MOVE.size + length])
    name = None if pack == _NO_ID else f"pack-{pack.hex()}"
    return Record(ref, None if old == _NO_ID else old, None if packed == _NO_ID else packed, new, name, ())


def _locate_objects(body: bytes) -> Iterator[tuple[bytes, int, bytes, int, int]]:
    """Each object's id, type and family, and where its data starts and ends."""
    end = _MOVE.size + _MOVE.unpack_from(body)[-1]
    while end < len(body):
        id, type, family_length, length = _OBJECT.unpack_from(body, end)
        start = end + _OBJECT.size + family_length
        end = start + length
        yield id, type, body[start - family_length : start], start, end
