"""A new run that is an old one without a leaked value, or without its past. The old one is left as it is."""

from __future__ import annotations

import re
import secrets
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

from gitstate._errors import CorruptRun, EffectBlocked, InvalidArgument, InvalidState, RunExists
from gitstate._format.commits import Commit, parse_commit
from gitstate._format.entries import entry_kind
from gitstate._format.file_trees import files_in
from gitstate._format.metadata import Settings, encode_settings, encode_step, step_subject, step_trailers
from gitstate._format.names import check_name
from gitstate._format.nodes import FILES, FOLDER, JSON, Stored
from gitstate._format.objects import GitObject
from gitstate._format.tree import Tree
from gitstate._recording.attempts import WITHHELD
from gitstate._recording.files import request_digest
from gitstate._recording.protocols.messages import as_object
from gitstate._sharing.credentials import masked
from gitstate._sharing.install import install
from gitstate._sharing.local import require_local
from gitstate._sharing.recommit import recommit, subject_of
from gitstate._sharing.redacting import Redacting, redacted, through_json
from gitstate._sharing.redacting_files import RedactingFiles
from gitstate._sharing.retention import open_effects
from gitstate._sharing.scan import named_credentials
from gitstate._sharing.validate import check_history
from gitstate._sharing.workspace import Heads, heads_of, staged_workspace
from gitstate._storage.packs import Packs
from gitstate._store.call_log import slot_for
from gitstate._store.files import trees_of
from gitstate._store.history import CALLS_BRANCH, MAIN, state_folder
from gitstate._store.interface import history_of, redactor_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._values.identity import UNKNOWN_ARGUMENTS, arguments_digest, request_key
from gitstate._values.records import Call, StepMeta, StepRecord
from gitstate._values.redaction import Redactor, make_redactor
from gitstate._values.tagged import dumps_indented
from gitstate._values.walks import oldest_first

_HASH = re.compile(r"\A[0-9a-f]{40}\Z|(?<=-)[0-9a-f]{7}(?=(?:\.[0-9]+)*\Z)")
_OWN_ENDING = re.compile(r"(.*?)((?:-[0-9a-f]{7})?(?:\.[0-9]+\.[0-9]+)*)", re.DOTALL)

# Redacting digits that happen to occur in an id would break the link that it makes.
_ID, _BRANCH = object(), object()
_FILE_IDS = dict.fromkeys(("digest", "before", "after", "name", "beside"), _ID)
_STEP_IDS = {
    **dict.fromkeys(("kind", "position", "args_digest", "code"), _ID),
    "branch": _BRANCH,
    "calls": {"id": _ID, "kind": _ID},
    "merge": {"branches": _BRANCH, "stale_reads": {"snapshot": _ID, "branch": _BRANCH, "changed_on": _BRANCH}},
    "meta": {
        **dict.fromkeys(StepMeta.__annotations__),
        **dict.fromkeys(("branches", "traceback", "answer", "answers", "at", "from"), _ID),
        **dict.fromkeys(("encloses", "inside", "during"), _ID),
        "langgraph": {
            **dict.fromkeys(("ns", "parent"), _ID),
            "checkpoint": dict.fromkeys(("id", "ts", "channel_versions", "versions_seen"), _ID),
            "metadata": {"parents": _ID},
        },
    },
}


def clean_copy(
    store: Store,
    run: str,
    name: str,
    *,
    redact: Iterable[str | re.Pattern[str] | Redactor] = (),
    credentials: bool = False,
    without_history: bool = False,
) -> Run:
    """Copy `run` to a new run called `name`, with a UUID and hashes of its own.

    `redact`, the store's own redactions and, with `credentials`, all that `find_secrets` reports are taken out of
    every snapshot, file, record and call. `without_history` keeps only the state and files at the head of main.
    """
    require_local(store, Store)
    source = store.open(run)
    if check_name(name, "a run") in store:
        raise RunExists(f"There is already a run {name!r} in {store.path}.", "Give the copy a new name.", run=name)
    passes = [make_redactor(redact), redactor_of(store), masked if credentials else None]
    if credentials:
        passes.append(make_redactor(sorted(named_credentials(history_of(source)), key=len, reverse=True)))
    copier = _Copier(source, name, make_redactor(filter(None, passes)))
    heads = copier.copy_head() if without_history else copier.copy_history()
    if not (without_history or copier.has_redacted):
        raise InvalidArgument(
            f"Nothing in run {run!r} matches what was to be redacted, so no copy was made.",
            "Check the spelling, and give --redact, --credentials or --without-history.",
        )
    with staged_workspace(str(store.path)) as workspace:
        workspace.borrow_run(history_of(source))
        Packs(workspace.root).add(reversed(copier.objects))
        try:
            check_history(workspace, name, heads, {})
        except CorruptRun as error:
            raise InvalidState(f"The copy would not be a sound run. {error.message}", "Redact less.") from None
        return install(store, name, workspace, heads)


def steps_with_unknown_arguments(copy: Run) -> set[str]:
    """The names of a workflow's steps that any arguments now match."""
    history = history_of(copy)
    steps = (history.step(commit) for commit in history.walk(history.heads().values()))
    unknown = {step.name for step in steps if step.args_digest == UNKNOWN_ARGUMENTS}
    return unknown if "workflow" in history.settings(history.head(MAIN)).origin else set()


class _Copier:
    def __init__(self, run: Run, name: str, redact: Redactor | None) -> None:
        self._run, self._history, self._name, self._given = run, history_of(run), name, redact and through_json(redact)
        self._uuid = str(uuid.uuid4())
        self._states = Redacting(self._history.tree(), self._redact)
        self._calls = Redacting(Tree(self._history.repository.read, cut_text=True), self._redact)
        self._files = RedactingFiles(trees_of(self._history), self._redact)
        self._copies: dict[bytes, Commit] = {}
        self._hashes: dict[str, str] = {}
        self._slots: dict[str, str] = {}
        self._keys: dict[str, str] = {}
        self._requests: dict[str, str] = {}
        self.objects: list[GitObject] = []
        self.has_redacted = False

    def copy_head(self) -> Heads:
        head = self._history.head(MAIN)
        step = StepRecord(name="start", kind="start", branch=MAIN)
        return {MAIN: self._snapshot(head, [], step, is_whole=False).id}

    def copy_history(self) -> Heads:
        heads = heads_of(self._history)
        calls = heads.pop(CALLS_BRANCH, None)
        entries = list(self._history.walk([calls] if calls else []))[::-1]
        commits = list(self._in_order(heads.values()))
        if any(commit.kind == "adopt" for commit in commits) and open_effects(self._run):
            raise EffectBlocked(
                "A step that follows an adoption has begun an effect and not finished, and a copy would repeat it.",
                "Resume the run first.",
            )
        for commit in commits:
            self._copy_snapshot(commit)
        copied = {self._branch(branch): self._copies[id].id for branch, id in heads.items()}
        if len(copied) < len(heads) or MAIN not in copied:
            raise InvalidArgument("Redacting would rename main, or give two branches one name.", "Redact less.")
        self._slots |= {slot_for("status", branch): slot_for("status", self._branch(branch)) for branch in heads}
        for entry in entries:
            self._copy_files(files_in(self._history.repository.read, entry.tree))
        for entry in entries:
            self._note_key(entry)
        for entry in entries:
            self._copy_entry(entry)
        return {**copied, CALLS_BRANCH: self._copies[calls].id} if calls else copied

    def _in_order(self, heads: Iterable[bytes]) -> Iterator[Commit]:
        """Parents first; and, as a fork's record names the heads that it left behind, those before it."""
        commits = {commit.id: commit for commit in self._history.walk(heads)}

        def earlier(id: bytes) -> list[bytes]:
            named = self._history.step(commits[id]).meta.get("from", ()) if commits[id].kind == "fork" else ()
            return [other for other in (*commits[id].parents, *map(bytes.fromhex, named)) if other in commits]

        return (commits[id] for id in oldest_first(reversed(commits), earlier))

    def _redact(self, text: str) -> str:
        cleaned = self._given(text) if self._given else text
        self.has_redacted |= cleaned != text
        return cleaned

    def _rehashed(self, text: str) -> str:
        """With the hashes of the copied commits in place of the old ones."""
        return _HASH.sub(lambda found: self._hashes.get(found[0], found[0]), text)

    def _record(self, value: Any, ids: Any) -> Any:
        """One of gitstate's own records, redacted. `ids` mirrors it, and marks what is not the user's text."""
        if ids is _ID or ids is _BRANCH:
            return redacted(value, self._rehashed if ids is _ID else self._branch)
        if ids and type(value) is list:
            return [self._record(item, ids) for item in value]
        if ids and type(value) is dict:
            names = (key if key in ids or key in StepRecord.__annotations__ else self._redact(key) for key in value)
            return dict(zip(names, (self._record(item, ids.get(key)) for key, item in value.items()), strict=True))
        return redacted(value, self._redact)

    def _branch(self, name: str) -> str:
        """A lane's name ends in an adoption's hash and a position, which are ids."""
        given, ending = _OWN_ENDING.fullmatch(name).groups()  # type: ignore[union-attr]
        return self._redact(given) + self._rehashed(ending)

    def _copy_snapshot(self, commit: Commit) -> None:
        parents = list(dict.fromkeys(self._copies[id] for id in commit.parents if id in self._copies))
        old = self._history.step(commit)
        step = StepRecord(**self._record(vars(old), _STEP_IDS))
        if step.args != old.args:
            step = replace(step, args_digest=arguments_digest(step.args))
        elif step.args is None and step.args_digest:
            # The arguments were too large to keep, and their digest would confirm a guess at what was taken out.
            step = replace(step, args_digest=UNKNOWN_ARGUMENTS)
        try:
            copy = self._snapshot(commit, parents, step, is_whole=True)
        except CorruptRun:
            if not commit.by_hand:
                raise
            # A malformed edit has no state to copy. The commit that corrected it takes its place.
            self.has_redacted = True
            if parents:
                self._copies[commit.id] = parents[0]
            return
        self._copies[commit.id] = copy
        self._hashes |= {commit.id.hex(): copy.id.hex(), commit.id.hex()[:7]: copy.id.hex()[:7]}
        self._slots[slot_for("caught", commit.id.hex())] = slot_for("caught", copy.id.hex())

    def _snapshot(self, old: Commit, parents: list[Commit], step: StepRecord, *, is_whole: bool) -> Commit:
        tree = self._states.tree
        state = state_folder(tree, self._history.state(old))
        settings = self._settings(old, is_whole)
        settings = replace(settings, format=max([settings.format, *(parent.version for parent in parents)]))
        files = {
            **self._copy_files(self._history.files_id(old)),
            "run": tree.objects.add_file(JSON, encode_settings(settings), "run"),
            "step": tree.objects.add_file(JSON, encode_step(step), "step"),
            "state": self._states.node(state, "state") if tree.members(state) else state,
        }
        root = tree.objects.add_folder(files, "")
        commit = recommit(
            old,
            root.id,
            parents,
            step_subject(step),
            step_trailers(step),
            step.agent,
            settings.format,
            email=str(step.meta.get("email", "")),
        )
        return self._keep(tree, root, parents, commit)

    def _copy_files(self, root: bytes | None) -> dict[str, Stored]:
        """The member of a commit's tree, if there is to be one."""
        if root is None:
            return {}
        files = self._files.copy(root)
        assert files.id
        self.objects += files.objects
        self._hashes |= self._files.renamed
        return {FILES: Stored(FOLDER, files.id)}

    def _settings(self, commit: Commit, is_whole: bool) -> Settings:
        old = self._history.settings(commit)
        fields = self._record(asdict(old), {"origin": {"keys": _ID}})
        del fields["uuid"]
        origin = {**fields.pop("origin"), "name": self._name, "copy_of": old.uuid}
        if is_whole:  # the steps' idempotency keys stay what they were, so that their calls still match
            origin.setdefault("keys", old.uuid)
        else:
            origin.pop("keys", None)
        return Settings(uuid=self._uuid, origin=origin, **fields)

    def _note_key(self, entry: Commit) -> None:
        """Work out the key that a call has once it is redacted. The entry that began its effect has the same."""
        tree = self._calls.tree
        files = tree.objects.folder(entry.tree)
        fields = tree.load(files["entry"])
        if "key" in fields and "request" in files:
            name, request = self._redact(fields["name"]), self._calls.node(files["request"], "calls/request")
            self._keys[fields["key"]] = fields["key"]
            found = self._record(fields.get("files"), _FILE_IDS)
            if (name, request, found) != (fields["name"], files["request"], fields.get("files")):
                call = Call(name=name, kind=fields.get("kind", "tool"), request=tree.load(request), files=found)
                self._keys[fields["key"]] = request_key(call)
                if "beside" in (found or ()):
                    old = replace(call, name=fields["name"], request=tree.load(files["request"]))
                    self._requests[request_digest(old)] = request_digest(call)

    def _copy_entry(self, entry: Commit) -> None:
        tree = self._calls.tree
        old = dict(tree.objects.folder(entry.tree))
        old_fields = tree.load(old.pop("entry"))
        files = {name: self._calls.node(node, f"calls/{name}") for name, node in old.items() if name != FILES}
        files |= self._copy_files(old[FILES].id if FILES in old else None)
        kind = entry_kind(entry.kind)
        fields = self._record(
            old_fields, {"branch": _BRANCH, "series": _BRANCH, "files": _FILE_IDS, **dict.fromkeys(kind.ids, _ID)}
        )
        for other in as_object(fields.get("files")).get("beside", ()):
            other[1:2] = [self._requests.get(digest, digest) for digest in other[1:2]]
        if files != old and "salt" in fields:
            # With the old salt, the call's id would confirm a guess at what was taken out.
            fields["salt"] = secrets.token_hex(16)
        if "key" in fields and not fields["key"].startswith(WITHHELD):
            # The key of an effect with no recorded request is a digest of one that may hold what was taken out.
            fields["key"] = self._keys.setdefault(fields["key"], secrets.token_hex(32))
        files["entry"] = tree.objects.add_file(JSON, dumps_indented(fields), "calls/entry")
        root = tree.objects.add_folder(files, "calls")
        slot = self._slots.get(entry.trailer("Slot"), entry.trailer("Slot"))
        if kind.slot:
            slot = slot_for(kind.slot[0], *(fields[name] for name in kind.slot[1:]))
        trailers = [("Kind", entry.kind), ("Slot", slot), ("Id", entry.trailer("Id"))]
        parents = [self._copies[id] for id in entry.parents]
        commit = recommit(entry, root.id, parents, self._redact(subject_of(entry)), trailers)
        self._copies[entry.id] = self._keep(tree, root, parents, commit)

    def _keep(self, tree: Tree, root: Stored, parents: list[Commit], commit: GitObject) -> Commit:
        self.objects += [*tree.objects.needed_by(root, [Stored(FOLDER, parent.tree) for parent in parents]), commit]
        return parse_commit(commit.id, commit.data)
