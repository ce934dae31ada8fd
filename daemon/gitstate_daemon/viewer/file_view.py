"""A snapshot's files: what its step changed in them, and each one's text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gitstate._format.file_trees import LINK, FileDifference, FileEntry, FileTrees
from gitstate._values.file_diff import file_text
from gitstate_daemon.viewer.changes import line_diff
from gitstate_daemon.viewer.outlines import Document

_MOST_FILES, _MOST_DIFFS = 200, 30
_LARGEST_SHOWN = 1 << 20


def file_changes(trees: FileTrees, found: Iterator[FileDifference], *, with_lines: bool) -> Document:
    listed = list(itertools.islice(found, _MOST_FILES + 1))
    changes = [_change(trees, each, with_lines and n < _MOST_DIFFS) for n, each in enumerate(listed[:_MOST_FILES])]
    return {"changes": changes, "more": len(listed) > _MOST_FILES}


def _change(trees: FileTrees, difference: FileDifference, with_lines: bool) -> Document:
    path, old, new = difference
    change: Document = {"path": path, "verb": "changed" if old and new else "added" if new else "removed"}
    if old and new and old.mode != new.mode:
        change["note"] = f"Its mode went from {old.mode:o} to {new.mode:o}."
    if with_lines and not (old and new and old.id == new.id):
        before, after = (shown_file(trees, side) if side else {"text": ""} for side in (old, new))
        if "text" in before and "text" in after:
            change["lines"] = list(line_diff(*_comparable(before["text"], after["text"])))
        else:
            change["note"] = after.get("note") or before["note"]
    return change


def _comparable(old: str, new: str) -> tuple[str, str]:
    """The last line feed shows only where it is what changed."""
    is_news = old and new and old.endswith("\n") != new.endswith("\n")
    return (old, new) if is_news else (old.removesuffix("\n"), new.removesuffix("\n"))


def shown_file(trees: FileTrees, entry: FileEntry) -> dict[str, str]:
    """Its `text`, or a `note` in the place of that."""
    data = trees.content(entry)
    if entry.mode == LINK:
        return {"note": f"A link to {file_text(data)}."}
    if len(data) > _LARGEST_SHOWN:
        return {"note": f"A file of {len(data):,} bytes, too large to show. `gitstate checkout` writes it out."}
    text = file_text(data)
    return {"note": f"A binary file of {len(data):,} bytes."} if text is None else {"text": text}


def listing(trees: FileTrees, folder: bytes | None) -> dict[str, FileEntry]:
    """Folders come first, and their names end in a slash."""
    entries = sorted(trees.folder(folder).items(), key=lambda item: (not item[1].is_folder, item[0]))
    return {name + "/" * entry.is_folder: entry for name, entry in entries}
