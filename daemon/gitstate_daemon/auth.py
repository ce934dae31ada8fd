"""Who may speak to the daemon. The Unix socket is its owner's by file mode; TCP needs the token."""

from __future__ import annotations

import hmac
import re
from collections.abc import Callable, Collection
from typing import TypeAlias

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gitstate._errors import AccessDenied
from gitstate_daemon.failures import Refusal

# Any port, so that a forwarded one works. It is the name that a DNS rebinding attack cannot forge.
_LOOPBACK = re.compile(r"(?ai)(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")


Admits: TypeAlias = Callable[[str, Scope], bool]
"""Whether to let in a request that gave some other token than the daemon's."""


class Guard:
    """Wraps the app. `public` paths need no token: they are for pages that hold no data."""

    def __init__(
        self, app: ASGIApp, token: str | None, public: Collection[str] = (), admits: Admits | None = None
    ) -> None:
        self._app = app
        self._admits = admits
        self._token = token
        self._public = frozenset(public)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                self._check(scope)
            except Refusal as refusal:
                return await refusal.response(scope, receive, send)
            if scope["path"].startswith("/v1/"):
                # A name may hold a slash, so routes are matched before it is decoded.
                scope["path"] = scope["raw_path"].decode("latin-1")
        return await self._app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        headers, server = Headers(scope=scope), scope.get("server")
        on_socket = server is not None and server[1] is None
        if on_socket and "origin" not in headers:  # a page can reach the socket only through somebody's proxy
            return
        hosts = headers.getlist("host")
        if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0]):
            raise Refusal(403, AccessDenied("The request's Host is not this machine.", "Use 127.0.0.1 or localhost."))
        if any(origin.lower() != f"http://{hosts[0].lower()}" for origin in headers.getlist("origin")):
            raise Refusal(403, AccessDenied("The request comes from another site's page.", "Send it from a program."))
        if scope["path"] not in self._public and not self._has_token(headers.get("authorization", ""), scope):
            error = AccessDenied(
                "The request has no token, or the wrong one.",
                "Send 'Authorization: Bearer TOKEN', with the text of the file that `gitstate serve` named.",
            )
            raise Refusal(401, error, {"www-authenticate": "Bearer"})

    def _has_token(self, authorization: str, scope: Scope) -> bool:
        scheme, _, given = authorization.partition(" ")
        if self._token is None or scheme.lower() != "bearer":
            return False
        is_current = hmac.compare_digest(given.strip().encode(), self._token.encode())
        return is_current or bool(self._admits and self._admits(given.strip(), scope))
