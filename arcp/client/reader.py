"""Frames in: the one reader, and what it does to the table."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from arcp.client import attribution
from arcp.client.feed import Feed, Watch
from arcp.client.foreign import ForeignWatch
from arcp.client.pending import Request
from arcp.client.terms import Terms
from arcp.clock import SystemClock
from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.transport.link import NORMAL, Link
from arcp.units import timestamp
from arcp.wire import failures, features
from arcp.wire import messages as m
from arcp.wire.codec import BadFrame
from arcp.wire.decoding import text_field

if TYPE_CHECKING:
    from arcp.client.exchange import Exchange

logger = logging.getLogger("arcp.client")

_ACK_DELAY = 0.2

# The request that each reply answers, for a peer whose replies do not say.
_ANSWERS: dict[type[m.Message], tuple[type[m.Message], ...]] = {
    m.Welcome: (m.Hello,),
    m.Accepted: (m.Submit,),
    m.Subscribed: (m.Subscribe,),
    m.Jobs: (m.ListJobs,),
    m.CancelAccepted: (m.Cancel,),
    m.Done: (m.Answer, m.ReleaseArtifact),
    m.ArtifactStored: (m.PutArtifact,),
    m.ArtifactData: (m.FetchArtifact,),
    m.Nodes: (m.ListNodes,),
}


class Reader:
    """It never waits, for the link or for user code."""

    def __init__(self, exchange: "Exchange") -> None:
        self.last_seq = 0
        self.progressed = False
        self.last_complaint: ARCPError | None = None  # an error that concerned no request
        self.unacknowledgeable: set[str] = set()  # resent requests, whose jobs' frames we ignore
        # Children, and jobs ended or given up. A failure of one is no refusal of a submit.
        self.unwatched: deque[str] = deque(maxlen=4096)
        self._exchange = exchange
        self._table = exchange.table
        self._unanswered = exchange.unanswered
        self._profile, self._positions = exchange.terms.profile, exchange.terms.positions
        self._loop = asyncio.get_running_loop()
        self._broken = False  # nothing more from this link may be used
        self._acked = 0
        self._ack_timer: asyncio.TimerHandle | None = None

    def forget_link(self) -> None:
        self._broken = False
        if self._ack_timer is not None:
            self._ack_timer.cancel()
            self._ack_timer = None

    def receive(self, frames: Sequence[bytes]) -> None:
        link, decode = self._exchange.link, self._exchange.codec.decode
        assert link is not None
        for data in frames:
            if self._broken:
                return
            try:
                frame = decode(data)
            except BadFrame as bad:
                self._unreadable(bad)
                continue
            if frame.event_seq is None or self._in_sequence(frame):
                kind = type(frame.message)
                if kind is m.JobEvent:
                    self._event(frame)
                elif kind is m.JobEnd:
                    self._end(frame)
                else:
                    self._other(frame, link)
        if self.last_seq > self._acked and self._ack_timer is None and self._exchange.link is link:
            self._ack_timer = self._loop.call_later(_ACK_DELAY, self._acknowledge)

    def _in_sequence(self, frame: m.Frame) -> bool:
        assert frame.event_seq is not None
        if self._profile.subscriptions_restart_seq:
            watch = self._table.get(frame.job_id or "")
            if isinstance(watch, ForeignWatch) and not watch.subscribed:
                self.last_seq = max(self.last_seq, frame.event_seq)
            self.progressed = True
            return True
        if frame.event_seq == self.last_seq + 1:
            self.last_seq += 1
            self.progressed = True
            return True
        if frame.event_seq > self.last_seq:  # §8.3: resume from the last good one
            self._break(f"event {frame.event_seq} came after {self.last_seq}")
        return False

    def _break(self, reason: str) -> None:
        assert self._exchange.link is not None
        self._broken = True
        self._exchange.link.abort(f"the runtime's stream has a gap: {reason}")

    def _event(self, frame: m.Frame) -> None:
        watch = self._table.get(frame.job_id or "")
        if type(watch) is Watch:
            for feed in watch.feeds:
                if feed.takes(frame.pos):
                    feed.add(frame.message)
        elif isinstance(watch, ForeignWatch):
            watch.take(frame.message)

    def _end(self, frame: m.Frame) -> None:
        end: m.JobEnd = frame.message
        job_id = frame.job_id or ""
        watch = self._table.get(job_id)
        if end.code is not None and (refused := self._refused_by(frame, watch is not None)):
            self._answer(refused, failures.to_error(end))
        elif isinstance(watch, Watch):
            for feed in [feed for feed in watch.feeds if feed.takes(frame.pos)]:
                self._exchange.unwatch(job_id, feed, end)
            if not self._positions:
                self.unwatched.append(job_id)
                # Some runtimes answer a cancel with the end alone.
                while cancel := self._oldest((m.Cancel,), job_id):
                    self._answer(cancel, cancel_outcome(end))

    def _refused_by(self, frame: m.Frame, watched: bool) -> Request | None:
        """The request that a job's failure really refuses, as some runtimes do."""
        end: m.JobEnd = frame.message
        if end.request_id is not None:
            return self._unanswered.get(end.request_id)
        if frame.pos is not None or not self._profile.refuses_with_job_error:
            return None
        if end.code == "DUPLICATE_KEY":
            return self._oldest((m.Submit,))
        if end.code in attribution.OF_A_NAMED_JOB and (
            request := self._oldest((m.Cancel, m.Subscribe), frame.job_id)
        ):
            return request
        if watched or end.code == "JOB_NOT_FOUND" or frame.job_id in self.unwatched:
            return None
        return self._oldest((m.Submit,))

    def _other(self, frame: m.Frame, link: Link) -> None:
        message = frame.message
        if type(message) in _ANSWERS:
            self._reply(frame)
        elif isinstance(message, m.Failure):
            self._nack(frame)
        elif isinstance(message, m.Ping):
            self._exchange.notify(m.Pong(message.nonce, timestamp(SystemClock.now())))
        elif isinstance(message, m.Pong):
            self._exchange.tracker.ponged(message)
        elif isinstance(message, m.Bye | m.Closed):
            link.close(NORMAL, f"the runtime closed the session: {message.reason or 'no reason'}")

    def _reply(self, frame: m.Frame) -> None:
        message = frame.message
        kinds, named = _ANSWERS[type(message)], getattr(message, "request_id", None)
        if named is not None:
            request = self._unanswered.get(named)
        elif getattr(message, "delegate_id", None) is None:
            request = self._oldest(kinds, getattr(message, "job_id", frame.job_id))
        else:
            self.unwatched.append(message.job_id)  # its acceptance answers no submit
            return
        if request is None or not isinstance(request.message, kinds):
            return
        if isinstance(message, m.Accepted):
            self._accepted(request, message)
        elif isinstance(message, m.Subscribed):
            if request.feed.position is None:
                request.feed.position = message.after
            self._exchange.tracker.subscribed(message)
        elif isinstance(message, m.Welcome):
            message.session_id = frame.session_id or message.session_id
            self._welcomed(request.message, message)
        self._answer(request, message)

    def _welcomed(self, hello: Any, welcome: m.Welcome) -> None:
        """In the reader's own step, since replayed frames follow at once."""
        terms = Terms.of(hello, welcome)
        self._exchange.adopt(terms)
        self._profile, self._positions = terms.profile, terms.positions
        if hello.resume is None or welcome.session_id != hello.resume.session_id:
            self.last_seq = self._acked = 0
        self._exchange.codec.session_id = welcome.session_id

    def _accepted(self, request: Request, accepted: m.Accepted) -> None:
        # The job is entered in this same step, so that a result in the next frame finds it.
        feed: Feed = request.feed
        feed.opening = accepted
        feed.credentials = [c for c in accepted.credentials or () if c.scheme == "bearer"]
        if request.outcome.done():
            feed.keeps_events = False
        known = self._table.get(accepted.job_id)
        if isinstance(known, Watch) and not self._positions:
            request.feed = known.feeds[0]  # such a runtime does not send the job's events again
            request.feed.keeps_events |= feed.keeps_events
            request.feed.opening = request.feed.opening or accepted
        else:
            self._exchange.watch(accepted.job_id, feed)
        if request.cancel_if_abandoned:
            self._exchange.abandon(request)

    def _nack(self, frame: m.Frame) -> None:
        failure: m.Failure = frame.message
        error = failures.to_error(failure, frame.job_id)
        if failure.request_id is not None:
            request = self._unanswered.get(failure.request_id)
        elif frame.job_id is not None and self._positions:
            self._table.settle(frame.job_id, error)
            return
        elif not self._exchange.ready:  # the other requests were sent on a link that is gone
            request = self._oldest((m.Hello,))
        elif self._positions:
            request = None
        else:
            request = attribution.culprit(error, self._unanswered.values())
        if request is not None:
            self._answer(request, attribution.explain(error, request, self._profile))
        else:
            self.last_complaint = error

    def _unreadable(self, bad: BadFrame) -> None:
        """Fail what the frame was for, as far as it says; else a gap or a timeout will."""
        logger.warning("unreadable frame from the runtime: %s", bad)
        error = InternalError(f"the runtime sent an unreadable frame: {bad}", retryable=False)
        frame = bad.envelope
        if frame is None:
            return
        if frame.event_seq is not None and not self._in_sequence(frame):
            return
        if request := self._unanswered.get(text_field(frame.payload, "request_id") or ""):
            self._answer(request, error)
        elif frame.event_seq is not None and frame.job_id is not None:
            self._table.settle(frame.job_id, error)
        elif frame.type not in ("session.ping", "session.pong"):
            # It may have been a job's last frame, after which no gap would ever show.
            self._break(str(bad))

    def _oldest(
        self, kinds: tuple[type[m.Message], ...], job_id: str | None = None
    ) -> Request | None:
        for request in self._unanswered.values():
            if isinstance(request.message, kinds) and (
                job_id is None or request.job_id in (job_id, None)
            ):
                return request
        return None

    def _answer(self, request: Request, outcome: m.Message | ARCPError) -> None:
        del self._unanswered[request.id]
        self.unacknowledgeable.discard(request.id)
        self.progressed = self.progressed or not isinstance(request.message, m.Hello)
        self._table.settle(request.id, outcome)

    def _acknowledge(self) -> None:
        self._ack_timer = None
        if self.unacknowledgeable:
            self._ack_timer = self._loop.call_later(_ACK_DELAY, self._acknowledge)
        elif features.ACK in self._exchange.terms.features:
            self._acked = self.last_seq
            if (seq := self.last_seq - self._profile.ack_lag) > 0:
                self._exchange.notify(m.Ack(seq))


def cancel_outcome(end: m.JobEnd) -> m.CancelAccepted | ARCPError:
    """What a job's end says to a cancel, for runtimes that say no more."""
    if end.final_status == "cancelled" or end.code == "CANCELLED":
        return m.CancelAccepted()
    status = end.final_status or ("error" if end.code else "success")
    return InvalidRequest(f"the job has ended already, as {status}", details={"status": status})
