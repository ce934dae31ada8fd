import pytest

import gitstate
from gitstate._storage import failpoints
from support.crashes import RULES, shrink_limits


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "disk" / "store"


@pytest.fixture
def store(store_path):
    with gitstate.Store(store_path) as store:
        yield store


@pytest.fixture
def run(store):
    return store.create("r", {"log": []}, rules=RULES)


@pytest.fixture
def small_limits(monkeypatch):
    shrink_limits(monkeypatch)


@pytest.fixture
def on_point(monkeypatch):
    """`on_point(point, action)` runs the action once, when a writer next gets there."""

    def arm(point, action):
        def hook(reached):
            if reached == point:
                monkeypatch.setattr(failpoints, "hook", None)
                action()

        monkeypatch.setattr(failpoints, "hook", hook)

    return arm
