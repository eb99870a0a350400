"""Whether a job's budget allows its next operation (§9.6)."""

from collections.abc import Mapping
from decimal import Decimal

from arcp import lease as leases
from arcp.errors import BudgetExhausted
from arcp.lease import BUDGET, BudgetLike, LeaseLike
from arcp.store.rows import JobRow, JobSpec


def require(job: JobRow, budget: leases.Budget | None = None) -> None:
    for currency, left in (budget or job.state.budget or {}).items():
        if left < 0 or (left == 0 and currency not in _left_out(job.spec)):
            raise BudgetExhausted(f"the {currency} budget is spent", details={"currency": currency})


def is_granted(lease: leases.Lease, target: str) -> bool:
    """The `target` is a currency, or an entry of the lease as it is written there."""
    entries = lease.get(BUDGET, ())
    currency = target.partition(":")[0] if target in entries else target
    return bool(leases.parse_budget(entries).get(leases.currency(currency)))


def passed_on(
    parent: JobSpec, lease: LeaseLike | None, budget: BudgetLike | None
) -> tuple[LeaseLike | None, BudgetLike | None]:
    """A child's lease and budget, less the zeros that are only copied from the parent's own.

    So `ctx.lease` and `ctx.budget` pass on a currency that was left out as left out.
    """
    if not (left_out := _left_out(parent)):
        return lease, budget
    if isinstance(budget, Mapping):
        budget = {
            name: amount
            for name, amount in budget.items()
            if not (name in left_out and isinstance(amount, Decimal) and amount.is_zero())
        } or None
    if isinstance(lease, Mapping) and isinstance(entries := lease.get(BUDGET), list) and entries:
        zeros = [f"{name}:0" for name in left_out]
        lease = {name: patterns for name, patterns in lease.items() if name != BUDGET}
        if kept := [entry for entry in entries if entry not in zeros]:
            lease[BUDGET] = kept
    return lease, budget


def _left_out(spec: JobSpec) -> set[str]:
    """A child has zero of each currency that its parent left out, and may work until it spends."""
    if spec.parent_id is None:
        return set()
    granted = leases.parse_budget((spec.lease or {}).get(BUDGET, ()))
    return {name for name, amount in granted.items() if not amount} - set(spec.zeros or ())
