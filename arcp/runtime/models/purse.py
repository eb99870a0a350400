"""A job's budget, shared among its open model calls.

A call starts only if money would be left after every other open call had cost its most. So the
job overspends by at most one call, and a lone call never waits.
"""

import asyncio
from collections.abc import Callable
from decimal import Decimal

from arcp.errors import BudgetExhausted
from arcp.lease import EXACT
from arcp.runtime.jobs.expenses import MODEL_CURRENCY
from arcp.runtime.jobs.job import Job
from arcp.runtime.models.prices import Tariff

_CROWDED = (
    "model calls wait for each other, since those that are open could use up the budget; "
    "a lower max_tokens or a larger budget lets more of them run at once"
)


class Purse:
    def __init__(self, job: Job, warn: Callable[[str], None], *, outlasts_a_crash: bool) -> None:
        self._job = job
        self._warn = warn
        self._outlasts_a_crash = outlasts_a_crash
        self._reserved = Decimal(0)
        self._line = asyncio.Lock()
        self._released = asyncio.Event()
        job.on_stop(self._released.set)

    @property
    def is_limited(self) -> bool:
        return MODEL_CURRENCY in (self._job.row.state.budget or ())

    async def wait_for_room(self, tariff: Tariff | None) -> None:
        """Raises `BudgetExhausted` once there will be none. `reserve` must follow with no pause."""
        async with self._line:
            while not self._job.over and not self._has_room(tariff):
                self._warn(_CROWDED)
                self._released.clear()
                await self._released.wait()

    def _has_room(self, tariff: Tariff | None) -> bool:
        self._job.require_funds()
        left = (self._job.row.state.budget or {}).get(MODEL_CURRENCY)
        if left == 0 and tariff is not None and tariff.ceiling:
            # Each such child's one call would otherwise add to its parent's overspend.
            raise BudgetExhausted(
                f"this child was given none of its parent's {MODEL_CURRENCY}, so it can make no "
                "paid model call; pass budget= to ctx.delegate",
                details={"currency": MODEL_CURRENCY},
            )
        return left is None or not self._reserved or left > self._reserved

    def reserve(self, model: str, tariff: Tariff) -> None:
        self._reserved = EXACT.add(self._reserved, tariff.ceiling)
        self._note_unbilled(model, tariff.likely)

    def release(self, model: str, tariff: Tariff) -> None:
        self._reserved = EXACT.subtract(self._reserved, tariff.ceiling)
        self._note_unbilled(model, tariff.likely.copy_negate())
        self._released.set()

    def _note_unbilled(self, model: str, change: Decimal) -> None:
        if self._outlasts_a_crash:
            unbilled = dict(self._job.row.state.unbilled or {})
            if amount := EXACT.add(unbilled.pop(model, Decimal(0)), change):
                unbilled[model] = amount
            self._job.note(unbilled=unbilled or None)
