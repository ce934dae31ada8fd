import resource
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gitstate
from support.git import assert_fsck_clean
from support.model import mock_model

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def store(tmp_path):
    """A store whose runs must all pass strict fsck when the test ends."""
    with gitstate.Store(tmp_path / "runs") as store:
        yield store
    for repository in store.path.glob("*.git"):
        assert_fsck_clean(repository)


@pytest.fixture
def model():
    """A mock model server that `ctx.llm` uses, in this process and its children."""
    with mock_model() as model:
        yield model


@pytest.fixture
def capped_memory():
    """For fuzzing: a reader that asks for 256 MB more than the process has gets MemoryError. Linux only."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 256 * 2**20, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)
