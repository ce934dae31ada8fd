"""Simulated power loss: a model of what a disk may hold if the power goes now.

It knows nothing of journals or packs. It watches the process's own fsync, rename and link calls, and promises only
what POSIX does:

- a file's bytes are safe once the file is synced, and a name once its folder is;
- any other bytes may be old, new, zeroed, cut short, or a mix of old and new sectors;
- any other name may be in any state it has had since, whatever became of the names beside it;
- a name that was last given to an unsynced file may be gone altogether.

It does not model a drive that lies about a sync, or one that damages bytes that nobody wrote to.
"""

import fcntl
import os
import resource
import stat
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

SECTOR = 512


class Node:
    """A file or folder, held open so that it can be read after its deletion and its inode is not reused."""

    def __init__(self, fd):
        self.fd = fd
        self.is_folder = stat.S_ISDIR(os.fstat(fd).st_mode)
        self.synced = {} if self.is_folder else None
        self.held_since_sync = defaultdict(list)

    def read(self):
        return os.pread(self.fd, os.fstat(self.fd).st_size, 0)


class SimulatedDisk:
    """Models `root`, taking what is in it on entry as durable. `before_sync` is a good moment for a cut."""

    def __init__(self, root, before_sync=lambda: None):
        self.root = Path(root)
        self.before_sync = before_sync
        self.syncs = 0
        self._nodes = {}
        self._cleanup = ExitStack()

    def __enter__(self):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_000 if hard == resource.RLIM_INFINITY else min(10_000, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        self._cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for path in [self.root, *self.root.rglob("*")]:
            self._make_durable(self._node(path))
        self._real = {name: getattr(os, name) for name in ("rename", "link")}
        patches = self._cleanup
        patches.enter_context(mock.patch.object(os, "fsync", self._sync))
        patches.enter_context(mock.patch.object(os, "fdatasync", self._sync, create=True))
        if hasattr(fcntl, "F_FULLFSYNC"):
            real = fcntl.fcntl

            def full_sync(fd, command, *rest):
                return self._sync(fd) if command == fcntl.F_FULLFSYNC else real(fd, command, *rest)

            patches.enter_context(mock.patch.object(fcntl, "fcntl", full_sync))
        # A swap made through libc would go unseen. As far as the names go, a rename does the same.
        patches.enter_context(mock.patch("gitstate._storage.disk._renameat2", lambda: None))
        for name, real_call in self._real.items():
            patches.enter_context(mock.patch.object(os, name, self._naming(real_call)))
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def cut(self, target, random=None):
        """Write to `target` one image of the disk. With no `random`, nothing unsynced survives."""
        survival = random.choice([0.1, 0.5, 0.9]) if random else 0
        self._write_folder(self._node(self.root), Path(target), random, survival, {})
        return Path(target)

    def _write_folder(self, folder, target, random, survival, written):
        target.mkdir()
        now = self._entries(folder)
        for name in sorted({*now, *folder.synced, *folder.held_since_sync}):
            node = folder.synced.get(name)
            later = [*folder.held_since_sync.get(name, []), now.get(name)]
            if random and any(other is not node for other in later):
                if later[-1] is not None and later[-1].synced is None:
                    later.append(None)
                node = random.choice(later) if random.random() < survival else node
            if node is not None and node.is_folder:
                self._write_folder(node, target / name, random, survival, written)
            elif node in written:
                self._real["link"](written[node], target / name)
            elif node is not None:
                written[node] = target / name
                (target / name).write_bytes(_torn(node.synced or b"", node.read(), random))

    def _sync(self, fd):
        self.before_sync()
        self.syncs += 1
        status = os.fstat(fd)
        key = status.st_dev, status.st_ino
        if key not in self._nodes:
            # Not a dup, which would share the caller's flock and may be open for writing only.
            for path in self.root.rglob("*"):
                if os.path.samestat(path.lstat(), status):
                    self._node(path)
        if key in self._nodes:
            self._make_durable(self._nodes[key])

    def _naming(self, real_call):
        def call(source, target, **options):
            real_call(source, target, **options)
            path = Path(target)
            if path.is_relative_to(self.root):
                self._node(path.parent).held_since_sync[path.name].append(self._node(path))

        return call

    def _make_durable(self, node):
        node.synced = self._entries(node) if node.is_folder else node.read()
        node.held_since_sync.clear()

    def _entries(self, folder):
        return {name: self._node(name, folder.fd) for name in os.listdir(folder.fd)}

    def _node(self, path, folder_fd=None):
        status = os.stat(path, dir_fd=folder_fd)
        key = status.st_dev, status.st_ino
        if key not in self._nodes:
            self._nodes[key] = Node(os.open(path, os.O_RDONLY, dir_fd=folder_fd))
            self._cleanup.callback(os.close, self._nodes[key].fd)
        return self._nodes[key]


def _torn(old, new, random):
    if old == new or not random:
        return old
    size = random.choice([len(old), len(new), random.randint(*sorted((len(old), len(new))))])
    padded_old, padded_new = old.ljust(size, b"\0"), new.ljust(size, b"\0")
    share_of_new = random.choice([0, 0.5, 0.9, 1])
    sectors = [
        (padded_new if random.random() < share_of_new else padded_old)[start : start + SECTOR]
        for start in range(0, size, SECTOR)
    ]
    return b"".join(sectors)[:size]
