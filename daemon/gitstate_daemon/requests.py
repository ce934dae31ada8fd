"""The bodies of requests. Their shapes are checked here, and their meaning by the store."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gitstate._store.history import MAIN
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE

RequestId = Annotated[
    str | None, Field(description="Makes a retry safe: the same id gets the first answer, after a restart too.")
]
Agent = Annotated[str | None, Field(description="Who is writing. It becomes the commit's author.")]
Into = Annotated[str, Field(description="The branch that gets the commit.")]
ExpectedHead = Annotated[str | None, Field(description="The head that the branch must still have; else a 409.")]
Rules = Annotated[dict[str, str], Field(description="Path patterns with their merge rules, such as append or sum.")]
Schema = Annotated[dict[str, Any] | None, Field(alias="schema", description="A JSON Schema that states must fit.")]


class Body(BaseModel):
    # A misspelt field must not turn into an empty commit.
    model_config = ConfigDict(strict=True, extra="forbid")

    def fields(self, *left_out: str) -> dict[str, Any]:
        """As keyword arguments for the store. The values are not copied."""
        return {name.removesuffix("_"): _plain(value) for name, value in vars(self).items() if name not in left_out}


def _plain(value: Any) -> Any:
    if isinstance(value, Body):
        return {name: getattr(value, name) for name in value.model_fields_set}
    return [_plain(item) if isinstance(item, Body) else item for item in value] if type(value) is list else value


class Create(Body):
    name: str
    state: Annotated[Any, Field(description="The first state: an object.")] = None
    rules: Rules = Field(default_factory=dict)
    schema_: Schema = None
    max_temperature: float = DEFAULT_MAX_TEMPERATURE
    labels: Annotated[dict[str, str] | None, Field(description="Names with values, to find the run by.")] = None
    request_id: RequestId = None


class Commit(Body):
    """Give `set`, `append`, `extend` and `delete`, which apply in that order; or `patch`; or `state`."""

    base: Annotated[str, Field(description="The snapshot that this step read: its hash, or any other revision.")]
    step: Annotated[str, Field(description="The step's name.")]
    set: Annotated[dict[str, Any] | None, Field(description="Paths with their new values.")] = None
    append: Annotated[dict[str, Any] | None, Field(description="Paths of lists, each with one item to add.")] = None
    extend: Annotated[dict[str, list[Any]] | None, Field(description="Paths of lists, with items to add.")] = None
    delete: Annotated[list[str] | None, Field(description="Paths to remove.")] = None
    patch: Annotated[list[dict[str, Any]] | None, Field(description="A JSON Patch (RFC 6902).")] = None
    state: Annotated[Any, Field(description="A whole new state: an object.")] = None
    branch: Annotated[str | None, Field(description="Default: the base's. A new one starts at the base.")] = None
    agent: Agent = None
    reads: Annotated[list[str], Field(description="The paths that the step read.")] = Field(default_factory=list)
    calls: Annotated[
        list[dict[str, Any]], Field(description="Its model and tool calls, with the fields of a Call.")
    ] = Field(default_factory=list)
    creative: Annotated[bool, Field(description="Lets its calls exceed the run's temperature limit.")] = False
    request_id: RequestId = None


class Branch(Body):
    name: str
    base: Annotated[str, Field(description="The revision at which it starts.")] = MAIN
    request_id: RequestId = None


class Side(Body):
    """One exact snapshot, with the name that conflicts and the merge's record give it."""

    id: str
    branch: str


class Resolution(Body):
    path: str
    value: Annotated[Any, Field(description="Leave it out to delete the path.")] = None


class PreviewMerge(Body):
    branches: Annotated[list[str | Side], Field(description="In the order that rules such as `append` follow.")]
    into: Into = MAIN
    resolutions: list[Resolution] = Field(default_factory=list)


class Merge(PreviewMerge):
    base: ExpectedHead = None
    on_stale: Literal["record", "fail"] = "record"
    step: str = "merge"
    agent: Agent = None
    request_id: RequestId = None


class Adopt(Body):
    branch: str | Side
    into: Into = MAIN
    base: ExpectedHead = None
    agent: Agent = None
    request_id: RequestId = None


class SetRules(Body):
    rules: Rules
    branch: str = MAIN
    request_id: RequestId = None


class SetSchema(Body):
    schema_: Schema = None
    state: Annotated[Any, Field(description="The state of `base`, migrated to fit.")] = None
    base: ExpectedHead = None
    branch: str = MAIN
    request_id: RequestId = None


class SetStatus(Body):
    status: Literal["waiting", "failed", "done"]
    name: Annotated[str | None, Field(description="The step's name; a question's is `answer` by default.")] = None
    ask: Annotated[Any, Field(description="The question, with `waiting`.")] = None
    error: Annotated[str | None, Field(description="What went wrong, with `failed`.")] = None
    branch: str = MAIN
    agent: Agent = None
    request_id: RequestId = None


class Send(Body):
    name: Annotated[str, Field(description="The name of the workflow's wait.")]
    value: Annotated[Any, Field(description="The answer. Default: null.")] = None
    to: Annotated[str | None, Field(description="The id of the one question that it may answer.")] = None
    branch: str = MAIN
    agent: Agent = None
    request_id: RequestId = None


class Cancel(Body):
    reason: str = ""
    branch: str = MAIN
    agent: Agent = None


class Watch(Body):
    after: Annotated[dict[str, str] | None, Field(description="Branches with hashes. Default: from now.")] = None
    branch: str | None = None
    path: str | None = None
    timeout: Annotated[float | None, Field(ge=0, le=1e18, description="End after this many quiet seconds.")] = None
