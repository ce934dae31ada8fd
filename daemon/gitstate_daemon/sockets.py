"""The daemon's ways in: a Unix socket for its owner, and a loopback port with a token."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

from gitstate._client.address import DAEMON_FOLDER, private_folder, socket_address
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._storage import locks
from gitstate._storage.disk import explained
from gitstate._store.store import Store

LOOPBACK = "127.0.0.1"

_BACKLOG = 1024
_TOKEN = re.compile(rb"[\w-]{43}")


def daemon_folder(store: Store) -> Path:
    with explained("write to", str(store.path)):
        folder = private_folder(store.path / DAEMON_FOLDER)
        (folder / ".gitignore").write_text("*\n")  # a store in a folder with other content has none of its own
    return folder


@contextlib.contextmanager
def unix_socket(path: Path) -> Iterator[socket.socket]:
    """Listen at `path`, in place of a dead daemon's socket but never a live one's, and remove it at the end."""
    address, path = socket_address(path), path.absolute()
    with contextlib.ExitStack() as undo:
        try:
            # Without the lock, two daemons that start together could both take the socket for a dead one.
            if (claim := locks.take_claim(f"{path}.lock")) is None:
                raise _taken(path)
            undo.callback(locks.release_claim, claim)
            _clear_dead(path, address)
            listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(address)
            undo.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)  # nobody can connect before listen()
            listener.listen(_BACKLOG)
        except OSError as error:
            raise InvalidArgument(
                f"The daemon cannot listen at {path}: {error.strerror}.", "Give --socket a path in a folder of yours."
            ) from None
        yield listener


def _clear_dead(path: Path, address: str) -> None:
    try:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise InvalidArgument(f"{path} exists and is not a socket.", "Give --socket another path.")
    except FileNotFoundError:
        return None
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(address)
        except ConnectionRefusedError:
            return path.unlink()
        except (TimeoutError, BlockingIOError):  # alive, and busy
            pass
    raise _taken(path)


def _taken(path: Path) -> GitStateError:
    return GitStateError(f"A daemon is already running at {path}.", "Use it, or stop it first.", socket=str(path))


def loopback_port(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=_BACKLOG)
    except OSError as error:
        raise InvalidArgument(
            f"The daemon cannot listen on port {port}: {os.strerror(error.errno or 0)}.",
            "Choose another, or 0 for any free one.",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def new_token() -> str:
    return secrets.token_urlsafe(32)


def kept_token(path: Path) -> str:
    """The token outlives a restart, so that clients can reconnect; but not once others could have read it."""
    with explained("write to", str(path)):
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            is_private = stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077
            if is_private and _TOKEN.fullmatch(kept := path.read_bytes().strip()):
                return kept.decode()
            path.unlink()
        token = new_token()
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(token)
        return token
