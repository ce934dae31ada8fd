"""The viewer in a real Chromium: opening a long run against a short one, a 5 MB value, and a list of 10,000 runs.

A run is open once its graph and its newest step, with that step's model call, are on the page. Each opening has a
new `gitstate ui` process, so nothing of the run is cached. A freeze is the page's longest task, as the browser
reports it; it reports none under 50 ms. A report is written by the command, in a new process.
"""

from __future__ import annotations

import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from playwright.sync_api import Page

import gitstate
from benchmarks import last_release, many_runs
from benchmarks.report import Row, print_table
from gitstate_daemon.viewer.report import make_report

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "tests"))
from support.browser import CHROMIUM, Viewer, chromium

SHORT, LONG, OPENINGS = 100, 10_000, 5
WATCH_TASKS = """
    window.longestTask = 0;
    new PerformanceObserver((tasks) => {
        longestTask = Math.max(longestTask, ...tasks.getEntries().map((task) => task.duration));
    }).observe({ type: "longtask" });
"""


def converse(run: gitstate.Run, steps: int) -> None:
    head = run.head()
    for turn in range(head.number, steps):
        question, answer = f"What comes after {turn}?", f"After {turn} comes {turn + 1}. " * 4
        call = {"request": {"messages": [{"role": "user", "content": question}]}, "response": answer}
        head = run.commit(head, "turn", set={"turn": turn}, append={"messages": answer}, calls=[call])


def opening(page: Page, store: gitstate.Store, run: str) -> float:
    with Viewer(store) as viewer:
        page.goto(viewer.at(run="empty"))
        page.wait_for_selector(".step-heading")
        page.goto("about:blank")
        page.goto(viewer.at(run=run, tab="calls"))
        shown = "document.querySelector('.row') && document.querySelector('.answer') && performance.now()"
        return float(page.wait_for_function(f"() => {shown}").json_value())


def freeze(page: Page, address: str) -> float:
    """Over the changes to a 5 MB text and a 5 MB list, the state that holds them, and more of each."""
    page.goto("about:blank")
    page.goto(address)
    page.wait_for_selector(".diff-line")
    page.keyboard.press("2")
    for key in ("text", "records"):
        page.locator(".tree > .node", has_text=key).locator(".more").last.click()
    page.wait_for_timeout(500)
    return float(page.evaluate("longestTask"))


def reporting(store: gitstate.Store, run: str, env: dict[str, str] | None = None) -> float:
    command = [sys.executable, "-m", "gitstate", "--store", str(store.path), "report", run, "-o", "report.html"]
    began = time.perf_counter()
    subprocess.run(command, cwd=store.path.parent, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def listing(page: Page, folder: pathlib.Path, count: int) -> tuple[float, float]:
    """The milliseconds to open the list of an indexed store from a new `gitstate ui`, and then to filter it."""
    many_runs.build(folder, count)
    with gitstate.Store(folder / "runs") as store:
        store.find(ready=True)
        with Viewer(store) as viewer:
            page.goto("about:blank")
            page.goto(viewer.at(order="cost"))
            opened = page.wait_for_function("() => document.querySelector('a.run') && performance.now()").json_value()
            began = page.evaluate("performance.now()")
            page.get_by_label("Status").select_option("failed")
            shown = "() => !document.querySelector('a.run .done') && performance.now()"
            return opened, page.wait_for_function(shown).json_value() - began


def rows(page: Page, store: gitstate.Store) -> Iterator[Row]:
    store.create("empty", {})
    short, long = (store.create(name, {"goal": "Count", "messages": []}) for name in ("short", "long"))
    converse(short, SHORT)
    converse(long, LONG // 10)
    tenth = len(make_report(long))
    converse(long, LONG)
    store.close()
    pairs = [(opening(page, store, "long"), opening(page, store, "short")) for _ in range(OPENINGS)]
    medians = map(statistics.median, zip(*pairs, strict=True))
    yield Row(f"open a run of {LONG:,} steps; peer: {SHORT} steps", *medians, "ms", at_most=1.5)

    release = last_release.environment(store.path.parent / "release")
    seconds = reporting(store, "long", release), reporting(store, "long")
    yield Row(
        f"write the report of {LONG:,} steps; peer: the last release", *seconds[::-1], "s", at_least=3, speedup=True
    )
    whole = (store.path.parent / "report.html").stat().st_size
    yield Row(f"its size; peer: at {LONG // 10:,} steps", whole / 1e6, tenth / 1e6, "MB", at_most=11)

    text = "".join(f"Line {n:06} of a very long text, which a tool returned.\n" for n in range(93_000))
    records = [{"id": n, "note": f"record {n:06} of a very long list"} for n in range(90_000)]
    large = store.create("large", {"text": text})
    large.commit("main", "edit", set={"text": text.replace("Line 050000", "Row 050000"), "records": records})
    report = store.path / "large.html"
    report.write_bytes(make_report(large))
    with Viewer(store) as viewer:
        for where, address in (("live", viewer.at(run="large")), ("in a report", report.as_uri())):
            yield Row(f"longest freeze with 5 MB values, {where}", freeze(page, address), unit="ms", at_most=250)

    opened, filtered = listing(page, store.path.parent / "many", many_runs.RUNS)
    listed = many_runs.command(store.path.parent / "many", "ls")[0] * 1e3
    yield Row(f"open the list of {many_runs.RUNS:,} runs by cost; peer: `ls`", opened, listed, "ms", at_most=2)
    yield Row("filter that list by status; peer: `ls`", filtered, listed, "ms", at_most=1)


def main() -> int:
    if CHROMIUM is None:
        print("The viewer's benchmark needs chromium on PATH.", file=sys.stderr)
        return 1
    with tempfile.TemporaryDirectory() as folder, gitstate.Store(f"{folder}/runs") as store, chromium() as browser:
        page = browser.new_page()
        page.add_init_script(WATCH_TASKS)
        return int(not print_table("The viewer", rows(page, store)))


if __name__ == "__main__":
    sys.exit(main())
