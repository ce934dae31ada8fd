"""Telling later processes that a file has been synced, so that opening a run to add one step need not sync it again."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

_MILLISECOND, _SECOND = 10**6, 10**9
_MOST_AHEAD = 10 * _SECOND


@contextmanager
def noting_synced(paths: Iterable[str], after: Mapping[str, int] | None = None) -> Iterator[None]:
    """The block syncs these files and their names. Leave a sign of that, so that no later process does it again.

    The sign is the part of a file's time below a millisecond. It is made from the path and the inode, and must be as
    old as the inode's last change, so it does not hold for a copy or for a file that was written again.

    `after` gives times that a file's new one must pass by a whole second: rsync skips a file whose size and second
    are those of its copy, and a ref never changes size.
    """
    signs = {}
    for path in paths:
        with suppress(OSError):
            signs[path] = _sign(path, os.stat(path))
    yield
    for path, sign in signs.items():
        with suppress(OSError):
            now = time.time_ns()
            next_second = ((after or {}).get(path, 0) // _SECOND + 1) * _SECOND
            time_ns = max(now, min(next_second, now + _MOST_AHEAD)) // _MILLISECOND * _MILLISECOND + sign
            os.utime(path, ns=(time_ns, time_ns))


def is_noted_synced(path: str) -> bool:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    is_untouched = -_MOST_AHEAD - _SECOND < status.st_ctime_ns - status.st_mtime_ns < 20 * _MILLISECOND
    return is_untouched and status.st_mtime_ns % _MILLISECOND == _sign(path, status)


def _sign(path: str, status: os.stat_result) -> int:
    """Never 0, which is all that a file system with coarse times would keep."""
    return 1 + zlib.crc32(b"%d %s" % (status.st_ino, os.fsencode(path))) % (_MILLISECOND - 1)
