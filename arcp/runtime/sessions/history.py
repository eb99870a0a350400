"""Reading a log from the store for one session, with what only its submitter may see."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

from arcp.runtime.core.logs import Log
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import views
from arcp.runtime.sessions.compat import joining
from arcp.runtime.sessions.pacer import ENVELOPE_SIZE, QUERY_WORK, RECORD_WORK, Pacer
from arcp.runtime.sessions.peer import Peer
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.store.store import Store
from arcp.values import Credential
from arcp.wire import features, records
from arcp.wire.codec import Route
from arcp.wire.messages import Accepted

T = TypeVar("T")

_RETRY_DELAY = 0.25
_TRIES = 20  # A store that is a server may be restarting.


class Page(NamedTuple):
    records: list[bytes]
    # Where the last record delegates to a child, the child's acceptance follows it (v1.0 §10.1).
    child: Accepted | None = None
    child_log_length: int = 0

    @property
    def size(self) -> int:
        return sum(map(len, self.records)) + ENVELOPE_SIZE * len(self.records)


class History:
    def __init__(
        self, peer: Peer, agreed: frozenset[str], store: Store, vault: Vault, pacer: Pacer
    ) -> None:
        self._pacer = pacer
        self._peer = peer
        self._agreed = agreed
        self._store = store
        self._vault = vault

    async def read(self, route: Route, log: Log | None, after: int, limit: int, room: int) -> Page:
        """Up to `limit` records, or none if the job is gone. `log` is the job's, if it is open.

        Only the first may exceed `room` bytes, or the work that the pacer has left.
        """
        jobs, pacer = self._store.jobs, self._pacer
        stored = await self._patiently(partial(pacer.read, route.job_id, after, limit))
        found: list[bytes] = []
        record_work = RECORD_WORK[self._peer.codec.dialect]
        for record in stored:
            room -= len(record) + ENVELOPE_SIZE
            if found and (room < 0 or pacer.work <= 0):
                break
            found.append(record)
            pacer.work -= len(record) + record_work
        if found and self._joins(found[-1]):
            end = await self._joined(route.job_id, found.pop(), after + len(found))
            found += [end] if end else []
        if not route.submitted:
            return Page(found)
        for index, record in enumerate(found):
            if record[0] == records.ROTATION:
                found[index] = await self._with_value(record, route.job_id, log)
                pacer.work -= QUERY_WORK
                if pacer.work <= 0:
                    return Page(found[: index + 1])
            elif record[0] == records.DELEGATE and self._peer.codec.profile.announce_children:
                pacer.work -= QUERY_WORK
                child_id = records.read_body(record)["child_job_id"]
                if isinstance(child := await self._patiently(partial(jobs.get, child_id)), JobRow):
                    accepted = await self._acceptance(child, log)
                    return Page(found[: index + 1], accepted, child.log_length)
        return Page(found)

    def _joins(self, record: bytes) -> bool:
        takes_it = self._peer.codec.profile.takes_large_results
        return takes_it and record[0] == records.RESULT and records.is_joinable(record)

    async def _joined(self, job_id: str, end: bytes, before: int) -> bytes | None:
        def read(after: int, count: int) -> Awaitable[list[bytes]]:
            return self._patiently(partial(self._store.jobs.read, job_id, after, count))

        record = await joining.joined(end, before, read)
        self._pacer.work -= len(record or b"")
        return record

    async def _with_value(self, rotation: bytes, job_id: str, log: Log | None) -> bytes:
        body = records.read_body(rotation)
        for credential in await self._credentials(job_id, log):
            if credential.id == body["id"]:
                body["value"] = credential.value
        return records.with_body(rotation, body)

    async def _acceptance(self, child: JobRow, log: Log | None) -> Accepted:
        credentials = await self._credentials(child.id, log) if child.state.credentials else []
        return views.accepted(child, self._agreed, credentials, None)

    async def _credentials(self, job_id: str, log: Log | None) -> list[Credential]:
        if features.CREDENTIALS not in self._agreed:
            return []
        if log is not None and log.secrets and job_id in log.secrets:
            return log.secrets[job_id]
        return list((await self._patiently(partial(self._vault.held_by, job_id))).values())

    async def _patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        tries = 0
        while True:
            try:
                return await read()
            except StoreError:
                tries += 1
                # An internal link cannot come back, so it waits for as long as its job lives.
                patient = tries < _TRIES or self._peer.origin.internal
                if not (self._store.shared and patient) or self._peer.link.closure is not None:
                    raise
            await asyncio.sleep(_RETRY_DELAY)
