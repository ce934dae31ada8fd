"""What a running step is given."""

from __future__ import annotations

import asyncio
import datetime
import functools
import inspect
import pathlib
import random
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidArgument, InvalidState, PathNotFound, PolicyViolation
from gitstate._format.draft import Draft
from gitstate._recording.chat.access import ModelAccess
from gitstate._recording.http.background import Job, await_, wait
from gitstate._recording.recorder import Recorder, Ticket
from gitstate._recording.sources import FreshCall
from gitstate._store.snapshot import REQUIRED, read_path
from gitstate._values.decisions import DECISIONS, decision_entry, in_force, overwrites_decisions
from gitstate._values.former import both_forms
from gitstate._values.paths import (
    MISSING,
    Path,
    PathLike,
    brief,
    covers,
    describe_path,
    format_path,
    overlap,
    parse_path,
)
from gitstate._values.plain import from_state, to_exact, to_plain, to_typed
from gitstate._values.records import CURRENT_STEP, Call
from gitstate._workflows.engine.arguments import private
from gitstate._workflows.step import StepOptions

Edit = tuple[str, Path, Any]
"""The name of a `Draft` method, a path and a value: how a worker sends its changes back."""

_UNSET: Any = object()


def apply_edit(draft: Draft, edit: Edit) -> None:
    verb, path, value = edit
    if verb == "delete":
        draft.delete(path)
    else:
        (draft.set if verb == "set" else draft.extend)(path, value)


class Context(ModelAccess):
    """One frozen snapshot with the step's own changes on top, and recorded ways to reach the outside world."""

    def __init__(
        self,
        options: StepOptions,
        draft: Draft,
        recorder: Recorder,
        *,
        creative_paths: dict[Path, str],
        key_seed: str,
        deps: Any,
        keeps_edits: bool = False,
    ) -> None:
        self._options = options
        self._draft = draft
        self._recorder = recorder
        self._creative_paths = creative_paths
        self._key_seed = key_seed
        self._deps = deps
        self._keeps_edits = keeps_edits
        self._lock = threading.RLock()
        self._reads: dict[Path, None] = {}
        self._edits: list[Edit] = []
        self._own: dict[Path, None] = {}
        """Paths that the step has set itself, so reading them tells nothing of the snapshot."""

    @property
    def deps(self) -> Any:
        """Whatever the runner was given as `deps=`: clients, connections. Never recorded."""
        return self._deps

    @property
    def files(self) -> pathlib.Path:
        """The step's folder, in a run that was started with `files=`. What it leaves there is in its snapshot.

        In a replay, a fork or a parallel branch this is a scratch copy.
        """
        if self._recorder.files is None:
            raise InvalidArgument(
                f"Step {self._options.name!r} has no folder.",
                "Start the run with files=DIR (--files DIR), and run the step without an executor.",
            )
        self._recorder.check_open()
        return pathlib.Path(self._recorder.files.workdir.path)

    def get(self, path: PathLike, default: Any = REQUIRED, *, schema: Any = None) -> Any:
        """A copy of the value at `path`, as `Snapshot.get` gives it. The read is recorded."""
        keys, files = parse_path(path), self._recorder.files
        keys = files.workdir.paths.outward.value(keys) if files else keys
        with self._lock:
            if not any(keys[:size] in self._own for size in range(1, len(keys) + 1)):
                self._note_read(keys)
            if not self._recorder.to_agent.pattern or (value := self._draft.get(keys)) is MISSING:
                return read_path(self._draft, keys, default, schema)
        value = self._recorder.to_agent.value(value)
        return value if schema is None else from_state(value, schema, keys)

    def set(self, path: PathLike, value: Any) -> None:
        """Write a value, creating missing parent objects."""
        self._edit("set", parse_path(path), value)

    def append(self, path: PathLike, item: Any) -> None:
        """Add one item to a list, creating it if it is missing."""
        self._edit("extend", parse_path(path), [item])

    def extend(self, path: PathLike, items: Sequence[Any]) -> None:
        self._edit("extend", parse_path(path), items)

    def delete(self, path: PathLike) -> None:
        self._edit("delete", parse_path(path), None)

    def decide(self, name: str, value: Any, *, why: str = "") -> None:
        """Record a decision. Deciding a name again supersedes it, and needs a `why`."""
        with self._lock:
            self._check_write((DECISIONS,))
            entry = decision_entry(self._draft.get((DECISIONS,)), name, value, why, self._options.name)
            self._apply(("extend", (DECISIONS,), [entry]))

    def decision(self, name: str, default: Any = REQUIRED) -> Any:
        """The value of the decision that is in force."""
        entry = in_force(self.get((DECISIONS,), []), name)
        if entry is None and default is REQUIRED:
            raise PathNotFound(f"No step has decided {name!r}.", "Check the name, or give a default.", path=DECISIONS)
        return default if entry is None else entry.get("value")

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        effect: bool = False,
        returns: Any = None,
        reuse: Any = _UNSET,
        **kwargs: Any,
    ) -> Any:
        """Call a tool and record its result; a resume or a replay gets the record instead.

        A call that is in flight at a crash may run twice. `effect=True` stops the run rather than risk that.
        A fork reuses the result of an equal request, unless `reuse=False`: for a tool that reads what others change.
        """
        if inspect.iscoroutinefunction(function):
            raise _needs_acall(name)
        ticket, result = wait(self._begin(name, function, args, kwargs, effect, returns, reuse)), None
        if not ticket.recorded:
            with ticket.calling():
                result = function(*self._own_copy(args), **self._own_copy(kwargs))
                if inspect.iscoroutine(result):
                    result.close()
                    raise _needs_acall(name)
        return _result(ticket, name, result, returns)

    async def acall(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        effect: bool = False,
        returns: Any = None,
        reuse: Any = _UNSET,
        **kwargs: Any,
    ) -> Any:
        """`call` for async steps. A function that is not async runs in a thread."""
        ticket, result = await await_(self._begin(name, function, args, kwargs, effect, returns, reuse)), None
        if not ticket.recorded:
            with ticket.calling():
                result = await _awaited(function, self._own_copy(args), self._own_copy(kwargs))
        return _result(ticket, name, result, returns)

    def key(self, name: str) -> str:
        """An idempotency key that is the same for this step of this run on every retry, resume and fork."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii((self._key_seed, name))))

    def now(self) -> datetime.datetime:
        """The time in UTC, recorded."""
        return datetime.datetime.fromisoformat(self.call("now", lambda: datetime.datetime.now(datetime.UTC)))

    def random(self) -> float:
        """A number from 0 up to 1, recorded. For many, seed a `random.Random` with it."""
        return float(self.call("random", random.SystemRandom().random))

    def uuid(self) -> str:
        """A random UUID, recorded."""
        return str(self.call("uuid", lambda: str(uuid.uuid4())))

    def emit(self, event: Any) -> None:
        """Pass progress or tokens to the runner's `on_event=`. Never recorded."""
        self._recorder.emit(event)

    def _begin(
        self, name: str, function: object, args: Any, kwargs: Any, effect: bool, returns: Any, reuse: Any
    ) -> Job[Ticket]:
        if not callable(function):
            raise InvalidArgument(
                f"The call {brief(name)} was given {brief(function)}, not a function.",
                "Write ctx.call(name, function, *arguments), and let it do the calling.",
            )
        if option := _misdirected(function, args, effect, returns):
            raise InvalidArgument(
                f"In the call {name!r}, {option}= is ctx.call's own option, and would not reach the function.",
                "Pass the function's argument by position, or through functools.partial.",
            )
        if reuse is not _UNSET and _is_for_function(reuse, function, args):
            kwargs["reuse"], reuse = reuse, True
        try:
            request, former = both_forms(lambda: to_plain({"args": args, "kwargs": kwargs}))
        except InvalidState as error:
            hint = "Arguments are recorded; hand a client to the function through a closure or functools.partial."
            raise InvalidState(
                f"The call {name!r} cannot be recorded. {error.message}", hint, **error.details
            ) from None
        call = (Call if reuse else FreshCall)(name=name, request=request, effect=effect)
        uses_files = bool(args or kwargs) or name not in ("now", "random", "uuid")
        former = None if former is request else replace(call, request=former)
        return self._recorder.announcing(call, former, uses_files=uses_files)

    def _own_copy(self, arguments: Any) -> Any:
        return self._recorder.to_agent.value(private(arguments))

    def _note_read(self, path: Path) -> None:
        options = self._options
        if options.reads is not None and not any(covers(allowed, path) for allowed in options.reads):
            raise self._violation(f"reads {describe_path(path)}, which it does not declare", "Add it to reads=.", path)
        author = next((step for written, step in self._creative_paths.items() if overlap(written, path)), None)
        if author is not None and not options.reads_creative:
            problem = f"reads {describe_path(path)}, where the creative step {author!r} wrote"
            raise self._violation(problem, "Creative steps are terminal; say reads_creative=True to go on.", path)
        self._reads[path] = None

    def _edit(self, verb: str, path: Path, value: Any) -> None:
        if overwrites_decisions(path):
            problem = f"writes {describe_path(path)}, but decisions only grow"
            raise self._violation(problem, "Use ctx.decide(), which supersedes an earlier decision.", path)
        if path[0] == CURRENT_STEP:
            raise self._violation(f"writes {CURRENT_STEP}, which the runner keeps", "Use another path.", path)
        self._check_write(path)
        self._apply((verb, path, value))

    def _check_write(self, path: Path) -> None:
        writes = self._options.writes
        if writes is not None and not any(covers(allowed, path) for allowed in writes):
            raise self._violation(
                f"writes {describe_path(path)}, which it does not declare", "Add it to writes=.", path
            )

    def _apply(self, edit: Edit) -> None:
        self._recorder.check_open()
        if tool := self._recorder.current_tool():
            problem = f"writes {describe_path(edit[1])} from inside the call {tool!r}, which a resume does not run"
            raise self._violation(problem, "Return the value from the call, and write it in the step.", edit[1])
        with self._lock:
            apply_edit(self._draft, edit)
            verb, path, value = edit
            if self._keeps_edits:
                self._edits.append((verb, path, to_plain(value)))
            if verb == "set":
                self._own[path] = None

    def _violation(self, problem: str, hint: str, path: Path) -> PolicyViolation:
        name = self._options.name
        return PolicyViolation(f"Step {name!r} {problem}.", hint, step=name, path=format_path(path))


def _needs_acall(name: str) -> InvalidArgument:
    return InvalidArgument(f"The function for {name!r} is async.", "Write `await ctx.acall(...)`.")


def _misdirected(function: Callable[..., Any], args: Any, effect: object, returns: object) -> str | None:
    """An option that looks meant for the function: it is of the wrong type, or the function lacks that argument."""
    if type(effect) is not bool or isinstance(returns, str | int):
        return "effect" if type(effect) is not bool else "returns"
    if not effect and returns is None:
        return None
    try:
        signature = inspect.signature(function)
        unfilled = signature.parameters.keys() - signature.bind_partial(*args).arguments.keys()
    except (TypeError, ValueError):
        return None
    unfilled -= function.keywords.keys() if isinstance(function, functools.partial) else set()
    return "effect" if effect and "effect" in unfilled else "returns" if returns and "returns" in unfilled else None


def _is_for_function(reuse: object, function: Callable[..., Any], args: Any) -> bool:
    """`reuse=` once went to the function like any other argument, and still does where that is the likelier meaning."""
    try:
        signature = inspect.signature(function)
        unfilled = signature.parameters.keys() - signature.bind_partial(*args).arguments.keys()
    except (TypeError, ValueError):
        return type(reuse) is not bool
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    return "reuse" in unfilled or type(reuse) is not bool or (takes_any and reuse is True)


async def _awaited(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await asyncio.to_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _result(ticket: Ticket, name: str, result: Any, returns: Any) -> Any:
    try:
        if ticket.recorded:
            value = ticket.recorded.response
        else:
            value = ticket.finish(result if returns is None else to_exact(result))
    except InvalidState as error:
        message = f"The call {name!r} was made, but its result cannot be recorded. {error.message}"
        raise ticket.fail(InvalidState(message, error.hint, **error.details), has_run=True) from None
    return value if returns is None else to_typed(value, returns)
