"""Frames in: the one reader, and what it does to the table."""

import asyncio
import logging
from collections.abc import Sequence

from arcp.client import handshake
from arcp.client.compat import caps, limits, numbering, sharing
from arcp.client.compat.attribution import Attribution
from arcp.client.compat.doubts import Doubts
from arcp.client.compat.jobs import ForeignJobs
from arcp.client.compat.ordering import Ordering
from arcp.client.compat.tracker import Tracker
from arcp.client.exchange import Exchange
from arcp.client.pending import Request, Watch
from arcp.client.tokens import Tokens
from arcp.clock import SystemClock
from arcp.errors import ARCPError, InternalError, Unauthenticated
from arcp.transport.link import NORMAL
from arcp.units import timestamp
from arcp.wire import failures, features, teams
from arcp.wire import messages as m
from arcp.wire.codec import BadFrame
from arcp.wire.decoding import text_field

logger = logging.getLogger("arcp.client")

_ACK_DELAY = 0.2
_LARGEST_ENVELOPE = 1024
_WARNINGS = 10  # This many of a link's unreadable frames are logged.

# The kinds of request that each kind of reply can answer.
_ANSWERS: dict[type[m.Message], tuple[type[m.Message], ...]] = {
    m.Welcome: (m.Hello,),
    m.Accepted: (m.Submit,),
    m.Subscribed: (m.Subscribe,),
    m.Jobs: (m.ListJobs,),
    m.CancelAccepted: (m.Cancel,),
    m.Done: (m.Answer, m.Send, m.ReleaseArtifact, teams.DeleteJob),
    m.ArtifactStored: (m.PutArtifact,),
    m.ArtifactData: (m.FetchArtifact,),
    m.Nodes: (m.ListNodes,),
    teams.InputData: (teams.FetchInput,),
    teams.UsageRows: (teams.ListUsage,),
    teams.Quotas: (teams.ListQuotas,),
    teams.Schedules: (teams.ListSchedules,),
    teams.LogPage: (teams.ReadLog,),
    teams.Steps: (teams.ListSteps,),
    teams.AgentDescription: (teams.DescribeAgent,),
}


class Reader:
    """Owns the session's place in its event sequence. It never waits, and runs no user code."""

    def __init__(
        self, exchange: Exchange, tokens: Tokens, attribution: Attribution, tracker: Tracker
    ) -> None:
        self.last_seq = 0  # The last event received in sequence. A resume goes on after it.
        # An event or a reply has come since `forget_progress`. The first welcome counts as one.
        self.progressed = True
        self.last_word: m.Message | None = None  # An error or a goodbye in the link's last frames.
        self.wear: caps.Wear | None = None  # It is set where the runtime caps what a link carries.
        self._exchange = exchange
        self._table = exchange.table
        self._tokens = tokens
        self._attribution = attribution
        self._tracker = tracker
        self._foreign = ForeignJobs(exchange, attribution, tracker, self._answer)
        self._doubts = Doubts(self._table, self._unnamed_answer)
        self._loop = asyncio.get_running_loop()
        self._numbering: numbering.Rule | None = None  # It is set where numbers are no sequence.
        self._ordering: Ordering | None = None
        self._last_gap: int | None = None  # The stream last broke after this number.
        self._broken = False  # Nothing more from this link may be used.
        self._stray_error: ARCPError | None = None
        # The last request that began to follow a job, and `last_seq` when it was answered.
        self._last_follow: tuple[str, int] | None = None
        self._warnings = 0
        self._acked = 0
        self._ack_timer: asyncio.TimerHandle | None = None

    def forget_link(self) -> None:
        self._broken, self._warnings = False, 0
        self.last_word = None
        if self._ordering is not None:
            self._ordering.stop()
            self._ordering = None
        self._foreign.early.clear()
        self._doubts.clear()
        if self._ack_timer is not None:
            self._ack_timer.cancel()
            self._ack_timer = None

    def forget_progress(self) -> None:
        self.progressed = False

    def take_stray_error(self) -> ARCPError | None:
        """The last error that concerned no request. It may say why the link closed."""
        error, self._stray_error = self._stray_error, None
        return error

    def follow_since_last_event(self) -> str | None:
        """A store that was rolled back may have every event that came, and lack this request."""
        if self._last_follow is None or not self._exchange.terms.positions:
            return None
        request_id, seq = self._last_follow
        return request_id if seq == self.last_seq else None

    def receive(self, frames: Sequence[bytes]) -> None:
        link, decode = self._exchange.link, self._exchange.codec.decode
        assert link is not None
        if not self._broken:
            self.last_word = None
        if self.wear is not None:
            self.wear.count(frames)
        for data in frames:
            if self._broken:
                return
            try:
                frame = decode(data)
            except BadFrame as bad:
                self._unreadable(bad)
                continue
            if self._ordering is not None:
                self._ordering.add(frame, len(data))
            elif frame.event_seq is None or self._in_sequence(frame.event_seq, frame):
                message = frame.message
                if type(message) is m.JobEvent:
                    if (extra := len(data) - _LARGEST_ENVELOPE) > 0 and extra > len(message.body):
                        message.body = message.body.copy()  # It would keep the whole frame alive.
                    self._event(frame, message, len(data))
                elif type(message) is m.JobEnd:
                    self._end(frame, message, len(data))
                elif message is not None:
                    self._other(frame, message)
        if self.last_seq > self._acked and self._ack_timer is None and self._exchange.link is link:
            self._ack_timer = self._loop.call_later(_ACK_DELAY, self._acknowledge)

    def _take_in_order(self, frame: m.Frame, size: int) -> None:
        """As `receive` does with a frame. That has its own copy, to save a call for each event."""
        if self._broken:
            return
        if frame.event_seq is not None:
            self.last_seq, self.progressed = frame.event_seq, True
        if isinstance(message := frame.message, m.JobEvent):
            self._event(frame, message, size)
        elif isinstance(message, m.JobEnd):
            self._end(frame, message, size)
        elif message is not None:
            self._other(frame, message)

    def _other(self, frame: m.Frame, message: m.Message) -> None:
        if type(message) is m.Accepted and not self._exchange.terms.positions:
            self._foreign_acceptance(frame, message)
        elif type(message) in _ANSWERS:
            self._reply(frame, message)
        elif isinstance(message, m.Failure):
            if message.request_id is None:
                self.last_word = message
                self._doubts.add(frame)
            else:
                self._failure(frame, message)
        elif isinstance(message, m.Ping):
            self._exchange.notify_if_read(m.Pong(message.nonce, timestamp(SystemClock.now())))
        elif isinstance(message, m.Pong):
            self._tracker.pong_received(message)
        elif isinstance(message, m.Bye | m.Closed) and (link := self._exchange.link):
            self.last_word, self._broken = message, True
            link.close(NORMAL, f"the runtime closed the session: {message.reason or 'no reason'}")

    def _unreadable(self, bad: BadFrame) -> None:
        """Fail what the frame was for, if it says. Otherwise a gap or a timeout will."""
        self._warnings += 1
        if self._warnings <= _WARNINGS:
            logger.warning("unreadable frame from the runtime: %.1000s", bad)
        error = InternalError(f"the runtime sent an unreadable frame: {bad}", retryable=False)
        frame = bad.envelope
        if frame is None:
            return
        if frame.event_seq is not None and self._ordering is not None:
            self._ordering.add(m.Frame(frame.type, event_seq=frame.event_seq), 0)
        elif frame.event_seq is not None and not self._in_sequence(frame.event_seq, frame):
            return
        if request := self._table.find_unanswered(text_field(frame.payload, "request_id") or ""):
            self._answer(request, error)
        elif frame.event_seq is not None and frame.job_id is not None:
            if self._table.find_watch(frame.job_id) is None:
                self._foreign.hold(frame.job_id, error, len(frame.job_id) + len(error.message))
            self._table.remove_job(frame.job_id, error)
        elif frame.type not in ("session.ping", "session.pong"):
            # It may have been a job's last frame, after which no gap would ever show.
            self._break(str(bad))

    # The sequence

    def _in_sequence(self, seq: int, frame: m.Frame) -> bool:
        if self._numbering is not None:
            self.last_seq, is_new = self._numbering(self._exchange, self.last_seq, seq, frame)
            if not is_new:
                return False
        elif seq == self.last_seq + 1:
            self.last_seq = seq
        else:
            if seq > self.last_seq:  # §8.3: after a gap, resume from the last good event.
                if self._last_gap == self.last_seq and not self._exchange.terms.positions:
                    self._exchange.forget_resume_token()  # A resume has not filled it.
                self._last_gap = self.last_seq
                self._break(f"event {seq} came after {self.last_seq}")
            return False
        self.progressed = True
        return True

    def _skip_gap(self, seq: int) -> None:
        logger.warning("the runtime never sent its events %d to %d", self.last_seq + 1, seq)
        self.last_seq = seq

    def _break(self, reason: str) -> None:
        assert self._exchange.link is not None
        self._broken = True
        self._exchange.link.abort(f"the runtime's stream has a gap: {reason}")

    def _acknowledge(self) -> None:
        self._ack_timer = None
        terms = self._exchange.terms
        if self._table.asks_again:
            # Its job's frames are ignored until the reply comes, and must be sent again.
            self._ack_timer = self._loop.call_later(_ACK_DELAY, self._acknowledge)
        elif features.ACK in terms.features:
            self._acked = self.last_seq
            if (seq := numbering.seq_to_acknowledge(self.last_seq, terms.profile)) > 0:
                self._exchange.notify(m.Ack(seq))

    # A job's frames

    def _event(self, frame: m.Frame, event: m.JobEvent, size: int) -> None:
        watch = self._table.find_watch(frame.job_id or "")
        if type(watch) is Watch:
            for feed in watch.feeds:
                if feed.takes(frame.pos):
                    feed.add(event)
        else:
            self._foreign.event(frame, event, size)

    def _end(self, frame: m.Frame, end: m.JobEnd, size: int) -> None:
        job_id = frame.job_id or ""
        if end.code is not None and self._attribution.is_old_refusal(job_id, end):
            return
        if end.code is not None and (refused := self._attribution.refused_by(frame, end)):
            is_sure = end.request_id is not None or self._exchange.terms.profile.accepts_first
            if is_sure or not isinstance(refused.message, m.Submit):
                self._refuse(refused, job_id, end)
            else:
                if end.code != "DUPLICATE_KEY":
                    self._foreign.hold(job_id, end, size)
                self._doubts.add(frame)
        elif type(watch := self._table.find_watch(job_id)) is Watch:
            for feed in watch.feeds.copy():
                if feed.takes(frame.pos):
                    self._table.remove_feed(job_id, feed, end)
        else:
            self._foreign.end(job_id, end, size)

    # Replies

    def _foreign_acceptance(self, frame: m.Frame, accepted: m.Accepted) -> None:
        self._attribution.disregard(accepted.job_id)  # From now on its error is no refusal.
        self._doubts.job_accepted(accepted.job_id)
        if accepted.request_id is not None:
            self._reply(frame, accepted)
        elif accepted.delegate_id is None:  # Otherwise it is some job's child.
            self._doubts.add(frame)

    def _unnamed_answer(self, frame: m.Frame) -> None:
        answer = frame.message
        if isinstance(answer, m.Failure):
            self._failure(frame, answer)
        elif isinstance(answer, m.Accepted):
            self._reply(frame, answer)
        elif submit := self._table.oldest_unanswered((m.Submit,)):
            assert isinstance(answer, m.JobEnd)
            self._refuse(submit, frame.job_id or "", answer)

    def _refuse(self, request: Request, job_id: str, failure: m.JobEnd) -> None:
        if isinstance(request.message, m.Submit):
            self._attribution.note_refusal(job_id, failure)
        error, profile = failures.to_error(failure), self._exchange.terms.profile
        self._answer(request, limits.explain(error, request.message, profile))

    def _reply(self, frame: m.Frame, reply: m.Message) -> None:
        kinds = _ANSWERS[type(reply)]
        if (id := getattr(reply, "request_id", None)) is not None:
            request = self._table.find_unanswered(id)
        else:
            request = self._attribution.answered_by(frame, reply, kinds)
        if request is None or not isinstance(request.message, kinds):
            return
        # Each takes effect in this step, since the very next frame may depend on it.
        if isinstance(reply, m.Accepted):
            self._last_follow = request.id, self.last_seq
            self._accepted(request, reply)
        elif isinstance(reply, m.Subscribed):
            if _starts_too_early(request, reply):
                self._answer(request, failures.events_lost(reply.job_id))
                return
            assert request.feed is not None
            self._last_follow = request.id, self.last_seq
            request.feed.start_after(reply.after)
            self._tracker.subscribed(reply)
        elif isinstance(reply, m.Welcome):
            assert isinstance(request.message, m.Hello)
            self._welcomed(request.message, reply, frame, request.id)
        self._answer(request, reply)

    def _welcomed(self, hello: m.Hello, welcome: m.Welcome, frame: m.Frame, hello_id: str) -> None:
        session_id = frame.session_id or welcome.session_id
        terms = handshake.agree(hello, welcome, frame, hello_id)
        self._exchange.use_terms(terms, session_id)
        self._numbering = numbering.rule_of(terms.profile)
        self._last_follow = None  # A store that knows the new token has all that came before it.
        if hello.resume is None or session_id != hello.resume.session_id:
            self.last_seq, self._acked, self._last_gap = 0, 0, None
        cap = terms.profile.link_cap
        self.wear = None if cap is None else caps.Wear(cap, self._table, self.wear)
        if terms.profile.numbers_out_of_order:
            self._ordering = Ordering(self.last_seq, self._take_in_order, self._skip_gap)

    def _accepted(self, submit: Request, accepted: m.Accepted) -> None:
        feed = submit.feed
        assert feed is not None
        feed.open(accepted)
        if submit.outcome is not None:  # The caller gave up, and will read no events.
            feed.keep_events(False)
        if self._exchange.terms.positions:
            self._table.add_feed(accepted.job_id, feed, Watch)
        else:
            submit.redirect(sharing.feed_of_accepted_job(self._table, accepted, feed))
            self._foreign.catch_up(accepted.job_id, feed)
            self._tracker.accepted(submit, accepted.job_id)
        if submit.abandoned:
            self._exchange.abandon(submit)

    def _failure(self, frame: m.Frame, failure: m.Failure) -> None:
        error, terms = failures.to_error(failure, frame.job_id), self._exchange.terms
        if failure.request_id is not None:
            request = self._table.find_unanswered(failure.request_id)
        elif frame.job_id is not None and terms.positions:
            self._table.remove_job(frame.job_id, error)
            return
        elif not self._exchange.ready:  # Any other request was sent on a link that is gone.
            request = self._table.oldest_unanswered((m.Hello,))
        elif terms.positions:
            request = None
        elif self.wear is not None and self.wear.ends_link(error):
            self._exchange.forget_resume_token()
            request = None
        else:
            request = self._attribution.cause_of(error)
        if request is not None:
            self._answer(request, limits.explain(error, request.message, terms.profile))
        else:
            self._stray_error = error

    def _answer(self, request: Request, outcome: m.Message | ARCPError) -> None:
        self.progressed = self.progressed or not isinstance(request.message, m.Hello)
        if type(outcome) is Unauthenticated and self._tokens.may_retry(request):
            self._tokens.retry(request, outcome)
        else:
            self._table.remove(request, outcome)
            if self._exchange.terms.positions:
                return
            if isinstance(request.message, m.Subscribe) and request.job_id is not None:
                refused = isinstance(outcome, ARCPError)
                self._foreign.subscription_answered(request.job_id, refused=refused)
            self._foreign.early.drop_unclaimed()


def _starts_too_early(request: Request, reply: m.Subscribed) -> bool:
    """An older runtime does not refuse a place beyond the end of its log, but starts at the end."""
    assert isinstance(request.message, m.Subscribe) and request.feed is not None
    asked = request.message.after
    if asked is None or reply.after is None or request.feed.outcome is not None:
        return False
    return reply.after < asked
