"""What a request's URL says: its protocol, its call's name, and the part that can change the answer."""

from __future__ import annotations

import hashlib
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from gitstate._recording.protocols import anthropic, gemini, openai_chat, openai_responses
from gitstate._recording.protocols.credentials import is_credential_parameter
from gitstate._values.plain import utf8

CHAT = "llm"
"""The name of a call to a chat endpoint, in any protocol."""
OTHER = "http"
"""The protocol of a request to any other endpoint."""
URL_KEY, BODY_KEY = "request_url", "request_body"
DEFAULT_URL_KEY = "default_url"
"""The address of a server that the environment named. A replay, which may have none set, disregards it."""

_API_VERSION = re.compile(r".*/v\d+[a-z0-9]*/")
_GEMINI = re.compile(r"/([^/]+):(streamG|g)enerateContent$")
_CLAUDE_ON_VERTEX = re.compile(r"/anthropic/models/([^/]+):(streamR|r)awPredict$")
_DEPLOYMENT = re.compile(r"(?<=/)(?:deployments|engines|(?:serving-)?endpoints|models?|tunedModels)/([^/:]+).*")
_BOT_TOKEN = re.compile(r"\w+:[\w-]{30,}")
_MODEL_ENDPOINTS = frozenset(
    [
        "completions",
        "messages",
        "responses",
        "embeddings",
        "moderations",
        "rerank",
        "models",
        "files",
        "batches",
        "count_tokens",
        "speech",
        "transcriptions",
        "translations",
        "generations",
        "edits",
    ]
)
_READABLE_PARAMETERS = frozenset({"alt", "api-version", "beta", "model", "order", "stream"})
_LONGEST_READABLE = 15


class Endpoint(NamedTuple):
    name: str
    """The name of its calls."""
    protocol: str
    address: str
    """The deployment's or model's part of the path, and the query. It holds no host, base URL or credential."""
    model: str | None
    """The model or deployment, if the path names one."""

    @property
    def streams_array(self) -> bool:
        return streams_array(self.address)

    def recorded(self, body: Any) -> Any:
        """The request as it is recorded and matched: the body, with the address if there is one."""
        if not self.address:
            return body
        fields = body if isinstance(body, dict) and URL_KEY not in body else {BODY_KEY: body} if body else {}
        return {URL_KEY: self.address, **fields}


def read_endpoint(method: str, url: str) -> Endpoint:
    """`url` may be a path alone."""
    parts = urlsplit(url)
    path, name = parts.path.rstrip("/"), path_name(method, url)
    protocol = _protocol(path, name) if method == "POST" else OTHER
    name = name if protocol == OTHER else CHAT
    deployment = _DEPLOYMENT.search(path)
    named = _GEMINI.search(path) or _CLAUDE_ON_VERTEX.search(path) or deployment
    if deployment:
        place = "" if deployment[0] in name else unquote(deployment[0])
    elif protocol == gemini.NAME or not (_API_VERSION.match(path) or path.rpartition("/")[2] in _MODEL_ENDPOINTS):
        place = _resource(path) if protocol == gemini.NAME or path.count("/") > 1 else ""
    else:
        place = ""
    query = _query(parts.query)
    model = unquote(named[1]) if named and method == "POST" else None
    return Endpoint(name, protocol, f"{place}?{query}" if query else place, model)


def path_name(method: str, url: str) -> str:
    """The endpoint without the base URL, which may differ at replay and may hold a secret."""
    path = urlsplit(url).path.rstrip("/")
    version = _API_VERSION.match(path)
    endpoint = path[version.end() :] if version else path.rpartition("/")[2]
    if method == "POST" and (endpoint in ("messages", "responses") or path.endswith("/chat/completions")):
        return CHAT
    return (endpoint if method == "POST" and endpoint else f"{method} {endpoint}".strip())[-200:]


def streams_array(address: str) -> bool:
    """Gemini streams one JSON array unless it is asked for server-sent events."""
    return ":streamGenerateContent" in address and "alt=sse" not in address


def _protocol(path: str, name: str) -> str:
    if name == CHAT:
        return {"messages": anthropic.NAME, "responses": openai_responses.NAME}.get(
            path.rpartition("/")[2], openai_chat.NAME
        )
    if _CLAUDE_ON_VERTEX.search(path) and "count-tokens" not in path:
        return anthropic.NAME
    return gemini.NAME if _GEMINI.search(path) else OTHER


def _resource(path: str) -> str:
    """With no version in it, nothing shows where the base URL ends. So all but the last segment is a digest."""
    parent, _, last = path.rpartition("/")
    return f"{_digest(_BOT_TOKEN.sub('', parent))}/{last}"


def _query(query: str) -> str:
    """Any value may be a secret under a name that nobody could know, so most are kept only as digests."""
    kept = []
    for name, value in sorted(parse_qsl(query, keep_blank_values=True), key=lambda pair: pair[0]):
        if not is_credential_parameter(name):
            readable = name in _READABLE_PARAMETERS or value in ("", "true", "false") or re.fullmatch(r"\d{1,4}", value)
            label = name if value or len(name) <= _LONGEST_READABLE else _digest(name)
            kept.append(f"{label}={value if readable else _digest(value)}")
    return "&".join(kept)


def _digest(text: str) -> str:
    return "~" + hashlib.sha256(utf8(text)).hexdigest()[:12]


def with_model(url: str, body: Any, model: str) -> tuple[str, Any]:
    """The same request to another model, which is named in the body or else in the path."""
    if isinstance(body, dict) and "model" in body:
        return url, {**body, "model": model}
    parts = urlsplit(url)
    if not (named := _GEMINI.search(parts.path) or _CLAUDE_ON_VERTEX.search(parts.path)):
        return url, body
    path = parts.path[: named.start(1)] + quote(model.removeprefix("models/"), safe="@") + parts.path[named.end(1) :]
    return parts._replace(path=path).geturl(), body
