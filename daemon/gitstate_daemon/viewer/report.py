"""A run as one HTML file: the viewer, with the answers to its questions embedded."""

from __future__ import annotations

import time
from collections.abc import Callable

from gitstate._errors import GitStateError
from gitstate._sharing.scan import stop_at_secrets
from gitstate._sharing.workspace import heads_of
from gitstate._store.call_entries import read_call
from gitstate._store.history import CALLS_BRANCH, MAIN
from gitstate._store.interface import call_log_of, history_of, with_calls_hidden
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate_daemon.viewer import call_view, explanations, runs, steps
from gitstate_daemon.viewer.outlines import Document
from gitstate_daemon.viewer.page import report_page
from gitstate_daemon.viewer.pool import Pool

# Each costs a walk of the history, and may be as long as the run.
_MOST_BRANCHES_EXPLAINED = 20


def make_report(run: Run, *, without_calls: bool = False, allow_secrets: bool = False) -> bytes:
    """Raises `SecretFound` if what it would hold has a likely credential."""
    history = history_of(run)
    heads = heads_of(history, with_calls=not without_calls)
    if not allow_secrets:
        stop_at_secrets(history, heads, ())
    if without_calls:
        run = with_calls_hidden(run)
    pool = Pool()
    data = _answers(run, pool, {name: heads[name] for name in (MAIN, *heads) if name != CALLS_BRANCH}, without_calls)
    if not allow_secrets and (later := heads_of(history, with_calls=not without_calls)) != heads:
        stop_at_secrets(history, later, heads.values())  # the summary and comparisons may quote newer steps
    return report_page(data, pool.entries)


def _answers(run: Run, pool: Pool, heads: dict[str, bytes], without_calls: bool) -> Document:
    history = history_of(run)
    snapshots = [Snapshot(run, commit) for commit in history.walk(heads.values())]
    made = [call for snapshot in snapshots for call in snapshot.step.calls]
    entries = filter(None, map(call_log_of(run).find, dict.fromkeys(call["id"] for call in reversed(made))))
    branches = runs.named_branches(heads)
    tips = {name: Snapshot(run, history.commit(heads[name]), name) for name, _ in branches[:_MOST_BRANCHES_EXPLAINED]}

    def decisions(tip: Snapshot) -> Document:
        return explanations.decisions(tip, pool.show)

    def against_main(tip: Snapshot) -> Document:
        return explanations.comparison(tips[MAIN], tip)

    return {
        "summary": runs.summary(run, with_error=not without_calls),
        "totals": {"steps": len(snapshots), "tokens": runs.tokens(run)},
        "made": int(time.time()),
        "repository": run.path.name,
        "branches": branches,
        # Oldest first, as the values came about: their strands then line up from step to step.
        "steps": [steps.details(snapshot, pool.show) for snapshot in reversed(snapshots)],
        "calls": [
            [entry.id, call_view.call_document(run, read_call(call_log_of(run), entry), pool.show)] for entry in entries
        ],
        "decisions": [[name, _or_problem(decisions, tip)] for name, tip in tips.items()],
        "comparisons": [[name, _or_problem(against_main, tip)] for name, tip in tips.items() if name != MAIN],
    }


def _or_problem(explain: Callable[[Snapshot], Document], tip: Snapshot) -> Document:
    try:
        return explain(tip)
    except GitStateError as error:  # a malformed edit by hand is just what a report may be made to show
        return {"problem": {"message": error.message, "hint": error.hint}}
