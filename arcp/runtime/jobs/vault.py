"""Provisioned credentials (§9.8): issuing, keeping, and revoking whatever happens."""

import asyncio
import logging
import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.provisioning import CredentialRequest
from arcp.runtime.jobs.sealing import Seal
from arcp.store import writes
from arcp.store.database import Row, StoreError
from arcp.store.rows import JobRow
from arcp.units import moment
from arcp.values import Credential

logger = logging.getLogger("arcp.runtime")

_POLL = 1.0
_AT_ONCE = 64  # This many revocations may be under way.
_LAST_ISSUES = 2.0  # A stopping node waits this long for credentials that are being issued.
_UNCLAIMED_FOR = 120.0  # A credential that no job has taken up by then is revoked.
_LONGEST_RETRY = 300.0


class Issued(NamedTuple):
    id: str
    credential: Credential
    keep: writes.KeepCredential  # Until this commits, the credential is due to be revoked.


class Vault:
    """Each credential has a row from before it is issued until after it is revoked."""

    def __init__(self, basics: Basics) -> None:
        settings = basics.settings
        self.enabled = settings.credentials is not None
        self._stored = basics.store.credentials
        self._durable = basics.store.durable
        self._journal = basics.journal
        self._clock = basics.clock
        self._tasks = basics.tasks
        self._timeout = settings.limits.credential_timeout
        self._alarm = Alarm(self._clock)
        self._claiming = asyncio.Lock()
        self._issuing: set[asyncio.Future[None]] = set()
        self._revoking: set[asyncio.Task[object]] = set()
        self._more_due = self._stopping = False
        # A store in memory goes with the node, so each credential's job is kept here by its id.
        self._in_memory: dict[str, str] = {}
        if settings.credentials is not None:
            if self._durable and not settings.secret_key:
                raise InvalidRequest("credentials in a database need a secret_key to seal them")
            if not self._durable:
                logger.warning("with the store in memory, a crash leaves credentials unrevoked")
            self._provisioner = settings.credentials
            self._seal = Seal(settings.secret_key or os.urandom(32))

    async def issue(self, job: JobRow, known_as: str | None = None) -> Issued | None:
        if self._stopping:
            raise InternalError("the runtime is shutting down and issues no credentials")
        self._issuing.add(done := self._tasks.loop.create_future())
        try:
            return await self._issue(job, known_as)
        finally:
            self._issuing.remove(done)
            done.set_result(None)

    async def _issue(self, job: JobRow, known_as: str | None) -> Issued | None:
        id, deadline = new_id("cred"), job.spec.lease_deadline
        request = CredentialRequest(
            id=id,
            job_id=job.id,
            principal=job.principal,
            agent=job.agent,
            lease={name: list(patterns) for name, patterns in (job.spec.lease or {}).items()},
            budget=dict(job.state.budget or {}),
            expires_at=None if deadline is None else moment(deadline),
        )
        # The row comes first, so that a crash at any later point still leads to a revocation.
        due = self._clock.now() + self._timeout + _UNCLAIMED_FOR
        self._journal.write(writes.ReserveCredential(id, job.id, revoke_at=due))
        await self._journal.confirm()
        if not self._durable:
            self._in_memory[id] = job.id
        try:
            async with asyncio.timeout(self._timeout):
                credential = await self._provisioner.issue(request)
            if credential is None:
                self._journal.write(writes.ForgetCredential(id))
                self._in_memory.pop(id, None)
                return None
            credential = msgspec.structs.replace(credential, id=known_as or id)
            sealed = self._seal.close(id, credential)
        except BaseException as error:
            # The upstream may yet finish what it began, so the row stays for a second revocation.
            self._track(self._try_revoke(id))
            if not isinstance(error, Exception):
                raise
            logger.error("cannot issue a credential for job %s: %s", job.id, _describe(error))
            if isinstance(error, ARCPError):
                raise
            raise InternalError(f"a credential could not be issued: {_describe(error)}") from None
        return Issued(id, credential, writes.KeepCredential(sealed, id))

    async def sealed(self, job_id: str) -> Sequence[Row]:
        return await self._stored.sealed(job_id)

    def unseal(self, rows: Sequence[Row]) -> dict[str, Credential]:
        if rows and not self.enabled:
            raise InternalError("the job has credentials, and this node has no provisioner")
        return {id: self._seal.open(id, sealed) for id, sealed in rows}

    async def held_by(self, job_id: str) -> dict[str, Credential]:
        return self.unseal(await self.sealed(job_id)) if self.enabled else {}

    def retire(self, id: str) -> None:
        self._journal.write(writes.RetireCredential(id))
        self._journal.after(self._alarm.ring)

    def retire_all(self, job_id: str) -> None:
        self._journal.write(writes.RetireJobsCredentials(job_id))
        self._journal.after(self._alarm.ring)

    async def run(self) -> None:
        while self.enabled:
            with suppress(StoreError):
                await self._start_due()
            await self._alarm.wait(_POLL)

    async def revoke_due(self) -> None:
        """Call it before the node stops. If the store is in memory, all that it has is due."""
        if not self.enabled:
            return
        self._stopping = True
        try:
            if self._issuing:
                await asyncio.wait(self._issuing, timeout=_LAST_ISSUES)
            await self._journal.confirm()
            await self._start_due()
            while self._revoking:
                await asyncio.wait(self._revoking, return_when=asyncio.FIRST_COMPLETED)
                await self._start_due()
            rest = list(self._in_memory.items())
            for start in range(0, len(rest), _AT_ONCE):
                some = rest[start : start + _AT_ONCE]
                await asyncio.gather(*(self._revoke(id, job_id, 0) for id, job_id in some))
        finally:
            for id, job_id in self._in_memory.items():
                logger.error("credential %s of job %s is left unrevoked", id, job_id)

    async def _start_due(self) -> None:
        async with self._claiming:
            now, room = self._clock.now(), _AT_ONCE - len(self._revoking)
            if room > 0:
                for row in await self._stored.claim_due(now, now + 2 * self._timeout, room):
                    self._track(self._revoke(*row))
                    room -= 1
            self._more_due = room <= 0

    def _track(self, revocation: Coroutine[Any, Any, object]) -> None:
        task = self._tasks.spawn(revocation)
        self._revoking.add(task)
        task.add_done_callback(self._revocation_ended)

    def _revocation_ended(self, task: asyncio.Task[object]) -> None:
        self._revoking.discard(task)
        if self._more_due:
            self._alarm.ring()

    async def _revoke(self, id: str, job_id: str, failures: int) -> None:
        problem = await self._try_revoke(id)
        with suppress(StoreError):  # The row falls due again by itself.
            if problem is None:
                self._in_memory.pop(id, None)
                await self._stored.revoked(id)
                return
            logger.error(
                "cannot revoke credential %s of job %s (try %d): %s",
                id,
                job_id,
                failures + 1,
                problem,
                extra={"job_id": job_id},
            )
            delay = min(2.0 ** min(failures, 16), _LONGEST_RETRY)
            await self._stored.failed(id, problem, self._clock.now() + delay)

    async def _try_revoke(self, id: str) -> str | None:
        try:
            async with asyncio.timeout(self._timeout):
                await self._provisioner.revoke(id)
        except Exception as error:
            return _describe(error)
        return None


def _describe(error: Exception) -> str:
    """It leaves out an exception's text, which may quote a key."""
    if isinstance(error, TimeoutError):
        return "the upstream did not answer within the credential_timeout limit"
    return error.message if isinstance(error, ARCPError) else type(error).__name__
