"""What a scratch copy takes from the user's folder, since no snapshot holds it: ignored files, and the repository."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable
from typing import Any

from gitstate._files.folder import Notify, listed
from gitstate._files.ignore import IGNORE_FILE
from gitstate._files.listing import ENV_FILE, GITSTATE, REPOSITORY
from gitstate._files.project import Mirror, Project, checked_state, find_project
from gitstate._files.today import Today
from gitstate._files.unrecorded import Copier, holds_packages

_PLAIN_PATH = re.compile(r"(?:\w[\w. -]{0,200}/){0,20}\w[\w. -]{0,200}")


class Surroundings:
    def __init__(
        self, today: Today, area: str, folder: str, convert: Callable[[bytes], bytes], mapped: list[str], notify: Notify
    ) -> None:
        """`folder` is the copy's real path, and `mapped` are its files in which the folder's path was replaced."""
        self._today, self._area, self._folder, self._mapped, self._notify = today, area, folder, mapped, notify
        self._copier = Copier(today.place.folder, folder, today.selection.store, convert)
        self._waiting = [path for path, why in today.left_out.items() if why != GITSTATE and path != ".git"]
        self._mirror: Mirror | None = None
        self.project: Project | None = None
        """The copy's own repository."""

    @property
    def shared(self) -> list[str]:
        return self._copier.shared

    def bring_ignored(self, known: Any = None) -> None:
        """Given what was `known` to be there when the run began, the rest waits: the run itself may have made it."""
        waiting, self._waiting, told = self._waiting, [], len(self.shared)
        known = {path for path in known if type(path) is str} if type(known) is list else None
        waiting += sorted(path for path in (known or set()) - set(waiting) if _PLAIN_PATH.fullmatch(path))
        for path in waiting:
            parent = os.path.dirname(f"{self._folder}/{path}")
            is_due = known is None or path in known or self._is_needed(path)
            if is_due and os.path.isdir(parent) and os.path.realpath(parent) == parent:
                self._copier.bring(path)
            else:
                self._waiting.append(path)
        if shared := self.shared[told:]:
            self._notify(f"Linked, not copied: {listed(shared)}. A tool that writes there changes the original.")

    def set_git(self, recorded: Any) -> None:
        state, source = checked_state(recorded), self._today.project
        if state is None or source is None:
            return
        self._mirror = self._mirror or self._make_mirror(source)
        if self._mirror:
            if not self._mirror.set_state(state):
                self._mirror.set_state(source.read_state())
                self._notify("The repository lacks the commit that was checked out then, so Git shows today's.")
            self.project = self.project or find_project(self._mirror.top, above=False)

    def _is_needed(self, path: str) -> bool:
        today = self._today
        if today.is_kept(path) or any(kept.startswith(f"{path}/") for kept in today.keep):
            return True
        return today.left_out.get(path) in (ENV_FILE, REPOSITORY) or holds_packages(f"{today.place.folder}/{path}")

    def _make_mirror(self, source: Project) -> Mirror | None:
        """None if the agent has made a repository itself, or the folder has another place in today's."""
        lead = f"{self._today.place.folder}/".removeprefix(f"{source.top}/")
        top = f"{self._folder}/".removesuffix(lead)[:-1]
        if f"{top}/{lead}" != f"{self._folder}/" or not top.startswith(self._area) or os.path.lexists(f"{top}/.git"):
            return None
        mirror = Mirror(source, top, lead)
        for size in range(lead.count("/")):
            above = "/".join([*lead.split("/")[:size], IGNORE_FILE])
            with contextlib.suppress(OSError):
                shutil.copyfile(f"{source.top}/{above}", f"{top}/{above}")
        if self._mapped:
            mirror.unmap_for_git(self._area, self._mapped)
        return mirror
