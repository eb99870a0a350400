"""What a child job gets from its parent, and gives back (§9.4, §10)."""

from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec

from arcp import lease as leases
from arcp.errors import Cancelled, InvalidRequest, LeaseSubsetViolation
from arcp.ids import new_id
from arcp.lease import BUDGET, Budget, Lease
from arcp.runtime.agents import operations as enforcement
from arcp.store.rows import JobRow, JobSpec, Signal
from arcp.values import Credential
from arcp.wire import records

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job
    from arcp.runtime.node import Node

_MAX_SHOWN_INPUT = 16 * 1024
_ORPHANED = "its parent job ended"


def derive(parent: "Job", child: JobSpec, asked: Lease) -> None:
    """Complete the child's `spec`, or raise unless it lies within the parent's."""
    spec = parent.row.spec
    if spec.depth >= (limit := parent.node.settings.limits.delegation_depth):
        raise InvalidRequest(f"delegation has reached the delegation_depth limit of {limit}")
    leases.require_subset(asked, spec.lease or {})
    if remaining := parent.row.state.budget:
        # A currency that the child leaves out would otherwise be unlimited for it.
        nothing = dict.fromkeys(remaining, Decimal(0))
        budget = nothing | leases.parse_budget(asked.get(BUDGET, ()))
        _require_funds(parent, budget)
        asked = asked | {BUDGET: leases.amounts(budget)}
    if spec.lease_deadline is not None and (
        child.lease_deadline is None or child.lease_deadline > spec.lease_deadline
    ):
        if child.lease_deadline is not None:
            raise LeaseSubsetViolation(f"the parent's lease expires earlier, at {spec.expires_at}")
        child.expires_at, child.lease_deadline = spec.expires_at, spec.lease_deadline
    child.lease = asked or None
    child.trace_id, child.ttl, child.depth = spec.trace_id, spec.ttl, spec.depth + 1
    child.parent_id, child.delegate_id = parent.id, new_id("del")


def _require_funds(parent: "Job", budget: Budget) -> None:
    remaining = parent.row.state.budget or {}
    for name, amount in budget.items() if remaining else ():
        if name not in remaining or (amount and amount > remaining[name]):
            raise LeaseSubsetViolation(
                f"the child asks for {name}:{amount:f}, and the parent has "
                f"{name}:{remaining.get(name, Decimal(0)):f} left",
                details={"namespace": BUDGET},
            )


def reserve(parent: "Job", child: JobRow) -> None:
    """Check and take in one step, so that children admitted side by side cannot overspend."""
    parent.require_live()
    budget, state = child.state.budget or {}, parent.row.state
    _require_funds(parent, budget)
    if state.children is None:
        state.children = {}
    state.children[child.id] = False
    parent.changed()
    for name, amount in budget.items():
        enforcement.charge(parent, name, amount)


def settle(parent: "Job", child_id: str, unspent: Budget | None) -> None:
    """Once for each child. What it overspent is negative, and is charged."""
    children = parent.row.state.children or {}
    if children.get(child_id) is False and not parent.over:
        children[child_id] = True
        parent.changed()
        for name, amount in (unspent or {}).items():
            enforcement.charge(parent, name, amount.copy_negate())


def release(parent: "Job", child: JobRow) -> None:
    """Undo `reserve`, for a child that was not accepted after all."""
    settle(parent, child.id, child.state.budget)
    (parent.row.state.children or {}).pop(child.id, None)


def announce(parent: "Job", child: JobRow, input: bytes, credentials: list[Credential]) -> None:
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


async def parents_of(node: "Node", children: list[JobRow]) -> dict[str, JobRow]:
    """For `end_if_orphaned`. A parent on this node is given as its own row, which stays current."""
    ids = {row.spec.parent_id for row in children if row.spec.parent_id}
    parents = {id: node.jobs[id].row for id in ids if id in node.jobs}
    for id in ids - parents.keys():
        if isinstance(stored := await node.store.jobs.get(id), JobRow):
            parents[id] = stored
    return parents


def end_if_orphaned(job: "Job", parents: dict[str, JobRow]) -> None:
    """The signal from a parent's end may come after its child is taken from the queue."""
    id = job.row.spec.parent_id
    if id is not None and (id not in parents or parents[id].ended):
        job.fail(Cancelled(_ORPHANED))


def end_children(parent: "Job") -> None:
    """Part of the parent's finish. A child elsewhere keeps its reservation, spent or not."""
    node, budget = parent.node, parent.row.state.budget or {}
    for id, settled in (parent.row.state.children or {}).items():
        child = node.jobs.get(id)
        if settled:
            continue
        if child is None or not child.stored or (child.over and not child.row.ended):
            node.signals.post(id, Signal(_ORPHANED))
            continue
        child.fail(Cancelled(_ORPHANED))
        for name, amount in (child.row.state.budget or {}).items():
            if name in budget:  # with no event: the parent's log has ended
                budget[name] = leases.EXACT.add(budget[name], amount)
