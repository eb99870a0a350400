"""Checking the type of an answer or a message, which takes many turns for a large one."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from arcp.piecewise import decoding, pacing
from arcp.runtime.calls import values
from arcp.runtime.jobs.job import Job
from arcp.typed.kinds import identity

_KEPT = 5.0  # A value that nobody comes back for keeps the next one waiting for this long.


class TooEarly(Exception):
    """Ask again once `Readings.changed` is done."""


class Readings:
    """An attempt reads one large text at a time, and keeps its value until it is asked for."""

    def __init__(self, job: Job) -> None:
        self.changed: asyncio.Future[None] | None = None  # It is set while somebody has to wait.
        self._job = job
        self._data: bytes | None = None
        self._by_type: dict[Any, asyncio.Future[Any]] = {}
        self._expiry: asyncio.TimerHandle | None = None
        self._stale = False
        job.on_stop(self._forget)

    def check(self, data: bytes, kind: Any, what: str) -> asyncio.Future[Any] | None:
        """Raises `InvalidRequest` unless `data` is a `kind`. It returns a large one's reading."""
        if data != self._data and pacing.fits(decoding.cost(data, kind)):
            decoding.at_once(data, kind, what)
            return None
        if self._data is None or (self._stale and data != self._data):
            self._forget()
            self._data = data
        if data == self._data:
            if (reading := self._by_type.get(key := identity(kind))) is None:
                self._keep()
                reading = self._by_type[key] = values.read(self._job, data, kind, what)
                reading.add_done_callback(self._was_read)
            if reading.done():
                if (error := reading.exception()) is not None:
                    raise error
                return reading
        self.changed = self.changed or asyncio.get_running_loop().create_future()
        raise TooEarly

    @contextmanager
    def deciding(self, data: bytes) -> Iterator[None]:
        """Around all the checks of `data`. Once it is taken or refused, the next has its turn."""
        try:
            yield
        except TooEarly:
            raise
        except Exception:
            self._forget_if(data)
            raise
        self._forget_if(data)

    def _forget_if(self, data: bytes) -> None:
        if data == self._data:
            self._forget()

    def _forget(self) -> None:
        if self._data is not None:
            for reading in self._by_type.values():
                reading.cancel()
            self._data, self._by_type = None, {}
            self._keep()
            self._tell()

    def _keep(self) -> None:
        self._stale = False
        if self._expiry is not None:
            self._expiry.cancel()

    def _was_read(self, reading: asyncio.Future[Any]) -> None:
        if reading in self._by_type.values() and all(one.done() for one in self._by_type.values()):
            self._keep()
            self._expiry = reading.get_loop().call_later(_KEPT, self._expire)
            self._tell()

    def _expire(self) -> None:
        self._stale = True
        self._tell()

    def _tell(self) -> None:
        changed, self.changed = self.changed, None
        if changed is not None:
            changed.set_result(None)
            self._job.reconsider_signals()
