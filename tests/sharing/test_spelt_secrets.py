"""A secret that an answer spells out in pieces is taken out, when it is written and by `clean`."""

import json

import pytest

import gitstate
from gitstate._recording.protocols import streamed_response
from gitstate._recording.protocols.sse import Event, unpack
from support.sharing import every_object

SECRET, PIECES = "Zqx Wéjv", ["It is ", "Zqx", " Wé", "jv", "."]


def token(text, shown=None):
    own = {"token": shown or text, "logprob": -0.5, "bytes": list(text.encode())}
    return {**own, "top_logprobs": [own]}


def chat(tokens):
    return {"choices": [{"message": {"content": "".join(PIECES)}, "logprobs": {"content": tokens}}]}


def stream(chunks):
    return streamed_response([Event(None, chunk) for chunk in chunks], {"end": "closed"})


def delta(piece, index=0, **more):
    return {"choices": [{"index": index, "delta": {"content": piece}, **more}]}


ANSWERS = {
    "chat": chat([token(piece) for piece in PIECES]),
    "long": chat([token(piece) for piece in ["word "] * 1500 + PIECES]),
    "cut characters": chat([token(piece, piece.replace("é", "\\xc3\\xa9")) for piece in PIECES]),
    "completions": {"logprobs": {"tokens": [p.replace(" ", "Ġ") for p in PIECES], "top_logprobs": [{"Zqx": -1}]}},
    "gemini": {
        "logprobsResult": {
            "chosenCandidates": [{"token": piece, "tokenId": 90210} for piece in PIECES],
            "topCandidates": [{"candidates": [{"token": piece}]} for piece in PIECES],
        }
    },
    "two choices": stream(delta(p, n, logprobs={"content": [token(p)]}) for p in PIECES for n in range(2)),
    "responses": stream({"type": "response.output_text.delta", "delta": p, "logprobs": [token(p)]} for p in PIECES),
    "arguments": stream({"choices": [{"delta": {"tool_calls": [{"function": {"arguments": p}}]}}]} for p in PIECES),
    "custom tool": stream({"choices": [{"delta": {"tool_calls": [{"custom": {"input": p}}]}}]} for p in PIECES),
    "another vendor": stream({"delta": {"message": {"content": {"text": piece}}}} for piece in PIECES),
    "raw events": "".join(f"data: {json.dumps(delta(piece))}\n\n" for piece in PIECES),
    "raw lines": {"body": "".join(json.dumps({"response": piece, "done": False}) + "\n" for piece in PIECES)},
}


@gitstate.workflow
def asks(flow):
    flow.run(gitstate.step(name="ask")(lambda ctx: ctx.set("outputs/answer", ctx.call("ask", lambda: ctx.deps))))


def traces(run):
    stored = every_object(run.path)
    return [trace for trace in (b"Zqx", b"90, 113, 120", b"90,113,120", b": 90210") if trace in stored]


@pytest.mark.parametrize("answer", ANSWERS)
def test_no_piece_remains(store, tmp_path, answer):
    assert traces(asks.start(store, "a", deps=ANSWERS[answer]))
    copy = gitstate.clean_copy(store, "a", "b", redact=[SECRET])
    assert traces(copy) == [] and asks.replay(store, "b").calls == 1
    with gitstate.Store(tmp_path / "redacting", redact=[SECRET]) as redacting:
        assert traces(asks.start(redacting, "a", deps=ANSWERS[answer])) == []


def test_the_pieces_still_add_up_and_other_answers_keep_theirs(store):
    clean = chat([token("Yes")])["choices"][0]["logprobs"]
    asks.start(store, "a", deps=[ANSWERS["responses"], {"logprobs": clean}])
    leaked, other = gitstate.clean_copy(store, "a", "b", redact=[SECRET]).head().get("outputs/answer")
    events = [event.data for event in unpack(leaked["event_stream"])]
    assert "".join(data["delta"] for data in events) == "It is [redacted]."
    assert "".join(data["logprobs"][0]["token"] for data in events) == "It is [redacted]."
    assert other == {"logprobs": clean}


@pytest.mark.parametrize("depth", [1, 2])
def test_clean_sees_through_the_escapes_of_a_tool_calls_arguments(store, depth):
    def arguments(password):
        text = json.dumps({"user": "Zoë", "password": password})
        return json.dumps({"body": text}) if depth == 2 else text

    asks.start(store, "a", deps={"arguments": arguments('Zqx"é\\')})
    copy = gitstate.clean_copy(store, "a", "b", redact=['Zqx"é\\'])
    assert (copy.head().get("outputs/answer/arguments"), traces(copy)) == (arguments("[redacted]"), [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("ending", ["", "\r\n終"])
def test_clean_takes_out_of_utf_16_what_the_scan_finds_there(store, encoding, ending):
    store.create("a", {"file": f"鍵\r\nkey sk-{'a1' * 15}{ending}".encode(encoding)})
    copy = gitstate.clean_copy(store, "a", "b", credentials=True)
    assert copy.head().get("file").decode(encoding) == f"鍵\r\nkey [redacted]{ending}"
