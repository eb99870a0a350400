"""Asking what has been spent."""

from collections.abc import AsyncIterator, Iterable
from datetime import date
from functools import reduce
from typing import Any

from msgspec.structs import replace

from arcp.client.exchange import Exchange
from arcp.client.paging import LONGEST_SEARCH
from arcp.errors import InternalError, InvalidRequest
from arcp.lease import EXACT
from arcp.values import QuotaInfo, Usage
from arcp.wire import features, teams


async def rows(
    exchange: Exchange,
    since: date | str | None,
    until: date | str | None,
    by: str | Iterable[str],
    principal: str | None,
) -> list[Usage]:
    """They are sorted by the fields of `by`, in its order."""
    exchange.require(features.TEAMS, "reports of spending")
    if not isinstance(principal, str | None):
        raise InvalidRequest(f"principal is a name, not {principal!r:.80}")
    fields = _fields(by)
    request = teams.ListUsage(_time(since, "since"), _time(until, "until"), fields, principal)
    groups: dict[tuple[Any, ...], Usage] = {} if fields else {(): Usage()}
    async for row in _parts(exchange, request):
        group = tuple(getattr(row, field) for field in fields)
        groups[group] = _sum(groups[group], row) if group in groups else row
    return [
        replace(row, spent=dict(sorted(row.spent.items()))) for _, row in sorted(groups.items())
    ]


def total(rows: Iterable[Usage]) -> Usage:
    return reduce(_sum, rows, Usage())


async def quotas(exchange: Exchange) -> list[QuotaInfo]:
    exchange.require(features.TEAMS, "quotas")
    reply: teams.Quotas = await exchange.call(teams.ListQuotas())
    return reply.quotas or []


def _fields(by: str | Iterable[str]) -> list[str]:
    fields = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if not all(isinstance(field, str) for field in fields):
        raise InvalidRequest(f"by takes principal, agent, day and month, not {by!r:.80}")
    return fields


def _time(value: date | str | None, name: str) -> str | None:
    if not isinstance(value, date | str | None):
        raise InvalidRequest(f"{name} must be a date, a datetime or ISO text, not {value!r:.80}")
    return value.isoformat() if isinstance(value, date) else value


async def _parts(exchange: Exchange, request: teams.ListUsage) -> AsyncIterator[Usage]:
    """A group may have a part of its sums on each page."""
    for _ in range(LONGEST_SEARCH):
        exchange = await exchange.with_room()
        page: teams.UsageRows = await exchange.call(request)
        for row in page.rows or ():
            yield row
        if not page.next_cursor:
            return
        request = replace(request, cursor=page.next_cursor)
    raise InternalError(
        f"the report has over {LONGEST_SEARCH} pages; ask for fewer days", retryable=False
    )


def _sum(one: Usage, other: Usage) -> Usage:
    added = {name: EXACT.add(one.spent.get(name, 0), more) for name, more in other.spent.items()}
    return replace(one, jobs=one.jobs + other.jobs, spent=one.spent | added)
