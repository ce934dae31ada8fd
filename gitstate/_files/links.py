"""Links that lead out of a scratch copy. A write through one would change a file of the user's."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from gitstate._files.unrecorded import Copier, fits


class OutsideLinks:
    """Gives each a copy of its target, which lies in the area as the target lies on the disk."""

    def __init__(self, users_folder: str, area: str, folder: str, copier: Copier) -> None:
        self._users_folder, self._area, self._folder, self._copier = users_folder, area, folder, copier
        self._brought: list[str] = []
        self.redirected: list[str] = []
        """The links whose text was changed."""

    def redirect(self, paths: Iterable[str]) -> None:
        """Only what the user's own folder links to is copied: a run from elsewhere may name any path."""
        for path in paths:
            with contextlib.suppress(OSError):
                link, own = f"{self._folder}/{path}", f"{self._users_folder}/{path}"
                text, source = os.readlink(link), os.path.realpath(own)
                is_outside = not _is_within(source, self._users_folder)
                if is_outside and text == os.readlink(own) and not _is_program(source):
                    self._redirect(path, text, source)

    def leading_out(self, paths: Iterable[str]) -> list[str]:
        """Those through which a tool could still write, less links to programs such as an environment's Python."""
        ends = {path: os.path.realpath(f"{self._folder}/{path}") for path in paths}
        return [path for path, end in ends.items() if not (_is_within(end, self._area) or _is_program(end))]

    def _redirect(self, path: str, text: str, source: str) -> None:
        link = f"{self._folder}/{path}"
        end = os.path.realpath(self._area + text if os.path.isabs(text) else link)
        holder = os.path.realpath(os.path.dirname(link))
        if not (_is_within(holder, self._area) and _is_within(end, self._area)) or _is_within(end, self._folder):
            return
        if not any(_is_within(end, brought) for brought in self._brought):
            if os.path.lexists(end) or not (os.path.isfile(source) or os.path.isdir(source)) or not fits(source):
                return
            os.makedirs(os.path.dirname(end), exist_ok=True)
            self._copier.bring_from(source, end, path)
            self._brought.append(end)
        if os.path.isabs(text) and os.path.exists(self._area + text):
            os.unlink(link)
            os.symlink(self._area + text, link)
            self.redirected.append(path)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _is_program(path: str) -> bool:
    """A program may look for its libraries beside itself, so its copy would not run."""
    return os.path.isfile(path) and os.access(path, os.X_OK)
