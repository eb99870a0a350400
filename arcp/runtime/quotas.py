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


class Quotas:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._limits = node.settings.limits
        self._usage: dict[str, Usage] = {}

    def known(self, principal: str, size: int, jobs: int) -> Usage | None:
        """The figures, if they are recent and leave room for `size` bytes and `jobs` more."""
        usage = self._usage.get(principal)
        if usage is None or self._node.loop.time() - usage.read_at > _FRESH_FOR:
            return None
        return None if self._is_full(usage, size, jobs) else usage

    def _is_full(self, usage: Usage, size: int, jobs: int) -> bool:
        limits = self._limits
        return usage.stored + size > limits.stored_bytes or usage.queued + jobs > limits.queued_jobs

    async def usage(self, principal: str, size: int, jobs: int) -> Usage:
        if (usage := self.known(principal, size, jobs)) is not None:
            return usage
        node = self._node
        if principal in self._usage and self._is_full(self._usage[principal], size, jobs):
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
            return
        raise InvalidRequest(f"{usage.principal} has reached the {reached}", retryable=True)

    async def take(self, principal: str, *, size: int) -> None:
        self.charge(await self.usage(principal, size, 0), size, queued=False)

    def forget_old(self) -> None:
        oldest = self._node.loop.time() - _FRESH_FOR
        self._usage = {name: use for name, use in self._usage.items() if use.read_at > oldest}
