"""Generated workflows, killed at random writes and forked at every snapshot. GITSTATE_SOAK_ROUNDS tries more seeds."""

import contextlib
import itertools
import os
import random

import pytest

import gitstate
from gitstate import step, workflow
from gitstate._storage.writer import Writer

SEEDS = range(int(os.environ.get("GITSTATE_SOAK_ROUNDS", "5")))


class Killed(BaseException):
    pass


class Declined(Exception):
    pass


class Outage(Exception):
    pass


def generate(rng, depth=0, may_fail=False):
    """A block of operations. It ends in a failure only where something will catch or collect that."""
    block = []
    for _ in range(rng.randint(2, 3) if depth == 0 else rng.randint(1, 2)):
        kind = rng.choice(["step", "pay", "wait", "flaky"] + ["loop", "try", "fan", "fan", "fan"] * (depth < 2))
        if kind in ("loop", "try"):
            block.append([kind, generate(rng, depth + 1, kind == "try")])
        elif kind == "fan":
            mode = rng.choice(["raise", "collect"])
            block.append([mode, [generate(rng, depth + 1, may_fail or mode == "collect") for _ in range(2)]])
        else:
            block.append([kind, None])
    return block + [["decline", None]] * (may_fail and rng.random() < 0.5)


class World:
    """The outside world, which checks that nothing is asked of it twice."""

    def __init__(self):
        self.answered, self.paid, self.finished, self.outages = set(), set(), set(), set()
        self.repeats, self.asked = [], 0
        self.may_repeat = False

    def ask(self, label):
        self.asked += 1
        if label in self.answered:
            self.repeats.append(label)
        return len(label)

    def pay(self, label):
        if label in self.paid and not self.may_repeat:
            self.repeats.append(label)
        self.paid.add(label)
        return self.ask(label)

    def watch(self, event):
        if event.kind == "started" and event.position in self.finished:
            self.repeats.append(event.position)
        if event.kind == "finished":
            self.finished.add(event.position)


@step
def work(ctx, kind, label):
    world = ctx.deps
    for name in ("look", "pay" if kind == "pay" else "check"):
        tool = world.pay if name == "pay" else world.ask
        ctx.set("total", ctx.get("total") + ctx.call(f"{name} {label}", tool, name + label, effect=name == "pay"))
        world.answered.add(name + label)
    if kind == "decline":
        raise Declined(label)
    if kind == "flaky" and label not in world.outages:
        world.outages.add(label)
        raise Outage(label)
    ctx.append("trail", f"{label} saw {len(ctx.get('trail'))}")
    return label


def run_block(flow, block, label, collected):
    """`collected` says that an outage here would become a result, and so make two runs differ."""
    for number, (kind, body) in enumerate(block):
        here = f"{label}{number}"
        if kind == "wait":
            flow.run(work, "step", here + flow.wait(here, ask=flow.get("total")))
        elif kind == "loop":
            for turn in "ab":
                run_block(flow, body, here + turn, collected)
        elif kind == "try":
            try:
                run_block(flow, body, here + "t", True)
            except Declined as error:
                flow.run(work, "step", f"{here} after {error}")
        elif body:
            inner = collected or kind == "collect"
            items = [lane.bind(part, here + side, inner) for part, side in zip(body, "xy", strict=True)]
            results = flow.parallel(items, on_error=kind)
            if kind == "collect":
                flow.run(work, "step", f"{here} got {results!r}")
        else:
            flow.run(work, "step" if kind == "flaky" and collected else kind, here)


lane = workflow(run_block)


def size(block):
    def operation(kind, body):
        parts = [body] * (1 + (kind == "loop")) if kind in ("loop", "try") else body or []
        return 1 + sum(map(size, parts))

    return sum(operation(*pair) for pair in block)


def generated(seed):
    rng = random.Random(seed)
    block = next(block for block in iter(lambda: generate(rng), None) if 5 <= size(block) <= 9)
    return workflow(name="w", rules={"total": "sum", "trail": "append"})(lambda flow: run_block(flow, block, "", False))


def drive(flow, store, name, world, *, branch="main", stops=None, watch=True):
    """Do what an operator would until the run is done, or has stopped `stops` times."""
    options = {"deps": world, "on_event": world.watch if watch else None}
    for _ in range(stops or 200):
        try:
            if name not in store:
                run = flow.start(store, name, {"total": 0, "trail": []}, **options)
            else:
                run = flow.resume(store, name, branch=branch, allow_effects=world.may_repeat, **options)
            world.may_repeat = False
            if run.status(branch) == "done":
                return run
            for wait in run.waits(branch):
                run.send(wait.name, "!", branch=branch, request_id="once")
        except gitstate.EffectBlocked as blocked:
            assert "outcome is unknown" in blocked.message
            world.may_repeat = True
        except (Outage, Killed):
            world.is_dead = False
    assert stops, "the run never ended"
    return store.open(name)


@contextlib.contextmanager
def killing(world, rng):
    """At a random write, just before or just after it, and with no write landing from then on."""
    write, world.is_dead = Writer.commit, False

    def dying(*arguments):
        world.is_dead = world.is_dead or rng.random() < 0.05
        if not world.is_dead:
            write(*arguments)
            world.is_dead = world.is_dead or rng.random() < 0.05
        if world.is_dead:
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "commit", dying)
        yield


@pytest.mark.parametrize("seed", SEEDS)
def test_kills_change_nothing_and_repeat_nothing(store, seed):
    flow, world = generated(seed), World()
    calm = drive(flow, store, "calm", World())
    with killing(world, random.Random(seed)):
        run = drive(flow, store, "killed", world)
    assert (run.head().state_id, world.repeats) == (calm.head().state_id, [])
    asked = world.asked
    assert flow.replay(store, "killed", deps=world) == flow.replay(store, "calm", deps=world)
    assert (flow.resume(store, "killed", deps=world).status(), world.asked) == ("done", asked)


def snapshots(run, branch="main"):
    return [snapshot for snapshot in run.log(branch) if snapshot.parents]


def fork(flow, store, world, at, branch):
    """A fork with no change, which must pay for nothing."""
    run, asked = store.open("r"), world.asked
    flow.fork(store, "r", at=at, branch=branch, deps=world)
    if run.status(branch) != "done":
        assert at.step.kind in ("wait", "answer")
        drive(flow, store, "r", world, branch=branch, watch=False)
    assert (run.head(branch).state_id, world.asked) == (run.head().state_id, asked), (at.step.kind, at.step.position)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fork_at_any_snapshot_reaches_the_same_state_for_free(store, seed):
    flow, world, rng = generated(seed), World(), random.Random(seed)
    run, names = drive(flow, store, "r", world), (f"fork{number}" for number in itertools.count())
    for snapshot in snapshots(run):
        fork(flow, store, world, snapshot, name := next(names))
    steps = flow.replay(store, "r", deps=world)
    for _ in range(2):  # forks of forks, before an adoption and after it
        for _ in range(3):
            fork(flow, store, world, rng.choice(snapshots(run, name)), name := next(names))
        assert flow.replay(store, "r", branch=name, deps=world) == steps
        adoption = run.adopt(name)
        assert drive(flow, store, "r", world).head().id == adoption.id
        fork(flow, store, world, adoption, name := next(names))
        fork(flow, store, world, rng.choice(snapshots(run)), name := next(names))
    assert (flow.replay(store, "r", deps=world), world.repeats) == (steps, [])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stopped_run_can_be_forked_adopted_and_resumed(store, seed):
    flow, rng = generated(seed), random.Random(seed)
    calm = drive(flow, store, "calm", World())
    for name in ("first", "second"):
        world = World()
        run = drive(flow, store, name, world, stops=rng.randint(1, 3))
        everything = {s.id: s for branch in run.branches() for s in snapshots(run, branch)}
        at = rng.choice(sorted(everything.values(), key=lambda s: (s.step.position, s.step.kind)))
        with contextlib.suppress(Outage, gitstate.EffectBlocked):
            flow.fork(store, name, at=at, branch="alt", deps=world, allow_effects=rng.random() < 0.5)
        run.adopt("alt")
        lanes = [branch for branch in run.branches() if branch.startswith("alt.")]
        world.finished = {s.step.position for b in ("alt", *lanes) for s in snapshots(run, b) if s.step.kind == "step"}
        # Answers that the fork did not reach were set aside with their steps. Effects never are.
        world.answered = {label for label in world.answered if label.startswith("pay")}
        for snapshot in everything.values():
            if snapshot.step.kind == "wait":
                run.send(snapshot.step.name, "!", request_id="again")
        world.repeats.clear()
        drive(flow, store, name, world)
        assert (run.head().state_id, world.repeats) == (calm.head().state_id, [])
        assert flow.replay(store, name, deps=world) == flow.replay(store, "calm", deps=world)
