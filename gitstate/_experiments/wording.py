"""A hint for faults in prose: a word that no passing run used, and that the failed run went on repeating."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from gitstate._analysis.steps import Step
from gitstate._values.ids import blank_ids
from gitstate._values.tagged import dumps

_WORD = re.compile(r"\w{2,}")
_MOST_TEXT = 20_000
_LEAST_REPEATS, _MOST_SOURCES = 2, 2


def words_of(step: Step) -> set[str]:
    written = [step.record.returned, *(step.written(path) for path in step.substance)]
    text = dumps([blank_ids(value) for value in written if type(value) in (str, list, dict)]).decode()
    return set(_WORD.findall(text[:_MOST_TEXT].replace("\\n", " ").lower()))


def sources_of_new_words(steps: Sequence[set[str]], known: set[str]) -> set[int]:
    """The steps, given by their words, that bring in one which at least half of the later steps repeat.

    Where many steps do, the agent merely carries its wording along, and none is singled out.
    """
    new = [words - known for words in steps]
    uses, sources = Counter(word for words in new for word in words), set()
    for number, words in enumerate(new):
        needed = max(_LEAST_REPEATS, (len(steps) - number - 1) / 2)
        if max((uses.pop(word, 0) - 1 for word in words), default=0) >= needed:
            sources.add(number)
    return sources if len(sources) <= _MOST_SOURCES else set()
