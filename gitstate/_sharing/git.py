"""Running the git program: with the user's ways to reach a remote, and none of their ways to change a repository."""

from __future__ import annotations

import errno
import os
import re
import resource
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from typing import IO, NamedTuple, TypeAlias

from gitstate._errors import TransferFailed
from gitstate._format.commits import printable
from gitstate._storage import disk
from gitstate._values.redaction import scrub

Progress: TypeAlias = Callable[[str], object]

_POINTS_AT_A_REPOSITORY = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|NAMESPACE"
    r"|QUARANTINE_PATH|SHALLOW_FILE|GRAFT_FILE|REPLACE_REF_BASE|PREFIX|CONFIG|TEMPLATE_DIR|DEFAULT_\w+)"
)
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "fetch.writeCommitGraph": "false",
    "fetch.unpackLimit": "1",
    # Packs are checked afterwards, in the same way whether they came from a remote or from a bundle.
    "fetch.fsckObjects": "false",
    "fetch.bundleURI": "",
    "transfer.bundleURI": "false",
    "pack.writeReverseIndex": "false",
    "color.ui": "false",
}
_PROGRESS = re.compile(r"(?:remote: )?((?:[A-Z][a-z]+ (?:objects|deltas|connectivity): |Total \d|Delta compression).*)")
_LABEL = re.compile(r"\A(?:remote: *)?(?:(?:fatal|error): )?")
# Damage can make git ask for any amount, so a gigabyte or more is not taken for a shortage.
_OUT_OF_MEMORY = re.compile(
    r"(?i)out of memory(?!.*allocate \d{10})|Cannot allocate memory|unable to create thread|cannot be mapped"
)
_MOST_LINES_SHOWN = 8


class Outcome(NamedTuple):
    ok: bool
    output: str
    complaints: list[str]

    @property
    def reason(self) -> str:
        """What git and the remote said, safe to show."""
        lines = [_LABEL.sub("", line).strip() for line in self.complaints if not line.startswith("hint:")]
        shown = [printable(scrub(line)[:600]) for line in dict.fromkeys(lines) if line][:_MOST_LINES_SHOWN]
        return " ".join(line if line[-1] in ".:!?" else line + "." for line in shown) or "git gave no reason."


def git(
    repository: str,
    *args: str,
    stdin: Iterable[str] | IO[bytes] = (),
    stdout: IO[bytes] | None = None,
    as_user: bool = False,
    on_progress: Progress | None = None,
    largest_file: int | None = None,
) -> Outcome:
    """`stdin` is lines, or an unbuffered file. `as_user` reads the user's configuration, as a remote needs.

    With `largest_file`, git is killed when a file that it writes reaches that many bytes.
    """
    settings = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
    command = ["git", f"--git-dir={repository}", *settings, *args]
    if largest_file:
        command = [
            "/bin/sh",
            "-c",
            f'ulimit -c 0; ulimit -f {largest_file // 512} 2>/dev/null; exec "$@"',
            "sh",
            *command,
        ]
    # Files, not pipes, so that only one stream has to be read while git runs.
    with tempfile.TemporaryFile() as lines, tempfile.TemporaryFile() as output:
        source: IO[bytes] = stdin if hasattr(stdin, "fileno") else lines  # type: ignore[assignment]
        if source is lines:
            lines.writelines(os.fsencode(line) + b"\n" for line in stdin)
            lines.seek(0)
        with _start(command, _environment(as_user), source, stdout or output) as process:
            try:
                complaints = _listen(process, on_progress)
            except BaseException:
                process.terminate()
                raise
        if shortage := _shortage(process.returncode, complaints, largest_file):
            raise disk.storage_error(disk.error_for(shortage), "run git in", repository)
        output.seek(0)
        return Outcome(process.returncode == 0, os.fsdecode(output.read()), complaints)


def require(outcome: Outcome, doing: str) -> str:
    """The output of a command that works on our own files, and so has no ordinary reason to fail."""
    if not outcome.ok:
        raise TransferFailed(f"Git could not {doing}: {outcome.reason}", "Check the disk, then run `gitstate verify`.")
    return outcome.output


def _shortage(status: int, complaints: list[str], largest_file: int | None) -> int | None:
    """The error number, if git failed for want of something here. That says nothing of what it was reading."""
    said = "\n".join(line for line in complaints if line.startswith(("fatal:", "error:")) and "remote" not in line)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    has_lower_limit = limit != resource.RLIM_INFINITY and (not largest_file or limit < largest_file)
    if has_lower_limit and (status == -signal.SIGXFSZ or f"died of signal {signal.SIGXFSZ:d}" in said):
        return errno.EFBIG
    if status == -signal.SIGKILL or (status and _OUT_OF_MEMORY.search(said)):
        return errno.ENOMEM
    shortages = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE)
    return next((number for number in shortages if status and f": {os.strerror(number)}" in said), None)


def _start(command: list[str], env: Mapping[str, str], stdin: IO[bytes], stdout: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)
    except OSError as error:
        if error.errno in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
            raise disk.storage_error(error, "start", "git") from error
        raise TransferFailed(
            f"The git program cannot be run: {error.strerror}.", "Install Git 2.32 or later, and put it on the PATH."
        ) from None


def _environment(as_user: bool) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not _POINTS_AT_A_REPOSITORY.fullmatch(name)}
    if not as_user:
        env = {name: value for name, value in env.items() if not name.startswith("GIT_CONFIG")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return env | {"LANGUAGE": "en"}  # some failures can be told apart only by their words


def _listen(process: subprocess.Popen[bytes], on_progress: Progress | None) -> list[str]:
    assert process.stderr
    complaints: list[str] = []
    # Universal newlines end a line at the carriage return with which git redraws its meter.
    with open(process.stderr.fileno(), encoding="utf-8", errors="replace", closefd=False) as stream:
        while line := stream.readline(4096):
            if not (meter := _PROGRESS.match(line)):
                complaints = [*complaints[-99:], line.strip()]
            elif on_progress:
                on_progress(printable(meter[1].strip()))
    return complaints
