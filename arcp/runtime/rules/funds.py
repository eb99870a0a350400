"""Whether a job's budget allows its next operation (§9.6)."""

from arcp import lease as leases
from arcp.errors import BudgetExhausted
from arcp.store.rows import JobRow


def require(job: JobRow, budget: leases.Budget | None = None) -> None:
    for currency, left in (budget or job.state.budget or {}).items():
        if left < 0 or (left == 0 and _zero_is_spent(job, currency)):
            raise BudgetExhausted(f"the {currency} budget is spent", details={"currency": currency})


def _zero_is_spent(job: JobRow, currency: str) -> bool:
    # A child is given zero of what it did not ask for. That stops it only once it spends.
    if job.spec.parent_id is None:
        return True
    return leases.parse_budget((job.spec.lease or {})[leases.BUDGET])[currency] > 0
