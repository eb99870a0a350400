"""Provisioned credentials (§9.8): issuing them, keeping them, and retiring them."""

import asyncio
import hashlib
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.provisioning import CredentialRequest, Versioned, call
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs.revoker import Revoker
from arcp.runtime.jobs.sealing import Seal
from arcp.runtime.rules import lifecycle
from arcp.store import writes
from arcp.store.database import Row
from arcp.store.rows import JobRow, JobSpec
from arcp.units import moment, seconds
from arcp.values import Credential

logger = logging.getLogger("arcp.runtime")

_LAST_ISSUES = 2.0  # A stopping node waits this long for credentials that are being issued.
_UNCLAIMED_FOR = 120.0  # A credential that no job has taken up by then is revoked.
_MARGIN = 60.0  # A key outlasts a run limit by this much, since its service has another clock.
_RENEWED_AFTER = 0.9  # This is a part of the credential_lifetime limit.
_REUSED = "the provisioner gave two jobs the same value, and each must have its own"
_NOT_ISSUED = "a credential could not be issued: "


class Issued(NamedTuple):
    id: str
    credential: Credential
    keep: writes.KeepCredential  # Until this commits, the credential is due to be revoked.
    renew_at: float | None


class Vault:
    """Each credential has a row from before it is issued until after it is revoked."""

    def __init__(self, basics: Basics, stats: Stats) -> None:
        settings = basics.settings
        self.enabled = settings.credentials is not None
        self._stored = basics.store.credentials
        self._journal = basics.journal
        self._clock = basics.clock
        self._tasks = basics.tasks
        self._timeout = settings.limits.credential_timeout
        self._lifetime = seconds(settings.limits.credential_lifetime, "credential_lifetime")
        self._durable = basics.store.durable
        self._strict = settings.strict
        self._latest = "", b""  # These are a job's id and the hash of its value.
        self._warned_of_reuse = False
        self._revoker = Revoker(basics, stats)
        self._issuing: set[asyncio.Future[None]] = set()
        self._stopping = False
        if settings.credentials is not None:
            if basics.store.durable and not settings.secret_key:
                raise InvalidRequest("credentials in a database need a secret_key to seal them")
            if not basics.store.durable:
                logger.warning(
                    "with the store in memory, a crash leaves credentials live until they expire"
                )
            self._provisioner = settings.credentials
            self._seal = Seal(settings.secret_key or os.urandom(32))

    async def check_service(self) -> None:
        if self.enabled and isinstance(self._provisioner, Versioned):
            await self._provisioner.check_version()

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
        id, (deadline, renew_at) = new_id("cred"), self._expiry(job.spec)
        request = CredentialRequest(
            id=id,
            job_id=job.id,
            principal=job.principal,
            agent=job.agent,
            lease={name: list(patterns) for name, patterns in (job.spec.lease or {}).items()},
            budget=dict(job.state.budget or {}),
            expires_at=None if deadline is None else moment(deadline),
            backstop=deadline != job.spec.lease_deadline,
            strict=self._strict,
        )
        # The row comes first, so that a crash at any later point still leads to a revocation.
        due = self._clock.now() + self._timeout + _UNCLAIMED_FOR
        self._journal.write(writes.ReserveCredential(id, job.id, revoke_at=due))
        await self._journal.confirm()
        self._revoker.expect(id, job.id)
        try:
            credential = await call(
                lambda: self._provisioner.issue(request), self._timeout, _NOT_ISSUED
            )
            if credential is None:
                self._revoker.forget(id)
                return None
            credential, sealed = self._name_and_seal(id, known_as or id, credential)
            self._check_reuse(job.id, credential)
        except BaseException as error:
            self._revoker.revoke_early(self._provisioner, id, job.id)
            if isinstance(error, ARCPError):
                problem = error.message.removeprefix(_NOT_ISSUED)
                logger.error("cannot issue a credential for job %s: %s", job.id, problem)
            raise
        return Issued(id, credential, writes.KeepCredential(sealed, id), renew_at)

    def _expiry(self, spec: JobSpec) -> tuple[float | None, float | None]:
        """When a new key is to expire, and when to rotate it if its job may outlast it."""
        if self._durable or spec.lease_deadline is not None:
            return spec.lease_deadline, None
        if (end := lifecycle.latest_end(spec)) is not None:
            return end + _MARGIN, None
        now = self._clock.now()
        return now + self._lifetime, now + _RENEWED_AFTER * self._lifetime

    def _check_reuse(self, job_id: str, credential: Credential) -> None:
        """It finds a provisioner that hands out one fixed key, which §9.8.2 forbids."""
        digest = hashlib.sha256(msgspec.json.encode(credential.value)).digest()
        if self._latest[1] != digest:
            self._latest = job_id, digest
        elif self._latest[0] != job_id:
            if self._strict:
                raise InternalError(_NOT_ISSUED + _REUSED, retryable=False)
            if not self._warned_of_reuse:
                self._warned_of_reuse = True
                logger.warning(_REUSED)

    def _name_and_seal(self, id: str, name: str, given: Credential) -> tuple[Credential, bytes]:
        try:
            credential = msgspec.structs.replace(given, id=name)
            return credential, self._seal.close(id, credential)
        except Exception as error:
            raise InternalError(
                f"{_NOT_ISSUED}the provisioner must return an arcp.Credential of JSON values, "
                f"or None ({type(error).__name__})"
            ) from None

    async def sealed(self, job_id: str) -> Sequence[Row]:
        return await self._stored.sealed(job_id)

    def unseal(self, rows: Sequence[Row]) -> dict[str, Credential]:
        if rows and not self.enabled:
            raise InternalError("the job has credentials, and this node has no provisioner")
        return {id: self._seal.open(id, sealed) for id, sealed in rows}

    async def held_by(self, job_id: str) -> dict[str, Credential]:
        return self.unseal(await self.sealed(job_id)) if self.enabled else {}

    def retire(self, id: str) -> None:
        self._revoker.retire(writes.RetireCredential(id))

    def retire_all(self, job_id: str) -> None:
        self._revoker.retire(writes.RetireJobsCredentials(job_id))

    async def run(self) -> None:
        await self._revoker.run()

    async def revoke_due(self) -> None:
        """Call it before the node stops."""
        self._stopping = True
        if self.enabled:
            if self._issuing:
                await asyncio.wait(self._issuing, timeout=_LAST_ISSUES)
            await self._journal.confirm()
        await self._revoker.finish()
