"""The viewer as one HTML document, with a content security policy that names its script and style by hash."""

from __future__ import annotations

import base64
import functools
import hashlib
import importlib.resources
import json
import re
from collections.abc import Sequence
from typing import Any

# The scripts are ordinary modules. They are joined into one, since a file opened from disk can import nothing;
# so their top-level names must differ, and the two that act as they load come last.
_LAST = {"source.js": 1, "main.js": 2}
_ENTRIES_A_SHEET = 2048
_MODULE_SYNTAX = re.compile(r"^import [^;]+;\n|^export ", re.MULTILINE)


def live_policy() -> str:
    return _policy() + "; connect-src 'self'"


def live_page() -> bytes:
    """It holds no data, so it is served without the token."""
    return _page(live_policy(), "")


def report_page(answers: str, pool: Sequence[Any]) -> bytes:
    """The pool comes in sheets, so that the browser parses only those that are looked at."""
    sheets = [pool[start : start + _ENTRIES_A_SHEET] for start in range(0, len(pool), _ENTRIES_A_SHEET)]
    return _page(_policy(), "".join(map(_embedded, [answers, *map(as_json, sheets)])))


def as_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, check_circular=False, separators=(",", ":"))


def _embedded(data: str) -> str:
    # With no "<" left in it, nothing in the data can end its element.
    text = data.replace("<", "\\u003c")
    return f'<script type="application/json">{text}</script>\n'


def _page(policy: str, data: str) -> bytes:
    script = f'<script type="module">{_joined(".js")}</script>'
    page = _joined(".html").format(policy=policy, style=f"<style>{_joined('.css')}</style>", scripts=data + script)
    return page.encode(errors="backslashreplace")  # which is how JSON spells a lone surrogate too


def _policy() -> str:
    return (
        f"default-src 'none'; script-src {_digest('.js')}; style-src {_digest('.css')}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _digest(ending: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(_joined(ending).encode()).digest()).decode()}'"


@functools.cache
def _joined(ending: str) -> str:
    folder = importlib.resources.files("gitstate_daemon.viewer") / "static"
    files = sorted(folder.iterdir(), key=lambda file: (_LAST.get(file.name, 0), file.name))
    return "\n".join(_MODULE_SYNTAX.sub("", file.read_text("utf-8")) for file in files if file.name.endswith(ending))
