"""A stored job as each kind of reply describes it, within a session's features."""

from decimal import Decimal

from arcp.lease import BUDGET, parse_budget
from arcp.runtime.rules import lifecycle
from arcp.store.rows import JobRow
from arcp.units import timestamp
from arcp.values import Credential
from arcp.wire import features
from arcp.wire import messages as m


def accepted(
    job: JobRow, agreed: frozenset[str], credentials: list[Credential], request_id: str | None
) -> m.Accepted:
    """The same at every repeat of the submit (§7.2)."""
    spec, lease = job.spec, job.spec.lease or {}
    return m.Accepted(
        job_id=job.id,
        agent=_agent(job, agreed),
        lease=lease,
        accepted_at=timestamp(job.created_at),
        lease_constraints=_constraints(job),
        budget=_budget(parse_budget(lease[BUDGET]), agreed) if BUDGET in lease else None,
        credentials=credentials if credentials and features.CREDENTIALS in agreed else None,
        trace_id=spec.trace_id,
        parent_job_id=spec.parent_id,
        delegate_id=spec.delegate_id,
        request_id=request_id,
    )


def subscribed(job: JobRow, agreed: frozenset[str]) -> m.Subscribed:
    return m.Subscribed(
        job_id=job.id,
        current_status=_status(job, agreed),
        agent=_agent(job, agreed),
        lease=job.spec.lease or {},
        lease_constraints=_constraints(job),
        budget=_budget(job.state.budget, agreed),
        parent_job_id=job.spec.parent_id,
        trace_id=job.spec.trace_id,
    )


def summary(job: JobRow, agreed: frozenset[str], last_event_seq: int) -> m.JobSummary:
    created_at, state = timestamp(job.created_at), job.state
    entry = m.JobSummary(
        job_id=job.id,
        agent=_agent(job, agreed),
        status=_status(job, agreed),
        lease=job.spec.lease or {},
        lease_constraints=_constraints(job),
        budget=_budget(state.budget, agreed),
        created_at=created_at,
        submitted_at=created_at,
        last_event_seq=last_event_seq,
        parent_job_id=job.spec.parent_id,
        trace_id=job.spec.trace_id,
    )
    if features.DETAILS in agreed:
        entry.budget = state.budget  # It goes as text, so that it stays exact.
        entry.started_at = _not_before(state.started_at, job.created_at)
        entry.finished_at = _not_before(job.finished_at, max(job.created_at, state.started_at or 0))
        entry.error = state.error
        entry.principal = job.principal
        entry.attempt = state.attempt
        entry.children = list(state.children) if state.children else None
        entry.questions = state.questions if job.status == "input_required" else None
        entry.log_length = job.log_length
        entry.waiting_for = _waiting_for(job)
        entry.message_schema = None if job.ended else state.message_schema
    if features.TEAMS in agreed:
        entry.labels = job.spec.labels
        entry.spent = state.spent
        entry.approvers = state.approvers if job.status == "input_required" else None
        entry.start_at = None if job.spec.start_at is None else timestamp(job.spec.start_at)
        entry.rerun_of = job.spec.rerun_of
        entry.wakes_at = _wakes_at(job)
    return entry


def _wakes_at(job: JobRow) -> str | None:
    if _waiting_for(job) != "timer":
        return None
    time = job.spec.start_at if lifecycle.is_delayed(job) else job.state.wakes_at
    return timestamp(time) if time is not None and time < lifecycle.NEVER else None


def _waiting_for(job: JobRow) -> str | None:
    if job.status == "input_required":
        return "answer"
    if lifecycle.is_delayed(job):
        return "timer"
    return job.state.waiting[0] if job.state.waiting and not job.state.beside else None


def _not_before(time: float | None, earlier: float) -> str | None:
    # A clock can be set back, and two nodes' clocks differ a little.
    return None if time is None else timestamp(max(time, earlier))


def _agent(job: JobRow, agreed: frozenset[str]) -> str:
    return job.agent if features.AGENT_VERSIONS in agreed else job.agent.partition("@")[0]


def _status(job: JobRow, agreed: frozenset[str]) -> str:
    parked = job.status == "input_required" and features.INPUT not in agreed
    return "running" if parked else job.status


def _constraints(job: JobRow) -> m.Constraints | None:
    return m.Constraints(job.spec.expires_at) if job.spec.expires_at else None


def _budget(budget: dict[str, Decimal] | None, agreed: frozenset[str]) -> dict[str, float] | None:
    if not budget or features.BUDGET not in agreed:
        return None
    return {name: float(amount) for name, amount in budget.items()}
