"""Draft, critique, revise: write a notice, and go round until it meets its brief."""

import gitstate

MAX_REVISIONS = 3
EDITOR = "You write notices. Answer with the notice alone, in plain sentences."


@gitstate.step(reads=["goal", "variables/facts"], writes=["outputs/notice"])
def draft(ctx):
    facts = " ".join(ctx.get("variables/facts"))
    # Each piece reaches `on_event=` as it arrives, and the call is recorded like any other.
    pieces = ctx.stream(f"{facts}\n\n{ctx.get('goal')}", system=EDITOR, max_tokens=110)
    ctx.set("outputs/notice", "".join(pieces))


@gitstate.step(reads=["outputs/notice", "variables"], writes=["outputs/problems"])
def critique(ctx):
    """What can be checked by code is: it is cheaper than asking a model, and never wrong."""
    notice, limit = ctx.get("outputs/notice"), ctx.get("variables/max_words")
    missing = [words for words in ctx.get("variables/must_say") if words.lower() not in notice.lower()]
    problems = [f'It must include the words "{words}".' for words in missing]
    if (length := len(notice.split())) > limit:
        problems.append(f"It has {length} words. Make it much shorter: {limit} words at most.")
    ctx.set("outputs/problems", problems)
    return not problems


@gitstate.step(reads=["outputs/notice", "outputs/problems"], writes=["outputs/notice"])
def revise(ctx):
    prompt = f"{ctx.get('outputs/notice')}\n\nRewrite this notice. {' '.join(ctx.get('outputs/problems'))}"
    ctx.set("outputs/notice", "".join(ctx.stream(prompt, system=EDITOR, max_tokens=110)))


@gitstate.step(reads=["outputs/problems"], writes=["decisions"])
def sign_off(ctx):
    problems = ctx.get("outputs/problems")
    ctx.decide("publish", not problems, why=" ".join(problems) or "it meets the brief")


@gitstate.workflow
def write_notice(flow):
    flow.run(draft)
    revisions = 0
    while not flow.run(critique) and revisions < MAX_REVISIONS:
        flow.run(revise)
        revisions += 1
    flow.run(sign_off)
