"""Which of a durable agent's events and costs it has reported before.

Outside its steps they are counted, and the job's state has three numbers for the latest: the last
outcome that the agent had been given, how many it had reported since, and how many in all. The
place survives an edit that adds an event, and the total survives a change in timing.
"""

from decimal import Decimal

from arcp import lease as leases
from arcp.runtime.calls.scope import Scope
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.recording import Entry


class Echo:
    amid_model_calls = False  # The replay has yet to ask for some recorded answers.

    def __init__(self, job: Job, recorded: int) -> None:
        self._job = job
        self._recorded = recorded  # Earlier attempts wrote the entries up to this number.
        self._before = job.row.state.emitted or (0, 0, 0)
        self._after = self._since = self._total = 0
        lease = job.row.spec.lease or {}
        self._budget_then = leases.parse_budget(lease.get(leases.BUDGET, ()))

    def is_passing(self, scope: Scope) -> bool:
        """Whether an earlier attempt reported what this scope would report next."""
        if scope.id:  # A step that runs again is past its records once it has used them up.
            return scope.replaying
        if scope.last_handed > self._recorded:
            return False
        after, since, total = self._before
        place = (scope.last_handed, self._since if scope.last_handed == self._after else 0)
        return place < (after, since) or self._total < total

    def is_repeat(self, scope: Scope) -> bool:
        """Call it once for each event."""
        passing = self.is_passing(scope)
        if not scope.id:
            if scope.last_handed != self._after:
                self._after, self._since = scope.last_handed, 0
            self._since += 1
            self._total += 1
            if not passing:
                self._job.note(emitted=(self._after, self._since, self._total))
        return passing

    # An agent may steer by its budget, so a replay shows what remained at the time.

    def is_in_the_past(self, scope: Scope) -> bool:
        """Whether an earlier attempt is known to have gone on from here."""
        amid_calls = self.amid_model_calls and scope.last_handed <= self._recorded
        return amid_calls or scope.replaying or self.is_passing(scope)

    def budget(self, scope: Scope) -> dict[str, Decimal]:
        if self.is_in_the_past(scope):
            return dict(self._budget_then)
        return dict(self._job.row.state.budget or {})

    def recalled(self, outcome: Entry) -> None:
        if outcome.budget is not None:
            self._budget_then = outcome.budget

    def spent(self, unit: str, amount: Decimal) -> None:
        if (currency := leases.currency(unit)) in self._budget_then:
            self._budget_then[currency] = leases.EXACT.subtract(self._budget_then[currency], amount)
