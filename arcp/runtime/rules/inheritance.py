"""What a child job may get from its parent (§9.4, §10)."""

from decimal import Decimal

from arcp import lease as leases
from arcp.errors import InvalidRequest, LeaseSubsetViolation
from arcp.ids import new_id
from arcp.lease import BUDGET, Budget, Lease
from arcp.runtime.rules import lifecycle
from arcp.store.rows import JobRow, JobSpec


def derive(parent: JobRow, child: JobSpec, asked: Lease, *, max_depth: int, strict: bool) -> None:
    """Complete the `child`, or raise unless it lies within its parent.

    The patterns of `asked` are known to, from `grants`.
    """
    spec = parent.spec
    if spec.depth >= max_depth:
        raise InvalidRequest(f"delegation has reached the delegation_depth limit of {max_depth}")
    budget = leases.parse_budget(asked.get(BUDGET, ()))
    left_out = set() if strict else (parent.state.budget or {}).keys() - budget.keys()
    if remaining := parent.state.budget:
        # A currency that the child leaves out would otherwise be unlimited for it.
        budget = dict.fromkeys(remaining, Decimal(0)) | budget
        require_affordable(parent, budget)
        asked = asked | {BUDGET: leases.amounts(budget)}
    child.zeros = [name for name, it in budget.items() if not it and name not in left_out] or None
    child.ancestors_deadline = lifecycle.latest_end(spec)
    if spec.lease_deadline is not None:
        if child.lease_deadline is None:
            child.expires_at, child.lease_deadline = spec.expires_at, spec.lease_deadline
        elif child.lease_deadline > spec.lease_deadline:
            raise LeaseSubsetViolation(f"the parent's lease expires earlier, at {spec.expires_at}")
    child.lease = asked or None
    child.trace_id = spec.trace_id
    child.tracestate = child.tracestate or spec.tracestate
    child.ttl = spec.ttl
    child.priority, child.max_running = spec.priority, spec.max_running
    child.quota = spec.quota
    child.depth = spec.depth + 1
    child.parent_id = parent.id
    child.wakes_parent = spec.durable
    child.delegate_id = new_id("del")


def require_affordable(parent: JobRow, budget: Budget) -> None:
    remaining = parent.state.budget
    if not remaining:
        return
    for name, amount in budget.items():
        if name not in remaining or (amount and amount > remaining[name]):
            has = f"{name}:{remaining[name]:f} left" if name in remaining else f"no {name} budget"
            raise LeaseSubsetViolation(
                f"the child asks for {name}:{amount:f}, and the parent has {has}",
                details={"namespace": BUDGET},
            )
