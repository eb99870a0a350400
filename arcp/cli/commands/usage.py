"""`arcp usage`: what has been spent, and what the caller's quotas leave."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal

import msgspec

from arcp.cli import text
from arcp.cli.calling.arguments import complete_among, complete_principal
from arcp.cli.calling.client import Client, client_command
from arcp.cli.display import amounts
from arcp.cli.display.output import Span
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Option
from arcp.cli.reading import days
from arcp.cli.reading.quantities import from_flag
from arcp.client.usage import total as total_of
from arcp.lease import EXACT
from arcp.values import QuotaInfo, Usage

_GROUPS = ("principal", "agent", "day", "month")


@client_command(
    Option("--since", metavar="DAY", help="As 2030-01-31, 2030-01 or 7d. Default: this month."),
    Option("--until", metavar="DAY", help="The first day that is left out."),
    Option(
        "--by",
        metavar="GROUP",
        multiple=True,
        help=f"Repeatable: {', '.join(_GROUPS)}. Default: the first two.",
        shell_complete=complete_among(_GROUPS),
    ),
    Option("--principal", metavar="NAME", help="Its spending.", shell_complete=complete_principal),
)
async def usage(
    client: Client, since: str | None, until: str | None, by: Sequence[str], principal: str | None
) -> None:
    """Show what has been spent, by days of UTC, and your quotas."""
    first, end = from_flag(days.day, since, "--since"), from_flag(days.day, until, "--until")
    if first is None and end is None:
        first = days.today().replace(day=1)
    if end is not None and end <= (first or date.min):
        raise Failure(f"--until {end} leaves no day to count: it is the first that is left out")
    groups = _groups(by)
    async with client.connect() as session:
        rows = await session.usage(since=first, until=end, by=groups, principal=principal)
        quotas = await session.quotas()
    total, output = total_of(rows), client.output
    if client.as_json:
        output.json(
            {
                "since": first,
                "until": end,
                "rows": [_fields(row, groups) for row in rows],
                "total": _fields(total, ()),
                "quotas": quotas,
            }
        )
        return
    output.note((f"{'Usage' if rows else 'No usage'} {_period(first, end)} (UTC)", "dim"))
    if rows:
        table = [[*(_cell(row, one) for one in groups), *_sums(row)] for row in rows]
        last = [(cell, "bold") for cell in ("total", *[""] * (len(groups) - 1), *_sums(total))]
        output.table([*map(str.upper, groups), "JOBS", "SPENT"], [*table, last])
    if rows and quotas:
        output.line()
    if quotas:
        output.table(("YOUR QUOTA", "LIMIT", "SPENT", "LEFT", "RESETS"), map(_quota_row, quotas))


def _groups(written: Sequence[str]) -> list[str]:
    groups = list(dict.fromkeys(re.findall(r"[^\s,]+", " ".join(written).lower())))
    for one in groups:
        if one not in _GROUPS:
            raise Failure(f"--by: unknown group {one!r}; {text.suggestion(one, _GROUPS)}")
    return groups or list(_GROUPS[:2])


def _fields(row: Usage, groups: Sequence[str]) -> dict[str, object]:
    fields = msgspec.structs.asdict(row)
    return {name: fields[name] for name in (*groups, "jobs", "spent")}


def _period(first: date | None, end: date | None) -> str:
    if end is None:
        return f"since {first}"
    through = f"through {end - timedelta(days=1)}"
    return through if first is None else f"from {first} {through}"


def _cell(row: Usage, group: str) -> str:
    shown = text.literal(str(getattr(row, group) or ""))
    return shown.removesuffix("-01") if group == "month" else shown


def _sums(row: Usage) -> tuple[str, str]:
    return str(row.jobs), amounts.by_currency(dict(sorted(row.spent.items())))


def _quota_row(quota: QuotaInfo) -> tuple[Span | str, ...]:
    def money(amount: Decimal) -> str:
        return amounts.by_currency({quota.currency: amount})

    left = EXACT.subtract(quota.limit, quota.spent)
    return (
        quota.period,
        money(quota.limit),
        money(quota.spent),
        money(left) if left > 0 else ("nothing", "red"),
        amounts.coming(quota.resets_at),
    )
