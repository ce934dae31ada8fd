"""Workflows that read fields which the last release lost: one-way aliases and secrets. As a script, it starts runs."""

import sys

import pydantic

import gitstate


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(1, serialization_alias="n")


class Login(pydantic.BaseModel):
    key: pydantic.SecretStr


@gitstate.step
def note(ctx, count):
    ctx.append("outputs/counts", count)


@gitstate.workflow
def confirm(flow):
    order = flow.get("variables/order", schema=Order)
    if flow.get("goal") == "early":
        flow.run(note, order.count)
    flow.wait("go")
    flow.run(note, order.count)
    flow.run(note, flow.get("variables/order", schema=Order).count)


@gitstate.workflow
def aliased(flow):
    flow.parallel([confirm])


@gitstate.workflow
def ends_with_secret(flow):
    flow.run(note, 1)
    flow.get("variables/login", schema=Login)


def start(store, name, goal):
    return aliased.start(store, name, {"goal": goal, "variables": {"order": Order(count=3)}})


if __name__ == "__main__":
    with gitstate.Store(sys.argv[1]) as store:
        for goal in ("early", "late"):
            start(store, goal, goal)
        ends_with_secret.start(store, "secret", {"variables": {"login": Login(key="hunter2")}})
