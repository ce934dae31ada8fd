"""Where a store's daemon listens, and where it keeps its token."""

from __future__ import annotations

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from gitstate._errors import AccessDenied, InvalidArgument

DAEMON_FOLDER = ".daemon"
_LONGEST_SOCKET_PATH = 103  # macOS's limit; Linux allows four bytes more


def default_socket(store: Path) -> Path:
    """Inside the store; or, if that path is too long for a socket, in a folder of this user's under /tmp."""
    inside = store.resolve() / DAEMON_FOLDER / "socket"
    if _fits(inside):
        return inside
    # Not $TMPDIR, which may be long as well, and may differ between a daemon and its clients.
    folder = private_folder(Path(f"/tmp/gitstate-{os.getuid()}"))
    return folder / f"{hashlib.sha256(os.fsencode(inside)).hexdigest()[:24]}.sock"


def socket_address(path: Path) -> str:
    """A spelling of `path` that is short enough to bind or connect to."""
    for spelling in (os.path.abspath, os.path.relpath):
        if _fits(address := spelling(path)):
            return address
    raise InvalidArgument(
        f"The socket path {path} is longer than the {_LONGEST_SOCKET_PATH} bytes that a socket's may be.",
        "Give a shorter one, or none: the default always fits.",
    )


def private_folder(path: Path) -> Path:
    with suppress(FileExistsError):
        path.mkdir(mode=0o700)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise AccessDenied(f"{path} is not a folder of this user's.", "Remove it, or choose a socket with --socket.")
    if status.st_mode & 0o077:
        path.chmod(0o700)
    return path


def _fits(path: str | Path) -> bool:
    return len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH
