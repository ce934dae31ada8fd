"""Bringing a folder's ignored files into a scratch copy, so that the agent finds its data and its packages."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import stat
from collections.abc import Callable

from gitstate._errors import InvalidArgument
from gitstate._files.limits import MB, copy_limit, megabytes
from gitstate._files.paths import Rewrite
from gitstate._files.project import Mirror, find_project, is_within

_MOST_PACKAGE_FILES, _MOST_PACKAGE_BYTES = 1000, 32 * MB
_MOST_OWN_PACKAGE_FILES = 100_000
_LARGEST_MAPPED = MB
_NAMES_ITS_FOLDER = re.compile(r"/(?:\.?bin/|__editable__)[^/]*\Z|\.(?:pth|cfg|egg-link)\Z")
"""Among installed packages, the files whose paths are mapped: scripts, and what points to an editable install."""
_SHARED = "GITSTATE_SHARE"


def holds_packages(path: str) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return os.path.basename(path) == "node_modules" or any(os.path.exists(f"{path}/{mark}") for mark in marks)


def fits(path: str) -> bool:
    """Whether a file or a folder is small enough to be copied for every scratch copy."""
    if os.path.isdir(path):
        return is_within(path, _MOST_PACKAGE_FILES, _MOST_PACKAGE_BYTES)
    return os.path.getsize(path) <= _MOST_PACKAGE_BYTES


class Copier:
    """Copies, so that a tool which writes to an ignored file changes only the copy.

    What the user names in $GITSTATE_SHARE is linked. So is a large folder of installed packages, unless the copy is
    to have `own_packages` and there is room for them.
    """

    def __init__(
        self,
        source: str,
        target: str,
        store: str,
        convert: Callable[[bytes], bytes],
        *,
        own_packages: bool,
        warn: Callable[[str], None] | None,
    ) -> None:
        self._warn = warn
        self._source, self._target, self._store, self._convert = source, target, os.path.realpath(store), convert
        self._named = {os.path.normpath(path) for path in os.environ.get(_SHARED, "").split(os.pathsep) if path}
        self._room = copy_limit()
        self._package_room = self._room if own_packages else 0
        self.shared: list[str] = []
        self.links: list[str] = []
        self.packages: list[str] = []

    def is_named(self, path: str) -> bool:
        return path in self._named

    def bring(self, path: str) -> None:
        """The folder that holds `path` must be in the copy already, and be no link."""
        self.bring_from(f"{self._source}/{path}", f"{self._target}/{path}", path)

    def bring_from(self, source: str, target: str, path: str, *, in_packages: bool = False) -> None:
        name = os.path.basename(path)
        # Without their compiled files, packages would take longer to import than to copy.
        is_cache = name == "__pycache__" and not in_packages
        if is_cache or name == ".gitstate" or source == self._store or os.path.lexists(target):
            return
        with contextlib.suppress(FileNotFoundError, PermissionError):
            status = os.lstat(source)
            if name == ".git":
                if project := find_project(os.path.dirname(source), above=False):
                    Mirror(project, os.path.dirname(target)).set_state(project.read_state())
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(self._convert(os.readlink(os.fsencode(source))), target)
                self.links.append(path)
            elif stat.S_ISDIR(status.st_mode):
                self._bring_folder(path, source, target, in_packages)
            elif path in self._named:
                os.symlink(source, target)
                self.shared.append(path)
            elif stat.S_ISREG(status.st_mode):
                self._room -= 0 if in_packages else status.st_size
                self._copy(path, source, target, status, maps=not in_packages or bool(_NAMES_ITS_FOLDER.search(path)))

    def _bring_folder(self, path: str, source: str, target: str, in_packages: bool) -> None:
        if f"{self._target}/".startswith(f"{source}/"):
            return  # the folder for temporary files lies within the project
        os.mkdir(target)
        is_linked = path in self._named
        if not in_packages and holds_packages(source):
            self.packages.append(path)
            in_packages, is_linked = True, is_linked or not (fits(source) or self._takes_large(path, source))
        # The folder itself is real, since a pattern such as `.venv/` does not match a link.
        self.shared += [path] if is_linked else []
        for name in os.listdir(source):
            if is_linked and name != ".gitignore":
                os.symlink(f"{source}/{name}", f"{target}/{name}")
            else:
                self.bring_from(f"{source}/{name}", f"{target}/{name}", f"{path}/{name}", in_packages=in_packages)

    def _takes_large(self, path: str, packages: str) -> bool:
        """Half of the disk's free space is left for the tools, and for other copies."""
        room = min(self._package_room, shutil.disk_usage(self._target).free // 2)
        if not (room and is_within(packages, _MOST_OWN_PACKAGE_FILES, room)):
            return False
        if self._warn:
            self._warn(f"Copying {path} so that no tool can change it. If none would, {_SHARED}={path} is quicker.")
        return True

    def _copy(self, path: str, source: str, target: str, status: os.stat_result, *, maps: bool) -> None:
        if self._room < 0:
            raise InvalidArgument(
                f"A scratch copy would need over {megabytes(copy_limit())} of files that are not recorded, "
                f"such as {path!r}.",
                f"If no tool writes there, set {_SHARED}={path.partition('/')[0]} to have it linked. "
                "Or raise $GITSTATE_MAX_COPY_MB.",
            )
        if status.st_size > _LARGEST_MAPPED or not maps:
            shutil.copyfile(source, target)
        else:
            with open(source, "rb") as original, open(target, "xb") as copy:
                copy.write(self._convert(original.read()))
        os.chmod(target, status.st_mode & 0o777)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def editable_paths(environments: list[str], folder: str, to_copy: Rewrite) -> list[str]:
    """Where Python must look first, so that a package installed with `pip install -e` comes from the copy."""
    found = []
    for environment in environments:
        site = f"{glob.escape(environment)}/lib/python*/site-packages"
        for file in sorted(glob.glob(f"{site}/*.pth") + glob.glob(f"{site}/__editable__*.py")):
            with contextlib.suppress(OSError), open(file, errors="replace") as opened:
                text = opened.read(_LARGEST_MAPPED)
                if file.endswith(".pth"):
                    found += [to_copy.text(line) for line in text.splitlines() if _is_mapped(line, to_copy)]
                elif to_copy.text(text) != text:
                    found.append(folder)
    return list(dict.fromkeys(found))


def _is_mapped(line: str, to_copy: Rewrite) -> bool:
    return line.startswith("/") and to_copy.text(line) != line
