"""Starting and stopping a daemon."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Self

import uvicorn

from gitstate._store.store import Store
from gitstate_daemon import sockets
from gitstate_daemon.app import make_app
from gitstate_daemon.auth import Admits, Guard
from gitstate_daemon.quick_commits import QuickCommits
from gitstate_daemon.service import Service

_SECONDS_TO_FINISH = 3
_SECONDS_KEPT_ALIVE = 75


class Daemon:
    """Open its sockets, add any further routes to `app`, then `run` it. Leaving the block closes the sockets."""

    def __init__(self, store: Store, *, api: bool = True) -> None:
        """Without `api` it has only the routes that are added, so its token gives no way to write."""
        self._service = Service(store.path)
        self._sockets: list[socket.socket] = []
        self._token: str | None = None
        self._closing = contextlib.ExitStack()
        self._server: _Server | None = None
        self._has_api = api
        self.app = make_app(self._service, api=api)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    def open_socket(self, path: Path) -> None:
        self._sockets.append(self._closing.enter_context(sockets.unix_socket(path)))

    def open_port(self, port: int, token: str) -> str:
        """Listen on loopback TCP, and give the URL. Port 0 is any free one."""
        listener = self._closing.enter_context(sockets.loopback_port(port))
        self._sockets.append(listener)
        self._token = token
        return f"http://{sockets.LOOPBACK}:{listener.getsockname()[1]}"

    def run(self, on_ready: Callable[[], None], *, public: Collection[str] = (), admits: Admits | None = None) -> None:
        """Serve until `stop`, or on the main thread until a signal to end. `public` paths need no token."""
        config = uvicorn.Config(
            Guard(QuickCommits(self.app, self._service) if self._has_api else self.app, self._token, public, admits),
            http="httptools",
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,  # a URL holds names and paths from the state
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_SECONDS_KEPT_ALIVE,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        self._server = _Server(config, self._service, on_ready)
        self._server.run(self._sockets)

    def stop(self) -> None:
        """Ask a running daemon to end, from any thread."""
        if self._server:
            self._server.should_exit = True


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._service = service
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.end_streams()
        # A listener that has stopped reading would hold the daemon until its task is cancelled, with a traceback.
        hang_up = asyncio.get_running_loop().call_later(_SECONDS_TO_FINISH - 1, self._hang_up)
        await super().shutdown(sockets)
        hang_up.cancel()

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn's own, this does not raise the signal again afterwards: the socket is still to be removed."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as nohup leaves it
            numbers.append(signal.SIGHUP)
        with contextlib.ExitStack() as undo:
            for number in numbers if threading.current_thread() is threading.main_thread() else ():
                undo.callback(signal.signal, number, signal.signal(number, self.handle_exit))
            yield
