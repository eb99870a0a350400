"""Reading from the store for a session that resumes, asks for history, or has fallen behind."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from arcp.errors import JobNotFound
from arcp.runtime.rules.ledger import Span
from arcp.runtime.sessions import views
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.transport.link import RESTART
from arcp.values import Credential
from arcp.wire import failures, features, records
from arcp.wire.codec import Route
from arcp.wire.messages import Accepted

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection
    from arcp.runtime.sessions.delivery import Delivery, Follow

logger = logging.getLogger("arcp.runtime")

T = TypeVar("T")

WINDOW = 1024 * 1024  # bytes that one commit may add to a session's link
_RETRY_DELAY = 0.25
_RETRIES = 20  # where the store is a server, which may be restarting


class Page(NamedTuple):
    follow: "Follow"
    cursor: int
    records: list[bytes]
    child: Accepted | None  # announced after the last record, which delegates to it (v1.0 §10.1)
    child_length: int


class Backlog:
    """Its task runs only while there is something to read, and only as fast as the link drains."""

    def __init__(self, connection: "Connection", delivery: "Delivery", replay: list[Span]) -> None:
        self.replaying = bool(replay)
        self._connection = connection
        self._delivery = delivery
        self._node = connection.node
        self._replay = deque(replay)
        self._behind: dict[Follow, None] = {}
        self._task: asyncio.Task[None] | None = None
        self._start()

    def add(self, follow: "Follow") -> None:
        self._behind[follow] = None
        self._start()

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _start(self) -> None:
        if self._task is None and (self._replay or self._behind):
            self._task = self._node.spawn(self._run())

    async def _run(self) -> None:
        try:
            await self._connection.welcomed()
            while self._replay:
                await self._connection.drained()
                await self._replay_page()
            self.replaying = False
            while self._behind:
                await self._connection.drained()
                self._delivery.take(await self._read_window())
                await self._node.journal.committed()
        except Exception as error:
            logger.error("cannot read for session %s: %r", self._delivery.session_id, error)
            failure = error if isinstance(error, StoreError) else StoreError("a log is unreadable")
            self._connection.fail(failure, RESTART)
        finally:
            self._task = None

    async def _replay_page(self) -> None:
        """Under the old numbers, which are committed already."""
        span, connection = self._replay.popleft(), self._connection
        found, child = await self._read(span.route, span.pos - 1, span.count)
        if not found:
            raise StoreError(f"the log of {span.route.job_id} is gone")
        frames = connection.codec.encode_records(span.route, found, span.seq, span.pos)
        if child is not None:
            frames.append(
                connection.codec.encode(await self._announce(span.route, child), child.id)
            )
        connection.flush(frames)
        if (done := len(found)) < span.count:
            rest = Span(span.route, span.pos + done, span.count - done, span.seq + done, span.at)
            self._replay.appendleft(rest)
        await asyncio.sleep(0)

    async def _read_window(self) -> list[Page]:
        """A page of each log in turn, so that a long one does not hold up the others."""
        pages: list[Page] = []
        ahead: dict[Follow, int] = {}
        room = WINDOW
        while room > 0 and self._behind:
            follow = next(iter(self._behind))
            del self._behind[follow]
            cursor = ahead.get(follow, follow.cursor)
            if follow.pauses or cursor >= follow.log.length:
                continue
            found, child = await self._read(follow.route, cursor, follow.log.length - cursor)
            if not found:
                self.lose(follow.log.id)
                continue
            accepted = await self._announce(follow.route, child) if child else None
            pages.append(Page(follow, cursor, found, accepted, child.log_length if child else 0))
            ahead[follow] = cursor + len(found)
            self._behind[follow] = None
            room -= sum(map(len, found)) + 200 * len(found) + 2048  # with envelopes, and the query
        return pages

    def lose(self, job_id: str) -> None:
        self._delivery.unfollow(job_id)
        gone = JobNotFound(f"job {job_id} was deleted before its events were delivered")
        self._connection.send(failures.to_failure(gone), job_id)

    async def _read(
        self, route: Route, after: int, limit: int
    ) -> tuple[list[bytes], JobRow | None]:
        jobs = self._node.store.jobs
        found = (await self._patiently(partial(jobs.read, route.job_id, after)))[:limit]
        for index, record in enumerate(found if route.submitted else ()):
            if record[0] == records.ROTATION:
                found[index] = await self._with_value(route, record)
            elif record[0] == records.DELEGATE and self._connection.codec.profile.announce_children:
                child_id = records.read_body(record)["child_job_id"]
                if isinstance(child := await self._patiently(partial(jobs.get, child_id)), JobRow):
                    return found[: index + 1], child
        return found, None

    async def _with_value(self, route: Route, rotation: bytes) -> bytes:
        body = records.read_body(rotation)
        for credential in await self._credentials(route, route.job_id):
            if credential.id == body["id"]:
                body["value"] = credential.value
        return records.with_body(rotation, body)

    async def _announce(self, parent: Route, child: JobRow) -> Accepted:
        credentials = await self._credentials(parent, child.id) if child.state.credentials else []
        return views.accepted(child, self._connection.features, credentials, None)

    async def _credentials(self, route: Route, job_id: str) -> list[Credential]:
        if features.CREDENTIALS not in self._connection.features:
            return []
        follow = self._delivery.follows.get(route.job_id)
        if follow is not None and follow.log.secrets and job_id in follow.log.secrets:
            return follow.log.secrets[job_id]
        return list((await self._patiently(partial(self._node.vault.held_by, job_id))).values())

    async def _patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        tries = 0
        while True:
            try:
                return await read()
            except StoreError:
                tries += 1
                # A parent's session with its children cannot reconnect, and ends with the parent.
                waits = self._node.store.shared and (tries < _RETRIES or self._connection.parent)
                if not waits:
                    raise
            await asyncio.sleep(_RETRY_DELAY)
