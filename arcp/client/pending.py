"""The one table of everything that a session waits for from its runtime.

An entry is a `Request`, which waits for its reply, or a `Feed`, which waits for its job's end. The
promise that nothing hangs rests on five rules, which this file keeps:

1. A caller waits for the runtime only on `Entry.change`. No other file of the client makes a
   future or an event, or writes an entry's `outcome`.
2. An entry ends in `Entry.settle`, with a message or an `ARCPError`, and that wakes every waiter.
   The first outcome stands, so an entry ends once. Only this file calls `settle`.
3. An entry leaves the table only through a `remove` method, and each of those settles it.
4. A request that is sent gets a deadline, at which it ends with `RequestTimeout`. It lacks one
   only while the session reconnects or renews its token, and both have time limits of their own.
   A feed has no deadline, since a job may run for any time. Heartbeats end a silent link.
5. When the session is over, `drain` ends every entry. One that is added later ends at once.

An entry may end before it leaves. A request that was given up keeps its place until its reply
comes or its link is replaced, so that a late reply answers nobody else.

The table relies on two callers. `Exchange` calls `mark_sent` for each frame that it sends, and
`Channel` calls `drain` unless it has a new link in time.

A link's opening and closing are not entries. `request_timeout` and `CLOSE_TIMEOUT` limit those.
"""

import asyncio
import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from arcp.client import rotation
from arcp.client.spool import Spool
from arcp.errors import ARCPError, Cancelled, InternalError, RequestTimeout
from arcp.futures import resolve
from arcp.values import Credential
from arcp.wire import messages as m
from arcp.wire.records import HIDDEN_KIND

T = TypeVar("T")

_GIVEN_UP_LIMIT = 64 * 1024 * 1024  # Requests that were given up may keep this much of their data.
_LARGE_REQUEST = 1024
_EXPIRY_PAUSE = 5e-6  # For each request, two looks at all deadlines are this far apart.


class Entry(Generic[T]):
    """Something that ends once, and that any number of tasks may wait for."""

    __slots__ = ("_waiters", "outcome")

    # The subclasses set these two themselves, which saves two calls for each job.
    outcome: T | ARCPError | None
    _waiters: list[asyncio.Future[None]]

    def change(self) -> asyncio.Future[None]:
        """Resolves at the end, or at a feed's next event. Each waiter may cancel its own."""
        waiter = asyncio.get_running_loop().create_future()
        if self.outcome is not None:
            waiter.set_result(None)
            return waiter
        count = len(self._waiters)
        if count >= 64 and count & (count - 1) == 0:  # Looking at powers of two keeps this linear.
            waiting = [other for other in self._waiters if not other.done()]
            if len(waiting) <= count // 2:
                self._waiters = waiting
        self._waiters.append(waiter)
        return waiter

    def settle(self, outcome: T | ARCPError) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self._ended()
            self._wake()

    def _ended(self) -> None:
        """A subclass's last step before the waiters wake. It must not raise."""

    def _wake(self) -> None:
        for waiter in self._waiters:
            resolve(waiter)
        self._waiters.clear()


class Feed(Entry[m.JobEnd]):
    """What has come of one job, for one handle.

    Its outcome is a `JobEnd` if the job ended, and an error if the session only lost sight of it.
    """

    __slots__ = (
        "chunk_bytes",
        "credentials",
        "in_doubt",
        "keeps_events",
        "last_ts",
        "marks_last_chunk",
        "opening",
        "position",
        "spool",
        "submitted",
    )

    def __init__(self, *, submitted: bool, keeps_events: bool, position: int | None) -> None:
        self.outcome, self._waiters = None, []
        self.submitted = submitted
        self.keeps_events = keeps_events  # If not, it keeps only the chunks of the result.
        # The place in the job's log of the last record taken. A start in the middle lacks it.
        self.position = position
        # After a restore the log may have another record there, which has another time.
        self.last_ts: datetime | None = None
        self.in_doubt = False
        self.opening: m.Accepted | m.Subscribed | None = None
        self.credentials: list[Credential] = []
        self.spool: Spool | None = None
        self.chunk_bytes = 0  # The chunks of its result took this much as JSON.
        self.marks_last_chunk = True  # If not, the size in the job's end shows that all have come.

    def open(self, reply: m.Accepted | m.Subscribed) -> None:
        """Take the reply that describes the job. Only a submitter gets its credentials."""
        self.opening = reply
        if self.submitted and reply.credentials and self.outcome is None:
            self.credentials = [one for one in reply.credentials if one.scheme == "bearer"]
        reply.credentials = None  # The reply outlives the job, and a credential must not (§9.8.2).

    def doubt(self) -> None:
        """Take no record until the runtime has said that its log goes on from `position`."""
        self.in_doubt = True

    def start_after(self, position: int | None) -> None:
        self.in_doubt = False
        if self.position is None:
            self.position = position

    def keep_events(self, keep: bool) -> None:
        self.keeps_events = keep

    def takes(self, position: int | None) -> bool:
        """Whether the record at `position` is the next one. Others are repeats, or come again."""
        if self.in_doubt:
            return False
        if self.position is None:
            self.position = position
        elif position is None or position == self.position + 1:
            self.position += 1
        else:
            return False
        return True

    def add(self, event: m.JobEvent) -> None:
        if event.kind == HIDDEN_KIND:
            self.last_ts = None
            return
        self.last_ts = event.ts
        if event.kind == "status":
            self.credentials = rotation.apply(event, self.credentials)
        if is_chunk := event.kind == "result_chunk":
            self.chunk_bytes += len(event.body) + 1
        if is_chunk or self.keeps_events:
            if self.spool is None:
                self.spool = Spool()
            try:
                self.spool.append(event)
            except OSError as error:
                self.settle(self._error(f"cannot keep the job's events on disk: {error}"))
            if self._waiters:
                self._wake()

    def read(self, index: int) -> list[m.JobEvent]:
        try:
            return self.spool.read(index) if self.spool else []
        except OSError as error:
            raise self._error(f"cannot read the job's events back from disk: {error}") from error

    def _error(self, message: str) -> InternalError:
        return InternalError(message, job_id=self.opening.job_id if self.opening else None)

    def _ended(self) -> None:
        self.credentials = []  # §9.8.2: they must not outlive the job.


class Request(Entry[m.Message]):
    """A message that expects one reply."""

    __slots__ = (
        "abandoned",
        "deadline",
        "feed",
        "id",
        "job_id",
        "message",
        "number",
        "sent_to",
        "size",
        "timeout",
        "trace_id",
        "unanswered",
    )

    def __init__(
        self,
        id: str,
        message: m.Message,
        timeout: float,
        job_id: str | None,
        trace_id: str | None,
        feed: Feed | None,
    ) -> None:
        self.outcome, self._waiters = None, []
        self.id = id
        self.message = message
        self.timeout = timeout
        self.job_id = job_id
        self.trace_id = trace_id
        self.feed = feed  # The job that a submit or a subscription asks for sends its frames here.
        self.abandoned = False
        # The table writes the rest.
        self.unanswered = False  # It was sent on the latest link, and no reply has come.
        self.number = 0  # This is its place in the order of sending.
        self.deadline: float | None = None
        self.size = 0  # This is the size of its frame, or 0 once its data has been let go.
        # This is the id of the store that may have it, or "" if that store has no id.
        self.sent_to: str | None = None

    def on_end(self, callback: Callable[[], object]) -> None:
        """Have the event loop call `callback` soon after the end."""
        self.change().add_done_callback(lambda _: callback())

    def revise(self, message: m.Message) -> None:
        """Say `message` when the request is next sent."""
        self.message = message

    def redirect(self, feed: Feed) -> None:
        """The job has a feed already, which the caller is to share."""
        self.feed = feed

    def abandon(self) -> None:
        """Nobody wants this submit's job. It is to be cancelled as soon as its id is known."""
        self.abandoned = True

    def _ended(self) -> None:
        if isinstance(error := self.outcome, ARCPError):
            error.job_id = error.job_id or self.job_id
            if isinstance(self.message, m.Submit) and error.retryable:
                error.details.setdefault("idempotency_key", self.message.idempotency_key)


class Watch:
    """The feeds of one job. It is in the table for as long as it has any."""

    __slots__ = ("feeds", "job_id")

    def __init__(self, job_id: str, feed: Feed) -> None:
        self.job_id = job_id
        self.feeds = [feed]

    def removed(self) -> None:
        """Called once, after its last feed has ended."""


class PendingTable:
    """Requests by their message id, and feeds by their job's id. No entry is in two places."""

    def __init__(self) -> None:
        self.drained: ARCPError | None = None
        self.sent_count = 0
        # Those that were sent are in the order of sending. A dict's first would be slow to find.
        self._requests: OrderedDict[str, Request] = OrderedDict()
        # These three hold some of the unanswered requests, so that nobody searches all of them.
        self._asking_again: set[Request] = set()
        self._cancels: dict[str | None, dict[Request, None]] = {}
        self._given_up: OrderedDict[Request, None] = OrderedDict()
        self._given_up_size = 0
        self._watches: dict[str, Watch] = {}
        self.find_watch = self._watches.get  # The reader calls it for each event.
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    # Adding

    def add(self, request: Request) -> None:
        self._requests[request.id] = request
        if self.drained is not None:
            self.remove(request, copy.copy(self.drained))

    def add_feed(self, job_id: str, feed: Feed, kind: type[Watch]) -> None:
        """`kind` is the class of the job's watch, if it has none yet."""
        if job_id in self._requests:
            taken = f"the runtime gave a job the id of a request: {job_id}"
            feed.settle(InternalError(taken, job_id=job_id))
        elif job_id in self._watches:
            self._watches[job_id].feeds.append(feed)
        else:
            self._watches[job_id] = kind(job_id, feed)
            if self.drained is not None:
                self.remove_job(job_id, copy.copy(self.drained))

    # Waiting and ending

    async def wait(self, request: Request) -> Any:
        """Return the reply, or raise the error. Cancelling the wait gives the request up."""
        try:
            if request.outcome is None:
                await request.change()
        except asyncio.CancelledError:
            self.give_up(request, Cancelled("the caller gave up"))
            raise
        if isinstance(request.outcome, ARCPError):
            raise request.outcome
        return request.outcome

    def give_up(self, request: Request, error: ARCPError) -> None:
        """End `request` without its reply. If that may still come, the request keeps its place."""
        if request.unanswered:
            request.settle(error)
            if request.size > _LARGE_REQUEST and request not in self._given_up:
                self._keep_given_up(request)
        else:
            self.remove(request, error)

    def _keep_given_up(self, request: Request) -> None:
        """Its data serves only to find a job after a reconnect, which is to be cancelled."""
        self._given_up[request] = None
        self._given_up_size += request.size
        while self._given_up_size > _GIVEN_UP_LIMIT:
            oldest, _ = self._given_up.popitem(last=False)
            self._given_up_size -= oldest.size
            oldest.size = 0
            for field, nothing in (("input", m.NULL), ("value", m.NULL), ("data", b"")):
                if hasattr(oldest.message, field):
                    oldest.revise(replace(oldest.message, **{field: nothing}))

    def _expect_no_reply(self, request: Request) -> None:
        request.unanswered = False
        if self._asking_again:
            self._asking_again.discard(request)
        if self._cancels and request in (cancels := self._cancels.get(request.job_id, {})):
            del cancels[request]
            if not cancels:
                del self._cancels[request.job_id]
        if self._given_up and request in self._given_up:
            del self._given_up[request]
            self._given_up_size -= request.size

    def remove(self, request: Request, outcome: m.Message | ARCPError) -> None:
        self._requests.pop(request.id, None)
        self._expect_no_reply(request)
        request.settle(outcome)

    def remove_feed(self, job_id: str, feed: Feed, outcome: m.JobEnd | ARCPError) -> None:
        watch = self._watches.get(job_id)
        if watch is None or feed not in watch.feeds:
            return
        if len(watch.feeds) == 1:
            self.remove_job(job_id, outcome)
        else:
            watch.feeds.remove(feed)
            if isinstance(outcome, ARCPError):
                outcome.job_id = job_id
            feed.settle(outcome)

    def remove_job(self, job_id: str, outcome: m.JobEnd | ARCPError) -> None:
        watch = self._watches.pop(job_id, None)
        if watch is None:
            return
        if isinstance(outcome, ARCPError):
            outcome.job_id = job_id
        for feed in watch.feeds:
            feed.settle(outcome)
        watch.removed()

    def drain(self, error: ARCPError) -> None:
        self.drained = self.drained or error
        for job_id in list(self._watches):
            self.remove_job(job_id, copy.copy(self.drained))
        for request in list(self._requests.values()):
            self.remove(request, copy.copy(self.drained))
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    # Sending, and sending again

    def mark_sent(self, request: Request, store_id: str | None, size: int = 0) -> None:
        if request.unanswered:
            self._expect_no_reply(request)
        self._requests[request.id] = request
        self._requests.move_to_end(request.id)
        request.unanswered, request.sent_to, request.size = True, store_id or "", size
        request.number = self.sent_count = self.sent_count + 1
        message = request.message
        if isinstance(message, m.Submit):
            if message.resent:
                self._asking_again.add(request)
        elif isinstance(message, m.Cancel):
            self._cancels.setdefault(request.job_id, {})[request] = None
        elif isinstance(message, m.Subscribe) and message.reattach:
            self._asking_again.add(request)
        if request.outcome is not None and size > _LARGE_REQUEST:
            self._keep_given_up(request)
        self.start_clock(request)

    def mark_unsent(self, request: Request) -> None:
        """The runtime refused the token and did nothing. The request waits for a new one."""
        self._expect_no_reply(request)
        request.sent_to = request.deadline = None

    def forget_link(self) -> None:
        """No reply will come to what was sent on earlier links."""
        for request in list(self._requests.values()):
            self._expect_no_reply(request)
            if request.outcome is not None:
                self.remove(request, request.outcome)

    def rename(self, request: Request, id: str) -> None:
        self._requests[id] = self._requests.pop(request.id)
        request.id = id

    # Deadlines

    def start_clock(self, request: Request) -> None:
        request.deadline = self._loop.time() + request.timeout
        self._expire_by(request.deadline)

    def stop_clocks(self) -> None:
        """The session reconnects. It will send each request again, or drain."""
        for request in self._requests.values():
            request.deadline = None

    def _expire_by(self, deadline: float) -> None:
        # One timer serves all requests. A timer each would cost more than the rest of a call.
        if self._timer is None or deadline < self._timer.when():
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._expire)

    def _expire(self) -> None:
        self._timer = None
        now = self._loop.time()
        soonest = now + _EXPIRY_PAUSE * len(self._requests)
        for request in self.waiting():
            if request.deadline is None:
                continue
            if request.deadline > now:
                self._expire_by(max(request.deadline, soonest))
            else:
                waited = f"the runtime did not reply within {request.timeout:g} s"
                self.give_up(request, RequestTimeout(waited))

    # Looking up

    def __len__(self) -> int:
        """How many requests and jobs are waited for."""
        return len(self.waiting()) + len(self._watches)

    @property
    def request_count(self) -> int:
        return len(self._requests)

    def open_entries(self) -> list[Request | Feed]:
        feeds = [feed for watch in self._watches.values() for feed in watch.feeds]
        return [*self.waiting(), *(feed for feed in feeds if feed.outcome is None)]

    def has_one_request_only(self) -> bool:
        return len(self._requests) == 1 and not self._watches

    def watches(self) -> list[Watch]:
        return list(self._watches.values())

    def waiting(self) -> list[Request]:
        """The requests that have not ended, sent or not."""
        return [request for request in self._requests.values() if request.outcome is None]

    def unanswered(self) -> Iterator[Request]:
        """The requests whose replies may come, given up or not, in the order of sending."""
        return (request for request in self._requests.values() if request.unanswered)

    @property
    def asks_again(self) -> bool:
        """Whether a submit or a subscription that was sent again still has no reply."""
        return bool(self._asking_again)

    def unanswered_cancels(self, job_id: str) -> list[Request]:
        return list(self._cancels.get(job_id, ()))

    def find_unanswered(self, id: str) -> Request | None:
        request = self._requests.get(id)
        return request if request is not None and request.unanswered else None

    def oldest_unanswered(
        self, kinds: tuple[type[m.Message], ...], job_id: str | None = None
    ) -> Request | None:
        """The first that is one of `kinds` and is not about another job than `job_id`."""
        for request in self.unanswered():
            fits_job = job_id is None or request.job_id in (job_id, None)
            if isinstance(request.message, kinds) and fits_job:
                return request
        return None
