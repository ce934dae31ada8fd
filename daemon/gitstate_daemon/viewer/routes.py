"""The viewer's routes. They are private: outside /v1, and not in the OpenAPI document."""

from __future__ import annotations

import json

from fastapi import APIRouter, Response
from pydantic import ValidationError, validate_call

from gitstate._errors import InvalidArgument
from gitstate._store.store import Store
from gitstate._values.paths import brief
from gitstate_daemon.routing import json_response
from gitstate_daemon.viewer.page import live_page, live_policy
from gitstate_daemon.viewer.questions import Questions

PUBLIC = ("/",)


def make_router(store: Store) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    questions = Questions(store)
    answerers = {name: validate_call(getattr(questions, name)) for name in vars(Questions) if name[0] != "_"}
    headers = {
        "content-security-policy": live_policy() + "; frame-ancestors 'none'",
        "x-content-type-options": "nosniff",
        "cache-control": "no-store",
    }

    @router.get("/")
    async def page() -> Response:
        return Response(live_page(), headers=headers, media_type="text/html")

    @router.get("/viewer/{question}")
    def answer(question: str, of: str = "{}") -> Response:
        """The arguments come as one JSON object, which can spell any key or name."""
        try:
            arguments = json.loads(of)
        except (ValueError, RecursionError):
            arguments = None
        if question not in answerers or type(arguments) is not dict:
            raise _unknown(question)
        try:
            return json_response(json.dumps(answerers[question](**arguments)).encode())
        except ValidationError:
            raise _unknown(question) from None

    return router


def _unknown(question: str) -> InvalidArgument:
    return InvalidArgument(f"The viewer cannot answer {brief(question)} as it was asked.", "Reload the page.")
