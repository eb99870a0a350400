"""One caller's submits, taken in rounds: one lookup for all their keys, and answers in order."""

import asyncio
from collections import deque

from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.service.admission import Admission
from arcp.runtime.service.decisions import Decider, Decision, PendingDecision
from arcp.runtime.service.keys import Keys
from arcp.runtime.service.submission import Submission
from arcp.runtime.service.tickets import Tickets

_LARGEST_ROUND = 256


class Intake:
    """Its task runs only while some submit has to wait. Most are admitted as they come."""

    def __init__(
        self,
        principal: str,
        basics: Basics,
        *,
        registry: Registry,
        tickets: Tickets,
        keys: Keys,
        quotas: Quotas,
        decider: Decider,
        admission: Admission,
    ) -> None:
        self._principal = principal
        self._basics = basics
        self._spending = basics.spending
        self._registry = registry
        self._tickets = tickets
        self._keys = keys
        self._quotas = quotas
        self._decider = decider
        self._admission = admission
        self._waiting: deque[Submission] = deque()
        self._task: asyncio.Task[None] | None = None

    def add(self, submission: Submission) -> None:
        if self._task is not None:
            self._waiting.append(submission)
            return
        usage = self._quotas.known(self._principal, len(submission.input), 1)
        keys = self._keys
        if (
            usage is None
            or submission.after is not None
            or self._registry.runs_recorded(submission.request.agent)
            or not self._decider.is_ready(submission)
            or (submission.caller.permissions.quota and not self._spending.knows(self._principal))
            or keys.needs_lookup(submission)
            or not keys.lock(submission.key)
        ):
            self._waiting.append(submission)
            self._task = self._basics.tasks.spawn(self._run())
            return
        decision = self._decider.decide(submission, {}, usage)
        if isinstance(decision, Decision):
            self._admission.enter(submission, decision, self.add)
        else:
            self._task = self._basics.tasks.spawn(self._run((submission, decision)))

    async def entered(self) -> None:
        """Wait until the answers so far are at least in the journal."""
        if self._task is not None:
            await asyncio.wait([self._task])

    async def _run(self, begun: tuple[Submission, PendingDecision] | None = None) -> None:
        try:
            if begun is not None:
                submission, pending = begun
                self._admission.enter(submission, await pending, self.add)
            while self._waiting:
                await self._round()
        finally:
            self._task = None

    async def _round(self) -> None:
        taken, tickets = await self._take()
        if not taken:
            await self._keys.next_unlock()
            return
        try:
            decisions = await self._decide(taken)  # A provisioner may be slow, so it holds no turn.
            async with self._basics.journal.turn_for(max(len(one.input) for one in taken)):
                for submission, decision in zip(taken, decisions, strict=True):
                    self._admission.enter(submission, decision, self.add)
        finally:
            self._tickets.give_back_after_commit(tickets)
        if self._waiting:
            await asyncio.sleep(0)

    async def _take(self) -> tuple[list[Submission], int]:
        """The submits of a round, and how many tickets they hold. Only the first one may wait."""
        waiting, taken, tickets = self._waiting, list[Submission](), 0
        while waiting and len(taken) < _LARGEST_ROUND:
            if (after := waiting[0].after) is not None:
                if taken:
                    break
                await after()
                waiting[0].after = None
            if not self._decider.is_ready(waiting[0]):
                if taken:
                    break
                await self._decider.examine(waiting[0])
            if recorded := self._registry.runs_recorded(waiting[0].request.agent):
                if taken and self._tickets.locked():
                    break
                await self._tickets.acquire()
            if not self._keys.lock(waiting[0].key):  # It is being admitted here or elsewhere.
                if recorded:
                    self._tickets.release()
                break
            tickets += recorded
            taken.append(waiting.popleft())
        return taken, tickets

    async def _decide(self, taken: list[Submission]) -> list[Decision]:
        store = self._basics.store
        try:
            self._basics.journal.require_store()
            if any(one.key_is_fresh for one in taken):
                await self._keys.read_floor(self._principal, store.database)
            keys = [one.key[1] for one in taken if one.key and self._keys.needs_lookup(one)]
            size = sum(len(one.input) for one in taken)
            usage = await self._quotas.usage(self._principal, size, len(taken))
            known = await store.by_keys(self._principal, keys) if keys else {}
            if any(one.caller.permissions.quota for one in taken):
                await self._spending.learn(self._principal)
        except Exception as error:
            return [as_refusal(error)] * len(taken)
        begun = [self._decider.decide(one, known, usage) for one in taken]
        pending = [one for one in begun if not isinstance(one, Decision)]
        awaited = iter(await asyncio.gather(*pending) if pending else ())
        return [one if isinstance(one, Decision) else next(awaited) for one in begun]
