"""Taking secrets out of text before it is stored."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

from gitstate._errors import InvalidArgument
from gitstate._values.paths import brief

REDACTED = "[redacted]"

Redactor: TypeAlias = Callable[[str], str]

CREDENTIALS = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s]*",
    "an API key": r"\b(?:sk-|[sr]k_live_)(?=[\w-]{0,200}\d)[\w-]{20,}",
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,})",
    "a GitLab token": r"\bglpat-[\w-]{20,}",
    "a Google API key": r"\bAIza[\w-]{35}",
    "a Hugging Face token": r"\bhf_[A-Za-z0-9]{30,}",
    "a Groq API key": r"\bgsk_[A-Za-z0-9]{30,}",
    "an xAI API key": r"\bxai-[A-Za-z0-9]{40,}",
    "a Tavily API key": r"\btvly-(?:dev-|prod-)?[A-Za-z0-9][\w-]{23,}",
    "a Perplexity API key": r"\bpplx-[A-Za-z0-9]{40,}",
    "a Replicate token": r"\br8_[A-Za-z0-9]{30,}",
    "an NVIDIA API key": r"\bnvapi-[\w-]{40,}",
    "a LangSmith API key": r"\blsv2_(?:pt|sk)_\w{30,}",
    "a Pinecone API key": r"\bpcsk_\w{40,}",
    "a Slack token": r"\bxox[abeprs]-[A-Za-z0-9-]{10,}",
    "a JSON web token": r"(?<![\w-])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
    "a bearer token": r"(?<=[Bb]earer )(?=[\w.~+/-]{0,200}\d)[\w.~+/-]{16,}=*",
    "a password in a URL": r"(?<=://)[^\s/:@\"']{1,200}:[^\s/@\"']{1,200}(?=@)",
}
"""What likely credentials look like, by description. Use re.ASCII: Chinese text puts no space before a key."""

_QUERY_SECRET = r"(?i)([?&][\w-]{0,30}(?:key|token|secret|password|signature|sig)=)[^&\s\"']+"
_SECRET_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)$")
_SHORTEST_SECRET = 8


def make_redactor(secrets: Iterable[str | re.Pattern[str] | Redactor]) -> Redactor | None:
    """One function that removes literal strings and matches of patterns, and applies functions."""
    if isinstance(secrets, str | re.Pattern) or callable(secrets):
        secrets = [secrets]
    passes = [_pass(secret) for secret in secrets]

    def redact(text: str) -> str:
        for apply in passes:
            text = apply(text)
        return text

    return redact if passes else None


def _pass(secret: str | re.Pattern[str] | Redactor) -> Redactor:
    if isinstance(secret, str) and secret:
        return lambda text: text.replace(secret, REDACTED)
    if isinstance(secret, re.Pattern):
        return lambda text: secret.sub(REDACTED, text)
    if callable(secret):
        return secret
    raise InvalidArgument(
        f"redact= cannot use {brief(secret)}.", "Give non-empty strings, compiled patterns or functions."
    )


def scrub(text: str) -> str:
    """Remove likely credentials from text that nobody chose to store: errors, tracebacks and URLs."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            text = text.replace(value, REDACTED)
    for pattern in CREDENTIALS.values():
        text = re.sub(pattern, REDACTED, text, flags=re.ASCII)
    return re.sub(_QUERY_SECRET, rf"\1{REDACTED}", text)
