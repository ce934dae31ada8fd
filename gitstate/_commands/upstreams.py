"""The variables that name model servers: where each led before, and so where the proxy forwards its requests."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit, urlunsplit

from gitstate._commands.dotenv import NO_DOTENV, Dotenv
from gitstate._errors import InvalidArgument

# Each vendor's own address and API version, then the variables that are always set, then those that only some
# frameworks read. One that is unset leads where the next of its group does, as a framework would fall back.
_VENDORS = (
    ("https://api.openai.com/v1", "", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ()),
    ("https://api.anthropic.com", "/v1", ("ANTHROPIC_BASE_URL",), ("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")),
    ("https://generativelanguage.googleapis.com", "/v1beta", ("GOOGLE_GEMINI_BASE_URL",), ("GEMINI_API_BASE",)),
)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_NAMES_AN_ADDRESS = re.compile(r"(URL|URI|BASE|ENDPOINT|HOST)$", re.IGNORECASE)
_VERSION = re.compile(r"/v\d+[a-z0-9]*(?=/|$)")


class Upstream(NamedTuple):
    variable: str
    base: str | None
    """None if nobody has said, which a replay does not mind."""
    version: str = ""
    """For a vendor's own host: what a path gets that lacks an API version, since clients differ on who adds it."""
    from_dotenv: bool = False
    is_default: bool = False
    """Whether it is the vendor, for want of any other."""
    named_in: str = ""
    """Where there is no `base`: a file that may give the command one."""

    @property
    def is_local(self) -> bool:
        parts = urlsplit(self.base or "")
        return parts.scheme == "http" and parts.hostname in ("127.0.0.1", "localhost")

    @property
    def suffix(self) -> str:
        """Some clients look at the end of a base URL, so the proxy's ends in the same API version."""
        path = urlsplit(self.base or "").path.rstrip("/")
        last = path[path.rfind("/") :]
        return last if _VERSION.fullmatch(last) else ""

    def url(self, target: str) -> str | None:
        """Where a request goes whose path and query, after the proxy's base URL, are `target`."""
        path, _, query = target.partition("?")
        if self.base is None or ".." in unquote(path).split("/"):
            return None
        base = urlsplit(self.base)
        version = "" if _VERSION.search(path) else self.version
        query = "&".join(filter(None, [base.query, query]))
        return urlunsplit((base.scheme, base.netloc, base.path.rstrip("/") + version + path, query, ""))


def versioned(target: str) -> str:
    """A request's path as it is recorded: the same whichever base URL it was sent to."""
    return target if _VERSION.search(target.partition("?")[0]) else f"/v1{target}"


def find_upstreams(
    environ: Mapping[str, str], added: Iterable[str] = (), recorded: Iterable[str] = (), dotenv: Dotenv = NO_DOTENV
) -> dict[str, Upstream]:
    """`added` are VARIABLE or VARIABLE=URL; `recorded` are the variables that a recording added.

    A program that loads a .env keeps the proxy's address, so a base URL in that file counts as set. Where one is in
    doubt the vendor is no fallback, since it would get a key and prompts that were meant for another server.
    """
    given = dict(map(_parsed, added))
    known = {**dotenv.urls, **{name: url for name, url in [*environ.items(), *given.items()] if url}}

    def upstream(variable: str, source: str) -> Upstream:
        from_dotenv = not (environ.get(source) or given.get(source))
        return Upstream(variable, _checked(source, known[source]), from_dotenv=from_dotenv)

    found = {}
    for vendor, version, always, optional in _VENDORS:
        for variable in (*always, *(name for name in optional if name in known)):
            source = next((name for name in (variable, *always) if name in known), None)
            doubts = (file for name, file, value in dotenv.doubts if name in always and not _is_at(value, vendor))
            if source:
                found[variable] = upstream(variable, source)
            elif file := next(doubts, None):
                found[variable] = Upstream(variable, None, named_in=file)
            else:
                found[variable] = Upstream(variable, vendor, version, is_default=True)
    # A run may come from anyone, so it can only redirect a variable that evidently names an address.
    recorded = [name for name in recorded if _VARIABLE.fullmatch(name) and _names_address(name, known)]
    for variable in (name for name in (*given, *recorded) if name not in found):
        found[variable] = upstream(variable, variable) if variable in known else Upstream(variable, None)
    return found


def added_variables(upstreams: Mapping[str, Upstream]) -> list[str]:
    return [name for name in upstreams if not any(name in always for _, _, always, _ in _VENDORS)]


def _is_at(url: str, vendor: str) -> bool:
    return url.split("/")[:3] == vendor.split("/")[:3]


def _names_address(variable: str, known: Mapping[str, str]) -> bool:
    if variable in known:
        return known[variable].startswith(("http://", "https://")) and "proxy" not in variable.lower()
    return bool(_NAMES_AN_ADDRESS.search(variable))


def _parsed(given: str) -> tuple[str, str]:
    variable, _, url = given.partition("=")
    if not _VARIABLE.fullmatch(variable):
        raise InvalidArgument(
            "An upstream must begin with a variable's name.",
            "Give the variable from which the agent reads its base URL, as VARIABLE or VARIABLE=URL.",
        )
    return variable, url


def _checked(variable: str, url: str) -> str:
    """The message never quotes the URL, which may hold a key."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.strip()
    raise InvalidArgument(f"{variable} does not hold a base URL.", "Give one that begins with http:// or https://.")
