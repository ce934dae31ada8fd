"""A store that a daemon holds."""

from __future__ import annotations

import builtins
import os
import pathlib
from collections.abc import Mapping
from typing import Any, Self

from gitstate._client import analysis, arguments
from gitstate._client.address import default_socket, socket_address
from gitstate._client.connection import Connection, escaped
from gitstate._client.run import RemoteRun
from gitstate._client.wire import record
from gitstate._errors import CorruptRun, InvalidArgument, RunNotFound, UnsupportedFormat
from gitstate._format.names import check_name
from gitstate._store.index import Statuses, check_query
from gitstate._store.schemas import check_schema
from gitstate._store.store import Store
from gitstate._store.summary import RunSummary
from gitstate._values.labels import check_labels
from gitstate._values.plain import to_plain
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE, check_number
from gitstate._values.rules import normalise_rules

_FIRST_CONTACT_SECONDS = 3.0


def connect(
    socket_or_url: str | os.PathLike[str] | None = None, token: str | None = None, *, timeout: float = 30.0
) -> RemoteStore:
    """The store of a running `gitstate serve`, with the interface and the exceptions of `Store`.

    Give the daemon's socket, its store's folder (default: as for `Store`), or its URL and `token` (default:
    $GITSTATE_TOKEN). When the daemon goes away, a call keeps trying for `timeout` seconds before it raises
    `DaemonUnavailable`. No retry doubles a write.
    """
    check_number(timeout, "timeout=")
    analysis.register()
    if isinstance(socket_or_url, str) and socket_or_url.startswith(("http://", "https://")):
        connection = Connection(socket_or_url, is_socket=False, token=_checked(token), timeout=timeout)
    else:
        path = pathlib.Path(socket_or_url).expanduser() if socket_or_url else Store().path
        socket = default_socket(path) if path.is_dir() or not socket_or_url else path
        connection = Connection(socket_address(socket), is_socket=True, token=None, timeout=timeout)
    try:
        about = connection.request("GET", "", timeout=min(timeout, _FIRST_CONTACT_SECONDS))
        if type(about) is not dict or "store" not in about:
            raise InvalidArgument(f"What answers at {connection.where} is not a gitstate daemon.", "Check the address.")
    except BaseException:
        connection.close()
        raise
    return RemoteStore(connection, pathlib.Path(about["store"]))


def _checked(given: str | None) -> str | None:
    token = (os.environ.get("GITSTATE_TOKEN", "") if given is None else given).strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgument("The token has characters that no token has.", "Give the text of the token's file.")
    return token or None


class RemoteStore:
    """As `Store`, less `verify` and `remove`. Safe to share between threads."""

    def __init__(self, connection: Connection, path: pathlib.Path) -> None:
        self._connection = connection
        self.path = path

    def create(
        self,
        name: str,
        state: Any = None,
        *,
        rules: Mapping[Any, str] | None = None,
        schema: Any = None,
        max_temperature: float = DEFAULT_MAX_TEMPERATURE,
        labels: Mapping[str, str] | None = None,
    ) -> RemoteRun:
        checked = check_labels(labels)
        document = self._connection.post(
            "/runs",
            name=check_name(name, "a run"),
            state=to_plain(state),
            rules=normalise_rules(rules),
            schema=check_schema(schema),
            max_temperature=check_number(max_temperature, "max_temperature="),
            request_id=arguments.request(None),
            **({"labels": checked} if checked else {}),  # an earlier release's daemon refuses the field
        )
        return RemoteRun(self._connection, document)

    def open(self, name: str) -> RemoteRun:
        return RemoteRun(self._connection, self._connection.get(f"/runs/{escaped(check_name(name, 'a run'))}"))

    def list(self) -> list[str]:
        return list(self._connection.get("/runs"))

    def find(
        self,
        *,
        status: Statuses = None,
        ready: bool | None = None,
        labels: Mapping[str, str] | None = None,
        workflow: str | None = None,
    ) -> builtins.list[RunSummary]:
        query = check_query(status, ready, labels, workflow)
        if query.status == frozenset():
            return []
        pairs = [
            *(("status", word) for word in sorted(query.status or ())),
            *(("label", f"{name}={value}") for name, value in (query.labels or {}).items()),
            *((name, str(value)) for name, value in (("ready", ready), ("workflow", workflow)) if value is not None),
        ]
        found = self._connection.request("GET", "/summaries?" + "&".join(f"{n}={escaped(v)}" for n, v in pairs))
        return [record(RunSummary, summary) for summary in found]

    def close(self) -> None:
        """Hang up. The store stays usable."""
        self._connection.close()

    def __contains__(self, name: str) -> bool:
        try:
            self.open(name)
        except (RunNotFound, CorruptRun, UnsupportedFormat) as error:
            return not isinstance(error, RunNotFound)
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {str(self.path)!r} at {self._connection.where}>"
