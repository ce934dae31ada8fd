import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

import gitstate


def die_once(marker):
    if marker and not os.path.exists(marker):
        open(marker, "x").close()
        os.kill(os.getpid(), signal.SIGKILL)


@gitstate.step(reads=["goal", "outputs/total"], writes=["outputs/squares", "outputs/total", "decisions"])
def square(ctx, n):
    result = ctx.call("square", pow, n, 2)
    die_once(n == 2 and ctx.deps)
    ctx.emit(os.getpid())
    ctx.append("outputs/squares", [ctx.get("goal"), result])
    ctx.set("outputs/total", ctx.get("outputs/total", 0) + result)
    ctx.decide(f"n{n}", result)
    return result


@gitstate.workflow
def twice(flow, n):
    return flow.run(square, n) + flow.run(square, n + 10)


def squares(executor):
    @gitstate.workflow(rules={"outputs/squares": "append", "outputs/total": "sum"})
    def squares(flow):
        assert flow.parallel([square.bind(1), square.bind(2), twice.bind(3)], executor=executor) == [1, 4, 178]

    return squares


def state_ids(run):
    return [snapshot.state_id for snapshot in run.log() if snapshot.step.kind != "failure"]


def pool():
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))


@pytest.fixture
def threaded(store):
    return state_ids(squares(None).start(store, "threads", {"goal": "g"}))


def test_a_process_pool_gives_the_states_of_a_threaded_run_after_a_kill(store, threaded, tmp_path):
    marker, events = str(tmp_path / "killed"), []
    with pool() as executor, pytest.raises(BrokenProcessPool):
        squares(executor).start(store, "r", {"goal": "g"}, deps=marker)
    with pool() as executor:
        run = squares(executor).resume(store, "r", deps=marker, on_event=events.append)
    assert sorted(state_ids(run)) == sorted(threaded)
    workers = {event.data for event in events if event.kind == "emit"}
    assert workers and os.getpid() not in workers
    assert squares(None).replay(store, "r") == gitstate.Replay(steps=4, calls=4)


def test_workers_report_failures_and_refuse_effects(store):
    failing = gitstate.step(name="failing")(lambda ctx: ctx.call("divide", divmod, 1, 0))
    paying = gitstate.step(name="paying")(lambda ctx: ctx.call("pay", int, effect=True))
    with pool() as executor:
        for step, error in [(failing, ZeroDivisionError), (paying, gitstate.EffectBlocked)]:
            flow = gitstate.workflow(name="w")(lambda flow, step=step: flow.parallel([step], executor=executor))
            with pytest.raises(error):
                flow.start(store, step.name)
    assert store.open("failing").head("main.1.1").calls()[0].error["type"] == "ZeroDivisionError"


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_cluster_gives_the_same_states_though_a_worker_is_killed(store, threaded, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        run = squares(client).start(store, "r", {"goal": "g"}, deps=str(tmp_path / "killed"))
    assert (tmp_path / "killed").exists()
    assert state_ids(run) == threaded
