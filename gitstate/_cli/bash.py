"""Completion for bash, which cuts RUN@REV into three words."""

from __future__ import annotations

from click.shell_completion import BashComplete, CompletionItem, add_completion_class


@add_completion_class
class _Bash(BashComplete):
    _already_typed = ""
    """What bash keeps of the word: it replaces only from the last "@" on."""

    def get_completion_args(self) -> tuple[list[str], str]:
        before, incomplete = super().get_completion_args()
        words: list[str] = []
        for word in [*before, incomplete]:
            if words and (word == "@" or words[-1].endswith("@")):
                words[-1] += word
            else:
                words.append(word)
        if words[-1] != incomplete:
            self._already_typed = words[-1].rpartition("@")[0]
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type},{item.value.removeprefix(self._already_typed)}"
