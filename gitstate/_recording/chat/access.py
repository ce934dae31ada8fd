"""The part of a step's context that calls models."""

from __future__ import annotations

from typing import Any, Unpack

from gitstate._recording.chat.client import Stream, ask
from gitstate._recording.chat.reply import Reply
from gitstate._recording.chat.request import Options, Prompt
from gitstate._recording.http.background import await_, wait
from gitstate._recording.recorder import Recorder


class ModelAccess:
    _recorder: Recorder

    def llm(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        """Ask a model, given text or a list of messages. The call is recorded, and replayed from its record.

        system: a system message to put first.
        model: by default the workflow's `model=`, or else $GITSTATE_MODEL.
        temperature: 0 by default. None sends none, and the call is recorded as unpinned.
        max_tokens: the longest answer.
        tools: functions, or tool definitions as dicts, that the model may ask for in `reply.tool_calls`.
        returns: a pydantic model or other type; `reply.value` is the answer parsed as one.
        extra_body: further fields of the request. None removes a field.
        timeout: seconds for each attempt, or between the chunks of a stream; 600 by default.
        retries: further attempts after a rate limit, a server error or a lost connection; 3 by default.
        base_url, api_key, headers: by default $OPENAI_BASE_URL and $OPENAI_API_KEY. Never recorded.
        """
        return wait(ask(self._recorder, prompt, options))

    async def allm(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        """`llm` for async steps."""
        return await await_(ask(self._recorder, prompt, options))

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """Like `llm`, but gives the text as it arrives, and emits each piece as an event."""
        return Stream(self._recorder, prompt, options)

    def astream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """`stream` for async steps: read it with `async for`."""
        return Stream(self._recorder, prompt, options)

    def http_client(self) -> Any:
        """A client for a vendor's SDK, as in `OpenAI(http_client=ctx.http_client())`. It lasts for this step.

        Its requests are recorded, replayed and held to the temperature policy.
        """
        from gitstate._recording.http.sdk_client import make_client

        return make_client(self._recorder, asynchronous=False)

    def ahttp_client(self) -> Any:
        """`http_client` for an async SDK, as in `AsyncOpenAI(http_client=ctx.ahttp_client())`."""
        from gitstate._recording.http.sdk_client import make_client

        return make_client(self._recorder, asynchronous=True)
