import itertools

import pytest

import gitstate
from support.daemon import Daemon

_numbers = itertools.count()


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One daemon for all the tests that do not stop it. It must end cleanly, having logged nothing."""
    with Daemon(tmp_path_factory.mktemp("served"), "--port", 0) as daemon:
        yield daemon
        assert (daemon.stop(), daemon.log) == (0, "")


@pytest.fixture(scope="session")
def connected(daemon):
    return daemon.connect()


@pytest.fixture(scope="session")
def http(daemon):
    return daemon.http()


@pytest.fixture
def direct(daemon):
    """The daemon's store, embedded."""
    with gitstate.Store(daemon.store) as store:
        yield store


@pytest.fixture(params=["direct", "connected"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    return f"run{next(_numbers)}"
