"""A session's submits, taken in rounds: one lookup for all their keys, and answers in order."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

from arcp.errors import ARCPError
from arcp.runtime.requests.admission import Admission
from arcp.runtime.requests.refusals import as_refusal
from arcp.wire.messages import Frame

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_LARGEST_ROUND = 256


class Intake:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._node = connection.node
        self._waiting: deque[Admission] = deque()
        self._task: asyncio.Task[None] | None = None
        self.unanswered = 0

    @property
    def busy(self) -> bool:
        return self.unanswered > 0

    def add(self, frame: Frame) -> None:
        self.unanswered += 1
        self._waiting.append(Admission(self._connection, self, frame))
        if self._task is None:
            self._task = self._node.spawn(self._run())

    def refuse_in_turn(self, request: Frame | None, error: ARCPError) -> None:
        async def later() -> None:
            await self.answered()
            self._node.journal.reply(lambda _: self._connection.refuse(request, error))

        self._node.spawn(later())

    async def answered(self) -> None:
        """Wait until the answers so far are at least in the journal."""
        if self._task is not None:
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        try:
            while self._waiting:
                if admissions := self._next_round():
                    await self._decide(admissions)
                    for admission in admissions:
                        admission.enter()
                    if self._waiting:
                        await asyncio.sleep(0)
                else:
                    await self._node.keys.released()
        finally:
            self._task = None

    def _next_round(self) -> list[Admission]:
        """Up to the first whose key is being admitted already, here or by another session."""
        admissions: list[Admission] = []
        waiting, claim = self._waiting, self._node.keys.claim
        while waiting and len(admissions) < _LARGEST_ROUND and claim(waiting[0].claim):
            admissions.append(waiting.popleft())
        return admissions

    async def _decide(self, admissions: list[Admission]) -> None:
        node, principal = self._node, self._connection.principal.name
        keys = [admission.claim[1] for admission in admissions if admission.claim]
        try:
            node.journal.require_store()
            size = sum(len(admission.input) for admission in admissions)
            usage = await node.quotas.usage(principal, size, len(admissions))
            known = await node.store.jobs.by_keys(principal, keys) if keys else {}
        except Exception as error:
            refusal = as_refusal(error)
            for admission in admissions:
                admission.refusal = refusal
            return
        slow = [rest for one in admissions if (rest := one.decide(known, usage)) is not None]
        if slow:
            await asyncio.gather(*slow)


class Keys:
    """Idempotency keys from their lookup until their job is in the store, across all sessions."""

    def __init__(self) -> None:
        self._claimed: set[tuple[str, str]] = set()
        self._waiters: list[asyncio.Future[None]] = []

    def claim(self, key: tuple[str, str] | None) -> bool:
        if key in self._claimed:
            return False
        if key is not None:
            self._claimed.add(key)
        return True

    def release(self, key: tuple[str, str] | None) -> None:
        if key is not None:
            self._claimed.remove(key)
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)

    def released(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]
