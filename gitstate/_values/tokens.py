"""Token counts, from a response in any vendor's shape."""

from __future__ import annotations

from typing import Any, NamedTuple


class TokenUsage(NamedTuple):
    """None where the server gave no count. The last three are parts of the first two, not additions to them."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    """Input that was read from the server's cache."""
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


def token_usage(response: Any) -> TokenUsage:
    """Of a response as it is stored, whole or streamed, from any endpoint that reports its usage."""
    body = response[-1] if isinstance(response, list) and response else response  # Gemini's stream, read whole
    if counts := _part(body, "usageMetadata"):
        return _gemini(counts)
    counts = _part(body, "usage") or _part(_part(body, "x_groq"), "usage")
    if not counts:
        return TokenUsage()
    if "prompt_tokens" in counts:
        return _openai_chat(counts)
    return _openai_responses(counts) if "input_tokens_details" in counts else _anthropic(counts)


def _openai_chat(counts: dict[str, Any]) -> TokenUsage:
    given, made = _sum(counts, "prompt_tokens"), _sum(counts, "completion_tokens")
    details = _part(counts, "prompt_tokens_details")
    cached = _sum(counts, "prompt_cache_hit_tokens") or _sum(details, "cached_tokens")
    reasoning = _sum(_part(counts, "completion_tokens_details"), "reasoning_tokens")
    # Gemini and xAI count thinking in the total alone, and bill it as output.
    if given is not None and made is not None and (thinking := (_sum(counts, "total_tokens") or 0) - given - made) > 0:
        made, reasoning = made + thinking, reasoning or thinking
    return TokenUsage(given, made, cached, _sum(details, "cache_write_tokens"), reasoning)


def _openai_responses(counts: dict[str, Any]) -> TokenUsage:
    details = _part(counts, "input_tokens_details")
    return TokenUsage(
        _sum(counts, "input_tokens"),
        _sum(counts, "output_tokens"),
        _sum(details, "cached_tokens"),
        _sum(details, "cache_write_tokens"),
        _sum(_part(counts, "output_tokens_details"), "reasoning_tokens"),
    )


def _anthropic(counts: dict[str, Any]) -> TokenUsage:
    """It counts cached input apart from the rest."""
    return TokenUsage(
        _sum(counts, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        _sum(counts, "output_tokens"),
        _sum(counts, "cache_read_input_tokens"),
        _sum(counts, "cache_creation_input_tokens"),
        _sum(_part(counts, "output_tokens_details"), "thinking_tokens", "reasoning_tokens"),
    )


def _gemini(counts: dict[str, Any]) -> TokenUsage:
    """It counts thinking apart from the answer, and what its own tools read apart from the prompt."""
    return TokenUsage(
        _sum(counts, "promptTokenCount", "toolUsePromptTokenCount"),
        _sum(counts, "candidatesTokenCount", "thoughtsTokenCount"),
        _sum(counts, "cachedContentTokenCount"),
        None,
        _sum(counts, "thoughtsTokenCount"),
    )


def _part(parent: Any, key: str) -> dict[str, Any]:
    part = parent.get(key) if isinstance(parent, dict) else None
    return part if isinstance(part, dict) else {}


def _sum(counts: dict[str, Any], *names: str) -> int | None:
    found = [counts[name] for name in names if type(counts.get(name)) is int]
    return sum(found) if found else None
