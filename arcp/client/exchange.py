"""Requests out: entering them and their jobs in the table, and sending them."""

import asyncio
from typing import Any

from arcp.client.feed import Feed, Watch
from arcp.client.foreign import ForeignWatch
from arcp.client.pending import PendingTable, Request
from arcp.client.reader import Reader
from arcp.client.terms import Terms
from arcp.client.tracker import Tracker
from arcp.errors import ARCPError, InternalError, InvalidRequest, Unavailable
from arcp.ids import MessageIds
from arcp.transport.link import Link
from arcp.wire import messages as m
from arcp.wire.codec import ClientCodec

_FLUSH_AT = 32  # frames: the runtime starts on these while we prepare the next


class Exchange:
    """It never waits, for the link or for user code. `Channel` gives it links to work on."""

    def __init__(self, codec: ClientCodec, request_timeout: float) -> None:
        self.table = PendingTable()
        self.codec = codec
        self.terms = Terms()
        self.request_timeout = request_timeout
        self.link: Link | None = None
        self.ready = False  # the link has been welcomed
        # Sent and unanswered, in order. One that was given up keeps its place here, so that its
        # late reply answers nobody else.
        self.unanswered: dict[str, Request] = {}
        self.reader = Reader(self)
        self.tracker = Tracker(self)
        self._new_watch: type[Watch] = Watch
        self._ids = MessageIds()
        self._loop = asyncio.get_running_loop()
        self._outgoing: list[bytes] = []

    @property
    def last_seq(self) -> int:
        """The last event received in sequence, after which a resume goes on."""
        return self.reader.last_seq

    # Sending

    def new_request(self, message: m.Message, job_id: str | None = None) -> Request:
        return Request(self._ids.next(), message, self.request_timeout, job_id)

    def start(self, request: Request) -> None:
        """Enter `request` in the table and send it, now or once the session is back."""
        self.table.add(request.id, request)
        if self.ready:
            self.transmit(request)

    async def call(self, message: m.Message, job_id: str | None = None) -> Any:
        request = self.new_request(message, job_id)
        self.start(request)
        return await self.table.wait(request)

    def transmit(self, request: Request) -> None:
        try:
            frame = self.codec.encode(request.message, request.id, request.job_id, request.trace_id)
            if len(frame) > self.terms.max_frame_size:
                raise InvalidRequest(
                    f"the request takes {len(frame)} bytes, over the runtime's frame_size limit "
                    f"of {self.terms.max_frame_size}; send large data as an artifact"
                )
        except ARCPError as error:
            self.table.settle(request.id, error)
            return
        except (TypeError, ValueError) as error:
            self.table.settle(request.id, InvalidRequest(f"the request cannot be sent: {error}"))
            return
        request.sent_to = self.terms.store_id or ""
        self.unanswered[request.id] = request
        self.table.start_clock(request)
        self._write(frame)

    def notify(self, message: m.Message, job_id: str | None = None) -> None:
        """Send what has no reply, if there is a link."""
        if self.ready:
            self._write(self.codec.encode(message, self._ids.next(), job_id))

    def _write(self, frame: bytes) -> None:
        self._outgoing.append(frame)
        # With nothing else under way, no other frame is likely to share the write.
        if len(self._outgoing) >= _FLUSH_AT or len(self.unanswered) == len(self.table) == 1:
            self.flush()
        elif len(self._outgoing) == 1:
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        frames, self._outgoing = self._outgoing, []
        if frames and self.link is not None:
            try:
                self.link.send(frames)
            except (OSError, RuntimeError) as error:
                self.link.abort(f"a send failed: {error}")

    def forget_link(self) -> None:
        self.link, self.ready, self._outgoing = None, False, []
        self.reader.forget_link()

    # Jobs

    def watch(self, job_id: str, feed: Feed) -> None:
        entry = self.table.get(job_id)
        if isinstance(entry, Watch):
            entry.feeds.append(feed)
        elif entry is None:
            self.table.add(job_id, self._new_watch(job_id, feed))
        else:
            feed.end(InternalError(f"the runtime gave a job the id of a request: {job_id}"))

    def unwatch(self, job_id: str, feed: Feed, outcome: m.JobEnd | ARCPError) -> None:
        watch = self.table.get(job_id)
        if isinstance(watch, Watch) and feed in watch.feeds:
            if len(watch.feeds) == 1:
                self.table.settle(job_id, outcome)
            else:
                watch.feeds.remove(feed)
                feed.end(outcome)

    def abandon(self, request: Request) -> None:
        """Cancel the job that an interrupted `invoke` asked for, now or when it is accepted."""
        feed: Feed = request.feed
        if feed.opening is None:
            request.cancel_if_abandoned = True
        elif feed.outcome is None:
            self.start(self.new_request(m.Cancel("the call was cancelled"), feed.opening.job_id))

    # Terms

    def adopt(self, terms: Terms) -> None:
        self.terms = terms
        self._new_watch = Watch if terms.positions else ForeignWatch

    def require(self, feature: str, what: str) -> None:
        if self.table.drained is not None:
            raise Unavailable(self.table.drained.message, retryable=self.table.drained.retryable)
        if feature not in self.terms.features:
            raise InvalidRequest(f"this runtime does not support {what} (feature {feature})")
