from hypothesis import given
from hypothesis import strategies as st

from gitstate import Call, ToolCall
from gitstate._recording.protocols import assemble, read_exchange
from gitstate._recording.protocols.messages import Message, ToolResult
from gitstate._recording.protocols.sse import Event
from gitstate._values.tokens import token_usage

SEARCH = ToolCall("t1", "search", {"q": "x"})
CONVERSATION = [
    Message("system", "Be brief."),
    Message("user", "Look\n[image]"),
    Message("assistant", "", [SEARCH]),
    Message("tool", "found", result=ToolResult("t1", "search", "found")),
]
LOOK = {"role": "user", "content": [{"type": "text", "text": "Look"}, {"type": "image"}]}


def test_the_same_conversation_reads_alike_in_each_vendors_shape():
    function = {"name": "search", "arguments": '{"q": "x"}'}
    chat = [
        {"role": "system", "content": "Be brief."},
        LOOK,
        {"role": "assistant", "content": None, "tool_calls": [{"id": "t1", "function": function}]},
        {"role": "tool", "tool_call_id": "t1", "content": "found"},
    ]
    responses = [
        LOOK,
        {"type": "function_call", "call_id": "t1", **function},
        {"type": "function_call_output", "call_id": "t1", "output": "found"},
    ]
    messages = [
        LOOK,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "search", "input": {"q": "x"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "found"}]},
    ]
    for request in (
        {"messages": chat, "tools": [{"type": "function", "function": {"name": "search"}}]},
        {"instructions": "Be brief.", "input": responses, "tools": [{"type": "function", "name": "search"}]},
        {"system": [{"type": "text", "text": "Be brief."}], "messages": messages, "tools": [{"name": "search"}]},
    ):
        exchange = read_exchange(Call(name="llm", request=request))
        assert (exchange.seen, exchange.tools, exchange.said) == (CONVERSATION, ["search"], None)


def test_bare_text_as_an_outside_agent_may_report_it():
    exchange = read_exchange(Call(name="llm", request="Hello", response="Hi"))
    assert (exchange.seen, exchange.said) == ([Message("user", "Hello")], Message("assistant", "Hi"))


def test_anthropics_cached_tokens_count_as_input():
    assert token_usage({"usage": {"input_tokens": 3, "cache_read_input_tokens": 90, "output_tokens": 2}})[:3] == (
        93,
        2,
        90,
    )


keys = "messages choices message delta content tool_calls function arguments type text output tools usage index input"
keys += " candidates contents parts functionCall functionResponse citation content_block thinking id name item role"
scalars = st.sampled_from([None, 1, "", "x", "tool_use", "message_start", "content_block_delta", "response.done"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys.split()), inner)
)


@given(values, st.lists(values, max_size=4))
def test_any_shape_can_be_read(request, chunks):
    for response in (*chunks, assemble([Event(None, chunk) for chunk in chunks])):
        exchange = read_exchange(Call(name="llm", request=request, response=response))
        assert all(type(message.text) is str for message in [*exchange.seen, exchange.said] if message)
