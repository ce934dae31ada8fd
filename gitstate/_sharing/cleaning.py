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
from gitstate._format.metadata import Settings, encode_settings, encode_step, step_subject, step_trailers
from gitstate._format.names import check_name
from gitstate._format.nodes import FOLDER, JSON, Stored
from gitstate._format.objects import GitObject
from gitstate._format.tree import Tree
from gitstate._sharing.credentials import masked
from gitstate._sharing.install import install
from gitstate._sharing.local import require_local
from gitstate._sharing.recommit import recommit, subject_of
from gitstate._sharing.redacting import Redacting, redacted
from gitstate._sharing.retention import open_effects
from gitstate._sharing.validate import check_history
from gitstate._sharing.workspace import Heads, heads_of, staged_workspace
from gitstate._storage.packs import Packs
from gitstate._store.call_log import slot_for
from gitstate._store.history import CALLS_BRANCH, MAIN, state_folder
from gitstate._store.interface import history_of, redactor_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._values.identity import arguments_digest, request_key
from gitstate._values.records import Call, StepRecord
from gitstate._values.redaction import Redactor, make_redactor
from gitstate._values.tagged import dumps_indented
from gitstate._values.walks import oldest_first

_HASH = re.compile(r"\A[0-9a-f]{40}\Z|(?<=-)[0-9a-f]{7}(?=(?:\.[0-9]+)+\Z)")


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
    every snapshot, record and call. `without_history` keeps only the state at the head of main.
    """
    require_local(store, Store)
    source = store.open(run)
    if check_name(name, "a run") in store:
        raise RunExists(f"There is already a run {name!r} in {store.path}.", "Give the copy a new name.", run=name)
    passes = [make_redactor(redact), redactor_of(store), masked if credentials else None]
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


class _Copier:
    def __init__(self, run: Run, name: str, redact: Redactor | None) -> None:
        self._run, self._history, self._name, self._given = run, history_of(run), name, redact
        self._uuid = str(uuid.uuid4())
        self._states = Redacting(self._history.tree(), self._redact)
        self._calls = Redacting(Tree(self._history.repository.read, cut_text=True), self._redact)
        self._copies: dict[bytes, Commit] = {}
        self._hashes: dict[str, str] = {}
        self._slots: dict[str, str] = {}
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
        if any(commit.kind == "adopt" for commit in commits) and open_effects(self._run, entries):
            raise EffectBlocked(
                "A step that follows an adoption has begun an effect and not finished, and a copy would repeat it.",
                "Resume the run first, or make the copy --without-history.",
            )
        for commit in commits:
            self._copy_snapshot(commit)
        copied = {self._relinked(branch): self._copies[id].id for branch, id in heads.items()}
        if len(copied) < len(heads) or MAIN not in copied:
            raise InvalidArgument("Redacting would rename main, or give two branches one name.", "Redact less.")
        self._slots |= {slot_for("status", branch): slot_for("status", self._relinked(branch)) for branch in heads}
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

    def _relinked(self, text: str) -> str:
        """For gitstate's own records, which name commits and the branches that are called after an adoption."""
        return self._redact(self._rehashed(text))

    def _rehashed(self, text: str) -> str:
        return _HASH.sub(lambda found: self._hashes.get(found[0], found[0]), text)

    def _copy_snapshot(self, commit: Commit) -> None:
        parents = list(dict.fromkeys(self._copies[id] for id in commit.parents if id in self._copies))
        old = self._history.step(commit)
        # A step's own values are data, even where one happens to be a hash.
        data = {name: redacted(getattr(old, name), self._redact) for name in ("args", "returned")}
        fields = {name: redacted(value, self._relinked) for name, value in vars(old).items() if name not in data}
        step = StepRecord(**fields, **data)
        if step.args != old.args:
            step = replace(step, args_digest=arguments_digest(step.args))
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
        files = {
            "run": tree.objects.add_file(JSON, encode_settings(self._settings(old, is_whole)), "run"),
            "step": tree.objects.add_file(JSON, encode_step(step), "step"),
            "state": self._states.node(state, "state") if tree.members(state) else state,
        }
        root = tree.objects.add_folder(files, "")
        commit = recommit(old, root.id, parents, step_subject(step), step_trailers(step), step.agent)
        return self._keep(tree, root, parents, commit)

    def _settings(self, commit: Commit, is_whole: bool) -> Settings:
        old = self._history.settings(commit)
        fields = {name: redacted(value, self._redact) for name, value in asdict(old).items() if name != "uuid"}
        origin = {**fields.pop("origin"), "name": self._name, "copy_of": old.uuid}
        if is_whole:  # the steps' idempotency keys stay what they were, so that their calls still match
            origin.setdefault("keys", old.uuid)
        else:
            origin.pop("keys", None)
        return Settings(uuid=self._uuid, origin=origin, **fields)

    def _copy_entry(self, entry: Commit) -> None:
        tree = self._calls.tree
        old = dict(tree.objects.folder(entry.tree))
        old_fields = tree.load(old.pop("entry"))
        files = {name: self._calls.node(node, f"calls/{name}") for name, node in old.items()}
        kind = entry_kind(entry.kind)
        fields: dict[str, Any] = redacted(old_fields, self._relinked)
        fields |= {name: redacted(old_fields[name], self._rehashed) for name in kind.ids if name in old_fields}
        if files != old and "salt" in fields:
            # With the old salt, the call's id would confirm a guess at what was taken out.
            fields["salt"] = secrets.token_hex(16)
        if "key" in fields and "request" in files and (files["request"] != old["request"] or fields != old_fields):
            call = Call(name=fields["name"], kind=fields.get("kind", "tool"), request=tree.load(files["request"]))
            fields["key"] = request_key(call)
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
