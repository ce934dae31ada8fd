"""Loading FLOW: a workflow in a Python file that the user names."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import pathlib
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from gitstate._cli.tracebacks import flow_files
from gitstate._errors import InvalidArgument
from gitstate._store.history import nearest


@contextlib.contextmanager
def load_workflow(flow: str) -> Iterator[Any]:
    """`flow` is file.py or file.py:name."""
    file, name = split_flow(flow)
    with load_module(file) as module:
        yield _choose(module, file, name)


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
        # Compiled afresh: cached bytecode misses an edit that keeps the file's size within one second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        sys.modules.pop(name, None)
        with contextlib.suppress(ValueError):
            sys.path.remove(str(path.parent))


def _choose(module: ModuleType, file: str, name: str) -> Any:
    workflow_class = importlib.import_module("gitstate._workflows.workflow").Workflow
    found = {key: value for key, value in vars(module).items() if isinstance(value, workflow_class)}
    if not found:
        raise InvalidArgument(f"{file} has no workflow.", "Mark a function with @gitstate.workflow.")
    if name:
        if name not in found:
            hint = nearest(name, found) + f"It has {', '.join(found)}."
            raise InvalidArgument(f"{file} has no workflow {name!r}.", hint)
        return found[name]
    return next(iter(found.values()))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
