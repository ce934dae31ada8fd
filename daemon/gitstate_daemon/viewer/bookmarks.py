"""What keeps a bookmark working: for one user and one store, the viewer comes back at the same port and token."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from gitstate._client.address import private_folder
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._store.store import Store
from gitstate_daemon import sockets
from gitstate_daemon.server import Daemon

# Below the ports that systems hand out to outgoing connections.
_FIRST_PORT, _PORTS, _PORTS_TRIED = 20_000, 12_000, 10


def _digest(store: Store) -> str:
    return hashlib.sha256(b"%d %s" % (os.geteuid(), os.fsencode(store.path.resolve()))).hexdigest()[:32]


def token_for(store: Store, *, renew: bool) -> str:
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
