"""The proxy that a session puts before a command: its base URLs, and which request goes where."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping

from gitstate._commands.model_calls import ModelCalls
from gitstate._commands.server import Exchange, Server
from gitstate._commands.session import Session
from gitstate._commands.tool_calls import ToolCalls
from gitstate._commands.upstreams import Upstream
from gitstate._errors import GitStateError, InvalidArgument

_SECONDS_TO_FINISH, _SECONDS_BETWEEN_LOOKS = 30.0, 0.05


class Proxy:
    """The server of one execution. Each upstream has a numbered path on it, beside the routes for tools."""

    def __init__(self, session: Session, upstreams: Mapping[str, Upstream]) -> None:
        self._session, self._upstreams = session, list(upstreams.values())
        self._tools = tools = ToolCalls(session)
        self._models = ModelCalls(session, tools)
        self._routes = {"/tools/begin": tools.begin, "/tools/end": tools.end, "/adapters": tools.report}
        self.server = Server(self._serve)
        self.url = self.server.url
        self.base_urls = {
            upstream.variable: f"{self.url}/{number}{upstream.suffix}"
            for number, upstream in enumerate(self._upstreams)
        }

    def let_tools_finish(self) -> None:
        """A tool that is cut short has no result, so a fork that goes on afterwards would repeat its effect."""
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        while self._tools.are_busy() and not self.server.is_closing and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def close(self) -> None:
        """Every call has its step after this."""
        self.server.close()
        self._models.close()
        self._tools.close()

    def _serve(self, exchange: Exchange) -> None:
        for number, upstream in enumerate(self._upstreams):
            base = f"/{number}"
            if exchange.target.partition("?")[0].split("/")[1] == base[1:]:
                target = exchange.target[len(base) :]
                if f"{target}/".startswith(f"{upstream.suffix}/"):
                    target = target[len(upstream.suffix) :]
                self._models.serve(exchange, upstream, target)
                return
        if exchange.method != "POST" or not (route := self._routes.get(exchange.target)):
            exchange.refuse(404, "There is no such route. Tools use POST /tools/begin and POST /tools/end.")
            return
        try:
            exchange.send_json(200, route(_document(exchange.content)))
        except GitStateError as error:
            exchange.refuse(400, f"{error.message} {error.hint}")


def _document(content: bytes) -> dict[str, object]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise InvalidArgument("The body is not a JSON object.", "Send one, in UTF-8.")
    return document
