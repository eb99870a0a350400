"""Each principal's stored bytes and queued jobs, against their limits."""

import asyncio
import math
from dataclasses import dataclass
from weakref import WeakValueDictionary

from arcp.errors import InvalidRequest
from arcp.runtime.core.journal import Journal
from arcp.runtime.rules.limits import Limits
from arcp.store.charges import ROW
from arcp.store.jobs import Jobs

_FRESH_FOR = 1.0
# A read counts the principal's queue. One that is being refused waits for the next read until this
# many times as long as the last took has passed, so that its refusals cannot occupy the node.
_REST = 10
_LONGEST_REST = 0.1


@dataclass(slots=True)
class Usage:
    """The store's figures, plus what this node has admitted since it read them."""

    principal: str
    stored: int
    queued: int
    read_at: float
    rested_at: float
    last_commit: int = -1  # This commit stores its latest charge.


class Quotas:
    """Checks them against figures that are at most a second old, so most submits need no read."""

    def __init__(self, limits: Limits, jobs: Jobs, journal: Journal) -> None:
        self._limits = limits
        self._jobs = jobs
        self._journal = journal
        self._loop = asyncio.get_running_loop()
        self._usage: dict[str, Usage] = {}
        self._reading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def known(self, principal: str, size: int, jobs: int) -> Usage | None:
        """The figures, if they are recent and leave room for `size` bytes and `jobs` more."""
        usage, limits = self._usage.get(principal), self._limits
        if usage is None or self._loop.time() - usage.read_at > _FRESH_FOR:
            return None
        full = usage.stored + size > limits.stored_bytes or usage.queued + jobs > limits.queued_jobs
        return None if full else usage

    def _is_ahead(self, usage: Usage) -> bool:
        """Whether it may count something that the store does not have yet."""
        return self._journal.commits <= usage.last_commit

    async def usage(self, principal: str, size: int, jobs: int) -> Usage:
        if (usage := self.known(principal, size, jobs)) is not None:
            return usage
        seen = self._usage.get(principal)
        async with self._reading.setdefault(principal, asyncio.Lock()):
            usage = self._usage.get(principal)
            if usage is None or usage is seen:  # Otherwise it was read while this call waited.
                usage = self._usage[principal] = await self._read(principal, usage)
        return usage

    async def _read(self, principal: str, last: Usage | None) -> Usage:
        if last is not None:
            if (rest := last.rested_at - self._loop.time()) > 0:
                await asyncio.sleep(rest)
            if self._is_ahead(last):
                await self._journal.confirm()  # The store must have all that was admitted.
        began = self._loop.time()
        stored, queued = await self._jobs.usage(principal)
        now = self._loop.time()
        rest = min(_REST * (now - began), _LONGEST_REST)
        return Usage(principal, stored, queued, read_at=now, rested_at=now + rest)

    def charge(self, usage: Usage, size: int, *, queued: bool) -> None:
        limits = self._limits
        if size > limits.stored_bytes:
            raise InvalidRequest(
                f"this would store {size} bytes, which alone passes the stored_bytes limit of "
                f"{limits.stored_bytes}"
            )
        if usage.stored + size > limits.stored_bytes:
            reached = (
                f"stored_bytes limit of {limits.stored_bytes}: it has {usage.stored}, and this "
                f"takes {size}; release artifacts, or wait for jobs to expire"
            )
        elif queued and usage.queued >= limits.queued_jobs:
            reached = (
                f"queued_jobs limit of {limits.queued_jobs}; wait for some to start, or cancel them"
            )
        else:
            usage.stored += size
            usage.queued += queued
            usage.last_commit = self._journal.commits + 1
            return
        usage.read_at = -math.inf  # The figures may overstate, so the next try reads the store.
        raise InvalidRequest(f"{usage.principal} has reached the {reached}", retryable=True)

    async def take(self, principal: str, *, size: int) -> None:
        """For one row with `size` bytes of data."""
        size += ROW
        self.charge(await self.usage(principal, size, 0), size, queued=False)

    def forget_old(self) -> None:
        oldest = self._loop.time() - _FRESH_FOR
        self._usage = {
            name: usage
            for name, usage in self._usage.items()
            if usage.read_at > oldest or self._is_ahead(usage)
        }
