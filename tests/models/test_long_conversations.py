"""A conversation that is sent again is encoded and stored by a shorter route, to the same bytes."""

import copy
import hashlib
import json
import random
import threading

import pytest

import gitstate
from gitstate._format.tree import Tree
from gitstate._store.call_entries import write_call
from gitstate._store.call_log import CallLog
from gitstate._store.interface import call_log_of, history_of
from gitstate._values import conversations
from gitstate._values.conversations import plain_request, request_json
from gitstate._values.tagged import dumps, fingerprint
from support.git import assert_fsck_clean
from support.one_step import calls, record, stored_text, workflow_of
from support.values import assert_same

ODD = [1, 1.0, True, None, "é\ud800", b"\0", float("nan"), 2**2000, {"$bytes": "AA=="}, "x" * 9000, "A line.\n" * 3000]


def conversation(length):
    return [{"role": "user", "content": f"message {n} " * 40} for n in range(length)]


def edited(messages, chance):
    messages, at = copy.deepcopy(messages), chance.randrange(len(messages))
    match chance.randrange(7):
        case 0:
            messages[at]["extra"] = chance.choice(ODD)
        case 1:
            messages[at] = dict(reversed(messages[at].items()))
        case 2:
            messages = messages[: max(at, 9)]
        case 3:
            messages = messages[1:] + conversation(2)
        case 4:
            for message in chance.sample(messages, 6):
                message["turn"] = at
        case _:
            messages += conversation(chance.randrange(1, 40))
    return messages


@pytest.mark.parametrize("seed", range(3))
def test_keys_ids_and_trees_are_those_that_the_format_specifies(store, seed):
    chance, requests = random.Random(seed), [{"z": 1, "messages": conversation(60), "a": [1]}]
    for _ in range(30):
        requests.append({**requests[-1], "messages": edited(requests[-1]["messages"], chance)})

    def ask(ctx):
        for request in requests:
            call = gitstate.Call(kind="model", name="llm", request=request)
            if not (ticket := ctx._recorder.announce(call)).recorded:
                ticket.finish("answer")

    record(store, ask)
    run = store.open("r")
    log = call_log_of(run)
    for request, call in zip(requests, calls(store), strict=True):
        assert_same(call.request, request)
        entry = log.find(call.id)
        fields = log.fields(entry)
        assert fields["key"] == hashlib.sha256(fingerprint(["model", "llm", request]).encode()).hexdigest()
        assert call.id == hashlib.sha256(fields["salt"].encode() + dumps([request, "answer"])).hexdigest()[:32]
        fresh = Tree(history_of(run).repository.read, cut_text=True)
        assert fresh.objects.folder(entry.tree)["request"] == fresh.store(request)
    assert_fsck_clean(run.path)


def test_a_message_is_not_encoded_for_each_turn(store, model, monkeypatch):
    encoded = []
    monkeypatch.setattr(conversations, "dumps", lambda value: encoded.append(value) or dumps(value))
    messages = [{"role": "user", "content": f"only here {n} " * 40} for n in range(100)]
    record(store, lambda ctx: [ctx.llm(messages[:length]).text for length in range(80, 100)])
    assert 99 <= sum(value in messages for value in encoded) <= 4 * 99  # marshal has a few forms of one value
    assert model.requests[-1].body["messages"] == messages[:99]


def test_a_message_that_changes_in_place_is_seen():
    messages = conversation(10)
    for value in (1, True, 1.0):
        messages[3]["n"] = value
        assert_same(json.loads(request_json(plain_request({"messages": messages})))["messages"], messages)


def test_what_cannot_be_sent_is_refused_by_path():
    messages = conversation(10)
    messages[9]["before"] = messages[9]["after"] = messages[9]
    with pytest.raises(gitstate.InvalidState, match=r"messages/9/before.* contains itself"):
        plain_request({"messages": messages})
    with pytest.raises(TypeError):
        request_json(plain_request({"messages": [*conversation(9), {"content": b"x"}]}))


def test_a_secret_learned_later_is_redacted_in_messages_seen_before(tmp_path, model):
    secrets, messages = [], [*conversation(20), {"role": "user", "content": "hunter2"}]
    with gitstate.Store(tmp_path / "s", redact=lambda text: "[gone]" if text in secrets else text) as store:
        workflow = workflow_of(lambda ctx: ctx.llm(messages).text)
        workflow.start(store, "first")
        secrets.append("hunter2")
        workflow.start(store, "r")
        assert "hunter2" not in stored_text(store)
    assert model.prompts == ["hunter2"] * 2


def test_a_conversation_goes_on_after_its_calls_were_dropped(store, model):
    ask = gitstate.step(name="ask")(lambda ctx, length: ctx.llm(conversation(length)).text)

    @gitstate.workflow
    def chat(flow):
        flow.run(ask, 100)
        flow.wait("go")
        flow.run(ask, 101)

    run = chat.start(store, "r")
    gitstate.drop_calls(run)
    run.send("go", True)
    assert chat.resume(store, "r").head().calls()[0].request["messages"] == conversation(101)
    assert_fsck_clean(run.path)


def test_calls_that_are_dropped_while_the_next_is_written_leave_that_one_whole(store, monkeypatch):
    run, append = store.create("r"), CallLog.append
    write_call(call_log_of(run), gitstate.Call(name="llm", request={"messages": conversation(200)}), "slot")
    dropping = threading.Thread(target=lambda: gitstate.drop_calls(gitstate.Store(store.path).open("r")))

    def append_late(*arguments, **options):
        dropping.start()
        dropping.join(0.5)
        return append(*arguments, **options)

    monkeypatch.setattr(CallLog, "append", append_late)
    write_call(call_log_of(run), gitstate.Call(name="llm", request={"messages": conversation(201)}), "slot")
    dropping.join()
    assert run.verify().problems == ()
