"""Asking what has been spent."""

from collections.abc import Iterable
from datetime import date

from arcp.client.exchange import Exchange
from arcp.values import QuotaInfo, Usage
from arcp.wire import features, teams


async def rows(
    exchange: Exchange,
    since: date | str | None,
    until: date | str | None,
    by: str | Iterable[str],
    principal: str | None,
) -> list[Usage]:
    exchange.require(features.TEAMS, "reports of spending")
    request = teams.ListUsage(
        since=None if since is None else str(since),
        until=None if until is None else str(until),
        by=[by] if isinstance(by, str) else list(by),
        principal=principal,
    )
    reply: teams.UsageRows = await exchange.call(request)
    return reply.rows or []


async def quotas(exchange: Exchange) -> list[QuotaInfo]:
    exchange.require(features.TEAMS, "quotas")
    reply: teams.Quotas = await exchange.call(teams.ListQuotas())
    return reply.quotas or []
