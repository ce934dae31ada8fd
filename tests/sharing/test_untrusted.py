"""Runs that gitstate would never have written, built object by object."""

import json
import re
import subprocess

import pytest

import gitstate
from gitstate._format import commits
from gitstate._format.objects import BLOB, COMMIT, TREE, Entry, decode_tree, encode_tree, make_object
from gitstate._format.pages import join_lines
from gitstate._sharing import validate
from gitstate._storage.packfile import PackWriter
from gitstate._store.call_log import slot_for
from support.git import GIT_ENV, git
from support.sharing import files_in, noise, refs, step


class Forgery:
    """A bundle of a sound run, with commits added to it."""

    def __init__(self, run, file):
        self.history, self.file, self.base = run._history, file, run.head()._commit
        listing = git(run.path, "rev-list", "--objects", "--no-object-names", "--all").split()
        self.objects = [make_object(*self.history.repository.read_any(bytes.fromhex(id))) for id in listing]
        self.heads = self.history.repository.heads()
        self.root = decode_tree(self.history.repository.read(self.base.tree, TREE))

    def add(self, type, data):
        self.objects.append(make_object(type, data))
        return self.objects[-1].id

    def entry(self, content):
        if isinstance(content, dict):
            return Entry(self.add(TREE, encode_tree({name: self.entry(c) for name, c in content.items()})), True)
        return content if isinstance(content, Entry) else Entry(self.add(BLOB, content), False)

    def commit(self, files, change=bytes, branch="main", trailers=(("Branch", "main"),)):
        tree = self.entry({**self.root, **files}).id
        sound = commits.make_commit(tree, [self.base], "forged", "forger", trailers)
        self.heads[branch] = self.add(COMMIT, change(sound.data))
        self.base = commits.parse_commit(sound.id, sound.data)._replace(id=self.heads[branch])

    def buried(self, state):
        """A state that a later, sound commit hides."""
        self.commit({"state": state})
        self.commit({})

    def settings(self, **changes):
        return json.dumps(json.loads(self.history.repository.read(self.root["run.json"].id, BLOB)) | changes).encode()

    def bomb(self, levels):
        entry = self.entry({"a.json": b"1\n"})
        for _ in range(levels):
            entry = self.entry(dict.fromkeys("abcdefghij", entry))
        return entry

    def write(self):
        with open(self.file, "w+b") as file:
            writer = PackWriter(file)
            writer.add(self.objects)
            writer.finish()
        names = "".join(f"{id.hex()} refs/heads/{ref}\n" for ref, id in self.heads.items())
        self.file.write_bytes(f"# v2 git bundle\n{names}\n".encode(errors="surrogateescape") + self.file.read_bytes())
        return self.file


def by_hand(data):
    return data[: data.rindex(b"Gitstate:")]


def seal(pattern):
    return lambda data: re.sub(rb"Gitstate: 1 (\d+) (\d+)", pattern, data)


def nested(levels):
    return {"a": nested(levels - 1)} if levels else {"a.json": b"1\n"}


def branch(name):
    return lambda f: f.heads.update({name: f.base.id})


def link(f):
    return Entry(f.add(TREE, b"120000 goal.txt\0" + f.add(BLOB, b"../../elsewhere")), True)


def many_small_bombs(f):
    for number in range(20):
        f.commit({"state": {"a": f.bomb(5), "n.json": b"%d" % number}}, by_hand, f"b{number}")
        f.base = f.history.head("main")


def forged_status(f):
    f.base, f.root = f.history.commit(f.heads["gitstate-calls"]), {}
    trailers = [("Kind", "status"), ("Slot", slot_for("status", "main")), ("Id", "1")]
    f.commit({"entry.json": b'{"status": "waiting", "waits": [1]}'}, branch="gitstate-calls", trailers=trailers)


LONG_LINES = [b'"%s"' % noise(100, n).encode() for n in range(400)]
FORGERIES = {
    "a forged number": (lambda f: f.commit({}, seal(rb"Gitstate: 1 99 \2")), "does not follow"),
    "a forged depth": (lambda f: f.commit({}, seal(rb"Gitstate: 1 \1 1")), "does not follow"),
    "a newer commit": (lambda f: f.commit({}, seal(rb"Gitstate: 3 \1 \2")), "format version 3"),
    "a newer run.json": (lambda f: f.commit({"run.json": f.settings(format=3)}), "format version 3"),
    "another UUID": (lambda f: f.commit({"run.json": f.settings(uuid="x")}, branch="alt"), "another run"),
    "a broken schema": (lambda f: f.commit({"run.json": f.settings(schema={"required": ["z"]})}), "schema"),
    "a forged trailer": (lambda f: f.commit({}, trailers=[("Branch", "main"), ("Kind", "adopt")]), "disagrees"),
    "a stray file": (lambda f: f.commit({"hook.txt": b"x"}), "hook.txt"),
    "a .git folder": (lambda f: f.commit({"state": {".git": {"config.txt": b"x"}}}), "hasDotgit"),
    "a .. folder": (lambda f: f.commit({"state": {"..": {"a.txt": b"x"}}}), "hasDotdot"),
    "a link": (lambda f: f.commit({"state": link(f)}, by_hand), "goal.txt"),
    "a missing object": (lambda f: f.commit({"state": {"a.txt": Entry(b"1" * 20, False)}}), "damaged"),
    "a missing head": (lambda f: f.heads.update(alt=b"1" * 20), "not whole"),
    "a head that is a tree": (lambda f: f.heads.update(alt=f.base.tree), "not a commit"),
    "bad JSON": (lambda f: f.buried({"a.json": b"{"}), "state/a.json"),
    "loose JSON": (lambda f: f.buried({"a.json": b"[1,2]"}), "state/a.json.*not laid out"),
    "an object as a file": (lambda f: f.buried({"a.json": b'{\n  "b": 1\n}\n'}), "not laid out"),
    "a needless escape": (lambda f: f.buried({"%61.json": b"1\n"}), "not laid out"),
    "a loose page": (lambda f: f.buried({"a": {".list": b"", "0000.json": b"[\n  1.50\n]\n"}}), "not laid out"),
    "a page cut wrongly": (
        lambda f: f.commit({"state": {"a": {".list": b"", "0000.json": join_lines(LONG_LINES)}}}, branch="alt"),
        "not laid out",
    ),
    "deep folders": (lambda f: f.buried(nested(100)), "nested"),
    "very deep folders": (lambda f: f.buried(nested(310)), "nested"),
    "a deep file": (lambda f: f.buried({"a.json": b"[" * 5000 + b"]" * 5000}), "nested"),
    "a deep record": (
        lambda f: f.commit({"step.json": b'{"name": "x", "args": %s}' % (b"[" * 600 + b"]" * 600)}),
        "nested",
    ),
    "a long key": (lambda f: f.buried({"a.json": json.dumps([{"k" * 5000: 1}]).encode()}), "longer than 4 KiB"),
    "a tree bomb": (lambda f: f.buried(f.bomb(7)), "unfolds"),
    "a vast tree bomb": (lambda f: f.commit({"state": f.bomb(40)}, by_hand), "unfolds"),
    "many small bombs": (many_small_bombs, "unfolds"),
    "a branch that climbs out": (branch("../../../escaped"), "allows no branch"),
    "a branch that is not UTF-8": (branch("\udcff"), "allows no branch"),
    "a long branch": (branch("x" * 201), "cannot name a branch"),
    "a second main": (branch("%6Dain"), "one name"),
    "a second call log": (branch("Gitstate-Calls"), "holds recorded calls"),
    "states as the call log": (branch("gitstate-calls"), "did not record"),
    "the call log as states": (lambda f: f.heads.update(alt=f.heads["gitstate-calls"]), "on a branch of states"),
    "a forged status": (forged_status, "not a workflow's status"),
}


@pytest.fixture
def forgery(run, tmp_path):
    step(run, calls=[{"name": "search"}])
    return Forgery(run, tmp_path / "forged.bundle")


@pytest.mark.parametrize("case", FORGERIES)
def test_a_forged_run_is_refused_and_leaves_nothing(forgery, run, store, other, tmp_path, case):
    forge, cause = FORGERIES[case]
    forge(forgery)
    file = forgery.write()
    store.close()
    before = files_in(tmp_path)
    for target in (other, store):  # as a new run, and as news of one that is there
        with pytest.raises((gitstate.CorruptRun, gitstate.UnsupportedFormat), match=cause):
            gitstate.import_run(target, file)
    assert files_in(tmp_path) == before


def test_the_forgers_own_sound_commit_is_accepted_without_its_stray_objects(forgery, other):
    stray = forgery.add(BLOB, b"reached by nothing")
    forgery.buried({"a.json": b"1\n"})
    copy = gitstate.import_run(other, forgery.write()).run
    assert copy.at("v3").state == {"a": 1}
    assert stray.hex() not in git(copy.path, "cat-file", "--batch-all-objects", "--batch-check")


def test_a_name_in_run_json_cannot_leave_the_store(forgery, other, tmp_path):
    forgery.commit({"run.json": forgery.settings(origin={"name": "../escaped"})})
    assert gitstate.import_run(other, forgery.write()).run.path.parent == other.path
    forgery.commit({"run.json": forgery.settings(origin={"name": 7})})
    with pytest.raises(gitstate.InvalidArgument, match="--as"):
        gitstate.import_run(other, forgery.write())


def test_a_vast_object_is_refused_before_it_is_read(forgery, other, monkeypatch):
    monkeypatch.setattr(validate, "LARGEST_OBJECT", 1 << 20)
    forgery.buried({"a.bin": bytes(2 << 20)})
    with pytest.raises(gitstate.CorruptRun, match="takes 2 MiB"):
        gitstate.import_run(other, forgery.write())


def test_a_pull_checks_objects_that_the_remote_never_did(forgery, other, remote):
    forgery.commit({}, lambda data: data.replace(b"author forger <", b"author forger<"))
    pack = forgery.write().read_bytes().partition(b"\n\n")[2]
    subprocess.run(["git", "-C", remote, "unpack-objects", "-q"], input=pack, env=GIT_ENV, check=True)
    git(remote, "update-ref", "refs/heads/trip/main", forgery.base.id.hex())
    with pytest.raises(gitstate.CorruptRun, match=r"Refused run 'trip'.*missingSpaceBeforeEmail"):
        gitstate.pull(other, remote)
    assert not other.path.exists()


def test_the_senders_hooks_config_and_other_refs_stay_behind(run, other, tmp_path):
    (run.path / "hooks/post-update").write_text("#!/bin/sh\n")
    git(run.path, "config", "alias.st", "status")
    git(run.path, "update-ref", "refs/notes/x", "main")
    copy = gitstate.pull(other, run.path)[0].run
    assert [hook.name for hook in (copy.path / "hooks").iterdir()] == ["reference-transaction"]
    assert "alias" not in (copy.path / "config").read_text() and list(refs(copy.path)) == ["main"]
