"""Listing jobs, nodes and schedules, and describing one job."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any, cast

import msgspec

from arcp import typed
from arcp.client import paging
from arcp.client.compat import spellings
from arcp.client.exchange import Exchange
from arcp.errors import InvalidRequest, JobNotFound
from arcp.units import parse_time
from arcp.values import JobInfo, NodeInfo, ScheduleInfo, Status, WaitingFor
from arcp.wire import failures, features, teams
from arcp.wire import messages as m

_PAGE = 200


async def jobs(
    exchange: Exchange, filter: m.JobFilter, most_pages: float = math.inf
) -> AsyncGenerator[JobInfo, None]:
    exchange = await exchange.with_room()
    exchange.require(features.LIST_JOBS, "listing jobs")
    if filter.labels or filter.principal is not None or filter.roots:
        exchange.require(features.TEAMS, "listing jobs by label, principal or lineage")
    async with aclosing(paging.pages(exchange, filter, _PAGE, most_pages)) as pages:
        async for page in pages:
            for summary in page:
                yield to_info(summary)


async def describe(exchange: Exchange, job_id: str) -> JobInfo:
    direct = features.DETAILS in exchange.terms.features
    try:
        filter = m.JobFilter(job_id=job_id if direct else None)
        async with aclosing(jobs(exchange, filter, paging.LONGEST_SEARCH)) as all:
            async for info in all:
                if info.id == job_id:
                    return info
        raise JobNotFound(f"the runtime does not list job {job_id}")
    except JobNotFound as error:
        error.job_id = job_id
        raise


def to_info(job: m.JobSummary) -> JobInfo:
    return JobInfo(
        id=job.job_id,
        agent=job.agent,
        status=cast(Status, job.status),
        created_at=_time(spellings.creation_time(job)),
        started_at=_time(job.started_at),
        finished_at=_time(job.finished_at),
        error=failures.to_error(job.error, job.job_id) if job.error else None,
        lease=job.lease or {},
        expires_at=_time(job.lease_constraints and job.lease_constraints.expires_at),
        budget=_budget(job.budget or {}),
        principal=job.principal,
        parent_id=job.parent_job_id,
        trace_id=job.trace_id,
        attempt=job.attempt,
        children=job.children or [],
        questions=job.questions or [],
        waiting_for=cast(WaitingFor | None, job.waiting_for),
        message_schema=job.message_schema if job.waiting_for == "message" else None,
        labels=job.labels or {},
        spent=_budget(job.spent or {}),
        approvers=job.approvers or {},
        start_at=_time(job.start_at),
        rerun_of=job.rerun_of,
    )


async def nodes(exchange: Exchange) -> list[NodeInfo]:
    exchange.require(features.NODES, "listing nodes")
    reply: m.Nodes = await exchange.call(m.ListNodes())
    found: list[NodeInfo] = typed.decode(msgspec.json.encode(reply.nodes), list[NodeInfo], "nodes")
    return found


async def schedules(exchange: Exchange) -> list[ScheduleInfo]:
    exchange.require(features.TEAMS, "listing schedules")
    reply: teams.Schedules = await exchange.call(teams.ListSchedules())
    return reply.schedules or []


def _time(text: Any) -> datetime | None:
    try:
        return parse_time(text, "a time") if text else None
    except InvalidRequest:
        return None


def _budget(counters: dict[str, Any]) -> dict[str, Decimal]:
    budget = {}
    for name, counter in counters.items():
        with suppress(InvalidOperation):
            budget[name] = Decimal(spellings.budget_amount(counter))
    return budget
