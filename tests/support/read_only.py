"""A folder that cannot be written to, even when the tests run as root."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

NOBODY = 65534


def files_of(folder):
    """Every name below `folder`, with each file's bytes and time."""
    return {
        path.relative_to(folder): path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path(folder).rglob("*")
    }


@contextmanager
def read_only(folder):
    """Yields a path to `folder` that allows only reading. Use it in a child process.

    Permissions do not bind root, so root becomes another user for good.
    """
    if os.getuid() == 0:
        import pygit2  # noqa: F401 - that user may not be allowed to read the library

        # Nor to pass through the folders above this one.
        fd = os.open(folder, os.O_RDONLY)
        os.setuid(NOBODY)
        with mock.patch.object(os.path, "realpath", lambda path, **_: os.fspath(path)):
            yield Path(f"/proc/self/fd/{fd}")
        return
    modes = {path: path.stat().st_mode for path in [Path(folder), *Path(folder).rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield Path(folder)
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
