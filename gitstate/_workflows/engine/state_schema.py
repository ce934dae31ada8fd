"""The shape of a workflow's state: the standard fields, a schema on top, and migrating to a newer one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._store.schemas import check_schema
from gitstate._store.snapshot import Snapshot
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import brief
from gitstate._values.plain import to_plain, to_typed
from gitstate._values.records import CURRENT_STEP

STANDARD_RULES = {CURRENT_STEP: "last", DECISIONS: "append"}

Migration = Callable[[dict[str, Any]], Any]


class StateSchema:
    """A workflow's `schema=` and `migrate=`, applied to its states."""

    def __init__(self, model: Any, migrate: Migration | None) -> None:
        if model is not None and not hasattr(model, "model_fields"):
            raise InvalidArgument(f"schema= is {brief(model)}.", "Give a pydantic model class.")
        self.model = model
        self._migrate = migrate

    def first_state(self, given: Any) -> dict[str, Any]:
        """A model adds its fields to the standard ones; one that forbids extras replaces them."""
        given = to_plain({} if given is None else given)
        if type(given) is not dict:
            raise InvalidState("A run's first state must be a JSON object.", 'For example {"goal": "..."}.', path="")
        standard: dict[str, Any] = {"goal": "", CURRENT_STEP: None, "outputs": {}, DECISIONS: [], "variables": {}}
        if self.model is None:
            return standard | given
        if CURRENT_STEP in self._fields():
            standard[CURRENT_STEP] = ""
        required = {name: standard[name] for name, needed in self._fields().items() if needed and name in standard}
        required.pop("goal", None)
        kept = {} if self.model.model_config.get("extra") == "forbid" else standard
        return kept | given | self._validated(required | given)

    def check(self, state: Callable[[], Any]) -> None:
        """Run the model's own validators, which its JSON Schema in the run cannot express."""
        if self.model is not None:
            to_typed(state(), self.model)

    def is_current(self, schema: dict[str, Any] | None) -> bool:
        return self.model is None or schema == self._json_schema

    @functools.cached_property
    def _json_schema(self) -> dict[str, Any] | None:
        return check_schema(self.model)

    def check_upgrade(self, head: Snapshot, changed: dict[str, Any] | None = None) -> None:
        """Fail early, before anything is written, if the run cannot be brought under this schema."""
        try:
            if not self.is_current(head.schema):
                self.migrated(changed or head.state)
        except InvalidState as error:
            raise InvalidState(
                f"Run {head.run.name!r} was written under another schema. {error.message}",
                "Give the workflow migrate=, a function from the old state to the new one. The run is unchanged.",
                **error.details,
            ) from None

    def upgrade(self, head: Snapshot) -> None:
        """Commit this schema on a branch that has another, migrating the state if it needs that."""
        if not self.is_current(head.schema):
            migrate = None if self._fits(head.state) else self.migrated
            head.run.set_schema(self.model, migrate=migrate, branch=head.branch)

    def migrated(self, state: dict[str, Any]) -> dict[str, Any]:
        """An older state as today's code expects it."""
        if self.model is None or self._fits(state):
            return state
        if self._migrate:
            state = to_plain(self._migrate(state))
        validated = self._validated(state)
        return {**state, **validated}

    def _fields(self) -> dict[str, bool]:
        return {field.alias or name: field.is_required() for name, field in self.model.model_fields.items()}

    def _validated(self, state: dict[str, Any]) -> dict[str, Any]:
        return dict(to_plain(to_typed(state, self.model)))

    def _fits(self, state: dict[str, Any]) -> bool:
        try:
            self._validated(state)
        except InvalidState:
            return False
        return self._fields().keys() <= state.keys()
