"""Keeping hold of jobs on runtimes that can stop sending a job's frames without a word.

Python, TypeScript, Go and Rust each do so in some of these cases: after a reconnect, after a
repeated idempotency key, and for a job that has finished. The tracker subscribes where that helps,
and asks after silent jobs so that no wait outlives its job.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from arcp.client import paging
from arcp.client.compat.attribution import Attribution
from arcp.client.compat.watch import ForeignWatch
from arcp.client.exchange import Exchange
from arcp.client.pending import Request
from arcp.clock import SystemClock
from arcp.errors import ARCPError, InvalidRequest, JobExpired, JobNotFound, Unavailable
from arcp.ids import new_id
from arcp.units import parse_time, timestamp
from arcp.values import TERMINAL
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import OWN_JOBS_LISTED

logger = logging.getLogger("arcp.client")

_LONGEST_POLL = 5.0
_MAX_ATTEMPTS = 5
_PAGE = 1000
_POLLS_FOR_A_LULL = 3
_SILENT_TIMEOUTS = 10  # A silence that no listing explains may last this many request timeouts.


@dataclass(slots=True, eq=False)
class _Tracked:
    """What the tracker knows of a job whose end may never be sent."""

    watch: ForeignWatch
    error: type[ARCPError]  # The job's waits end with this if it is lost.
    resume_replays: bool  # This session started the job, so a resume brings its history.
    lost_because: str | None = None  # Once this is set, silence means that the job is lost.
    silent_polls: int = 0  # Polls in a row with no frame, and no listing that has the job.
    attempts: int = 0  # Subscriptions in a row that brought neither a reply nor a new event.
    events_at_last_attempt: int = 0
    may_be_stranded: bool = False  # The runtime may list it as running for ever.
    was_sought: bool = False  # The session has been resumed again for its sake.


class Tracker:
    """Owns the jobs that may be lost, and the one task that polls for them."""

    def __init__(self, exchange: Exchange, attribution: Attribution) -> None:
        self._exchange = exchange
        self._table = exchange.table
        self._attribution = attribution
        # No caller waits on a pong. A request that is sent after one has its deadline running.
        self._on_pong: dict[str, Callable[[m.Pong], None]] = {}
        self._keyed: dict[Request, list[m.Pong]] = {}
        self._tracked: dict[ForeignWatch, _Tracked] = {}
        self._polling: asyncio.Task[None] | None = None
        self._doubts_session = False  # The session was resumed, and may drop any job's frames.

    # Round trips

    def after_round_trip(self, then: Callable[[m.Pong], None]) -> None:
        """Call `then` once the runtime has handled all that was sent before, if the link lasts."""
        if features.HEARTBEAT not in self._exchange.terms.features:
            then(m.Pong())
        elif self._exchange.ready:
            nonce = new_id("ping")
            self._on_pong[nonce] = then
            self._exchange.notify(m.Ping(nonce, timestamp(SystemClock.now())))

    def pong_received(self, pong: m.Pong) -> None:
        if then := self._on_pong.pop(pong.ping_nonce or "", None):
            then(pong)

    # Submits

    def accepted(self, submit: Request, job_id: str) -> None:
        if self._doubts_session:
            watch = self._table.find_watch(job_id)
            if isinstance(watch, ForeignWatch):
                # This comes after `_keyed_submit_ended`, which passes over a tracked job.
                submit.on_end(lambda: self._doubt(watch))

    def _doubt(self, watch: ForeignWatch) -> None:
        if self._table.find_watch(watch.job_id) is watch and watch not in self._tracked:
            self._track(watch, Unavailable)

    def expect_repeat(self, submit: Request) -> None:
        """Call before a key is sent. A job accepted before then, by the runtime's clock, is old."""
        self._keyed[submit] = []
        self._ask_the_time(self._keyed[submit])
        submit.on_end(lambda: self._keyed_submit_ended(submit, self._keyed.pop(submit)))

    def _ask_the_time(self, pongs: list[m.Pong]) -> None:
        profile = self._exchange.terms.profile
        if profile.repeats_are_silent and not profile.events_keep_numbers:
            self.after_round_trip(pongs.append)

    def _keyed_submit_ended(self, submit: Request, pongs: list[m.Pong]) -> None:
        assert submit.feed is not None
        opening = submit.feed.opening
        watch = self._table.find_watch(opening.job_id) if opening else None
        if not isinstance(watch, ForeignWatch) or watch in self._tracked:
            return
        job = self._track(watch, JobNotFound)
        # If another reply opened the feed, the job's frames are coming already.
        is_new_here = submit.outcome is opening
        if self._exchange.terms.profile.events_keep_numbers:
            may_be_old = not watch.frames  # If it is new after all, each frame only comes twice.
        else:
            may_be_old = bool(pongs) and _was_accepted_before(opening, pongs[0])
        if is_new_here and may_be_old:
            self._subscribe_again(job, unsubscribe_first=False)

    # Subscriptions

    def subscribed(self, reply: m.Subscribed) -> None:
        watch = self._table.find_watch(reply.job_id)
        if not isinstance(watch, ForeignWatch):
            return
        profile, job = self._exchange.terms.profile, self._tracked.get(watch)
        if job is not None:
            job.attempts = 0
        if reply.current_status in TERMINAL:
            job = self._track(watch, job.error if job else JobNotFound)
            job.lost_because = f"it ended as {reply.current_status}"
            if profile.history_precedes_reply:
                self._end_as_lost(job)
        elif not profile.resume_keeps_jobs:
            # Its frames may stop for everyone when the submitter's link does.
            self._track(watch, Unavailable)

    def link_lost(self) -> None:
        self._attribution.link_lost()

    def reconnected(self, *, resumed: bool) -> None:
        """Get every job's frames flowing on the new link."""
        profile = self._exchange.terms.profile
        keeps_jobs, numbered = profile.resume_keeps_jobs, profile.events_keep_numbers
        self._doubts_session = resumed and profile.late_close_drops_jobs
        self._on_pong.clear()
        if resumed and self._attribution.expects_old_refusals:
            self.after_round_trip(lambda _: self._attribution.replay_ended())
        else:
            self._attribution.replay_ended()
        for submit, pongs in self._keyed.items():
            if submit.sent_to is None:  # It was made while the link was down.
                self._ask_the_time(pongs)
        subscribing = {
            request.feed: request
            for request in self._table.waiting()
            if isinstance(request.message, m.Subscribe)
        }
        for waiting in subscribing.values():
            self._table.start_clock(waiting)
        for watch in self._table.watches():
            if isinstance(watch, ForeignWatch):
                job = self._track(watch, Unavailable)
                request = subscribing.pop(watch.feeds[0], None)
                job.may_be_stranded = profile.strands_jobs and watch.feeds[0].submitted
                if request is not None or watch.is_gathering or not (resumed and keeps_jobs):
                    self._subscribe_again(job, request, unsubscribe_first=resumed and not numbered)
                if not (keeps_jobs or (numbered and watch.rewind())):
                    logger.warning(
                        "job %s may have lost events while the link was down", watch.job_id
                    )
        # For those that are left, the job's end came but the reply did not.
        for request in subscribing.values():
            self._exchange.transmit(request)

    def _subscribe_again(
        self, job: _Tracked, request: Request | None = None, *, unsubscribe_first: bool
    ) -> None:
        """`unsubscribe_first` ends any subscription that survived, and lets a replay pass."""
        exchange, watch = self._exchange, job.watch
        if watch.new_events != job.events_at_last_attempt:
            job.attempts, job.events_at_last_attempt = 0, watch.new_events
        job.attempts += 1
        if features.SUBSCRIBE not in exchange.terms.features:
            job.lost_because = "the runtime has no subscriptions to attach to it by"
            return
        if job.attempts > _MAX_ATTEMPTS:
            job.lost_because = "the link dropped each time that its history was replayed"
            self._end_as_lost(job)
            return
        request = request or self._add_subscription(job)
        if unsubscribe_first:
            exchange.notify(m.Unsubscribe(watch.job_id))
            history = not job.resume_replays
            self.after_round_trip(lambda _: self._send(watch, request, history=history))
        elif exchange.ready:
            job.resume_replays = False
            self._send(watch, request, history=True)

    def _add_subscription(self, job: _Tracked) -> Request:
        job_id, feed = job.watch.job_id, job.watch.feeds[0]
        request = self._exchange.new_request(m.Subscribe(job_id), job_id, feed=feed)
        request.on_end(lambda: self._subscription_ended(job, request))
        self._table.add(request)
        self._table.start_clock(request)
        return request

    def _send(self, watch: ForeignWatch, request: Request, *, history: bool) -> None:
        if request.outcome is None:
            watch.mark_subscribed()
            if history := history and watch.rewind():
                watch.expect_history(self._exchange.terms.profile)
            request.revise(m.Subscribe(watch.job_id, history=history))
            self._exchange.transmit(request)

    def _subscription_ended(self, job: _Tracked, request: Request) -> None:
        if isinstance(request.outcome, JobExpired):
            self._table.remove_job(job.watch.job_id, request.outcome)
        elif isinstance(request.outcome, ARCPError):
            job.lost_because = f"subscribing to it failed: {request.outcome}"
            self._end_as_lost(job)

    # Silent jobs

    def _track(self, watch: ForeignWatch, error: type[ARCPError]) -> _Tracked:
        job = self._tracked.get(watch)
        if job is None:
            job = _Tracked(watch, error, resume_replays=not watch.subscribed)
            self._tracked[watch] = job
            watch.on_removed(self._untrack)
        job.error, job.silent_polls, watch.may_cancel = error, 0, False
        if self._polling is None:
            self._polling = asyncio.get_running_loop().create_task(self._poll())
        return job

    def _untrack(self, watch: ForeignWatch) -> None:
        del self._tracked[watch]
        if not self._tracked and self._polling is not None:
            self._polling.cancel()
            self._polling = None

    def _end_as_lost(self, job: _Tracked) -> None:
        if job.watch in self._tracked and not self._seek_by_resuming(job):
            lost = f"the runtime will not send the job's end: {job.lost_because}"
            self._end(job, job.error(lost))

    def _seek_by_resuming(self, job: _Tracked) -> bool:
        """What Ruby failed to send after one resume, it replays at the next."""
        is_own = job.watch.feeds[0].submitted and job.error is Unavailable
        if not (self._doubts_session and is_own) or job.was_sought:
            return False
        if self._table.oldest_unanswered((m.Submit,)) is not None:
            return job.silent_polls < _POLLS_FOR_A_LULL  # Its answer would be lost with the link.
        job.was_sought = True
        if self._exchange.link is not None and self._exchange.ready:
            self._exchange.link.abort("only a resume can bring a job's end")
        return True

    def _end(self, job: _Tracked, error: ARCPError) -> None:
        if job.watch in self._tracked:  # Otherwise it has ended meanwhile.
            self._attribution.disregard(job.watch.job_id)
            self._table.remove_job(job.watch.job_id, error)

    async def _poll(self) -> None:
        """A job that is lost gets one more interval, for an end that is on its way."""
        exchange = self._exchange
        interval = min(exchange.request_timeout / 4, _LONGEST_POLL)
        while True:
            link = exchange.link
            frames_before = {job: job.watch.frames for job in self._tracked.values()}
            await asyncio.sleep(interval)
            if not exchange.ready or exchange.link is not link:
                continue
            for job, frames in frames_before.items():
                job.silent_polls = job.silent_polls + 1 if job.watch.frames == frames else 0
                if job.silent_polls and job.lost_because is not None:
                    self._end_as_lost(job)
            if silent := [job for job in self._tracked.values() if job.silent_polls]:
                live = await self._live_jobs()
                for job in silent:
                    if live is None:
                        self._limit_silence(job, job.silent_polls * interval)
                    elif job.watch.job_id not in live:
                        job.lost_because = "it is no longer running"
                    elif not job.may_be_stranded:
                        job.silent_polls = 0
                    elif job.silent_polls * interval >= self._life_of_a_lost_link():
                        job.lost_because = "its link dropped; it may still be running"

    def _life_of_a_lost_link(self) -> float:
        """Until the runtime finds a job's link dead, the job's subscribers still get its frames."""
        heartbeat, timeout = self._exchange.terms.heartbeat, self._exchange.request_timeout
        return timeout * _SILENT_TIMEOUTS if heartbeat is None else max(timeout, 3 * heartbeat)

    def _limit_silence(self, job: _Tracked, lasted: float) -> None:
        limit = self._exchange.request_timeout * _SILENT_TIMEOUTS
        # A key's job that has sent anything is attached. After a drop, that may be a mere replay.
        if lasted >= limit and (job.error is Unavailable or not job.watch.frames):
            lost = f"the runtime has said nothing of the job for {limit:g} s and cannot list it"
            self._end(job, Unavailable(f"{lost}; it may still be running"))

    async def _live_jobs(self) -> set[str] | None:
        """`None` if the runtime cannot say."""
        agreed = self._exchange.terms.features
        if features.LIST_JOBS in agreed and OWN_JOBS_LISTED not in agreed:
            with suppress(ARCPError):
                return await self._list_live_jobs()
        return None

    async def _list_live_jobs(self) -> set[str]:
        exchange = self._exchange
        # An unknown runtime may have live statuses of its own.
        known = exchange.terms.profile.name != "specification"
        filter = m.JobFilter(["pending", "running"]) if known else None
        live: set[str] = set()
        async with aclosing(paging.pages(exchange, filter, _PAGE, paging.LONGEST_SEARCH)) as pages:
            async for page in pages:
                ids = (job.job_id for job in page if job.status not in TERMINAL)
                live.update(id for id in ids if self._table.find_watch(id))
        return live


def _was_accepted_before(reply: m.Message | None, pong: m.Pong) -> bool:
    if not isinstance(reply, m.Accepted):
        return False
    try:
        accepted_at = parse_time(reply.accepted_at or "", "a time")
        return accepted_at < parse_time(pong.received_at or "", "a time")
    except InvalidRequest:
        return False
