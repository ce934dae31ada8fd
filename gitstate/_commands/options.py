"""What a caller may ask of one execution of a command, and what it is told afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gitstate._errors import GitStateError
from gitstate._recording.edits import Edit
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot

ALL = "all"


@dataclass(frozen=True, kw_only=True)
class Options:
    run_tools: Collection[str] = ()
    """The tools that may run again, or `ALL`."""
    stubs: Mapping[str, Any] = field(default_factory=dict)
    """By tool, the result to give whatever the arguments. MISSING stands for the recorded one."""
    masks: Sequence[str] = ()
    upstreams: Sequence[str] = ()
    """More variables to proxy, as VARIABLE or VARIABLE=URL."""
    model: str | None = None
    """The model that gets the requests past the fork point."""
    fresh: bool = False
    """Whether the model is asked again where a record past the fork point would match."""
    prefers_records: bool = False
    """Whether a tool that may run is answered from its record all the same, where one matches."""
    edit: Edit | None = None
    """What the call at the fork point gets."""
    before_model_call: Callable[[], None] = field(default=lambda: None)
    """Told of each request that will reach a model. An error that it raises stops the command."""
    warn: Callable[[str], None] | None = None
    """Told, before any tool runs, of misspelt tools and ways out of a scratch copy. With None, those are notices."""
    agent: str | None = None
    """Who forks, in place of the user's Git identity."""
    environ: Mapping[str, str] | None = None
    """The default is this process's."""
    folder: str | None = None
    """The user's folder; by default this process's. A run with files is repeated in a scratch copy of it."""
    files: bool = False
    """Whether a new recording holds the folder."""
    in_scratch: bool = False
    """Whether even that works in a scratch copy."""
    keep: Sequence[str] = ()
    """Paths that a scratch copy takes as they are today."""
    stdin: bytes | None = None
    """With None, a command gets this process's input, or else that of the recording."""
    quiet: bool = False
    """The command prints nothing and reads no terminal, so several can run side by side."""

    def may_run(self, tool: str) -> bool:
        return tool not in self.stubs and (ALL in self.run_tools or tool in self.run_tools)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    run: Run
    branch: str
    head: Snapshot | None
    """None for a fork that stopped before it had a step of its own, and so made no branch."""
    exit_code: int
    error: GitStateError | None
    """Why gitstate stopped the command, or why it did not do as the record says."""
    incomplete: str | None
    """Why some of it could not be recorded."""
    interrupted: bool
    counts: Counter[str]
    """`steps` committed; and `models_made`, `models_reused`, `models_edited` and `models_kept`, as for `tools`."""
    temperatures: list[float | None]
    """Those of the calls that reached a model."""
    uncovered: list[str]
    notices: list[str]
    stdout: str
    stderr: str

    def calls(self, how: str) -> int:
        return self.counts[f"models_{how}"] + self.counts[f"tools_{how}"]
