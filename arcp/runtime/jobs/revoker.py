"""Revoking the credentials that are due (§9.8). Whatever goes wrong is logged and counted."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from arcp.errors import ARCPError
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.provisioning import Provisioner, call
from arcp.runtime.core.stats import Stats
from arcp.store import writes
from arcp.store.database import StoreError
from arcp.throttle import Throttle

logger = logging.getLogger("arcp.runtime")

_POLL = 1.0
_POLL_WITHOUT_PROVISIONER = 60.0
_AT_ONCE = 64  # This many revocations may be under way.
_LONGEST_RETRY = 300.0
_NEVER = -1.0  # No row is due by this time.


class Revoker:
    """A credential's row says when it is due, and goes only once the provisioner has revoked it."""

    def __init__(self, basics: Basics, stats: Stats) -> None:
        self._provisioner = basics.settings.credentials
        self._stored = basics.store.credentials
        self._durable = basics.store.durable
        self._journal = basics.journal
        self._clock = basics.clock
        self._tasks = basics.tasks
        self._stats = stats
        self._timeout = basics.settings.limits.credential_timeout
        self._alarm = Alarm(self._clock)
        self._claiming = asyncio.Lock()
        self._complaints = Throttle()
        self._revoking: dict[asyncio.Task[object], tuple[str, str]] = {}  # An id and its job.
        self._uncommitted = 0  # This many retirements wait for the journal.
        self._more_due = False
        # A store in memory goes with the node, so each credential's job is kept here by its id.
        self._in_memory: dict[str, str] = {}

    def expect(self, id: str, job_id: str) -> None:
        if not self._durable:
            self._in_memory[id] = job_id

    def forget(self, id: str) -> None:
        """Nothing was issued under `id`."""
        self._journal.write(writes.ForgetCredential(id))
        self._in_memory.pop(id, None)

    def retire(self, write: writes.RetireCredential | writes.RetireJobsCredentials) -> None:
        self._journal.write(write)
        self._uncommitted += 1
        self._journal.after(self._retired)

    def _retired(self) -> None:
        self._uncommitted -= 1
        self._more_due = True
        self._alarm.ring()

    def revoke_early(self, provisioner: Provisioner, id: str, job_id: str) -> None:
        """The upstream may yet finish an issue that failed, so the row stays for a second try."""
        self._track(self._try(provisioner, id, job_id, 0), id, job_id)

    async def run(self) -> None:
        poll = _POLL_WITHOUT_PROVISIONER if self._provisioner is None else _POLL
        try:
            while self._provisioner is not None or self._durable:
                await self._look()
                await self._alarm.wait(poll)
        finally:
            self._report_what_is_left()

    async def finish(self) -> None:
        """Call it before the node stops. If the store is in memory, all that it has is due."""
        if (provisioner := self._provisioner) is None:
            if self._durable:
                await self._look()
            return
        await self._look()
        while self._revoking:
            await asyncio.wait(self._revoking, return_when=asyncio.FIRST_COMPLETED)
            await self._look()
        rest = list(self._in_memory.items())
        for start in range(0, len(rest), _AT_ONCE):
            some = rest[start : start + _AT_ONCE]
            await asyncio.gather(*(self._revoke(provisioner, id, job, 0) for id, job in some))

    async def _look(self) -> None:
        """Start what is due. What cannot even be started counts as unrevoked too."""
        async with self._claiming:
            started = self._provisioner is not None and await self._start_due(self._provisioner)
            if started and self._more_due and self._stats.unrevoked:
                return  # A long backlog would be counted again after each revocation.
            try:
                due_by = _NEVER if started else self._clock.now()
                self._stats.unrevoked = await self._stored.count_unrevoked(due_by)
            except StoreError as error:
                if started:
                    self._store_failed("count the unrevoked credentials", error)
                return
        if self._provisioner is None:
            self._more_due = False
            if self._stats.unrevoked and self._complaints.allows():
                logger.error(
                    "cannot revoke %d credentials in the store: this runtime has no provisioner; "
                    "start one with the credentials= that issued them",
                    self._stats.unrevoked,
                )

    async def _start_due(self, provisioner: Provisioner) -> bool:
        """Returns whether the store answered."""
        now, room = self._clock.now(), _AT_ONCE - len(self._revoking)
        if room <= 0:
            self._more_due = True
            return True
        try:
            due = await self._stored.claim_due(now, now + 2 * self._timeout, room)
        except StoreError as error:
            self._store_failed("take up the credentials that are due to be revoked", error)
            return False
        self._more_due = len(due) == room
        for id, job_id, failures in due:
            self._track(self._revoke(provisioner, id, job_id, failures), id, job_id)
        return True

    def _track(self, revocation: Coroutine[Any, Any, object], id: str, job_id: str) -> None:
        task = self._tasks.spawn(revocation)
        self._revoking[task] = id, job_id
        task.add_done_callback(self._revocation_ended)

    def _revocation_ended(self, task: asyncio.Task[object]) -> None:
        del self._revoking[task]
        if self._more_due:
            self._alarm.ring()

    async def _revoke(self, provisioner: Provisioner, id: str, job_id: str, failures: int) -> None:
        problem = await self._try(provisioner, id, job_id, failures)
        try:
            if problem is None:
                self._in_memory.pop(id, None)
                await self._stored.revoked(id)
            else:
                delay = min(2.0 ** min(failures, 16), _LONGEST_RETRY)
                await self._stored.failed(id, problem, self._clock.now() + delay)
        except StoreError as error:  # The row falls due again by itself.
            self._store_failed(f"record a try to revoke credential {id}", error)

    async def _try(
        self, provisioner: Provisioner, id: str, job_id: str, failures: int
    ) -> str | None:
        """Returns what went wrong, if anything did."""

        def complain(problem: str) -> None:
            self._stats.revocation_failures += 1
            text = "cannot revoke credential %s of job %s (try %d): %s"
            logger.error(text, id, job_id, failures + 1, problem, extra={"job_id": job_id})

        stuck = "the provisioner goes on after it was cancelled at the credential_timeout limit"
        watch = self._tasks.loop.call_later(2 * self._timeout, complain, stuck)
        try:
            await call(lambda: provisioner.revoke(id), self._timeout)
        except ARCPError as error:
            complain(error.message)
            return error.message
        finally:
            watch.cancel()
        return None

    def _store_failed(self, action: str, error: StoreError) -> None:
        self._stats.revocation_failures += 1
        if self._complaints.allows():
            logger.error("cannot %s, and will try again: %s", action, error)

    def _report_what_is_left(self) -> None:
        for id, job_id in (dict(self._revoking.values()) | self._in_memory).items():
            text = "credential %s of job %s is left unrevoked"
            logger.error(text, id, job_id, extra={"job_id": job_id})
        owed = self._revoking or self._uncommitted or self._more_due or self._stats.unrevoked
        if owed and self._durable:
            logger.error(
                "the node stops with revocations to do: those keys stay live "
                "until a runtime with their provisioner runs on this store"
            )
