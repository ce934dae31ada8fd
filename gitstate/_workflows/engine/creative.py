"""Keeping track of what creative steps wrote, so that it reaches no later step unannounced."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

from gitstate._errors import PolicyViolation
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import Path, is_within, overlap, parse_path
from gitstate._values.records import StepRecord

# Shorter runs of text, and small whole numbers, turn up in arguments by chance.
_SHORTEST_QUOTE, _SHORTEST_EXCERPT, _SMALLEST_NUMBER = 8, 16, 1000


class _OtherText:
    """Text that the workflow got from other steps. It is read only when an argument resembles creative output."""

    def __init__(self) -> None:
        self.unread: list[Callable[[], Any]] = []
        self._hashes: set[int] = set()
        self._lock = threading.Lock()

    def __contains__(self, text: str) -> bool:
        with self._lock:
            while self.unread and hash(text) not in self._hashes:
                self._hashes.update(map(hash, _texts(self.unread.pop()())))
            return hash(text) in self._hashes


class CreativeOutput:
    """One branch's view: the paths that creative steps wrote, and their values that the workflow has seen."""

    def __init__(self, parent: CreativeOutput | None = None) -> None:
        self.paths: dict[Path, str] = dict(parent.paths) if parent else {}
        self._seen: dict[str, str] = dict(parent._seen) if parent else {}
        self._other_text: _OtherText = parent._other_text if parent else _OtherText()

    def absorb(self, branch: CreativeOutput) -> None:
        self.paths |= branch.paths
        self._seen |= branch._seen

    def note_step(self, step: StepRecord, tree: Tree, state: Node) -> None:
        for written in map(parse_path, step.writes if step.creative or self.paths else ()):
            if step.creative:
                self.paths[written] = step.name
                continue
            # Overwriting clears a path, but a list may only have been appended to.
            for path in [path for path in self.paths if is_within(path, written)]:
                if not tree.is_list(tree.at(state, path)):
                    del self.paths[path]
        if step.creative:
            self._note(step.returned, step.name)
        elif (returned := step.returned) is not None:
            self._other_text.unread.append(lambda: returned)

    def note_read(self, path: Path, value: Any, read_again: Callable[[], Any]) -> None:
        if not any(overlap(path, written) for written in self.paths):
            self._other_text.unread.append(read_again)
        for written, author in self.paths.items():
            if overlap(path, written):
                self._note(_part(value, written[len(path) :]), author)

    def _note(self, value: Any, author: str) -> None:
        self._seen.update(dict.fromkeys(_texts(value), author))

    def check_arguments(self, step: str, arguments: Any) -> None:
        for text in _texts(arguments) if self._seen else ():
            for creative, author in self._seen.items():
                if text == creative or (_derived(text, creative) and text not in self._other_text):
                    raise PolicyViolation(
                        f"An argument of step {step!r} holds what the creative step {author!r} wrote.",
                        "Creative steps are terminal; say reads_creative=True to go on.",
                        step=step,
                    )


def _derived(text: str, creative: str) -> bool:
    if len(text) >= _SHORTEST_EXCERPT and text in creative:
        return True
    lines = (line.strip() for line in creative.splitlines())
    return any(line == text or (len(line) >= _SHORTEST_QUOTE and line in text) for line in lines)


def _part(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key) if type(value) is dict else value
    return value


def _texts(value: Any) -> Iterator[str]:
    if type(value) is dict or type(value) is list:
        for item in value.values() if type(value) is dict else value:
            yield from _texts(item)
    elif type(value) is str and value.strip():
        yield value.strip().casefold()
    elif (type(value) is float and not value.is_integer()) or (
        type(value) is int and _SMALLEST_NUMBER <= abs(value) < 2**64
    ):
        yield repr(value)
