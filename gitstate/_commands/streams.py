"""A command's standard streams, passed on as they come and kept for its record."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import stat
import subprocess
import sys
import termios
import threading
from typing import Self

KEPT_OF_OUTPUT = 8 * 1024
LARGEST_INPUT = 16 * 1024 * 1024

_READ = 65_536
_DRAINED = 4 * 1024 * 1024  # more than any pipe holds
_SECONDS_FOR_INPUT = 0.5


class _Pump:
    """A thread that moves bytes between two descriptors, and can be stopped while it waits for either."""

    def __init__(self) -> None:
        self.descriptor: int | None = None
        """The command's end."""
        self._woken, self._wake = os.pipe()
        self._open = {self._woken, self._wake}
        self._thread = threading.Thread(target=self._move, name="gitstate-stream", daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        for descriptor in list(self._open):
            self._close(descriptor)

    def start(self) -> None:
        if self.descriptor is not None:
            self._close(self.descriptor)
            self._thread.start()

    def _move(self) -> None:
        raise NotImplementedError

    def _stop(self) -> None:
        self._close(self._wake)
        if self._thread.is_alive():
            self._thread.join()

    def _close(self, descriptor: int) -> None:
        if descriptor in self._open:
            self._open.remove(descriptor)
            os.close(descriptor)

    def _await(self, descriptor: int, event: int) -> bool:
        """False if the pump was told to stop."""
        waiting = select.poll()
        waiting.register(descriptor, event)
        waiting.register(self._woken, select.POLLIN)
        return all(ready != self._woken for ready, _ in waiting.poll())


class Output(_Pump):
    """Copies to `target`, if there is one. Where that is a terminal, the command writes to a terminal too."""

    def __init__(self, target: int | None) -> None:
        super().__init__()
        self._target, self._tail = target, b""
        self._is_terminal = target is not None and os.isatty(target)
        self._source, self.descriptor = os.openpty() if self._is_terminal else os.pipe()
        self._open |= {self._source, self.descriptor}
        if self._is_terminal:
            modes = termios.tcgetattr(self.descriptor)
            modes[1] &= ~termios.OPOST  # the real terminal translates line ends
            termios.tcsetattr(self.descriptor, termios.TCSANOW, modes)
            self.resize()

    def resize(self) -> bool:
        if self._is_terminal and self._target is not None and self._source in self._open:
            with contextlib.suppress(OSError, termios.error):
                termios.tcsetwinsize(self._source, termios.tcgetwinsize(self._target))
        return self._is_terminal

    def finish(self) -> str:
        """The tail, once the command has ended."""
        self._stop()
        return tail_of(self._tail)

    def _move(self) -> None:
        while self._await(self._source, select.POLLIN):
            if not self._copy():
                return
        for _ in range(_DRAINED // 4096):
            if not is_readable(self._source, 0):
                break
            if not self._copy():
                return
        if self._target is not None:  # a process that the command left running still writes here
            relay = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"]
            subprocess.run(relay, stdin=self._source, stdout=self._target, stderr=subprocess.DEVNULL)

    def _copy(self) -> bool:
        with contextlib.suppress(OSError):  # a terminal's end reads as an error
            if data := os.read(self._source, _READ):
                self._tail = (self._tail + data)[-KEPT_OF_OUTPUT - 1 :]
                while data and self._target is not None:
                    try:
                        data = data[os.write(self._target, data) :]
                    except BlockingIOError:
                        select.select([], [self._target], [])
                return True
        self._close(self._source)  # so that `| head` ends the command, as it would alone
        return False


class Input(_Pump):
    """Feeds `given`; or, with None, passes on gitstate's own input. A terminal or a file is handed over as it is."""

    def __init__(self, given: bytes | None) -> None:
        super().__init__()
        self._given, self._read = given, bytearray()
        self._kind = "given" if given is not None else _kind_of_input()
        self._start = os.lseek(0, 0, os.SEEK_CUR) if self._kind == "file" else 0
        if self._kind in ("given", "pipe"):
            self.descriptor, self._sink = os.pipe()
            self._open |= {self.descriptor, self._sink}
            os.set_blocking(self._sink, False)

    def finish(self) -> bytes | None:
        self._stop()
        read = bytes(self._read) if self._given is None else self._given
        if self._kind == "file":
            with contextlib.suppress(OSError):
                read = os.pread(0, min(os.lseek(0, 0, os.SEEK_CUR) - self._start, LARGEST_INPUT + 1), self._start)
        return None if self._kind == "terminal" or len(read) > LARGEST_INPUT else read

    def _move(self) -> None:
        with contextlib.suppress(OSError):
            if self._given is not None:
                self._write(self._given)
            elif not self._lend():
                while self._await(0, select.POLLIN) and (data := self._take(_READ)):
                    self._write(data)
        self._close(self._sink)

    def _lend(self) -> bool:
        """Take from the pipe only what the command has read, or `ls | while read` would end after one command.

        False where that cannot be done: it needs Linux's tee(2), which copies from a pipe and leaves it as it is.
        """
        if sys.platform != "linux":
            return False
        try:
            import ctypes

            tee, most = ctypes.CDLL(None, use_errno=True).tee, ctypes.c_size_t(_READ)
            fcntl.fcntl(self._sink, fcntl.F_SETPIPE_SZ, 1)  # one page, so that it has room only when all is read
        except (ImportError, AttributeError, OSError):
            return False
        while self._await(0, select.POLLIN):
            if (lent := tee(0, self._sink, most, os.SPLICE_F_NONBLOCK)) <= 0:
                return lent == 0 or ctypes.get_errno() == errno.EPIPE
            # The writing end of a pipe polls as readable once its reader has gone.
            wants_more = self._await(self._sink, select.POLLOUT) and not is_readable(self._sink, 0)
            taken = lent if wants_more else lent - _waiting_in(self._sink)
            if taken and is_readable(0, 0):
                self._take(taken)
            if not wants_more:
                break
        return True

    def _take(self, size: int) -> bytes:
        data = os.read(0, size)
        self._read += data[: max(0, LARGEST_INPUT + 1 - len(self._read))]
        return data

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and self._await(self._sink, select.POLLOUT):
            with contextlib.suppress(BlockingIOError):
                rest = rest[os.write(self._sink, rest[:_READ]) :]


def tail_of(output: bytes) -> str:
    """A line that was cut is left out, since it may hold half a secret."""
    tail = output[-KEPT_OF_OUTPUT:]
    if len(output) > KEPT_OF_OUTPUT:
        tail = tail.partition(b"\n")[2] or tail[256:]
    return tail.decode(errors="replace")


def _kind_of_input() -> str:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return "none"
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        return "pipe"
    return "file" if stat.S_ISREG(mode) else "terminal" if os.isatty(0) else "none"


def has_input() -> bool:
    """Whether gitstate was given a file or a pipe that holds something. Nothing is read from it."""
    kind = _kind_of_input()
    if kind == "file":
        return os.fstat(0).st_size > os.lseek(0, 0, os.SEEK_CUR)
    return kind == "pipe" and is_readable(0, _SECONDS_FOR_INPUT) and _waiting_in(0) > 0


def whole_input() -> bytes:
    """All that gitstate was given in a file or a pipe, for a command that will run several times."""
    return b"".join(iter(lambda: os.read(0, _READ), b"")) if has_input() else b""


def _waiting_in(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def is_readable(descriptor: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))
