"""Telling substance from wording, by the form of a value alone.

Substance is what a run did: numbers, labels, code, decisions, and the arguments and results of tools. Wording is
prose, which a model never repeats; `amounts.py` looks inside it. Generated ids and readings of a clock are neither.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from gitstate._values.ids import blank_ids

WORDING = "\u27e8wording\u27e9"

_MOST_LABEL_WORDS, _WORDS_SAMPLED = 3, 200
_REASONS = frozenset({"why", "reason", "reasoning", "rationale", "explanation", "thought", "thoughts"})
# Frameworks deliver the model's closing prose as a call to one of these.
ANSWER_TOOLS = frozenset({"final_answer", "final_result"})
_MESSAGE_STATISTICS = ("response_metadata", "usage_metadata")
_CODE_WORD = re.compile(r"[={}|<>_/\\]|\w[(\[]|[A-Za-z]\.[A-Za-z]|\A--?[A-Za-z]")
_FENCED = re.compile(r"^```[^\n`]*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"[^\W\d][.!?]\s*\Z")
_UNSPACED_PROSE = re.compile("[\u3001\u3002\uff01\uff0c\uff1f]")
_CLOCK = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,]\d+|\bin \d+\.\d+ ?m?s\b")


class Prose(NamedTuple):
    """The texts that `substance` has taken out of a value."""

    said: list[str]
    remarks: list[str]
    """What a model said beside a tool call."""


def is_prose(text: str) -> bool:
    words = text.split(None, _WORDS_SAMPLED)[:_WORDS_SAMPLED]
    if len(words) <= _MOST_LABEL_WORDS:
        return bool((len(words) > 1 and _SENTENCE_END.search(text)) or _UNSPACED_PROSE.search(text[:-1]))
    return 4 * sum(bool(_CODE_WORD.search(word)) for word in words) <= len(words)


def substance(value: Any, *, exact: bool = False, blank: bool = True, prose: Prose | None = None) -> Any:
    """`value` with its prose replaced by `WORDING`, and added to `prose`.

    `exact` keeps prose, as for a tool. With `blank`, all generated ids read alike.
    """
    if type(value) not in (str, list, dict):
        return value
    value = without_statistics(value)
    return _reduced(blank_ids(value) if blank else value, exact, prose or Prose([], []))


def _reduced(value: Any, exact: bool, prose: Prose) -> Any:
    if type(value) is str:
        return _CLOCK.sub("", value) if exact else _reduced_text(value, prose)
    if type(value) is list:
        return [_reduced(item, exact, prose) for item in value]
    if type(value) is not dict:
        return value
    if exact:
        return {key: _reduced(item, True, prose) for key, item in value.items()}
    done, remarks = _exact_keys(value), ("text", "content") if value.get("tool_calls") else ()
    reduced = {
        key: _reduced(item, key in done, Prose(prose.remarks, prose.remarks) if key in remarks else prose)
        for key, item in value.items()
        if not (key in _REASONS and type(item) is str)
    }
    return {key: item for key, item in reduced.items() if key not in remarks} if remarks else reduced


def _exact_keys(data: dict[str, Any]) -> tuple[str, ...]:
    """The members that hold a tool's result or its arguments."""
    if data.get("role") == "tool" or "tool_call_id" in data or "tool_use_id" in data:
        return ("content",)
    name = data.get("name")
    return ("args", "arguments", "input") if type(name) is str and name not in ANSWER_TOOLS else ()


def _reduced_text(text: str, prose: Prose) -> Any:
    if text.lstrip()[:1] in ("{", "["):
        try:
            return _reduced(json.loads(text), False, prose)
        except (ValueError, RecursionError):
            pass
    if blocks := _FENCED.findall(text) if "```" in text else None:
        return [_reduced(block, block.lstrip()[:1] not in ("{", "["), prose) for block in blocks]
    if not is_prose(text):
        return _CLOCK.sub("", text)
    prose.said.append(text.strip())
    return WORDING


def without_statistics(value: Any) -> Any:
    """A LangChain message carries its response's token counts and timings, which are no part of what was said."""
    if type(value) is list:
        return [without_statistics(item) for item in value]
    if type(value) is not dict:
        return value
    dropped = _MESSAGE_STATISTICS if "content" in value else ()
    return {key: without_statistics(item) for key, item in value.items() if key not in dropped}


def without_texts(value: Any, texts: list[str]) -> Any:
    """`value` with `WORDING` wherever it quotes one of `texts`."""
    if type(value) is str:
        for text in texts:
            value = value.replace(text, WORDING)
        return value
    if type(value) is list:
        return [without_texts(item, texts) for item in value]
    return {key: without_texts(item, texts) for key, item in value.items()} if type(value) is dict else value
