"""Checking a run's files, and mending them. What is past mending is set aside, never deleted."""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from gitstate._errors import CorruptRun, RunNotFound
from gitstate._format.objects import COMMIT
from gitstate._storage import disk, layout, loose
from gitstate._storage.collection import is_stale
from gitstate._storage.journal import Journal
from gitstate._storage.locks import FileLock, is_marked
from gitstate._storage.packfile import DamagedPack, matches_checksum
from gitstate._storage.packs import Packs
from gitstate._storage.recovery import read_or_none
from gitstate._storage.refs import GIT_LOCK_PATIENCE, PACKED_LINE, Refs
from gitstate._storage.repository import Repository

QUARANTINE = "gitstate-damaged"
ABANDONED_LOCK_SECONDS = 600


class Fault(NamedTuple):
    file: str
    """Relative to the run."""
    problem: str
    remedy: str
    mend: Callable[[], object] | None
    """Needs the run's lock."""


def layout_faults(root: str) -> list[Fault]:
    """What keeps a run from opening."""
    if not (files := disk.names(root)) or layout.REMOVED in files:
        raise RunNotFound(f"There is no run at {root}.", "Check the name and the store.")
    return [
        Fault(name, "is missing or damaged", "made anew", partial(_restore_part, root, name))
        for name in layout.damaged_parts(root)
    ]


def file_faults(root: str) -> list[Fault]:
    """Holds up no writer unless something looks wrong, which may be only a write that is under way."""
    if next(_file_faults(root), None) is None:
        return []
    with FileLock(root) as lock:
        lock.acquire()
        return list(_file_faults(root))


def _file_faults(root: str) -> Iterator[Fault]:
    yield from _line_end_faults(root)
    yield from _ref_faults(root)
    yield from _pack_faults(root)
    for id in loose.ids(root):
        path = loose.path_of(root, id)
        if loose.read(root, id) is None and os.path.exists(path):
            file = os.path.relpath(path, root)
            yield Fault(file, "is damaged", f"moved to {QUARANTINE}/", partial(_set_aside, root, file))


def mend(root: str) -> tuple[list[Fault], list[str]]:
    """Returns the faults that were mended, and why any others were not."""
    mended, failures = [], []
    with FileLock(root) as lock:
        lock.acquire()
        for fault in itertools.chain(layout_faults(root), _file_faults(root)):
            try:
                if fault.mend:
                    fault.mend()
                    mended.append(fault)
            except CorruptRun as error:
                failures.append(str(error))
        # The next open then restores all that the journal holds, as it would after a power cut.
        if mended and (journal := Journal.open(root)):
            with closing(journal):
                journal.unmark()
    return mended, failures


def readable_heads(root: str) -> dict[str, bytes]:
    refs, heads = Refs(root), {}
    with suppress(CorruptRun):
        heads = refs.read_all_packed()
    return heads | {ref: id for ref in refs.loose_names() if (id := read_or_none(refs, ref))}


def every_commit(repository: Repository) -> Iterator[bytes]:
    """Reachable or not."""
    root = str(repository.path)
    for id in sorted({*loose.ids(root), *Packs(root).ids()}):
        with suppress(CorruptRun):
            if repository.read_any(id)[0] == COMMIT:
                yield id


def _restore_part(root: str, name: str) -> None:
    if os.path.lexists(f"{root}/{name}"):
        _set_aside(root, name)
    if name in layout.FOLDERS:
        for folder in layout.FOLDERS:
            os.makedirs(f"{root}/{folder}", exist_ok=True)
        disk.sync_path(root)
    else:
        disk.replace_durably(root, name, layout.CONFIG if name == "config" else layout.HEAD)


def _ref_faults(root: str) -> Iterator[Fault]:
    refs = Refs(root)
    try:
        refs.read_all_packed()
    except CorruptRun:
        yield Fault("packed-refs", "is damaged", "cut down to its sound lines", partial(_salvage_refs, root))
    for ref in refs.loose_names():
        try:
            refs.read_loose(ref)
        except CorruptRun:
            file = f"refs/heads/{ref}"
            yield Fault(file, "is damaged", f"moved to {QUARANTINE}/", partial(_set_aside, root, file))
    for path in refs.lock_files():
        file = os.path.relpath(path, root)
        if is_stale(path, GIT_LOCK_PATIENCE) and not is_marked(root, path) and os.path.exists(path):
            if is_stale(path, ABANDONED_LOCK_SECONDS):
                yield Fault(file, "was left by a git command that died", "removed", partial(disk.remove, path))
            else:
                yield Fault(file, "keeps writers out. If no git command is running, delete it", "", None)


def _line_end_faults(root: str) -> Iterator[Fault]:
    """What a checkout with core.autocrlf does to a run that was committed to another repository."""
    hooks = [f"hooks/{name}" for name in disk.names(f"{root}/hooks")]
    for file in ("packed-refs", "HEAD", *hooks, *(f"refs/heads/{ref}" for ref in Refs(root).loose_names())):
        if (disk.read(f"{root}/{file}") or b"").partition(b"\n")[0].endswith(b"\r"):
            yield Fault(file, "has CRLF line ends, which trouble Git", "converted", partial(_convert, root, file))


def _convert(root: str, file: str) -> None:
    path = f"{root}/{file}"
    mode = os.stat(path).st_mode
    disk.replace_durably(root, file, (disk.read(path) or b"").replace(b"\r\n", b"\n"))
    os.chmod(path, mode)


def _salvage_refs(root: str) -> None:
    lines = (disk.read(f"{root}/packed-refs") or b"").split(b"\n")
    sound = [line + b"\n" for line in lines if (match := PACKED_LINE.fullmatch(os.fsdecode(line))) and match[1]]
    _set_aside(root, "packed-refs", keep=True)
    disk.replace_durably(root, "packed-refs", b"".join(sound))


def _pack_faults(root: str) -> Iterator[Fault]:
    packs = Packs(root)
    for name in [file[:-5] for file in sorted(disk.names(packs.folder)) if file.endswith(".pack")]:
        stem = f"objects/pack/{name}"
        if packs.is_being_received(name) and not is_stale(f"{root}/{stem}.keep", ABANDONED_LOCK_SECONDS):
            continue
        with suppress(FileNotFoundError), open(f"{root}/{stem}.pack", "rb") as file:
            if not matches_checksum(file):
                remedy = f"moved to {QUARANTINE}/, and its readable objects kept"
                yield Fault(f"{stem}.pack", "is damaged", remedy, partial(_salvage_pack, root, name))
            elif name.startswith("pack-") and not _has_index(packs, name) and os.path.exists(file.name):
                yield Fault(f"{stem}.idx", "is missing or damaged", "made anew", partial(_reindex, root, stem))


def _has_index(packs: Packs, name: str) -> bool:
    try:
        return packs.index(name).is_intact()
    except DamagedPack:
        return False


def _salvage_pack(root: str, name: str) -> None:
    packs = Packs(root)
    for ending in (".pack", ".idx"):
        with suppress(FileNotFoundError):
            _set_aside(root, f"objects/pack/{name}{ending}", keep=True)
    with suppress(DamagedPack):
        # If only its header or checksum was hit, the copy is the pack as it was, under the same name.
        if packs.salvage(name) == name:
            return
    packs.remove([name])


def _reindex(root: str, stem: str) -> None:
    """An index holds nothing that is not in its pack, but only Git can work it out again."""
    scratch = f"{root}/{disk.SCRATCH}.idx"
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": root}
    command = [
        "git",
        "-c",
        "pack.writeReverseIndex=false",
        "index-pack",
        "-o",
        scratch,
        f"{root}/{stem}.pack",
    ]
    disk.remove(scratch)
    try:
        subprocess.run(command, env=environment, check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        raise CorruptRun(
            f"`git index-pack` could not index {root}/{stem}.pack.", "Install Git, and repair again."
        ) from None
    disk.sync_path(scratch)
    os.rename(scratch, f"{root}/{stem}.idx")
    disk.sync_path(f"{root}/objects/pack")


def _set_aside(root: str, file: str, *, keep: bool = False) -> None:
    os.makedirs(f"{root}/{QUARANTINE}", exist_ok=True)
    target = f"{root}/{QUARANTINE}/{os.urandom(4).hex()}-{os.path.basename(file)[:200]}"
    (shutil.copy if keep else os.rename)(f"{root}/{file}", target)
    disk.sync_path(target)
    disk.sync_path(f"{root}/{QUARANTINE}")
    disk.sync_path(os.path.dirname(f"{root}/{file}"))
