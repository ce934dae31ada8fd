import asyncio
import os
import pathlib
import signal
import subprocess
import sys
import threading

import pytest

import gitstate
from gitstate import EffectBlocked, InvalidArgument, MergeConflict, ReplayDivergence, RunBusy
from support.cli import cli
from support.folders import contents, make_repository, texts, untouched, write
from support.git import git
from support.model import Answer


def append(path, text):
    with open(path, "a") as file:
        file.write(text)
    return str(path)


@gitstate.step
def add(ctx, name, text):
    append(ctx.files / name, text)


@gitstate.step
def add_by_tool(ctx, name):
    ctx.set("outputs/last", ctx.call("append", append, str(ctx.files / name), ctx.get("variables/text", "tool\n")))


@gitstate.step
def count_lines(ctx):
    def count():
        ctx.deps.append("count")
        return len((ctx.files / "log.txt").read_text().splitlines())

    ctx.set("outputs/lines", ctx.call("count", count))


@gitstate.workflow
def coder(flow):
    flow.run(add, "log.txt", "direct\n")
    flow.run(add_by_tool, "log.txt")
    flow.run(count_lines)


def notices_of(action, *arguments, **options):
    events = []
    action(*arguments, on_event=events.append, **options)
    return " ".join(event.data for event in events if event.kind == "notice")


def test_each_step_holds_the_files_that_it_left(store, project):
    write(project, {"log.txt": "start\n", ".env": "KEY=1"})
    assert "Not recorded: .env" in notices_of(coder.start, store, "r", files=project, deps=[])
    run = store.open("r")
    assert [texts(snapshot)["log.txt"] for snapshot in reversed(run.log())] == [
        "start\n",
        "start\ndirect\n",
        *["start\ndirect\ntool\n"] * 2,
    ]
    assert "+direct\n+tool" in git(run.path, "diff", "main~3", "main", "--", "files/")
    assert run.verify().ok


def test_a_replay_and_a_fork_leave_the_folder_alone(store, project):
    write(project, {"log.txt": "start\n"})
    make_repository(project)
    run, ran = coder.start(store, "r", files=project, deps=[]), []
    before = untouched(project)
    assert coder.replay(store, "r", deps=ran).steps == 3
    coder.fork(store, "r", at="add", branch="same", deps=ran)
    assert (ran, run.head("same").state_id, run.diff_files("main", "same")) == ([], run.head().state_id, [])
    coder.fork(store, "r", at="add_by_tool", branch="other", set={"variables/text": "a\nb\n"}, deps=ran)
    assert (ran, run.head("other").get("outputs/lines")) == (["count"], 4)  # other files, so no record fits
    assert run.head("other").get("outputs/last") == str(project / "log.txt")
    coder.replay(store, "r", branch="other", deps=ran)
    assert untouched(project) == before


def test_a_replay_names_the_file_that_differs(store, project):
    text = ["one\n"]

    @gitstate.step
    def scribble(ctx, asks):
        (ctx.files / "a.txt").write_text(text[0])
        return asks and ctx.call("look", lambda: 1)

    for name, asks, problem in (("r", False, "leaves other files"), ("s", True, "has other files when")):
        flow = gitstate.workflow(lambda flow, asks=asks: flow.run(scribble, asks), name="flow")
        text[0] = "one\n"
        flow.start(store, name, files=project)
        text[0] = "two\n"
        with pytest.raises(ReplayDivergence, match=problem) as caught:
            flow.replay(store, name)
        assert "files/a.txt" in caught.value.diff and "-one\n+two" in caught.value.diff


@pytest.mark.parametrize("how", ["state", "argument", "answer", "stream"])
@pytest.mark.parametrize("linked", [False, True])
def test_an_absolute_path_never_leads_a_fork_back(store, project, tmp_path, model, how, linked):
    folder = tmp_path / "link" if linked else project
    if linked:
        folder.symlink_to(project)
    path = str(folder / "a.txt")
    model.respond = lambda body: Answer(chunks=list(f"{project}/a.txt"))

    @gitstate.step
    def follow(ctx, argument):
        if how in ("state", "argument"):
            found = ctx.get("variables/path") if how == "state" else argument
        else:
            found = ctx.llm("Where?").text if how == "answer" else "".join(ctx.stream("Where?"))
        append(found, ctx.get("goal"))

    flow = gitstate.workflow(lambda flow: flow.run(follow, pathlib.Path(path)), name="flow")
    run = flow.start(store, "r", {"goal": "main", "variables": {"path": path}}, files=folder)
    before = untouched(project)
    for branch, fresh in (("reused", False), ("fresh", True)):
        flow.fork(store, "r", at="follow", branch=branch, set={"goal": branch}, fresh=fresh)
        assert texts(run.head(branch)) == {"a.txt": branch}
        flow.replay(store, "r", branch=branch)
    assert untouched(project) == before
    assert "gitstate-scratch" not in git(run.path, "log", "--all", "-p")


CRASHING = """
import os, signal, gitstate

def die_at(stage):
    if os.environ.get("DIE") == stage:
        os.kill(os.getpid(), signal.SIGKILL)

def append(folder, text):
    with open(folder / "log.txt", "a") as file:
        file.write(text)
    die_at("in " + text.strip())

@gitstate.step
def work(ctx):
    (ctx.files / "old.txt").unlink()
    append(ctx.files, "direct\\n")
    ctx.call("append", lambda: append(ctx.files, "tool\\n"))
    die_at("after the tool")

@gitstate.step
def lane(ctx, name):
    (ctx.files / name).write_text(name)

@gitstate.workflow
def main(flow):
    flow.run(work)
    die_at("between steps")
    flow.parallel([lane.bind("a"), lane.bind("b")])
    die_at("after the merge")
"""


@pytest.mark.parametrize("stage", ["in direct", "in tool", "after the tool", "between steps", "after the merge"])
def test_a_resume_after_a_kill_writes_nothing_twice_and_loses_nothing(store, project, tmp_path, stage):
    write(tmp_path, {"flow.py": CRASHING})
    write(project, {"log.txt": "", "old.txt": "old"})
    start = [
        "-m",
        "gitstate",
        "--store",
        store.path,
        "run",
        tmp_path / "flow.py",
        "--id",
        "r",
        "--goal",
        "g",
        "--files",
    ]
    killed = subprocess.run(
        [sys.executable, *start], cwd=project, env={**os.environ, "DIE": stage}, capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    write(project, {"notes.txt": "the user's"})
    left = contents(project)
    assert "saved-1" in cli(store, "resume", "r", tmp_path / "flow.py").err
    run = store.open("r")
    assert contents(project) == texts(run.head()) == {"log.txt": "direct\ntool\n", "a": "a", "b": "b"}
    assert texts(run.head("saved-1")) == left


def test_a_failed_attempt_is_saved_and_undone_and_the_users_fix_is_kept(store, project):
    @gitstate.step(retries=1)
    def fragile(ctx):
        append(ctx.files / "log.txt", "line\n")
        assert (ctx.files / "config").read_text() == "good"

    flow = gitstate.workflow(lambda flow: flow.run(fragile), name="flow")
    write(project, {"config": "bad"})
    with pytest.raises(AssertionError):
        flow.start(store, "r", files=project)
    run = store.open("r")
    assert contents(project) == {"config": "bad"}
    assert texts(run.head("saved-1")) == texts(run.head("saved-2")) == {"config": "bad", "log.txt": "line\n"}
    write(project, {"config": "good"})
    flow.resume(store, "r")
    assert contents(project) == {"config": "good", "log.txt": "line\n"}
    assert run.log()[1].step.name == "edit files"
    flow.replay(store, "r")


def test_undoing_spares_what_the_run_does_not_hold(store, project, monkeypatch):
    monkeypatch.setenv("GITSTATE_MAX_FILE_MB", "1")

    @gitstate.step
    def wreck(ctx):
        (ctx.files / ".gitignore").unlink()
        (ctx.files / "grows").write_bytes(b"x" * (2 << 20))
        write(ctx.files, {"new/.env": "KEY=1", "new/code.py": ""})
        raise ValueError

    files = {".gitignore": "data/\n", "data/rows": "precious", "grows": "small"}
    write(project, files)
    with pytest.raises(ValueError):
        gitstate.workflow(lambda flow: flow.run(wreck), name="flow").start(store, "r", files=project)
    assert contents(project) == {**files, "grows.gitstate-saved": "x" * (2 << 20), "new/.env": "KEY=1"}


@gitstate.workflow
def reviewed(flow):
    flow.run(add, "draft", "first\n")
    flow.wait("approval")
    flow.run(add, "draft", "last\n")


def test_edits_made_while_a_run_waits_are_a_step_of_their_own(store, project):
    run = reviewed.start(store, "r", files=project)
    append(project / "draft", "by hand\n")
    run.send("approval", True)
    reviewed.resume(store, "r")
    assert contents(project) == texts(run.head()) == {"draft": "first\nby hand\nlast\n"}
    reviewed.replay(store, "r")
    append(project / "draft", "later\n")
    head = run.head()
    reviewed.resume(store, "r")
    assert (run.head(), contents(project)["draft"].endswith("later\n")) == (head, True)


def test_resuming_after_an_adoption_brings_its_files_and_keeps_the_users(store, project):
    write(project, {"log.txt": ""})
    run = coder.start(store, "r", files=project, deps=[])
    coder.fork(store, "r", at="add_by_tool", branch="other", set={"variables/text": "other\n"}, deps=[])
    run.adopt("other")
    write(project, {"mine": "mine", "log.txt": "mine too"})
    assert "saved-1" in notices_of(coder.resume, store, "r")
    assert contents(project) == {"log.txt": "direct\nother\n", "mine": "mine"}
    assert run.head("saved-1").read_file("log.txt") == b"mine too"


def test_a_run_from_elsewhere_writes_only_to_the_folder_that_is_named(store, project, tmp_path):
    reviewed.start(store, "r", files=project).send("approval", True)
    gitstate.export_run(store.open("r"), tmp_path / "r.bundle")
    before = untouched(project)
    write(tmp_path / "unrelated", {"thesis": "years of work"})
    with gitstate.Store(tmp_path / "theirs") as theirs:
        gitstate.import_run(theirs, tmp_path / "r.bundle")
        with pytest.raises(InvalidArgument, match="no folder here"):
            reviewed.resume(theirs, "r")
        with pytest.raises(InvalidArgument, match="does not look like"):
            reviewed.resume(theirs, "r", files=tmp_path / "unrelated")
        reviewed.resume(theirs, "r", files=tmp_path / "new")
    assert contents(tmp_path / "new") == {"draft": "first\nlast\n"}
    assert (untouched(project), contents(tmp_path / "unrelated")) == (before, {"thesis": "years of work"})


def test_parallel_branches_get_a_folder_each(store, project):
    together, folders = threading.Barrier(2, timeout=60), set()

    @gitstate.step
    def lane(ctx, name):
        append(ctx.files / name, "lane\n")
        folders.add(ctx.files)
        together.wait()
        assert sorted(os.listdir(ctx.files)) == sorted({".gitignore", "data", "shared", name})

    flow = gitstate.workflow(lambda flow: flow.parallel([lane.bind("a"), lane.bind("shared")]), name="flow")
    write(project, {"shared": "base\n", ".gitignore": "data", "data": "ignored"})
    run = flow.start(store, "r", files=project)
    assert len(folders - {project}) == 2
    assert contents(project) == {**texts(run.head()), "data": "ignored"}
    assert (contents(project)["a"], contents(project)["shared"]) == ("lane\n", "base\nlane\n")
    flow.replay(store, "r")


def test_two_changes_to_one_file_conflict(store, project):
    flow = gitstate.workflow(lambda flow: flow.parallel([add.bind("src/a", "1"), add.bind("src/a", "2")]), name="flow")
    write(project, {"src/a": "0"})
    with pytest.raises(MergeConflict, match="files/src/a") as caught:
        flow.start(store, "r", files=project)
    [conflict] = caught.value.conflicts
    assert (conflict.base, conflict.values) == ("0", {"main.1.1": "01", "main.1.2": "02"})
    assert contents(project) == {"src/a": "0"}
    merged = store.open("r").merge(["main.1.1", "main.1.2"], resolutions={"files/src/a": "012"})
    assert texts(merged) == {"src/a": "012"}


def test_tools_that_ran_side_by_side_replay_in_any_order(store, project):
    order = ["a", "b", "c"]

    @gitstate.step
    async def many(ctx):
        async def touch(name):
            (ctx.files / name).write_text("begun")
            await asyncio.sleep(0.01 * "bca".index(name))
            (ctx.files / name).write_text(name)

        await asyncio.gather(*(ctx.acall("touch", touch, name) for name in order))
        await ctx.acall("touch", touch, "a")

    flow = gitstate.workflow(lambda flow: flow.run(many), name="flow")
    flow.start(store, "r", files=project)
    for permutation in ("abc", "cba", "bac", "bca"):
        order[:] = permutation
        assert flow.replay(store, "r").calls == 4


def test_an_effect_is_neither_repeated_nor_reused_for_other_files(store, project):
    @gitstate.step
    def deploy(ctx):
        (ctx.files / "app").write_text(ctx.get("goal"))
        ctx.call("deploy", lambda: ctx.deps.append(append(ctx.files / "deployed", "once")), effect=True)

    flow, deployed = gitstate.workflow(lambda flow: flow.run(deploy), name="flow"), []
    report = gitstate.drift(flow, {"goal": "v1"}, 2, store=store, files=project, deps=deployed)
    assert (len(deployed), contents(project), report.errors) == (1, {}, {})
    first, second = report.runs
    assert texts(store.open(second).head()) == {"app": "v1", "deployed": "once"}
    with pytest.raises(EffectBlocked):
        flow.fork(store, first, at="deploy", branch="v2", set={"goal": "v2"}, deps=deployed)


def test_todays_files_are_taken_only_when_kept(store, project):
    @gitstate.step
    def read(ctx):
        ctx.call("look", lambda: 1)
        ctx.set("outputs/prompt", (ctx.files / "prompt").read_text().strip())

    flow = gitstate.workflow(lambda flow: flow.run(read), name="flow")
    write(project, {"prompt": "old"})
    run = flow.start(store, "r", files=project)
    write(project, {"prompt": "old\n"})
    assert "differ today: prompt" in notices_of(flow.replay, store, "r")
    assert notices_of(flow.replay, store, "r", keep=["prompt"]) == ""
    write(project, {"prompt": "new"})
    with pytest.raises(ReplayDivergence):
        flow.replay(store, "r", keep=["prompt"])
    for keep in (["absent"], ["../outside"]):
        with pytest.raises(InvalidArgument, match=r"keep|kept"):
            flow.fork(store, "r", at="read", branch="new", keep=keep)
    flow.fork(store, "r", at="read", branch="new", keep=[project / "prompt"])
    assert (run.head("new").get("outputs/prompt"), texts(run.head("new"))) == ("new", {"prompt": "new"})
    flow.replay(store, "r", branch="new")


def test_mistakes_are_named(store, project):
    with pytest.raises(InvalidArgument, match="has no folder"):
        coder.start(store, "plain")
    with pytest.raises(InvalidArgument, match="records no files"):
        coder.resume(store, "plain", files=project)
    with pytest.raises(InvalidArgument, match="is not a folder"):
        coder.start(store, "r", files=project / "absent")
    with pytest.raises(InvalidArgument, match="is the store"):
        coder.start(store, "r", files=store.path)
    nested = gitstate.step(lambda ctx: coder.start(store, "inner", files=project), name="nested")
    with pytest.raises(RunBusy, match="Another run is working in"):
        gitstate.workflow(lambda flow: flow.run(nested), name="flow").start(store, "outer", files=project)
    assert store.list() == ["outer", "plain"]


def test_after_an_interruption_a_kept_edit_is_not_undone(store, project):
    @gitstate.step
    def work(ctx):
        append(ctx.files / "log", "line\n")
        if not (ctx.files / "fix").exists():
            raise KeyboardInterrupt

    flow = gitstate.workflow(lambda flow: flow.run(work), name="flow")
    with pytest.raises(KeyboardInterrupt):
        flow.start(store, "r", files=project)
    write(project, {"fix": "mine"})
    flow.resume(store, "r", keep=["fix"])
    assert contents(project) == {"fix": "mine", "log": "line\n"}
