"""Keeping hold of jobs on runtimes that can stop sending a job's frames without a word.

They do after a reconnect, after a repeated idempotency key, and for a job that has finished. The
tracker subscribes where that helps, and asks after silent jobs so that no wait outlives its job.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from arcp.client.foreign import ForeignWatch
from arcp.client.pending import Request
from arcp.clock import SystemClock
from arcp.errors import ARCPError, InvalidRequest, JobExpired, JobNotFound, Unavailable
from arcp.ids import new_id
from arcp.units import parse_time, timestamp
from arcp.values import TERMINAL
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import OWN_JOBS_LISTED

if TYPE_CHECKING:
    from arcp.client.exchange import Exchange

logger = logging.getLogger("arcp.client")

_LONGEST_POLL = 5.0
_MAX_ATTEMPTS = 5
_PAGE = 1000
_SILENT_TIMEOUTS = 10  # how many request timeouts a silence may last when no listing explains it


class Tracker:
    def __init__(self, exchange: "Exchange") -> None:
        self._exchange = exchange
        self._pings: dict[str, Callable[[m.Pong], None]] = {}
        # The jobs that may never send their end, each with the error to raise then.
        self._doubted: dict[ForeignWatch, type[ARCPError]] = {}
        self._polling: asyncio.Task[None] | None = None

    # Round trips

    def _after_round_trip(self, then: Callable[[m.Pong], None]) -> None:
        """Call `then` once the runtime has handled all that was sent before, if the link lasts."""
        if features.HEARTBEAT not in self._exchange.terms.features:
            then(m.Pong())
        elif self._exchange.ready:
            self._pings[nonce := new_id("ping")] = then
            self._exchange.notify(m.Ping(nonce, timestamp(SystemClock.now())))

    def ponged(self, pong: m.Pong) -> None:
        if then := self._pings.pop(pong.ping_nonce or "", None):
            then(pong)

    # A submit with the caller's own key

    def may_repeat(self, request: Request) -> None:
        """Call before it is sent. A job accepted before then, by the runtime's clock, is old."""
        pongs: list[m.Pong] = []
        if self._exchange.terms.profile.repeats_are_silent:
            self._after_round_trip(pongs.append)
        request.outcome.add_done_callback(lambda _: self._keyed_answered(request, pongs))

    def _keyed_answered(self, request: Request, pongs: list[m.Pong]) -> None:
        accepted = request.feed.opening
        watch = accepted and self._exchange.table.get(accepted.job_id)
        if not isinstance(watch, ForeignWatch) or watch in self._doubted:
            return
        self._doubt(watch, JobNotFound)
        is_new_here = not request.outcome.cancelled() and request.outcome.result() is accepted
        if is_new_here and pongs and _is_before(accepted.accepted_at, pongs[0].received_at):
            self._subscribe_again(watch, clear=False)

    # Subscriptions

    def subscribed(self, reply: m.Subscribed) -> None:
        watch = self._exchange.table.get(reply.job_id)
        if not isinstance(watch, ForeignWatch):
            return
        watch.attempts = 0
        if reply.current_status in TERMINAL:
            watch.lost_because = f"it ended as {reply.current_status}"
            self._doubt(watch, self._doubted.get(watch, JobNotFound))
            if self._exchange.terms.profile.history_precedes_reply:
                self._give_up(watch)
        elif not self._exchange.terms.profile.resume_keeps_jobs:
            # Its frames may stop for everyone when the submitter's link does.
            self._doubt(watch, Unavailable)

    def reconnected(self, *, resumed: bool) -> None:
        """Get every job's frames flowing on the new link."""
        exchange = self._exchange
        self._pings.clear()
        carried_over = resumed and exchange.terms.profile.resume_keeps_jobs
        asking = {
            entry.feed: entry
            for entry in exchange.table
            if isinstance(entry, Request) and isinstance(entry.message, m.Subscribe)
        }
        for pending in asking.values():
            exchange.table.start_clock(pending)
        for watch in exchange.table:
            if isinstance(watch, ForeignWatch):
                self._doubt(watch, Unavailable)
                if (request := asking.pop(watch.feeds[0], None)) or not carried_over:
                    self._subscribe_again(watch, request, clear=resumed)
                if not exchange.terms.profile.resume_keeps_jobs:
                    logger.warning(
                        "job %s may have lost events while the link was down", watch.job_id
                    )
        for request in asking.values():  # the job's end came, but not the reply
            exchange.transmit(request)

    def _subscribe_again(
        self, watch: ForeignWatch, request: Request | None = None, *, clear: bool
    ) -> None:
        """With `clear`, first let a replay pass, and end a subscription that may have survived."""
        exchange = self._exchange
        watch.attempts += 1
        if features.SUBSCRIBE not in exchange.terms.features:
            watch.lost_because = "the runtime has no subscriptions to attach to it by"
            return
        if watch.attempts > _MAX_ATTEMPTS:
            watch.lost_because = "the link dropped each time that its history was replayed"
            self._give_up(watch)
            return
        if request is None:
            request = exchange.new_request(m.Subscribe(watch.job_id), watch.job_id)
            request.feed = watch.feeds[0]
            request.outcome.add_done_callback(partial(self._refused, watch))
            exchange.table.add(request.id, request)
            exchange.table.start_clock(request)
        if clear:
            exchange.notify(m.Unsubscribe(watch.job_id))
            history = not watch.own  # the resume has replayed all of those
            self._after_round_trip(lambda _: self._send(watch, request, history=history))
        elif exchange.ready:
            watch.own = False
            self._send(watch, request, history=True)

    def _send(self, watch: ForeignWatch, request: Request, *, history: bool) -> None:
        if not request.outcome.done():
            watch.subscribed = True
            request.message = m.Subscribe(watch.job_id, history=history and watch.rewind())
            self._exchange.transmit(request)

    def _refused(self, watch: ForeignWatch, reply: asyncio.Future[Any]) -> None:
        if isinstance(error := reply.result(), JobExpired):
            self._exchange.table.settle(watch.job_id, error)
        elif isinstance(error, ARCPError):
            watch.lost_because = f"subscribing to it failed: {error}"
            self._give_up(watch)

    # Silent jobs

    def _doubt(self, watch: ForeignWatch, kind: type[ARCPError]) -> None:
        self._doubted[watch] = kind
        watch.on_end, watch.silences = self._forget, 0
        if self._polling is None:
            self._polling = asyncio.get_running_loop().create_task(self._poll())

    def _forget(self, watch: ForeignWatch) -> None:
        del self._doubted[watch]
        if not self._doubted and self._polling is not None:
            self._polling.cancel()
            self._polling = None

    def _give_up(self, watch: ForeignWatch) -> None:
        if kind := self._doubted.get(watch):
            self._end(watch, kind(f"the runtime will not send the job's end: {watch.lost_because}"))

    def _end(self, watch: ForeignWatch, error: ARCPError) -> None:
        self._exchange.reader.unwatched.append(watch.job_id)
        self._exchange.table.settle(watch.job_id, error)

    async def _poll(self) -> None:
        """A job that is lost gets one more interval, for an end that is on its way."""
        exchange = self._exchange
        interval = min(exchange.request_timeout / 4, _LONGEST_POLL)
        while True:
            link, before = exchange.link, {watch: watch.frames for watch in self._doubted}
            await asyncio.sleep(interval)
            if not exchange.ready or exchange.link is not link:
                continue
            for watch, frames in before.items():
                watch.silences = watch.silences + 1 if watch.frames == frames else 0
                if watch.silences and watch.lost_because is not None:
                    self._give_up(watch)
            if silent := [watch for watch in self._doubted if watch.silences]:
                live = await self._live_jobs()
                for watch in silent:
                    if live is None:
                        self._bound_silence(watch, watch.silences * interval)
                    elif watch.job_id in live:
                        watch.silences = 0
                    else:
                        watch.lost_because = "it is no longer running"

    def _bound_silence(self, watch: ForeignWatch, lasted: float) -> None:
        kind, limit = self._doubted.get(watch), self._exchange.request_timeout * _SILENT_TIMEOUTS
        # A key's job that has sent anything is attached. After a drop, that may be a mere replay.
        if kind is not None and lasted >= limit and (kind is Unavailable or not watch.frames):
            lost = f"the runtime has said nothing of the job for {limit:g} s and cannot list it"
            self._end(watch, Unavailable(f"{lost}; it may still be running"))

    async def _live_jobs(self) -> set[str] | None:
        """`None` if the runtime cannot say."""
        agreed = self._exchange.terms.features
        if features.LIST_JOBS in agreed and OWN_JOBS_LISTED not in agreed:
            with suppress(ARCPError):
                return await self._list_live_jobs()
        return None

    async def _list_live_jobs(self) -> set[str]:
        exchange = self._exchange
        # A stranger may have live statuses of its own.
        known = exchange.terms.profile.name != "specification"
        filter = m.JobFilter(["pending", "running"]) if known else None
        live: set[str] = set()
        cursor = None
        while True:
            page: m.Jobs = await exchange.call(m.ListJobs(filter, _PAGE, cursor))
            live.update(job.job_id for job in page.jobs or () if job.status not in TERMINAL)
            if not page.next_cursor or page.next_cursor == cursor:
                return live
            cursor = page.next_cursor


def _is_before(earlier: str | None, later: str | None) -> bool:
    try:
        return parse_time(earlier or "", "a time") < parse_time(later or "", "a time")
    except InvalidRequest:
        return False
