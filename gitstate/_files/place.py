"""Where a run's folder is: by the run's own word, which is only ever used to map paths, and on this machine."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, NamedTuple

from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._storage import disk
from gitstate._store.history import History
from gitstate._values.paths import brief

BINDING_FILE = "gitstate-folder"


class Place(NamedTuple):
    """The `files` of a run's origin."""

    folder: str
    """Its real path."""
    alias: str | None = None
    """The path through a link by which it was named."""
    top: str | None = None
    """The root of the Git repository around it."""

    @property
    def names(self) -> list[str]:
        return [self.alias, self.folder] if self.alias else [self.folder]

    def make(self) -> bool:
        """Create the folder if it is missing, and say whether it was."""
        is_missing = not os.path.isdir(self.folder)
        os.makedirs(self.folder, exist_ok=True)
        return is_missing

    def record(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}


def place_of(given: object, *, must_exist: bool = True) -> Place:
    path = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(path, str) or not path or "\0" in path:
        raise InvalidArgument(f"{brief(given)} cannot be a folder.", "Give a path, such as '.'.")
    path = os.path.expanduser(path)
    real = os.path.realpath(path)
    if not os.path.isdir(real) and (must_exist or os.path.lexists(real)):
        raise InvalidArgument(f"{path} is not a folder.", "Check the path, or create the folder.")
    if real == "/":
        raise InvalidArgument("The root folder cannot be recorded.", "Work in the project's own folder.")
    # A shell that came here through a link says so in $PWD, and so do the agent's own shells.
    names = (os.path.normpath(os.path.join(os.environ.get("PWD", ""), path)), os.path.abspath(path))
    alias = next((name for name in names if _is_path(name) and name != real and os.path.realpath(name) == real), None)
    return Place(real, alias)


def recorded_place(history: History, commit: Commit) -> Place:
    given = history.settings(commit).origin.get("files")
    folder, alias, top = (given.get(name) if type(given) is dict else None for name in Place._fields)
    folder = folder if folder and _is_path(folder) else "/gitstate-files"
    is_above = _is_path(top) and folder.startswith(f"{top}/")
    return Place(folder, alias if _is_path(alias) else None, top if is_above else None)


def _is_path(path: Any) -> bool:
    with contextlib.suppress(UnicodeError):
        if type(path) is str and len(os.fsencode(path)) < 2048 and "\0" not in path and path.startswith("/"):
            return not {"", ".", ".."}.intersection(path.split("/")[1:])
    return False


class Binding(NamedTuple):
    """The folder that a run may write to. It is kept beside the repository, so a run from elsewhere has none."""

    run: str
    folder: str
    settled: str | None = None
    """The tree that a runner left in the folder when it stopped in good order. None while one may be writing."""

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()


def read_binding(history: History) -> Binding | None:
    """None as well for a store that was moved or copied, since the folder may then be another project's."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        binding = Binding(**json.loads((history.repository.path / BINDING_FILE).read_bytes()))
        if binding.settled is not None and len(bytes.fromhex(binding.settled)) != 20:
            return None
        return (
            binding if binding.run == os.path.realpath(history.repository.path) and _is_path(binding.folder) else None
        )
    return None


def write_binding(history: History, folder: str, settled: bytes | None) -> None:
    root = os.path.realpath(history.repository.path)
    path = f"{root}/{BINDING_FILE}"
    with disk.explained("write to", root):
        disk.write(f"{path}.new", Binding(root, folder, settled.hex() if settled else None).encode())
        disk.sync_path(f"{path}.new")
        os.rename(f"{path}.new", path)
        disk.sync_path(root)
