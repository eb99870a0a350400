"""Telling a budget that is spent from one that is only reserved.

LiteLLM holds each call's worst case until just after its answer, and refuses alike in both cases.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_PAUSES = (0.05, 0.25, 0.7, 1.0)  # An ended call's reservation has this long to be released.


class _Line:
    """A job's calls. After a refusal, only as many run at once as the gateway had room for."""

    def __init__(self) -> None:
        self._running = 0
        self._room: int | None = None
        self._ended = 0  # This counts the calls that may have held a reservation.
        self._spent = False
        self._waiting: dict[asyncio.Event, None] = {}

    async def run(self, attempt: Callable[[], Awaitable[T | None]]) -> T | None:
        while True:
            await self._enter()
            ended = self._ended
            try:
                if (outcome := await self._try_patiently(attempt)) is not None:
                    self._spent = False
                    if self._room is not None:  # The next calls may reserve less.
                        self._room += 1
                        self._wake_next()
                    return outcome
                if self._running == 1 and self._ended == ended:
                    self._spent = True
                if self._spent:
                    return None
                self._room = max(1, self._running - 1)
            finally:
                self._running -= 1
                self._wake_next()

    async def _try_patiently(self, attempt: Callable[[], Awaitable[T | None]]) -> T | None:
        refused = False
        try:
            outcome = await attempt()
            for pause in _PAUSES:
                if outcome is not None or self._spent:
                    break
                await asyncio.sleep(pause)
                outcome = await attempt()
            refused = outcome is None
            return outcome
        finally:
            self._ended += not refused

    @property
    def _is_full(self) -> bool:
        return self._room is not None and self._running >= self._room

    async def _enter(self) -> None:
        while self._is_full:
            self._waiting[turn := asyncio.Event()] = None
            try:
                await turn.wait()
            except asyncio.CancelledError:
                self._waiting.pop(turn, None)
                self._wake_next()  # Its turn may have come already.
                raise
        self._running += 1

    def _wake_next(self) -> None:
        if self._waiting and not self._is_full:
            del self._waiting[turn := next(iter(self._waiting))]
            turn.set()


_lines: WeakValueDictionary[object, _Line] = WeakValueDictionary()  # Only their calls keep them.


async def within_budget(job: object, attempt: Callable[[], Awaitable[T | None]]) -> T | None:
    """Repeat `attempt` while it returns `None` and the job's other calls may be the reason."""
    return await _lines.setdefault(job, _Line()).run(attempt)
