"""A worker process: it does one operation at a time for the daemon, and ends when its input does."""

from __future__ import annotations

import contextlib
import gc
import marshal
import signal
import struct
import sys
import traceback
import weakref
from typing import Any
from urllib.parse import unquote

from gitstate._client.wire import error_document
from gitstate._errors import GitStateError, RunNotFound
from gitstate._storage import cache
from gitstate._store.interface import pack_oldest
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate_daemon import operations

LENGTH = struct.Struct("!Q")
_CACHE_BYTES = 10 << 20
"""Less than a lone process keeps, since every worker has a cache of its own."""

_uuids = weakref.WeakKeyDictionary[Run, str]()


def unexpected(error: BaseException) -> GitStateError:
    """Log where a bug struck. Its message is left out, since that may quote a state."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    sys.stderr.write(f"Unexpected {type(error).__name__}:\n{frames}")
    return GitStateError(f"The daemon met an unexpected {type(error).__name__}.", "Its log says where. Report it.")


class _Store(Store):
    """Refuses a run that has taken the name of the one that the caller opened."""

    expected = ("", "")

    def open(self, name: str) -> Run:
        run, (wanted, uuid) = self._handle(name), self.expected
        if run not in _uuids:  # Once is enough: a later commit in a newer format is refused when it is read.
            run = super().open(name)
            _uuids[run] = run.uuid
        if uuid and name == wanted and _uuids[run] != uuid:
            hint = "Another run has its name now. Open that one if you mean it."
            raise RunNotFound(f"The run {name!r} that was opened has been removed.", hint, run=name)
        return run


def _answer(store: _Store, operation: str, arguments: tuple[Any, ...], uuid: str) -> bytes:
    store.expected = arguments[0], unquote(uuid)
    try:
        return marshal.dumps((getattr(operations, operation)(store, *arguments), None))
    except GitStateError as error:
        return marshal.dumps((None, error_document(error)))
    except Exception as error:
        return marshal.dumps((None, error_document(unexpected(error))))


def main(path: str) -> None:
    # A signal to every process of the service must leave the daemon time to finish the requests under way.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    cache.objects = cache.ObjectCache(_CACHE_BYTES)
    gc.freeze()  # The modules stay for good, so no collection need look at them.
    requests = sys.stdin.buffer
    with _Store(path) as store, contextlib.suppress(BrokenPipeError, EOFError), open(1, "wb") as answers:
        while len(header := requests.read(LENGTH.size)) == LENGTH.size:
            answer = _answer(store, *marshal.loads(requests.read(LENGTH.unpack(header)[0])))
            answers.write(LENGTH.pack(len(answer)))
            answers.write(answer)
            answers.flush()
            del answer
            pack_oldest(store)  # after an answer has been sent, and not inside the next write


if __name__ == "__main__":
    main(sys.argv[1])
