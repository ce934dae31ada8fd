"""Loading FLOW: a workflow in a Python file that the user names."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import inspect
import pathlib
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gitstate._cli.tracebacks import flow_files
from gitstate._errors import InvalidArgument
from gitstate._store.history import nearest
from gitstate._workflows.step import Bound, function_of
from gitstate._workflows.workflow import Workflow


class LoadedFlow(NamedTuple):
    """A workflow, with what its file supplies in place of a Python caller."""

    workflow: Workflow[...]
    functions: Mapping[str, Any]
    deps: Any


@contextlib.contextmanager
def load_flow(flow: str) -> Iterator[LoadedFlow]:
    """`flow` is file.py or file.py:name."""
    file, name = split_flow(flow)
    with load_module(file) as module:
        workflow, functions = _choose(module, file, name), getattr(module, "gitstate_functions", {})
        if not isinstance(functions, Mapping):
            raise InvalidArgument(f"gitstate_functions in {file} is not a mapping.", "Map rules' names to functions.")
        with _deps(getattr(module, "gitstate_deps", lambda: None), file) as deps:
            yield LoadedFlow(workflow, functions, deps)


@contextlib.contextmanager
def _deps(make: Any, file: str) -> Iterator[Any]:
    if not callable(make) or inspect.iscoroutinefunction(make) or inspect.isasyncgenfunction(make):
        raise InvalidArgument(
            f"gitstate_deps in {file} is not a plain function.",
            "Write `def gitstate_deps():`, and return or yield what steps should get as ctx.deps.",
        )
    if inspect.isgeneratorfunction(make):
        with contextlib.contextmanager(make)() as deps:
            yield deps
    else:
        yield make()


def split_flow(flow: str) -> tuple[str, str]:
    file, colon, name = flow.rpartition(":")
    return (file, name) if colon and name.isidentifier() and not pathlib.Path(flow).is_file() else (flow, "")


@contextlib.contextmanager
def load_module(file: str) -> Iterator[ModuleType]:
    """Import a file with its folder on the path, as `python file.py` would, but not as `__main__`."""
    path = pathlib.Path(file).expanduser().resolve()
    if not path.is_file():
        raise InvalidArgument(f"There is no file {file!r}.", "Give a Python file, as file.py or file.py:name.")
    # Under its own name, a sibling that imports it gets this same module, and recorded class names stay true.
    name = path.stem
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = "_flow_" + "".join(char if char.isalnum() else "_" for char in name)
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    flow_files.add(str(path))
    sys.path.insert(0, str(path.parent))
    try:
        _execute(module, path)
        yield module
    finally:
        sys.modules.pop(name, None)
        with contextlib.suppress(ValueError):
            sys.path.remove(str(path.parent))


def _execute(module: ModuleType, path: pathlib.Path) -> None:
    try:
        # Compiled afresh: cached bytecode misses an edit that keeps the file's size within one second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except SystemExit:
        raise InvalidArgument(
            f"{path.name} exited while it was being imported.",
            'Put what it does as a script under `if __name__ == "__main__":`.',
        ) from None


def _choose(module: ModuleType, file: str, name: str) -> Workflow[...]:
    found = {key: value for key, value in vars(module).items() if isinstance(value, Workflow)}
    if not found:
        hint = "Mark a function with @gitstate.workflow. For any other program, see `gitstate record --help`."
        raise InvalidArgument(f"{file} has no workflow.", hint)
    if name:
        named = {workflow.name: workflow for workflow in found.values()} | found
        if name not in named:
            hint = nearest(name, named) + f"It has {', '.join(found)}."
            raise InvalidArgument(f"{file} has no workflow {name!r}.", hint)
        return named[name]
    names = {workflow: key for key, workflow in reversed(found.items())}
    used = {other for workflow in names for other in _used_by(workflow)}
    outermost = [workflow for workflow in reversed(names) if workflow not in used] or list(names)
    candidates = [workflow for workflow in outermost if workflow.__module__ == module.__name__] or outermost
    if len(candidates) > 1:
        raise InvalidArgument(
            f"{file} has several workflows: {', '.join(names[workflow] for workflow in candidates)}.",
            f"Name one, as in {file}:{names[candidates[0]]}.",
        )
    return candidates[0]


def _used_by(workflow: Workflow[...]) -> Iterator[Workflow[...]]:
    """The other workflows that its code names, itself or through the functions and tables of its file."""
    pending: list[object] = [inspect.unwrap(function_of(workflow))]
    seen = {id(workflow)}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Workflow):
            yield item
        elif isinstance(item, Bound):
            pending.append(item.target)
        elif isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, FunctionType) and item.__module__ == workflow.__module__:
            pending += map(item.__globals__.get, _names_in(item.__code__))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
