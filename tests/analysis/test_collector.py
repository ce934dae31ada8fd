"""A comparison leaves Python's cycle collector as it found it."""

import gc
import os

import pytest

import gitstate
from gitstate._analysis.collector import collector_paused


@pytest.mark.parametrize("is_enabled", [True, False])
def test_it_is_left_as_it_was_even_after_an_error(store, is_enabled):
    run = store.create("r", {"n": 1})
    (gc.enable if is_enabled else gc.disable)()
    try:
        gitstate.compare(run, run)
        with pytest.raises(gitstate.PathNotFound):
            gitstate.compare(run, run, path="absent")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_is_forked_meanwhile_collects():
    with collector_paused():
        if (child := os.fork()) == 0:
            os._exit(gc.isenabled())
        assert not gc.isenabled()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
