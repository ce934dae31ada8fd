"""A command that is run many times over stops when it is told to."""

import signal

from gitstate._commands.executions import Execution
from support.cli import cli


def test_a_signal_while_one_runs_ending_is_written_stops_the_series(store, monkeypatch):
    finish = Execution.finish

    def signalled(execution, ended):
        signal.raise_signal(signal.SIGTERM)
        return finish(execution, ended)

    monkeypatch.setattr(Execution, "finish", signalled)
    cli(store, "drift", "-n", "3", "--", "true", status=130)
    assert [run.status for run in store.find()] == ["done"]


def test_too_many_runs_are_refused_before_the_first(store):
    assert "1000" in cli(store, "drift", "-n", "5000", "--", "true", status=2).err
    assert store.list() == []
