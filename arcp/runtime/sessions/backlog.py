"""Catching up a session that resumes, asks for history, or has fallen behind."""

import asyncio
import logging
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules.ledger import NOTICE, Span
from arcp.runtime.service.following import deleted_unread
from arcp.runtime.sessions import lag
from arcp.runtime.sessions.follow import Follow
from arcp.runtime.sessions.history import History, Page
from arcp.runtime.sessions.pacer import QUERY_WORK, VISIT_WORK, Pacer
from arcp.runtime.sessions.peer import Peer
from arcp.store.database import StoreError
from arcp.transport.link import RESTART
from arcp.wire import failures
from arcp.wire.codec import Route

logger = logging.getLogger("arcp.runtime")

_PAGE_COST = 2048  # A page takes this much of a window besides its records.
_DOZE_WORK = 10_000


class Read(NamedTuple):
    follow: Follow
    cursor: int  # The page holds the records after this position.
    page: Page


class Recipient(Protocol):
    """What a backlog needs of its session."""

    session_id: str
    acknowledged_at: float
    follows: dict[str, Follow]

    def shown(self, route: Route, found: Sequence[bytes]) -> Sequence[bytes]: ...

    def take(self, reads: list[Read]) -> None: ...

    def unfollow(self, job_id: str) -> None: ...


class Backlog:
    """It reads when its principal's pacer lets it, and only as fast as the link drains."""

    def __init__(
        self,
        recipient: Recipient,
        replay: list[Span],
        *,
        peer: Peer,
        history: History,
        pacer: Pacer,
        tasks: Tasks,
    ) -> None:
        self.replayed = asyncio.Event()
        self._recipient = recipient
        self._peer = peer
        self._history = history
        self._pacer = pacer
        self._tasks = tasks
        self._replay = deque(replay)
        if not replay:
            self.replayed.set()
        self._behind: OrderedDict[Follow, None] = OrderedDict()
        self._in_line = False  # It waits for the pacer or the link, or is being visited.
        self._stopped = False
        self._dozing: asyncio.Task[None] | None = None
        self._line_up()

    def add(self, follow: Follow) -> None:
        self._behind[follow] = None
        self._line_up()

    def replay(self, spans: list[Span]) -> None:
        """Send these records, which have their numbers, before any others."""
        self._replay += spans
        if spans:
            self.replayed.clear()
        self._line_up()

    def stop(self) -> None:
        self._stopped = True
        self._replay.clear()
        self.replayed.set()
        self._behind.clear()
        if self._dozing is not None:
            self._dozing.cancel()

    def _line_up(self) -> None:
        if not (self._in_line or self._stopped) and (self._replay or self._behind):
            self._in_line = True
            self._pacer.enqueue(self)

    # The pacer's side

    async def visit(self) -> bool:
        peer, pacer = self._peer, self._pacer
        pacer.work -= _DOZE_WORK
        if self._stopped or peer.link.closure is not None:
            return False
        if not (peer.welcomed and peer.link.writable):
            self._dozing = self._tasks.spawn(self._doze())
            return False
        if (room := pacer.room(peer.link, self._recipient.acknowledged_at)) <= 0:
            pacer.postpone(self)
            return False
        pacer.work -= VISIT_WORK
        try:
            if self._replay:
                await self._replay_window(room)
            elif reads := await self._read_window(room):
                self._recipient.take(reads)
        except Exception as error:
            if not self._stopped:
                logger.error("cannot read for session %s: %r", self._recipient.session_id, error)
                unreadable = StoreError("a log is unreadable")
                peer.fail(error if isinstance(error, StoreError) else unreadable, RESTART)
        return True

    def visited(self) -> None:
        self._in_line = False
        self._line_up()

    async def _doze(self) -> None:
        await self._peer.wait_welcomed()
        await self._peer.drained()
        self._dozing = None
        self.visited()

    # Reading

    async def _replay_window(self, room: int) -> None:
        """These records keep their old numbers, which are committed already."""
        codec, frames = self._peer.codec, []
        while self._replay:
            span = self._replay.popleft()
            if span.pos == NOTICE:
                frames += lag.encode_notice(codec, span)
                continue
            follow = self._recipient.follows.get(span.route.job_id)
            log = None if follow is None else follow.log
            page = await self._history.read(span.route, log, span.pos - 1, span.count, room)
            if not page.records:
                raise StoreError(f"the log of {span.route.job_id} is gone")
            shown = self._recipient.shown(span.route, page.records)
            frames += codec.encode_records(span.route, shown, span.seq, span.pos)
            if page.child is not None:
                frames.append(codec.encode(page.child, page.child.job_id))
            if (done := len(page.records)) < span.count:
                rest = span.pos + done, span.count - done, span.seq + done
                self._replay.appendleft(Span(span.route, *rest, span.at))
            self._pacer.took_from_store(page.size)
            room -= page.size + _PAGE_COST
            if room <= 0 or self._pacer.work <= 0 or self._stopped:
                break
        self._peer.flush(frames)
        self._pacer.flushed(self._peer.link)
        if not self._replay:
            self.replayed.set()

    async def _read_window(self, room: int) -> list[Read]:
        """It reads a page of each log in turn, so that a long one does not hold up the others."""
        reads: list[Read] = []
        ahead: dict[Follow, int] = {}
        pacer = self._pacer
        while self._behind and not self._stopped:
            follow, _ = self._behind.popitem(last=False)
            log, cursor = follow.log, ahead.get(follow, follow.cursor)
            pacer.work -= QUERY_WORK // 16
            if follow.pauses:
                pass
            elif log.deleted:
                pacer.work -= QUERY_WORK
                self._lose(log.id)
            elif cursor >= log.length:
                if follow not in ahead:
                    log.wait(follow)
            else:
                unread = log.length - cursor
                page = await self._history.read(follow.route, log, cursor, unread, room)
                if page.records:
                    reads.append(Read(follow, cursor, page))
                    ahead[follow] = cursor + len(page.records)
                    self._behind[follow] = None
                    pacer.took_from_store(page.size)
                    room -= page.size + _PAGE_COST
                else:
                    self._lose(log.id)
            if room <= 0 or pacer.work <= 0:
                break
        return [] if self._stopped else reads

    def _lose(self, job_id: str) -> None:
        self._recipient.unfollow(job_id)
        self._peer.send(failures.to_failure(deleted_unread(job_id)), job_id)
