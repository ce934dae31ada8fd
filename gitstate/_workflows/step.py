"""Steps: functions that read one snapshot and make the next."""

from __future__ import annotations

import ast
import copy
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, Protocol, Self, overload

from gitstate._errors import InvalidArgument
from gitstate._format.names import check_name
from gitstate._values.paths import Path, PathLike, brief, parse_paths
from gitstate._values.policy import check_number

if TYPE_CHECKING:
    from gitstate._workflows.context import Context

P = ParamSpec("P")


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    name: str
    reads: list[Path] | None
    writes: list[Path] | None
    creative: bool
    reads_creative: bool
    retries: int
    timeout: float | None
    returns: Any


class Bindable(Generic[P]):
    """What steps and workflows share: a named function whose first argument the runner supplies."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.name = name
        self.__doc__, self.__module__ = function.__doc__, innermost(function).__module__
        self._function = function
        self._signature = inspect.signature(function)

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> Bound:
        """This with its arguments, for `flow.parallel`."""
        try:
            self._signature.bind(None, *args, **kwargs)
        except TypeError as error:
            raise InvalidArgument(
                f"{self.name!r} cannot take these arguments: {error}.",
                f"It is defined as {self.name}{self._signature}, and the runner supplies the first.",
            ) from None
        return Bound(self, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """One that was defined in a class body is a method."""
        home = getattr(self._function, "__qualname__", "").rpartition(".")[0]
        if instance is None or not any(kind.__qualname__ == home for kind in type(instance).__mro__):
            return self
        method = copy.copy(self)
        method._function = self._function.__get__(instance)
        method._signature = inspect.signature(method._function)
        return method

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise InvalidArgument(
            f"{self.name!r} was called directly, so nothing would be recorded.",
            f"Inside a workflow, write flow.run({self.name}, ...); a workflow begins with .start(store, name).",
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


@dataclass(frozen=True)
class Bound:
    """A step or a workflow with its arguments."""

    target: Bindable[...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Step(Bindable[P]):
    """A function that `@gitstate.step` has made into a step."""

    def __init__(self, function: Callable[..., Any], options: StepOptions) -> None:
        super().__init__(function, options.name)
        self._options = options
        # Taken now: by the time the step runs, a deploy may have replaced the file.
        self._code = _code_digest(innermost(function))


def as_bound(item: object, *args: Any, **kwargs: Any) -> Bound:
    if isinstance(item, Bindable):
        return item.bind(*args, **kwargs)
    if isinstance(item, Bound):
        return item.target.bind(*item.args, *args, **item.kwargs, **kwargs) if args or kwargs else item
    raise InvalidArgument(
        f"{brief(item)} is not a step or a workflow.", "Decorate it with @gitstate.step, and use .bind() for arguments."
    )


def innermost(function: Any) -> Any:
    """The function that holds the code, behind decorators, partials and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return innermost(function.func)
    return function if inspect.isroutine(function) or inspect.isclass(function) else innermost(type(function).__call__)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(innermost(function))


def _code_digest(function: Any) -> str:
    """Comments, layout and decorators do not count."""
    code = getattr(function, "__code__", None)
    return hashlib.sha256(_code_text(code).encode(errors="backslashreplace")).hexdigest()[:16] if code else ""


@functools.lru_cache(maxsize=1024)
def _source_text(source: str) -> str:
    [definition] = ast.parse(textwrap.dedent(source)).body
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        raise SyntaxError(source)
    definition.decorator_list = []
    return ast.unparse(definition)


def _code_text(code: Any) -> str:
    try:
        return _source_text(inspect.getsource(code))
    except (OSError, SyntaxError, ValueError):  # a lambda, or code typed at a prompt
        constants = [_code_text(c) if inspect.iscode(c) else repr(c) for c in code.co_consts]
        return repr((code.co_code, code.co_names, constants))


class _StepDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], Any], /) -> Step[P]: ...
    @overload
    def __call__(self, method: Callable[Concatenate[Any, Context, P], Any], /) -> Step[P]: ...


@overload
def step(function: Callable[Concatenate[Context, P], Any], /) -> Step[P]: ...
@overload
def step(method: Callable[Concatenate[Any, Context, P], Any], /) -> Step[P]: ...
@overload
def step(
    *,
    name: str | None = None,
    reads: Sequence[PathLike] | None = None,
    writes: Sequence[PathLike] | None = None,
    creative: bool = False,
    reads_creative: bool = False,
    retries: int = 0,
    timeout: float | None = None,
    returns: Any = None,
) -> _StepDecorator: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    reads: Sequence[PathLike] | None = None,
    writes: Sequence[PathLike] | None = None,
    creative: bool = False,
    reads_creative: bool = False,
    retries: int = 0,
    timeout: float | None = None,
    returns: Any = None,
) -> Any:
    """Make a function, sync or async, into a step. Its first argument is a `Context`.

    `reads` and `writes` are enforced when given; `*` stands for one key. A `creative` step may call models at
    any temperature, and only a step with `reads_creative` may use what it wrote. `timeout` is in seconds, for
    each of the 1 + `retries` attempts. `returns` is a type to rebuild the recorded return value as.
    """

    def decorate(function: Callable[..., Any]) -> Step[...]:
        options = StepOptions(
            name=function_name(function, name, "step"),
            reads=None if reads is None else parse_paths(reads, "reads"),
            writes=None if writes is None else parse_paths(writes, "writes"),
            creative=bool(creative),
            reads_creative=bool(reads_creative),
            retries=int(check_number(retries, "retries=")),
            timeout=None if timeout is None else check_number(timeout, "timeout="),
            returns=returns,
        )
        return Step(function, options)

    return decorate if function is None else decorate(function)


def function_name(function: object, name: str | None, decorator: str) -> str:
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidArgument(
            f"@gitstate.{decorator} cannot be applied to {brief(function)}.",
            "Apply it to a function that does not yield, and give options by keyword.",
        )
    while isinstance(function, functools.partial):
        function = function.func
    own_name = getattr(function, "__name__", type(function).__name__)
    return check_name(own_name if name is None else name, f"a {decorator}")


def function_of(target: Bindable[...]) -> Callable[..., Any]:
    return target._function
