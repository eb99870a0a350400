"""Catching up a session that resumes, asks for history, or has fallen behind."""

import asyncio
import logging
from collections import deque
from typing import NamedTuple, Protocol

from arcp.runtime.core.journal import Journal
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules.ledger import Span
from arcp.runtime.service.following import deleted_unread
from arcp.runtime.sessions.follow import Follow
from arcp.runtime.sessions.history import History, Page
from arcp.runtime.sessions.peer import Peer
from arcp.store.database import StoreError
from arcp.transport.link import RESTART
from arcp.wire import failures

logger = logging.getLogger("arcp.runtime")

WINDOW = 1024 * 1024  # One commit may add this many bytes to a session's link.
_ENVELOPE_COST = 200
_QUERY_COST = 2048


class Read(NamedTuple):
    follow: Follow
    cursor: int  # The page holds the records after this position.
    page: Page


class Recipient(Protocol):
    """What a backlog needs of its session."""

    session_id: str
    follows: dict[str, Follow]

    def take(self, reads: list[Read]) -> None: ...

    def unfollow(self, job_id: str) -> None: ...


class Backlog:
    """Its task runs only while there is something to read, and only as fast as the link drains."""

    def __init__(
        self,
        recipient: Recipient,
        replay: list[Span],
        *,
        peer: Peer,
        history: History,
        journal: Journal,
        tasks: Tasks,
    ) -> None:
        self.replaying = bool(replay)
        self._recipient = recipient
        self._peer = peer
        self._history = history
        self._journal = journal
        self._tasks = tasks
        self._replay = deque(replay)
        self._behind: dict[Follow, None] = {}
        self._task: asyncio.Task[None] | None = None
        self._start()

    def add(self, follow: Follow) -> None:
        self._behind[follow] = None
        self._start()

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _start(self) -> None:
        if self._task is None and (self._replay or self._behind):
            self._task = self._tasks.spawn(self._run())

    async def _run(self) -> None:
        try:
            await self._peer.wait_welcomed()
            while self._replay:
                await self._peer.drained()
                await self._replay_page()
            self.replaying = False
            while self._behind:
                await self._peer.drained()
                self._recipient.take(await self._read_window())
                await self._journal.committed()
        except Exception as error:
            logger.error("cannot read for session %s: %r", self._recipient.session_id, error)
            failure = error if isinstance(error, StoreError) else StoreError("a log is unreadable")
            self._peer.fail(failure, RESTART)
        finally:
            self._task = None

    async def _replay_page(self) -> None:
        """These records keep their old numbers, which are committed already."""
        span, codec = self._replay.popleft(), self._peer.codec
        follow = self._recipient.follows.get(span.route.job_id)
        log = None if follow is None else follow.log
        page = await self._history.read(span.route, log, span.pos - 1, span.count)
        if not page.records:
            raise StoreError(f"the log of {span.route.job_id} is gone")
        frames = codec.encode_records(span.route, page.records, span.seq, span.pos)
        if page.child is not None:
            frames.append(codec.encode(page.child, page.child.job_id))
        self._peer.flush(frames)
        if (done := len(page.records)) < span.count:
            rest = Span(span.route, span.pos + done, span.count - done, span.seq + done, span.at)
            self._replay.appendleft(rest)
        await asyncio.sleep(0)

    async def _read_window(self) -> list[Read]:
        """It reads a page of each log in turn, so that a long one does not hold up the others."""
        reads: list[Read] = []
        ahead: dict[Follow, int] = {}
        room = WINDOW
        while room > 0 and self._behind:
            follow = next(iter(self._behind))
            del self._behind[follow]
            log, cursor = follow.log, ahead.get(follow, follow.cursor)
            if follow.pauses:
                continue
            if log.deleted:
                self._lose(log.id)
            elif cursor < log.length:
                page = await self._history.read(follow.route, log, cursor, log.length - cursor)
                if not page.records:
                    self._lose(log.id)
                    continue
                reads.append(Read(follow, cursor, page))
                ahead[follow] = cursor + len(page.records)
                self._behind[follow] = None
                room -= sum(map(len, page.records)) + _ENVELOPE_COST * len(page.records)
                room -= _QUERY_COST
        return reads

    def _lose(self, job_id: str) -> None:
        self._recipient.unfollow(job_id)
        self._peer.send(failures.to_failure(deleted_unread(job_id)), job_id)
