"""Watches the HTTP libraries for model requests: to notice one that passes the proxy by, and to name its parent.

No request is recorded here. A library that is not watched costs a notice, never a call.
"""

from __future__ import annotations

import functools
import re
from urllib.parse import urlsplit

from . import recorder
from .patching import patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODEL_PATH = (
    r"(/completions|/(v1|openai)/(responses|embeddings)|/v1/messages|/api/(chat|generate)"
    r"|:(streamG|g)enerateContent|:(streamR|r)awPredict|/model/.+/(converse|invoke)[a-z-]*)/?$"
)


def inspect_request(method: Any, url: str) -> dict[str, str]:
    """The headers to add to a request. It raises `Stopped` for a model request that the recorder forbids."""
    if str(method).upper() != "POST" or not recorder.address():
        return {}
    try:
        target, proxy = urlsplit(url), urlsplit(recorder.address())
    except ValueError:  # the library will say what is wrong with it
        return {}
    call = recorder.running_call()
    if target.netloc == proxy.netloc:
        return {"Gitstate-Parent": str(call.id)} if call is not None and call.id is not None else {}
    # A covered tool's own requests are part of the tool, and its record answers for them.
    if call is None and re.search(_MODEL_PATH, target.path):
        reply = recorder.report(bypass=f"{target.scheme}://{target.netloc.rpartition('@')[2]}{target.path}")
        if reply.get("action") == "stop":
            raise recorder.Stopped(str(reply.get("message", "")))
    return {}


def watch_httpx(httpx: Any) -> None:
    def wrap(send: Any) -> Any:
        @functools.wraps(send)
        def watched(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            request.headers.update(inspect_request(request.method, str(request.url)))
            return send(self, request, *args, **kwargs)

        return watched

    def wrap_async(send: Any) -> Any:
        inspected = wrap(send)

        @functools.wraps(send)
        async def watched(*args: Any, **kwargs: Any) -> Any:
            return await inspected(*args, **kwargs)

        return watched

    patch(httpx.Client, "send", wrap)
    patch(httpx.AsyncClient, "send", wrap_async)


def watch_aiohttp(client: Any) -> None:
    def wrap(request: Any) -> Any:
        @functools.wraps(request)
        async def watched(self: Any, method: Any, str_or_url: Any, *args: Any, **kwargs: Any) -> Any:
            url = str(str_or_url)
            if "://" not in url:
                url = f"{str(getattr(self, '_base_url', '')).rstrip('/')}/{url.lstrip('/')}"
            added = inspect_request(method, url)
            if added:
                given = kwargs.get("headers") or ()
                kwargs["headers"] = [*(given.items() if hasattr(given, "items") else given), *added.items()]
            return await request(self, method, str_or_url, *args, **kwargs)

        return watched

    patch(client.ClientSession, "_request", wrap)


def watch_http_client(client: Any) -> None:
    """This sees urllib, requests and botocore."""

    def wrap(putrequest: Any) -> Any:
        @functools.wraps(putrequest)
        def watched(self: Any, method: Any, url: Any, *args: Any, **kwargs: Any) -> None:
            host = getattr(self, "_tunnel_host", None) or self.host
            port = getattr(self, "_tunnel_port", None) or self.port
            origin = f"{'https' if self.default_port == 443 else 'http'}://{f'[{host}]' if ':' in host else host}"
            origin += "" if port == self.default_port else f":{port}"
            added = inspect_request(method, origin + url if str(url).startswith("/") else str(url))
            putrequest(self, method, url, *args, **kwargs)
            for name, value in added.items():
                self.putheader(name, value)

        return watched

    patch(client.HTTPConnection, "putrequest", wrap)
