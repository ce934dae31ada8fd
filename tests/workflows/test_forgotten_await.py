"""An async workflow that forgets `await` is stopped, not reported as done."""

import pytest

import gitstate


@gitstate.step
def pay(ctx, amount):
    ctx.append("outputs/paid", amount)


async def forgets_the_last(flow):
    flow.run(pay, 1)


async def forgets_the_approval(flow):
    if flow.wait("approval"):
        await flow.run(pay, 1)


@pytest.mark.parametrize(("function", "method"), [(forgets_the_last, "run"), (forgets_the_approval, "wait")])
def test_it_fails_before_any_later_step(store, function, method):
    with pytest.raises(gitstate.InvalidArgument, match=f"await flow.{method}"):
        gitstate.workflow(function).start(store, "r")
    run = store.open("r")
    assert (run.status(), run.head().get("outputs")) == ("failed", {})


def test_operations_may_be_made_first_and_awaited_in_turn(store):
    @gitstate.workflow
    async def in_turn(flow):
        for operation in [flow.run(pay, 1), flow.run(pay, 2)]:
            await operation

    assert in_turn.start(store, "r").head().get("outputs/paid") == [1, 2]
