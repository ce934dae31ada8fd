"""The store as Model Context Protocol tools. A tool's docstring is what the model reads."""

import functools
import importlib.metadata
from collections.abc import Callable
from typing import Annotated, Any, Literal

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from gitstate._client.wire import conflict_document, document, error_document
from gitstate._errors import GitStateError, InvalidArgument, PolicyViolation
from gitstate._format.names import check_name
from gitstate._store.history import MAIN, nearest
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.decisions import DECISIONS, decision_entry, overwrites_decisions
from gitstate._values.paths import brief, describe_path, parse_path
from gitstate._values.rules import normalise_rules
from gitstate._values.tagged import dumps, tag, untag
from gitstate_daemon.mcp_explain import ExplainingTools, Revision, RunName
from gitstate_daemon.operations import log_page

_INSTRUCTIONS = """\
gitstate keeps the shared state of a task as a run: a history of frozen snapshots, each named by a hash.
Read a snapshot, do your work, then commit with that snapshot's hash as `base`. If another agent got there first, the
commit is refused as stale: read again and redo the work. To work beside others, commit to a branch of your own and
merge it. A path is keys joined by slashes, such as outputs/plan or notes/0.
To find out why a run went wrong, compare it with a good one or blame a value, then read that step's calls."""

_LARGEST_READ = 100_000
_MOST_KEYS_SHOWN = 50

Base = Annotated[str, Field(description="The hash of the snapshot that you read: `id` in the last result.")]
Target = Annotated[str | None, Field(description="Default: the base's branch. A new branch starts at the base.")]
RequestId = Annotated[str | None, Field(description="Any unique text. Repeating a call with it writes nothing twice.")]
ByPath = dict[str, Any] | None
_Tool = Callable[..., dict[str, Any]]


class _Tools:
    def __init__(self, store: Store, agent: str) -> None:
        self._store = store
        self._agent = agent

    def list_runs(self) -> dict[str, Any]:
        """List the names of the runs in the store."""
        return {"runs": self._store.list()}

    def create(
        self,
        run: RunName,
        state: Annotated[ByPath, Field(description='The first state, such as {"goal": "...", "notes": []}.')] = None,
        rules: Annotated[
            dict[str, str] | None,
            Field(
                description="How to merge a path that two branches both changed: append, union, by_key:FIELD, sum, "
                'max, min, agree, first or last. For example {"notes": "append"}. Decisions always append.'
            ),
        ] = None,
    ) -> dict[str, Any]:
        """Start a new run, and get its first snapshot."""
        given = normalise_rules(rules)
        if given.get(DECISIONS, "append") != "append" or given.get("", "agree") != "agree":
            raise PolicyViolation(
                f"A rule for {DECISIONS!r}, or for the whole state, could make a merge lose decisions.",
                "Leave it out: decisions always append.",
            )
        created = self._store.create(run, untag(state), rules={DECISIONS: "append", **given})
        return _summary(created.head())

    def read(
        self,
        run: RunName,
        revision: Revision = MAIN,
        path: Annotated[str, Field(description="Read only this path. Default: the whole state.")] = "",
    ) -> dict[str, Any]:
        """Read a snapshot's state, or one path of it, as `value`.

        Keep the result's `id`: give it as `revision` to read more of the same snapshot, and as `base` to commit.
        """
        snapshot = self._store.open(run).at(revision)
        value = snapshot.get(path)
        if (size := len(dumps(value))) > _LARGEST_READ and isinstance(value, dict | list):
            raise InvalidArgument(
                f"The value at {describe_path(parse_path(path))} has {size:,} bytes, too many to read at once.",
                "Read a path below it.",
                id=snapshot.id,
                length=len(value),
                **({"keys": list(value)[:_MOST_KEYS_SHOWN]} if isinstance(value, dict) else {}),
            )
        return {"id": snapshot.id, "branch": snapshot.branch, "number": snapshot.number, "value": value}

    def commit(
        self,
        run: RunName,
        base: Base,
        step: Annotated[str, Field(description="A short name for what you did, such as 'draft plan'.")],
        set: Annotated[ByPath, Field(description='Paths with new values: {"outputs/plan": ["book"]}.')] = None,
        append: Annotated[ByPath, Field(description='Lists, each with one item to add: {"notes": "text"}.')] = None,
        delete: Annotated[list[str] | None, Field(description="Paths to remove.")] = None,
        reads: Annotated[list[str] | None, Field(description="The paths that your work depends on.")] = None,
        branch: Target = None,
        request_id: RequestId = None,
    ) -> dict[str, Any]:
        """Save changes as a new snapshot on top of `base`. Earlier snapshots stay as they are.

        Fails with stale_snapshot if the branch has moved past `base`. Then read it again and redo the work, or
        commit to a new `branch` and merge.
        """
        if not (set or append or delete):
            raise InvalidArgument("The commit has no changes.", "Give set, append or delete.")
        paths = [*(set or ()), *(append or ()), *(delete or ())]
        if overwrites_decisions(*map(parse_path, paths)):
            raise PolicyViolation(
                f"A commit cannot change {DECISIONS!r}, or the whole state at once.",
                "Name each path, and use the decide tool to make or supersede a decision.",
            )
        edits = {"set": untag(set), "append": untag(append), "delete": delete, "reads": reads or ()}
        opened = self._store.open(run)
        return _summary(opened.commit(base, step, **edits, branch=branch, agent=self._agent, request_id=request_id))

    def decide(
        self,
        run: RunName,
        base: Base,
        name: Annotated[str, Field(description="What is being decided, such as 'database'.")],
        value: Annotated[str | bool | int | float | list[Any] | dict[str, Any], Field(description="The choice.")],
        why: Annotated[str, Field(description="The reason, for the agents and people who come later.")],
        branch: Target = None,
        request_id: RequestId = None,
    ) -> dict[str, Any]:
        """Record a decision in the state's `decisions` list, as a new snapshot on top of `base`.

        Decisions are never edited. Deciding the same name again supersedes the earlier one, and both are kept.
        """
        snapshot = self._store.open(run).at(base)
        step = f"decide {name}"[:200]
        entry = decision_entry(snapshot.get(DECISIONS, []), name, untag(value), why, step)
        return _summary(
            snapshot.run.commit(
                snapshot, step, append={DECISIONS: entry}, branch=branch, agent=self._agent, request_id=request_id
            )
        )

    def branch(
        self,
        run: RunName,
        name: Annotated[str, Field(description="The new branch's name.")],
        base: Revision = MAIN,
    ) -> dict[str, Any]:
        """Start a branch, to work beside other agents or to try an alternative. Then give commits that `branch`."""
        return _summary(self._store.open(run).branch(name, base))

    def merge(
        self,
        run: RunName,
        branches: Annotated[list[str], Field(description="The branches to bring in, in order.")],
        into: Annotated[str, Field(description="The branch that gets the result.")] = MAIN,
        resolutions: Annotated[ByPath, Field(description="For each path in conflict, the value to keep.")] = None,
        on_stale: Annotated[
            Literal["record", "fail"], Field(description="What to do if one side read a path that another changed.")
        ] = "record",
        preview: Annotated[bool, Field(description="Only show the changes and conflicts.")] = False,
        request_id: RequestId = None,
    ) -> dict[str, Any]:
        """Merge branches. Changes to different paths combine; a path changed on two sides needs one of the run's rules.

        Otherwise it fails with merge_conflict, lists each side's value and changes nothing. Then call it again with
        `resolutions`.
        """
        opened, settled = self._store.open(run), untag(resolutions)
        if overwrites_decisions(*map(parse_path, resolutions or ())):
            hint = f"Give the run the rule {{{DECISIONS!r}: 'append'}}, which keeps the decisions of every branch."
            raise PolicyViolation(f"A resolution cannot replace {DECISIONS!r}, or the whole state.", hint)
        if preview:
            found = opened.preview_merge(branches, into, resolutions=settled)
            return {**document(found), "conflicts": [conflict_document(conflict) for conflict in found.conflicts]}
        merged = opened.merge(
            branches, into, resolutions=settled, on_stale=on_stale, agent=self._agent, request_id=request_id
        )
        return {**_summary(merged), "merge": merged.step.merge}

    def log(
        self,
        run: RunName,
        revision: Revision = MAIN,
        limit: Annotated[int, Field(ge=1, le=200, description="How many snapshots.")] = 20,
        cursor: Annotated[str | None, Field(description="The last result's `cursor`, to see older ones.")] = None,
    ) -> dict[str, Any]:
        """Show a run's branches and its history, newest first: who did each step, and which paths it wrote."""
        opened = self._store.open(run)
        page = log_page(opened, revision, limit, cursor)
        return {"branches": opened.branches(), **page, "snapshots": [_summary(found) for found in page["snapshots"]]}

    def diff(self, run: RunName, old: Revision, new: Revision) -> dict[str, Any]:
        """Show each path at which two snapshots differ, with its old and new value."""
        return {"changes": document(self._store.open(run).diff(old, new))}


class _Server(MCPServer):
    """Refuses arguments that a tool does not take. Dropped, they would lose a change that the model believes saved."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        known = next((tool.input_schema["properties"] for tool in await self.list_tools() if tool.name == name), None)
        if known is not None and (unknown := [key for key in arguments if key not in known]):
            hint = f"{nearest(unknown[0], known)}It takes {', '.join(known) or 'none'}. Nothing was done."
            error = InvalidArgument(f"The tool {name} has no argument {brief(unknown[0])}.", hint)
            return _result(error_document(error), failed=True)
        return await super().call_tool(name, arguments, context)


def make_server(store: Store, agent: str) -> MCPServer:
    version = importlib.metadata.version("gitstate-store")
    server = _Server("gitstate", instructions=_INSTRUCTIONS, version=version, log_level="WARNING")
    tools = _Tools(store, check_name(agent, "an agent"))
    reading: list[_Tool] = [tools.list_runs, tools.read, tools.log, tools.diff]
    explaining = ExplainingTools(store)
    reading += [explaining.calls, explaining.blame, explaining.compare]
    writing: list[_Tool] = [tools.create, tools.commit, tools.decide, tools.branch, tools.merge]
    for tool in reading + writing:
        hints = ToolAnnotations(read_only_hint=tool in reading, destructive_hint=False, open_world_hint=False)
        server.tool(annotations=hints, structured_output=False)(_as_tool(tool))
    return server


def _as_tool(tool: _Tool) -> Callable[..., CallToolResult]:
    @functools.wraps(tool)
    def call(**arguments: Any) -> CallToolResult:
        try:
            return _result(tool(**arguments))
        except GitStateError as error:
            return _result(error_document(error), failed=True)

    return call


def _result(data: dict[str, Any], *, failed: bool = False) -> CallToolResult:
    text = TextContent(type="text", text=dumps(data).decode())
    return CallToolResult(content=[text], structured_content=tag(data), is_error=failed)


def _summary(snapshot: Snapshot) -> dict[str, Any]:
    step = snapshot.step
    place = {"id": snapshot.id, "branch": snapshot.branch, "number": snapshot.number}
    return {**place, "step": step.name, "kind": step.kind, "agent": step.agent, "writes": step.writes}
