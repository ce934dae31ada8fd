import dataclasses
import pathlib
import shlex
import signal
import sys

import pytest

import gitstate
from gitstate._commands import running
from gitstate._commands.executions import open_fork, open_recording, open_replay
from gitstate._commands.options import Options
from gitstate._files.checkout import scratch_copy
from support.cli import cli, cli_process
from support.commands import clean_environment, client_of
from support.folders import contents, make_repository, texts, untouched, write
from support.git import git
from support.model import Answer

SCRIPT = pathlib.Path(__file__).parent.parent / "support" / "file_agent.py"
AGENT = [sys.executable, "-SI", str(SCRIPT)]


class Coder:
    """The agent in one folder, with a model that asks for the `commands` one by one."""

    def __init__(self, store, model, folder):
        self.store, self.model, self.folder = store, model, folder
        self.commands, self.variables, self.command = [], {"COVERED": "1"}, AGENT
        model.respond = self._respond

    def _respond(self, body):
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        if turn >= len(self.commands):
            return "done"
        command = self.commands[turn]
        return Answer(chunks=list(command)) if body["stream"] else Answer(tool_calls=[("shell", {"command": command})])

    def options(self, **more):
        environ = clean_environment(self.model, PWD=str(self.folder), HOME=str(self.folder.parent), **self.variables)
        return Options(environ=environ, folder=str(self.folder), quiet=True, **more)

    def record(self, *commands, name="r", **more):
        self.commands = list(commands)
        outcome = running.record(self.store, name, self.command, self.options(files=True), **more)
        assert (outcome.exit_code, outcome.error, outcome.incomplete) == (0, None, None), outcome.stderr
        self.run = outcome.run
        return outcome.run

    def replay(self, branch="main", **more):
        return running.replay(self.store, self.run, self.command, self.options(**more), branch=branch)

    def fork(self, at, branch="alt", **more):
        return running.fork(self.store, self.run, self.command, self.options(**more), at=at, branch=branch)


@pytest.fixture
def coder(store, model, project):
    return Coder(store, model, project)


def results(run, branch):
    return [s.get("tools/shell") for s in reversed(run.log(branch)) if s.step.name == "shell"]


@pytest.mark.parametrize("covered", [True, False])
def test_a_recording_replays_to_the_same_files_and_forks_apart(coder, project, covered):
    coder.variables = {"COVERED": "1"} if covered else {}
    write(project, {"calc.py": "one\n"})
    run = coder.record("echo two >> calc.py", "mkdir out; echo main > out/way", "cat calc.py out/way")
    assert texts(run.head()) == contents(project) == {"calc.py": "one\ntwo\n", "out/way": "main\n"}
    changed = [[change.path for change in run.diff_files(s.parents[0], s)] for s in reversed(run.log()[:-1])]
    assert changed == [[], ["calc.py"], [], ["out/way"], [], [], [], []]
    before, asked = untouched(project), len(coder.model.requests)
    assert (coder.replay(run_tools=[] if covered else ["all"]).error, len(coder.model.requests)) == (None, asked)
    coder.commands[1] = "mkdir out; echo fork > out/way"
    assert coder.fork("model#2", fresh=True, run_tools=["all"]).error is None
    assert results(run, "alt")[-1] == "one\ntwo\nfork\n"
    assert git(run.path, "diff", "--stat", "main", "alt", "--", "files/").startswith(" files/out/way | 2 +-")
    assert coder.replay("alt", run_tools=[] if covered else ["all"]).error is None
    assert untouched(project) == before and run.verify().ok


def test_a_fork_that_broke_the_code_is_not_told_that_the_tests_pass(coder):
    coder.record("echo good > code", "grep good code && echo passed")
    coder.commands[0] = "echo bad > code"
    error = coder.fork("model#1", fresh=True).error
    assert isinstance(error, gitstate.EffectBlocked)
    assert coder.fork("model#1", fresh=True, run_tools=["shell"]).error is None
    assert results(coder.run, "alt") == ["", ""]


def test_a_record_needs_the_files_that_it_found(store, model, project):
    options = Options(environ=clean_environment(model), folder=str(project))

    def agent(execution, code):
        with client_of(execution) as client:
            client.chat("Go.")
            pathlib.Path(execution.session.workspace.folder, "code").write_text(code)
            told = client.tool("test", {}, "passed")
        return told, client.outcome.error

    agent(open_recording(store, "r", ["agent"], Options(**vars(options) | {"files": True})), "good\n")
    run = store.open("r")
    assert agent(open_fork(store, run, "model#1", "same", ["agent"], options), "good\n") == ("passed", None)
    told, error = agent(open_fork(store, run, "model#1", "broken", ["agent"], options), "bad\n")
    assert told["action"] == "stop" and "the files are not those" in error.message
    told, error = agent(open_replay(store, run, "main", ["agent"], options), "bad\n")
    assert told["action"] == "stop" and "-good\n+bad" in error.diff


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("linked", [False, True])
def test_no_spelling_of_the_folder_leads_back_to_it(coder, project, tmp_path, monkeypatch, stream, linked):
    monkeypatch.setenv("HOME", str(tmp_path))
    coder.variables = {"STREAM": "1"} if stream else {}
    if linked:
        coder.folder = tmp_path / "link"
        coder.folder.symlink_to(project)
    escaped = str(project).replace(" ", "\\ ")
    spellings = [
        shlex.quote(str(coder.folder)),
        f'"{project}"',
        escaped,
        "~/my\\ café",
        '"$HOME/my café"',
        "../my\\ café",
    ]
    write(project, {"config": f"{project}/from-config", "log": ""})
    (project / "pointer").symlink_to(project / "log")
    extra = ['echo x >> "$(cat config)"; echo x >> pointer; pwd; pwd -P; pwd > where']
    run = coder.record("; ".join(f"echo {n} >> {spelling}/log" for n, spelling in enumerate(spellings)), *extra)
    before = untouched(project)
    assert coder.replay(run_tools=["all"]).error is None
    assert coder.fork("model#1", fresh=True, run_tools=["all"]).error is None
    assert run.diff_files("main", "alt") == [] and texts(run.head("alt"))["log"] == "0\n1\n2\n3\n4\n5\nx\n"
    assert untouched(project) == before
    assert "gitstate-scratch" not in git(run.path, "log", "--all", "-p")


@pytest.mark.parametrize("covered", [True, False])
@pytest.mark.parametrize("inner", ["", "package"])
def test_git_shows_what_it_showed_then(coder, project, covered, inner):
    coder.variables, coder.folder = {"COVERED": "1"} if covered else {}, project / inner
    write(project, {".gitignore": "*.log\n", "other": "", "package/a": "a\n", "package/b": f"{coder.folder}\n"})
    make_repository(project)
    write(project, {"package/staged": "s\n", "package/a": "edited\n", "package/x.log": ""})
    git(project, "add", "package/staged")
    look = "git status --short --branch; git diff; git diff --cached; git log --format=%s; git branch"
    run = coder.record(look, "git checkout -qb fix; git commit -qam fix > /dev/null; echo new > new; git add new", look)
    git(project, "commit", "-qm", "later")
    before = untouched(project)
    assert coder.fork("model#3" if covered else "model#1", fresh=True, run_tools=["all"]).error is None
    assert results(run, "alt") == results(run, "main") and "+edited" in results(run, "main")[0]
    assert untouched(project) == before


def test_ignored_files_are_reachable_and_stay_as_they_are(coder, project, monkeypatch):
    monkeypatch.setattr("gitstate._files.unrecorded._MOST_PACKAGE_FILES", 1)
    ignored = {"data/rows": "rows\n", ".env": "KEY=1\n", "node_modules/a/x": "package\n"}
    write(project, {".gitignore": "data/\nnode_modules/\nbuild/\n", **ignored})
    run = coder.record("ls; cat data/rows .env node_modules/a/x; mkdir build", "echo more >> build/log")
    assert run.head().files() == [".gitignore"]
    coder.commands[1] = "echo more | tee -a data/rows .env node_modules/a/x; rm -r node_modules"
    before = untouched(project)
    outcome = coder.fork("model#1", fresh=True, run_tools=["all"])
    assert results(run, "alt")[0] == results(run, "main")[0] == "data\nnode_modules\nrows\nKEY=1\npackage\n"
    assert untouched(project) == before and outcome.notices == []


def test_what_leads_out_of_the_copy_is_told_before_any_tool_runs(coder, project, tmp_path, monkeypatch):
    for limit in ("_MOST_PACKAGE_FILES", "_MOST_OWN_PACKAGE_FILES"):
        monkeypatch.setattr(f"gitstate._files.unrecorded.{limit}", 1)
    write(project, {".gitignore": "node_modules/", "node_modules/a/x": ""})
    write(tmp_path, {"large/one": "", "large/two": ""})
    (project / "data").symlink_to(tmp_path / "large")
    (project / "python").symlink_to(sys.executable)
    coder.record("touch data/ran")
    (tmp_path / "large/ran").unlink()
    told = []
    coder.fork("model#1", run_tools=["all"], warn=lambda text: told.append((text, (project / "data/ran").exists())))
    assert [(text.partition(".")[0], has_run) for text, has_run in told] == [
        ("Linked, not copied: node_modules", False),
        ("Links lead out of the scratch copy: data", False),
    ]


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_link_out_of_the_folder_leads_to_a_copy(coder, project, tmp_path, is_ignored):
    outside = tmp_path / "outside"
    write(outside, {"file": "1", "folder/file": "2", "beside/file": "3", "deeper": "4"})
    (outside / "folder/inner").symlink_to(outside / "deeper")
    for name, target in {"a": outside / "file", "b": outside / "folder", "c": "../outside/beside"}.items():
        (project / name).symlink_to(target)
    write(project, {".gitignore": "[abc]" * is_ignored})
    make_repository(project)
    run = coder.record("cat a b/file c/file b/inner; git status --short; readlink a", "true")
    coder.commands[1] = "echo changed | tee a b/file c/file b/inner b/new; git checkout -q ."
    before = untouched(outside)
    outcome = coder.fork("model#1", fresh=True, run_tools=["all"])
    assert results(run, "alt")[0] == results(run, "main")[0] == f"1234{outside}/file\n"
    assert (untouched(outside), outcome.notices, run.diff_files("main", "alt")) == (before, [], [])


def test_a_replay_from_a_subfolder_finds_the_ignored_files(coder, project, monkeypatch):
    write(project, {".gitignore": "data", "data": "rows", "src/app.py": "", "agent.py": SCRIPT.read_text()})
    run = coder.record("cat data")
    monkeypatch.chdir(project / "src")
    options = dataclasses.replace(coder.options(run_tools=["all"]), folder=None, fresh=True)
    outcome = running.fork(coder.store, run, [*AGENT[:2], "../agent.py"], options, at="model#1", branch="alt")
    assert (outcome.error, outcome.notices, results(run, "alt")) == (None, [], ["rows"])


def test_the_agents_own_code_is_taken_as_recorded_unless_kept(coder, project):
    coder.command = [*AGENT[:2], "agent.py"]
    write(project, {"agent.py": SCRIPT.read_text()})
    run = coder.record("echo 1 > made", "cat made")
    write(project, {"agent.py": SCRIPT.read_text() + "print('today')\n"})
    assert (coder.replay().stdout, (kept := coder.replay(keep=["agent.py"])).stdout, kept.error) == (
        "",
        "today\n",
        None,
    )
    assert coder.fork("model#2", keep=["agent.py"], run_tools=["all"]).error is None
    assert [change.path for change in run.diff_files("main", "alt")] == ["agent.py"]
    assert ((again := coder.replay("alt")).stdout, again.error) == ("today\n", None)
    assert isinstance(coder.replay(keep=["made"]).error, gitstate.ReplayDivergence)  # the agent's work is not its code


def test_a_further_run_starts_from_the_recorded_files_in_another_store(coder, project, tmp_path):
    write(project, {"notes": "then\n", "prompt": "then"})
    run = coder.record("echo more >> notes")
    write(project, {"prompt": "today"})
    before = untouched(project)
    with gitstate.Store(tmp_path / "other") as coder.store:
        outcome = running.record(coder.store, "again", AGENT, coder.options(keep=["prompt"]), source=run.head())
        assert (outcome.error, outcome.counts["tools_reused"]) == (None, 1)
        assert texts(outcome.head) == {"notes": "then\nmore\n", "prompt": "today"}
        coder.run = outcome.run
        assert coder.replay().error is None and outcome.run.verify().ok
    assert untouched(project) == before


def test_steps_get_their_own_tools_changes_whichever_ends_first(store, model, project):
    model.script(Answer(tool_calls=[("write", {"name": "a"}), ("write", {"name": "b"})]))
    options = Options(environ=clean_environment(model), folder=str(project), files=True)
    with client_of(open_recording(store, "r", ["agent"], options)) as client:
        client.chat("Go.")
        begun = {name: client.begin("write", {"name": name}) for name in "ab"}
        for name in "ba":
            write(project, {name: name})
            client.route("/tools/end", id=begun[name]["id"], result="")
    run = store.open("r")
    assert [run.at(f"write#{n}").files() for n in (1, 2)] == [["a"], ["a", "b"]]
    for order in ("ab", "ba"):
        with client_of(open_replay(store, run, "main", ["agent"], options)) as client:
            client.chat("Go.")
            assert [client.begin("write", {"name": name})["action"] for name in order] == ["return"] * 2
        assert client.outcome.error is None


def test_a_folder_that_outgrows_the_limit_does_not_stop_the_agent(coder, project, monkeypatch):
    monkeypatch.setenv("GITSTATE_MAX_FILES", "3")
    coder.commands = ["touch a b c d", "touch e"]
    outcome = running.record(coder.store, "r", AGENT, coder.options(files=True))
    assert (outcome.exit_code, len(contents(project))) == (0, 5) and "more than 3 files" in outcome.incomplete


def test_the_command_line(coder, project, tmp_path, scratch_folder, monkeypatch):
    coder.commands, coder.variables = ["date +%N > stamp", f'test "$DIE" && kill -9 "$(cat {tmp_path}/pid)"'], {}
    write(project, {".env": "", "notes": "then"})
    place = {"cwd": project, "env": {**coder.options().environ, "TMPDIR": str(scratch_folder)}}
    said = cli_process(None, "record", "--id", "r", "--files", "--", *AGENT, **place).err
    assert "Not recorded: .env" in said and "holds 2 files and changed 1" in said
    write(project, {"notes": "today"})
    before, replay = untouched(project), ["replay", "r", "--run-tools", "all", "--"]
    said = cli_process(None, *replay, *AGENT, status=1, **place).err
    assert "differ today: notes" in said and "leaves other files" in said and "files/stamp" in said
    place["env"]["DIE"] = "1"
    cli_process(
        None, *replay, "sh", "-c", f'echo $PPID > {tmp_path}/pid; "$@"', "-", *AGENT, status=-signal.SIGKILL, **place
    )
    assert untouched(project) == before
    monkeypatch.setattr("gitstate._files.area._SECONDS_TO_LOCK", -60)
    with gitstate.Store(project / ".gitstate") as store, scratch_copy(store.open("r").head()):
        pass  # and with that, the killed replay's copy is gone
    assert cli(project / ".gitstate", "checkout", "r@v1", tmp_path / "first", "--json").json["files"] == 1
    assert contents(tmp_path / "first") == {"notes": "then"}
    assert "+ files/stamp" in cli(project / ".gitstate", "diff", "r@v1", "r", status=1).out
