"""The handle on a job."""

import asyncio
import copy
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

from msgspec import Raw

from arcp import pieces, typed
from arcp.client import inputs, listing, results, submission
from arcp.client.compat import cancels
from arcp.client.exchange import Exchange
from arcp.client.pending import Feed
from arcp.errors import ARCPError, InternalError, InvalidRequest, Unavailable
from arcp.events import Event
from arcp.ids import new_id
from arcp.piecewise import decoding
from arcp.values import Credential, JobInfo
from arcp.wire import bodies, features, teams
from arcp.wire import messages as m

T = TypeVar("T")

_SEND_AGAIN = 0.25


async def erase(exchange: Exchange, job_id: str) -> None:
    """It goes by the id, since nobody gets a handle on a job that is deleted or has expired."""
    exchange.require(features.TEAMS, "deleting a job")
    await exchange.call(teams.DeleteJob(), job_id)


class Job:
    """A job that this session submitted or subscribed to. `await job` is `await job.result()`."""

    def __init__(self, exchange: Exchange, feed: Feed, max_result_size: int) -> None:
        assert feed.opening is not None
        self.id: str = feed.opening.job_id
        self.agent: str = feed.opening.agent
        self.lease: dict[str, list[str]] = feed.opening.lease or {}
        self.trace_id: str | None = feed.opening.trace_id
        self._exchange = exchange
        self._feed = feed
        self._max_result_size = max_result_size

    def __repr__(self) -> str:
        return f"<Job {self.id} of {self.agent}>"

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()

    @property
    def credentials(self) -> list[Credential]:
        """The job's credentials, with rotations applied. Empty for an observer, and at the end."""
        return list(self._feed.credentials)

    @overload
    async def result(self, type: None = None) -> Any: ...
    @overload
    async def result(self, type: type[T]) -> T: ...
    async def result(self, type: Any = None) -> Any:
        """Wait for the job to end; raise its `ARCPError` unless it succeeded.

        Many tasks may wait, and cancelling a wait leaves the job running. A handle keeps its
        result: the job's `ttl` only limits who may ask for it later.
        """
        return await results.value(self._feed, self.id, type, self._max_result_size, self._decode)

    async def _wait_for_end(self) -> None:
        while self._feed.outcome is None:
            await self._feed.change()

    async def _read_result(self, type: Any) -> Any:
        return await results.value(self._feed, self.id, type, self._max_result_size, self._decode)

    async def _decode(self, data: bytes, kind: Any, what: str) -> Any:
        return await decoding.decode(data, kind, what)

    def events(self) -> AsyncIterator[Event]:
        """The job's events from the first, until it ends, however it ends.

        Raises `Unavailable` if the session ends first. A cancelled read loses no event.
        """
        return self._events()

    def _events(self) -> "Events":
        return Events(self._feed)

    def stream(self) -> AsyncGenerator[bytes, None]:
        """The result's bytes as they come, in constant memory. Raises if the job fails.

        An inline result comes as one piece: text as it is, any other value as JSON.
        """
        return results.stream(self._feed, self.id)

    async def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `stream()` to `path`, which is left as it was unless the job succeeds."""
        return await pieces.save(self.stream(), path)

    async def info(self) -> JobInfo:
        """The job's state now. Raises `JobExpired` once its `ttl` has passed since its finish."""
        return await listing.describe(self._exchange, self.id)

    @overload
    async def input(self, type: None = None) -> Any: ...
    @overload
    async def input(self, type: type[T]) -> T: ...
    async def input(self, type: Any = None) -> Any:
        """What the job was given, for its owner, its approvers and a policy's `inspect`.

        All but the owner get it with the secrets of the agent's input type masked.
        """
        data = await inputs.fetch(self._exchange, self.id)
        return await decoding.decode(data, Any if type is None else type, "the input")

    async def rerun(self, *, keep_steps: bool = False, idempotency_key: str | None = None) -> "Job":
        """Submit this job's request again, under today's policy. Only its owner may.

        With `keep_steps`, a durable job takes the values of equal steps that had succeeded.
        """
        feed = Feed(submitted=True, keeps_events=True, position=0)
        submit = m.Submit(self.agent, idempotency_key=idempotency_key)
        submit.rerun_of, submit.keep_steps = self.id, bool(keep_steps)
        request = submission.start_rerun(self._exchange, submit, feed)
        await self._exchange.table.wait(request)
        assert request.feed is not None
        return Job(self._exchange, request.feed, self._max_result_size)

    async def delete(self) -> None:
        """Erase an ended job, with its children, input, events, records and artifacts.

        Only its owner may. Its spending and its idempotency key stay.
        """
        await erase(self._exchange, self.id)

    async def cancel(self, reason: str = "cancelled by the caller") -> None:
        """End the job as cancelled. Raises `InvalidRequest` if it has ended in another way."""
        exchange, end = self._exchange, self._feed.outcome
        if isinstance(end, m.JobEnd) and not exchange.terms.positions:
            # Another runtime has forgotten the job by now, or would not reply.
            if isinstance(outcome := cancels.outcome(end, self.id), ARCPError):
                raise outcome
            return
        try:
            await exchange.for_cancelling(self.id).call(m.Cancel(reason, self.id), self.id)
        except InvalidRequest as error:
            if error.details.get("status") != "cancelled":
                raise

    async def answer(self, request_id: str, value: Any) -> None:
        """Answer an `events.InputRequired`. A value of the wrong type leaves the question open."""
        self._exchange.require(features.INPUT, "answers to questions")
        if not isinstance(request_id, str):
            raise InvalidRequest(f"answer takes a question's request_id, not {request_id!r:.80}")
        answer = m.Answer(request_id, Raw(typed.encode_whole(value, "the answer")))
        await self._exchange.call(answer, self.id)

    async def send(self, value: Any) -> None:
        """Put a message in the job's inbox, for `ctx.receive`. It arrives once, and in order.

        Raises `InvalidRequest` if the job waits for another type, has ended, or its inbox is full.
        """
        self._exchange.require(features.CONVERSATION, "messages to a job")
        # After a reconnect the request goes out again as it is, so the job can tell a repeat.
        message = m.Send(new_id("msg"), Raw(typed.encode_whole(value, "the message")))
        link, give_up_at = self._exchange.link, time.monotonic() + self._exchange.request_timeout
        while True:
            try:
                await self._exchange.call(message, self.id)
                return
            except InternalError as error:
                if not error.retryable or self._exchange.link is link:
                    raise
                # This refuses only the repeat. If its caller sent it anew, it might come twice.
                if time.monotonic() >= give_up_at:
                    raise Unavailable(f"the message may still arrive: {error.message}") from error
            await asyncio.sleep(_SEND_AGAIN)


class Events:
    # This is not a generator, which a cancelled read would finish for good.

    def __init__(self, feed: Feed) -> None:
        self.last_body = m.NULL  # This is the JSON of the event that it gave last.
        self._feed = feed
        self._batches = results.Batches(feed)
        self._batch: Iterator[m.JobEvent] = iter(())

    def __aiter__(self) -> "Events":
        return self

    async def __anext__(self) -> Event:
        while (message := next(self._batch, None)) is None:
            if batch := self._batches.take():
                self._batch = iter(batch)
            elif not await self._batches.wait():
                if isinstance(self._feed.outcome, ARCPError):
                    raise copy.copy(self._feed.outcome)
                raise StopAsyncIteration
        self.last_body = message.body
        return bodies.to_event(message)
