"""Workflows: plain Python that runs steps, and can be started, resumed, forked and replayed."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, overload

from gitstate._errors import InvalidArgument, ReplayDivergence
from gitstate._files.workdir import folder_for_new_run
from gitstate._recording.edits import Edit, edit_of
from gitstate._store.authors import author
from gitstate._store.history import MAIN
from gitstate._store.interface import create_run, history_of
from gitstate._store.origins import refuse_thread_or_command
from gitstate._store.progress import last_report
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.paths import MISSING, brief
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE, check_number
from gitstate._values.records import StepMeta
from gitstate._values.rules import normalise_rules
from gitstate._workflows.engine.bridge import Bridge, off_loop
from gitstate._workflows.engine.budget import DEFAULT_BUDGET
from gitstate._workflows.engine.driver import Declared, Driver, Heads, Options
from gitstate._workflows.engine.folders import FileOptions, check_file_options, hold, notices
from gitstate._workflows.engine.forking import FromTheTop, lay_out_fork
from gitstate._workflows.engine.interrupts import Halt
from gitstate._workflows.engine.state_schema import STANDARD_RULES, Migration, StateSchema
from gitstate._workflows.events import Event, Replay
from gitstate._workflows.flow import AsyncFlow, Flow
from gitstate._workflows.runner import drive, execute, pass_over
from gitstate._workflows.step import Bindable, as_bound, function_name

P = ParamSpec("P")
Listener = Callable[[Event], object]
Folder = str | os.PathLike[str]


class Workflow(Bindable[P]):
    """A function that `@gitstate.workflow` has made into a workflow.

    `start`, `resume` and `fork` return when the run is done or waiting, and raise what the workflow raises.
    `deps` reaches steps as `ctx.deps`, `on_event` gets their progress, and `model` replaces $GITSTATE_MODEL
    on that branch from then on.

    `files` at the start makes a folder part of every snapshot. Later it is needed only if the run has moved to
    another machine or folder. `keep` lists paths in it to take as they are today, not as recorded.
    """

    def __init__(self, function: Callable[..., Any], name: str, declared: Declared) -> None:
        super().__init__(function, name)
        self._declared = declared

    def start(
        self,
        store: Store,
        name: str,
        state: Any = None,
        *,
        deps: Any = None,
        on_event: Listener | None = None,
        model: str | None = None,
        labels: Mapping[str, str] | None = None,
        files: Folder | None = None,
    ) -> Run:
        """Create the run `name`, with `state` on top of the standard fields, and run it. `labels` help to find it."""
        return self._start(
            store,
            name,
            state,
            deps=deps,
            on_event=on_event,
            model=model,
            labels=labels,
            files=FileOptions(folder=files),
        )

    async def astart(
        self,
        store: Store,
        name: str,
        state: Any = None,
        *,
        deps: Any = None,
        on_event: Listener | None = None,
        model: str | None = None,
        labels: Mapping[str, str] | None = None,
        files: Folder | None = None,
    ) -> Run:
        """`start` for an event loop. Async steps run on that loop, and nothing else blocks it."""
        bridge = Bridge(asyncio.get_running_loop())
        return await off_loop(
            lambda: self._start(
                store,
                name,
                state,
                bridge,
                deps=deps,
                on_event=on_event,
                model=model,
                labels=labels,
                files=FileOptions(folder=files),
            ),
            bridge.stop,
        )

    def resume(
        self,
        store: Store,
        name: str,
        *,
        branch: str = MAIN,
        deps: Any = None,
        on_event: Listener | None = None,
        model: str | None = None,
        fresh: bool = False,
        allow_effects: bool = False,
        files: Folder | None = None,
        keep: Sequence[Folder] = (),
    ) -> Run:
        """Go on with a run. No finished step and no answered call runs again.

        `fresh` has the unfinished step ask again. `allow_effects` lets it make an effect that might be a repeat.
        """
        options = Options(
            deps=deps,
            on_event=on_event,
            model=model,
            fresh=fresh,
            allow_effects=allow_effects,
            files=FileOptions(folder=files, keep=keep),
        )
        return drive(self, _own(_local(store).open(name)), branch, options, Bridge())

    async def aresume(
        self,
        store: Store,
        name: str,
        *,
        branch: str = MAIN,
        deps: Any = None,
        on_event: Listener | None = None,
        model: str | None = None,
        fresh: bool = False,
        allow_effects: bool = False,
        files: Folder | None = None,
        keep: Sequence[Folder] = (),
    ) -> Run:
        """`resume` for an event loop."""
        options = Options(
            deps=deps,
            on_event=on_event,
            model=model,
            fresh=fresh,
            allow_effects=allow_effects,
            files=FileOptions(folder=files, keep=keep),
        )
        bridge = Bridge(asyncio.get_running_loop())
        return await off_loop(lambda: drive(self, _own(_local(store).open(name)), branch, options, bridge), bridge.stop)

    def fork(
        self,
        store: Store,
        name: str,
        *,
        at: Snapshot | str,
        branch: str,
        set: Mapping[Any, Any] | None = None,
        answer: Any = None,
        result: Any = MISSING,
        call: int | None = None,
        deps: Any = None,
        on_event: Listener | None = None,
        model: str | None = None,
        fresh: bool = False,
        allow_effects: bool = False,
        agent: str | None = None,
        files: Folder | None = None,
        keep: Sequence[Folder] = (),
    ) -> Run:
        """On a new branch, run the step `at` again from its parent, with `set` applied, and go on from there.

        A call whose request is unchanged reuses its record, unless `fresh`. The original is untouched.
        `agent` says who forks, in place of your Git identity.

        `answer` replaces what the model said in that step: text, or {"tool_calls": [{"name": ..., "arguments": ...}]}.
        `result` replaces what a tool returned. Each is for the step's first such call, or its `call`th call, from 1.
        """
        run = _own(_local(store).open(name))
        options = Options(
            deps=deps,
            on_event=on_event,
            model=model,
            allow_effects=allow_effects,
            files=FileOptions(folder=files, keep=keep),
        )
        edit = edit_of(answer, result, call)
        return self._fork(run, at, branch, options, changes=set, edit=edit, fresh=fresh, agent=agent)

    def _fork(
        self,
        run: Run,
        at: Snapshot | str | FromTheTop,
        branch: str,
        options: Options,
        *,
        changes: Mapping[Any, Any] | None = None,
        edit: Edit | None = None,
        fresh: bool,
        agent: str | None,
    ) -> Run:
        notes: StepMeta = {"fresh": fresh, "model": options.model} if options.model else {"fresh": fresh}
        schema, who = self._declared.state_schema, author(agent)

        def check(heads: Heads) -> None:
            """The wrong workflow must not leave a branch behind."""
            as_bound(self)
            driver = Driver(run, branch, Options(deps=options.deps, dry_run=True), Bridge(), self._declared, heads)
            pass_over(self, driver)

        def lay_out() -> None:
            lay_out_fork(run, at, branch, changes, schema, author=who, notes=notes, check=check, edit=edit)

        set_paths = list(changes) if isinstance(changes, Mapping) else []
        return drive(self, run, branch, replace(options, set_paths=set_paths), Bridge(), lay_out)

    def replay(
        self,
        store: Store,
        name: str,
        *,
        branch: str = MAIN,
        deps: Any = None,
        on_event: Listener | None = None,
        files: Folder | None = None,
        keep: Sequence[Folder] = (),
    ) -> Replay:
        """Run the code again on the recorded calls, and check every state. Makes no call and writes nothing.

        Raises `ReplayDivergence` at the first step that differs.
        """
        return self._replay(_local(store).open(name), branch, deps, on_event, FileOptions(folder=files, keep=keep))

    def _replay(
        self, run: Run, branch: str, deps: Any, on_event: Listener | None, files: FileOptions | None = None
    ) -> Replay:
        options = Options(deps=deps, on_event=on_event, replaying=True, files=files or FileOptions())
        history = history_of(_own(run))
        check_file_options(history, history.head(branch), options.files)
        driver = Driver(run, branch, options, Bridge(), self._declared)
        try:
            execute(self, driver)
        except Halt as halt:
            raise halt.error from halt.error.__cause__
        except Exception as error:
            recorded = last_report(driver.history, driver.log, branch).get("error") or {}
            if recorded.get("type") not in (type(error).__qualname__, getattr(error, "type", None)) or not recorded:
                raise _raised_in_replay(self.name, error) from error
        return Replay(driver.replayed_steps, driver.replayed_calls)

    def _start(self, store: Store, name: str, state: Any, bridge: Bridge | None = None, **given: Any) -> Run:
        as_bound(self)
        labels = given.pop("labels", None)
        options = Options(**given)
        # Drift's runs share the first one's idempotency keys, or no effect's request could match its record.
        keys = {"keys": options.effects_from.uuid} if options.effects_from else {}
        first = _local(store), name, self._declared.state_schema.first_state(state)
        settings: dict[str, Any] = {
            "rules": self._declared.rules | STANDARD_RULES,
            "schema": self._declared.state_schema.model,
            "max_temperature": self._declared.max_temperature,
            "origin": {"workflow": self.name, **keys, **({"model": options.model} if options.model else {})},
            "labels": labels,
        }
        if options.files.folder is None:
            return drive(self, create_run(*first, **settings), MAIN, options, bridge or Bridge())
        with contextlib.ExitStack() as held:
            folder = held.enter_context(
                folder_for_new_run(options.files.folder, store, notices(options.on_event, MAIN))
            )
            if not options.files.in_scratch:
                held.enter_context(hold(folder.place.folder))
                options = replace(options, files=replace(options.files, opened=folder))
            run = folder.start_run(*first, binds=not options.files.in_scratch, **settings)
            return drive(self, run, MAIN, options, bridge or Bridge())


start_with, replay_run = Workflow._start, Workflow._replay  # noqa: SLF001


fork_run = Workflow._fork  # noqa: SLF001


def _local(store: object) -> Store:
    if not isinstance(store, Store):
        raise InvalidArgument(
            f"A workflow runs on a Store and a run's name, not on {brief(store)}.",
            "Give gitstate.Store(path); a daemon on the same folder sees every step.",
        )
    return store


def _own(run: Run) -> Run:
    refuse_thread_or_command(history_of(run), "no workflow can run on it")
    return run


def _raised_in_replay(workflow: str, error: Exception) -> ReplayDivergence:
    return ReplayDivergence(
        f"The workflow {workflow!r} now raises {type(error).__name__}: {str(error).rstrip('.')}.",
        "The workflow function has changed, or it depends on something that is not recorded.",
        step=workflow,
        position="",
        cause="workflow",
        diff="",
    )


_Function: TypeAlias = Callable[Concatenate[Flow, P], Any] | Callable[Concatenate[AsyncFlow, P], Any]
_Method: TypeAlias = Callable[Concatenate[Any, Flow, P], Any] | Callable[Concatenate[Any, AsyncFlow, P], Any]


class _WorkflowDecorator(Protocol):
    @overload
    def __call__(self, function: _Function[P], /) -> Workflow[P]: ...
    @overload
    def __call__(self, method: _Method[P], /) -> Workflow[P]: ...


@overload
def workflow(function: _Function[P], /) -> Workflow[P]: ...
@overload
def workflow(method: _Method[P], /) -> Workflow[P]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    rules: Mapping[Any, str] | None = None,
    schema: Any = None,
    migrate: Migration | None = None,
    max_temperature: float = DEFAULT_MAX_TEMPERATURE,
    budget: int | None = DEFAULT_BUDGET,
) -> _WorkflowDecorator: ...
def workflow(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    rules: Mapping[Any, str] | None = None,
    schema: Any = None,
    migrate: Migration | None = None,
    max_temperature: float = DEFAULT_MAX_TEMPERATURE,
    budget: int | None = DEFAULT_BUDGET,
) -> Any:
    """Make a function into a workflow. Its first argument is a `Flow`, or an `AsyncFlow` if it is async.

    `rules` merge parallel steps. `schema` is a pydantic model for the state, and `migrate` turns a state from
    under an older one into one that fits. Past `budget` bytes of state the runner warns.
    """

    def decorate(function: Callable[..., Any]) -> Workflow[...]:
        declared = Declared(
            rules=normalise_rules(rules),
            state_schema=StateSchema(schema, migrate),
            max_temperature=check_number(max_temperature, "max_temperature="),
            budget=None if budget is None else int(check_number(budget, "budget=")),
        )
        return Workflow(function, function_name(function, name, "workflow"), declared)

    return decorate if function is None else decorate(function)
