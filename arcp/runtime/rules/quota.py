"""What a principal may spend in a day or a month. Days are counted from 1970, in UTC."""

import calendar
import logging
import re
from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from arcp import lease as leases
from arcp.errors import BudgetExhausted, InvalidRequest
from arcp.store.spending import DAY
from arcp.units import moment, utc_text
from arcp.values import QuotaInfo

logger = logging.getLogger("arcp.runtime")

Quota = dict[str, leases.Budget]  # It is by period.
Days = Mapping[int, leases.Budget]  # This is what a principal has spent on each.

PERIODS: tuple[Literal["day", "month"], ...] = ("day", "month")

_EPOCH = date(1970, 1, 1).toordinal()
_MOST_CURRENCIES = 100  # Each job's row has them all.
_EXAMPLE = '{"month": "USD:2000"}'
# It has only the letters of USD, or one wrong one, or is the word. BSD, RSD and USN are real.
_NEARLY_USD = re.compile(r"(?i)(?!BSD|RSD|USN)([USD]{2,4}|.SD|U.D|US.|(US.?)?DOLLARS?)")


def parse(written: Mapping[str, leases.BudgetLike] | None) -> Quota | None:
    if written is None:
        return None
    if not isinstance(written, Mapping):
        raise InvalidRequest(f"a quota is a dict like {_EXAMPLE}, not {written!r:.80}")
    if not written:
        raise InvalidRequest(f"the quota is empty; give one like {_EXAMPLE}, or None for no quota")
    for period in written:
        if period not in PERIODS:
            raise InvalidRequest(f"a quota's period is day or month, not {period!r:.80}")
    return {period: _limits(period, written[period]) for period in PERIODS if period in written}


def _limits(period: str, written: leases.BudgetLike) -> leases.Budget:
    try:
        amounts = leases.amounts(written)
        limits = leases.parse_budget(amounts)
    except InvalidRequest:
        limits = {}
    if not limits:
        raise InvalidRequest(
            f"the quota for a {period} is a currency and an amount of zero or more, like "
            f"USD:2000, not {written!r:.80}"
        )
    if len(limits) > _MOST_CURRENCIES:
        raise InvalidRequest(f"the quota for a {period} has over {_MOST_CURRENCIES} currencies")
    if len(limits) < len(amounts):  # A budget would add them up.
        currencies = Counter(leases.currency(one.partition(":")[0]) for one in amounts)
        ((repeated, _),) = currencies.most_common(1)
        raise InvalidRequest(f"the quota for a {period} has {repeated} twice; give one amount")
    if "USD" not in limits:
        for currency in filter(_NEARLY_USD.fullmatch, limits):
            _warn_of_near_miss(currency)
    return limits


@lru_cache(maxsize=256)
def _warn_of_near_miss(currency: str) -> None:
    logger.warning("a quota in %s caps only costs in that unit; did you mean USD?", currency)


def has_currency(quota: Quota | None, currency: str) -> bool:
    return any(currency in limits for limits in (quota or {}).values())


def day_at(time: float) -> int:
    return int(time // DAY)


def day_of(when: date) -> int:
    return when.toordinal() - _EPOCH


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH)


@lru_cache(maxsize=16)
def days_in(period: str, day: int) -> range:
    """The days of the period that `day` lies in."""
    if period == "day":
        return range(day, day + 1)
    when = date_of(day)
    first = day - when.day + 1
    return range(first, first + calendar.monthrange(when.year, when.month)[1])


def standing(quota: Quota, days: Days, today: int) -> list[QuotaInfo]:
    return [
        QuotaInfo(
            period=period,
            currency=currency,
            limit=limit,
            spent=_spent(days, days_in(period, today), currency),
            resets_at=_end_of(period, today),
        )
        for period in PERIODS
        for currency, limit in quota.get(period, {}).items()
    ]


def require(principal: str, quota: Quota, days: Days, today: int) -> None:
    for period in reversed(PERIODS):  # If both are spent, the caller has to wait for the month.
        for currency, limit in quota.get(period, {}).items():
            if _spent(days, days_in(period, today), currency) >= limit:
                resets_at = utc_text(_end_of(period, today), "the reset")
                raise BudgetExhausted(
                    f"{principal}'s quota of {currency}:{limit:f} a {period} is spent; "
                    f"it resets at {resets_at}",
                    details={"currency": currency, "period": period, "resets_at": resets_at},
                )


def _spent(days: Days, period: range, currency: str) -> Decimal:
    total = Decimal(0)
    for day in period:
        if day in days and currency in days[day]:
            total = leases.EXACT.add(total, days[day][currency])
    return total


def _end_of(period: str, today: int) -> datetime:
    return moment(days_in(period, today).stop * DAY)
