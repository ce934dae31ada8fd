"""What holds for every command: help, examples, errors, completion and the generated page."""

import os
import pathlib
import shlex
import subprocess
import sys

import click
import pytest
from click.shell_completion import ShellComplete

from gitstate._cli import main, reference
from support.cli import cli, cli_process, command_line

ROOT = click.Context(main.cli, info_name="gitstate")


@pytest.mark.parametrize("name", main.COMMANDS)
def test_a_command_has_help_and_examples_that_parse(name):
    command = main.cli.get_command(ROOT, name)
    page = cli(None, name, "--help").out
    assert command.help
    assert all(param.help for param in command.params if isinstance(param, click.Option) and not param.hidden)
    assert all(example in page for example in command.examples)
    calls = [words for example in command.examples for words in _arguments_of(name, example)]
    assert calls, "no example runs the command"
    for words in calls:
        command.make_parser(click.Context(command, ROOT, name)).parse_args(words)


def _arguments_of(name, example):
    words = shlex.split(example, comments=True)
    for index, word in enumerate(words):
        if word == name and "gitstate" in words[:index]:
            rest = words[index + 1 :]
            yield rest[: next((i for i, each in enumerate(rest) if each in ("|", ">", "&", "&&")), len(rest))]
            return


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("-j --jobs", "why eval worker"),
        ("-n --limit", "log ls grep"),
        ("--input --state", "init run drift"),
        ("--dry-run", "expire worker merge"),
        ("--branch", "replay resume why"),
    ],
)
def test_the_same_idea_has_the_same_flag(flags, names):
    for name in names.split():
        options = main.cli.get_command(ROOT, name).params
        assert any(set(flags.split()) <= set(option.opts) for option in options), name


@pytest.mark.parametrize("name", ["replay", "resume"])
def test_a_branch_may_be_named_as_the_commands_print_it(store, name):
    sample = pathlib.Path(__file__).parents[2] / "sample_runs/invoices"
    flow = sample / "workflow.py"
    cli(store, "run", flow, "--id", "a@b", "--state", sample / "input.json")
    cli(store, "fork", "a@b", flow, "--at", "v2", "--branch", "again")
    for words in (["a@b@again"], ["a@b", "--branch", "again"]):
        assert cli(store, name, *words, flow, "--json").json["branch"] == "again"
    assert cli(store, name, "a@b", flow, "--json").json["branch"] == "main"
    assert "once" in cli(store, name, "a@b@again", flow, "--branch", "main", status=2).err


def test_the_reference_page_is_current():
    page = pathlib.Path(__file__).parents[2] / "docs/cli.md"
    assert page.read_text() == reference.page(), "run: python -m gitstate._cli.reference > docs/cli.md"


def test_help_lists_every_command_and_loads_nothing_but_click():
    script = "import sys; from gitstate._cli.main import execute; execute(['--help']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(f"\n  {name} " in out for name in main.COMMANDS)
    modules = set(out.splitlines()[-1].split())
    assert {name for name in modules if name.startswith("gitstate")} == {
        "gitstate",
        "gitstate._cli",
        "gitstate._cli.main",
    }
    assert not modules & {"pygit2", "pydantic", "httpx", "rich"}


def test_version():
    assert cli(None, "--version").out.startswith("gitstate 1.")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Usage:"),
        (["lgo"], "Did you mean 'log'"),
        (["log"], "See `gitstate log --help`"),
        (["ls", "--store", "x"], "--store goes before the command"),
        (["log", "trip", "-n", "-1"], "-1 is not in the range"),
    ],
)
def test_wrong_usage_exits_with_2(words, said):
    assert said in cli(None, *words, status=2).err


def test_an_error_is_a_fact_and_a_hint(store):
    store.create("trip")
    result = cli(store, "log", "trp", status=1)
    assert result.out == ""
    assert result.err.splitlines() == [
        f"error: There is no run 'trp' in {store.path}.",
        "hint: Did you mean 'trip'? `gitstate ls` lists the runs.",
    ]


def test_with_json_an_error_is_an_object(store):
    error = cli(store, "show", "trip", "--json", status=1).json["error"]
    assert (error["code"], error["details"]) == ("run_not_found", {"run": "trip"})
    assert cli(store, "show", "--json", status=2).json["error"]["code"] == "usage"


def test_the_store_defaults_to_the_environment(store, monkeypatch):
    store.create("trip")
    monkeypatch.setenv("GITSTATE_STORE", str(store.path))
    assert cli(None, "ls", "--json").json[0]["name"] == "trip"


def test_a_reader_that_leaves_early_gets_no_noise(store):
    store.create("big", {"text": "line\n" * 100_000})
    with subprocess.Popen(command_line(store, "show", "big", "text"), stdout=-1, stderr=-1) as process:
        assert process.stdout.readline() == b"line\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_that_lacks_a_character_still_gets_the_rest(store):
    store.create("trip", {"goal": "東京"})
    latin = {**os.environ, "PYTHONIOENCODING": "latin-1"}
    assert cli_process(store, "show", "trip", "goal", env=latin).out == "\\u6771\\u4eac\n"


@pytest.mark.parametrize(
    ("before", "word", "offered"),
    [
        ([], "rep", "replay"),
        (["log"], "t", "trip"),
        (["show"], "trip@c", "trip@cheaper"),
        (["merge", "trip"], "c", "cheaper"),
        (["merge", "trip", "--into"], "m", "main"),
        (["merge", "trip"], "--pre", "--preview"),
    ],
)
def test_completion(store, before, word, offered):
    store.create("trip").branch("cheaper")
    store.create("other")
    found = _completions(store, before, word)
    assert offered in found
    assert all(each.startswith(word) for each in found)


def test_bash_completes_a_branch_after_the_at_sign(store):
    store.create("trip").branch("cheaper")
    typed = {"COMP_WORDS": "gitstate show trip @ ch", "COMP_CWORD": "4", "_GITSTATE_COMPLETE": "bash_complete"}
    assert cli_process(None, env={**os.environ, **typed, "GITSTATE_STORE": str(store.path)}).out == "plain,@cheaper\n"


def test_completion_in_a_missing_run_offers_nothing(store):
    assert _completions(store, ["merge", "nothing"], "") == []


def _completions(store, before, word):
    shell = ShellComplete(main.cli, {}, "gitstate", "_GITSTATE_COMPLETE")
    return [item.value for item in shell.get_completions(["--store", str(store.path), *before], word)]
