"""Each framework's agent, unchanged: recorded, replayed, compared and forked. `make frameworks` runs this."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

import gitstate
from support.environments import PINS, environment

pytestmark = pytest.mark.timeout(900)
MANUAL = (Path(__file__).parents[2] / "docs/recording.md").read_text()

WEATHER, BOOK = ("weather", {"city": "Paris"}), ("book", {"seats": 3})
LOOKUP, EMAIL = [("lookup", {"term": "Louvre"})], [("send_email", {"to": "ann@example.com"})]
ANSWER, OPINION = "Go to the Louvre.", "It is a museum."
ALL = "book lookup send_email weather"


def consulting(name, **arguments):
    return [[WEATHER, BOOK], [(name, arguments)], LOOKUP, OPINION]


def code(text):
    return f"Thought: next.\n<code>\n{text}\n</code>"


class Agent(NamedTuple):
    program: str
    """The environment, the script and its argument."""
    turns: list
    """The model's turns, but for the last."""
    tools: str
    last: object = str
    """Makes the last turn from the answer."""


def final(name):
    return lambda answer: [(name, {"answer": answer})]


NOTES = [
    [("write_file", {"file_path": "/notes.txt", "content": "Louvre"})],
    [("read_file", {"file_path": "/notes.txt"})],
]
SUBTASK = consulting("task", description="What is it?", subagent_type="expert")
HANDOFF = [*consulting("expert", input="What is it?"), [("transfer_to_mailer", {})], EMAIL]
DELEGATION = [*consulting("expert", request="What is it?"), EMAIL]
TRANSFER = [*DELEGATION[:-1], [("transfer_to_agent", {"agent_name": "mailer"})], EMAIL]
COWORKER = [*consulting("ask_question_to_coworker", question="What is it?", context="", coworker="expert"), EMAIL]
MANAGED = [LOOKUP, final("final_answer")(OPINION)]
TOOL_CALLS = [[WEATHER], [BOOK], [("expert", {"task": "What is it?"})], *MANAGED, EMAIL]
CODE = [code("found = weather('Paris')\nprint(found.sky, found.day.year)"), code("book(seats=3)")]
CODE += [code("print(expert(task='What is it?'))"), *MANAGED, code("print(send_email('ann@example.com'))")]
PLAIN = [[WEATHER, BOOK], EMAIL], "book send_email weather"
AGENTS = {
    "langgraph-async-stream": Agent("langgraph on_langgraph.py stream", DELEGATION, f"{ALL} expert"),
    "langgraph-deepagents": Agent("langgraph on_langgraph.py deepagents", [*SUBTASK, *NOTES, EMAIL], ALL),
    "openai_agents-sync": Agent("openai_agents on_openai_agents.py sync", HANDOFF, ALL),
    "openai_agents-stream": Agent("openai_agents on_openai_agents.py stream", HANDOFF, ALL),
    "pydantic_ai-sync": Agent("pydantic_ai on_pydantic_ai.py sync", DELEGATION, f"{ALL} expert", final("final_result")),
    "pydantic_ai-stream": Agent(
        "pydantic_ai on_pydantic_ai.py stream", DELEGATION, f"{ALL} expert", final("final_result")
    ),
    "adk-litellm": Agent("adk on_adk.py litellm", TRANSFER, ALL),
    "adk-gemini-stream": Agent("adk on_adk.py gemini", TRANSFER, ALL),
    "smolagents-tools": Agent("smolagents on_smolagents.py tools", TOOL_CALLS, f"{ALL} weather", final("final_answer")),
    "smolagents-code-stream": Agent(
        "smolagents on_smolagents.py code", CODE, f"{ALL} weather", lambda text: code(f"final_answer({text!r})")
    ),
    "crewai-sync": Agent("crewai on_crewai.py sync", COWORKER, f"{ALL} weather"),
    "crewai-async-stream": Agent("crewai on_crewai.py stream", COWORKER, f"{ALL} weather"),
    "sdks-openai": Agent("sdks on_sdks.py openai", *PLAIN),
    "sdks-anthropic": Agent("sdks on_sdks.py anthropic", *PLAIN),
    "sdks-gemini": Agent("sdks on_sdks.py gemini", *PLAIN),
    "node-whole": Agent("node on_vercel.mjs whole", *PLAIN),
    "node-stream": Agent("node on_vercel.mjs stream", *PLAIN),
}


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_is_recorded_replayed_compared_and_forked(bench, name):
    agent = AGENTS[name]
    command, turns = bench.program(*agent.program.split()), [*agent.turns, agent.last(ANSWER)]
    (bench.folder / "covered.mjs").write_text(re.search(r"```js\n(.*?)```", MANUAL, re.DOTALL)[1])

    recorded = bench.gitstate("record", "--id", "trip", *command, turns=turns)
    assert recorded.out.splitlines()[-2:] == ["[2030]", ANSWER], recorded.err
    assert (recorded.calls, recorded.tools) == (len(turns), sorted(agent.tools.split()))
    assert "does not fit" not in recorded.err

    replayed = bench.gitstate("replay", "trip", *command)
    assert (replayed.calls, replayed.tools) == (0, [])
    assert recorded.out in replayed.out

    bench.gitstate("record", "--id", "rain", *command, turns=turns, SKY="rainy")
    first = bench.gitstate("compare", "trip", "rain", "--json", status=1).json["first"]
    assert (first["step"].partition("#")[0], first["cause"]) == ("weather", "tool_result")

    bench.gitstate("record", "--id", "other", *command, turns=[*agent.turns, agent.last("Stay at home.")])
    first = bench.gitstate("compare", "trip", "other", "--json", status=1).json["first"]
    assert (first["step"].partition("#")[0], first["cause"]) == ("model", "model_answer")

    # The subagent is asked what it was asked before, so its turns are reused too.
    fresh = [turn for turn in turns if turn not in (OPINION, *MANAGED)]
    fork = ["fork", "trip", "--at", "model#1", "--branch", "short"]
    forked = bench.gitstate(*fork, *command, turns=fresh, PROMPT="Plan a short day in Paris.")
    assert (forked.calls, forked.tools) == (len(fresh), [])
    assert "Plan a short day" in str(bench.model.requests[0].body)
    assert f"[2030]\n{ANSWER}" in forked.out

    # A result that a person gives is plain JSON, and a call with no record needs consent.
    new = [[("weather", {"city": "Rome"})], [("book", {"seats": 9})], agent.last(ANSWER)]
    new = [code("print(weather('Rome'))"), code("book(9)"), new[-1]] if agent.turns is CODE else new
    fork = ["fork", "trip", "--at", "model#1", "--branch", "rome", "--stub-tool", 'weather={"day": "2031 is foggy"}']
    stopped = bench.gitstate(*fork, *command, turns=new, PROMPT="Plan a day in Rome.", status=1)
    assert (stopped.calls, stopped.tools) == (2, []) and "2031 is foggy" in str(bench.model.requests[1].body)
    assert "--run-tools book" in stopped.err and "Traceback" not in stopped.err


@pytest.mark.parametrize("name", ["adk-litellm", "crewai-sync"])
def test_an_agent_with_files_runs_again_in_a_scratch_copy(bench, name):
    agent = AGENTS[name]
    command, turns = bench.program(*agent.program.split()), [*agent.turns, agent.last(ANSWER)]
    bench.env["LEAVE_FILES"] = "1"
    recorded = bench.gitstate("record", "--id", "trip", "--files", *command, turns=turns)

    replayed = bench.gitstate("replay", "trip", *command)
    assert (replayed.calls, replayed.tools) == (0, []) and "the same files" in replayed.err

    fork = ["fork", "trip", "--at", "send_email", "--branch", "again", "--run-tools", "all"]
    forked = bench.gitstate(*fork, *command)
    assert forked.calls == 0 and "send_email" in forked.tools and "book" not in forked.tools
    with gitstate.Store(bench.store) as store:
        for tool in set(recorded.tools):
            lines = "ran\n" * recorded.tools.count(tool)
            assert (bench.folder / f"{tool}.txt").read_text() == lines
            assert store.open("trip").head("again").read_file(f"{tool}.txt") == lines.encode()


def test_langgraph_a_tool_that_interrupts_is_replayed_only_for_the_same_answer(bench):
    command, turns = bench.program("langgraph", "langgraph_interrupt.py"), [EMAIL, [("Outcome", {"sent": True})]]
    recorded = bench.gitstate("record", "--id", "trip", *command, turns=turns)
    assert recorded.out.splitlines() == ["{'send to': 'ann@example.com'}", "Outcome(sent=True)"]

    replayed = bench.gitstate("replay", "trip", *command)
    assert (replayed.calls, replayed.tools) == (0, []) and recorded.out in replayed.out

    refused = bench.gitstate("replay", "trip", *command, APPROVE="no", status=1)
    assert refused.tools == [] and "send_email" in refused.out + refused.err and "Outcome(" not in refused.out


@pytest.mark.parametrize(
    ("program", "turns", "uncovered"),
    [
        ("langgraph langgraph_own_loop.py", [[WEATHER], EMAIL, ANSWER], "send_email"),
        ("pydantic_ai pydantic_ai_output.py", [[("final_result", {"to": "ann@example.com"})]], "final_result"),
    ],
    ids=["langgraph", "pydantic_ai"],
)
def test_what_the_adapter_cannot_stop_needs_consent(bench, program, turns, uncovered):
    command = bench.program(*program.split())
    assert "send_email" in bench.gitstate("record", "--id", "trip", *command, turns=turns).tools
    refused = bench.gitstate("replay", "trip", *command, status=1)
    assert refused.tools == [] and f"--run-tools {uncovered}" in refused.out + refused.err


WRITE = [("write_file", {"file_path": "/notes.txt", "content": "Louvre"})]


@pytest.mark.parametrize(
    ("name", "turns", "printed"),
    [
        ("openai_agents", [[("slow", {})], EMAIL, ANSWER], "asked: send_email"),
        ("pydantic_ai", [EMAIL, ANSWER], "asked: send_email"),
        ("adk", [EMAIL, ANSWER], "asked: send_email"),
        ("langgraph", [WRITE, [("write_file", {"file_path": "/disk/a.txt", "content": "a"})], EMAIL, ANSWER], "Louvre"),
    ],
    ids=["openai_agents", "pydantic_ai", "adk", "langgraph"],
)
def test_a_run_that_waits_for_approval_is_replayed(bench, name, turns, printed):
    command = bench.program(name, f"{name}_approval.py")
    recorded = bench.gitstate("record", "--id", "trip", *command, turns=turns)
    assert "send_email" in recorded.tools and printed in recorded.out and ANSWER in recorded.out
    (bench.folder / "a.txt").unlink(missing_ok=True)
    replayed = bench.gitstate("replay", "trip", *command)
    assert (replayed.calls, replayed.tools) == (0, []) and recorded.out in replayed.out
    assert not (bench.folder / "a.txt").exists()


@pytest.mark.parametrize("mode", ["bare", "wrapped"])
def test_openai_agents_an_mcp_tool_is_one_step(bench, mode):
    command = bench.program("openai_agents", "openai_agents_mcp.py", mode)
    assert bench.gitstate("record", "--id", "trip", *command, turns=[EMAIL, ANSWER]).tools == ["send_email"]
    with gitstate.Store(bench.store) as store:
        assert [snapshot.step.name for snapshot in store.open("trip").log()].count("send_email") == 1
    replayed = bench.gitstate("replay", "trip", *command)
    assert (replayed.calls, replayed.tools) == (0, []) and ANSWER in replayed.out


@pytest.mark.parametrize("name", [name for name in PINS if name != "node"])
def test_the_environment_has_no_gitstate(name):
    done = subprocess.run([environment(name) / "bin/python", "-Ic", "import gitstate"], capture_output=True, text=True)
    assert "No module named 'gitstate'" in done.stderr
