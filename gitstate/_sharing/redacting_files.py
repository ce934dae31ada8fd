"""Redacting a run's files: their names, their content and their links' targets. Each object is read once."""

from __future__ import annotations

from gitstate._format.file_trees import FileEntry, FileTrees, NewFiles
from gitstate._sharing.redacting import redacted
from gitstate._values.redaction import Redactor


class RedactingFiles:
    def __init__(self, trees: FileTrees, redact: Redactor) -> None:
        self._trees, self._redact = trees, redact
        self._done: dict[FileEntry, FileEntry] = {}
        self._folders: dict[bytes, bytes] = {}
        self.renamed: dict[str, str] = {}
        """The new id and the new digest of each tree that has changed, by the old ones."""

    def copy(self, root: bytes) -> NewFiles:
        if (new := self._folder(root, "")) != root:
            digests = [self._trees.digest(id).hex() for id in (root, new)]
            self.renamed |= {root.hex(): new.hex(), digests[0]: digests[1]}
        return self._trees.new_files(new)

    def _folder(self, id: bytes, prefix: str) -> bytes:
        if id not in self._folders:
            old, new = self._trees.folder(id), dict[str, FileEntry]()
            for name, entry in old.items():
                cleaned = self._redact(name).replace("/", "_") or "_"
                while cleaned != name and (cleaned in old or cleaned in new):
                    cleaned += "_"
                new[cleaned] = self._entry(entry, prefix + cleaned)
            self._folders[id] = id if new == old else self._trees.add_folder(prefix, new)
        return self._folders[id]

    def _entry(self, entry: FileEntry, path: str) -> FileEntry:
        if entry.is_folder:
            return entry._replace(id=self._folder(entry.id, path + "/"))
        if entry not in self._done:
            cleaned = redacted(data := self._trees.content(entry), self._redact)
            self._done[entry] = entry if cleaned == data else self._trees.add_file(path, cleaned, entry.mode)
        return self._done[entry]
