"""Runs of each kind that the viewer has a view for."""

import contextlib

import gitstate
from gitstate._commands.executions import open_recording
from gitstate._commands.options import Options
from support import desk
from support.commands import clean_environment, client_of
from support.model import Answer, mock_model

STOCK = "Shelf 4 holds 12 tins of green tea. " * 20


def shop(store, name="shop"):
    """A recorded command of 20 rounds. Its last request has lost one round, and most of one tool's result."""

    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "user":
            return Answer(tool_calls=[("lookup", {"item": last["content"].split()[-1]})])
        return f"We have it, says answer {len(body['messages'])}."

    with mock_model() as model:
        model.respond = respond
        with client_of(open_recording(store, name, ["agent"], Options(environ=clean_environment(model)))) as agent:
            messages = [{"role": "system", "content": "You keep a shop."}]
            for round in range(20):
                messages.append({"role": "user", "content": f"Is there any tea{round}"})
                messages.append(asking := agent.chat(*messages))
                id = asking["tool_calls"][0]["id"]
                told = agent.begin("lookup", {"item": f"tea{round}"}, call_id=id)
                outcome = {"error": {"type": "OSError", "message": "no line"}} if round == 3 else {"result": STOCK}
                agent.route("/tools/end", id=told["id"], **outcome)
                messages.append({"role": "tool", "tool_call_id": id, "content": STOCK})
                if round == 19:
                    messages[-5]["content"] = STOCK[:35] + "…"
                    del messages[-11:-7]
                messages.append(agent.chat(*messages))
    return store.open(name)


def lost(store, name="lost"):
    """A run whose `classify` answered wrongly, with what `why` found out."""
    with mock_model() as model:
        model.respond = desk.Desk(classify=[True])
        run = desk.desk.start(store, name, {"goal": "Refund my order."}, labels={"team": "support"})
        return run, gitstate.why(desk.desk, run, desk.is_refunded)


@gitstate.step
def fix(ctx):
    (ctx.files / "src/tax.py").write_text("def tax(n):\n    return round(n * 0.2, 2)\n")
    (ctx.files / "logo.png").write_bytes(b"\x89PNG\0\0")
    (ctx.files / "old.txt").unlink()


def coded(store, folder, name="coded"):
    (folder / "src").mkdir(parents=True)
    (folder / "src/tax.py").write_text("def tax(n):\n    return n * 0.2\n")
    (folder / "old.txt").write_text("Remove me.\n")
    (folder / "README.md").write_text("A long read. " * 300)
    return gitstate.workflow(lambda flow: flow.run(fix), name="coder").start(store, name, files=folder)


@gitstate.step
def write(ctx, path, value):
    ctx.set(path, value)


@gitstate.workflow
def clash(flow):
    flow.parallel(write.bind("outputs/title", title) for title in ("A Tale of Tea", "The Last Tin"))


def clashed(store, name="clashed"):
    with contextlib.suppress(gitstate.MergeConflict):
        clash.start(store, name)
    return store.open(name)
