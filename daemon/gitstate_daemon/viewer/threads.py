"""Where a LangGraph thread has stopped. Its questions, errors and last calls are in no commit, only in the call log."""

from __future__ import annotations

from gitstate._analysis.steps import Step
from gitstate._store.thread_tasks import summaries_of, tasks_after
from gitstate._values.records import CallSummary
from gitstate_daemon.viewer.outlines import Document, preview
from gitstate_daemon.viewer.steps import StepReader, call_summary


def calls_after(step: Step) -> list[CallSummary]:
    """What the nodes that began at a checkpoint have called."""
    history, log = step.source.history, step.source.log
    return [call for task in tasks_after(history, log, step.commit) for call in summaries_of(log, task)]


def add_stop(reader: StepReader, summary: Document) -> list[CallSummary]:
    """Give an unfinished thread's standing those `calls`, and a row that lists it among the failures or the waits."""
    standing = summary["standings"][0]
    if not summary["latest"] or standing["status"] not in ("waiting", "failed"):
        return []
    step = reader.step(bytes.fromhex(summary["latest"]))
    standing["calls"] = list(map(call_summary, calls := calls_after(step)))
    questions = [f"{wait['name']} asks: {wait['ask'] or ''}" for wait in standing["waits"] if wait["id"]]
    if error := standing.get("error"):
        standing["stop"] = reader.row(step) | {"failed": True, "note": preview(error)}
    elif questions:
        standing["stop"] = reader.row(step) | {"kind": "wait", "note": preview(questions)}
    return calls
