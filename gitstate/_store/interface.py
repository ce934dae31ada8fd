"""What the layers above may use of a store, a run or a snapshot beyond its public methods.

These are functions so that users do not see them as attributes. Ruff refuses a private attribute outside this package.
"""

from __future__ import annotations

from collections.abc import Mapping

from gitstate._format.commits import Commit
from gitstate._format.merging import MergeFunction
from gitstate._format.nodes import FILES
from gitstate._store import settings
from gitstate._store.call_log import CallLog, HiddenCalls
from gitstate._store.history import MAIN, History
from gitstate._store.progress import Standing, standing
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.paths import MISSING, Path
from gitstate._values.redaction import Redactor

create_run, prepare_store = Store._create, Store._prepare
folder_of, files_for_run = Store._folder, Store._run_files
select_runs, scan_runs = Store._select, Store._scan
change_settings = settings.change_settings
replace_rules, replace_schema = settings.replace_rules, settings.replace_schema


def pack_oldest(store: Store) -> None:
    """Close now the run that the store's next write to another one would have to."""
    store._unpacked.close_oldest(room=1)


def history_of(source: Run | Snapshot) -> History:
    return source._history


def call_log_of(run: Run) -> CallLog:
    return run._log


def standing_of(run: Run, branch: str = MAIN) -> Standing:
    """The part of a summary that takes no counting."""
    return standing(run._history, run._log, branch)


def commit_of(snapshot: Snapshot) -> Commit:
    return snapshot._commit


def names_file(snapshot: Snapshot, path: Path) -> bool:
    """A path that begins with files/ is a file's, unless the state has a value there."""
    has_files = path[:1] == (FILES,) and snapshot._history.files_id(snapshot._commit) is not None
    return has_files and snapshot.get(path, MISSING) is MISSING


def redactor_of(store: Store) -> Redactor | None:
    return store._redact


def functions_of(store: Store) -> Mapping[str, MergeFunction]:
    return store._functions


def locate(run: Run, revision: Snapshot | str) -> tuple[Commit, str | None]:
    """The commit, and the branch that the revision named, if it named one."""
    snapshot = run.at(revision)
    return snapshot._commit, snapshot._branch


def with_calls_hidden(run: Run) -> Run:
    return Run(run._history, HiddenCalls(run._history))
