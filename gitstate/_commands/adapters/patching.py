"""Changing a framework's classes in such a way that a version which does not fit is left working."""

from __future__ import annotations

import functools
import importlib
import sys
import types

from . import recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Wrap = Callable[[Any], Any]

_DISTRIBUTIONS = {
    "agents": "openai-agents",
    "google": "google-adk",
    "langchain_core": "langchain-core",
    "pydantic_ai": "pydantic-ai-slim",
}


def install(module: Any, target: str) -> None:
    """Call the function that `target` names with a module that was just imported."""
    path, _, function = target.partition(":")
    try:
        getattr(importlib.import_module(f"{__package__}.{path}"), function)(module)
    except Exception as error:
        report_unfit(module.__name__, error)


def report_unfit(module: str, error: Exception) -> None:
    top = module.partition(".")[0]
    name = _DISTRIBUTIONS.get(top, top)
    try:
        version = importlib.import_module("importlib.metadata").version(name)
    except Exception:
        version = str(getattr(sys.modules.get(top), "__version__", ""))
    # `agents` is also what many people call a package of their own.
    if version or top != "agents":
        recorder.report(unfit={"framework": name, "version": version, "reason": f"{type(error).__name__}: {error}"})


def require(owner: Any, method: str, *parameters: str) -> None:
    """Raise unless the method is there with these parameters. An adapter checks all it needs before its first patch."""
    import inspect

    missing = set(parameters) - set(inspect.signature(getattr(owner, method)).parameters)
    if missing:
        raise TypeError(f"{owner.__name__}.{method} has no parameter {', '.join(sorted(missing))}")


def is_patched(function: Any) -> bool:
    # `functools.wraps` copies the mark to anyone's wrapper, which may do more than call the function.
    function = getattr(function, "__func__", function)
    return function is not None and getattr(function, "_gitstate_patch", None) is function


def marked(wrapper: Any) -> Any:
    wrapper._gitstate_patch = wrapper
    return wrapper


def patch(owner: type, method: str, wrap: Wrap) -> None:
    """Replace a plain method, the class's own or inherited, unless that is done already."""
    found = next((vars(base)[method] for base in owner.__mro__ if method in vars(base)), None)
    if isinstance(found, types.FunctionType) and not is_patched(found):
        setattr(owner, method, marked(wrap(found)))


def each_subclass(base: type, visit: Callable[[Any], None]) -> None:
    """Visit a class, its subclasses, and each subclass that is defined later."""
    visit = guarded(base, visit)
    original = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, **options: Any) -> None:
        inherited = super(base, cls).__init_subclass__ if original is None else original.__get__(None, cls)  # type: ignore[arg-type]
        inherited(**options)
        visit(cls)

    classes = [base]
    for kind in classes:
        visit(kind)
        classes += type.__subclasses__(kind)
    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment,arg-type]


def after_init(owner: Any, visit: Callable[[Any], None]) -> None:
    original, visit = owner.__init__, guarded(owner, visit)

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        visit(args[0])

    owner.__init__ = init


def guarded(owner: type, function: Callable[..., None]) -> Callable[..., None]:
    """The function, with its failure reported as a misfit of the owner's framework instead of raised in the agent."""

    def attempt(*args: Any) -> None:
        try:
            function(*args)
        except Exception as error:
            report_unfit(owner.__module__, error)

    return attempt
