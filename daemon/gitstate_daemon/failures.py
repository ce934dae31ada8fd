"""Every failure as the one error body, with its HTTP status."""

from __future__ import annotations

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gitstate._client.wire import error_document
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._values.paths import brief
from gitstate._values.tagged import dumps
from gitstate_daemon.worker import unexpected

_CODES = {
    400: "invalid_argument ambiguous_revision",
    403: "access_denied",
    404: "run_not_found revision_not_found path_not_found call_not_found",
    409: "run_exists branch_exists stale_snapshot merge_conflict stale_read run_busy unsupported_format "
    "run_cancelled question_closed",
    422: "invalid_state policy_violation",
    503: "daemon_unavailable",
    507: "storage_error",
}
_STATUSES = {code: status for status, codes in _CODES.items() for code in codes.split()}
_SEE_DOCUMENT = "/openapi.json describes every route."


class Refusal(Exception):
    """An error whose status is not the usual one for its code."""

    def __init__(self, status: int, error: GitStateError, headers: Mapping[str, str] | None = None) -> None:
        self.response = error_response(error, status, headers)


def error_response(
    error: GitStateError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    headers = {"cache-control": "no-store", **(headers or {})}
    return Response(dumps(error_document(error)), status or _STATUSES.get(error.code, 500), headers, "application/json")


def handle_failures(app: FastAPI) -> None:
    for kind in (GitStateError, Refusal, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _respond)
    app.add_middleware(_QuietBugs)


async def _respond(request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return error.response
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), GitStateError):
            return error_response(cause)
        field = ".".join(map(str, first["loc"]))
        message = f"The request is not valid at {brief(field)}: {first['msg']}."
        return error_response(InvalidArgument(message, _SEE_DOCUMENT, field=field))
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {brief(request.scope['path'], 200)}."
        hint = f"{_SEE_DOCUMENT} In a name, write '/' as %2F."
        return error_response(InvalidArgument(message, hint), error.status_code, error.headers)
    assert isinstance(error, GitStateError)
    return error_response(error)


class _QuietBugs:
    """Answers for a bug before the server can log its message, which may quote a state."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def noting(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except Exception as error:
            response = error_response(unexpected(error))
            if scope["type"] == "http" and not started:
                await response(scope, receive, send)
