"""Whatever a server sends, reading it never fails, and its record gives back what came."""

import contextlib
import json

from hypothesis import example, given
from hypothesis import strategies as st

from gitstate import ModelError
from gitstate._commands.consent import may_ask_for
from gitstate._recording.chat.reply import read_reply
from gitstate._recording.protocols import asks_for_tool, is_whole, read_answer, read_request, streamed_response
from gitstate._recording.protocols.sse import STREAM_KEY, ArrayParser, Event, EventParser, unpack
from gitstate._values.tokens import token_usage

_FIELDS = (
    "choices delta content text index tool_calls function arguments name id type candidates parts thought message "
    "response output item usage content_block partial_json sequence_number reasoning_details function_call messages "
    "input contents role signature citation finish_reason functionCall error"
)
_KINDS = "message_start message_delta content_block_start content_block_delta response.output_item.done tool_use text"
leaves = st.sampled_from([None, True, 0, 1, -1, 1.5, "", "a", "{", '{"a":1}', *_KINDS.split()])
keys = st.sampled_from(_FIELDS.split())
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3))
objects = st.dictionaries(keys, values, max_size=3)


def shaped(**fields):
    """An object that mostly has these fields in this shape, so that the readers get far into it."""
    return st.fixed_dictionaries({}, optional={key: st.one_of(each, each, values) for key, each in fields.items()})


def some(items):
    return st.lists(items, min_size=1, max_size=2)


function = shaped(name=leaves, arguments=leaves)
blocks = some(shaped(type=leaves, text=leaves, index=leaves, thinking=leaves, thought=leaves, functionCall=function))
delta = shaped(
    content=leaves | blocks,
    text=leaves,
    partial_json=leaves,
    reasoning_details=blocks,
    function_call=function,
    tool_calls=some(shaped(index=leaves, id=leaves, function=function)),
)
chunks = (
    shaped(choices=some(shaped(index=leaves, delta=delta, text=leaves, message=delta)), usage=objects)
    | shaped(type=leaves, index=leaves, delta=delta | leaves, message=delta, content_block=delta, response=objects)
    | shaped(candidates=some(shaped(index=leaves, content=shaped(parts=blocks))))
)
_PIECES = (
    b"data:",
    b"event:",
    b" ",
    b"\n",
    b"\r",
    b":",
    b"[",
    b"]",
    b"{",
    b"}",
    b'"',
    b"\\",
    b",",
    b"1",
    b"\xc3",
    b"\xa9",
)
noise = st.lists(st.lists(st.sampled_from(_PIECES), min_size=1, max_size=5).map(b"".join), max_size=12)


@example([{"choices": [{"delta": {"content": piece}}]} for piece in ("It is ", 42, ".", "")])
@example([{"index": index, "delta": {"text": "a"}} for index in (1.0, 1, True)])
@example([{"choices": [{"delta": {"content": "a", "refusal": False}}]}])
@given(st.lists(chunks, max_size=4))
def test_any_chunks_are_assembled_and_kept_exactly(stream):
    sent = json.dumps(stream)
    events = [Event(None, chunk) for chunk in stream]
    response = json.loads(json.dumps(streamed_response(events, {"end": "closed"})))
    assert [event.data for event in unpack(response[STREAM_KEY])] == stream and json.dumps(stream) == sent
    for read in (read_answer, token_usage, lambda body: is_whole(events, body)):
        read(response)
    with contextlib.suppress(ModelError):
        read_reply(response, None, None)
    may_ask_for(response, is_model=True)
    assert all(type(asks_for_tool(event)) is bool for event in events)


@given(objects | shaped(messages=some(delta), input=some(objects), contents=some(shaped(parts=blocks))))
def test_any_body_reads_as_messages(body):
    assert all(type(message.text) is str for message in [*read_request(body), *filter(None, [read_answer(body)])])


@example(ArrayParser, [b"[[}", b"{"])
@given(st.sampled_from([EventParser, ArrayParser]), noise)
def test_any_bytes_give_the_same_events_wherever_they_are_cut(parser, pieces):
    cut = parser()
    assert [event for piece in pieces for event in cut.feed(piece)] == list(parser().feed(b"".join(pieces)))
