"""Conversations, from a model call or from a list of messages in a state, and how one differs from the one before."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from gitstate._analysis.appends import appended_lines
from gitstate._format import lists
from gitstate._format.diff import common_prefix
from gitstate._format.nodes import JSON, LIST_MARK, Node, Stored
from gitstate._format.tree import Tree
from gitstate._recording.protocols import openai_chat, read_request
from gitstate._recording.protocols.messages import Message, objects
from gitstate._store.thread_messages import ListedMessages
from gitstate._values.paths import Path

Turn: TypeAlias = dict[str, Any]

_LANGCHAIN_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "system": "system",
    "tool": "tool",
}
_DEEPEST_LIST = 3
_MOST_DROPPED_SHOWN, _MOST_ALIGNED, _DROPPED_TEXT = 20, 2000, 200


class Conversation(NamedTuple):
    """It reads as a list of lists of turns: `opening`, then one for each of the `items`, then `closing`."""

    opening: list[Turn]
    items: Node
    """The messages as they are stored, so that a long conversation is read only where it is looked at."""
    closing: list[Turn]

    def size(self, tree: Tree) -> int:
        return tree.length(self.items) + 2

    def turns(self, tree: Tree, start: int) -> Iterator[list[Turn]]:
        items = (turns_of(tree.load(item)) for item in tree.items(self.items, max(start - 1, 0)))
        return itertools.chain([self.opening][start:], items, [self.closing] * (start < self.size(tree)))


def turn_of(message: Message) -> Turn:
    turn: Turn = {"role": message.role, "text": message.text}
    if message.tool_calls:
        turn["calls"] = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    if result := message.result:
        turn |= {"answers": result.id, "name": result.name, **({"failed": True} if result.is_error else {})}
    more = {"reasoning": message.reasoning, "refused": message.is_refusal, "other": message.other}
    return turn | {name: value for name, value in more.items() if value}


def turns_of(item: Any) -> list[Turn]:
    """One stored message may be several turns, as Anthropic's tool results are."""
    if type(item) is not dict or (item.keys() == {"role", "content"} and type(item["content"]) is str):
        return [turn_of(openai_chat.read_message(item, "user"))]
    if role := _langchain_role(item):
        calls = [{**call, "arguments": call.get("args")} for call in objects(item, "tool_calls")]
        turn = turn_of(openai_chat.read_message({**item, "role": role, "tool_calls": calls}, role))
        return [turn | ({"failed": True} if item.get("status") == "error" else {})]
    field = "contents" if "parts" in item else "input" if "type" in item else "messages"
    return list(map(turn_of, read_request({field: [item]})))


def _langchain_role(item: dict[str, Any]) -> str | None:
    kind = item.get("type")
    return _LANGCHAIN_ROLES.get(kind) if type(kind) is str and "content" in item else None


def _is_message(item: Any) -> bool:
    if type(item) is not dict:
        return False
    has_role = type(item.get("role")) is str and not item.keys().isdisjoint(("content", "parts", "tool_calls"))
    return has_role or bool(_langchain_role(item))


class MessageLists:
    """Finds the lists of messages in states. It looks at each stored value once."""

    def __init__(self, tree: Tree, deltas: ListedMessages) -> None:
        self._tree, self._deltas = tree, deltas
        self._known: dict[tuple[Stored, int], list[Path]] = {}

    def items(self, node: Node) -> Node:
        """The list itself, or the one that a DeltaChannel's writes make. Empty for any other value."""
        found = self._deltas.channel(node)
        return found if self._tree.is_list(found) else []

    def within(self, node: Node, depth: int = 0) -> list[Path]:
        if type(node) is not Stored:
            return self._search(node, depth)
        if (node, depth) not in self._known:
            self._known[node, depth] = self._search(node, depth)
        return self._known[node, depth]

    def _search(self, node: Node, depth: int) -> list[Path]:
        tree, node = self._tree, self._deltas.channel(node)
        mark = tree.mark(node)
        if mark == LIST_MARK and not (first := lists.parts(tree.objects, node)[0]).is_item:
            return self.within(first.node, depth)
        if type(node) is Stored and node.kind == JSON and b"{" in tree.objects.blob(node.id):
            node = tree.load(node)
        if mark == LIST_MARK or type(node) is list:
            return [()] if _is_message(tree.load(next(tree.items(node), None))) else []
        if depth == _DEEPEST_LIST or not (mark == "" or type(node) is dict):
            return []
        members = (tree.members(node) if mark == "" else node).items()
        # LangGraph's own channels, such as __start__, only repeat its input.
        own = ((key, each) for key, each in members if not key.startswith(("__", "$")))
        return [(key, *path) for key, each in own for path in self.within(each, depth + 1)]


def context_change(tree: Tree, old: Conversation, new: Conversation, *, is_same_thread: bool) -> dict[str, Any] | None:
    """What `new` has `added`, `changed`, `truncated` and `dropped`, by its own indices. None if the two are unrelated.

    Turns are compared by what the model is told, so a moved cache marker is no change.
    """
    size = tree.length(new.items)
    if not is_same_thread and size < 2:
        return None
    grown = appended_lines(tree, old.items, new.items)
    start = size - len(grown) if grown else common_prefix(tree, old.items, new.items)
    found: dict[str, Any] = {"added": [], "changed": [], "truncated": [], "dropped": [], "dropped_count": 0}
    if start == tree.length(old.items):
        found["added"], kept = [[start + 1, size + 1]] * (start < size), start
    else:
        before, after = (list(itertools.islice(side.turns(tree, start + 1), _MOST_ALIGNED))[:-1] for side in (old, new))
        kept = start + _align(found, before, after, start + 1)
    if not (kept or is_same_thread):
        return None
    if _told(old.opening) != _told(new.opening):
        _replaced(found, old.opening, new.opening, 0)
    return found | {"dropped": found["dropped"][:_MOST_DROPPED_SHOWN]}


def _told(turns: list[Turn]) -> str:
    return repr([(turn["role"], turn["text"], turn.get("calls"), turn.get("answers")) for turn in turns])


def _align(found: dict[str, Any], before: list[list[Turn]], after: list[list[Turn]], offset: int) -> int:
    """Adds to `found`, and gives how many messages the two share."""
    matcher = difflib.SequenceMatcher(None, list(map(_told, before)), list(map(_told, after)), autojunk=False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        if tag == "equal":
            continue
        for was in before[i:i_end]:
            if j < j_end and _is_version_of(was, after[j]):
                _replaced(found, was, after[j], offset + j)
                j += 1
            else:
                found["dropped_count"] += 1
                found["dropped"] += [[offset + j, turn["role"], _gist(turn)] for turn in was[:1]]
        found["added"] += [[offset + j, offset + j_end]] * (j < j_end)
    return sum(block.size for block in matcher.get_matching_blocks()) + len(found["truncated"])


def _is_version_of(was: list[Turn], now: list[Turn]) -> bool:
    if not (was and now) or was[0]["role"] != now[0]["role"] or was[0].get("answers") != now[0].get("answers"):
        return False
    return was[0]["role"] == "system" or bool(was[0].get("answers")) or _is_cut(_text(was), _text(now))


def _is_cut(whole: str, part: str) -> bool:
    """A cut text keeps the start or the end of the whole, and may have gained a marker such as "…"."""
    half = len(part) // 2
    return half > 0 and len(part) < len(whole) and (whole.startswith(part[:half]) or whole.endswith(part[-half:]))


def _replaced(found: dict[str, Any], was: list[Turn], now: list[Turn], index: int) -> None:
    old, new = _text(was), _text(now)
    is_shorter_result = now and now[0].get("answers") and len(new) < len(old)
    if is_shorter_result or _is_cut(old, new):
        found["truncated"].append([index, len(old), len(new)])
    elif now:
        found["changed"].append(index)
    else:
        found["dropped_count"] += 1
        found["dropped"].insert(0, [1, was[0]["role"], _gist(was[0])])


def _text(turns: list[Turn]) -> str:
    return "\n".join(turn["text"] for turn in turns)


def _gist(turn: Turn) -> str:
    return str(turn["text"][:_DROPPED_TEXT] or ", ".join(f"{call['name']}(…)" for call in turn.get("calls", ())))
