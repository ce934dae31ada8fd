"""The API keys that a command holds, so that none reaches its record by way of a prompt, a result or its output."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from gitstate._recording.protocols.credentials import is_credential_parameter
from gitstate._values.redaction import REDACTED, Redactor

_VARIABLE = re.compile(r"(API_?KEY|API_TOKEN|AUTH_TOKEN)$")
_HEADER = re.compile(r"authorization$|api-?key$|-token$|subscription-key$")
_NEVER_ESCAPED = re.compile(r"[\w.-]+", re.ASCII)
_SHORTEST, _SHORTEST_WORD = 8, 20
_OF_VENDORS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")


def vendor_keys(environ: Mapping[str, str]) -> list[str]:
    return [name for name in _OF_VENDORS if environ.get(name)]


def stand_in_keys(recorded: Collection[str], environ: Mapping[str, str]) -> dict[str, str]:
    """An SDK will not start without a key, and a replay must work for somebody who has none."""
    return {name: "gitstate-replay" for name in _OF_VENDORS if name in recorded and not environ.get(name)}


class Keys:
    """Learns keys from the environment and from each request's headers and URL, which are never stored themselves."""

    def __init__(self, environ: Mapping[str, str], store_redactor: Redactor | None) -> None:
        self._store_redactor = store_redactor
        self._known: tuple[str, ...] = ()
        self._add(value for name, value in environ.items() if _VARIABLE.search(name))

    def learn(self, headers: Mapping[str, str], url: str) -> None:
        parts = urlsplit(url)
        self._add(value.rpartition(" ")[2] for name, value in headers.items() if _HEADER.search(name))
        self._add(value for name, value in parse_qsl(parts.query) if is_credential_parameter(name))
        self._add([unquote(parts.password or "")])

    def leaves_alone(self, content: bytes) -> bool:
        """Whether JSON evidently holds nothing to redact, which is much quicker to tell than to look at each text."""
        if self._store_redactor or not content.startswith(b'{"'):
            return False
        return all(_NEVER_ESCAPED.fullmatch(key) and key.encode() not in content for key in self._known)

    def redact(self, text: str) -> str:
        if len(text) >= _SHORTEST:
            for key in self._known:
                if key in text:
                    text = text.replace(key, REDACTED)
        return self._store_redactor(text) if self._store_redactor else text

    def _add(self, values: Iterable[str]) -> None:
        # Local servers are given a word such as "anything" for a key, and prose must keep that word.
        keys = {key for key in map(str.strip, values) if len(key) >= (_SHORTEST_WORD if key.isalpha() else _SHORTEST)}
        if not keys.issubset(self._known):
            self._known = tuple(sorted(keys.union(self._known), key=len, reverse=True))
