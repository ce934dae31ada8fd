"""A folder of runs."""

from __future__ import annotations

import builtins
import contextlib
import os
import pathlib
import re
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, Self

from gitstate._errors import InvalidArgument, RunExists, RunNotFound
from gitstate._format.draft import Draft
from gitstate._format.file_trees import NewFiles
from gitstate._format.merging import MergeFunction
from gitstate._format.metadata import Settings, encode_settings
from gitstate._format.names import HASH_MARK, check_name, run_folder, unescape
from gitstate._format.nodes import JSON
from gitstate._format.objects import GitObject
from gitstate._format.tree import Tree
from gitstate._format.versions import FILES_VERSION
from gitstate._storage.disk import explained, make_folders
from gitstate._storage.layout import STAGING
from gitstate._storage.locks import ThreadLock
from gitstate._storage.repository import Repository
from gitstate._store.edits import check_rules
from gitstate._store.history import MAIN, History, build_commit, nearest, state_folder
from gitstate._store.index import Index, Listing, Query, Scan, Source, Statuses, check_query, forget
from gitstate._store.redaction_file import REDACTION_FILE, store_redactions
from gitstate._store.removal import remove
from gitstate._store.run import Run
from gitstate._store.schemas import check_schema, check_state
from gitstate._store.summary import RunSummary, Summarised, summarise_run
from gitstate._store.unpacked import UnpackedRuns
from gitstate._store.verify import Verification, verify
from gitstate._values.labels import check_labels
from gitstate._values.paths import brief
from gitstate._values.plain import to_plain, utf8
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE, check_number
from gitstate._values.records import StepMeta, StepRecord
from gitstate._values.redaction import Redactor, make_redactor
from gitstate._values.rules import is_built_in
from gitstate_hooks.guard import RUN_HOOKS

_NAME_FILE = "gitstate-name"
_RUNS_KEPT_OPEN = 128


class Store:
    """A folder of runs, safe to share between threads and processes.

    `path` defaults to $GITSTATE_STORE, else ./.gitstate. `functions` are merge rules by name: each takes the
    base and the list of changed values, and returns the merged one. `redact` lists secrets to take out of all
    text before it is written: strings, compiled patterns, or functions from text to text. The folder's
    redact.txt adds to them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        functions: Mapping[str, MergeFunction] | None = None,
        redact: Iterable[str | re.Pattern[str] | Redactor] | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike | None) or "\0" in str(path):
            raise InvalidArgument(f"{brief(path)} cannot be a store's folder.", "Give a path.")
        self._path = pathlib.Path(path or os.environ.get("GITSTATE_STORE") or ".gitstate").expanduser().absolute()
        self._functions = dict(functions or {})
        for name, function in self._functions.items():
            if not isinstance(name, str) or is_built_in(name) or not callable(function):
                raise InvalidArgument(
                    f"functions= cannot use {name!r}.", "Map a name that is no built-in rule's to a function."
                )
        given = make_redactor(() if redact is None else redact)
        self._redact = make_redactor([*([given] if given else []), *store_redactions(self._path)])
        self._lock = ThreadLock()
        self._open: OrderedDict[str, Run] = OrderedDict()
        self._unpacked = UnpackedRuns()
        self._index = Index(str(self._path))

    @property
    def path(self) -> pathlib.Path:
        return self._path

    def create(
        self,
        name: str,
        state: Any = None,
        *,
        rules: Mapping[Any, str] | None = None,
        schema: Any = None,
        max_temperature: float = DEFAULT_MAX_TEMPERATURE,
        labels: Mapping[str, str] | None = None,
    ) -> Run:
        """Start a run. `schema` is a pydantic model or a JSON Schema that every state must fit.

        `labels` are names with text values, by which `find` selects runs. They never change.
        """
        return self._create(
            name, state, rules=rules, schema=schema, max_temperature=max_temperature, origin={}, labels=labels
        )

    def open(self, name: str) -> Run:
        """Raises `RunNotFound`, with the nearest names, if there is no such run."""
        run = self._handle(name)
        run._history.settings(run._history.head(MAIN))  # refuses a newer format
        return run

    def list(self) -> list[str]:
        """The names of the runs, sorted."""
        with explained("read", str(self._path)):
            folders = os.listdir(self._path) if self._path.exists() else []
            return sorted(name for folder in folders if (name := self._name_of(folder)))

    def find(
        self,
        *,
        status: Statuses = None,
        ready: bool | None = None,
        labels: Mapping[str, str] | None = None,
        workflow: str | None = None,
    ) -> builtins.list[RunSummary]:
        """The summaries of the runs whose main branch meets every condition given, by name.

        `status` is one status or several. A run must have all of `labels`. Runs that cannot be read are left out.
        """
        rows, now = self._select(check_query(status, ready, labels, workflow)).rows, time.time()
        return [row.summary(now) for row in rows]

    def verify(self, name: str, *, repair: bool = False) -> Verification:
        """As `Run.verify`, and for a run too damaged to open as well."""
        if name not in self:
            self._history(name)  # raises RunNotFound, with the nearest names
        return verify(str(self._folder(name)), name, repair=repair)

    def remove(self, name: str, *, force: bool = False) -> None:
        """Delete a run for good, even a damaged one. Raises `RunBusy` if it is pinned or running, unless forced."""
        if name not in self:
            self._history(name)  # raises RunNotFound, with the nearest names
        remove(str(self._folder(name)), name, force=force)
        forget([self._folder(name)])
        with self._lock:
            self._open.pop(name, None)

    def close(self) -> None:
        """Pack what was written. Every commit is durable without this, and the store stays usable."""
        with self._lock:
            self._open.clear()
        self._unpacked.close_all()

    def __contains__(self, name: str) -> bool:
        return self._folder(name).is_dir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {str(self._path)!r}>"

    def _folder(self, name: str) -> pathlib.Path:
        return self._path / run_folder(name)

    def _name_of(self, folder: str) -> str | None:
        if folder.startswith(".") or not folder.endswith(".git"):
            return None
        name = unescape(folder.removesuffix(".git"))
        if HASH_MARK in folder:
            with contextlib.suppress(OSError, UnicodeError):
                name = (self._path / folder / _NAME_FILE).read_bytes().decode(errors="surrogatepass")
        with contextlib.suppress(InvalidArgument):
            return name if run_folder(name) == folder else None
        return None

    def _history(self, name: str) -> History:
        try:
            repository = Repository(self._folder(name))
        except RunNotFound:
            raise RunNotFound(
                f"There is no run {name!r} in {self._path}.",
                nearest(name, self.list()) + "`gitstate ls` lists the runs.",
                run=name,
            ) from None
        return self._history_in(repository, name)

    def _history_in(self, repository: Repository, name: str) -> History:
        return History(
            repository, name, functions=self._functions, redact=self._redact, on_write=self._unpacked.note_write
        )

    def _handle(self, name: str) -> Run:
        with self._lock:
            run = self._open.pop(check_name(name, "a run"), None)
        if run is None or not run._history.repository.is_current():
            run = Run(self._history(name))
        return self._keep_open(run)

    def _keep_open(self, run: Run) -> Run:
        with self._lock:
            self._open[run.name] = run
            if len(self._open) > _RUNS_KEPT_OPEN:
                self._open.popitem(last=False)
        return run

    def _select(self, query: Query) -> Listing:
        return self._scan(query).listing()

    def _scan(self, query: Query) -> Scan:
        def read(name: str) -> Summarised:
            run = self._handle(name)
            return summarise_run(run._history, run._log, run._meter, MAIN)

        return self._index.scan(query, Source(self._name_of, read))

    def _create(
        self,
        name: str,
        state: Any,
        *,
        rules: Any,
        schema: Any,
        max_temperature: float,
        origin: dict[str, Any],
        labels: Mapping[str, str] | None = None,
        files: NewFiles | None = None,
        content: Iterable[GitObject] | None = None,
        meta: StepMeta | None = None,
        beside: Mapping[str, bytes] | None = None,
        version: int = 1,
    ) -> Run:
        """`content` is that of `files`, where it is not among their objects. `beside` goes in the run's folder."""
        if checked := check_labels(labels):
            origin = {**origin, "labels": to_plain(checked, ("labels",), self._redact)}
        settings = Settings(
            format=max(version, FILES_VERSION if files else 1),
            uuid=str(uuid.uuid4()),
            rules=check_rules(rules, self._functions),
            schema=check_schema(schema),
            schema_version=0 if schema is None else 1,
            max_temperature=check_number(max_temperature, "max_temperature="),
            origin={"name": check_name(name, "a run"), **origin},
        )
        tree = Tree.detached()
        draft = Draft(tree, {}, self._redact)
        draft.set((), {} if state is None else state)
        check_state(settings.schema, tree, draft.root)
        settings_file = tree.objects.add_file(JSON, encode_settings(settings), "run")
        step = StepRecord(name="start", kind="start", branch=MAIN, meta=to_plain(meta or {}, redact=self._redact))
        objects = build_commit(tree, [], state_folder(tree, draft.root), settings_file, step, files)
        self._prepare()
        try:
            extra = {**self._run_files(name), **(beside or {})}
            repository = Repository.create(self._folder(name), objects, {MAIN: objects[-1].id}, extra, content)
        except RunExists:
            raise RunExists(
                f"There is already a run {name!r} in {self._path}.",
                "Open or resume it, or choose another name.",
                run=name,
            ) from None
        self._unpacked.note_write(repository)
        return self._keep_open(Run(self._history_in(repository, name)))

    def _run_files(self, name: str) -> dict[str, bytes]:
        """What a run's folder holds beside the repository itself."""
        return {**RUN_HOOKS, _NAME_FILE: utf8(name)} if HASH_MARK in run_folder(name) else dict(RUN_HOOKS)

    def _prepare(self) -> None:
        """Keep a new store out of the project that it sits in. A folder with other content is left alone."""
        with explained("write to", str(self._path)):
            make_folders(str(self._path))
            with os.scandir(self._path) as entries:
                if all(entry.name in (STAGING, REDACTION_FILE) for entry in entries):
                    (self._path / ".gitignore").write_text("*\n")
