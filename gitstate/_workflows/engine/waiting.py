"""`flow.wait` and `flow.sleep`: stopping for an answer from outside, or until a time."""

from __future__ import annotations

import datetime
import time
from dataclasses import replace
from typing import Any, NamedTuple

from gitstate._errors import InvalidArgument, InvalidState, PolicyViolation
from gitstate._format.commits import Commit
from gitstate._format.names import check_name
from gitstate._store.questions import deadline_of
from gitstate._values.decisions import overwrites_decisions
from gitstate._values.paths import Path, brief, format_path
from gitstate._values.plain import to_plain, to_typed
from gitstate._values.policy import check_number
from gitstate._values.records import StepMeta, StepRecord
from gitstate._values.tagged import fingerprint
from gitstate._workflows.engine.arguments import private
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.divergence import divergence
from gitstate._workflows.engine.driver import Driver
from gitstate._workflows.engine.interrupts import Halt, Suspend, halting

Duration = float | datetime.timedelta

_LONGEST_SECONDS = 100 * 365 * 86400


class Question(NamedTuple):
    """The arguments of one `flow.wait`. A sleep is a wait that takes no answer."""

    name: str
    ask: Any = None
    into: Path | None = None
    returns: Any = None
    timeout: float | None = None
    default: Any = None
    is_sleep: bool = False


def seconds_in(duration: Duration, option: str) -> float:
    """A timedelta may be negative, as when it is counted to a time that has passed."""
    is_timedelta = isinstance(duration, datetime.timedelta)
    seconds = check_number(max(duration.total_seconds(), 0) if is_timedelta else duration, option)  # type: ignore[union-attr]
    if seconds > _LONGEST_SECONDS:
        raise InvalidArgument(f"{option} is {brief(duration)}, over 100 years.", "Give a length of time in seconds.")
    return seconds


def wait(cursor: BranchCursor, question: Question) -> Any:
    if question.into is not None and overwrites_decisions(question.into):
        raise PolicyViolation("An answer cannot overwrite the decisions.", "Give another into= path.")
    default = cursor.history.plain(question.default, ("default",))
    with cursor.operation() as position:
        record = cursor.describe(check_name(question.name, "an answer"), position, kind="wait")
        commit, asking = _ask(cursor, question, record)
        cursor.questions[asking.name] += 1
        record = replace(record, kind="answer", meta={})
        if found := cursor.recorded(record):
            record = found[1]
            cursor.pass_over(record)
        elif ended := None if cursor.driver.options.writes_nothing else _end(cursor, question, commit, asking, record):
            record = ended
        else:
            cursor.keep_model()
            cursor.notify("waiting", record, asking.meta.get("ask"))
            raise Suspend([commit.id.hex()])
    value = to_plain(record.returned)
    if record.meta.get("timed_out"):
        return private(question.default) if fingerprint(value) == fingerprint(default) else value
    return value if question.returns is None else to_typed(value, question.returns)


def _ask(cursor: BranchCursor, question: Question, record: StepRecord) -> tuple[Commit, StepRecord]:
    """The deadline is fixed when the question is committed, so no resume or deploy moves it."""
    meta: StepMeta = {**record.meta, "ask": cursor.history.plain(question.ask)}
    if found := cursor.recorded(record):
        if bool(found[1].meta.get("sleep")) != question.is_sleep:
            problem = "was a wait and is now a sleep" if question.is_sleep else "was a sleep and is now a wait"
            raise Halt(divergence(found[1], problem, "workflow"))
        cursor.pass_over(found[1])
        return found
    if question.timeout is not None:
        meta["deadline"] = time.time() + question.timeout
    if question.is_sleep:
        meta["sleep"] = True
    cursor.go_live(record)
    asking = replace(record, meta=meta)
    return cursor.commit(cursor.draft(), asking), asking


def _end(
    cursor: BranchCursor, question: Question, commit: Commit, asking: StepRecord, record: StepRecord
) -> StepRecord | None:
    """Commit the answer or the timeout, if there is one yet."""
    driver = cursor.driver
    with driver.lock, halting():
        ending = _answered(driver, commit, asking, record) or _as_in_original(driver, asking, record)
    if trial := driver.options.trial:
        ending = ending or trial.ending(asking, record, cursor.questions[asking.name] - 1)
    deadline = deadline_of(asking)
    if ending is None and not (deadline and deadline.timestamp() <= time.time()):
        return None
    cursor.go_live(record)
    try:
        if ending:
            made = _accept(cursor, question, ending)
        else:
            # `send` takes the run's lock too: its answer is either seen here, or finds the question closed.
            meta: StepMeta = {"timed_out": True, "sleep": True} if question.is_sleep else {"timed_out": True}
            with driver.lock, halting(), cursor.history.locked():
                timeout = replace(record, returned=cursor.history.plain(question.default), meta=meta)
                ending = _answered(driver, commit, asking, record) or timeout
                made = _accept(cursor, question, ending)
    except InvalidState as error:
        # An answer that does not fit is used up by a failure, so that the next one can take its place.
        cursor.commit_failure(replace(ending or record, meta={"answer": "", **(ending or record).meta}), error)
        raise
    cursor.notify("timed_out" if made.meta.get("timed_out") else "finished", made, cursor.at.id.hex())
    return made


def _accept(cursor: BranchCursor, question: Question, record: StepRecord) -> StepRecord:
    draft = cursor.draft()
    if question.returns is not None and not record.meta.get("timed_out"):
        to_typed(record.returned, question.returns)
    if question.into is not None:
        draft.set(question.into, record.returned)
        cursor.driver.state_schema.check(lambda: draft.get(()))
        record = replace(record, writes=cursor.history.plain([format_path(question.into)]))
    cursor.commit(draft, record)
    return record


def _answered(driver: Driver, commit: Commit, asking: StepRecord, record: StepRecord) -> StepRecord | None:
    answer = None if asking.meta.get("sleep") else driver.inbox.take(commit, asking.name)
    if answer is None:
        return None
    value, author = driver.log.body(answer.entry, "value"), answer.author
    return replace(record, returned=value, agent=author.name, meta={"answer": answer.entry.id, **author.meta})


def _as_in_original(driver: Driver, asking: StepRecord, record: StepRecord) -> StepRecord | None:
    """A fork's wait ends as the original's very same one did, unless it was forked to ask that one again."""
    if asking.position == driver.forked_at:
        return None
    asked = None
    for commit in driver.left_behind:
        if commit.trailer("Position") == asking.position:
            step = driver.history.step(commit)
            if step.kind == "wait" and (step.name, step.meta.get("sleep")) == (asking.name, asking.meta.get("sleep")):
                asked = fingerprint(step.meta.get("ask"))
            elif step.kind == "answer" and asked == fingerprint(asking.meta.get("ask")):
                if step.meta.get("timed_out") and "deadline" not in asking.meta:
                    return None
                return replace(record, returned=step.returned, agent=step.agent, meta=step.meta)
    return None
