"""What each principal has spent, against its quota.

A node keeps an account only for a principal whose quota it is checking. That has the store's
figures, plus each cost on this node that they do not count yet. Every read says which of the
node's commits it counts, so no cost is missed or counted twice. Only a shared store is read again.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import cast
from weakref import WeakValueDictionary

from arcp.clock import Clock
from arcp.futures import resolve
from arcp.lease import EXACT, Budget
from arcp.runtime.core.journal import Journal
from arcp.runtime.core.policy_quotas import PolicyQuotas
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules import costs, quota
from arcp.runtime.rules.quota import Quota
from arcp.store import spending as stored
from arcp.store.database import SharedDatabase, StoreError
from arcp.store.spending import DayTotal
from arcp.values import QuotaInfo

_READ_EVERY = 0.4
_KEPT_IDLE = 10.0
_READ_AT_ONCE = 100


class _Account:
    def __init__(self, principal: str, used_at: float) -> None:
        self.principal = principal
        self.used_at = used_at
        self.jobs = 0  # This many running jobs need it.
        self.days: dict[int, Budget] = {}
        self.read_on: int | None = None  # The latest read began on this day.
        # These are by commit, day and currency. It is `None` once no read will follow.
        self.unread: dict[tuple[int, int, str], Decimal] | None = {}
        self._last_read = (0, 0)

    def count(self, commit: int, day: int, currency: str, amount: Decimal) -> None:
        self._add(day, currency, amount)
        if self.unread is not None:
            key = commit, day, currency
            self.unread[key] = EXACT.add(self.unread.get(key, 0), amount)

    def take(self, totals: list[DayTotal], since: int, *, commit: int, read: int) -> None:
        """The `totals` from the day `since` on count the node's commits up to `commit`."""
        if (commit, read) < self._last_read or self.unread is None:  # A later read was quicker.
            return
        self._last_read = commit, read
        self.days = {day: spent for day, spent in self.days.items() if day < since}
        for total in totals:
            self._add(total.day, total.currency, total.amount)
        self.unread = {key: amount for key, amount in self.unread.items() if key[0] > commit}
        for (_, day, currency), amount in self.unread.items():
            if day >= since:
                self._add(day, currency, amount)

    def _add(self, day: int, currency: str, amount: Decimal) -> None:
        spent = self.days.setdefault(day, {})
        spent[currency] = EXACT.add(spent.get(currency, 0), amount)


class Spending:
    def __init__(self, settings: Settings, clock: Clock, journal: Journal, tasks: Tasks) -> None:
        self.policy = PolicyQuotas(settings, clock, tasks, shared=journal.store.shared)
        self._clock = clock
        self._journal = journal
        self._store = journal.store
        self._loop = tasks.loop
        self._accounts: dict[str, _Account] = {}
        self._opening: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._opened = asyncio.Event()
        self._reads = 0
        self._currencies: dict[str, set[str]] = {}  # Each principal has used these on that day.
        self._currencies_day = 0

    def today(self) -> int:
        return quota.day_at(self._clock.now())

    # Counting

    def has_room_for(self, principal: str, currency: str) -> bool:
        """Whether the principal may add this currency to the store's totals. It notes the use."""
        if (today := self.today()) != self._currencies_day:
            self._currencies, self._currencies_day = {}, today
        used = self._currencies.setdefault(principal, set())
        if len(used) < costs.MOST_IN_A_DAY:
            used.add(currency)
        return currency in used

    def count(self, principal: str, day: int, currency: str, amount: Decimal) -> None:
        """For a cost that goes into the journal's next commit."""
        if (account := self._accounts.get(principal)) is not None:
            account.count(self._journal.commits + 1, day, currency, amount)

    # Checking

    def knows(self, principal: str) -> bool:
        """If not, `learn` must come before a check."""
        if (account := self._accounts.get(principal)) is None:
            return False
        account.used_at = self._loop.time()
        return account.read_on is not None

    async def learn(self, principal: str) -> None:
        """Raises `StoreError`."""
        async with self._opening.setdefault(principal, asyncio.Lock()):
            if self.knows(principal):
                return
            account = self._accounts[principal] = _Account(principal, self._loop.time())
            try:
                await self._read_first(account)
            except BaseException:
                del self._accounts[principal]
                raise
            account.used_at = self._loop.time()
            self._opened.set()

    def keep_up(self, principal: str) -> Callable[[], None]:
        """Keep a known principal's figures current, until what this returns is called."""
        account = self._accounts[principal]
        account.jobs += 1

        def let_go() -> None:
            account.jobs -= 1
            account.used_at = self._loop.time()

        return let_go

    def require(self, principal: str, limits: Quota) -> None:
        """Raises `BudgetExhausted` if some part of the quota is spent."""
        if (account := self._accounts.get(principal)) is not None:
            quota.require(principal, limits, account.days, self.today())

    async def standing(self, principal: str, limits: Quota) -> list[QuotaInfo]:
        """It counts all that any node has committed."""
        was_known = self.knows(principal)
        await self.learn(principal)
        account = self._accounts[principal]
        if was_known and self._store.shared:
            await self._read_shared([account])
        return quota.standing(limits, account.days, self.today())

    # Reading

    async def run(self) -> None:
        while await self._opened.wait():
            await asyncio.sleep(_READ_EVERY)
            oldest, in_use = self._loop.time() - _KEPT_IDLE, []
            for account in [one for one in self._accounts.values() if one.read_on is not None]:
                if account.jobs or account.used_at > oldest:
                    in_use.append(account)
                else:
                    del self._accounts[account.principal]
            if not in_use:
                self._opened.clear()
            with suppress(StoreError):  # The last figures hold until the store is back.
                for start in range(0, len(in_use) if self._store.shared else 0, _READ_AT_ONCE):
                    await self._read_shared(in_use[start : start + _READ_AT_ONCE])

    async def _read_first(self, account: _Account) -> None:
        # The costs from before the account was opened must be in the store.
        commit = await self._next_pause()
        if self._store.shared:
            await self._read_shared([account])
            return
        today = self.today()
        since = _first_to_read(account, today)
        while True:
            totals = await stored.by_day(self._store.database, [account.principal], since)
            if self._journal.commits == commit:
                break
            commit = await self._next_pause()
        account.take(totals, since, commit=commit, read=0)
        account.read_on, account.unread = today, None

    async def _next_pause(self) -> int:
        """Wait until all that is written has committed, and return that commit's number."""
        journal = self._journal
        journal.require_store()
        done: asyncio.Future[StoreError | int] = self._loop.create_future()
        journal.reply(lambda error: resolve(done, error or journal.commits))
        if isinstance(outcome := await done, StoreError):
            raise outcome
        return outcome

    async def _read_shared(self, accounts: list[_Account]) -> None:
        today = self.today()
        since = min(_first_to_read(account, today) for account in accounts)
        read = self._reads = self._reads + 1
        own: dict[str, list[DayTotal]] = {account.principal: [] for account in accounts}
        database = cast(SharedDatabase, self._store.database)
        totals, commit = await stored.by_day_with_commit(database, list(own), since, database.name)
        for total in totals:
            own[total.principal].append(total)
        for account in accounts:
            account.take(own[account.principal], since, commit=commit, read=read)
            account.read_on = today


def _first_to_read(account: _Account, today: int) -> int:
    """A cost may commit just after its day has ended."""
    return quota.days_in("month", today).start if account.read_on is None else account.read_on - 1
