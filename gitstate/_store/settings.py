"""Commits that change a branch's run.json: its merge rules or its schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._format.metadata import Settings
from gitstate._store.edits import check_rules
from gitstate._store.schemas import check_schema
from gitstate._store.snapshot import Snapshot
from gitstate._values.records import StepRecord

if TYPE_CHECKING:
    from gitstate._store.run import Run

Migration = Callable[[dict[str, Any]], Any]


def replace_rules(run: Run, rules: Mapping[Any, str], branch: str, request_id: str | None = None) -> Snapshot:
    checked = check_rules(rules, run._history.functions)
    record = run._record("set rules", branch, None, request_id)
    return change_settings(run, record, lambda settings: replace(settings, rules=checked))


def replace_schema(
    run: Run,
    schema: Any,
    migrate: Migration | None,
    branch: str,
    base: str | None = None,
    request_id: str | None = None,
) -> Snapshot:
    checked = check_schema(schema)

    def change(settings: Settings) -> Settings:
        return replace(settings, schema=checked, schema_version=settings.schema_version + 1)

    record = run._record("migrate" if migrate else "set schema", branch, None, request_id)
    return change_settings(run, record, change, migrate, base)


def change_settings(
    run: Run,
    record: StepRecord,
    change: Callable[[Settings], Settings],
    migrate: Migration | None = None,
    base: str | None = None,
) -> Snapshot:
    history, record = run._history, replace(record, kind="settings")

    def write(head: Commit) -> Commit:
        draft = Draft(history.tree(), history.state(head), history.redact)
        if migrate:
            draft.set((), migrate(draft.get(())))
        writes = history.changed_paths(draft.tree, history.state(head), draft.root)
        step = replace(record, writes=writes)
        return history.write(draft.tree, [head], draft.root, step, change(history.settings(head)))

    return run._on_head(record, base, write)
