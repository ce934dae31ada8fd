"""No copy of a run, and no erasure of its calls, lets a step that had not finished repeat an effect."""

import json

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import gitstate
from gitstate._values.identity import request_key
from gitstate.integrations.langgraph import GitStateSaver
from support.cli import cli
from support.graphs import Log, thread
from support.mail_graph import World
from support.sharing import every_object

CARD = "4711-0815"


class Crash(BaseException):
    pass


class Bank:
    def __init__(self, crashes="", times=1):
        self.crashes, self.times, self.paid = crashes, times, []

    def pay(self, card):
        self.paid.append(card)
        if self.crashes == "inside" and len(self.paid) == self.times:
            raise Crash
        return "receipt-77"


@gitstate.step
def charge(ctx):
    for _ in range(ctx.deps.times):
        ctx.set("outputs/receipt", ctx.call("pay", ctx.deps.pay, CARD, effect=True))
    if ctx.deps.crashes == "after":
        raise Crash


@gitstate.workflow
def shop(flow):
    flow.run(gitstate.step(name="quote")(lambda ctx: ctx.set("outputs/price", 10)))
    flow.run(charge)


def crashed(store, when="inside", times=1):
    with pytest.raises(Crash):
        shop.start(store, "r", deps=Bank(when, times))
    return store.open("r")


def open_effects(store, name="r"):
    return json.loads(cli(store, "effects", name, "--json").out)


@pytest.fixture(params=["export", "push"])
def share(request, other, remote, tmp_path):
    def by_file(run, without_calls=True):
        gitstate.export_run(run, tmp_path / "run.bundle", without_calls=without_calls)
        return gitstate.import_run(other, tmp_path / "run.bundle").run

    def by_remote(run, without_calls=True):
        gitstate.push(run, remote, without_calls=without_calls)
        return gitstate.pull(other, remote)[0].run

    return by_file if request.param == "export" else by_remote


@pytest.mark.parametrize("when", ["inside", "after"])
def test_a_copy_without_calls_stops_at_the_effect_and_holds_nothing_of_it(store, other, share, when):
    copy, bank = share(crashed(store, when)), Bank()
    assert copy.status() == "failed" and copy.verify().ok
    key = request_key(gitstate.Call(name="pay", request={"args": [CARD], "kwargs": {}}))
    for text in (CARD, key, *["receipt-77"] * (when == "after")):
        assert (text.encode() in every_object(store.open("r").path), text.encode() in every_object(copy.path)) == (1, 0)
    with pytest.raises(gitstate.EffectBlocked, match="outcome is unknown"):
        shop.resume(other, "r", deps=bank)
    assert bank.paid == []
    assert shop.resume(other, "r", deps=bank, allow_effects=True).status() == "done"
    assert (bank.paid, open_effects(other)) == ([CARD], [])


@pytest.mark.parametrize(
    ("verdict", "paid", "receipt"), [("--done", [], "by hand"), ("--not-done", [CARD], "receipt-77")]
)
def test_the_receiver_can_settle_it(store, other, share, verdict, paid, receipt):
    share(crashed(store))
    [effect], bank = open_effects(other), Bank()
    cli(other, "effects", "r", verdict, effect["id"], *(["--result", '"by hand"'] if verdict == "--done" else []))
    assert (shop.resume(other, "r", deps=bank).head().get("outputs/receipt"), bank.paid) == (receipt, paid)


def test_one_of_several_effects_of_a_name_cannot_be_told_by_its_name(store, other, share):
    share(crashed(store, times=2))
    (first, second), bank = open_effects(other), Bank(times=2)
    cli(other, "effects", "r", "--not-done", first["id"])
    cli(other, "effects", "r", "--done", second["id"], "--result", "1")
    with pytest.raises(gitstate.EffectBlocked):
        shop.resume(other, "r", deps=bank)
    assert bank.paid == []


def test_the_calls_take_the_place_of_the_note_when_they_arrive(store, other, share):
    run, bank = crashed(store, "after"), Bank()
    share(run)
    share(run)
    assert len(open_effects(other)) == 1
    share(run, without_calls=False)
    assert open_effects(other) == []
    assert (shop.resume(other, "r", deps=bank).head().get("outputs/receipt"), bank.paid) == ("receipt-77", [])


def test_a_later_push_closes_the_note(store, other, remote):
    run = crashed(store, "after")
    gitstate.push(run, remote, without_calls=True)
    assert gitstate.push(run, remote, without_calls=True).moved == {}
    gitstate.push(shop.resume(store, "r", deps=Bank()), remote, without_calls=True)
    assert (gitstate.pull(other, remote)[0].run.status(), open_effects(other)) == ("done", [])


def test_the_note_survives_cleaning_dropping_and_sharing_on(store, other, tmp_path):
    gitstate.export_run(crashed(store), tmp_path / "a.bundle", without_calls=True)
    gitstate.drop_calls(gitstate.import_run(other, tmp_path / "a.bundle").run)
    gitstate.export_run(
        gitstate.clean_copy(other, "r", "c", redact=["price"]), tmp_path / "b.bundle", without_calls=True
    )
    gitstate.import_run(store, tmp_path / "b.bundle")
    with pytest.raises(gitstate.EffectBlocked, match="outcome is unknown"):
        shop.resume(store, "c", deps=Bank())


def test_a_fork_that_reused_the_effect_does_not_finish_the_step_for_main(store):
    run, bank = crashed(store, "after"), Bank()
    shop.fork(store, "r", at="quote", branch="alt", deps=bank)
    gitstate.drop_calls(run)
    assert (shop.resume(store, "r", deps=bank).status(), bank.paid) == ("done", [])
    gitstate.drop_calls(run)
    assert CARD.encode() not in every_object(run.path)


def mailing(world, store):
    def offer(state):
        world.model.invoke("hello")
        return {"log": [world.send_mail.invoke({"to": f"wording {len(world.asked)}"}), interrupt("Next?")]}

    builder = StateGraph(Log).add_node(offer).add_edge(START, "offer")
    return builder.compile(checkpointer=GitStateSaver(store).record_calls())


@pytest.mark.filterwarnings("ignore:Thread .* was pulled")
@pytest.mark.parametrize("how", ["shared", "dropped"])
def test_a_thread_does_not_repeat_a_tool_in_other_words(store, other, share, how):
    world = World()
    mailing(world, store).invoke({"log": []}, thread("t"))
    share(store.open("t")) if how == "shared" else gitstate.drop_calls(store.open("t"))
    graph = mailing(world, other if how == "shared" else store)
    for _ in range(2):
        with pytest.raises(gitstate.EffectBlocked):
            graph.invoke(None, thread("t"))
    assert world.sent == ["wording 1"]
    graph.invoke(None, {"configurable": {"thread_id": "t", "gitstate_allow_effects": True}})
    assert len(world.sent) == 2
