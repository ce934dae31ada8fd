"""`gitstate compare`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from gitstate._analysis import compare as comparing
from gitstate._analysis.results import Comparison, Difference
from gitstate._cli.changes import unified_lines
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.explanations import MOST_ROWS, cause_name, left_out, path_list, step_title
from gitstate._cli.terminal import bold, colour, count, dim, indent, line, table

_GROUPS = {
    "follows": "Follow from it",
    "independent": "Independent of it",
    "unknown": "Cannot be traced: no reads were recorded",
    "wording": "Differ only in wording",
}


@command(
    "gitstate compare monday tuesday",
    "gitstate compare r1 r1@short --all",
    "gitstate compare good bad --path outputs/refund --ignore outputs/time",
)
@click.argument("a", type=SNAPSHOT)
@click.argument("b", type=SNAPSHOT)
@click.option(
    "--all", "everything", is_flag=True, help="List every difference, with the diff of each that has a cause."
)
@click.option(
    "--ignore", metavar="PATH", multiple=True, help="Leave out this path; * stands for one key. May be repeated."
)
@click.option("--path", metavar="PATH", help="Keep only the differences that can have reached this path.")
def compare(env: Environment, a: str, b: str, everything: bool, ignore: tuple[str, ...], path: str | None) -> int:
    """Name the step where two runs or branches part, and why.

    A and B are each RUN or RUN@REV. Their steps are aligned even where one has extra steps, and generated ids are no
    difference. It leads with the first difference in what was done, as against how it was worded. The others are
    sorted into those that follow from it and those that are independent. Exits with 1 if the runs differ.
    """
    comparison = comparing.compare(env.snapshot(a), env.snapshot(b), ignore=ignore, path=path)
    if env.json:
        env.print_json(comparison)
    else:
        env.print("\n".join(_comparison_lines(comparison, a, b, everything)))
    return int(bool(comparison.differences) or not comparison.same_state)


def _comparison_lines(found: Comparison, a: str, b: str, everything: bool) -> Iterator[str]:
    states = "the same state" if found.same_state else "different states"
    if lead := found.decisive or found.first:
        yield dim(f"a is {line(a)}, b is {line(b)}")
        if not found.decisive:
            yield f"{colour('✓', 'green')} The runs did the same. They differ only in wording."
        yield f"{'First' if lead is found.first else 'Decisive'} difference: {_named(lead)} {dim(_where(lead))}"
        yield f"Cause: {colour(cause_name(lead.cause), 'red')}. {line(lead.detail)}"
        yield from _evidence(lead, "  ")
        if lead.paths and lead.cause not in ("input", "edit"):
            yield f"{dim('Changed:')} {path_list(lead.paths)}"
        if lead.follows and lead.cause != "model_answer":
            yield f"{dim('It follows from:')} {', '.join(_named(found.differences[n]) for n in lead.follows)}"
        for title, group in _groups(found.differences, lead).items():
            yield f"\n{bold(title)} ({len(group):,})"
            yield from _later_lines(group, everything)
        yield f"\n{len(found.differences):,} of {count(found.steps, 'step')} differ; the runs end in {states}."
    else:
        tick = colour("✓ ", "green") if found.same_state else ""
        yield f"{tick}No step differs: {count(found.steps, 'step')}, ending in {states}."
    notes = found.notes if everything else found.notes[:MOST_ROWS]
    yield from (f"{dim('Note:')} {line(note)}" for note in notes)
    yield from left_out(len(found.notes) - len(notes), "--all")


def _groups(differences: Sequence[Difference], lead: Difference) -> dict[str, list[Difference]]:
    """Each other difference goes with the leading one if it stems from that, else with its own earliest origin."""
    groups: dict[str, list[Difference]] = {title: [] for title in _GROUPS.values()}
    start = next(index for index, found in enumerate(differences) if found is lead)
    # A step that only passed a difference on is no origin, so its followers name the origins that it had.
    origins = {start, *(lead.follows if lead.cause == "upstream" else ())}
    stems: list[str] = []
    for index, found in enumerate(differences):
        if index == start or (index > start and any(n in origins or stems[n] == "follows" for n in found.follows)):
            stems.append("follows")
        elif found.relation == "unknown" or any(stems[n] == "unknown" for n in found.follows):
            stems.append("unknown")
        else:
            stems.append("independent")
        if index != start:
            is_wording = found.wording_only and not lead.wording_only and (found.paths or stems[-1] != "follows")
            groups[_GROUPS["wording" if is_wording else stems[-1]]].append(found)
    return {title: group for title, group in groups.items() if group}


def _later_lines(differences: Sequence[Difference], everything: bool) -> Iterator[str]:
    shown = differences if everything else differences[:MOST_ROWS]
    rows = table([_named(found), dim(_place(found)), _why(found)] for found in shown)
    for found, row in zip(shown, rows, strict=True):
        yield f"  {row}"
        yield from _evidence(found, "      ") if everything else ()
    yield from left_out(len(differences) - len(shown), "--all")


def _named(found: Difference) -> str:
    step = found.a or found.b
    assert step
    return step_title(step, found.label)


def _why(found: Difference) -> str:
    return line(found.detail) if found.cause == "upstream" else f"{cause_name(found.cause)}: {line(found.detail)}"


def _evidence(found: Difference, margin: str) -> Iterator[str]:
    return (indent(row, margin) for row in (unified_lines(found.diff) if found.diff else ()))


def _where(found: Difference) -> str:
    sides = {"a": found.a, "b": found.b}
    return "(" + ", ".join(f"{side}: v{ref.number} {ref.snapshot[:8]}" for side, ref in sides.items() if ref) + ")"


def _place(found: Difference) -> str:
    return " ".join(ref.snapshot[:8] if ref else "-" * 8 for ref in (found.a, found.b))
