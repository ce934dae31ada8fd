"""The workflow of tests/release/version-2.bundle. Its steps' code must not change."""

import gitstate


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@gitstate.step
def edit(ctx):
    ctx.call("append", append, str(ctx.files / "src/app.py"), ctx.get("goal"))
    (ctx.files / "old").unlink()


@gitstate.step
def lane(ctx, name):
    (ctx.files / name).write_text(name)


@gitstate.workflow
def coding(flow):
    flow.run(edit)
    flow.parallel([lane.bind("a"), lane.bind("b")])
    flow.wait("review")
    flow.run(lane, "c")
