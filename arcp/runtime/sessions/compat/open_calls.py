"""The calls that a client has open, where one call's error could fail or answer another."""

import asyncio
import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from arcp import traces
from arcp.errors import DuplicateKey, Unavailable
from arcp.ids import new_id
from arcp.runtime.core.timestamps import Timestamps
from arcp.runtime.sessions.compat import credentials
from arcp.runtime.sessions.compat.probe import Probe
from arcp.wire import ends, failures
from arcp.wire import messages as m
from arcp.wire.codec import RuntimeCodec

logger = logging.getLogger("arcp.runtime")

_SUBMIT, _SUBSCRIBE, _LIST = "job.submit", "job.subscribe", "session.list_jobs"
_MOST_HELD = 1024 * 1024
_NO_AGENT = "refused"
_WAITING_REFUSAL = m.Frame("")  # It counts as a request, so that only so many can wait.


class Outlet(Protocol):
    """What this needs of the peer. None of these comes back here."""

    codec: RuntimeCodec

    def post(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> None: ...

    def write(self, more: Sequence[bytes] = ()) -> None: ...

    def request_begun(self, request: m.Frame) -> None: ...

    def request_ended(self, request: m.Frame) -> None: ...


@dataclass(slots=True)
class _Call:
    type: str
    job_id: str | None
    trace_id: str | None
    refusal: m.Failure | None = None


class OpenCalls:
    """One link's unanswered requests and handles, for a client that does not take nacks.

    All frames pass through here, in the order in which the client gets them.
    """

    def __init__(
        self, peer: Outlet, loop: asyncio.AbstractEventLoop, timestamps: Timestamps, *, pings: bool
    ) -> None:
        """`pings` says that `heartbeat` was agreed, without which §6.2 allows none."""
        self._peer = peer
        self._profile = peer.codec.profile
        self._loop = loop
        self._timestamps = timestamps
        self._pings = pings
        self._probe = Probe(self._ping if pings else None, loop)
        self._submits: OrderedDict[str | None, _Call] = OrderedDict()
        self._queries: dict[str | None, _Call] = {}
        self._handles: set[str] = set()  # It waits for the ends of these jobs.
        self._has_submitted = False
        self._only_watches = False
        self._held: deque[bytes] = deque()  # The first is an error that could answer a submit.
        self._held_size = 0
        self._holds = 0
        self._warned = False

    def _ping(self, nonce: str) -> None:
        self._peer.post(m.Ping(nonce, self._now()))

    def _now(self) -> str:
        return self._timestamps.now().decode()

    # From the client

    def heard(self, frame: m.Frame) -> bool:
        """False for a submit that has failed in the client. Its answer would go to the next."""
        message = frame.message
        if frame.type == _SUBMIT:
            self._has_submitted, self._only_watches = True, False
            if self._probe.has_failed_submit():
                return False
            self._submits.setdefault(frame.id, _Call(_SUBMIT, None, traces.echo(frame.trace_id)))
            if self._held:  # A repeat's handle must not get the frames that were sent before it.
                self._peer.write(self._release())
        elif frame.type in (_SUBSCRIBE, _LIST):
            named = message.job_id if isinstance(message, m.Subscribe) else None
            self._queries[frame.id] = _Call(frame.type, named or frame.job_id, None)
        elif isinstance(message, m.Pong):
            self._probe.heard(message)
        return True

    def unsubscribed(self, job_id: str) -> None:
        self._handles.discard(job_id)

    # Replies

    def send(self, message: m.Message, job_id: str | None, trace_id: str | None) -> None:
        if isinstance(message, m.Failure):
            self._refuse(message, job_id)
            return
        if isinstance(message, m.Accepted):
            if (call := self._submits.get(message.request_id)) is None or call.refusal:
                return  # That submit has failed, so this would answer another.
            del self._submits[message.request_id]
            if self._profile.errors_answer_submits:  # Another submit may have the job's trace.
                trace_id = call.trace_id
            if message.credentials and self._profile.strict_credentials:
                message.credentials = credentials.readable(message.credentials)
            self._give_handle(message.job_id)
        elif isinstance(message, m.Subscribed | m.Jobs):
            self._queries.pop(message.request_id, None)
            if isinstance(message, m.Subscribed) and self._profile.subscriptions_are_handles:
                self._give_handle(message.job_id)
        self._peer.post(message, job_id, trace_id)
        self._refuse_in_turn()

    def _give_handle(self, job_id: str) -> None:
        """The client keeps one handle for a job, so an older one would wait for ever."""
        if job_id in self._handles:
            problem = (
                f"a later call of this client has taken over job {job_id}, which goes on; "
                "wait on the handle of that call"
            )
            self._end(job_id, failures.to_failure(DuplicateKey(problem)))
        self._handles.add(job_id)

    def once_listening(self, then: Callable[[], None]) -> None:
        """Call `then` once the client takes the frames of the subscription just answered."""
        if self._pings:
            self._probe.settle(then)
        else:
            self._loop.call_later(self._profile.history_delay, then)

    def _end(self, job_id: str | None, failure: m.Failure, trace_id: str | None = None) -> None:
        """This end has no number, since no resume may repeat it."""
        end = m.JobEnd(
            final_status="error",
            code=failure.code,
            message=failure.message,
            retryable=failure.retryable,
            details=failure.details,
            completed_at=self._now(),
            request_id=failure.request_id,
        )
        self._peer.post(end, job_id, trace_id)

    def _end_unasked(self, job_id: str, failure: m.Failure) -> None:
        if self._profile.errors_answer_submits and job_id not in self._handles:
            failure.details = (failure.details or {}) | {"job_id": job_id}
            self._end(None, failure)
        else:
            self._handles.discard(job_id)
            self._end(job_id, failure)

    # Refusals

    def _refuse(self, failure: m.Failure, job_id: str | None) -> None:
        id = failure.request_id
        if job_id is not None:
            self._end_unasked(job_id, failure)
        elif id in self._submits and self._profile.errors_answer_submits:
            if self._submits[id].refusal is None:
                self._submits[id].refusal = failure
                self._peer.request_begun(_WAITING_REFUSAL)
            self._refuse_in_turn()
        elif id not in self._submits and id not in self._queries:
            # No call waits for the reply to a cancel, so a refusal could only do harm.
            logger.info("session %s is not told: %s", self._peer.codec.session_id, failure.message)
        elif self._open > 1 and not self._needs_nack(failure):
            self._refuse_now(failure)
        else:
            self._probe.settle(partial(self._refuse_now, failure))

    @property
    def _open(self) -> int:
        return len(self._submits) + len(self._queries) + len(self._handles)

    def _needs_nack(self, failure: m.Failure) -> bool:
        """An empty page is true of a filter that makes no sense, but not of a store that fails."""
        call = self._queries.get(failure.request_id)
        return call is not None and call.type == _LIST and bool(failure.retryable)

    def _refuse_in_turn(self) -> None:
        while self._submits:
            id, call = next(iter(self._submits.items()))
            if call.refusal is None:
                return
            del self._submits[id]
            self._end(new_id("job"), call.refusal, call.trace_id)
            self._peer.request_ended(_WAITING_REFUSAL)

    def _refuse_now(self, failure: m.Failure) -> None:
        """Only a call that is alone gets a nack. Others get a reply that spares the rest."""
        id, needs_nack = failure.request_id, self._needs_nack(failure)
        call = self._submits.pop(id, None) or self._queries.pop(id, None)
        if call is None:  # Another's nack has failed it meanwhile.
            return
        if needs_nack or not self._open:
            if nonce := self._probe.guard(fails_all=True):
                self._ping(nonce)
            self._peer.post(failure)
            self._forget()
        elif call.type == _LIST:
            level = logging.INFO if self._warned else logging.WARNING
            self._warned = True  # Or one caller could fill the log.
            logger.log(level, "a refused listing gets an empty page: %s", failure.message)
            self._peer.post(m.Jobs([], None, id))
        elif call.type == _SUBMIT:
            job_id = new_id("job")
            self._peer.post(m.Accepted(job_id, _NO_AGENT, {}, self._now(), request_id=id), job_id)
            self._end(job_id, failure)
        else:
            self._refuse_subscription(call.job_id or _NO_AGENT, failure)

    def _refuse_subscription(self, job_id: str, failure: m.Failure) -> None:
        failure.details = (failure.details or {}) | {"job_id": job_id}
        if self._profile.subscriptions_are_handles:
            job_id = new_id("job")  # It may have a handle on that job, which must go on.
        reply = m.Subscribed(job_id, "error", _NO_AGENT, {}, subscribed_from=0, replayed=False)
        reply.request_id = failure.request_id
        self._peer.post(reply, job_id)
        # With the job's id, this end must neither answer a submit nor fail that job's handle.
        misleads = self._profile.errors_answer_submits or job_id in self._handles
        self.once_listening(partial(self._end, None if misleads else job_id, failure))

    def _forget(self) -> None:
        """A nack has failed all its calls. It may still know its handles' jobs by their ids."""
        while self._submits:
            if self._submits.popitem()[1].refusal is not None:
                self._peer.request_ended(_WAITING_REFUSAL)
        self._queries.clear()

    # Jobs' frames

    def pass_on(self, frames: Sequence[bytes]) -> list[bytes]:
        """Those that may go now. The others follow once it is known what a submit would cross."""
        waiting = bool(self._held)
        self._held += frames
        self._held_size += sum(map(len, frames))
        if not waiting:
            return self._release()
        return self._release_at_once() if self._held_size > _MOST_HELD else []

    def _release(self) -> list[bytes]:
        ready = []
        while self._held:
            job_id, failed = ends.read(self._held[0])
            if not (failed and self._profile.errors_answer_submits) or job_id in self._handles:
                self._handles.discard(job_id)
                ready.append(self._take())
            elif self._submits or self._only_watches:
                ready += self._take_stray(busy=bool(self._submits))
            else:
                self._holds += 1
                # The probe has to follow the frames that are ready.
                self._loop.call_soon(self._probe.settle, partial(self._settled, self._holds))
                break
        return ready

    def _take(self) -> bytes:
        frame = self._held.popleft()
        self._held_size -= len(frame)
        return frame

    def _take_stray(self, *, busy: bool) -> list[bytes]:
        """The error of a job that it has no handle on, which would fail its oldest submit."""
        error = self._take()
        if busy:
            return [ends.with_job_in_details(error)]
        if nonce := self._probe.guard(fails_all=False):
            return [self._peer.codec.encode(m.Ping(nonce, self._now())), error]
        return [error]

    def _settled(self, hold: int) -> None:
        if hold == self._holds and self._held:
            self._only_watches = not self._has_submitted
            self._peer.write(self._take_stray(busy=False) + self._release())

    def _release_at_once(self) -> list[bytes]:
        ready: list[bytes] = []
        self._only_watches = not self._has_submitted
        while self._held:
            ready += self._take_stray(busy=self._has_submitted) + self._release()
        return ready

    # Ending

    def closing(self, reason: str | None) -> None:
        """The runtime is about to close the link. Without a `reason`, it sends its own error."""
        self._probe.stop()
        self._peer.write(self._release_at_once())
        if reason is not None and not self._profile.notices_close:
            self._peer.post(failures.to_failure(Unavailable(f"the session has ended: {reason}")))
            self._peer.write()
        self._forget()

    def stop(self) -> None:
        self._probe.stop()
        self._forget()
