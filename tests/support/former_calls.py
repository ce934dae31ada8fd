"""The workflow behind former-calls.bundle: calls and values that release 1.0 wrote in a form that has since changed.

That release recorded the bundle, against the answers below. It is never recorded again.
"""

import openai
import pydantic

import gitstate
from support.exchanges import chunk, completion, sent, streamed
from support.model import Answer


class Node(pydantic.BaseModel):
    kids: list["Node"]


class Account(pydantic.BaseModel):
    number: int = pydantic.Field(0, serialization_alias="no")
    key: pydantic.SecretStr


@gitstate.step
def urls(ctx):
    client, origin = ctx.http_client(), ctx.deps
    answers = [
        client.post(f"{origin}/openai/deployments/big/chat/completions?api-version=1", json={"messages": []}),
        client.post(f"{origin}/v1beta/models/flash:streamGenerateContent", json={"contents": []}),
        client.get(f"{origin}/v1/files?after=a"),
        client.post(f"{origin}/v1/sessions", json={"resources": [{"authorization_token": "made-up"}]}),
    ]
    ctx.set("outputs/urls", [[answer.status_code, answer.json()] for answer in answers])


@gitstate.step
def replies(ctx):
    asked = [ctx.llm("refuse"), ctx.llm("break"), ctx.llm("think"), ctx.llm("tree", returns=Node)]
    ctx.set("outputs/replies", [[reply.text, reply.output_tokens] for reply in asked])
    ctx.set("outputs/pieces", list(ctx.stream("blocks")))


@gitstate.step(returns=Account)
async def objects(ctx):
    sdk = openai.OpenAI(http_client=ctx.http_client(), api_key="k", base_url=f"{ctx.deps}/v1")
    message = sdk.chat.completions.create(model="m", messages=[]).choices[0].message
    ctx.set("outputs/message", message)
    ctx.call("mail", lambda message: "sent", message, effect=True)
    ctx.set("outputs/again", ctx.llm([message]).text)
    return Account(number=7, key="made-up")


@gitstate.step
def note(ctx, account, message):
    ctx.set("outputs/number", account.number)


@gitstate.workflow
def former(flow):
    flow.run(urls)
    flow.run(replies)
    flow.run(note, flow.run(objects), openai.types.chat.ChatCompletionMessage(role="assistant"))
    flow.wait("go")


ANSWERS = [
    "azure",
    sent([{"candidates": [{"content": {"parts": [{"text": "gemini"}]}, "finishReason": "STOP"}]}]),
    sent({"data": []}),
    Answer(status=201, body=b"{}"),
    sent(completion(None, refusal="No.")),
    sent(completion("half", "error")),
    sent(completion(usage={"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 100})),
    '{"kids": []}',
    streamed(chunk(content=[{"type": "text", "text": "lost"}]), chunk("stop", content="kept"), "[DONE]"),
    "first",
    "second",
]
