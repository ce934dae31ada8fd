"""A run as one file: a Git bundle, which `git clone` reads too."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from typing import IO

from gitstate._errors import CorruptRun, InvalidArgument, UnsupportedFormat
from gitstate._format.names import check_name
from gitstate._sharing.git import Progress, git
from gitstate._sharing.install import admit, original_name
from gitstate._sharing.local import require_local
from gitstate._sharing.reconcile import Transfer, hashes
from gitstate._sharing.refs import Shelf, parse_heads, shelves
from gitstate._sharing.scan import stop_at_secrets
from gitstate._sharing.unfinished import tell_unfinished
from gitstate._sharing.validate import refusing
from gitstate._sharing.workspace import (
    Workspace,
    branch_refs,
    heads_of,
    staged_workspace,
    stop_at_malformed_heads,
    temporary_workspace,
)
from gitstate._storage import disk
from gitstate._store.history import MAIN
from gitstate._store.interface import history_of
from gitstate._store.run import Run
from gitstate._store.store import Store

_SIGNATURES = (b"# v2 git bundle\n", b"# v3 git bundle\n")
_LONGEST_LINE = 8192
_HOW_TO_MAKE_ONE = "Make one with `gitstate export`, or with `git bundle create FILE --all`."


def export_run(
    run: Run,
    file: str | os.PathLike[str],
    *,
    without_calls: bool = False,
    allow_secrets: bool = False,
    on_progress: Progress | None = None,
) -> Transfer:
    """Write the whole run to one file, which appears complete or not at all.

    Raises `SecretFound` if any of its history holds a likely credential. `without_calls` leaves out the prompts
    and answers; every hash stays the same.
    """
    require_local(run, Run)
    heads = heads_of(history_of(run), with_calls=not without_calls)
    stop_at_malformed_heads(history_of(run), heads)
    with temporary_workspace() as workspace:
        workspace.borrow_run(history := history_of(run))
        if without_calls:
            history = workspace.history(run.name, heads)
            tell_unfinished(history_of(run), heads, history)
            heads = heads_of(history)
        if not allow_secrets:
            stop_at_secrets(history, heads, ())
        refs = {"HEAD": heads[MAIN], **branch_refs(heads)}
        with replacing(os.fspath(file)) as output:
            output.write(_SIGNATURES[0] + "".join(f"{id.hex()} {ref}\n" for ref, id in refs.items()).encode() + b"\n")
            output.flush()
            workspace.pack(heads.values(), (), output, on_progress)
    return Transfer(run=run, created=True, moved=hashes(heads))


def import_run(
    store: Store, file: str | os.PathLike[str], *, name: str | None = None, on_progress: Progress | None = None
) -> Transfer:
    """Add the run in a bundle to the store, or bring the store's copy of it up to date.

    It keeps the name that it was created with, unless `name` gives another. Nothing of a refused bundle stays.
    """
    require_local(store, Store)
    path = os.fspath(file)
    name = name if name is None else check_name(name, "a run")
    with _open(path) as bundle, refusing(repr(path)):
        shelf, prerequisites = _read_header(bundle, path)
        heads = shelf.heads()
        with staged_workspace(str(store.path)) as workspace:
            if prerequisites:
                _borrow_prerequisites(workspace, store, name, prerequisites, path)
            command = ["index-pack", "--stdin", "--strict", "--fix-thin", "-v"]
            indexed = git(workspace.root, *command, stdin=bundle, on_progress=on_progress)
            if not indexed.ok:
                raise CorruptRun(f"It is damaged or cut short: {indexed.reason}")
            name = name or shelf.name or original_name(workspace.history(path), heads[MAIN])
            return admit(store, name, workspace, heads)


def _open(path: str) -> IO[bytes]:
    try:
        # Unbuffered, since git goes on reading where the header ends.
        return open(path, "rb", buffering=0)
    except (OSError, ValueError) as error:
        hint = "`gitstate pull` reads a repository." if os.path.isdir(path) else "Check the file's path."
        raise InvalidArgument(f"Cannot read {path!r}: {getattr(error, 'strerror', error)}.", hint) from None


def _read_header(bundle: IO[bytes], path: str) -> tuple[Shelf, list[bytes]]:
    """The run's branches, and the commits that the bundle builds on and leaves out."""
    signature = bundle.readline(_LONGEST_LINE)
    if signature not in _SIGNATURES:
        raise InvalidArgument(f"{path!r} {_what_it_is(signature)}.", _HOW_TO_MAKE_ONE)
    lines = []
    while (line := bundle.readline(_LONGEST_LINE)) != b"\n":
        if not line.endswith(b"\n"):
            raise CorruptRun("It is damaged or cut short in its list of branches.")
        if line.startswith(b"@") and line != b"@object-format=sha1\n":
            raise UnsupportedFormat(f"{path!r} needs {os.fsdecode(line[1:60].strip())!r}.", _HOW_TO_MAKE_ONE)
        lines.append(os.fsdecode(line))
    listing = "".join(lines)
    # In a bundle of an ordinary clone, the branches that were never checked out are the remote's.
    cloned = {ref: id for ref, id in parse_heads(listing, "refs/remotes/origin/").items() if ref != "HEAD"}
    found = shelves(cloned | parse_heads(listing))
    runs = [shelf for shelf in found.values() if MAIN in shelf.refs]
    if not runs:
        raise InvalidArgument(f"{path!r} has no branch {MAIN}, so it holds no run.", _HOW_TO_MAKE_ONE)
    if len(runs) > 1:
        raise InvalidArgument(f"{path!r} holds {len(runs)} runs.", "`gitstate pull FILE` reads such a bundle.")
    needed = parse_heads("".join(f"{line[1:41]} {n}\n" for n, line in enumerate(lines) if line[0] == "-"), "")
    return runs[0], list(needed.values())


def _what_it_is(first_line: bytes) -> str:
    if not first_line:
        return "is empty"
    if first_line.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the bundle that it stands for"
    if b"git bundle" in first_line.replace(b"\0", b""):
        return "is a bundle that was converted as text, which destroys it"
    return "is not a Git bundle"


def _borrow_prerequisites(workspace: Workspace, store: Store, name: str | None, ids: list[bytes], path: str) -> None:
    if name is not None and name in store:
        workspace.borrow_run(history_of(store.open(name)))
    if workspace.lacking(ids):
        raise InvalidArgument(
            f"{path!r} holds only the steps after {ids[0].hex()[:12]}.",
            "Name the run here that has the earlier ones with --as, or export the whole run.",
        )


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidArgument(f"{path!r} is not an ordinary file.", "Name a file to write.")
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise InvalidArgument(f"There is no folder {folder!r}.", "Create it, or write the file elsewhere.")
    partial = f"{folder}/.gitstate-{secrets.token_hex(6)}.partial"
    with disk.explained("write", path):
        try:
            with open(partial, "xb") as file:
                yield file
                disk.sync(file.fileno())
            os.replace(partial, target)
            disk.sync_path(folder)
        finally:
            disk.remove(partial)
