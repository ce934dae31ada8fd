"""Why one step differs between two runs, judged from that step's own records."""

from __future__ import annotations

import functools
from typing import Any

from gitstate._analysis.call_comparison import (
    REQUEST_CAUSES,
    answer_difference,
    call_difference,
    calls_differ_in_substance,
    edit_difference,
)
from gitstate._analysis.evidence import Finding, value_diff
from gitstate._analysis.files import file_diff, file_path, files_left_otherwise
from gitstate._analysis.likeness import Likeness, pruned
from gitstate._analysis.results import Cause
from gitstate._analysis.steps import Step, merged_branches, same_at
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import MISSING, Path, brief, covers, describe_path, format_path, overlap, parse_path

_MOST_PATHS_SHOWN = 3
_BY_KIND: dict[str, tuple[Cause, str]] = {
    "start": ("input", "The runs started from different states"),
    "fork": ("edit", "A fork set the state"),
    "manual": ("edit", "The state was edited with git"),
    "settings": ("edit", "A migration changed the state"),
    "answer": ("answer", "The wait got a different answer"),
}


def listed(paths: list[Path]) -> str:
    more = f" and {len(paths) - _MOST_PATHS_SHOWN} more" if len(paths) > _MOST_PATHS_SHOWN else ""
    return ", ".join(map(describe_path, paths[:_MOST_PATHS_SHOWN])) + more


class Pair:
    """The same step in two runs."""

    def __init__(self, a: Step, b: Step, likeness: Likeness) -> None:
        self.a, self.b, self.likeness = a, b, likeness
        for call in a.calls + b.calls:
            likeness.learn(call.made_up_ids)
        self.paths = list(filter(self._differs_at, dict.fromkeys(a.writes + b.writes)))
        """Where the two did different things. Equal items appended to unequal lists are the same thing."""
        self.outcomes_differ = not (a.same_outcome(b) or likeness.same(a.outcome, b.outcome))
        differing = files_left_otherwise(a, b)
        self.files = [path for path in differing if not any(covers(pattern, path) for pattern in likeness.ignored)]
        self.results_differ = bool(self.paths or self.files) or self.outcomes_differ
        self.arguments_differ = not (a.same_arguments(b) or likeness.same(a.arguments, b.arguments))
        self.arguments_unseen = a.record.args is None and bool(a.record.args_digest)
        """Large arguments are kept only as a digest, which an id inside them changes too."""
        self.code_differs = bool(a.record.code and b.record.code) and a.record.code != b.record.code

    def _differs_at(self, path: Path) -> bool:
        return not same_at(self.a, self.b, path) and not self.likeness.same(*self._values(path))

    def _values(self, path: Path) -> list[Any]:
        items = [step.wrote(path).items for step in (self.a, self.b)]
        return [self.a.left(path), self.b.left(path)] if None in items else items

    @functools.cached_property
    def shown(self) -> dict[Path, list[Any]]:
        """The two values at each path that differs, less what is ignored."""
        values = {path: self._values(path) for path in self.paths}
        if not (ignored := self.likeness.ignored):
            return values
        values = {path: [pruned(value, path, ignored) for value in sides] for path, sides in values.items()}
        return {path: sides for path, sides in values.items() if not self.likeness.same(*sides)}

    @property
    def is_ignored(self) -> bool:
        return bool(self.paths) and not (self.shown or self.files or self.outcomes_differ)

    @functools.cached_property
    def substantive(self) -> bool:
        """Whether what was done differs. What a person gave is never mere wording."""
        a, b, same = self.a, self.b, self.likeness.same_substance
        if self.is_ignored or a.is_given:
            return not self.is_ignored
        decided = [
            [_decided(entry) for entry in side] for side in self.shown.get((DECISIONS,), ()) if type(side) is list
        ]
        if self._edit:
            return True
        errors = [step.record.error and step.record.error.get("type") for step in (a, b)]
        by_tool = a.in_command and any(not call.is_model and call.entry for call in a.calls)
        return (
            errors[0] != errors[1]
            or bool(self.files)
            or (len(decided) == 2 and not self.likeness.same(*decided))
            or not (by_tool or all(same(*sides) for sides in self.shown.values()))
            or not same(a.record.returned, b.record.returned)
            or calls_differ_in_substance(a, b, self.likeness)
        )

    @functools.cached_property
    def _edit(self) -> Finding | None:
        return edit_difference(self.a, self.b, self.likeness)

    def explain_after_wording(self) -> Finding | None:
        """Where only wording had reached the step, a model that then answers otherwise in substance is the cause."""
        return answer_difference(self.a, self.b, self.likeness) if self.substantive else None

    def explain(self, *, inputs_differ: bool) -> Finding | None:
        """None if the step did the same on both sides. The cause is "upstream" if its inputs explain it."""
        a, b = self.a, self.b
        if a.record.kind in _BY_KIND:
            cause, fact = _BY_KIND[a.record.kind]
            where = _at([*self.shown, *self.files])
            return Finding(cause, f"{fact}{where}.", self.results_diff) if self.results_differ else None
        if self._edit:
            return self._with_code(self._edit)
        call = call_difference(a, b, self.likeness, inputs_differ=inputs_differ or self.arguments_differ)
        if not (call or self.results_differ or self.arguments_differ):
            return None
        if (a.record.error is None) != (b.record.error is None):
            return self._failure(None if inputs_differ else call)
        if call and call.cause not in REQUEST_CAUSES:
            return self._with_code(call)
        if self.code_differs and (inputs_differ or not (call and call.cause == "prompt")):
            diff = call.diff if call and not inputs_differ else self.results_diff
            return Finding("code", "The step's code changed.", diff)
        if inputs_differ:
            return Finding("upstream", "")
        if self.arguments_differ:
            given = [step.record.meta.get("ask", step.record.args) for step in (a, b)]
            return Finding("arguments", "The workflow gave it different arguments.", lambda: value_diff("args", *given))
        return self._with_code(call) if call else self._unexplained()

    def _with_code(self, call: Finding) -> Finding:
        return call._replace(detail=f"{call.detail} The step's code changed too.") if self.code_differs else call

    def _failure(self, call: Finding | None) -> Finding:
        side, failed = ("a", self.a) if self.a.record.error else ("b", self.b)
        detail = _sentence(f"It failed in {side} only, with {describe_error(failed)}")
        found = Finding("failure", f"{detail} {call.detail}", call.diff) if call else Finding("failure", detail)
        return self._with_code(found)

    def _unexplained(self) -> Finding:
        diff = self.results_diff
        calls = self.a.calls + self.b.calls
        if self.a.record.error:
            return Finding("failure", "It failed on both sides, with different errors.", diff)
        if not all(call.entry for call in calls):
            detail = "Its calls' bodies are not in this copy, so a prompt, an answer or a tool's result may differ."
        elif self.a.record.position:
            detail = (
                "Its code, arguments, reads and calls are the same, but not its result: it used a clock, "
                "randomness, a global, a changed helper function or a call made outside ctx."
            )
        else:
            detail = f"It wrote different values{_at(self.paths)}, and recorded no read or call that explains why."
        return Finding("unrecorded", detail, diff)

    def explain_merge(self, unreached: list[Path]) -> Finding | None:
        """`unreached` are the differing paths that no earlier difference has reached."""
        records = [step.record.merge or {} for step in (self.a, self.b)]
        a, b = (
            {**record.get("rules", {}), **dict.fromkeys(record.get("resolved", ()), "a resolution")}
            for record in records
        )
        for path in a | b:
            at = parse_path(path)
            if a.get(path) != b.get(path) and _touches(at, self.paths if path in a and path in b else unreached):
                by = [side.get(path, "no rule") for side in (a, b)]
                detail = f"The merge settled {describe_path(at)} by {by[0]} in a and by {by[1]} in b."
                return Finding("merge", detail, self.results_diff)
        if not unreached:
            return Finding("upstream", "") if self.paths or self.files else None
        orders = merged_branches(self.a), merged_branches(self.b)
        if any(_touches(parse_path(path), unreached) for path in records[0].get("resolved", ())):
            detail = f"The merge was given different resolutions{_at(unreached)}."
        elif orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]):
            detail = f"The merge took its branches in a different order: {brief(orders[0])} and {brief(orders[1])}."
        else:
            detail = f"The branches did the same, but the merge gave different values{_at(unreached)}."
        return Finding("merge", detail, self.results_diff)

    def evidence(self, finding: Finding, diff: str) -> str:
        """The diff for a difference of substance: what the step wrote, where the finding shows only prose."""
        if finding.cause == "upstream":
            return self.results_diff()
        if finding.cause != "model_answer":
            return diff
        answers = [[call.answer for call in step.calls if call.is_model] for step in (self.a, self.b)]
        return diff + self.results_diff() if self.files or self.likeness.same_substance(*answers) else diff

    def results_diff(self) -> str:
        a, b = self.a, self.b
        shown = list(self.shown.items())[:_MOST_PATHS_SHOWN]
        diffs = [value_diff(format_path(path), *sides) for path, sides in shown]
        diffs += [file_diff(path, a, b) for path in self.files[:_MOST_PATHS_SHOWN]]
        diffs.append(value_diff("return value", a.record.returned, b.record.returned))
        return "".join([*diffs, value_diff("error", a.record.error or MISSING, b.record.error or MISSING)])


def explain_alone(step: Step, side: str) -> Finding:
    """Why a step that only one side has is a difference."""

    files = list(map(file_path, step.file_changes))

    def diff() -> str:
        diffs = []
        for path in step.writes[:_MOST_PATHS_SHOWN]:
            only_added = step.wrote(path).items is not None
            values = [MISSING if only_added else step.tree.load(step.source.at(step.parent_id, path))]
            values.insert(side == "b", step.written(path))
            diffs.append(value_diff(format_path(path), *values))
        sides = (step, None) if side == "a" else (None, step)
        return "".join(diffs + [file_diff(path, *sides) for path in files[:_MOST_PATHS_SHOWN]])

    cause, fact = _BY_KIND.get(step.record.kind, (None, ""))
    if cause == "edit":
        return Finding("edit", f"{fact}{_at(step.writes + files)}, in {side} only.", diff)
    if files and not (step.record.position or step.writes or step.is_merge):
        return Finding("edit", f"The files were edited{_at(files)}, in {side} only.", diff)
    if step.record.error:
        return Finding("failure", _sentence(f"It ran in {side} only, and failed with {describe_error(step)}"))
    return Finding("missing_step" if side == "a" else "extra_step", f"Only {side} has this step.", diff)


def describe_error(step: Step) -> str:
    error = step.record.error or {}
    name, message = error.get("type", "an error"), error.get("message")
    return f"{name}: {brief(message, 200)}" if message else f"{name}"


def _sentence(text: str) -> str:
    """A quoted message that ends a sentence itself gets no second full stop."""
    return text if text.rstrip("'\"").endswith((".", "!", "?", "…")) else f"{text}."


def _decided(entry: Any) -> Any:
    return [entry.get("name"), entry.get("value")] if type(entry) is dict else entry


def _at(paths: list[Path]) -> str:
    return f" at {listed(paths)}" if paths else ""


def _touches(path: Path, paths: list[Path]) -> bool:
    return any(overlap(path, other) for other in paths)
