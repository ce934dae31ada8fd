"""A workflow's progress, on stderr: a line for each thing that happens, and on a terminal the steps now running."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from gitstate._cli.environment import note
from gitstate._cli.terminal import colour, count, dim, duration, line, preview, short, warning

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from gitstate._workflows.events import Event

_MOST_SHOWN = 8
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TAIL = 50


@dataclass
class _Running:
    title: str
    since: float = field(default_factory=time.monotonic)
    calls: Counter[str] = field(default_factory=Counter)
    said: str = ""


class Progress:
    """An `on_event` callback, which also counts what it sees. Events may come from any thread."""

    def __init__(self, branch: str, *, quiet: bool = False) -> None:
        self.counts: Counter[str] = Counter()
        """Events by kind, and calls as "made", "reused" and "edited"."""
        self._branch = branch
        self._quiet = quiet
        self._running: dict[tuple[str, str], _Running] = {}
        self._lock = threading.Lock()
        self._live: Live | None = None
        self._closing = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._closing.enter_context(warnings.catch_warnings())
        warnings.showwarning = self._warn
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from rich.console import Console
            from rich.live import Live

            console = Console(file=sys.stderr)
            live = Live(console=console, get_renderable=self._now, transient=True, redirect_stdout=sys.stdout.isatty())
            self._live = self._closing.enter_context(live)
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    def __call__(self, event: Event) -> None:
        with self._lock:
            said = "" if event.kind == "notice" else self._follow(event)
        if event.kind == "notice":
            self._say(f"{colour('note:', 'yellow')} {line(str(event.data))}")
        elif said and not self._quiet:
            self._say(said)

    def _follow(self, event: Event) -> str:
        kind: str = event.kind
        key = event.branch, event.position
        if kind == "finished" and key not in self._running:  # a wait is never started
            kind = "answered"
        self.counts[kind] += 1
        title = line(event.step, 80) + ("" if event.branch == self._branch else dim(f" on {line(event.branch, 80)}"))
        step = self._running.get(key) or _Running(title)
        if kind in ("finished", "failed", "skipped", "waiting"):
            self._running.pop(key, None)
        match kind:
            case "started":
                self._running[key] = step
                return "" if self._live else f"{dim('…')} {title}"
            case "call":
                way = "edited" if event.data.get("edit") else "reused" if event.data.get("reused") else "made"
                self.counts[way] += 1
                step.calls[way] += 1
            case "emit":
                said = step.said + event.data if isinstance(event.data, str) else preview(event.data, _TAIL)
                step.said = said[-_TAIL:]
            case "finished":
                return f"{colour('✓', 'green')} {title}  {short(str(event.data))}  {dim(_effort(step))}"
            case "answered":
                return f"{colour('✓', 'green')} {title}  answered"
            case "timed_out":
                return f"{colour('✓', 'green')} {title}  time is up"
            case "merged":
                return f"{colour('◆', 'magenta')} {title}"
            case "retrying":
                return f"{colour('↻', 'yellow')} {title}  retrying after {line(str(event.data), 160)}"
            case "failed":
                return f"{colour('✗', 'red')} {title}  {line(str(event.data), 160)}"
            case "waiting":
                return f"{colour('○', 'yellow')} {title}  waiting"
        return ""

    def _warn(self, message: Warning | str, *where: Any, **more: Any) -> None:
        self._say(warning(message))

    def _say(self, said: str) -> None:
        with contextlib.suppress(OSError):  # a reader that went away must not fail a step
            if self._live:
                from rich.text import Text

                self._live.console.print(Text.from_ansi(said), soft_wrap=True)
            else:
                note(said)

    def _now(self) -> RenderableType:
        from rich.text import Text

        spinner = colour(_SPINNER[int(time.monotonic() * 4) % len(_SPINNER)], "cyan")
        with self._lock:
            steps = list(self._running.values())
            rows = [
                f"{spinner} {step.title}  {dim(_effort(step))}  {line(' '.join(step.said.split()))}"
                for step in steps[:_MOST_SHOWN]
            ]
        if len(steps) > _MOST_SHOWN:
            rows.append(dim(f"  and {len(steps) - _MOST_SHOWN} more"))
        return Text.from_ansi("\n".join(rows), no_wrap=True, overflow="ellipsis")


def _effort(step: _Running) -> str:
    parts = [duration(time.monotonic() - step.since)]
    if step.calls["made"]:
        parts.append(count(step.calls["made"], "call"))
    parts += (f"{count(step.calls[way], 'call')} {way}" for way in ("reused", "edited") if step.calls[way])
    return ", ".join(parts)
