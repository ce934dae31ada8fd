"""Recording LangChain's chat models: `invoke` and its kin where they reach the cache, and `stream` at its source."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks

from gitstate._commands.adapters.patching import each_subclass, require
from gitstate._recording.recorder import Ticket
from gitstate._recording.sources import FreshCall
from gitstate._values.tokens import token_usage
from gitstate.integrations.langgraph._capture import Caller, current_caller, wrap_method
from gitstate.integrations.langgraph._chat_form import chunk_of, read_call, response_of, result_of

# A model may call `super()`, its own stream, or another model. The outermost call is the one that is recorded.
_is_inside: contextvars.ContextVar[bool] = contextvars.ContextVar("gitstate_in_model", default=False)


def cover_models() -> None:
    for method in ("_generate_with_cache", "_agenerate_with_cache"):
        require(BaseChatModel, method, "messages", "stop", "run_manager")
    wrap_method(BaseChatModel, "_generate_with_cache", _generating)
    wrap_method(BaseChatModel, "_agenerate_with_cache", _agenerating)
    each_subclass(BaseChatModel, _cover_streams)


def _cover_streams(kind: type) -> None:
    # LangChain takes a class that has the base's own method for one that cannot stream.
    for method, wrap in (("_stream", _streaming), ("_astream", _astreaming)):
        wrap_method(kind, method, wrap, unless=vars(BaseChatModel)[method])


def _caller() -> Caller | None:
    return None if _is_inside.get() else current_caller()


def _begin(caller: Caller, model: BaseChatModel, messages: Any, stop: Any, options: dict[str, Any]) -> Ticket:
    call = read_call(model, messages, stop, options)
    return caller.open()[0].announce(FreshCall(**vars(call)) if caller.is_fresh else call)


def _finish(ticket: Ticket, result: ChatResult, *, complete: bool = True) -> None:
    response = response_of(result)
    usage = token_usage(response)
    ticket.finish(response, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, complete=complete)


def _finish_stream(ticket: Ticket, chunks: list[ChatGenerationChunk], *, complete: bool = True) -> None:
    if whole := merge_chat_generation_chunks(chunks):
        _finish(ticket, ChatResult(generations=[whole]), complete=complete)


@contextlib.contextmanager
def _asking(ticket: Ticket) -> Iterator[None]:
    token = _is_inside.set(True)
    try:
        yield
    except Exception as error:
        ticket.fail(error)
        raise
    finally:
        with contextlib.suppress(ValueError):  # an abandoned coroutine is closed in another context
            _is_inside.reset(token)


def _generating(generate: Any) -> Any:
    @functools.wraps(generate)
    def wrapper(self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        if not (caller := _caller()):
            return generate(self, messages, stop=stop, run_manager=run_manager, **options)
        ticket = _begin(caller, self, messages, stop, options)
        if ticket.recorded:
            result = result_of(ticket.recorded.response)
            if announce := getattr(self, "_replay_v2_events_for_cache_hit", None):
                announce(result.generations, run_manager=run_manager, **options)
            return result
        with _asking(ticket):
            result = generate(self, messages, stop=stop, run_manager=run_manager, **options)
        _finish(ticket, result)
        return result

    return wrapper


def _agenerating(generate: Any) -> Any:
    @functools.wraps(generate)
    async def wrapper(self: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        if not (caller := _caller()):
            return await generate(self, messages, stop=stop, run_manager=run_manager, **options)
        ticket = await asyncio.to_thread(_begin, caller, self, messages, stop, options)
        if ticket.recorded:
            result = result_of(ticket.recorded.response)
            if announce := getattr(self, "_areplay_v2_events_for_cache_hit", None):
                await announce(result.generations, run_manager=run_manager, **options)
            return result
        with _asking(ticket):
            result = await generate(self, messages, stop=stop, run_manager=run_manager, **options)
        await asyncio.to_thread(_finish, ticket, result)
        return result

    return wrapper


def _streaming(stream: Any) -> Any:
    def recorded(caller: Caller, self: Any, messages: Any, args: Any, options: Any) -> Iterator[ChatGenerationChunk]:
        ticket = _begin(caller, self, messages, *_stop_and_rest(args, options))
        if ticket.recorded:
            yield chunk_of(ticket.recorded.response)
            return
        with _asking(ticket):
            source = iter(stream(self, messages, *args, **options))
        chunks: list[ChatGenerationChunk] = []
        try:
            while True:
                with _asking(ticket):
                    if (chunk := next(source, None)) is None:
                        break
                chunks.append(chunk)
                yield chunk
        except GeneratorExit:
            getattr(source, "close", lambda: None)()
            _finish_stream(ticket, chunks, complete=False)
            raise
        _finish_stream(ticket, chunks)

    @functools.wraps(stream)
    def wrapper(self: Any, messages: Any, *args: Any, **options: Any) -> Any:
        caller = _caller()
        return recorded(caller, self, messages, args, options) if caller else stream(self, messages, *args, **options)

    return wrapper


def _astreaming(stream: Any) -> Any:
    async def recorded(caller: Caller, self: Any, messages: Any, args: Any, options: Any) -> AsyncIterator[Any]:
        ticket = await asyncio.to_thread(_begin, caller, self, messages, *_stop_and_rest(args, options))
        if ticket.recorded:
            yield chunk_of(ticket.recorded.response)
            return
        with _asking(ticket):
            source = aiter(stream(self, messages, *args, **options))
        chunks: list[ChatGenerationChunk] = []
        try:
            while True:
                with _asking(ticket):
                    if (chunk := await anext(source, None)) is None:
                        break
                chunks.append(chunk)
                yield chunk
        except GeneratorExit:
            _finish_stream(ticket, chunks, complete=False)
            if hasattr(source, "aclose"):
                await source.aclose()
            raise
        await asyncio.to_thread(_finish_stream, ticket, chunks)

    @functools.wraps(stream)
    def wrapper(self: Any, messages: Any, *args: Any, **options: Any) -> Any:
        caller = _caller()
        return recorded(caller, self, messages, args, options) if caller else stream(self, messages, *args, **options)

    return wrapper


def _stop_and_rest(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args[0] if args else options.get("stop"), {name: value for name, value in options.items() if name != "stop"}
