"""What a scratch copy takes from the user's folder, since no snapshot holds it: ignored files, and the repository."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

from gitstate._files.folder import Notify, listed
from gitstate._files.ignore import IGNORE_FILE
from gitstate._files.links import OutsideLinks
from gitstate._files.listing import ENV_FILE, GITSTATE, REPOSITORY
from gitstate._files.project import Mirror, Project, checked_state, find_project
from gitstate._files.today import Today
from gitstate._files.unrecorded import Copier, holds_packages
from gitstate._files.writing import TreeWriter

_PLAIN_PATH = re.compile(r"(?:\w[\w. -]{0,200}/){0,20}\w[\w. -]{0,200}")


class Isolation(NamedTuple):
    """How far a scratch copy goes to keep its tools from the user's files."""

    own_targets: bool = True
    """Whether a link that leads out of the folder gets a copy of its target, so that a write through it is lost."""
    own_packages: bool = False
    """Whether even a large virtual environment or node_modules is copied."""
    warn: Notify | None = None
    """Told of each way out that remains, as soon as it is made. By default that is a notice like any other."""


class Surroundings:
    def __init__(
        self,
        today: Today,
        area: str,
        folder: str,
        convert: Callable[[bytes], bytes],
        written: TreeWriter,
        notify: Notify,
        isolation: Isolation,
    ) -> None:
        """`folder` is the copy's real path, into which the recorded files have been `written`."""
        self._today, self._area, self._folder, self._notify = today, area, folder, notify
        self._written, self._isolation = written, isolation
        source, store = today.place.folder, today.selection.store
        self._copier = Copier(source, folder, store, convert, own_packages=isolation.own_packages, warn=isolation.warn)
        self._outside = OutsideLinks(source, area, folder, self._copier)
        self._waiting = [path for path, why in today.left_out.items() if why != GITSTATE and path != ".git"]
        self._mirror: Mirror | None = None
        self.project: Project | None = None
        """The copy's own repository."""
        self._redirect(written.links)
        self._copier.links[:0] = written.links

    @property
    def packages(self) -> list[str]:
        return self._copier.packages

    def bring_ignored(self, known: Any = None) -> None:
        """Given what was `known` to be there when the run began, the rest waits: the run itself may have made it."""
        waiting, self._waiting = self._waiting, []
        known = {path for path in known if type(path) is str} if type(known) is list else None
        waiting += sorted(path for path in (known or set()) - set(waiting) if _PLAIN_PATH.fullmatch(path))
        for path in waiting:
            parent = os.path.dirname(f"{self._folder}/{path}")
            is_due = known is None or path in known or self._is_needed(path)
            if is_due and os.path.isdir(parent) and os.path.realpath(parent) == parent:
                self._copier.bring(path)
            else:
                self._waiting.append(path)
        copier, warn = self._copier, self._isolation.warn or self._notify
        self._redirect(copier.links)  # which grows by the links within each target that is copied
        if copier.shared:
            warn(f"Linked, not copied: {listed(copier.shared)}. A tool that writes there changes the original.")
        if self._isolation.own_targets and (links := self._outside.leading_out(copier.links)):
            warn(f"Links lead out of the scratch copy: {listed(links)}. A tool that writes there changes the original.")
        copier.shared, copier.links = [], []

    def _redirect(self, links: list[str]) -> None:
        """Packages find one another by their real paths, so links among them stay as they are."""
        in_packages = tuple(f"{path}/" for path in self.packages)
        if self._isolation.own_targets:
            wanted = (path for path in links if not (path.startswith(in_packages) or self._copier.is_named(path)))
            self._outside.redirect(wanted)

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
        if mapped := [*self._written.converted, *self._outside.redirected]:
            mirror.unmap_for_git(self._area, mapped)
        return mirror
