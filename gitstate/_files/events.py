"""Change events from Linux's inotify.

The kernel queues an event before the call that caused it returns, so reading the queue misses nothing that has
happened. A library that reads it on a thread of its own, as watchfiles does, cannot promise that.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_UNMOUNT, _OVERFLOW, _ONLY_FOLDER, _DONT_FOLLOW, _SKIP_UNLINKED = 0x2000, 0x4000, 0x1000000, 0x2000000, 0x4000000
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_HEADER = struct.Struct("iIII")

# ext2 to 4, XFS, Btrfs, tmpfs, overlay, ZFS and F2FS. On a network or FUSE mount, changes can come with no event.
_LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010}


class Events:
    """Raises OSError wherever events cannot be relied on. The caller then looks at every file."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("no inotify")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._local_devices: set[int] = set()

    def watch(self, folder: str, device: int) -> int:
        """The number by which events name this folder. A folder that is watched already keeps its number."""
        path = os.fsencode(folder)
        if device not in self._local_devices:
            facts = (ctypes.c_ulong * 32)()
            self._checked(self._libc.statfs(path, facts))
            if facts[0] & 0xFFFFFFFF not in _LOCAL_FILE_SYSTEMS:
                raise OSError("not a local file system")
            self._local_devices.add(device)
        mask = _CHANGES | _ONLY_FOLDER | _DONT_FOLLOW | _SKIP_UNLINKED
        return self._checked(self._libc.inotify_add_watch(self._fd, path, mask))

    def take(self) -> set[tuple[int, str]] | None:
        """The names that have changed since the last call, each with its folder's number. None if some were lost."""
        changed: set[tuple[int, str]] = set()
        is_whole = True
        while data := self._read():
            offset = 0
            while offset < len(data):
                number, mask, _, size = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + size
                is_whole = is_whole and not mask & (_OVERFLOW | _UNMOUNT)
                if name := data[offset - size : offset].rstrip(b"\0"):
                    changed.add((number, os.fsdecode(name)))
        return changed if is_whole else None

    def close(self) -> None:
        os.close(self._fd)

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return b""

    @staticmethod
    def _checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
