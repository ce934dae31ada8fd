"""The private folder that holds one scratch copy."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import tempfile

from gitstate._storage.collection import is_stale
from gitstate._storage.disk import explained
from gitstate._storage.locks import FileLock

_PREFIX = "gitstate-scratch-"
_SECONDS_TO_LOCK = 60


class Area:
    """Its path needs no quoting. It is locked while in use; one that a killed process left goes with the next."""

    def __init__(self) -> None:
        base = os.path.realpath(tempfile.gettempdir())
        base = base if re.fullmatch(r"[\w./-]+", base, re.ASCII) else os.path.realpath("/tmp")
        for path in glob.glob(f"{base}/{_PREFIX}*"):
            with contextlib.suppress(OSError), FileLock(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as left:
                is_ours = os.lstat(path).st_uid == os.getuid()
                if is_ours and is_stale(path, _SECONDS_TO_LOCK) and left.acquire(wait=False):
                    _remove(path)
        with explained("write to", base):
            self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=base)
            self._lock = FileLock(self.path)
            self._lock.acquire()

    def lay_out(self, folder: str, names: list[str]) -> None:
        """Make the folder, and links to it for its other names. It is still empty, so no link can lead outside."""
        area = self.path
        os.makedirs(area + folder, exist_ok=True)
        for name in names:
            if not os.path.realpath(area + name).startswith(f"{area}{folder}/"):
                with contextlib.suppress(OSError):
                    os.makedirs(os.path.dirname(area + name), exist_ok=True)
                    os.symlink(area + folder, area + name)
        with contextlib.suppress(OSError):
            os.symlink(area + os.path.expanduser("~"), f"{area}/~")

    def remove(self) -> None:
        _remove(self.path)
        self._lock.close()


def _remove(area: str) -> None:
    """Links are removed, never followed."""
    shutil.rmtree(area, ignore_errors=True)
    for folder, folders, _ in os.walk(area):  # some tools leave folders that may not be written to
        for path in (f"{folder}/{name}" for name in folders if not os.path.islink(f"{folder}/{name}")):
            with contextlib.suppress(OSError):
                os.chmod(path, 0o700)
    shutil.rmtree(area, ignore_errors=True)
