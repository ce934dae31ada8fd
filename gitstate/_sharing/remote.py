"""A Git remote, reached through the git program so that the user's credentials and SSH settings apply."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping

from gitstate._errors import BranchDiverged, InvalidArgument, TransferFailed
from gitstate._format.commits import printable
from gitstate._sharing.git import Outcome, Progress, git
from gitstate._sharing.refs import Shelf, parse_heads, shelves
from gitstate._sharing.validate import check_packs
from gitstate._sharing.workspace import Workspace, write_refs
from gitstate._storage.locks import OWNER
from gitstate._storage.sizes import folder_bytes
from gitstate._values.paths import brief
from gitstate._values.redaction import scrub

_FETCH = ["fetch", "--progress", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--stdin"]
_PUSH = ["push", "--progress", "--porcelain", "--no-verify", "--no-signed", "--no-follow-tags"]
_MOVED_MEANWHILE = re.compile(r"fetch first|non-fast-forward|cannot lock ref .*(?:but expected|already exists)|rewind")
_TOO_LARGE = re.compile(r"(?i)too (?:large|big)|large file|exceeds|size limit|HTTP 413")
_USER_IN_URL = re.compile(r"(?<=://)[^/@]*@")


_LIMIT, _DEFAULT_LIMIT = "GITSTATE_MAX_DOWNLOAD_MB", "1024"


def _download_limit() -> int:
    given = os.environ.get(_LIMIT, "").strip() or _DEFAULT_LIMIT
    if not re.fullmatch("[1-9][0-9]{0,8}", given):
        raise InvalidArgument(f"{_LIMIT} is {brief(given)}.", "Give a whole number of MiB, such as 4096.")
    return int(given) << 20


class Remote:
    def __init__(self, address: str | os.PathLike[str], on_progress: Progress | None = None) -> None:
        text = os.fspath(address) if isinstance(address, os.PathLike) else address
        if not isinstance(text, str) or not text or "\0" in text:
            raise InvalidArgument(f"{brief(address)} is not a remote.", "Give a Git URL, or a repository's path.")
        self.label = printable(without_credentials(text))
        self._on_progress = on_progress
        self._folder = _local_path(text)
        # An absolute path can be taken neither for an option nor for a remote that some configuration names.
        self._address = self._folder if self._folder and not text.startswith("file://") else text
        if self._folder and not os.path.exists(self._folder):
            raise TransferFailed(
                f"There is no repository at {self.label!r}.",
                "Give a Git URL or a repository's path. `git init --bare PATH` makes a new one.",
            )

    @property
    def is_a_run(self) -> bool:
        """Whether it is the folder of a run in some store, which must hold no other."""
        return self._folder is not None and os.path.exists(f"{self._folder}/{OWNER}")

    def shelves(self, workspace: Workspace) -> dict[str, Shelf]:
        listed = git(workspace.root, "ls-remote", "--heads", "--", self._address, as_user=True)
        if not listed.ok:
            raise TransferFailed(
                f"Cannot reach {self.label}: {listed.reason}",
                "Check the address, and that `git ls-remote` can read it with your credentials.",
            )
        if re.match(r"[0-9a-f]{64}", listed.output):
            raise TransferFailed(f"{self.label} uses SHA-256, and runs use SHA-1.", "Use another repository.")
        return shelves(parse_heads(listed.output))

    def fetch(self, workspace: Workspace, shelf: Shelf, *, tip_only: bool = False) -> None:
        """Bring what the workspace lacks of these branches. They stay where they were when they were listed."""
        lacking = workspace.lacking(shelf.refs.values())
        if not lacking:
            return
        refs = [f"refs/heads/{shelf.prefix}{ref}" for ref, id in shelf.refs.items() if id in lacking]
        command = [*_FETCH, *(["--depth=1"] if tip_only else []), "--", self._address]
        limit, progress = _download_limit(), self._on_progress
        fetched = git(workspace.root, *command, stdin=refs, as_user=True, on_progress=progress, largest_file=limit)
        if not fetched.ok and folder_bytes(workspace.root) >= limit:
            raise TransferFailed(
                f"The download from {self.label} passed {limit >> 20:,} MiB, and was stopped.",
                f"Nothing changed. If the run is really that large, set {_LIMIT} to a higher number of MiB.",
            )
        if not fetched.ok:
            raise TransferFailed(f"Fetching from {self.label} failed: {fetched.reason}", "Nothing changed. Try again.")
        if not tip_only:
            check_packs(workspace)

    def send(self, workspace: Workspace, refs: Mapping[str, bytes]) -> None:
        """Move the remote's branches forward: all or none of them, if it knows how."""
        write_refs(workspace.root, {f"refs/sent/{ref}": id for ref, id in refs.items()})
        options = [*_PUSH, "--recurse-submodules=no", *self._own_hooks(workspace)]
        target = ["--", self._address, "refs/sent/*:refs/heads/*"]
        sent = git(workspace.root, *options, "--atomic", *target, as_user=True, on_progress=self._on_progress)
        if not sent.ok and "does not support --atomic" in sent.reason:
            sent = git(workspace.root, *options, *target, as_user=True, on_progress=self._on_progress)
        if not sent.ok:
            raise self._refusal(sent)

    def _own_hooks(self, workspace: Workspace) -> list[str]:
        """On this machine the receiving git is the user's too, and their core.hooksPath would replace its hooks."""
        if self._folder is None:
            return []
        folder = f"{self._folder}/.git" if os.path.isdir(f"{self._folder}/.git") else self._folder
        own = git(workspace.root, "config", "--file", f"{folder}/config", "core.hooksPath").output.strip()
        return [f"--receive-pack=git -c {shlex.quote('core.hooksPath=' + (own or 'hooks'))} receive-pack"]

    def _refusal(self, sent: Outcome) -> Exception:
        verdicts = [line.rpartition("\t")[2] for line in sent.output.splitlines() if line.startswith("!")]
        said = [line for line in sent.complaints if "failed to push some refs" not in line]
        reason = sent._replace(complaints=[*said, *(v for v in verdicts if "atomic" not in v)]).reason
        if _MOVED_MEANWHILE.search(reason):
            return BranchDiverged(
                f"Someone else pushed to {self.label} at the same moment.", "Push again.", branches=[]
            )
        if _TOO_LARGE.search(reason):
            return TransferFailed(
                f"{self.label} refused the push as too large: {reason}",
                "`gitstate du` shows what takes the space. Try --without-calls, or a copy made by `gitstate clean`.",
            )
        if verdicts:
            return TransferFailed(f"{self.label} refused the push: {reason}", "The run here is unchanged.")
        return TransferFailed(f"The push to {self.label} failed: {reason}", "Nothing is lost. Push again.")


def without_credentials(address: str) -> str:
    return scrub(_USER_IN_URL.sub("", address))


def _local_path(address: str) -> str | None:
    """As git tells them apart: a colon before any slash makes a URL or an SSH address."""
    if address.startswith("file:///") and "%" not in address:
        address = address.removeprefix("file://")
    elif ":" in address.partition("/")[0] and not address.startswith("-") and not os.path.exists(address):
        return None
    path = os.path.abspath(os.path.expanduser(address))
    return path if os.path.exists(path) or not os.path.exists(f"{path}.git") else f"{path}.git"
