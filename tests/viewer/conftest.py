from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import gitstate
from support.browser import CHROMIUM, Viewer, chromium
from support.cli import cli

expect.set_options(timeout=20_000)


# Not for the session: Playwright keeps an event loop running in this thread, which would break other tests' own.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no chromium is on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One store for a module's tests, each of which gives its runs names of their own."""
    with gitstate.Store(tmp_path_factory.mktemp("viewer") / "runs") as store:
        yield store


@pytest.fixture(scope="module")
def viewer(runs):
    with Viewer(runs) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1280, "height": 900}, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(tab):
    """A page that must end with no script error, no breach of its policy, and no request to anywhere else."""
    tab.set_viewport_size({"width": 1280, "height": 900})
    faults = tab.faults = []  # a test that provokes one clears it
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda line: "Failed to load resource" in line.text or faults.append(line.text),
        "request": lambda sent: sent.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture
def show_report(page, runs, tmp_path):
    reports = {}

    def show(run, *options, **place):
        file = tmp_path / f"report-{reports.setdefault(run, len(reports))}.html"
        if not file.exists():
            cli(runs, "report", "-o", file, *options, "--", run)
        page.goto(f"{file.as_uri()}#{urlencode(place)}")

    return show


@pytest.fixture
def show_live(page, viewer):
    return lambda run, **place: page.goto(viewer.at(run=run, **place))


@pytest.fixture(params=["live", "report"])
def show(request):
    """Opens a run in the live viewer, and again as a report."""
    return request.getfixturevalue(f"show_{request.param}")
