"""What a principal may spend in a day or a month."""

from collections.abc import Mapping

from arcp import lease as leases
from arcp.errors import InvalidRequest

Quota = dict[str, leases.Budget]  # It is by period.

PERIODS = ("day", "month")


def parse(written: Mapping[str, leases.BudgetLike] | None) -> Quota | None:
    if written is None:
        return None
    if not isinstance(written, Mapping):
        raise InvalidRequest(f'a quota is a dict like {{"month": "USD:2000"}}, not {written!r}')
    for period in written:
        if period not in PERIODS:
            raise InvalidRequest(f"a quota's period is day or month, not {period!r}")
    return {name: leases.parse_budget(leases.amounts(one)) for name, one in written.items()} or None
