"""The table of everything that a session waits for. Each entry ends once, in `settle`."""

import asyncio
import copy
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from arcp.errors import ARCPError, Cancelled, RequestTimeout, Unauthenticated
from arcp.futures import resolve
from arcp.wire.messages import Message, Submit


class Entry(Protocol):
    def end(self, outcome: Any) -> None:
        """Take the value or the `ARCPError` that the entry ends with."""


class Request:
    """A message that expects one reply. Its key in the table is its message id."""

    __slots__ = (
        "cancel_if_abandoned",
        "deadline",
        "feed",
        "id",
        "job_id",
        "message",
        "outcome",
        "reprieved",
        "sent_to",
        "timeout",
        "trace_id",
    )

    def __init__(self, id: str, message: Message, timeout: float, job_id: str | None) -> None:
        self.id = id
        self.message = message
        self.timeout = timeout
        self.job_id = job_id
        self.trace_id: str | None = None
        self.deadline: float | None = None  # none while the session reconnects
        self.sent_to: str | None = None  # the store id of the runtime that was sent it
        self.feed: Any = None  # where the frames of the job that it asks for go
        self.cancel_if_abandoned = False
        self.reprieved = False  # it has had its second try, with a fresh token
        self.outcome: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def end(self, outcome: Any) -> None:
        if isinstance(outcome, ARCPError):
            outcome.job_id = outcome.job_id or self.job_id
            if isinstance(self.message, Submit) and outcome.retryable:
                outcome.details.setdefault("idempotency_key", self.message.idempotency_key)
        # An error is the future's value, so that one which nobody awaits is not logged.
        resolve(self.outcome, outcome)


class PendingTable:
    def __init__(self) -> None:
        self.drained: ARCPError | None = None
        # Says whether a request that was refused for its token stays, to be sent again.
        self.reprieve: Callable[[Request, Unauthenticated], bool] = lambda *_: False
        self._entries: dict[str, Entry] = {}
        self.get = self._entries.get
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self._entries.values()))

    def add(self, key: str, entry: Entry) -> None:
        """After the drain, the entry ends at once."""
        self._entries[key] = entry
        if self.drained is not None:
            self.settle(key, copy.copy(self.drained))

    def rename(self, request: Request, id: str) -> None:
        """Give a waiting request a new message id."""
        self._entries[id] = self._entries.pop(request.id)
        request.id = id

    def settle(self, key: str, outcome: Any) -> bool:
        """Remove and end an entry; false if it has ended already, or is reprieved."""
        if type(outcome) is Unauthenticated:
            refused = self._entries.get(key)
            if isinstance(refused, Request) and self.reprieve(refused, outcome):
                return False
        entry = self._entries.pop(key, None)
        if entry is not None:
            entry.end(outcome)
        return entry is not None

    def drain(self, error: ARCPError) -> None:
        self.drained = self.drained or error
        for key in list(self._entries):
            self.settle(key, copy.copy(self.drained))
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    async def wait(self, request: Request) -> Any:
        try:
            outcome = await request.outcome
        except asyncio.CancelledError:
            self.settle(request.id, Cancelled("the caller gave up"))
            raise
        if isinstance(outcome, ARCPError):
            raise outcome
        return outcome

    def start_clock(self, request: Request) -> None:
        request.deadline = self._loop.time() + request.timeout
        self._wake_by(request.deadline)

    def _wake_by(self, deadline: float) -> None:
        # One timer serves all requests; a timer each would cost more than the rest of a call.
        if self._timer is None or deadline < self._timer.when():
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._expire)

    def _expire(self) -> None:
        self._timer = None
        now = self._loop.time()
        for entry in self:
            if isinstance(entry, Request) and entry.deadline is not None:
                if entry.deadline > now:
                    self._wake_by(entry.deadline)
                else:
                    waited = f"the runtime did not reply within {entry.timeout:g} s"
                    self.settle(entry.id, RequestTimeout(waited))
