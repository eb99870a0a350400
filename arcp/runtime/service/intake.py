"""A session's submits, taken in rounds: one lookup for all their keys, and answers in order."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from arcp.errors import ARCPError
from arcp.futures import resolve
from arcp.runtime.core.quotas import Usage
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.service.admission import Admission
from arcp.wire.messages import Frame

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_LARGEST_ROUND = 256
_MINTED = "key_"
_REPEATS_KEPT = 20_000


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
        admission = Admission(self._connection, self, frame)
        if self._task is not None:
            self._waiting.append(admission)
        elif (usage := self._usage_unless_reads_are_needed(admission)) is None:
            self._waiting.append(admission)
            self._task = self._node.spawn(self._run())
        elif (rest := admission.decide({}, usage)) is None:
            admission.enter()
        else:
            self._task = self._node.spawn(self._run((admission, rest)))

    def _usage_unless_reads_are_needed(self, admission: Admission) -> Usage | None:
        """Most submits need nothing from the store, and are admitted as they are read."""
        node = self._node
        usage = node.quotas.known(self._connection.principal.name, len(admission.input), 1)
        direct = usage is not None and not node.keys.may_be_stored(admission)
        return usage if direct and node.keys.claim(admission.claim) else None

    def refuse_in_turn(self, request: Frame | None, error: ARCPError) -> None:
        async def later() -> None:
            await self.answered()
            self._node.journal.reply(lambda _: self._connection.refuse(request, error))

        self._node.spawn(later())

    async def answered(self) -> None:
        """Wait until the answers so far are at least in the journal."""
        if self._task is not None:
            await asyncio.wait([self._task])

    async def _run(self, begun: tuple[Admission, Awaitable[None]] | None = None) -> None:
        try:
            if begun is not None:
                await begun[1]
                begun[0].enter()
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
        keys = [one.claim[1] for one in admissions if one.claim and node.keys.may_be_stored(one)]
        try:
            node.journal.require_store()
            size = sum(len(admission.input) for admission in admissions)
            usage = await node.quotas.usage(principal, size, len(admissions))
            known = await node.store.by_keys(principal, keys) if keys else {}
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
        self._repeated: OrderedDict[tuple[str, str], None] = OrderedDict()

    def may_be_stored(self, admission: Admission) -> bool:
        """A key that was minted for its submit is new, unless a copy of it has got here first."""
        key = admission.claim
        if key is None:
            return False
        seen = key in self._repeated
        if admission.first_use or key[1].startswith(_MINTED):
            self._repeated[key] = None
            if len(self._repeated) > _REPEATS_KEPT:
                self._repeated.popitem(last=False)
        return seen or not admission.first_use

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
            resolve(self._waiters.pop())

    def released(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]
