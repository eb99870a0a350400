"""What the reader has received of one job, for one handle."""

import asyncio
import copy
from typing import Any

import msgspec

from arcp.client.spool import Spool
from arcp.errors import ARCPError, Cancelled, InternalError, Timeout
from arcp.futures import resolve
from arcp.values import Credential
from arcp.wire import failures, records
from arcp.wire.decoding import text_field
from arcp.wire.messages import Accepted, JobEnd, JobEvent, Subscribed


class Feed:
    __slots__ = (
        "_waiters",
        "credentials",
        "keeps_events",
        "opening",
        "outcome",
        "position",
        "spool",
        "submitted",
    )

    def __init__(self, *, submitted: bool, keeps_events: bool, position: int | None) -> None:
        self.submitted = submitted
        self.keeps_events = keeps_events  # otherwise only the chunks of the result
        # Of the last record taken from the job's log; unknown for a start in its middle.
        self.position = position
        self.opening: Accepted | Subscribed | None = None
        self.credentials: list[Credential] = []
        self.spool: Spool | None = None
        # A `JobEnd` if the job ended; an error if only this session's sight of it did.
        self.outcome: JobEnd | ARCPError | None = None
        self._waiters: list[asyncio.Future[None]] = []

    def takes(self, position: int | None) -> bool:
        """Whether the record at `position` is the next one. Others are repeats, or come again."""
        if self.position is None:
            self.position = position
        elif position is None or position == self.position + 1:
            self.position += 1
        else:
            return False
        return True

    def add(self, event: JobEvent) -> None:
        if event.kind == "status":
            self._note_rotation(event)
        if self.keeps_events or event.kind == "result_chunk":
            if self.spool is None:
                self.spool = Spool()
            try:
                self.spool.append(event)
            except OSError as error:
                self.end(InternalError(f"cannot keep the job's events on disk: {error}"))
            if self._waiters:
                self._wake()

    def end(self, outcome: JobEnd | ARCPError) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self.credentials = []  # §9.8.2: not beyond the job's life
            self._wake()

    def read(self, index: int) -> list[JobEvent]:
        try:
            return self.spool.read(index) if self.spool else []
        except OSError as error:
            raise InternalError(f"cannot read the job's events back from disk: {error}") from error

    def change(self) -> asyncio.Future[None]:
        """Resolves at the next event or the end. Each waiter has its own, to cancel freely."""
        if len(self._waiters) > 64:
            self._waiters = [waiter for waiter in self._waiters if not waiter.done()]
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        return waiter

    def success(self, job_id: str) -> JobEnd:
        """The job's end, or raise what it or the session failed with."""
        end = self.outcome
        assert end is not None
        if isinstance(end, ARCPError):
            raise copy.copy(end)
        if end.code is not None:
            raise failures.to_error(end, job_id)
        if end.final_status not in ("success", None):
            kind = {"cancelled": Cancelled, "timed_out": Timeout}.get(end.final_status or "")
            raise (kind or InternalError)(f"the job ended as {end.final_status}", job_id=job_id)
        return end

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            resolve(waiter)

    def _note_rotation(self, event: JobEvent) -> None:
        if text_field(event.body, "phase") != records.CREDENTIAL_ROTATED:
            return
        id, value = text_field(event.body, "id"), text_field(event.body, "value")
        if value is not None:
            self.credentials = [
                msgspec.structs.replace(old, value=value) if old.id == id else old
                for old in self.credentials
            ]
        # The value must not reach the spool's file.
        body = {"phase": records.CREDENTIAL_ROTATED, "message": id}
        event.body = msgspec.Raw(msgspec.json.encode(body))


class Watch:
    """The table's entry for a job: it ends when the last of its feeds has."""

    __slots__ = ("feeds", "job_id")

    def __init__(self, job_id: str, feed: Feed) -> None:
        self.job_id = job_id
        self.feeds = [feed]

    def end(self, outcome: Any) -> None:
        if isinstance(outcome, ARCPError):
            outcome.job_id = self.job_id
        for feed in self.feeds:
            feed.end(outcome)
