"""The part of a traceback that is the user's own."""

from __future__ import annotations

import os
import site
import sysconfig
import traceback

from gitstate._cli.terminal import text
from gitstate._errors import GitStateError

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SIBLINGS = tuple(f"{os.sep}gitstate_{name}{os.sep}" for name in ("daemon", "hooks"))
_LIBRARIES = tuple(
    folder + os.sep for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
_MOST_CAUSES = 5

flow_files: set[str] = set()
"""Files that the user named. They are the user's wherever they lie."""


def users_traceback(error: BaseException) -> str:
    """The user's frames, and the errors that led to this one; "" if no code of theirs was involved."""
    own = _frames(error)
    if not own:
        return ""
    blocks = [own]
    for _ in range(_MOST_CAUSES):
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None or not (frames := _frames(cause)):
            break
        blocks.append(f"{frames}\n{type(cause).__name__}: {cause}\n\nThat led to:")
        error = cause
    return text("\n".join(reversed(blocks)))


def _frames(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    mine = [index for index, frame in enumerate(frames) if _is_users(frame.filename)]
    shown = [frames[index] for index in mine]
    if mine and not isinstance(error, GitStateError):  # the library that the user's last line called, too
        shown += (frame for frame in frames[mine[-1] + 1 :] if frame is frames[-1] or not _is_ours(frame.filename))
    lines = traceback.StackSummary.from_list(shown).format()
    if isinstance(error, SyntaxError) and (lines or error.filename in flow_files):
        lines += traceback.format_exception_only(error)[:-1] or [f'  File "{error.filename}"']
    return "Traceback (most recent call last):\n" + "".join(lines).rstrip() if lines else ""


def _is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE) or any(package in file for package in _SIBLINGS)


def _is_users(file: str) -> bool:
    return file in flow_files or not (_is_ours(file) or file.startswith(("<", *_LIBRARIES)) or not os.path.isabs(file))
