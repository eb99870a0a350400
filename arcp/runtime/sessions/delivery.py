"""One session's stream: read each followed log from its cursor, number, commit, send.

A follower that keeps up takes its records from the commit that stores them. One that does not
costs only its cursor, and `Backlog` reads for it from the store.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from arcp.runtime.core.logs import Log
from arcp.runtime.rules.ledger import Dropped, Followed, Ledger, Span
from arcp.runtime.sessions.backlog import WINDOW, Backlog, Page
from arcp.store.batch import Batch, Write, Writes
from arcp.wire import features, records
from arcp.wire.codec import Route

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

logger = logging.getLogger("arcp.runtime")

_NEEDS_FEATURE = {records.PROGRESS: features.PROGRESS, records.CHUNK: features.RESULT_CHUNK}
_UNKNOWN_OFFSET = 2**62


class Follow:
    __slots__ = ("cursor", "delivery", "log", "offset", "pauses", "route")

    def __init__(self, delivery: "Delivery", log: Log, route: Route, cursor: int) -> None:
        self.delivery = delivery
        self.log = log
        self.route = route
        self.cursor = cursor  # the last position that has been numbered
        self.offset: int | None = None  # for the submitter: `event_seq` less position, as marked
        self.pauses = 0


class Delivery:
    __slots__ = (
        "_backlog",
        "_connection",
        "_expires_at",
        "_frames",
        "_live",
        "_node",
        "_pages",
        "_skipped",
        "_writes",
        "epoch",
        "follows",
        "ledger",
        "session_id",
    )

    def __init__(
        self, connection: "Connection", session_id: str, epoch: int, ledger: Ledger
    ) -> None:
        self.session_id = session_id
        self.ledger = ledger
        self.follows: dict[str, Follow] = {}
        self._connection = connection
        self._node = connection.node
        self.epoch = epoch
        self._skipped = bytes(
            tag for tag, feature in _NEEDS_FEATURE.items() if feature not in connection.features
        )
        self._live: list[tuple[Follow, int]] = []
        self._pages: list[Page] = []
        self._frames: list[bytes] = []
        self._writes: Writes = []
        self._backlog: Backlog | None = None
        self._expires_at: float | None = None  # set once the connection is gone

    # What it follows

    def follow(self, route: Route, cursor: int, length: int, *, marks: bool = False) -> None:
        """Send the job's records after `cursor`. A second follow of a job can only rewind it."""
        if self._expires_at is not None:
            return
        log = self._node.logs.open(route.job_id, length)
        follow = self.follows.get(route.job_id)
        if follow is None:
            follow = self.follows[route.job_id] = Follow(self, log, route, cursor)
            log.followers.append(follow)
            if marks:
                follow.offset = 0
            else:
                self._writes.append((Write.WATCH, (route.job_id, self.session_id)))
                self._node.cluster.refresh(log)
        else:
            if cursor < follow.cursor:
                follow.cursor, follow.offset = cursor, None
            if route.submitted or not follow.route.submitted:
                follow.route = route
        self.ledger.note(Followed(follow.route, follow.cursor, follow.offset is not None))
        self._node.journal.include_delivery(self)
        if follow.cursor < log.length:
            self.fall_behind(follow)

    def unfollow(self, job_id: str) -> None:
        if not self.detached and (follow := self.follows.get(job_id)) is not None:
            self._drop(follow)
            self._node.journal.include_delivery(self)

    def _drop(self, follow: Follow) -> None:
        del self.follows[follow.log.id]
        self.ledger.note(Dropped(follow.log.id))
        self._leave(follow)

    def _leave(self, follow: Follow) -> None:
        follow.pauses += 1  # for good
        follow.log.followers.remove(follow)
        self._node.logs.release(follow.log)

    def restore(self, follows: dict[str, Followed], replay: list[Span]) -> None:
        for job_id, stored in follows.items():
            log = self._node.logs.open(job_id)
            follow = self.follows[job_id] = Follow(self, log, stored.route, stored.cursor)
            follow.offset = _UNKNOWN_OFFSET if stored.marks else None
            log.followers.append(follow)
        self._backlog = Backlog(self._connection, self, replay)

    def pause(self, job_id: str) -> Follow | None:
        """Hold the job's frames back until `proceed`."""
        if (follow := self.follows.get(job_id)) is not None:
            follow.pauses += 1
        return follow

    def proceed(self, follow: Follow | None) -> None:
        if follow is not None:
            follow.pauses -= 1
            self.fall_behind(follow)

    def acknowledge(self, seq: int) -> None:
        if not self.detached and self.ledger.forget(seq):
            self._node.journal.include_delivery(self)

    def held_jobs(self) -> set[str]:
        """Those whose logs it still needs."""
        self._trim(self._node.clock.now())
        return self.ledger.jobs() | self.follows.keys()

    @property
    def caught_up(self) -> bool:
        return all(follow.cursor >= follow.log.length for follow in self.follows.values())

    # Where records come from

    def offer(self, follow: Follow, size: int) -> None:
        """The follow's log has `size` bytes of records in the commit that is being sealed."""
        self._live.append((follow, size))
        self._node.journal.include_delivery(self)

    def fall_behind(self, follow: Follow) -> None:
        if follow.pauses:
            return
        if self._backlog is None:
            self._backlog = Backlog(self._connection, self, [])
        self._backlog.add(follow)

    def take(self, pages: list[Page]) -> None:
        self._pages += pages
        self._node.journal.include_delivery(self)

    # The journal's side

    def seal(self, batch: Batch) -> None:
        now = self._node.clock.now()
        if self._pages:
            self._number_pages(now)
        if self._live:
            self._number_live(now)
        self._trim(now)
        writes, self._writes = self._writes, []
        ledger, id = self.ledger, self.session_id
        if self._expires_at is not None or ledger.outgrew(len(self.follows)):
            follows = (
                Followed(follow.route, follow.cursor, follow.offset is not None)
                for follow in self.follows.values()
            )
            writes += ledger.snapshot(id, follows)
        elif self._node.store.durable:
            writes += ledger.changes(id)
        else:  # it cannot outlive this process, so the snapshot at the detach is enough
            ledger.discard_changes()
        if self._expires_at is not None:
            writes.append((Write.DETACH_SESSION, (self._expires_at, id)))
        if writes:
            batch.session_writes[id, self.epoch] = writes

    def committed(self) -> None:
        frames, self._frames = self._frames, []
        self._connection.flush(frames)

    def fenced(self) -> None:
        self._connection.drop("the session was resumed on another connection")

    def _number_pages(self, now: float) -> None:
        pages, self._pages = self._pages, []
        for follow, cursor, found, child, child_length in pages:
            if follow.cursor == cursor and not follow.pauses:
                self._number(follow, found, now)
                if child is not None and child.job_id not in self.follows:
                    self._frames.append(self._connection.codec.encode(child, child.job_id))
                    self.follow(Route(child.job_id, None, True), 0, child_length)
            if follow.cursor < follow.log.length:
                self.fall_behind(follow)

    def _number_live(self, now: float) -> None:
        live, self._live = self._live, []
        replaying = self._backlog is not None and self._backlog.replaying
        room = WINDOW if self._connection.link.writable and not replaying else 0
        for follow, size in live:
            log = follow.log
            plain = log.verbatim or not follow.route.submitted
            if room > 0 and follow.cursor == log.length and plain and not follow.pauses:
                room -= size
                self._number(follow, log.sealed, now)

    def _number(self, follow: Follow, found: Sequence[bytes], now: float) -> None:
        route, encode = follow.route, self._connection.codec.encode_records
        first = follow.cursor + 1
        for pos, run in self._runs(first, found) if self._skipped else ((first, found),):
            seq = self.ledger.number(route, pos, len(run), now)
            if follow.offset is not None and follow.offset != seq - pos:
                follow.offset = seq - pos
                self._writes.append((Write.MARK, (route.job_id, pos, seq)))
            try:
                self._frames += encode(route, run, seq, pos)
            except Exception:  # the journal's task must outlive any one record
                logger.exception("cannot send job %s to session %s", route.job_id, self.session_id)
                self._connection.link.abort("a record cannot be sent in this client's form")
        follow.cursor += len(found)
        if found[-1][0] in records.TERMINAL:
            self._drop(follow)

    def _runs(self, pos: int, found: Sequence[bytes]) -> Iterator[tuple[int, Sequence[bytes]]]:
        """The stretches between records whose feature this peer lacks."""
        for skipped, group in groupby(found, lambda record: record[0] in self._skipped):
            run = list(group)
            if not skipped:
                yield pos, run
            pos += len(run)

    def _trim(self, now: float) -> None:
        # §6.5: what an acknowledging client has not acknowledged outlasts the window.
        settings = self._node.settings
        timed = features.ACK not in self._connection.features
        self.ledger.trim(
            keep=settings.limits.unacknowledged_spans,
            older_than=now - settings.resume_window if timed else 0,
        )

    def detach(self, *, resumable: bool) -> None:
        """Leave the session to the store."""
        window = self._node.settings.resume_window
        self._expires_at = self._node.clock.now() + window if resumable else 0.0
        for follow in self.follows.values():
            self._leave(follow)
        if self._backlog is not None:
            self._backlog.stop()
        self._node.journal.include_delivery(self)

    @property
    def detached(self) -> bool:
        return self._expires_at is not None
