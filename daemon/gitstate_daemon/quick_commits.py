"""A short way in for the commonest request, on which the framework's routing and checks took half of the time."""

from __future__ import annotations

import re

from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gitstate._client.wire import RUN_HEADER
from gitstate._errors import GitStateError
from gitstate._values.documents import read_json
from gitstate_daemon import operations, requests
from gitstate_daemon.failures import error_response
from gitstate_daemon.routing import LARGEST_PARSED_AT_ONCE, json_response, unescaped
from gitstate_daemon.service import Service
from gitstate_daemon.worker import unexpected
from gitstate_daemon.workers import expected_uuid

_ROUTE = re.compile(r"/v1/runs/([^/]+)/commit")
_RUN_HEADER = RUN_HEADER.lower().encode()


class QuickCommits:
    """Wraps the app, inside the guard. It takes only a small, valid commit that arrives in one piece.

    Any other request goes on to the app as it came, so that every refusal is worded in one place.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (route := _ROUTE.fullmatch(scope["path"])):
            return await self._app(scope, receive, send)
        headers = dict(reversed(scope["headers"]))
        if not 0 < int(headers.get(b"content-length", 0)) <= LARGEST_PARSED_AT_ONCE:
            return await self._app(scope, receive, send)
        message = await receive()
        try:
            whole = b"" if message.get("more_body") else message.get("body", b"")
            run, body = unescaped(route[1]), requests.Commit.model_validate(read_json(whole, "The request's body"))
        except (GitStateError, ValidationError):
            return await self._app(scope, _starting_with(message, receive), send)
        expected_uuid.set(headers.get(_RUN_HEADER, b"").decode("latin-1"))
        try:
            response = json_response(await self._service.write(operations.commit, run, body.fields()))
        except Exception as error:
            response = error_response(error if isinstance(error, GitStateError) else unexpected(error))
        return await response(scope, receive, send)


def _starting_with(first: Message, receive: Receive) -> Receive:
    unread = [first]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
