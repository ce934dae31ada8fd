"""The last release, taken from this repository's history, as a peer for benchmarks and tests."""

from __future__ import annotations

import io
import os
import subprocess
import tarfile
from pathlib import Path

COMMIT = "d38959d"
_ROOT = Path(__file__).parent.parent


def environment(folder: Path) -> dict[str, str]:
    """Unpack it into `folder`, and give the environment in which `sys.executable` imports it in place of this one.

    Start that process outside the checkout, since Python looks in its working folder first.
    """
    command = ["git", "-C", str(_ROOT), "archive", COMMIT, "gitstate", "daemon", "hooks"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(folder, filter="data")
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(folder / part) for part in ("", "daemon", "hooks"))}
