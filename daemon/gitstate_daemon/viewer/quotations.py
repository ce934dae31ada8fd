"""Taking a run's prompts and answers out of the arguments, errors and other records that quote them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

LEFT_OUT = "[left out]"

_RUN = 4
"""So many words in a row count as a quotation. So does the whole of a shorter prompt or answer."""
# An escape, as in a repr, is no word. A script that has no spaces counts by characters.
_UNSPACED = r"\u0e00-\u0eff\u2e80-\u9fff"
_WORD = re.compile(rf"\\(?:[nrt]|x[0-9a-f]{{2}}|u[0-9a-f]{{4}})|([{_UNSPACED}]|[^\W{_UNSPACED}]+)")
# Such as pydantic's input_value='Sure! Here is th...orty"}', whose two ends may each be shorter than a run of words.
_ABRIDGED = re.compile(r"""(['"])(?:(?!\1)[^\n]){4,80}\.\.\.(?:(?!\1)[^\n]){4,80}\1""")
_IN_QUOTES = re.compile(r"""(?<!\w)(['"`])((?:(?!\1)[^\n]){1,200})\1(?!\w)""")


def texts_in(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (dict, list):
        for item in value.values() if type(value) is dict else value:
            yield from texts_in(item)


def _words(text: str) -> list[str]:
    return list(filter(None, _WORD.findall(text)))


def _runs(words: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(size)), strict=False)


class Quotations:
    """Give it the records first, then each text of the calls. It keeps only the runs of words that both have."""

    def __init__(self, records: Iterable[Any]) -> None:
        texts = {text for record in records for text in texts_in(record)}
        self._sought = {run for words in map(_words, texts) for n in range(_RUN) for run in _runs(words, n + 1)}
        quoted = {tuple(_words(found[2])) for text in texts for found in _IN_QUOTES.finditer(text)}
        self._short = {words for words in quoted if 0 < len(words) < _RUN}
        """Fewer words count too where they stand in quotation marks, as a value in an error message does."""
        self._found: set[tuple[str, ...]] = set()
        self._found_short: set[tuple[str, ...]] = set()

    def learn(self, text: str, *, is_message: bool) -> None:
        words = _words(text)
        for size in {len(short) for short in self._short}:
            self._found_short |= self._short.intersection(_runs(words, size))
        if len(words) >= _RUN:
            self._found |= self._sought.intersection(_runs(words, _RUN))
        elif is_message and tuple(words) in self._sought:
            self._found.add(tuple(words))

    def without(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self.without(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(self.without, value))
        return self._censored(value) if type(value) is str else value

    def _unquoted(self, found: re.Match[str]) -> str:
        return found[1] + LEFT_OUT + found[1] if tuple(_words(found[2])) in self._found_short else found[0]

    def _censored(self, text: str) -> str:
        text = _ABRIDGED.sub(LEFT_OUT, text)
        text = _IN_QUOTES.sub(self._unquoted, text)
        places = [place for place in _WORD.finditer(text) if place[1]]
        words, quoted = [place[1] for place in places], set[int]()
        for size in range(1, _RUN + 1):
            for start, run in enumerate(_runs(words, size)):
                if run in self._found:
                    quoted.update(range(start, start + size))
        pieces, end = [], 0
        for index in sorted(quoted):
            if index - 1 not in quoted:
                pieces += [text[end : places[index].start()], LEFT_OUT]
            end = places[index].end()
        return "".join(pieces) + text[end:]
