"""The answers sent to a workflow."""

from __future__ import annotations

from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._format.entries import ANSWER
from gitstate._format.names import check_name
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import History
from gitstate._values.positions import lane_of


def inbox(branch: str, name: str) -> str:
    return slot_for("inbox", branch, name)


def send(history: History, log: CallLog, branch: str, name: str, value: Any, request_id: str | None) -> None:
    head = history.step(history.head(branch))
    if head.branch == branch and "." in head.position and branch.endswith("." + lane_of(head.position)):
        raise InvalidArgument(
            f"{branch!r} is a parallel branch, and nothing would read an answer sent there.",
            "Send it to the branch that the workflow runs on, which is main unless it is a fork.",
        )
    name = history.plain(check_name(name, "an answer"))  # redacted, as the wait's name is
    slot = inbox(branch, name)
    # Entries with one id count once, so a retry is harmless even when it races the first try.
    id = "" if request_id is None else slot_for(slot, check_name(request_id, "a request"))
    if not (id and log.find(id)):
        fields = {"name": name, "branch": branch}
        log.append(ANSWER, f"answer {name}", slot, fields, {"value": history.plain(value)}, id=id)
