"""Whether a job's budget allows its next operation (§9.6)."""

from arcp import lease as leases
from arcp.errors import BudgetExhausted
from arcp.store.rows import JobRow


def require(job: JobRow, budget: leases.Budget | None = None) -> None:
    granted: leases.Budget = {}
    for currency, left in (budget or job.state.budget or {}).items():
        if left == 0 and job.spec.parent_id is not None:
            # A child is given zero of what it did not ask for. That stops it only once it spends.
            granted = granted or leases.parse_budget((job.spec.lease or {})[leases.BUDGET])
            if not granted[currency]:
                continue
        if left <= 0:
            raise BudgetExhausted(f"the {currency} budget is spent", details={"currency": currency})
