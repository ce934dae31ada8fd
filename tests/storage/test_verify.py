"""verify, repair, gc and du."""

import json
import os
import shutil
from random import Random
from unittest import mock

import pytest

import gitstate
from gitstate._format.commits import make_commit
from gitstate._format.nodes import JSON, LIST_MARK, TEXT, Stored
from gitstate._format.pages import join_lines
from gitstate._storage import journal
from gitstate._store.history import build_commit
from support.crashes import assert_recovers, step
from support.git import assert_fsck_clean, git
from support.read_only import files_of


def overwrite(path, data=None):
    size = path.stat().st_size
    path.unlink()
    path.write_bytes(bytes(size) if data is None else data)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    overwrite(path, data)


def largest(run, ending):
    return max(run.path.glob(f"objects/pack/*{ending}"), key=lambda path: path.stat().st_size)


@pytest.fixture
def receipts(run, store):
    """A closed run with two branches and a recorded call."""
    call = {"name": "search", "request": "query", "response": "answer"}
    made = [("main", "one", step(run, "one", calls=[call]).id), ("side", "two", step(run, "two", "side").id)]
    made.append(("main", "three", step(run, "three").id))
    store.close()
    return made


def test_a_sound_run_of_every_shape_verifies_and_is_left_untouched(store, store_path):
    state = {
        "wide": {f"k{n}": "x" * (9000 if n == 5 else n) for n in range(400)},
        "long": [{"n": n, "text": "y" * (9000 if n % 500 == 0 else 90)} for n in range(3000)],
        "z": {"B": b"\0", "b": float("nan"), "": {}, "k" * 300: [1]},
    }
    run = store.create("r", state, schema={"type": "object", "required": ["z"]})
    call = {"name": "big", "request": "words. " * 9000}
    run.commit(run.head(), "a", branch="a", append={"long": 1}, delete=["wide/k7"], calls=[call])
    run.commit(run.head(), "b", set={"wide/k9": None})
    run.merge(["a"])
    run.set_schema(None)
    run.commit(run.head(), "empty", state={}, branch="empty")
    before = files_of(store_path)
    assert run.verify() == run.verify(repair=True) == gitstate.Verification()
    assert run.verify().ok
    assert files_of(store_path) == before


def test_a_zeroed_config_fails_one_run_of_three_until_it_is_repaired(receipts, run, store, store_path):
    for name in ("a", "z"):
        store.create(name, {"name": name})
    overwrite(run.path / "config")
    store = gitstate.Store(store_path)
    assert store.list() == ["a", "r", "z"]
    assert [store.open(name).head().get("name") for name in ("a", "z")] == ["a", "z"]
    with pytest.raises(gitstate.CorruptRun, match="verify --repair"):
        store.open("r")
    assert store.verify("r").problems == ("The file config is missing or damaged.",)
    assert store.verify("r", repair=True).ok
    assert_recovers(store_path, receipts)


def pack_refs_then_zero(run):
    git(run.path, "pack-refs", "--all")
    overwrite(run.path / "packed-refs")


def tear_over_an_older_packed_ref(run):
    (run.path / "packed-refs").write_text(f"{run.head().parents[0]} refs/heads/main\n")
    overwrite(run.path / "refs/heads/main")


DAMAGE = {
    "HEAD": lambda run: overwrite(run.path / "HEAD"),
    "main torn": lambda run: overwrite(run.path / "refs/heads/main"),
    "main missing": lambda run: (run.path / "refs/heads/main").unlink(),
    "main torn, and packed": tear_over_an_older_packed_ref,
    "side empty": lambda run: overwrite(run.path / "refs/heads/side", b""),
    "calls torn": lambda run: overwrite(run.path / "refs/heads/gitstate-calls"),
    "refs missing": lambda run: shutil.rmtree(run.path / "refs"),
    "packed-refs": pack_refs_then_zero,
    "index flipped": lambda run: flip(largest(run, ".idx"), 1100),
    "index zeroed": lambda run: overwrite(largest(run, ".idx")),
    "index missing": lambda run: largest(run, ".idx").unlink(),
    "pack header": lambda run: flip(largest(run, ".pack"), 1),
    "pack checksum": lambda run: flip(largest(run, ".pack"), -1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_that_loses_no_history_is_found_and_repaired(damage, receipts, run, store_path):
    DAMAGE[damage](run)
    store, before = gitstate.Store(store_path), files_of(store_path)
    assert store.verify("r").problems
    assert files_of(store_path) == before
    result = store.verify("r", repair=True)
    assert result.problems == () and result.repairs
    assert store.open("r").at(receipts[0][2]).calls()[0].response == "answer"
    assert_recovers(store_path, receipts)


def test_a_lost_branch_gets_back_its_edit_made_with_git(receipts, run, store):
    edit = git(run.path, "commit-tree", "-p", "main", "-m", "edit", "main^{tree}").strip()
    overwrite(run.path / "refs/heads/main")
    assert store.verify("r", repair=True).ok
    assert run.head().id == edit


def test_a_lost_branch_that_no_commit_names_is_reported(receipts, run, store):
    run.branch("empty")
    store.close()
    overwrite(run.path / "refs/heads/empty")
    assert "empty is lost" in store.verify("r", repair=True).problems[0]


def test_the_journal_repairs_a_torn_live_pack(run, store_path):
    head = step(run, "one")
    [_, record] = journal.read_records(str(run.path))
    overwrite(run.path / f"objects/pack/{record.live_pack}.pack", b"PACK")
    assert not run.verify().ok
    assert run.verify(repair=True).ok
    assert_recovers(store_path, [("main", "one", head.id)])


def test_a_torn_ref_that_the_journal_knows_needs_no_repair(run, store_path):
    head = step(run, "one")
    overwrite(run.path / "refs/heads/main", b"")
    assert_recovers(store_path, [("main", "one", head.id)])


def test_decayed_data_is_reported_kept_and_never_returned(run, store, store_path):
    step(run, "one", set={"noise": Random(0).randbytes(50_000)})
    store.close()
    flip(largest(run, ".pack"), 25_000)
    damaged = largest(run, ".pack").read_bytes()
    run = gitstate.Store(store_path).open("r")
    with pytest.raises(gitstate.CorruptRun):
        run.gc()
    [problem] = run.verify(repair=True).problems
    assert "missing" in problem
    assert damaged in [path.read_bytes() for path in (run.path / "gitstate-damaged").iterdir()]
    assert run.head().get("log") == ["one"]
    with pytest.raises(gitstate.CorruptRun):
        run.head().get("noise")


def test_only_a_long_abandoned_git_lock_is_removed(run):
    lock = run.path / "refs/heads/main.lock"
    lock.touch()
    assert run.verify(repair=True) == gitstate.Verification()
    os.utime(lock, (0, 0))
    assert "main.lock" in run.verify(repair=True).repairs[0]
    assert step(run, "one").get("log") == ["one"]


def forge(run, make_state, *, step_record=None, settings=None, parent=None):
    """Commit on main as gitstate would, but around its checks."""
    history = run._history
    tree, head = history.tree(), history.head("main")
    state = tree.objects.add_folder(make_state(tree.objects), "")
    run_file = tree.objects.add_file(JSON, settings, "") if settings else history.files(head)["run"]
    record = step_record or gitstate.StepRecord(name="forged", branch="main")
    with mock.patch("gitstate._store.history.decode_settings", return_value=history.settings(head)):
        objects = build_commit(tree, [parent or head], state, run_file, record)
    with history.repository.update("main") as update:
        update.commit(objects[-1].id, objects)


def page(objects, *lines):
    return objects.add_file(JSON, join_lines(list(lines)), "")


def bomb(objects):
    node = objects.add_file(TEXT, b"boom\n", "")
    for _ in range(20):
        node = objects.add_folder(dict.fromkeys("abcdefgh", node), "")
    return {"x": node}


FORGERIES = {
    "state/x.json": lambda o: {"x": o.add_file(JSON, b"{oops", "")},
    "is missing": lambda o: {"x": Stored(JSON, bytes([1]) * 20)},
    "numbered 2": lambda o: {"x": o.add_folder({"0000": page(o, b"1", b"2"), "0005": page(o, b"3")}, "", LIST_MARK)},
    "not laid out": lambda o: {"x": o.add_file(JSON, b'"a string belongs in a .txt"\n', "")},
    "unfolds": bomb,
}


@pytest.mark.parametrize("problem", FORGERIES)
def test_a_snapshot_that_breaks_the_format_is_named(problem, run):
    forge(run, FORGERIES[problem])
    [found] = run.verify().problems
    assert problem in found
    assert git(run.path, "rev-parse", "--short=12", "main").strip() in found


def number_one(objects):
    return {"x": objects.add_file(JSON, b"1\n", "")}


def test_faults_in_the_history_are_found(store):
    run = store.create("schema", {"x": "text"}, schema={"properties": {"x": {"type": "string"}}})
    forge(run, number_one)
    assert "schema" in run.verify().problems[0]

    run = store.create("uuid", {})
    forge(run, number_one, settings=json.dumps({"format": 1, "uuid": "another"}).encode())
    assert "another run" in run.verify().problems[0]

    run = store.create("number", {})
    head = run.head()._commit
    commit = make_commit(head.tree, [head._replace(depth=7)], "forged", "agent", [])
    with run._history.repository.update("main") as update:
        update.commit(commit.id, [commit])
    assert "does not follow" in run.verify().problems[0]


def test_a_newer_format_is_refused_untouched(run, store, store_path):
    forge(run, number_one, settings=b'{"format": 3}')
    before = files_of(store_path)
    with pytest.raises(gitstate.UnsupportedFormat):
        store.verify("r", repair=True)
    assert files_of(store_path) == before


def test_a_bad_edit_made_with_git_counts_until_it_is_corrected(run, tmp_path):
    git(tmp_path, "clone", run.path, "work")
    for text, ok in [("[oops", False), ('["fixed"]', True)]:
        (tmp_path / "work/state/log.json").write_text(text)
        git(tmp_path / "work", "commit", "-am", "edit")
        git(run.path, "fetch", tmp_path / "work", "main:main")
        assert run.verify().ok == ok


def test_verifying_a_mistyped_name_suggests_the_right_one(store):
    store.create("report", {})
    with pytest.raises(gitstate.RunNotFound, match="report"):
        store.verify("reprot", repair=True)


def test_gc_erases_a_dropped_branch_and_keeps_tags(receipts, run, store, store_path):
    secret = step(run, "secret", "dropped", set={"noise": Random(0).randbytes(100_000)})
    tagged = step(run, "tagged", "tagged")
    store.close()
    git(run.path, "tag", "-am", "a tag", "keep", tagged.id)
    git(run.path, "-c", f"core.hooksPath={os.devnull}", "branch", "-D", "dropped", "tagged")
    assert run.gc() > 100_000
    with pytest.raises(gitstate.RevisionNotFound):
        run.at(secret.id)
    assert run.at(tagged.id).get("log")[-1] == "tagged"
    assert_recovers(store_path, receipts)


def test_gc_refuses_a_run_that_has_lost_main(receipts, run):
    (run.path / "refs/heads/main").unlink()
    with pytest.raises(gitstate.CorruptRun, match="main"):
        run.gc()
    assert run.at(receipts[-1][2]).get("log") == ["one", "three"]


def test_gc_finds_the_deltas_that_short_lived_writers_could_not(run, store):
    random = Random(0)
    for _ in range(40):
        step(run, "say", set={"text": run.head().get("text", "") + random.randbytes(200).hex()})
        store.close()
    before = run.du().state
    run.gc()
    assert run.du().state < before / 5
    assert_fsck_clean(run.path)


def test_a_sliding_window_stays_small_before_and_after_gc(store):
    random = Random(0)
    run = store.create("r", {"window": [random.randbytes(500).hex() for _ in range(100)]})
    head = run.head()
    for _ in range(100):
        head = run.commit(head, "slide", append={"window": random.randbytes(500).hex()}, delete=["window/0"])
    store.close()
    before = run.du().state
    run.gc()
    assert max(before, run.du().state) < 1.3 * 200 * 1000


def test_du_says_which_path_holds_the_bytes(store):
    random = Random(0)
    run = store.create("r", {"goal": "small", "outputs": {"a/b": random.randbytes(40_000), "note": "x"}})
    for _ in range(3):
        call = {"name": "fetch", "response": random.randbytes(10_000)}
        run.commit(run.head(), "shoot", set={"image": random.randbytes(50_000)}, calls=[call])
    for _ in ("loose", "packed"):
        usage = run.du()
        assert list(usage.paths)[:3] == ["image", "outputs", "outputs/a~1b"]
        assert usage.paths["image"] == pytest.approx(150_000, rel=0.02)
        assert usage.paths["outputs"] == pytest.approx(40_000, rel=0.02)
        assert usage.calls == pytest.approx(30_000, rel=0.15)
        assert 190_000 < usage.state < usage.state + usage.calls + usage.steps < usage.total
        store.close()
    assert set(run.du(depth=1).paths) == {"image", "outputs", "goal"}
    with pytest.raises(gitstate.InvalidArgument):
        run.du(depth=-1)
