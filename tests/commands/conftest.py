"""Executions of the run "r", each with a client in this process in place of a command. Keywords are `Options`."""

import pytest

from gitstate._commands.executions import open_fork, open_recording, open_replay
from gitstate._commands.options import Options
from support.commands import clean_environment, client_of


@pytest.fixture
def options(model):
    return lambda **given: Options(environ=clean_environment(model), **given)


@pytest.fixture
def recording(store, options):
    return lambda name="r", command=(), **given: client_of(open_recording(store, name, command, options(**given)))


@pytest.fixture
def replaying(store, options):
    def replay(branch="main", command=(), **given):
        return client_of(open_replay(store, store.open("r"), branch, command, options(**given)))

    return replay


@pytest.fixture
def forking(store, options):
    return lambda at, branch="b", **given: client_of(
        open_fork(store, store.open("r"), at, branch, (), options(**given))
    )
