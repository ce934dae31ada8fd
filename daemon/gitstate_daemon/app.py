"""The HTTP API as one FastAPI application."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI

from gitstate_daemon import events, files, queries, reads, recordings, writes
from gitstate_daemon.failures import handle_failures
from gitstate_daemon.service import Service

_DESCRIPTION = """\
Agents in any language share one gitstate store.

Bodies are tagged JSON: `{"$bytes": BASE64}`, `{"$float": "nan" | "inf" | "-inf"}`, `{"$int": HEX}`,
`{"$str": BASE64}` and `{"$object": [[KEY, VALUE]]}` stand for the values that plain JSON lacks.

Over TCP, every request needs `Authorization: Bearer TOKEN`.
"""


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The guard stands outside the app, so its token is declared here. The socket needs none."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document


def make_app(service: Service, *, api: bool = True) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        if api:
            service.workers.keep_one_ready()
        yield
        await app.state.recordings.close_all()
        await service.workers.close()

    app = _App(
        title="gitstate",
        version=importlib.metadata.version("gitstate-store"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        openapi_url="/openapi.json" if api else None,
        docs_url=None,  # those pages load scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    app.state.recordings = recordings.Recordings(service.store)
    handle_failures(app)
    for module in (writes, reads, files, queries, events, recordings) if api else ():
        app.include_router(module.router)
    return app
