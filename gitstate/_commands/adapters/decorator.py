"""`@gitstate.tool`."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import recorder
from .calls import Call, covering, finish, off_loop

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Iterable, Iterator

F = TypeVar("F", bound="Callable[..., Any]")


@overload
def tool(function: F) -> F: ...
@overload
def tool(*, name: str | None = None, ignore: Iterable[str] = ()) -> Callable[[F], F]: ...
def tool(function: Any = None, *, name: str | None = None, ignore: Iterable[str] = ()) -> Any:
    """Let `gitstate record` store a function's calls, so that a replay or a fork answers them without running it.

    A call is matched by `name`, which should be what the model calls the tool, and by its arguments, except `self` and
    those in `ignore`. The function may be async, or a generator. Outside a recording it runs as it did.
    """
    if function is None:
        return lambda function: tool(function, name=name, ignore=ignore)  # type: ignore[call-overload]
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(tool(function.__func__, name=name, ignore=ignore))  # type: ignore[call-overload]
    title = name or getattr(function, "__name__", None)
    if not callable(function) or not title:
        raise TypeError(f'gitstate.tool takes a function, not {function!r}. To name one, write tool(name="...").')
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        signature = inspect.signature(lambda *args, **kwargs: None)
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    unknown = ignored - set(signature.parameters)
    if unknown and all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
        raise TypeError(f"{title} has no parameter {min(unknown)!r} to ignore.")
    ignored |= {"self", "cls"} & set(list(signature.parameters)[:1])
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)

    def describe(*args: Any, **kwargs: Any) -> Any:
        arguments = named_arguments(signature, args, kwargs)
        if arguments is None:  # the call fails before the function's first line
            return None
        return (_Yielding if yields else Call)(title, {k: v for k, v in arguments.items() if k not in ignored})

    recorder.announce(title)
    if not yields:
        return covering(function, describe, "gitstate")
    wrap = _generator if inspect.isgeneratorfunction(function) else _async_generator
    return functools.wraps(function)(wrap(function, describe))


def named_arguments(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any] | None:
    """The arguments by name, however they were passed, or None if they do not fit."""
    try:
        given = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError:
        return None
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(given.pop(parameter.name, {}))
    return given


class _Yielding(Call):
    """A generator's call. Its result is the list of what it gave, up to its end, its failure or its being closed."""

    def __init__(self, name: str, arguments: Any) -> None:
        super().__init__(name, arguments)
        self.items: list[Any] = []

    def changes(self, error: BaseException | None) -> Any:
        return None if error is None else self.items

    def apply(self, changes: Any, error: BaseException | None) -> None:
        self.items = changes or []

    def recorded(self) -> Iterator[Any]:
        try:
            items = self.answer()
        except Exception:
            yield from self.items
            raise
        yield from items if isinstance(items, list) else [items]

    def end(self, error: BaseException) -> None:
        ended = isinstance(error, (StopIteration, StopAsyncIteration, GeneratorExit))
        finish(self.ending(self.items, None if ended else error))


def _generator(function: Any, describe: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = describe(*args, **kwargs) if recorder.address() else None
        if call is None or call.is_repeat():
            return (yield from function(*args, **kwargs))
        if not call.begin(recorder.running_call()):
            return (yield from call.recorded())
        call.start()
        source, sent = function(*args, **kwargs), None
        try:
            while True:
                with call.entered():
                    call.items.append(source.send(sent))
                sent = yield call.items[-1]
        except BaseException as error:
            source.close()
            call.end(error)
            if isinstance(error, StopIteration):
                return error.value
            raise

    return wrapper


def _async_generator(function: Any, describe: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = describe(*args, **kwargs) if recorder.address() else None
        if call is None or call.is_repeat():
            call = _Yielding("", None)  # it is never begun, so nothing of it is reported
        elif await off_loop(call.begin, recorder.running_call()):
            call.start()
        else:
            for item in call.recorded():
                yield item
            return
        source, sent = function(*args, **kwargs), None
        try:
            while True:
                if call.running:
                    with call.entered():
                        call.items.append(await source.asend(sent))
                    sent = yield call.items[-1]
                else:
                    sent = yield await source.asend(sent)
        except BaseException as error:
            call.end(error)
            await source.aclose()
            if not isinstance(error, StopAsyncIteration):
                raise

    return wrapper
