"""Every error that gitstate raises.

GitStateError
├── InvalidArgument        a name, path, rule or option that cannot be used
├── InvalidState           a value that cannot be stored, or that the schema refuses
├── RunNotFound
├── RevisionNotFound       no such branch, hash, step or number
├── AmbiguousRevision
├── PathNotFound           also a KeyError
├── CallNotFound           the body of a call was dropped or never shared
├── RunExists
├── BranchExists
├── StaleSnapshot          the branch has moved past the base
├── MergeConflict
├── StaleRead              a merge with on_stale="fail" found one
├── RunBusy
├── RunCancelled
├── QuestionClosed         it has an answer already, or has timed out
├── PolicyViolation        temperature, declared reads and writes, decisions
├── ReplayDivergence
├── EffectBlocked          a call with effect=True might happen twice
├── StepFailed             a recorded failure whose own class is not loaded
├── StepTimeout            also a TimeoutError
├── ModelError
├── TransferFailed         a remote could not be reached, or refused
├── BranchDiverged         a push found new steps on both sides
├── SecretFound            a likely credential was about to be shared
├── DaemonUnavailable      no daemon answered in time
├── AccessDenied           the daemon refused the token, the Host or the Origin
├── StorageError           the disk refused a read or a write
├── CorruptRun
└── UnsupportedFormat      written by a newer gitstate
"""

from __future__ import annotations

import sys
from typing import Any, ClassVar


class GitStateError(Exception):
    """The base of all errors: a stable `code`, the fact in `message`, a `hint`, and `details` as data.

    Each detail is also an attribute: `error.head` is `error.details["head"]`.
    """

    code: ClassVar[str] = "error"

    def __init__(self, message: str, hint: str = "", /, **details: Any) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self.details = details

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["details"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".rstrip()


class InvalidArgument(GitStateError, ValueError):
    """A name, path, rule or option cannot be used."""

    code = "invalid_argument"


class InvalidState(GitStateError, ValueError):
    """A value cannot be stored, a change does not apply, or the schema refuses the result."""

    code = "invalid_state"


class RunNotFound(GitStateError):
    """The store has no run of that name."""

    code = "run_not_found"


class RevisionNotFound(GitStateError):
    """The run has no such branch, hash, step or number."""

    code = "revision_not_found"


class AmbiguousRevision(GitStateError):
    """A revision names several snapshots; `candidates` lists them."""

    code = "ambiguous_revision"


class PathNotFound(GitStateError, KeyError):
    """The state has nothing at `path`."""

    code = "path_not_found"


class CallNotFound(GitStateError):
    """The body of a recorded call is not in this copy of the run."""

    code = "call_not_found"


class RunExists(GitStateError):
    """The store already has a run of that name."""

    code = "run_exists"


class BranchExists(GitStateError):
    """The run already has a branch of that name."""

    code = "branch_exists"


class StaleSnapshot(GitStateError):
    """`branch` is at `head`, no longer at `base`. Nothing was written."""

    code = "stale_snapshot"


class MergeConflict(GitStateError):
    """Branches changed the same paths and no rule settles them; `conflicts` lists them. Nothing moved."""

    code = "merge_conflict"


class StaleRead(GitStateError):
    """One side of a merge read what another changed; `stale_reads` lists them. Nothing moved."""

    code = "stale_read"


class RunBusy(GitStateError):
    """Another runner or program holds the branch."""

    code = "run_busy"


class RunCancelled(GitStateError):
    """The run was cancelled, for the `reason` given, and takes no further step or answer."""

    code = "run_cancelled"


class QuestionClosed(GitStateError):
    """The `question` has an answer already, has timed out, or was set aside. Nothing was written."""

    code = "question_closed"


class PolicyViolation(GitStateError):
    """A step broke the temperature policy, its declared reads or writes, or edited a decision."""

    code = "policy_violation"


class ReplayDivergence(GitStateError):
    """The workflow's code no longer does what the run recorded."""

    code = "replay_divergence"


class EffectBlocked(GitStateError):
    """A call with `effect=True` has no record to reuse and might happen twice."""

    code = "effect_blocked"


class StepFailed(GitStateError):
    """Stands in for a recorded exception whose own class is not loaded in this process."""

    code = "step_failed"


class StepTimeout(GitStateError, TimeoutError):
    """A step ran past its `timeout=`."""

    code = "step_timeout"


class ModelError(GitStateError):
    """A model could not be reached, refused the request, or gave an answer of the wrong shape."""

    code = "model_error"


class TransferFailed(GitStateError):
    """Git could not reach a remote, the remote refused, or the transfer broke off. Nothing was lost."""

    code = "transfer_failed"


class BranchDiverged(GitStateError):
    """A run and a remote both have new steps on the `branches`. Nothing was pushed."""

    code = "branch_diverged"


class SecretFound(GitStateError):
    """History that was about to be shared holds likely credentials; `secrets` lists them. Nothing was shared."""

    code = "secret_found"


class DaemonUnavailable(GitStateError):
    """No daemon answered in time. A write that was under way may or may not have been committed."""

    code = "daemon_unavailable"


class AccessDenied(GitStateError):
    """The daemon refused a request's token, Host or Origin."""

    code = "access_denied"


class StorageError(GitStateError):
    """The disk refused a read or a write. The old head stands."""

    code = "storage_error"


class CorruptRun(GitStateError):
    """A run's files are damaged or do not follow the format."""

    code = "corrupt_run"


class UnsupportedFormat(GitStateError):
    """The run was written by a newer gitstate, and was left untouched."""

    code = "unsupported_format"


def require_posix() -> None:
    if sys.platform == "win32":
        raise StorageError("gitstate does not run on Windows itself.", "Install and use it inside WSL.")
