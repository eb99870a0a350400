"""Reports of what principals have spent.

A report comes in pages, each of which adds up a bounded stretch of the store's lines. So a group
may have a row on several pages, and whoever reads them adds those up.
"""

import base64
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal

import msgspec

from arcp.errors import InvalidRequest, PermissionDenied
from arcp.lease import EXACT, Budget
from arcp.piecewise import pacing
from arcp.runtime.core.basics import Basics
from arcp.runtime.rules import access, quota
from arcp.runtime.rules.caller import Caller
from arcp.store import spending
from arcp.store.spending import Place
from arcp.units import parse_time
from arcp.values import QuotaInfo, Usage
from arcp.wire.teams import ListUsage

_FIELDS = ("principal", "agent", "day", "month")
_LINES_AT_ONCE = 500
_READS_FOR_A_PAGE = 20
_AROUND_A_LINE = 120  # A row's JSON takes this many bytes besides its names and amounts.
_FIRST_DAY, _AFTER_LAST_DAY = quota.day_of(date.min), quota.day_of(date.max) + 1

_Group = tuple[str | None, str | None, date | None, date | None]  # It has `_FIELDS`.


class _Page:
    def __init__(self, by: list[str], room: int) -> None:
        self.room = room
        self.last: Place | None = None
        self._by = by
        self._sums: dict[_Group, Budget] = {}

    def add(self, place: Place, amount: Decimal) -> None:
        by, day = self._by, quota.date_of(place.day)
        group = (
            place.principal if "principal" in by else None,
            place.agent if "agent" in by else None,
            day if "day" in by else None,
            day.replace(day=1) if "month" in by else None,
        )
        sums = self._sums.setdefault(group, {})
        if place.currency not in sums:
            self.room -= _AROUND_A_LINE + len(msgspec.json.encode(place))
        before = sums.get(place.currency, Decimal(0))
        after = sums[place.currency] = EXACT.add(before, amount)
        self.room -= len(str(after)) - len(str(before))
        self.last = place

    def rows(self) -> list[Usage]:
        return [
            Usage(
                principal=principal,
                agent=agent,
                day=day,
                month=month,
                jobs=int(sums.pop(spending.JOBS, 0)),
                spent=sums,
            )
            for (principal, agent, day, month), sums in self._sums.items()
        ]


class Accounts:
    def __init__(self, basics: Basics) -> None:
        self._database = basics.store.database
        self._spending = basics.spending

    async def quotas(self, caller: Caller) -> list[QuotaInfo]:
        if (limits := caller.permissions.quota) is None:
            return []
        return await self._spending.standing(caller.principal.name, limits)

    async def usage(
        self, caller: Caller, request: ListUsage, *, room: int
    ) -> tuple[list[Usage], str | None]:
        """A page of about `room` bytes at most, and the cursor of the next."""
        page, only = _Page(_checked(request.by), room), _only_principal(caller, request.principal)
        since, until = _days(request)
        after = max(Place(since), _place_of(request.cursor)) if request.cursor else Place(since)
        name, reads = caller.principal.name, 0
        while True:
            lines = await spending.lines(self._database, only, after, until, _LINES_AT_ONCE)
            owners = {place.principal for place, _ in lines}
            visible = {owner for owner in owners if access.watches(caller, owner)}
            for after, amount in lines:
                if after.principal in visible:
                    page.add(after, amount)
                    if page.room <= 0:
                        return page.rows(), _cursor_of(after)
            if len(lines) < _LINES_AT_ONCE:
                return page.rows(), None
            # A cursor has names, so it is always that of a line which the caller may see.
            if (reads := reads + 1) >= _READS_FOR_A_PAGE and page.last is not None:
                return page.rows(), _cursor_of(page.last)
            await pacing.turn(name)  # SQLite's reads do not suspend.


def _checked(by: list[str] | None) -> list[str]:
    for field in by or ():
        if field not in _FIELDS:
            raise InvalidRequest(f"by takes principal, agent, day and month, not {field!r:.80}")
    return ["principal", "agent"] if by is None else sorted(set(by))


def _only_principal(caller: Caller, asked: str | None) -> str | None:
    name, permissions = caller.principal.name, caller.permissions
    if asked is None:
        return None if permissions.watch or permissions.inspect else name
    if not access.watches(caller, asked):
        raise PermissionDenied(f"the policy does not let {name} watch {asked!r:.80}")
    return asked


def _days(request: ListUsage) -> tuple[int, int]:
    """The first day, and the one after the last. A day counts if any part of it is asked for."""
    since = None if request.since is None else _moment(request.since, "since")
    until = None if request.until is None else _moment(request.until, "until")
    if since is not None and until is not None and until < since:
        raise InvalidRequest(f"until, {request.until}, is before since, {request.since}")
    return (
        _FIRST_DAY if since is None else quota.day_of(since),
        _AFTER_LAST_DAY if until is None else quota.day_of(until) + (until.time() != time.min),
    )


def _moment(text: str, name: str) -> datetime:
    """It is in UTC, and has no zone."""
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time.min)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidRequest(
            f"{name} must be a date like 2030-01-31, or a time like 2030-01-31T12:00:00Z, "
            f"not {text!r:.80}"
        ) from None
    return parse_time(parsed, name).replace(tzinfo=None)


def _cursor_of(place: Place) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode()


def _place_of(cursor: str) -> Place:
    with suppress(ValueError, msgspec.DecodeError):
        place = msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=Place)
        if max(abs(place.day), abs(place.shard)) <= _AFTER_LAST_DAY:
            return place
    raise InvalidRequest("the cursor is not one that a report of spending gave")
