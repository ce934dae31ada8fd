"""Runs read with the git program, and edited with it."""

import pytest

import gitstate
from gitstate import CorruptRun, UnsupportedFormat
from support.git import git, try_git


@pytest.fixture
def run(store):
    state = {"goal": "Plan\na trip", "cost": 0, "list": list(range(2000)), "wide": dict.fromkeys(map(str, range(200)))}
    return store.create("r", state, rules={"cost": "sum"}, schema={"properties": {"cost": {"type": "integer"}}})


@pytest.fixture
def edit(run, tmp_path):
    """Commit files in a clone, and push them. None removes a file."""
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "-q", run.path, clone)

    def edit(files, branch="main"):
        for name, data in files.items():
            (clone / name).parent.mkdir(exist_ok=True)
            (clone / name).unlink() if data is None else (clone / name).write_bytes(data)
        git(clone, "add", "-A")
        git(clone, "commit", "-qm", "by hand")
        git(clone, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")

    return edit


def test_git_tells_the_story(run):
    plan = run.commit("main", "plan", agent="planner", set={"goal": "Plan\na holiday", "outputs/plan": ["book"]})
    run.merge([run.commit(plan, name, branch=name, set={"cost": 1}) for name in ("hotel", "train")])
    assert git(run.path, "show", "main:state/goal.txt") == "Plan\na holiday\n"
    assert " Plan\n-a trip\n+a holiday\n" in git(run.path, "diff", f"{plan.id}~", plan.id, "--", "state")
    assert git(run.path, "log", "--format=%an %s", "--", "state/outputs") == "planner plan\n"
    assert git(run.path, "log", "--format=%s", "--grep=^Branch: hotel$") == "hotel\n"
    assert git(run.path, "log", "-1", "--format=%(trailers:key=Writes,valueonly)").split() == ["cost"]
    assert git(run.path, "log", "--graph", "--format=%s").startswith("*-.   merge\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(store, run, edit, encoding, newline):
    before = run.head().state
    files = {"state/goal.txt": "Café\ntour\n", "state/cost.json": "\n5\n\n", "state/new.json": '{\n"b": 1, "a": 2}'}
    files["run.json"] = git(run.path, "show", "main:run.json")
    edit({name: text.replace("\n", newline).encode(encoding) for name, text in files.items()})
    head, expected = run.head(), before | {"goal": "Café\ntour", "cost": 5, "new": {"b": 1, "a": 2}}
    assert (head.state, head.number) == (expected, 2)
    assert (head.step.kind, head.step.agent, head.step.writes) == ("manual", "tester", ["goal", "cost", "new"])
    assert run.commit(head, "next").state_id == head.state_id == store.create("twin", expected).head().state_id


def test_a_branch_made_with_git_merges(run, edit):
    edit({"state/cost.json": b"2", "state/list/0000.json": b"[7]", "state/goal.txt": None}, "fix/typo")
    run.commit("main", "s", set={"cost": 1})
    run.commit(run.head("fix/typo"), "more", set={"cost": 4})
    merged = run.merge("fix/typo")
    assert (merged.get("cost"), merged.get("list/0"), merged.get("goal", None)) == (5, 7, None)
    assert list(run.branches()) == ["main", "fix/typo"]


@pytest.mark.parametrize(
    ("file", "data", "message"),
    [
        ("state/cost.json", b"\n{oops", r"state/cost\.json.*line 2"),
        ("state/cost.json", b"", r"state/cost\.json.*empty"),
        ("state/cost.json", b'{"a": 1, "a": 2}', r"state/cost\.json.*Duplicate"),
        ("state/cost.json", b'"free"', "'cost' breaks the run's schema"),
        ("state/goal.txt", b"caf\xe9", r"state/goal\.txt.*UTF-8"),
        ("state/goal.json", b"1", r"state/goal\.txt.*same key"),
        ("state/deep/notes.md", b"", r"state/deep/notes\.md"),
        ("state/list/0000.json", b"{}", r"state/list/0000\.json.*list"),
        ("state/list/extra.json", b"[]", r"state/list/extra\.json"),
        ("state/wide/extra.json", b"1", r"state/wide/extra\.json"),
        ("state/wide/0.json", b'[["1", 1]]', r"state/wide/.\.json.*same key"),
        ("state/.keys.json", b"1", r"state/\.keys\.json"),
        ("README.txt", b"", r"'README\.txt'"),
    ],
)
def test_a_malformed_file_is_named_and_history_still_reads(store, run, edit, file, data, message):
    start = run.head()
    edit({file: data})
    run = store.open("r")
    with pytest.raises(CorruptRun, match=message):
        run.head().get("")
    assert [snapshot.step.name for snapshot in run.log()] == ["by hand", "start"]
    assert run.at(start.id).get("cost") == 0


@pytest.mark.parametrize("where", ["run.json", "trailer"])
def test_a_newer_format_is_refused_untouched(store, run, edit, where):
    if where == "run.json":
        edit({"run.json": b'{"format": 3}', "anything new": b""})
    else:
        newer = git(
            run.path, "commit-tree", "main^{tree}", "-p", "main", "-m", "s", "-m", f"Gitstate: 3 2 2 {'0' * 12}"
        )
        git(run.path, "update-ref", "refs/heads/main", newer.strip())
    before = {file: file.read_bytes() for file in run.path.rglob("*") if file.is_file()}
    for use in (lambda: gitstate.Store(store.path).open("r"), lambda: run.commit("main", "s")):
        with pytest.raises(UnsupportedFormat, match="version 3"):
            use()
    assert {file: file.read_bytes() for file in run.path.rglob("*") if file.is_file()} == before


def test_a_store_stays_out_of_the_project_around_it(tmp_path):
    git(tmp_path, "init", "-q")
    with gitstate.Store(tmp_path / "runs") as store:
        store.create("r")
    assert try_git(tmp_path, "status", "--porcelain").stdout == ""
