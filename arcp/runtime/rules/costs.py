"""Which metrics are costs, and which of their units can be counted."""

from contextlib import suppress

import msgspec

from arcp.wire import records

REMAINING = "cost.budget.remaining"

MOST_IN_A_JOB = 100  # Its row has every currency, and is written at each cost.
MOST_IN_A_DAY = 200  # A node counts this many currencies for one principal.
LONGEST_UNIT = 64

_METRIC = b'%c{"kind":"metric"' % records.EVENT


class _Cost(msgspec.Struct):
    name: str
    value: float
    unit: str


class _CostEvent(msgspec.Struct):
    ts: str
    body: _Cost


_decode = msgspec.json.Decoder(_CostEvent).decode


def is_cost(metric: str) -> bool:
    return metric.startswith("cost.") and metric != REMAINING


def is_countable(currency: str) -> bool:
    return 0 < len(currency) <= LONGEST_UNIT and currency.isprintable()


def bare(record: bytes) -> bytes | None:
    """A cost's event with no more than it takes to add it up. `None` for any other record."""
    if record.startswith(_METRIC):
        with suppress(msgspec.DecodeError):
            event = _decode(record[1:])
            cost = event.body
            cost.unit = cost.unit.strip()
            if is_cost(cost.name) and is_countable(cost.unit):
                cost.name = cost.name[:LONGEST_UNIT]
                body = msgspec.json.encode(cost)
                return records.event(records.EVENT, b"metric", event.ts.encode(), body)
    return None
