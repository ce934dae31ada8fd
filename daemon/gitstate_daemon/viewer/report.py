"""A run as one HTML file: the viewer, with the answers to its questions embedded."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import re
import time
from collections.abc import Callable, Iterator

from gitstate._analysis.contributions import Contributors
from gitstate._analysis.steps import Step
from gitstate._errors import GitStateError, SecretFound
from gitstate._format.commits import Commit
from gitstate._sharing.credentials import credentials_in
from gitstate._sharing.scan import stop_at_secrets
from gitstate._sharing.workspace import heads_of
from gitstate._store.call_log import CallLog
from gitstate._store.history import MAIN, History
from gitstate._store.interface import history_of, with_calls_hidden
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import MISSING
from gitstate_daemon.viewer import explanations, runs, threads
from gitstate_daemon.viewer.authors import origin_table
from gitstate_daemon.viewer.outlines import Document, Outliner
from gitstate_daemon.viewer.page import as_json, report_page
from gitstate_daemon.viewer.pool import Pool
from gitstate_daemon.viewer.quotations import Quotations, texts_in
from gitstate_daemon.viewer.steps import StepReader

WHAT_REMAINS = (
    "Prompts, answers and tool calls are left out, also where a step's arguments, result or error quoted them. "
    "Every state and file remains, with whatever the steps copied into it, and so does the rest of those records."
)

# Each costs a walk of the history, and may be as long as the run.
_MOST_BRANCHES_EXPLAINED = 20
_MOST_STEPS_COMPARED = 20_000
_JSON_TEXT, _KEY_OR_HASH = re.compile(r'"((?:[^"\\]++|\\.)*+)"'), re.compile("[a-z_]*|[0-9a-f]*")


def make_report(run: Run, *, without_calls: bool = False, allow_secrets: bool = False) -> bytes:
    """Raises `SecretFound` if what it would hold has a likely credential."""
    history, pool = history_of(run), Pool()
    with _no_collection():
        document = _answers(_RememberingHistory(history), pool, without_calls)
        answers = as_json(document)
        # A report holds each text once, so searching it costs far less than the scan that says where a credential is.
        if not allow_secrets and (pool.may_hold_credential() or _may_hold_credential(answers)):
            stop_at_secrets(history, heads_of(history, with_calls=not without_calls), ())
            # A thread's questions are in the call log, which that scan may have left out.
            if any(credentials_in("\n".join(texts_in(document["summary"]["standings"])))):
                raise SecretFound(
                    f"Run {run.name!r} seems to hold a credential in the question or the error at which it stopped.",
                    "Nothing was shared. Share a copy made by `gitstate clean`. "
                    "If this is no secret, use --allow-secrets.",
                    secrets=[],
                )
        return report_page(answers, pool.entries)


def _may_hold_credential(answers: str) -> bool:
    """Most of the JSON is its own keys and hashes, which are skipped."""
    texts = itertools.filterfalse(_KEY_OR_HASH.fullmatch, set(_JSON_TEXT.findall(answers)))
    return any(credentials_in("\n".join(texts)))


class _RememberingHistory(History):
    """The totals, the steps and the analyses each walk the whole run. This way only the first of them parses it."""

    def __init__(self, of: History) -> None:
        super().__init__(of.repository, of.name, functions=of.functions)
        self.commit = functools.cache(self.commit)  # type: ignore[method-assign]
        self.files = functools.cache(self.files)  # type: ignore[method-assign]


class _RememberingLog(CallLog):
    def __init__(self, history: History) -> None:
        super().__init__(history)
        self.fields = functools.cache(self.fields)  # type: ignore[method-assign]


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Nearly all that is made is kept, so Python's collector would walk it again and again and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _answers(history: History, pool: Pool, without_calls: bool) -> Document:
    whole = Run(history, _RememberingLog(history))
    run = with_calls_hidden(whole) if without_calls else whole
    heads = history.heads()
    reader = StepReader(run.head(), pool)
    reader.find = reader.source.find_call
    # Oldest first, as the values came about: their strands then line up from step to step.
    commits = list(history.walk(heads.values()))[::-1]
    if without_calls:
        reader.censor = _quotations(whole, commits).without
    summary = runs.summary(whole, runs.Discretion(not without_calls, reader.censor))
    summary["branches"] = runs.named_branches(history, heads)
    names = [name for name, _ in summary["branches"][:_MOST_BRANCHES_EXPLAINED]]
    tips = {name: Snapshot(run, history.commit(heads[name]), name) for name in names}
    contributors, steps, calls, has_decisions = Contributors(reader.source), [], {}, False
    for commit in commits:
        step = reader.step(commit.id)
        steps.append({**reader.details(step), "origins": origin_table(step, contributors)})
        for id in (call["id"] for call in step.record.calls):
            if id not in calls and reader.find(id):
                calls[id] = reader.call_document(step, id)
        has_decisions = has_decisions or step.tree.child(step.after, DECISIONS) is not MISSING
    for call in threads.add_stop(reader, summary):
        if reader.find(call["id"]):
            calls[call["id"]] = reader.call_document(reader.step(bytes.fromhex(summary["latest"])), call["id"])

    def decisions(name: str) -> Document:
        return explanations.decisions(reader, tips[name]) if has_decisions else {"decisions": []}

    def comparison(a: str, b: str) -> Document:
        return explanations.comparison(reader, tips[a], tips[b])

    return {
        "summary": summary,
        "totals": runs.totals(whole.summary()),
        "made": int(time.time()),
        "repository": run.path.name,
        "omitted": WHAT_REMAINS if without_calls else None,
        "steps": steps,
        "calls": list(calls.items()),
        "decisions": [[name, _or_problem(decisions, name)] for name in tips],
        "comparisons": [[a, b, _or_problem(comparison, a, b)] for a, b in _pairs(tips)],
        "diagnoses": [[name, explanations.diagnosis(reader, name)] for name in summary["diagnosed"]],
    }


def _pairs(tips: dict[str, Snapshot]) -> Iterator[tuple[str, str]]:
    """Main against each other branch; then, while that stays cheap, the forks in pairs and each pair turned round."""
    forks = [name for name in tips if name != MAIN]
    yield from ((MAIN, fork) for fork in forks)
    among = list(itertools.combinations(forks[::-1], 2))
    further, steps = [*among, *((fork, MAIN) for fork in forks), *((b, a) for a, b in among)], 0
    for a, b in further:
        if steps > _MOST_STEPS_COMPARED:
            return
        steps += tips[a].number + tips[b].number + 20
        yield a, b


def _quotations(run: Run, commits: list[Commit]) -> Quotations:
    reader = StepReader(run.head(), Outliner())
    reader.find, tree = reader.source.find_call, reader.source.tree
    records = [Step(reader.source, commit).record for commit in commits]
    summary = runs.summary(run)
    stands = [[each.get("error"), [wait.ask for wait in run.waits(each["branch"])]] for each in summary["standings"]]
    found = Quotations([stands, *([each.args, each.returned, each.error, each.meta.get("ask")] for each in records)])
    made = [*(call for record in records for call in record.calls), *threads.add_stop(reader, summary)]
    said = Pool()  # which reads each message once, however many requests repeat it
    for id, kind in {call["id"]: call["kind"] for call in made}.items():
        if reader.find(id):
            call = reader.call(id)
            if kind == "model":
                said.turns(tree, call.conversation)
            bodies = [call.values["request"]] if kind != "model" or not tree.length(call.conversation.items) else []
            for text in texts_in([call.values["response"], *map(tree.load, bodies)]):
                found.learn(text, is_message=False)
    for turn in said.turns_seen:
        found.learn(turn["text"], is_message=True)
        for text in texts_in([turn.get("calls"), turn.get("reasoning")]):
            found.learn(text, is_message=False)
    return found


def _or_problem(explain: Callable[..., Document], *branches: str) -> Document:
    try:
        return explain(*branches)
    except GitStateError as error:  # a malformed edit by hand is just what a report may be made to show
        return {"problem": {"message": error.message, "hint": error.hint}}
