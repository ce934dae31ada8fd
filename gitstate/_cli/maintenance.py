"""`gitstate verify`, `gc` and `du`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import click

from gitstate._cli.command import RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.terminal import colour, count, line, size, table
from gitstate._errors import GitStateError
from gitstate._storage.sizes import folder_bytes
from gitstate._store.interface import folder_of

_MOST_LINES = 20

_Result = dict[str, Any]


@command("gitstate verify", "gitstate verify trip --repair")
@click.argument("run", type=RUN, required=False)
@click.option("--repair", is_flag=True, help="Mend what can be mended. Damaged files are set aside, not deleted.")
def verify(env: Environment, run: str | None, repair: bool) -> int:
    """Check the files, format and history of one run, or of all.

    Exits 1 if a problem remains.
    """

    def check(name: str) -> _Result:
        found = env.store.verify(name, repair=repair)
        return {"ok": found.ok, **asdict(found)}

    def describe(result: _Result) -> Iterator[str]:
        problems = result["problems"]
        yield colour(count(len(problems), "problem"), "red") if problems else colour("ok", "green")
        yield from _some([f"repaired: {repair}" for repair in result["repairs"]])
        yield from _some(problems)

    results = _for_each(env, run, check, describe)
    if any(result.get("problems") for result in results) and not env.json:
        advice = "Restore the rest from a copy." if repair else "Add --repair to mend what can be mended."
        env.note(advice)
    return 0 if all(result["ok"] for result in results) else 1


@command("gitstate gc", "gitstate gc trip")
@click.argument("run", type=RUN, required=False)
def gc(env: Environment, run: str | None) -> int:
    """Repack one run, or all, and drop what no branch reaches.

    Every snapshot on every branch is kept. Packing is automatic, so this is never required.
    """

    def collect(name: str) -> _Result:
        opened = env.store.open(name)
        return {"ok": True, "freed": opened.gc(), "total": folder_bytes(str(opened.path))}

    results = _for_each(
        env, run, collect, lambda done: iter([f"freed {size(done['freed'])}, now {size(done['total'])}"])
    )
    return 0 if all(result["ok"] for result in results) else 1


@command("gitstate du", "gitstate du trip --depth 3")
@click.argument("run", type=RUN, required=False)
@click.option("--depth", type=click.IntRange(0, 100), default=2, help="List paths of up to this many keys.")
def du(env: Environment, run: str | None, depth: int) -> None:
    """Show the disk that each run takes, or one run's by state path and by file.

    Sizes are after compression, and cover the whole history.
    """
    if run is None:
        totals = {name: folder_bytes(str(folder_of(env.store, name))) for name in env.store.list()}
        rows = sorted(totals.items(), key=lambda row: -row[1])
        if env.json:
            env.print_json([{"name": name, "total": total} for name, total in rows])
        else:
            _print_sizes(env, "RUN", [*rows, ("(total)", sum(totals.values()))])
        return
    usage = env.store.open(run).du(depth=depth)
    if env.json:
        env.print_json({"name": run, **asdict(usage)})
        return
    rest = max(0, usage.total - usage.state - usage.calls - usage.steps - usage.files)
    paths = [(f"  {path}", usage.paths[path]) for path in sorted(usage.paths, key=_largest_first(usage.paths))]
    if usage.files:
        heaviest = sorted(list(usage.file_paths)[:_MOST_LINES], key=_largest_first(usage.file_paths))
        paths += [("files", usage.files), *((f"  {path}", usage.file_paths[path]) for path in heaviest)]
    parts = [("calls", usage.calls), ("steps", usage.steps), ("indexes and other files", rest)]
    _print_sizes(env, "PART", [("state", usage.state), *paths, *parts, ("total", usage.total)])


def _for_each(
    env: Environment, run: str | None, work: Callable[[str], _Result], describe: Callable[[_Result], Iterator[str]]
) -> list[_Result]:
    """Among all runs, one that fails is reported and the rest go on."""
    names = env.store.list() if run is None else [run]
    results = []
    for name in names:
        try:
            result = {"name": name, **work(name)}
            text = "\n".join(describe(result))
        except GitStateError as error:
            if run is not None:
                raise
            result = {"name": name, "ok": False, "error": {"code": error.code, "message": error.message}}
            text = f"{colour('failed', 'red')}\n  {line(str(error))}"
        results.append(result)
        if not env.json:
            env.print(f"{line(name)}: {text}")
    if env.json:
        env.print_json(results)
    elif not names:
        env.note(f"There are no runs in {line(str(env.store.path))}.")
    return results


def _some(sentences: list[str]) -> Iterator[str]:
    yield from (f"  {line(sentence)}" for sentence in sentences[:_MOST_LINES])
    if len(sentences) > _MOST_LINES:
        yield f"  and {len(sentences) - _MOST_LINES:,} more, which --json lists"


def _largest_first(sizes: dict[str, int]) -> Callable[[str], list[tuple[int, str]]]:
    """A sort key that also keeps each path right below its parent."""

    def key(path: str) -> list[tuple[int, str]]:
        keys = path.split("/")
        return [(-sizes.get("/".join(keys[:end]), 0), keys[end - 1]) for end in range(1, len(keys) + 1)]

    return key


def _print_sizes(env: Environment, heading: str, rows: list[tuple[str, int]]) -> None:
    for row in table([(f"{size(total):>9}", line(label, 100)) for label, total in rows], ("     SIZE", heading)):
        env.print(row)
