"""Child jobs. A parent submits them through a session of its own, as any client would."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

from msgspec import Raw

from arcp import typed
from arcp.client.channel import Options
from arcp.client.connect import open_session
from arcp.client.job import Events
from arcp.client.job import Job as Handle
from arcp.client.results import is_quick_to_read
from arcp.client.session import Session
from arcp.client.submission import SubmitOptions
from arcp.errors import ARCPError, DuplicateKey, InvalidRequest, PermissionDenied
from arcp.events import Event
from arcp.piecewise.heap import Crowd
from arcp.runtime.agents.awaiting import needs_await
from arcp.runtime.agents.patience import patiently
from arcp.runtime.calls import values
from arcp.runtime.calls.attempt import Attempt
from arcp.runtime.calls.calls import Calls
from arcp.runtime.calls.waits import Wait
from arcp.runtime.core import holdings, tracing
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.jobs import family, orphans
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules import funds
from arcp.runtime.rules.offers import Catalogue
from arcp.runtime.rules.recording import CHILD, EFFECT, JOIN
from arcp.store.rows import JobRow
from arcp.store.store import Store
from arcp.transport.link import Link
from arcp.units import parse_time
from arcp.values import TERMINAL, JobInfo
from arcp.wire import messages as m

T = TypeVar("T")

_HANDLE = 8 * 1024  # A live child takes about this much of its parent's memory.
_NO_HURRY = 365 * 86400.0  # The parent's own end bounds every wait.


class Child(Handle):
    """The job of `arcp.Context.delegate`. Its result comes once its unspent budget is back.

    `events` and `stream` may end a moment before that, so await the child before spending it.
    """

    def __init__(self, handle: Handle, settled: asyncio.Task[None], calls: Calls) -> None:
        super().__init__(handle._exchange, handle._feed, handle._max_result_size)
        self._settled = settled
        self._calls = calls
        self._job = calls.recorder.job  # This is the parent.
        self._followed = False
        self._on_failure: Callable[[], None] | None = None
        self._sending = asyncio.Lock()  # A small message must not overtake a large one.

    @overload
    async def result(self, type: None = None) -> Any: ...
    @overload
    async def result(self, type: type[T]) -> T: ...
    @needs_await
    async def result(self, type: Any = None) -> Any:
        """As `arcp.Job.result`, once the parent has the unspent budget back."""
        await self._wait_for_end()
        return await self._read_result(type)

    async def _wait_for_end(self) -> None:
        calls, parent = self._calls, self._job
        if not parent.row.ended:
            await calls.makers.take_turn()
            parent.require_live()
            wait = Wait(*calls.makers.make(JOIN, self.id))
            self._follow()
            await calls.waits.until_done(wait, self._settled, self._ended_at())
        if not self._settled.done():
            await asyncio.wait([self._settled])
        self._note_end()

    def _note_end(self) -> None:
        """The parent has seen the end, so an equal child that follows a failure is its retry."""
        outcome = self._feed.outcome
        if outcome is not None and self._on_failure is not None:
            note, self._on_failure = self._on_failure, None
            if getattr(outcome, "final_status", None) != "success":
                note()

    async def _read_result(self, type: Any) -> Any:
        if self._job.row.ended or is_quick_to_read(self._feed):
            return await super()._read_result(type)
        with self._calls.makers.scope().holding():
            return await super()._read_result(type)

    def _events(self) -> Events:
        return _ChildEvents(self)

    async def stream(self) -> AsyncGenerator[bytes, None]:
        """As `arcp.Job.stream`."""
        self._follow()
        try:
            async with aclosing(super().stream()) as pieces:
                async for piece in pieces:
                    await self._calls.activity.hold_place()
                    yield piece
        except ARCPError:
            await self._rejoin()
            raise
        await self._rejoin()

    @needs_await
    async def info(self) -> JobInfo:
        """As `arcp.Job.info`."""
        self._follow()
        try:
            info = await super().info()
        finally:
            await self._calls.activity.hold_place()
        if info.status in TERMINAL:
            await self._rejoin()
        return info

    def _follow(self) -> None:
        """A parent under a cap that looks at its child is taken to wait for it, until its end.

        That outlasts a timeout, since the child may hold the place that it would take to cancel it.
        """
        activity = self._calls.activity
        if activity.is_capped and not self._followed and not self._settled.done():
            self._followed = True
            activity.awaits_child(self._settled)
            self._settled.add_done_callback(activity.stops_awaiting)

    async def _rejoin(self) -> None:
        if self._followed:
            await asyncio.wait([self._settled])
        self._note_end()
        await self._calls.activity.hold_place()

    async def _decode(self, data: bytes, kind: Any, what: str) -> Any:
        calls, parent = self._calls, self._job
        if parent.over or not calls.recorder.enabled:
            return await values.decode(parent, data, kind, what)
        return await values.decode_recorded(parent, calls.makers.scope(), data, kind, what)

    def _ended_at(self) -> float:
        stamp = getattr(self._feed.outcome, "completed_at", None)
        return parse_time(stamp, "completed_at").timestamp() if stamp else 0.0

    async def cancel(self, reason: str = "cancelled by its parent") -> None:
        """As `arcp.Job.cancel`, and wait until the parent has the unspent budget back."""
        if self._job.over:
            await self._job.slow_down()
        if self._calls.recorder.durable:
            self._job.require_live()
        with self._calls.makers.scope().holding():
            try:
                await patiently(partial(super().cancel, reason))
            except InvalidRequest as error:
                if error.details.get("status") in TERMINAL:
                    await self._rejoin()
                raise
            await asyncio.wait([self._settled])
            self._note_end()
            await self._calls.activity.hold_place()

    @needs_await
    async def send(self, value: Any) -> None:
        """As `arcp.Job.send`. A replay of the parent does not send it again."""
        calls, parent = self._calls, self._job
        async with self._sending:
            data = await values.encode_in_order(parent, calls.makers.scope, value, "the message")
            if calls.recorder.enabled:
                value = await values.canonical(parent, calls.makers.scope, value)
        parent.require_live()
        _require_no_credential(parent, data)
        scope, call = calls.makers.make(EFFECT, f"a message to {self.id}", hint=value)

        async def deliver() -> bytes:
            await patiently(partial(self._exchange.call, m.Send(call.id, Raw(data)), self.id))
            return b""

        await calls.effects.perform(scope, call, deliver)

    @needs_await
    async def save(self, path: str | os.PathLike[str]) -> Path:
        """As `arcp.Job.save`, and wait until the parent has the unspent budget back."""
        saved = await super().save(path)
        await asyncio.wait([self._settled])
        return saved


class _ChildEvents(Events):
    def __init__(self, child: Child) -> None:
        super().__init__(child._feed)
        self._child = child

    async def __anext__(self) -> Event:
        self._child._follow()
        await self._child._calls.activity.hold_place()  # After the read, a cancel would lose it.
        try:
            return await super().__anext__()
        except StopAsyncIteration:
            await self._child._rejoin()
            raise


class Children:
    """The children of one attempt. Its session opens with the first, and closes when it stops."""

    def __init__(
        self,
        attempt: Attempt,
        dial: Callable[[JobRow], Link],
        *,
        catalogue: Catalogue,
        store: Store,
        tasks: Tasks,
    ) -> None:
        self._parent = attempt.job
        self._calls = attempt.calls
        self._dial_as_parent = dial
        self._catalogue = catalogue
        self._store = store
        self._tasks = tasks
        self._session: Session | None = None
        self._opening = asyncio.Lock()
        self._watchers: set[asyncio.Task[None]] = set()
        self._parent.on_stop(self._close)

    async def start(
        self, agent: str, input: Any, key: Any, **options: Unpack[SubmitOptions]
    ) -> Child:
        parent, calls = self._parent, self._calls
        name, arguments = typed.encode(agent, "the input"), input
        data = await values.encode_in_order(parent, calls.makers.scope, input, "the input")
        if calls.recorder.enabled and key is None:
            arguments = await values.canonical(parent, calls.makers.scope, input)
        scope, call = calls.makers.make(CHILD, agent, arguments, key=key)
        calls.makers.name_as_released(scope, call, [agent, input])
        # A replay asks under the same key, and so finds the child that it has paid for.
        options["idempotency_key"] = f"{parent.id}/{call.legacy or call.id}"
        schema = self._catalogue.input_schema(agent)
        family.mask_input(parent, options["idempotency_key"], input, data, schema)
        input = Raw(data)
        options["trace_id"] = tracing.traceparent(parent.row)
        options["lease"], options["budget"] = funds.passed_on(
            parent.row.spec, options.get("lease"), options.get("budget")
        )
        begun: list[Child] = []

        async def begin() -> bytes:
            begun.append(await self._check_and_submit(agent, input, name + data, options))
            return b""

        await calls.effects.perform(scope, call, begin)
        if begun:
            child = begun[0]
        else:
            with scope.holding():
                child = await self._submit(agent, input, options)
                if await self._has_ended(child.id):  # The replay may want its result.
                    await asyncio.wait([child._settled])
        if calls.recorder.durable:
            child._on_failure = partial(scope.failed, call)
        return child

    async def _has_ended(self, child_id: str) -> bool:
        row = self._parent.row
        settled = self._parent.children.get(child_id, False)
        if not settled or row.spec.ordered:
            return settled
        # A clean stop of release 0.1.0 marked a child as settled while it lived.
        child = await patiently(lambda: self._store.jobs.get(child_id))
        if isinstance(child, JobRow) and not child.ended:
            self._parent.note_child(child_id, settled=False)
            return False
        return True

    async def _check_and_submit(
        self, agent: str, input: Any, request: bytes, options: SubmitOptions
    ) -> Child:
        parent, key = self._parent, options["idempotency_key"] or ""
        known = parent.row.state.attempt > 1 and bool(
            await patiently(lambda: self._store.by_keys(parent.row.principal, [key]))
        )
        names = self._names(agent)
        with Operation(parent, "agent.delegate", *names, prepaid=known) as operation:
            _require_no_credential(parent, request)
            child = await self._submit(agent, input, options)
            operation.result = {"job_id": child.id}
        return child

    async def _submit(self, agent: str, input: Any, options: SubmitOptions) -> Child:
        started: asyncio.Future[Handle | Exception] = self._tasks.loop.create_future()
        task = self._tasks.spawn(self._see_through(started, agent, input, options))
        self._watchers.add(task)
        self._parent.keep(_HANDLE)
        task.add_done_callback(self._watched)
        either: list[asyncio.Future[Any]] = [started, task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        self._parent.require_live()
        if isinstance(handle := started.result(), Exception):
            await asyncio.wait([task])
            raise handle
        return Child(handle, task, self._calls)

    def _watched(self, task: asyncio.Task[None]) -> None:
        self._watchers.discard(task)
        self._parent.keep(-_HANDLE)

    def _names(self, agent: str) -> list[str]:
        """A pattern may name the agent, or one version of it."""
        try:
            offer = self._catalogue.resolve(agent)
        except ARCPError:
            return [agent, agent.partition("@")[0]]
        return [agent, offer.name, offer.id]

    async def _see_through(
        self,
        started: "asyncio.Future[Handle | Exception]",
        agent: str,
        input: Any,
        options: SubmitOptions,
    ) -> None:
        """See one child from its submit to its settlement."""
        parent = self._parent
        with ExitStack() as stack:
            try:
                session = await patiently(self._open)
                self._calls.activity.child_began()
                stack.callback(self._calls.activity.child_ended)
                handle = await patiently(partial(session.submit, agent, input, **options))
                # Callers share the principal's keys, and must not choose a child's result.
                if handle.id not in parent.children:
                    raise DuplicateKey(f"the child's idempotency key is taken by job {handle.id}")
            except Exception as error:
                started.set_result(error)
                return
            started.set_result(handle)
            while handle._feed.outcome is None:
                await handle._feed.change()
            if parent.row.state.budget:
                await self._settle(handle.id)
            else:
                family.settle(parent, handle.id, None)

    async def _settle(self, child_id: str) -> None:
        child = await patiently(lambda: self._store.jobs.get(child_id))
        if isinstance(child, JobRow) and child.ended:
            family.settle(self._parent, child_id, child.state.budget)

    async def _open(self) -> Session:
        async with self._opening:
            if self._session is None:
                options = Options(dial=self._dial, reconnect=0, request_timeout=_NO_HURRY)
                self._session = await open_session(options)
        return self._session

    async def _dial(self) -> Link:
        return self._dial_as_parent(self._parent.row)

    def _close(self) -> None:
        watchers = list(self._watchers)
        for task in watchers[: orphans.IN_A_TURN]:
            task.cancel()
        if self._session is not None or len(watchers) > orphans.IN_A_TURN:
            closing = self._tasks.spawn(self._close_after(watchers[orphans.IN_A_TURN :]))
            if len(watchers) * _HANDLE > holdings.CROWD // 4:
                crowd = Crowd()  # The handles outlive the parent's charge for them.
                closing.add_done_callback(lambda _: crowd.leave())

    async def _close_after(self, watchers: list[asyncio.Task[None]]) -> None:
        for count in range(len(watchers)):
            if count % orphans.IN_A_TURN == 0:
                await asyncio.sleep(0)
            watchers.pop().cancel()  # Kept to the end, they would all be freed in one turn.
        if self._session is not None:
            await self._session.close()


def _require_no_credential(parent: Job, data: bytes) -> None:
    if parent.redact(data) != data:  # §9.8.2 forbids it.
        raise PermissionDenied("a job's credential cannot be passed on; a child gets its own")
