import itertools
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gitstate
from gitstate._recording.protocols.sse import Event, EventParser, pack, unpack
from support.model import Answer
from support.one_step import calls, record, stored_text, workflow_of
from support.sharing import every_object

SSE = {"content-type": "text/event-stream"}


def sse(*chunks):
    return Answer(body="".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode(), headers=SSE)


def delta(reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": reason}]}


def test_a_stream_replays_chunk_for_chunk(store, model):
    model.script(Answer(chunks=["Par", "is", "."], tool_calls=[("mark", {"city": "Paris"})]))

    def ask(ctx):
        stream = ctx.stream("?")
        return [list(stream), stream.reply.text, stream.reply.tool_calls[0].arguments, stream.reply.output_tokens]

    assert record(store, ask) == [["Par", "is", "."], "Paris.", {"city": "Paris"}, 4]
    [call] = calls(store)
    assert (call.complete, call.response["choices"][0]["message"]["content"]) == (True, "Paris.")


def test_pieces_are_emitted(store, model):
    model.script(Answer(chunks=["a", "b"]))
    events = []
    workflow_of(lambda ctx: "".join(ctx.stream("?"))).start(store, "r", on_event=events.append)
    assert [event.data for event in events if event.kind == "emit"] == ["a", "b"]


def two_then_return(ctx):
    return list(itertools.islice(ctx.stream("?"), 2))


def two_then_close(ctx):
    with ctx.stream("?") as stream:
        return [next(stream), next(stream)]


async def two_async(ctx):
    async with ctx.astream("?") as stream:
        return [await anext(stream), await anext(stream)]


@pytest.mark.parametrize("reader", [two_then_return, two_then_close, two_async])
def test_chunks_pass_through_at_once_and_a_stream_left_early_is_marked_incomplete(store, model, reader):
    model.script(Answer(chunks=["a", "b", "c"], hold=threading.Event()))
    assert record(store, reader) == ["a", "b"]
    [call] = calls(store)
    assert (call.complete, call.response["choices"][0]["message"]["content"]) == (False, "ab")


def test_a_replay_cannot_read_past_the_record(store, model):
    record(store, two_then_return)
    with pytest.raises(gitstate.ReplayDivergence):
        workflow_of(lambda ctx: list(ctx.stream("?"))[:2]).replay(store, "r")


BROKEN = [
    (Answer(chunks=["a"], drop=True), "connection to the model server failed"),
    (Answer(chunks=["a"], hold=threading.Event()), "did not answer in time"),
    (sse(delta(content="a")), "ended before its answer did"),
    (sse(delta(content="a"), {"error": {"message": "Overloaded"}}), "failed while streaming: Overloaded"),
]


@pytest.mark.parametrize(("answer", "message"), BROKEN)
def test_a_broken_stream_replays_its_chunks_and_then_its_error(store, model, answer, message):
    model.script(answer)

    def ask(ctx):
        pieces = []
        try:
            for piece in ctx.stream("?", timeout=1.5 if answer.hold else 60):
                pieces += [piece]
        except gitstate.ModelError as error:
            return [pieces, str(error)]

    pieces, error = record(store, ask)
    assert (pieces, calls(store)[0].complete) == (["a"], False)
    assert message in error


def test_a_resume_asks_again_for_a_broken_stream(store, model):
    model.script(Answer("cut", drop=True), "whole")
    workflow = workflow_of(lambda ctx: "".join(ctx.stream("?")))
    with pytest.raises(gitstate.ModelError):
        workflow.start(store, "r")
    assert workflow.resume(store, "r").head().get("outputs/result") == "whole"


@pytest.mark.parametrize(
    "answer",
    [
        sse(delta(content="whole"), delta("stop")),
        Answer(body=b'{"choices": [{"message": {"content": "whole"}}]}'),
    ],
    ids=["no closing event", "no streaming"],
)
def test_servers_that_stream_in_their_own_way(store, model, answer):
    model.script(answer)
    assert record(store, lambda ctx: list(ctx.stream("?"))) == ["whole"]
    assert calls(store)[0].complete


def test_tool_calls_that_are_not_numbered_stay_apart(store, model):
    parts = [{"id": id, "function": {"name": "f", "arguments": '{"n": '}} for id in "ab"]
    rest = [{"function": {"arguments": f"{n}}}"}} for n in (1, 2)]
    model.script(sse(*(delta(tool_calls=[part]) for part in (parts[0], rest[0], parts[1], rest[1])), delta("stop")))

    def ask(ctx):
        list(stream := ctx.stream("?"))
        return [[call.id, call.arguments] for call in stream.reply.tool_calls]

    assert record(store, ask) == [["a", {"n": 1}], ["b", {"n": 2}]]


def test_a_secret_spelled_over_several_chunks_is_redacted(tmp_path, model):
    model.script(Answer(chunks=["It is ", "swor", "dfish-2", "4 ok"]))
    with gitstate.Store(tmp_path, redact=["swordfish-24"]) as store:
        assert record(store, lambda ctx: "".join(ctx.stream("?"))) == "It is [redacted] ok"
        assert "swor" not in stored_text(store)
        assert "dfish" not in stored_text(store)


@pytest.mark.parametrize(
    "piece",
    [
        lambda text: {"content": text if "swor" in text else [{"type": "text", "text": text}]},
        lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
        lambda text: {"reasoning_details": [{"type": "reasoning.summary", "summary": text, "index": 0}]},
        lambda text: {"thinking_blocks": [{"type": "thinking", "thinking": text}]},
        lambda text: {"audio": {"transcript": text}},
        lambda text: {"function_call": {"arguments": text}},
    ],
)
@pytest.mark.parametrize("when", ["as it is written", "by clean"])
def test_a_secret_spelled_inside_a_deltas_lists_and_objects_is_redacted(tmp_path, model, piece, when):
    model.script(sse(*(delta(**piece(text)) for text in ["It is swor", "dfi", "sh-24 ok"]), delta("stop")))
    with gitstate.Store(tmp_path, redact=[] if when == "by clean" else ["swordfish-24"]) as store:
        record(store, lambda ctx: len(list(ctx.stream("?"))) > 9)
        run = gitstate.clean_copy(store, "r", "c", redact=["swordfish-24"]) if when == "by clean" else store.open("r")
        stored = every_object(run.path)
    assert b"It is [redacted] ok" in stored and b"swor" not in stored and b"sh-24" not in stored


def test_a_long_stream_is_recorded_in_a_few_bytes_a_chunk(store, model):
    model.script(Answer(chunks=["word "] * 500))
    record(store, lambda ctx: len(list(ctx.stream("?"))))
    assert len(json.dumps(calls(store)[0].response)) < 500 * 20


texts = st.text(max_size=4)
events = st.one_of(
    st.builds(lambda text: Event(None, delta(content=text)), texts),
    st.builds(lambda a, b: Event(None, delta(content=a, reasoning=b)), texts, texts),
    st.builds(lambda a, b: Event(None, delta(content=[{"text": a}, {"thinking": [{"text": b}]}])), texts, texts),
    st.builds(lambda text: Event(None, delta(content=[{"text": text}])), texts),
    st.builds(lambda text: Event(None, delta(tool_calls=[{"index": 1, "function": {"arguments": text}}])), texts),
    st.builds(lambda text, n: Event("d", {"type": "d", "delta": text, "sequence_number": n}), texts, st.integers(0, 2)),
    st.builds(lambda text, n: Event("block", {"index": n, "delta": {"text": text}}), texts, st.integers(0, 1)),
    st.sampled_from([Event(None, "[DONE]"), Event("note", "two\nlines")]),
)


@given(st.lists(events, max_size=20))
def test_packing_loses_nothing(stream):
    assert unpack(json.loads(json.dumps(pack(stream)))) == stream


@given(st.lists(events, max_size=6), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_events_parse_however_the_bytes_are_cut(stream, newline, size):
    data = b"\xef\xbb\xbf" + b": keep-alive\n\n".join(event.encode() for event in stream).replace(b"\n", newline)
    parser = EventParser()
    assert [event for at in range(0, len(data), size) for event in parser.feed(data[at : at + size])] == stream
