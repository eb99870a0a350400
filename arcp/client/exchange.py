"""Requests out: entering them in the table, and sending them on the current link."""

import asyncio
from dataclasses import replace
from typing import Any, Protocol

from arcp.client.pending import Feed, PendingTable, Request
from arcp.client.terms import Terms
from arcp.errors import ARCPError, InvalidRequest, Unavailable
from arcp.ids import MessageIds
from arcp.transport.link import Link
from arcp.wire import messages as m
from arcp.wire.dialects import Dialect, refit

_FLUSH_AT = 32  # The runtime starts on this many frames while we prepare the next.
_UNREAD_NOTICES = 64 * 1024  # A link that is full takes this many bytes of pongs and the like.


class Lines(Protocol):
    """A session's choice among its exchanges, where it has more than one."""

    async def exchange_with_room(self) -> "Exchange": ...

    def exchange_of(self, job_id: str) -> "Exchange": ...


class Exchange:
    """Owns the current link, its dialect and its terms. It never waits for the link."""

    def __init__(self, table: PendingTable, dialect: Dialect, request_timeout: float) -> None:
        self.table = table
        self.request_timeout = request_timeout
        self.terms = Terms()
        self.link: Link | None = None
        self.ready = False  # The link has been welcomed, and takes requests.
        self._lines: Lines | None = None
        self._ids = MessageIds()
        self._loop = asyncio.get_running_loop()
        self._outgoing: list[bytes] = []
        self._unread_notices = 0
        self.use_dialect(dialect)

    # The link and its terms

    def use_dialect(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.codec = dialect.codec(self._send_extra)

    def use_link(self, link: Link) -> None:
        self.link = link

    def use_terms(self, terms: Terms, session_id: str | None) -> None:
        self.terms = terms
        self.codec = refit(self.codec, terms.profile)
        self.codec.session_id = session_id

    def mark_ready(self) -> None:
        self.ready = True

    def forget_link(self) -> None:
        self.link, self.ready, self._outgoing = None, False, []

    def defer_to(self, lines: Lines) -> None:
        self._lines = lines

    async def with_room(self) -> "Exchange":
        """The exchange for a request that any of the session's may carry."""
        return self if self._lines is None else await self._lines.exchange_with_room()

    def for_cancelling(self, job_id: str) -> "Exchange":
        return self if self._lines is None else self._lines.exchange_of(job_id)

    def forget_resume_token(self) -> None:
        """The next link is to open a new session."""
        self.terms = replace(self.terms, resume_token=None)

    def require(self, feature: str, what: str) -> None:
        if self.table.drained is not None:
            raise Unavailable(self.table.drained.message, retryable=self.table.drained.retryable)
        if feature not in self.terms.features:
            raise InvalidRequest(f"this runtime does not support {what} (feature {feature})")

    # Requests

    def new_request(
        self,
        message: m.Message,
        job_id: str | None = None,
        *,
        feed: Feed | None = None,
        trace_id: str | None = None,
        timeout: float | None = None,
    ) -> Request:
        timeout = timeout or self.request_timeout
        return Request(self._ids.next(), message, timeout, job_id, trace_id, feed)

    def start(self, request: Request) -> None:
        """Enter `request` in the table and send it, now or once the session is back."""
        self.table.add(request)
        if self.ready:
            self.transmit(request)

    async def call(self, message: m.Message, job_id: str | None = None) -> Any:
        request = self.new_request(message, job_id)
        self.start(request)
        return await self.table.wait(request)

    def abandon(self, submit: Request) -> None:
        """Cancel the job that an interrupted `invoke` asked for, now or when it is accepted."""
        feed = submit.feed
        assert feed is not None
        if feed.opening is None:
            submit.abandon()
        elif feed.outcome is None:
            owner = self.for_cancelling(job_id := feed.opening.job_id)
            owner.start(owner.new_request(m.Cancel("the call was cancelled", job_id), job_id))

    # Frames

    def transmit(self, request: Request) -> None:
        try:
            frame = self.codec.encode(request.message, request.id, request.job_id, request.trace_id)
            if len(frame) > self.terms.max_frame_size:
                raise InvalidRequest(
                    f"the request takes {len(frame)} bytes, over the runtime's frame_size limit "
                    f"of {self.terms.max_frame_size}; send large data as an artifact"
                )
        except ARCPError as error:
            self.table.give_up(request, error)
            return
        except (TypeError, ValueError) as error:
            self.table.give_up(request, InvalidRequest(f"the request cannot be sent: {error}"))
            return
        self.table.mark_sent(request, self.terms.store_id, len(frame))
        self._write(frame)

    def notify(self, message: m.Message, job_id: str | None = None) -> None:
        """Send what has no reply, if there is a link."""
        if self.ready:
            self._write(self.codec.encode(message, self._ids.next(), job_id))

    def notify_if_read(self, message: m.Message) -> None:
        """As `notify`, for what a runtime that does not read could make pile up."""
        if self.ready and self.link is not None:
            if self.link.writable:
                self._unread_notices = 0
            if self._unread_notices <= _UNREAD_NOTICES:
                frame = self.codec.encode(message, self._ids.next())
                self._unread_notices += len(frame)
                self._write(frame)

    def flush(self) -> None:
        frames, self._outgoing = self._outgoing, []
        if frames and self.link is not None:
            try:
                self.link.send(frames)
            except (OSError, RuntimeError) as error:
                self.link.abort(f"a send failed: {error}")

    def _write(self, frame: bytes) -> None:
        self._outgoing.append(frame)
        # With nothing else under way, no other frame is likely to share the write.
        if len(self._outgoing) >= _FLUSH_AT or self.table.has_one_request_only():
            self.flush()
        elif len(self._outgoing) == 1:
            self._loop.call_soon(self.flush)

    def _send_extra(self, frame: bytes) -> None:
        """Send a frame that the codec needs for its own ends, after those that wait."""
        self.flush()
        if self.link is not None:
            self.link.send([frame])
