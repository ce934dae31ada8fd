"""A child of os.fork must not wait for a lock that a thread of its parent held."""

import signal
import threading

from gitstate._store.interface import call_log_of
from support.crashes import Child


def test_a_child_reads_calls_while_its_parents_threads_were_inside(store):
    run = store.create("r")
    run.commit("main", "step", set={"a": 1}, calls=[{"name": "tool", "response": "answer"}])
    inside, leave = threading.Event(), threading.Event()

    def stay_inside():
        with store._lock, call_log_of(run)._lock:
            inside.set()
            leave.wait(60)

    def work(report):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        report(store.open("r").head().calls()[0].response)

    (thread := threading.Thread(target=stay_inside)).start()
    try:
        assert inside.wait(60)
        assert Child(work).wait() == [("answer",)]
    finally:
        leave.set()
        thread.join()
