"""A job's costs, on their way into its row and its principal's totals."""

from collections.abc import Callable
from decimal import Decimal

from arcp.lease import EXACT
from arcp.runtime.core.spending import Spending
from arcp.runtime.rules import costs, quota
from arcp.store.batch import Batch
from arcp.store.rows import JobRow
from arcp.store.spending import Cost

MODEL_CURRENCY = "USD"


class Expenses:
    """Only its `Job` calls it, and makes it at the first cost."""

    def __init__(self, job: JobRow, spending: Spending) -> None:
        self.has_warned = False
        # These are by day and currency, and commit with their events.
        self.unstored: dict[tuple[int, str], Decimal] = {}
        self._job = job
        self._spending = spending

    def why_uncountable(self, currency: str, redact: Callable[[bytes], bytes]) -> str | None:
        """No crowd of other currencies can hide one that a quota caps, or that of models."""
        job, spent = self._job, self._job.state.spent or {}
        if currency == MODEL_CURRENCY or quota.has_currency(job.spec.quota, currency):
            return None
        if not costs.is_countable(currency) or redact(name := currency.encode()) != name:
            return f"its unit is not a name of 1 to {costs.LONGEST_UNIT} printable characters"
        if currency not in spent and len(spent) >= costs.MOST_IN_A_JOB:
            return f"the job has used {costs.MOST_IN_A_JOB} other currencies"
        if not self._spending.has_room_for(job.principal, currency):
            return f"{job.principal} has used {costs.MOST_IN_A_DAY} other currencies today"
        return None

    def add(self, currency: str, amount: Decimal) -> None:
        state, day = self._job.state, self._spending.today()
        spent = state.spent or {}
        state.spent = spent | {currency: EXACT.add(spent.get(currency, 0), amount)}
        self.unstored[day, currency] = EXACT.add(self.unstored.get((day, currency), 0), amount)
        self._spending.count(self._job.principal, day, currency, amount)

    def write_to(self, batch: Batch) -> None:
        job, unstored, self.unstored = self._job, self.unstored, {}
        for (day, currency), amount in unstored.items():
            batch.costs.append(Cost(job.id, job.principal, day, job.agent, currency, amount))
