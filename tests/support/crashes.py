"""Writers to crash, and the check of what they leave."""

import os
import signal
import sys
import traceback
import warnings

import gitstate
from gitstate._storage import failpoints, journal, packs, refs, writer
from support.git import assert_fsck_clean, git

RULES = {"log": "append"}
NESTED = "é" * 130  # so long that its ref runs on into a folder

# A soak run is the same tests, with this many rounds.
SOAK_ROUNDS = int(os.environ.get("GITSTATE_SOAK_ROUNDS", 0))


def shrink_limits(monkeypatch):
    """Make checkpoints, merges, ref packing and direct packs happen every few steps."""
    monkeypatch.setattr(journal, "FULL_RECORDS", 3)
    monkeypatch.setattr(packs, "MERGE_AT", 3)
    monkeypatch.setattr(refs, "MAX_LOOSE", 2)
    monkeypatch.setattr(writer, "SEARCH_BYTES", 20_000)
    monkeypatch.setattr(writer, "PACK_BYTES", 20_000)


def step(run, label, branch="main", **changes):
    """Append `label` to the branch's log, on top of whatever others have committed."""
    while True:
        try:
            base = run.head(branch)
        except gitstate.RevisionNotFound:
            base = run.head()
        try:
            return run.commit(base, label, branch=branch, append={"log": label}, **changes)
        except gitstate.StaleSnapshot:
            continue


def varied_step(run, label, random):
    """A step on one of a few branches, now and then with a call, or too large for the journal. Returns its receipt."""
    branch = random.choice(["main", "main", "main", "a", "b", NESTED + "1", NESTED + "2"])
    size = random.choice([10, 10, 300, 2_000, 15_000])
    calls = [{"name": "tool", "request": label}] if size in (300, 15_000) else []
    snapshot = step(run, label, branch, set={"text": random.randbytes(size).hex()}, calls=calls)
    return branch, label, snapshot.id


def assert_recovers(store_path, receipts, name="r"):
    """Every acknowledged step is there once, Git finds no fault, and the next commit just works."""
    with gitstate.Store(store_path) as store:
        run = store.open(name)
        assert_fsck_clean(run.path)
        assert not list(run.path.rglob("*.lock"))
        for branch in {"main", *(branch for branch, _, _ in receipts)}:
            log = run.head(branch).get("log")
            assert len(log) == len(set(log)), f"a step is there twice in {log}"
            mine = [(label, id) for on, label, id in receipts if on == branch]
            lost = {label for label, _ in mine} - set(log)
            assert not lost, f"lost {lost} from {branch}"
            run.head(branch).calls()  # raises if a step is there without its calls
            for label, id in mine:
                run.at(id).calls()
                earlier = run.at(id).get("log")
                assert earlier[-1] == label
                assert earlier == log[: len(earlier)]
        after = step(run, f"after-{os.urandom(4).hex()}")
        assert git(run.path, "rev-parse", "main").strip() == after.id
    assert not (run.path / journal.NAME).exists()


class Child:
    """A real process that runs `work(report)`. What it reports reaches us even if it is killed."""

    def __init__(self, work):
        self._reader, writer_fd = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The test runner may have threads.
            self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                work(lambda *words: os.write(writer_fd, " ".join(map(str, words)).encode() + b"\n"))
                status = 0
            except BaseException:
                traceback.print_exc(file=sys.__stderr__)
            finally:
                os._exit(status)
        os.close(writer_fd)
        self._lines = open(self._reader, encoding="utf-8")  # noqa: SIM115 - closed by `wait`

    def next_report(self):
        return tuple(self._lines.readline().split())

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def wait(self, expected=0):
        """Returns the reports not yet read."""
        with self._lines:
            reports = [tuple(line.split()) for line in self._lines]
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert status == expected, f"the child ended with {status}"
        return reports


KILLED = -signal.SIGKILL


def die_at(point, *, skip=0):
    """In a child: kill -9 this process on reaching `point`, after letting it pass `skip` times."""

    def hook(reached):
        nonlocal skip
        if reached == point and (skip := skip - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    failpoints.hook = hook


def crash_in_step(store_path, point, label="doomed", branch="main"):
    def work(report):
        run = gitstate.Store(store_path).open("r")
        die_at(point)
        step(run, label, branch)

    Child(work).wait(KILLED)
