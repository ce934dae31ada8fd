"""A Git-backed state store for multi-step and multi-agent LLM workflows.

The names in `__all__`, and the modules in `gitstate.integrations`, are the whole public interface.
"""

# Modules load on first use, so that `gitstate --help` does not wait for libgit2, pydantic and httpx.
_EXPORTS = {
    "_analysis.bisect": "bisect",
    "_analysis.blame": "blame decision_history",
    "_analysis.compare": "compare",
    "_analysis.results": "Bisection Blame Comparison Contribution Decision Difference Drift Outcome StepDrift "
    "StepRef Suspect",
    "_client.store": "connect",
    "_commands.adapters.decorator": "tool",
    "_errors": """GitStateError InvalidArgument InvalidState RunNotFound RevisionNotFound AmbiguousRevision
        PathNotFound CallNotFound RunExists BranchExists StaleSnapshot MergeConflict StaleRead RunBusy
        PolicyViolation ReplayDivergence EffectBlocked StepFailed StepTimeout ModelError StorageError
        TransferFailed BranchDiverged SecretFound CorruptRun UnsupportedFormat DaemonUnavailable
        AccessDenied RunCancelled QuestionClosed""",
    "_experiments.diagnoses": "CallResult Diagnosis Probe",
    "_experiments.drift": "drift",
    "_experiments.evaluation": "EvalCase Evaluation evaluate",
    "_experiments.why": "why",
    "_files.checkout": "checkout",
    "_sharing.bundles": "export_run import_run",
    "_sharing.cleaning": "clean_copy",
    "_sharing.exchange": "pull push",
    "_sharing.reconcile": "Transfer",
    "_sharing.retention": "drop_calls expire pin",
    "_sharing.scan": "Secret find_secrets",
    "_store.run": "Run",
    "_store.snapshot": "Snapshot",
    "_store.store": "Store",
    "_store.summary": "RunSummary",
    "_store.usage": "Usage",
    "_store.verify": "Verification",
    "_recording.protocols.messages": "ToolCall",
    "_values.file_diff": "FileChange",
    "_values.paths": "MISSING",
    "_values.records": "Call Change Conflict Delivery MergePreview StepRecord Wait",
    "_workflows.context": "Context",
    "_workflows.events": "Event Replay StateBudgetWarning WorkflowWarning",
    "_workflows.flow": "AsyncFlow Flow",
    "_recording.chat.client": "Stream",
    "_recording.chat.reply": "Reply",
    "_workflows.step": "Step step",
    "_workflows.workflow": "Workflow workflow",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gitstate._analysis.bisect import bisect as bisect
    from gitstate._analysis.blame import blame as blame
    from gitstate._analysis.blame import decision_history as decision_history
    from gitstate._analysis.compare import compare as compare
    from gitstate._analysis.results import Bisection as Bisection
    from gitstate._analysis.results import Blame as Blame
    from gitstate._analysis.results import Comparison as Comparison
    from gitstate._analysis.results import Contribution as Contribution
    from gitstate._analysis.results import Decision as Decision
    from gitstate._analysis.results import Difference as Difference
    from gitstate._analysis.results import Drift as Drift
    from gitstate._analysis.results import Outcome as Outcome
    from gitstate._analysis.results import StepDrift as StepDrift
    from gitstate._analysis.results import StepRef as StepRef
    from gitstate._analysis.results import Suspect as Suspect
    from gitstate._client.store import connect as connect
    from gitstate._commands.adapters.decorator import tool as tool
    from gitstate._errors import AccessDenied as AccessDenied
    from gitstate._errors import AmbiguousRevision as AmbiguousRevision
    from gitstate._errors import BranchDiverged as BranchDiverged
    from gitstate._errors import BranchExists as BranchExists
    from gitstate._errors import CallNotFound as CallNotFound
    from gitstate._errors import CorruptRun as CorruptRun
    from gitstate._errors import DaemonUnavailable as DaemonUnavailable
    from gitstate._errors import EffectBlocked as EffectBlocked
    from gitstate._errors import GitStateError as GitStateError
    from gitstate._errors import InvalidArgument as InvalidArgument
    from gitstate._errors import InvalidState as InvalidState
    from gitstate._errors import MergeConflict as MergeConflict
    from gitstate._errors import ModelError as ModelError
    from gitstate._errors import PathNotFound as PathNotFound
    from gitstate._errors import PolicyViolation as PolicyViolation
    from gitstate._errors import QuestionClosed as QuestionClosed
    from gitstate._errors import ReplayDivergence as ReplayDivergence
    from gitstate._errors import RevisionNotFound as RevisionNotFound
    from gitstate._errors import RunBusy as RunBusy
    from gitstate._errors import RunCancelled as RunCancelled
    from gitstate._errors import RunExists as RunExists
    from gitstate._errors import RunNotFound as RunNotFound
    from gitstate._errors import SecretFound as SecretFound
    from gitstate._errors import StaleRead as StaleRead
    from gitstate._errors import StaleSnapshot as StaleSnapshot
    from gitstate._errors import StepFailed as StepFailed
    from gitstate._errors import StepTimeout as StepTimeout
    from gitstate._errors import StorageError as StorageError
    from gitstate._errors import TransferFailed as TransferFailed
    from gitstate._errors import UnsupportedFormat as UnsupportedFormat
    from gitstate._experiments.diagnoses import CallResult as CallResult
    from gitstate._experiments.diagnoses import Diagnosis as Diagnosis
    from gitstate._experiments.diagnoses import Probe as Probe
    from gitstate._experiments.drift import drift as drift
    from gitstate._experiments.evaluation import EvalCase as EvalCase
    from gitstate._experiments.evaluation import Evaluation as Evaluation
    from gitstate._experiments.evaluation import evaluate as evaluate
    from gitstate._experiments.why import why as why
    from gitstate._files.checkout import checkout as checkout
    from gitstate._recording.chat.client import Stream as Stream
    from gitstate._recording.chat.reply import Reply as Reply
    from gitstate._recording.protocols.messages import ToolCall as ToolCall
    from gitstate._sharing.bundles import export_run as export_run
    from gitstate._sharing.bundles import import_run as import_run
    from gitstate._sharing.cleaning import clean_copy as clean_copy
    from gitstate._sharing.exchange import pull as pull
    from gitstate._sharing.exchange import push as push
    from gitstate._sharing.reconcile import Transfer as Transfer
    from gitstate._sharing.retention import drop_calls as drop_calls
    from gitstate._sharing.retention import expire as expire
    from gitstate._sharing.retention import pin as pin
    from gitstate._sharing.scan import Secret as Secret
    from gitstate._sharing.scan import find_secrets as find_secrets
    from gitstate._store.run import Run as Run
    from gitstate._store.snapshot import Snapshot as Snapshot
    from gitstate._store.store import Store as Store
    from gitstate._store.summary import RunSummary as RunSummary
    from gitstate._store.usage import Usage as Usage
    from gitstate._store.verify import Verification as Verification
    from gitstate._values.file_diff import FileChange as FileChange
    from gitstate._values.paths import MISSING as MISSING
    from gitstate._values.records import Call as Call
    from gitstate._values.records import Change as Change
    from gitstate._values.records import Conflict as Conflict
    from gitstate._values.records import Delivery as Delivery
    from gitstate._values.records import MergePreview as MergePreview
    from gitstate._values.records import StepRecord as StepRecord
    from gitstate._values.records import Wait as Wait
    from gitstate._workflows.context import Context as Context
    from gitstate._workflows.events import Event as Event
    from gitstate._workflows.events import Replay as Replay
    from gitstate._workflows.events import StateBudgetWarning as StateBudgetWarning
    from gitstate._workflows.events import WorkflowWarning as WorkflowWarning
    from gitstate._workflows.flow import AsyncFlow as AsyncFlow
    from gitstate._workflows.flow import Flow as Flow
    from gitstate._workflows.step import Step as Step
    from gitstate._workflows.step import step as step
    from gitstate._workflows.workflow import Workflow as Workflow
    from gitstate._workflows.workflow import workflow as workflow
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        import importlib

        if name not in _MODULES:
            raise AttributeError(f"module 'gitstate' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"gitstate.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return __all__


del TYPE_CHECKING
