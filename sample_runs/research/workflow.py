"""Plan, research in parallel, decide, and write it up: where should a probe look for life?"""

import json
from pathlib import Path

import gitstate

LIBRARY = Path(__file__).with_name("library.json")


def list_moons():
    return {moon: article["summary"] for moon, article in json.loads(LIBRARY.read_text()).items()}


def look_up(moon):
    return json.loads(LIBRARY.read_text())[moon]


def named_in(text, choices):
    """The choices that a model's answer names, in its order."""
    named = sorted((choice for choice in choices if choice in text), key=text.index)
    if not named:
        raise ValueError(f"The answer {text!r} names none of {choices}.")
    return named


@gitstate.step(reads=["goal"], writes=["outputs/shortlist", "decisions"])
def plan(ctx):
    moons = ctx.call("list_moons", list_moons)
    catalogue = "\n".join(f"{moon}: {summary}" for moon, summary in moons.items())
    prompt = f"{ctx.get('goal')}\n\n{catalogue}\n\nWhich three moons have or may have an ocean? Give only the names."
    shortlist = named_in(ctx.llm(prompt, max_tokens=24).text, list(moons))
    ctx.set("outputs/shortlist", shortlist)
    ctx.decide("scope", shortlist, why="life as we know it needs water")


@gitstate.step(reads=[], writes=["outputs/notes"])
def research(ctx, moon):
    # The article is context: it is kept with the call, and only what was learned from it enters the state.
    article = ctx.call("look_up", look_up, moon)
    prompt = f"{article['text']}\n\nIn one short sentence: how hard is it to sample the water of {moon}, and why?"
    finding = ctx.llm(prompt, max_tokens=60).text
    ctx.append("outputs/notes", {"moon": moon, "finding": finding, "years_away": article["years_away"]})


@gitstate.step(reads=["outputs/notes", "variables/launch"], writes=["outputs/mission", "decisions"])
def decide(ctx):
    notes = {note["moon"]: note for note in ctx.get("outputs/notes")}
    findings = "\n".join(f"- {note['finding']}" for note in notes.values())
    prompt = f"{findings}\n\nWhich moon's water is easy to sample? Answer in one short sentence."
    target = named_in(ctx.llm(prompt, max_tokens=20).text, list(notes))[0]
    launch = ctx.get("variables/launch")
    ctx.decide("target", target, why=notes[target]["finding"])
    ctx.set("outputs/mission", {"target": target, "launch": launch, "arrival": launch + notes[target]["years_away"]})


# Only a creative step may go above temperature 0.3, and no later step may build on what it wrote.
@gitstate.step(reads=["outputs/mission", "outputs/notes"], writes=["outputs/report"], creative=True)
def write(ctx):
    mission = ctx.get("outputs/mission")
    finding = next(note["finding"] for note in ctx.get("outputs/notes") if note["moon"] == mission["target"])
    prompt = f"{finding}\n\nWrite two vivid sentences that persuade the public to seek life on {mission['target']}."
    pitch = ctx.llm(prompt, temperature=0.7, max_tokens=100).text
    ctx.set("outputs/report", "# To {target}\n\nLaunch in {launch}, arrive in {arrival}.\n\n".format(**mission) + pitch)


@gitstate.workflow(rules={"outputs/notes": "append"})
def choose_a_moon(flow):
    flow.run(plan)
    flow.parallel(research.bind(moon) for moon in flow.get("outputs/shortlist"))
    flow.run(decide)
    flow.run(write)
