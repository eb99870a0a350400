"""Each principal's stored bytes and queued jobs, against their limits."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from arcp.errors import InvalidRequest

if TYPE_CHECKING:
    from arcp.runtime.node import Node

_FRESH_FOR = 1.0


@dataclass(slots=True)
class Usage:
    """The store's figures, plus what this node has admitted since it read them."""

    principal: str
    stored: int
    queued: int
    read_at: float
    last_commit: int = -1  # the one that stores its latest charge


class Quotas:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._limits = node.settings.limits
        self._usage: dict[str, Usage] = {}

    def known(self, principal: str, size: int, jobs: int) -> Usage | None:
        """The figures, if they are recent and leave room for `size` bytes and `jobs` more."""
        usage, limits = self._usage.get(principal), self._limits
        if usage is None or self._node.loop.time() - usage.read_at > _FRESH_FOR:
            return None
        full = usage.stored + size > limits.stored_bytes or usage.queued + jobs > limits.queued_jobs
        return None if full else usage

    def _is_ahead(self, usage: Usage) -> bool:
        """Whether it may count something that the store does not have yet."""
        return self._node.journal.commits <= usage.last_commit

    async def usage(self, principal: str, size: int, jobs: int) -> Usage:
        if (usage := self.known(principal, size, jobs)) is not None:
            return usage
        node = self._node
        if principal in self._usage and self._is_ahead(self._usage[principal]):
            await node.journal.confirm()  # so that the store has all that was admitted
        stored, queued = await node.store.jobs.usage(principal)
        usage = self._usage[principal] = Usage(principal, stored, queued, node.loop.time())
        return usage

    def charge(self, usage: Usage, size: int, *, queued: bool) -> None:
        limits = self._limits
        if usage.stored + size > limits.stored_bytes:
            reached = f"stored_bytes limit of {limits.stored_bytes}"
        elif queued and usage.queued >= limits.queued_jobs:
            reached = f"queued_jobs limit of {limits.queued_jobs}"
        else:
            usage.stored += size
            usage.queued += queued
            usage.last_commit = self._node.journal.commits + 1
            return
        raise InvalidRequest(f"{usage.principal} has reached the {reached}", retryable=True)

    async def take(self, principal: str, *, size: int) -> None:
        self.charge(await self.usage(principal, size, 0), size, queued=False)

    def forget_old(self) -> None:
        oldest = self._node.loop.time() - _FRESH_FOR
        self._usage = {
            name: usage
            for name, usage in self._usage.items()
            if usage.read_at > oldest or self._is_ahead(usage)
        }
