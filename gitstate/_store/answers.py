"""The answers sent to a workflow, and the question that each belongs to.

An answer that is sent while a question of its name is open goes `to` that question, and to no other. A further one
is queued `behind` it, for the next such question of a history that has asked this one. One that is sent with no
question open goes to the next that is asked.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gitstate._errors import InvalidArgument, QuestionClosed
from gitstate._format.commits import Commit
from gitstate._format.entries import ANSWER
from gitstate._format.names import check_name
from gitstate._store.authors import Author
from gitstate._store.call_log import CallLog, LogEntry, slot_for
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._store.lanes import execution_commits, lane_prefix, open_lanes, refuse_lane
from gitstate._store.origins import refuse_thread_or_command
from gitstate._store.questions import deadline_of, open_questions, refuse_cancelled
from gitstate._values.paths import brief
from gitstate._values.plain import answer_value
from gitstate._values.records import Delivery, StepRecord, Wait

_SHORTEST_ID = 4


def inbox(branch: str, name: str) -> str:
    return slot_for("inbox", branch, name)


class Answer(NamedTuple):
    entry: LogEntry
    to: str
    behind: str
    author: Author


class Inbox:
    """The answers that one branch's questions may take, each once. Make a new one to see what runners have taken."""

    def __init__(self, history: History, log: CallLog, branch: str, lineage: list[Commit] | None = None) -> None:
        self._history, self._log, self._branch = history, log, branch
        self._given_lineage = lineage

    def take(self, question: Commit, name: str) -> Answer | None:
        """The answer that was sent to this question, else the oldest that is queued for any of its name."""
        id = question.id.hex()
        # A question that an agent asked with `set_status` names the queued answer that it has used up.
        early = None if question.trailer("Position") else self._history.step(question).meta.get("answer")
        if early and (entry := self._log.find(early)):
            return Answer(entry, id, "", Author("gitstate", ""))
        return self._take(name, id)

    def take_queued(self, name: str) -> Answer | None:
        """The oldest answer that is queued for any question of this name."""
        return self._take(name, None)

    def take_for_last_question(self, name: str) -> Answer | None:
        """What release 1.0 sent while the last `set_status` question of this name was open, naming no question."""
        history, closed = self._history, math.inf
        for commit in self.lineage:
            if commit.kind == "wait" and (asked := history.step(commit)).name == name:
                answer = None if "answer" in asked.meta else self._find(name, commit.id.hex())
                if answer is None or "agent" in self._log.fields(answer.entry) or self._sent(answer)[0].time > closed:
                    return None
                self._taken.add(answer.entry.id)
                return answer
            closed = commit.time
        return None

    def _find(self, name: str, id: str | None) -> Answer | None:
        fitting = [answer for answer in self._pending(name) if answer.to == id or self._is_for_any(answer)]
        return min(fitting, key=lambda answer: not answer.to, default=None)

    def _take(self, name: str, id: str | None) -> Answer | None:
        if answer := self._find(name, id):
            self._taken.add(answer.entry.id)
        return answer

    def unaddressed(self) -> list[str]:
        """The ids of the answers that wait for a question. An adoption names them, and so brings them along."""
        log = self._log
        names = dict.fromkeys(log.fields(log.in_slot(slot)[0]).get("name", "") for slot in log.slots_with(ANSWER))
        return [answer.entry.id for name in names for answer in self._pending(name) if self._is_for_any(answer)]

    def _is_for_any(self, answer: Answer) -> bool:
        return not answer.to and not (answer.behind and self._adoptions and answer.behind not in self._asked)

    def _pending(self, name: str) -> Iterator[Answer]:
        history, log = self._history, self._log
        for adoption in map(history.step, reversed(self._adoptions)):
            brought = [entry for id in adoption.meta.get("answers", ()) if (entry := log.find(id))]
            yield from self._read((entry for entry in brought if log.fields(entry).get("name") == name), self._branch)
            for source in (adoption.merge or {}).get("branches", ()):
                yield from (answer for answer in self._read(log.in_slot(inbox(source, name)), source) if answer.to)
        yield from self._read(log.in_slot(inbox(self._branch, name)), self._branch)

    def _read(self, entries: Iterable[LogEntry], branch: str) -> Iterator[Answer]:
        for entry in entries:
            if entry.id not in self._taken:
                fields = self._log.fields(entry)
                author = Author(str(fields.get("agent", "gitstate")), str(fields.get("email", "")))
                answer = Answer(entry, str(fields.get("to", "")), str(fields.get("behind", "")), author)
                is_older = "agent" not in fields and self._adoptions
                yield (
                    self._placed(answer, str(fields.get("branch", branch)), fields.get("name")) if is_older else answer
                )

    def _placed(self, answer: Answer, branch: str, name: object) -> Answer:
        """Earlier releases named no question, but the status before the answer says which was open."""
        history, log, slot = self._history, self._log, slot_for("status", branch)
        sent, earlier = self._sent(answer)
        status = next((log.find(commit.trailer("Id")) for commit in earlier if commit.trailer("Slot") == slot), None)
        if status is None and (since := [adoption for adoption in self._adoptions if adoption.time >= sent.time]):
            # The run asks with `set_status`, so the next adoption's parents show what was open.
            head = history.commit(since[-1].parents[0 if branch == self._branch else -1])
            if head.kind == "wait" and history.step(head).name == name:
                return answer._replace(to=head.id.hex())
        for id in log.fields(status).get("waits", ()) if status else ():
            if history.repository.find(id) and (asked := history.step(history.commit(bytes.fromhex(id)))).name == name:
                if branch != self._branch:
                    return answer._replace(to=id)
                return answer if self._follows_adoption(sent, asked) else answer._replace(behind=id)
        return answer

    def _sent(self, answer: Answer) -> tuple[Commit, Iterator[Commit]]:
        """Its entry's commit, and those before it, newest first."""
        entries = self._history.walk(filter(None, [self._history.repository.head(CALLS_BRANCH)]))
        return next(commit for commit in entries if commit.trailer("Id") == answer.entry.id), entries

    def _follows_adoption(self, sent: Commit, asked: StepRecord) -> bool:
        """An adoption writes no status, so only times can tell. Within one second, the question must be the same."""
        if sent.time != self._adoptions[0].time:
            return sent.time > self._adoptions[0].time
        now = (self._history.step(self._history.commit(bytes.fromhex(id))) for id in self._asked)
        return any((step.position, step.meta.get("ask")) == (asked.position, asked.meta.get("ask")) for step in now)

    @functools.cached_property
    def lineage(self) -> list[Commit]:
        history = self._history
        return self._given_lineage or list(history.lineage(history.head(self._branch), follow_adopted=True))

    @functools.cached_property
    def _adoptions(self) -> list[Commit]:
        return [commit for commit in self.lineage if commit.kind == "adopt"]

    @functools.cached_property
    def _asked(self) -> set[str]:
        lanes = open_lanes(self._history, lane_prefix(self._branch, self.lineage), self.lineage)
        commits = execution_commits(self._history, [self.lineage[0].id, *lanes.values()])
        return {commit.id.hex() for commit in commits if commit.kind == "wait"}

    @functools.cached_property
    def _taken(self) -> set[str]:
        """On any branch: what an adoption set aside has used its answers up too."""
        history = self._history
        commits = (c for c in history.walk(history.heads().values()) if c.kind in ("answer", "failure", "wait"))
        metas = [history.step(commit).meta for commit in commits]
        return {id for meta in metas for id in (meta.get("answer"), *meta.get("answers", ())) if id}


def describe_waits(history: History, log: CallLog, branch: str, ids: Iterable[str]) -> list[Wait]:
    """The questions with these hashes, each with its deadline and the answer that the next resume will give it."""
    answers, waits = Inbox(history, log, branch), []
    for question in (history.commit(bytes.fromhex(id)) for id in ids):
        step = history.step(question)
        is_sleep = bool(step.meta.get("sleep"))
        answer = None if is_sleep else answers.take(question, step.name)
        wait = Wait(
            step.name,
            step.meta.get("ask"),
            id="" if is_sleep else question.id.hex(),
            deadline=deadline_of(step),
            answered=answer is not None,
            answer=log.body(answer.entry, "value") if answer else None,
        )
        waits.append(wait)
    return waits


def send(
    history: History,
    log: CallLog,
    branch: str,
    name: str,
    value: Any,
    *,
    to: str | None,
    author: Author,
    request_id: str | None,
) -> Delivery:
    refuse_lane(history, branch, "nothing would read an answer sent there", "Send it to")
    refuse_thread_or_command(history, "nothing would read an answer sent to it")
    name = history.plain(check_name(name, "an answer"))  # redacted, as the wait's name is
    slot, body = inbox(branch, name), {"value": history.plain(answer_value(value))}
    if to is not None and not (isinstance(to, str) and len(to) >= _SHORTEST_ID):
        raise InvalidArgument(f"{brief(to)} is not a question's id.", "Give the `id` of one of the run's waits.")
    id = "" if request_id is None else slot_for(slot, check_name(request_id, "a request"))
    # Under the run's lock no question is answered or times out, so one that is open here gets this answer.
    with history.locked():
        if id and (earlier := log.find(id)):
            fields = log.fields(earlier)
        else:
            fields = {"name": name, "branch": branch, **_address(history, log, branch, name, to)}
            fields |= history.plain({"agent": author.name, **author.meta})
            log.append(ANSWER, f"answer {name}", slot, fields, body, id=id)
    with contextlib.suppress(OSError):  # a worker looks at once when the store's folder is touched, and else later
        os.utime(os.path.dirname(history.repository.path))
    return Delivery(fields.get("to", ""), "behind" in fields)


def _address(history: History, log: CallLog, branch: str, name: str, to: str | None) -> dict[str, str]:
    lineage = Inbox(history, log, branch).lineage
    refuse_cancelled(history, branch, lineage)
    questions = [question.id.hex() for question in open_questions(history, log, branch, lineage)]
    waits = [wait for wait in describe_waits(history, log, branch, questions) if wait.id]
    if to is not None:
        return {"to": _chosen(history, branch, waits, name, to)}
    named = [wait for wait in waits if wait.name == name]
    if unanswered := next((wait for wait in named if not wait.answered), None):
        return {"to": unanswered.id}
    return {"behind": named[-1].id} if named else {}


def _chosen(history: History, branch: str, waits: list[Wait], name: str, to: str) -> str:
    questions = [commit for commit in map(history.commit, history.repository.find(to)) if commit.kind == "wait"]
    if len(questions) > 1:
        raise InvalidArgument(f"The ids of {len(questions)} questions begin with {to}.", "Give more of the id.")
    wait = next((wait for wait in waits if wait.id.startswith(to.lower())), None)
    if wait and wait.name != name:
        raise InvalidArgument(f"Question {to[:12]} is named {wait.name!r}, not {name!r}.", "Check the name and the id.")
    if wait and wait.answered:
        raise QuestionClosed(f"Question {to[:12]} already has an answer.", "This one was not kept.", question=wait.id)
    if wait:
        return wait.id
    question = next(iter(questions), None)
    if question is None or history.step(question).meta.get("sleep"):
        message = f"Run {history.name!r} has no question {brief(to)}."
        raise InvalidArgument(message, "Give the `id` of one of the run's waits.")
    raise QuestionClosed(
        f"Question {to[:12]} {_fate(history, branch, question)}.",
        "This answer was not kept.",
        question=question.id.hex(),
    )


def _fate(history: History, branch: str, question: Commit) -> str:
    lineage = list(history.lineage(history.head(branch), follow_adopted=True))
    lanes = open_lanes(history, lane_prefix(branch, lineage), lineage)
    commits = execution_commits(history, [lineage[0].id, *lanes.values()])
    if question not in commits:
        return f"is not asked on {branch!r}: it belongs to another branch, or an adoption set it aside"
    position = question.trailer("Position")
    ends = (history.step(c) for c in commits if c.kind == "answer" and c.trailer("Position") == position)
    return "has timed out" if any(end.meta.get("timed_out") for end in ends) else "has already been answered"
