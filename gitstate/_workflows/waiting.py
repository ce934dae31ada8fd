"""`flow.wait`: stopping for an answer from outside."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidState, PolicyViolation
from gitstate._format.names import check_name
from gitstate._store.progress import inbox
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import Path, format_path
from gitstate._values.plain import to_plain, to_typed
from gitstate._values.records import StepRecord
from gitstate._values.tagged import fingerprint
from gitstate._workflows.failures import Suspend, halting
from gitstate._workflows.lane import Lane
from gitstate._workflows.runner import Runner


def wait(lane: Lane, name: str, ask: Any, into: Path | None, returns: Any) -> Any:
    if into is not None and into[:1] in ((), (DECISIONS,)):
        raise PolicyViolation("An answer cannot overwrite the decisions.", "Give another into= path.")
    with lane.operation() as position:
        record = lane.describe(check_name(name, "an answer"), position, kind="wait")
        asking = replace(record, meta={**record.meta, "ask": lane.history.plain(ask)})
        if found := lane.recorded(record):
            commit, asking = found
            lane.pass_over(asking)
        else:
            lane.go_live(record)
            commit = lane.commit(lane.draft(), asking)
        record = replace(record, kind="answer", meta={})
        if found := lane.recorded(record):
            record = found[1]
            lane.pass_over(record)
        elif answer := None if lane.runner.options.replaying else _next_answer(lane.runner, asking):
            lane.go_live(record)
            record = _accept(lane, replace(record, returned=answer[1], meta={"answer": answer[0]}), into, returns)
        else:
            lane.notify("waiting", record, asking.meta.get("ask"))
            raise Suspend([commit.id.hex()])
    value = to_plain(record.returned)
    return value if returns is None else to_typed(value, returns)


def _accept(lane: Lane, record: StepRecord, into: Path | None, returns: Any) -> StepRecord:
    """An answer that does not fit is used up by a failure, so that the next one can take its place."""
    draft = lane.draft()
    try:
        if returns is not None:
            to_typed(record.returned, returns)
        if into is not None:
            draft.set(into, record.returned)
            lane.runner.shape.check(lambda: draft.get(()))
            record = replace(record, writes=lane.history.plain([format_path(into)]))
        lane.notify("finished", record, lane.commit(draft, record).id.hex())
    except InvalidState as error:
        lane.commit_failure(record, error)
        raise
    return record


def _next_answer(runner: Runner, asking: StepRecord) -> tuple[str, Any] | None:
    """The id and value of the oldest answer that no wait has taken."""
    with runner.lock, halting():
        if runner.answers_taken is None:
            runner.answers_taken = _answers_taken(runner)
        for entry in runner.log.in_slot(inbox(runner.branch, asking.name)):
            if entry.id not in runner.answers_taken:
                runner.answers_taken.add(entry.id)
                return entry.id, runner.log.body(entry, "value")
        return _inherited_answer(runner, asking)


def _answers_taken(runner: Runner) -> set[str]:
    """On any branch: what an adoption set aside has used its answers up too."""
    history = runner.history
    commits = (commit for commit in history.walk(history.heads().values()) if commit.kind in ("answer", "failure"))
    return {step.meta["answer"] for step in map(history.step, commits) if "answer" in step.meta}


def _inherited_answer(runner: Runner, asking: StepRecord) -> tuple[str, Any] | None:
    """A fork gets the original's answer to the very same question, unless it was forked to ask that one again."""
    if asking.position == runner.forked_at:
        return None
    asked = None
    for commit in runner.left_behind:
        if commit.trailer("Position") == asking.position:
            step = runner.history.step(commit)
            if step.kind == "wait" and step.name == asking.name:
                asked = fingerprint(step.meta.get("ask"))
            elif step.kind == "answer" and asked == fingerprint(asking.meta.get("ask")):
                return step.meta.get("answer", ""), step.returned
    return None
