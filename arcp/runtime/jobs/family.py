"""A parent's account of its children: what it reserves for each, and what comes back (§10)."""

from typing import Any

import msgspec

from arcp import typed
from arcp.errors import Cancelled
from arcp.lease import Budget
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import inheritance
from arcp.store.rows import JobRow
from arcp.typed import masking
from arcp.values import Credential
from arcp.wire import records

ORPHANED = "its parent job ended"

_MAX_SHOWN_INPUT = 16 * 1024


def reserve(parent: Job, child: JobRow) -> None:
    """Check and take in one step, so that children admitted side by side cannot overspend."""
    if parent.over:
        raise Cancelled(f"job {parent.id} has ended")
    budget = child.state.budget or {}
    inheritance.require_affordable(parent.row, budget)
    parent.note_child(child.id, settled=False)
    if parent.row.spec.durable:
        parent.note_announced(child.id, announced=False)
    for currency, amount in budget.items():
        parent.draw(currency, amount)


def settle(parent: Job, child_id: str, unspent: Budget | None) -> None:
    """It counts once for each child. What the child overspent is negative, and is taken."""
    if parent.children.get(child_id) is False:
        parent.note_child(child_id, settled=True)
        for currency, amount in (unspent or {}).items():
            parent.draw(currency, amount.copy_negate())


def child_ended(parent: Job, child_id: str, unspent: Budget | None) -> None:
    """For a durable parent, which may have no attempt to see that for itself."""
    settle(parent, child_id, unspent)
    parent.wake_if_waiting_for("child")


def release(parent: Job, child: JobRow) -> None:
    """Undo `reserve`, for a child that was not accepted after all."""
    settle(parent, child.id, child.state.budget)
    parent.forget_child(child.id)
    parent.note_announced(child.id, announced=True)


def mask_input(
    parent: Job, key: str | None, input: Any, whole: bytes, schema: dict[str, Any] | None
) -> None:
    if len(whole) > _MAX_SHOWN_INPUT:
        return
    if (masked := masking.masked(typed.encode(input, "the input"), schema)) != whole:
        parent.masked_inputs = parent.masked_inputs or {}
        parent.masked_inputs[key] = masked


def announce(
    parent: Job, child: JobRow, key: str | None, input: bytes, credentials: list[Credential]
) -> None:
    input = (parent.masked_inputs or {}).get(key, input)
    if parent.row.spec.durable:  # Each replay submits the child again.
        if child.id not in (parent.row.state.unannounced or ()):
            return
        parent.note_announced(child.id, announced=True)
    body: dict[str, Any] = {
        "delegate_id": child.spec.delegate_id,
        "child_job_id": child.id,
        "agent": child.agent,
        "input": msgspec.Raw(input) if len(input) <= _MAX_SHOWN_INPUT else f"({len(input)} bytes)",
        "lease_request": child.spec.lease or {},
    }
    if credentials:
        parent.log.keep_secrets(child.id, credentials)
    parent.emit(records.DELEGATE, b"delegate", msgspec.json.encode(body))
