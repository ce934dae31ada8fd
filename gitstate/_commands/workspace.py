"""Where a command works, and the points at which a session looks at that folder."""

from __future__ import annotations

from typing import Any


class Workspace:
    """The user's own folder, with nothing kept of it. A session has one."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder
        """The command's working folder; None is this process's."""

    def to_record(self, value: Any) -> Any:
        """A request, a tool's arguments or its result, as it is matched and recorded."""
        return value

    def to_agent(self, value: Any) -> Any:
        """A recorded answer or result, as the command gets it."""
        return value
