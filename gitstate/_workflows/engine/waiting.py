"""`flow.wait`: stopping for an answer from outside."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidState, PolicyViolation
from gitstate._format.commits import Commit
from gitstate._format.names import check_name
from gitstate._values.decisions import overwrites_decisions
from gitstate._values.paths import Path, format_path
from gitstate._values.plain import to_plain, to_typed
from gitstate._values.records import StepRecord
from gitstate._values.tagged import fingerprint
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.driver import Driver
from gitstate._workflows.engine.interrupts import Suspend, halting


def wait(cursor: BranchCursor, name: str, ask: Any, into: Path | None, returns: Any) -> Any:
    if into is not None and overwrites_decisions(into):
        raise PolicyViolation("An answer cannot overwrite the decisions.", "Give another into= path.")
    with cursor.operation() as position:
        record = cursor.describe(check_name(name, "an answer"), position, kind="wait")
        asking = replace(record, meta={**record.meta, "ask": cursor.history.plain(ask)})
        if found := cursor.recorded(record):
            commit, asking = found
            cursor.pass_over(asking)
        else:
            cursor.go_live(record)
            commit = cursor.commit(cursor.draft(), asking)
        record = replace(record, kind="answer", meta={})
        if found := cursor.recorded(record):
            record = found[1]
            cursor.pass_over(record)
        elif answer := None if cursor.driver.options.replaying else _next_answer(cursor.driver, commit, asking):
            cursor.go_live(record)
            record = _accept(cursor, replace(record, returned=answer[1], meta={"answer": answer[0]}), into, returns)
        else:
            cursor.notify("waiting", record, asking.meta.get("ask"))
            raise Suspend([commit.id.hex()])
    value = to_plain(record.returned)
    return value if returns is None else to_typed(value, returns)


def _accept(cursor: BranchCursor, record: StepRecord, into: Path | None, returns: Any) -> StepRecord:
    """An answer that does not fit is used up by a failure, so that the next one can take its place."""
    draft = cursor.draft()
    try:
        if returns is not None:
            to_typed(record.returned, returns)
        if into is not None:
            draft.set(into, record.returned)
            cursor.driver.state_schema.check(lambda: draft.get(()))
            record = replace(record, writes=cursor.history.plain([format_path(into)]))
        cursor.notify("finished", record, cursor.commit(draft, record).id.hex())
    except InvalidState as error:
        cursor.commit_failure(record, error)
        raise
    return record


def _next_answer(driver: Driver, question: Commit, asking: StepRecord) -> tuple[str, Any] | None:
    with driver.lock, halting():
        if answer := driver.inbox.take(question, asking.name):
            return answer.entry.id, driver.log.body(answer.entry, "value")
        return _reused_answer(driver, asking)


def _reused_answer(driver: Driver, asking: StepRecord) -> tuple[str, Any] | None:
    """A fork gets the original's answer to the very same question, unless it was forked to ask that one again."""
    if asking.position == driver.forked_at:
        return None
    asked = None
    for commit in driver.left_behind:
        if commit.trailer("Position") == asking.position:
            step = driver.history.step(commit)
            if step.kind == "wait" and step.name == asking.name:
                asked = fingerprint(step.meta.get("ask"))
            elif step.kind == "answer" and asked == fingerprint(asking.meta.get("ask")):
                return step.meta.get("answer", ""), step.returned
    return None
