"""The request and the response that an HTTP client's exception carries, as data and back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from gitstate._recording.http.wire import short_body

_LIBRARIES = ("httpx", "httpx2", "requests")
_HEADERS = ("content-type", "retry-after", "retry-after-ms")
_NO_URL = "http://recorded.invalid/"


def describe_http(error: BaseException, message: str, clean: Callable[[str], str]) -> dict[str, Any]:
    """By attribute. A URL is kept only if the error's `message` shows it anyway."""
    found = {}
    for name, value in vars(error).items():
        library, kind = type(value).__module__.partition(".")[0], type(value).__name__
        if library not in _LIBRARIES or kind not in ("Request", "PreparedRequest", "Response"):
            continue
        request = vars(value).get("_request", vars(value).get("request")) if kind == "Response" else value
        url = clean(str(getattr(request, "url", "")))
        part = {"library": library, "method": str(getattr(request, "method", "GET"))}
        part |= {"url": url} if url and url in message else {}
        found[name] = {**part, **_response(value, clean)} if kind == "Response" else part
    return found


def _response(response: Any, clean: Callable[[str], str]) -> dict[str, Any]:
    is_read = isinstance(vars(response).get("_content"), bytes)  # asking for any other's text would read the network
    return {
        "status": int(response.status_code or 0),
        "reason": clean(str(getattr(response, "reason_phrase", None) or getattr(response, "reason", None) or "")),
        "headers": {name: clean(response.headers[name]) for name in _HEADERS if name in response.headers},
        "body": short_body(clean(response.text)) if is_read else "",
    }


def rebuild_http(parts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The attributes again, of the libraries that are loaded."""
    return {
        name: (_for_requests if part["library"] == "requests" else _for_httpx)(library, part)
        for name, part in parts.items()
        if part["library"] in _LIBRARIES and (library := sys.modules.get(part["library"]))
    }


def _for_httpx(httpx: Any, part: Mapping[str, Any]) -> Any:
    request = httpx.Request(part["method"], part.get("url", _NO_URL))
    if "status" not in part:
        return request
    more = {"headers": part["headers"], "extensions": {"reason_phrase": part["reason"].encode()}}
    response = httpx.Response(part["status"], content=part["body"].encode(), request=request, **more)
    response.encoding = "utf-8"
    return response


def _for_requests(requests: Any, part: Mapping[str, Any]) -> Any:
    request = requests.PreparedRequest()
    request.method, request.url = part["method"], part.get("url", _NO_URL)
    if "status" not in part:
        return request
    response = requests.Response()
    response.headers.update(part["headers"])
    vars(response).update(status_code=part["status"], reason=part["reason"], request=request, url=request.url)
    vars(response).update(_content=part["body"].encode(), _content_consumed=True, encoding="utf-8")
    return response
