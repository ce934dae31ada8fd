"""Making and reading folders."""

import os
import stat
from pathlib import Path

from support.git import git


def write(folder, files):
    for path, content in files.items():
        file = Path(folder, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(folder, skip=(".git", ".gitstate")):
    """Each file's text by path. A link is ("link", target)."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(parent, name) for name in folders + files if name not in skip):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = ("link", os.readlink(path))
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_bytes().decode(errors="surrogateescape")
    return found


def untouched(folder):
    """Changes if anything in the folder is written, even with the same bytes. The store is left out."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".gitstate"]
        for name in folders + files:
            status = os.lstat(f"{parent}/{name}")
            found[f"{parent}/{name}"] = stat.S_IFMT(status.st_mode), status.st_ino, status.st_ctime_ns
    return found


def texts(snapshot):
    return {path: snapshot.read_file(path).decode(errors="surrogateescape") for path in snapshot.files()}


def make_repository(folder):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.com")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
