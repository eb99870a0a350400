"""Provisioned credentials (§9.8): issuing, sealing, rotating, and revoking whatever happens."""

import asyncio
import hashlib
import logging
import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.provisioning import CredentialRequest
from arcp.store.batch import Write
from arcp.store.database import Row, StoreError
from arcp.store.rows import JobRow
from arcp.units import moment
from arcp.values import Credential
from arcp.wire import records

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job
    from arcp.runtime.node import Node

logger = logging.getLogger("arcp.runtime")

_POLL = 1.0
_AT_ONCE = 64  # revocations
_LAST_ISSUES = 2.0  # how long a stopping node waits for credentials that are being issued
_UNCLAIMED_FOR = 120.0  # after which a credential that no job took up is revoked
_LONGEST_RETRY = 300.0


class Issued(NamedTuple):
    id: str
    credential: Credential
    keep: tuple[Write, Row]  # until this commits, the credential is due to be revoked


class _Seal:
    def __init__(self, secret_key: str | bytes) -> None:
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError:
            raise InvalidRequest(
                "credentials need cryptography: install arcp with its `credentials` extra"
            ) from None
        secret = secret_key.encode() if isinstance(secret_key, str) else secret_key
        self._cipher = AESGCM(
            hashlib.scrypt(secret, salt=b"arcp credentials", n=2**14, r=8, p=1)[:32]
        )

    def close(self, id: str, credential: Credential) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, msgspec.json.encode(credential), id.encode())

    def open(self, id: str, sealed: bytes) -> Credential:
        from cryptography.exceptions import InvalidTag

        try:
            plain = self._cipher.decrypt(sealed[:12], sealed[12:], id.encode())
        except InvalidTag:
            raise InternalError(
                f"credential {id} was sealed with another secret_key", retryable=False
            ) from None
        return msgspec.json.decode(plain, type=Credential)


class Vault:
    def __init__(self, node: "Node") -> None:
        settings = node.settings
        self.enabled = settings.credentials is not None
        self._node = node
        self._timeout = settings.limits.credential_timeout
        self._alarm = Alarm(node.clock)
        self._claiming = asyncio.Lock()
        self._issuing: set[asyncio.Future[None]] = set()
        self._revoking: set[asyncio.Task[object]] = set()
        self._more_due = self._stopping = False
        self._in_memory: dict[str, str] = {}  # by id, the job of each that no database remembers
        if settings.credentials is not None:
            if node.store.durable and not settings.secret_key:
                raise InvalidRequest("credentials in a database need a secret_key to seal them")
            if not node.store.durable:
                logger.warning("with the store in memory, a crash leaves credentials unrevoked")
            self._provisioner = settings.credentials
            self._seal = _Seal(settings.secret_key or os.urandom(32))

    async def issue(self, job: JobRow, known_as: str | None = None) -> Issued | None:
        if self._stopping:
            raise InternalError("the runtime is shutting down and issues no credentials")
        self._issuing.add(done := self._node.loop.create_future())
        try:
            return await self._issue(job, known_as)
        finally:
            self._issuing.remove(done)
            done.set_result(None)

    async def _issue(self, job: JobRow, known_as: str | None) -> Issued | None:
        node, id, deadline = self._node, new_id("cred"), job.spec.lease_deadline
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
        due = node.clock.now() + self._timeout + _UNCLAIMED_FOR
        node.journal.write(Write.RESERVE_CREDENTIAL, (id, job.id, due))
        await node.journal.confirm()
        if not node.store.durable:
            self._in_memory[id] = job.id
        try:
            async with asyncio.timeout(self._timeout):
                credential = await self._provisioner.issue(request)
            if credential is None:
                node.journal.write(Write.FORGET_CREDENTIAL, (id,))
                self._in_memory.pop(id, None)
                return None
            credential = msgspec.structs.replace(credential, id=known_as or id)
            sealed = self._seal.close(id, credential)
        except BaseException as error:
            # Now, and again when the row falls due: the upstream may yet finish what it began.
            self._track(self._try_revoke(id))
            if not isinstance(error, Exception):
                raise
            logger.error("cannot issue a credential for job %s: %s", job.id, _name(error))
            if isinstance(error, ARCPError):
                raise
            raise InternalError(f"a credential could not be issued: {_name(error)}") from None
        return Issued(id, credential, (Write.KEEP_CREDENTIAL, (sealed, id)))

    async def rotate(self, job: "Job", known_as: str) -> Credential:
        if known_as not in (one.id for one in (job.credentials or {}).values()):
            raise InvalidRequest(f"the job has no credential {known_as!r}")
        issued = await self.issue(job.row, known_as)
        if issued is None:
            raise InternalError("the provisioner issued no replacement for the credential")
        if job.over:
            self.retire(issued.id)
            job.require_live()
        for id in job.credentials or ():
            self.retire(id)
        self._node.journal.write(*issued.keep)
        job.hold_credentials({issued.id: issued.credential})
        job.log.keep_secrets(job.id, [issued.credential])
        body = {"phase": records.CREDENTIAL_ROTATED, "id": known_as}
        job.emit(records.ROTATION, b"status", msgspec.json.encode(body))
        await self._node.journal.committed()
        return issued.credential

    async def sealed(self, job_id: str) -> Sequence[Row]:
        return await self._node.store.credentials.sealed(job_id)

    def unseal(self, rows: Sequence[Row]) -> dict[str, Credential]:
        if rows and not self.enabled:
            raise InternalError("the job has credentials, and this node has no provisioner")
        return {id: self._seal.open(id, sealed) for id, sealed in rows}

    async def held_by(self, job_id: str) -> dict[str, Credential]:
        return self.unseal(await self.sealed(job_id)) if self.enabled else {}

    def retire(self, id: str) -> None:
        self._node.journal.write(Write.RETIRE_CREDENTIAL, (id,))
        self._node.journal.after(self._alarm.ring)

    def retire_all(self, job_id: str) -> None:
        self._node.journal.write(Write.RETIRE_CREDENTIALS, (job_id,))
        self._node.journal.after(self._alarm.ring)

    async def run(self) -> None:
        while self.enabled:
            with suppress(StoreError):
                await self._start_due()
            await self._alarm.wait(_POLL)

    async def revoke_due(self) -> None:
        """Before the node stops. A store in memory goes with it, so all that it has is due."""
        if not self.enabled:
            return
        self._stopping = True
        try:
            if self._issuing:
                await asyncio.wait(self._issuing, timeout=_LAST_ISSUES)
            await self._node.journal.confirm()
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
            now, room = self._node.clock.now(), _AT_ONCE - len(self._revoking)
            if room > 0:
                stored = self._node.store.credentials
                for row in await stored.claim_due(now, now + 2 * self._timeout, room):
                    self._track(self._revoke(*row))
                    room -= 1
            self._more_due = room <= 0

    def _track(self, revocation: Coroutine[Any, Any, object]) -> None:
        task = self._node.spawn(revocation)
        self._revoking.add(task)
        task.add_done_callback(self._revocation_ended)

    def _revocation_ended(self, task: asyncio.Task[object]) -> None:
        self._revoking.discard(task)
        if self._more_due:
            self._alarm.ring()

    async def _revoke(self, id: str, job_id: str, failures: int) -> None:
        stored, problem = self._node.store.credentials, await self._try_revoke(id)
        with suppress(StoreError):  # it falls due again by itself
            if problem is None:
                self._in_memory.pop(id, None)
                await stored.revoked(id)
                return
            logger.error(
                "cannot revoke credential %s of job %s (try %d): %s",
                *(id, job_id, failures + 1, problem),
                extra={"job_id": job_id},
            )
            delay = min(2.0 ** min(failures, 16), _LONGEST_RETRY)
            await stored.failed(id, problem, self._node.clock.now() + delay)

    async def _try_revoke(self, id: str) -> str | None:
        try:
            async with asyncio.timeout(self._timeout):
                await self._provisioner.revoke(id)
        except Exception as error:
            return _name(error)
        return None


def _name(error: Exception) -> str:
    """Not its text, which may quote a key."""
    if isinstance(error, TimeoutError):
        return "the upstream did not answer within the credential_timeout limit"
    return error.message if isinstance(error, ARCPError) else type(error).__name__
