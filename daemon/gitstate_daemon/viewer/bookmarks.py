"""What keeps a bookmark working: for one user and one store, the viewer comes back at the same port.

While it is stopped, another user can listen there and be sent a page's token. So each start has a token of its own, and
that of an earlier start counts only on a connection that this same user made.
"""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import os
import socket
import sys
from pathlib import Path

from starlette.types import Scope

from gitstate._client.address import private_folder
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._store.store import Store
from gitstate_daemon import sockets
from gitstate_daemon.server import Daemon

# Below the ports that systems hand out to outgoing connections.
_FIRST_PORT, _PORTS, _PORTS_TRIED = 20_000, 12_000, 10
_CONNECTIONS, _ESTABLISHED = "/proc/net/tcp", "01"


def _digest(store: Store) -> str:
    return hashlib.sha256(b"%d %s" % (os.geteuid(), os.fsencode(store.path.resolve()))).hexdigest()[:32]


class Tokens:
    """Every token of one store begins with the same secret, by which an earlier one is known."""

    def __init__(self, store: Store, *, renew: bool) -> None:
        self._kept = _kept_secret(store, renew=renew)
        self.current = self._kept + sockets.new_token()

    def admits_earlier(self, token: str, scope: Scope) -> bool:
        is_earlier = hmac.compare_digest(token[: len(self._kept)].encode(), self._kept.encode())
        return is_earlier and bool(scope.get("client")) and _owner(scope["client"], scope["server"]) == os.geteuid()


def _owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """The user whose socket is a connection's other end. Only Linux says."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}" for host, port in (client, server)
    ]
    with contextlib.suppress(OSError), open(_CONNECTIONS) as table:
        return next((int(row[7]) for row in map(str.split, table) if row[1:4] == [*ends, _ESTABLISHED]), None)
    return None


def _kept_secret(store: Store, *, renew: bool) -> str:
    """It is kept with the user, since the store may be read-only, shared or not there yet."""
    with contextlib.suppress(OSError, GitStateError):  # with nowhere to keep one, each start has its own
        state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "gitstate")
        state.mkdir(parents=True, exist_ok=True)
        file = private_folder(state / "viewer") / _digest(store)
        if renew:
            file.unlink(missing_ok=True)
        return sockets.kept_token(file)
    return sockets.new_token()


def open_usual_port(daemon: Daemon, store: Store, token: str) -> str:
    """The store's own port, else the next that is free. Gives the URL."""
    first = _FIRST_PORT + int(_digest(store), 16) % _PORTS
    for port in range(first, first + _PORTS_TRIED):
        with contextlib.suppress(InvalidArgument):
            return daemon.open_port(port, token)
    return daemon.open_port(0, token)
