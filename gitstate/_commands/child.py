"""The command's process: it keeps its terminal and its signals, and is never left running without its recorder."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from gitstate._commands.streams import Input, Output
from gitstate._errors import InvalidArgument

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_SECONDS_TO_STOP = 3.0
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126

# Its input ends with no line only if gitstate was killed. The command could then reach neither model nor terminal.
_WATCHDOG = """ulimit -c 0
read -r line || { kill -TERM "$1" 2>/dev/null && echo "$2" >&2; }"""
_ORPHANED = "gitstate was killed, so its command is being stopped. The steps that were recorded are kept."


class CommandNotStarted(InvalidArgument):
    """Its `exit_code` is the one that a shell would give."""


class Ended(NamedTuple):
    exit_code: int
    """As a shell gives it: 128 plus the number of a signal that ended the command."""
    signal: str | None
    stdout: str
    stderr: str
    """The tails. Only a quiet command's stderr is read."""
    stdin: bytes | None
    """What it was given. None for a terminal, and for more than can be kept."""
    interrupted: bool
    """Whether gitstate itself was asked to stop meanwhile."""


def check_command(command: Sequence[str], environ: Mapping[str, str]) -> None:
    """Fail before a run or a branch is made for a command that cannot start."""
    program = command[0]
    if shutil.which(program, path=environ.get("PATH")):
        return
    if "/" in program and os.path.exists(program):
        hint = "Make it executable, or name its interpreter first."
        raise CommandNotStarted(f"The command {program!r} cannot be executed.", hint, exit_code=_NOT_EXECUTABLE)
    hint = "Check its spelling and PATH."
    if os.path.isfile(program):
        hint = "Name its interpreter first, as in `-- python agent.py`."
    elif " " in program or "=" in program:
        hint = "The words after -- are not read by a shell. For that, write `-- sh -c 'COMMAND'`."
    raise CommandNotStarted(f"The command {program!r} was not found.", hint, exit_code=_NOT_FOUND)


class Child:
    """One process, in gitstate's own process group, so that the terminal treats it as the foreground job.

    `stdin` is fed to it; with None it gets gitstate's. A `quiet` one prints nothing.
    """

    def __init__(
        self, command: Sequence[str], environ: Mapping[str, str], folder: str | None, stdin: bytes | None, quiet: bool
    ) -> None:
        self._command, self._environ, self._folder, self._stdin, self._quiet = command, environ, folder, stdin, quiet
        self._closing = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Lock()
        self.interrupted = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as closing:
            self._input = closing.enter_context(Input(self._stdin))
            self._output = closing.enter_context(Output(None if self._quiet else 1))
            self._errors = closing.enter_context(Output(None)) if self._quiet else None
            closing.callback(self._end_processes)
            if threading.current_thread() is threading.main_thread():
                handlers = {**dict.fromkeys(_FORWARDED, self._forward), signal.SIGWINCH: self._resize}
                for number, handler in handlers.items():
                    if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                        closing.callback(signal.signal, number, before)
                        signal.signal(number, handler)
            self._start()
            self._closing = closing.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    def wait(self) -> Ended:
        assert self._process
        status = self._process.wait()
        self._dismiss_watchdog()
        with self._stopping:  # `stop` may still be ending what the command started
            pass
        name = None if status >= 0 else next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
        return Ended(
            status if status >= 0 else 128 - status,
            name,
            self._output.finish(),
            self._errors.finish() if self._errors else "",
            self._input.finish(),
            self.interrupted,
        )

    def stop(self) -> None:
        """End the command and what it started, from any thread."""
        with self._stopping:
            if not (process := self._process) or process.returncode is not None:
                return
            family = [process.pid, *_descendants(process.pid)]
            _signal_all(family, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
            if process.returncode is None:
                _signal_all([process.pid, *_descendants(process.pid)], signal.SIGKILL)

    def _start(self) -> None:
        try:
            self._process = subprocess.Popen(
                self._command,
                env=self._environ,
                cwd=self._folder,
                stdin=self._input.descriptor,
                stdout=self._output.descriptor,
                stderr=self._errors.descriptor if self._errors else None,
                close_fds=False,  # a shell's <(...) is an inherited descriptor; gitstate's own close on exec
            )
        except OSError as error:
            raise CommandNotStarted(
                f"The command {self._command[0]!r} could not be started: {error.strerror}.",
                "If it is a script, check its #! line, or name its interpreter first.",
                exit_code=_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE,
            ) from None
        self._start_watchdog()
        for stream in (self._input, self._output, self._errors):
            if stream:
                stream.start()
        if self.interrupted:
            self._process.terminate()

    def _start_watchdog(self) -> None:
        assert self._process
        arguments = ["/bin/sh", "-c", _WATCHDOG, "gitstate-watchdog", str(self._process.pid), _ORPHANED]
        self._watchdog = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={})

    def _dismiss_watchdog(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.kill()
            watchdog.communicate()

    def _forward(self, number: int, frame: object) -> None:
        """A signal to the whole group, such as Ctrl-C, has reached the command already, and has ended the watchdog."""
        self.interrupted |= number not in (signal.SIGUSR1, signal.SIGUSR2)
        if not (self._process and (watchdog := self._watchdog)):
            return
        try:
            watchdog.wait(0.2)
        except subprocess.TimeoutExpired:
            self._process.send_signal(number)
        else:
            self._dismiss_watchdog()
            self._start_watchdog()

    def _resize(self, number: int, frame: object) -> None:
        if self._output.resize() and self._process:
            self._process.send_signal(number)

    def _end_processes(self) -> None:
        self.stop()
        self._dismiss_watchdog()
        if self._process:
            self._process.wait()


def _descendants(pid: int) -> list[int]:
    """Read from /proc where there is one, else from ps."""
    children: dict[int, list[int]] = {}
    with contextlib.suppress(OSError, ValueError):
        if not os.path.isdir(f"/proc/{pid}/task"):
            listed = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, text=True).stdout
            for child, parent in map(str.split, listed.splitlines()):
                children.setdefault(int(parent), []).append(int(child))
    found = [pid]
    for member in found:
        found += children.get(member, ())
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{member}/task"):
                with contextlib.suppress(OSError), open(f"/proc/{member}/task/{thread}/children") as file:
                    found += map(int, file.read().split())
    return found[1:]


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
