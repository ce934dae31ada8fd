"""A workflow of one step, for testing what a step can do."""

import inspect
import os
from unittest import mock

import gitstate
from support.git import git


def workflow_of(function, **options):
    """What `function(ctx)` returns is written to outputs/result."""
    if inspect.iscoroutinefunction(function):

        async def body(ctx):
            ctx.set("outputs/result", await function(ctx))
    else:

        def body(ctx):
            ctx.set("outputs/result", function(ctx))

    step = gitstate.step(name="ask", **options)(body)
    return gitstate.workflow(lambda flow: flow.run(step), name="one_step")


def record(store, function, **options):
    """Run `function` as run "r", check that it replays with no server or key, and give its result."""
    workflow = workflow_of(function, **options)
    run = workflow.start(store, "r")
    with mock.patch.dict(os.environ):
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "GITSTATE_MODEL"):
            os.environ.pop(name, None)
        workflow.replay(store, "r")
    return run.head().get("outputs/result")


def calls(store):
    return store.open("r").head().calls()


def stored_text(store):
    """Every object of run "r", reachable or not."""
    return git(store.open("r").path, "cat-file", "--batch-all-objects", "--batch")
