"""One session's stream: read each followed log from its cursor, number, commit, send.

A follower that keeps up takes its records from the commit that stores them. One that does not
costs only its cursor, and `Backlog` reads for it from the store.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, groupby, islice

from arcp.errors import InternalError, ResumeWindowExpired
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.journal import Participant, Stage
from arcp.runtime.core.logs import Logs
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import visibility
from arcp.runtime.rules.ledger import NOTICE, Dropped, Followed, Ledger, Span
from arcp.runtime.sessions import lag
from arcp.runtime.sessions.backlog import Backlog, Read
from arcp.runtime.sessions.follow import Follow
from arcp.runtime.sessions.history import History
from arcp.runtime.sessions.pacer import RECORD_WORK, VISIT_WORK, Pacer
from arcp.runtime.sessions.peer import Peer
from arcp.runtime.sessions.terms import promised
from arcp.runtime.upkeep.remote_logs import RemoteLogs
from arcp.store.batch import Batch
from arcp.store.store import LeftOut
from arcp.store.writes import AddWatcher, DetachSession, NoteNumbering, Write
from arcp.transport.link import RESTART
from arcp.wire import features, records
from arcp.wire.codec import Route
from arcp.wire.messages import Failure

logger = logging.getLogger("arcp.runtime")

_LEFT_IN_A_TURN = 2048
_SESSION_AS_FOLLOWERS = 20
_NOT_STORED = "the store could not take what was about to be sent"
_NEEDS_FEATURE = {records.PROGRESS: features.PROGRESS, records.CHUNK: features.RESULT_CHUNK}

_Run = tuple[int, Sequence[bytes]]  # Consecutive records, and the position of the first.


@dataclass(frozen=True, slots=True, kw_only=True)
class Sources:
    """Where the deliveries of a node get their records."""

    logs: Logs
    remote_logs: RemoteLogs
    vault: Vault


class Delivery(Participant):
    """It sends a record only once the record and its number are committed."""

    __slots__ = (
        "_agreed",
        "_backlog",
        "_basics",
        "_expires_at",
        "_frames",
        "_joins",
        "_journal",
        "_lag",
        "_live",
        "_overflowed",
        "_pacer",
        "_parked",
        "_peer",
        "_principal",
        "_reads",
        "_sent",
        "_skipped",
        "_sources",
        "_spans",
        "_unsendable",
        "_window",
        "_writes",
        "acknowledged_at",
        "epoch",
        "follows",
        "ledger",
        "session_id",
    )

    stage = Stage.READERS

    def __init__(
        self,
        session_id: str,
        epoch: int,
        ledger: Ledger,
        *,
        principal: str,
        peer: Peer,
        agreed: frozenset[str],
        basics: Basics,
        sources: Sources,
        pacer: Pacer,
    ) -> None:
        self.session_id = session_id
        self.epoch = epoch
        self.ledger = ledger
        self.acknowledged_at = -math.inf
        self.follows: dict[str, Follow] = {}
        self._principal = principal
        self._peer = peer
        self._agreed = agreed
        self._window = promised(basics.settings.resume_window, agreed)
        self._basics = basics
        self._journal = basics.journal
        self._sources = sources
        self._pacer = pacer
        pacer.sessions += 1
        sources.logs.audience.join(_SESSION_AS_FOLLOWERS)
        self._spans = 0  # The pacer has counted this many of the ledger's.
        # These follows have no open log: they are yet to be reopened, or the link is gone.
        self._parked: dict[str, Followed] = {}
        self._skipped = bytes(tag for tag, needed in _NEEDS_FEATURE.items() if needed not in agreed)
        self._lag = lag.watch(basics.settings.back_pressure_after, agreed, ledger.seq)
        self._joins = peer.codec.profile.takes_large_results  # `History` does that.
        self._live: list[Follow] = []
        self._reads: list[Read] = []
        self._frames: list[bytes] = []
        self._sent = 0  # The commit under way numbers what follows this `event_seq`.
        self._unsendable = False
        self._overflowed = False
        self._writes: list[Write] = []
        self._backlog: Backlog | None = None
        self._expires_at: float | None = None  # This is set once the link is gone.

    # What it follows

    def follow(self, route: Route, cursor: int, length: int, *, first: bool = False) -> None:
        """Send the job's records after `cursor`. The `first` follow comes with the job's submit."""
        if self._expires_at is not None:
            return
        log = self._sources.logs.open(route.job_id, length)
        follow = self.follows.get(route.job_id)
        if follow is not None:
            follow.again(route, cursor)
        else:
            follow = self.follows[route.job_id] = Follow(self, log, route, cursor, first=first)
            if not first:
                self._writes.append(AddWatcher(route.job_id, self.session_id))
                self._sources.remote_logs.refresh(log)
        self.ledger.note(follow.entry())
        self._journal.include(self)
        if follow.cursor < log.length:
            self.fall_behind(follow)

    def unfollow(self, job_id: str) -> None:
        if not self.detached and (follow := self.follows.get(job_id)) is not None:
            self._drop(follow)
            self._journal.include(self)

    def _drop(self, follow: Follow) -> None:
        del self.follows[follow.log.id]
        self.ledger.note(Dropped(follow.log.id))
        self._leave(follow)

    def _leave(self, follow: Follow) -> None:
        follow.pauses += 1  # Nothing ends this pause, so a read under way is never sent.
        self._sources.logs.unfollow(follow.log, follow)

    def restore(self, follows: dict[str, Followed], replay: list[Span]) -> None:
        """Each of the `follows` takes effect with `reopen`."""
        self._parked = follows
        self._backlog = self._new_backlog(replay)

    def reopen(self, job_ids: list[str]) -> None:
        """Follow these logs again. Their lengths are read next, so that no growth is missed."""
        for job_id in job_ids:
            if not self.detached and (stored := self._parked.pop(job_id, None)) is not None:
                log = self._sources.logs.open(job_id)
                self.follows[job_id] = Follow.restored(self, log, stored)

    def catch_up(self, job_ids: list[str], lengths: dict[str, int]) -> None:
        """After `reopen`, give it the length of each log that the store still has."""
        for job_id in job_ids:
            if (follow := self.follows.get(job_id)) is None:
                continue
            if job_id in lengths:
                self._sources.logs.heard(job_id, lengths[job_id])
            else:
                self._sources.logs.deleted(job_id)
            self.fall_behind(follow)

    def pause(self, job_id: str) -> Follow | None:
        """Hold the job's frames back until `proceed`."""
        if (follow := self.follows.get(job_id)) is not None:
            follow.pauses += 1
        return follow

    def proceed(self, follow: Follow | None) -> None:
        if follow is not None:
            follow.pauses -= 1
            self.fall_behind(follow)

    @contextmanager
    def paused_for_signal(self, job_id: str) -> Iterator[None]:
        if (follow := self.pause(job_id)) is not None:
            follow.signals += 1
        try:
            yield
        finally:
            if follow is not None:
                follow.signals -= 1
            self.proceed(follow)

    def acknowledge(self, seq: int) -> None:
        if self._lag is not None:
            self._lag.acknowledge(seq, self.ledger.seq)
        if not self.detached and self.ledger.forget(seq):
            self.acknowledged_at = self._basics.tasks.loop.time()
            self._journal.include(self)

    def held_jobs(self) -> set[str]:
        """Those whose logs it still needs."""
        self._trim(self._basics.clock.now())
        return self.ledger.jobs() | self.follows.keys() | self._parked.keys()

    def standing(self) -> tuple[int, int, int]:
        self._trim(self._basics.clock.now())
        return self.ledger.seq, len(self.ledger.spans), len(self.follows)

    def is_submitter_of(self, job_id: str) -> bool:
        return (follow := self.follows.get(job_id)) is not None and follow.route.submitted

    @property
    def caught_up(self) -> bool:
        """A signal may get no reply until the next start, so what is behind one does not count."""
        flowing = (follow for follow in self.follows.values() if not follow.signals)
        return all(follow.cursor >= follow.log.length for follow in flowing)

    @property
    def replaying(self) -> bool:
        return self._backlog is not None and not self._backlog.replayed.is_set()

    async def replayed(self) -> None:
        """Wait until what a resume has asked for is sent, or the link is gone."""
        if self._backlog is not None:
            await self._backlog.replayed.wait()

    # Where records come from

    def offer(self, follow: Follow, *, first: bool) -> bool:
        """Returns whether its principal can afford to take the log's records from this commit."""
        if self._expires_at is not None:
            return True
        if not (first or self._affords(follow)):
            return False
        self._live.append(follow)
        self._journal.include(self)
        return True

    def _affords(self, follow: Follow) -> bool:
        log, record_work = follow.log, RECORD_WORK[self._peer.codec.dialect]
        work = VISIT_WORK + log.committing_size + record_work * len(log.committing)
        return self._pacer.admits_live(work)

    def fall_behind(self, follow: Follow) -> None:
        if follow.pauses or self._expires_at is not None:
            return
        if follow.cursor >= follow.log.length and not follow.log.deleted:
            follow.log.wait(follow)
            return
        if self._backlog is None:
            self._backlog = self._new_backlog([])
        self._backlog.add(follow)

    def take(self, reads: list[Read]) -> None:
        self._reads += reads
        self._journal.include(self)

    def _new_backlog(self, replay: list[Span]) -> Backlog:
        basics, peer = self._basics, self._peer
        history = History(peer, self._agreed, basics.store, self._sources.vault, self._pacer)
        return Backlog(
            self, replay, peer=peer, history=history, pacer=self._pacer, tasks=basics.tasks
        )

    # The journal's side

    def write_to(self, batch: Batch) -> None:
        now, self._sent = self._basics.clock.now(), self.ledger.seq
        if self._reads:
            self._number_reads(now)
        if self._live:
            self._number_live(now)
        self._trim(now)
        writes, self._writes = self._writes, []
        ledger, id = self.ledger, self.session_id
        durable = self._basics.store.durable
        if self._expires_at == 0:  # Nobody can resume it.
            ledger.discard_changes()
        elif ledger.outgrew(len(self.follows) + len(self._parked)) or (
            not durable and self._expires_at is not None
        ):
            follows = chain(map(Follow.entry, self.follows.values()), self._parked.values())
            writes += ledger.snapshot(id, follows)
        elif durable:
            writes += ledger.changes(id)
        else:  # The session cannot outlive this process, so the snapshot at the detach is enough.
            ledger.discard_changes()
        if self._expires_at is not None:
            writes.append(DetachSession(self._expires_at, id))
        if writes:
            batch.add_for_session(id, self.epoch, self._principal, writes)

    def left_out(self, left_out: LeftOut) -> None:
        if self.session_id in left_out.fenced_sessions:
            self.resumed_elsewhere()
        elif left_out.unsendable and not left_out.unsendable.isdisjoint(
            {self.session_id, *self.ledger.jobs()}
        ):
            self._unsendable = True
            if self._peer.origin.internal and self.session_id not in left_out.unsendable:
                self._send_from_store()

    def _send_from_store(self) -> None:
        """A parent cannot resume, and would lose its other children with its link."""
        if not self.detached:
            with suppress(ResumeWindowExpired):
                spans = self.ledger.since(self._sent)
                self._backlog = self._backlog or self._new_backlog([])
                self._backlog.replay(spans)
                self._frames, self._unsendable = [], False

    def committed(self) -> None:
        frames, self._frames = self._frames, []
        if self._unsendable:  # It resumes, and then reads what the store has.
            self._peer.close(RESTART, _NOT_STORED)
        else:
            self._peer.flush(frames)
            if self._overflowed and not self.detached:
                self._end_for_overflow()
        self._pacer.flushed(self._peer.link)

    def _number_reads(self, now: float) -> None:
        reads, self._reads = self._reads, []
        for follow, cursor, page in reads:
            if follow.cursor == cursor and not (follow.pauses or self.replaying):
                self._number(follow, page.records, now)
                if (child := page.child) is not None and child.job_id not in self.follows:
                    self._frames.append(self._peer.codec.encode(child, child.job_id))
                    self.follow(Route(child.job_id, submitted=True), 0, page.child_log_length)
            self.fall_behind(follow)
            log = follow.log
            if log.committing and follow.cursor == log.length and self._affords(follow):
                self._live.append(follow)  # It has caught up too late for an offer.

    def _number_live(self, now: float) -> None:
        """What it passes over here, it reads from the store after the commit."""
        live, self._live = self._live, []
        pacer, peer, replaying = self._pacer, self._peer, self.replaying
        room = pacer.room(peer.link, self.acknowledged_at) if peer.welcomed and not replaying else 0
        for follow in live:
            log = follow.log
            size, incomplete = log.committing_size, log.needs_completing and follow.route.submitted
            incomplete |= self._joins and any(map(records.is_joinable, log.committing[-1:]))
            ready = room > 0 and follow.cursor == log.length and not (incomplete or follow.pauses)
            if ready and pacer.takes_live(size, len(log.committing), room):
                room -= size
                self._number(follow, log.committing, now)

    def _number(self, follow: Follow, found: Sequence[bytes], now: float) -> None:
        route, encode = follow.route, self._peer.codec.encode_records
        first = follow.cursor + 1
        runs = self._runs(first, found) if self._skipped or self._joins else ((first, found),)
        if self._lag is not None:
            runs = self._around_notice(self._lag, route, runs, now)
        for pos, run in runs:
            seq = self.ledger.number(route, pos, len(run), now)
            if follow.numbering_changes(pos, seq):
                self._writes.append(NoteNumbering(route.job_id, pos, seq))
            try:
                self._frames += encode(route, self.shown(route, run), seq, pos)
            except Exception:  # The journal's task must outlive any one record.
                logger.exception("cannot send job %s to session %s", route.job_id, self.session_id)
                self._peer.link.abort("a record cannot be sent in this client's form")
        follow.cursor += len(found)
        if found[-1][0] in records.TERMINAL:
            self._drop(follow)

    def shown(self, route: Route, found: Sequence[bytes]) -> Sequence[bytes]:
        return found if route.submitted else visibility.shown(found, route.sight, self._principal)

    def _runs(self, pos: int, found: Sequence[bytes]) -> Iterator[_Run]:
        """The stretches between records that this peer is not sent."""
        for skipped, group in groupby(found, self._skips):
            run = list(group)
            if not skipped:
                yield pos, run
            pos += len(run)

    def _skips(self, record: bytes) -> bool:
        joined = self._joins and record[0] == records.CHUNK and records.is_joinable(record)
        return joined or record[0] in self._skipped

    def _around_notice(
        self, behind: lag.Lag, route: Route, runs: Iterable[_Run], now: float
    ) -> Iterator[_Run]:
        """A notice always comes before one of its job's records, so never after the job's end."""
        for pos, run in runs:
            if (ahead := behind.take_notice(self.ledger.seq, len(run))) is not None:
                if ahead:
                    yield pos, run[:ahead]
                self.ledger.number(route, NOTICE, 1, now)
                self._frames += lag.encode_notice(self._peer.codec, self.ledger.spans[-1])
                pos, run = pos + ahead, run[ahead:]
            yield pos, run

    def _trim(self, now: float) -> None:
        # §6.5: what an acknowledging client has not acknowledged outlasts the window.
        pacer, kept = self._pacer, self.ledger.spans
        keep = pacer.spans_for_a_session()
        older_than = 0 if features.ACK in self._agreed else now - self._window
        if len(kept) > keep and kept[-keep - 1].at >= older_than:
            self._note_overflow()
        self.ledger.trim(keep=keep, older_than=older_than)
        spans = len(self.ledger.spans) if self._expires_at is None else 0
        pacer.spans += spans - self._spans
        self._spans = spans

    def _note_overflow(self) -> None:
        """A parent's link never resumes, so it loses nothing."""
        tells = self._basics.settings.strict and not self._peer.origin.internal
        if tells and not (self._overflowed or self.detached):
            self._overflowed = True
            self._journal.include(self)

    # Ending

    def _end_for_overflow(self) -> None:
        """v1.0 §14 asks for the one `INTERNAL_ERROR` that is not retryable."""
        problem = (
            "the session has passed the unacknowledged_spans limit and cannot be resumed; its jobs "
            "run on, so subscribe to them in a new session that acknowledges its events"
        )
        self._peer.said_goodbye(final=True)
        self._peer.send(Failure(InternalError.code, problem, retryable=False))
        self._peer.close(RESTART, "the session has passed the unacknowledged_spans limit")

    def resumed_elsewhere(self) -> None:
        self._peer.drop("the session was resumed on another connection")

    def send_away(self, reason: str) -> None:
        if not self._peer.origin.internal:
            self._peer.close(RESTART, reason)

    def detach(self) -> None:
        """Leave the session to the store."""
        self._pacer.sessions -= 1
        self._sources.logs.audience.leave(_SESSION_AS_FOLLOWERS)
        self._expires_at = 0.0
        if self._peer.may_resume:
            self._expires_at = self._basics.clock.now() + self._window
        self._live, self._reads = [], []
        self._park_some()
        if self._backlog is not None:
            self._backlog.stop()
            self._backlog = None
        self._journal.include(self)

    def _park_some(self) -> None:
        for job_id in [*islice(self.follows, _LEFT_IN_A_TURN)]:
            follow = self.follows.pop(job_id)
            self._parked[job_id] = follow.entry()
            self._leave(follow)
        if self.follows:
            self._basics.tasks.loop.call_soon(self._park_some)

    @property
    def detached(self) -> bool:
        return self._expires_at is not None
