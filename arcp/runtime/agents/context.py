"""What an agent can do."""

import asyncio
import inspect
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, overload

from arcp import lease as leases
from arcp import pieces, threads, typed
from arcp.errors import InternalError, InvalidRequest
from arcp.runtime.agents.artifacts import JobArtifacts
from arcp.runtime.agents.delegation import Child, Children
from arcp.runtime.agents.facilities import Facilities
from arcp.runtime.agents.files import Files
from arcp.runtime.agents.operations import Operation
from arcp.runtime.agents.output import MAX_RECORD, Output, Piece
from arcp.runtime.agents.signatures import return_type
from arcp.runtime.core import tracing
from arcp.runtime.jobs import rotation
from arcp.runtime.jobs.attempt import Attempt
from arcp.runtime.jobs.job import REMAINING
from arcp.units import Duration, seconds
from arcp.values import ArtifactRef, Credential
from arcp.wire import records

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
Number = int | float | Decimal

_YIELD_EVERY = 0.0005  # An agent that only emits lets others run after this many seconds.
_LEVELS = {"warning": "warn", "fatal": "critical", "exception": "error"}


class Context:
    """The second argument of an agent. Once its job has ended, it can do nothing more."""

    _yield_at = 0.0
    _logged = 0

    def __init__(self, attempt: Attempt, output: Output, facilities: Facilities) -> None:
        self._attempt = attempt
        self._job = attempt.job
        self._output = output
        self._facilities = facilities
        self._basics = facilities.basics

    @property
    def job_id(self) -> str:
        """The job's id, which is the same in every attempt."""
        return self._job.id

    @property
    def principal(self) -> str:
        """The name of whoever submitted the job."""
        return self._job.row.principal

    @property
    def lease(self) -> dict[str, list[str]]:
        """A copy of the patterns that the job was granted, by namespace."""
        return {name: list(patterns) for name, patterns in (self._job.row.spec.lease or {}).items()}

    @property
    def budget(self) -> dict[str, Decimal]:
        """What remains, by currency. Empty for a job with no budget."""
        return dict(self._job.row.state.budget or {})

    @property
    def attempt(self) -> int:
        """1, and higher where `retries` has run the job again."""
        return self._job.row.state.attempt

    @property
    def credentials(self) -> list[Credential]:
        """The keys that were issued for this job, with rotations applied. Empty at its end."""
        return list(rotation.held_by(self._job).values())

    @property
    def trace_id(self) -> str:
        """The 32 hex digits of the job's trace, which its children share."""
        return self._job.row.spec.trace_id

    @property
    def traceparent(self) -> str:
        """The W3C header that continues the job's trace in a service that it calls."""
        return tracing.traceparent(self._job.row)

    # Events

    async def log(self, message: str, level: str = "info") -> None:
        """Emit an `arcp.events.Log`. An event of over about 1 MiB raises `InvalidRequest`."""
        if level != "info":
            level = _LEVELS.get(str(level).lower(), str(level).lower())
        if self._emit(records.EVENT, b"log", {"level": level, "message": str(message)}):
            await self._pause()

    async def thought(self, text: str) -> None:
        """Emit an `arcp.events.Thought`."""
        if self._emit(records.EVENT, b"thought", {"text": str(text)}):
            await self._pause()

    async def status(self, phase: str, message: str | None = None) -> None:
        """Emit an `arcp.events.Status`. It does not change the job's own status."""
        body = _present(phase=str(phase), message=_text(message))
        if self._emit(records.EVENT, b"status", body):
            await self._pause()

    async def progress(
        self,
        current: Number,
        total: Number | None = None,
        *,
        units: str | None = None,
        message: str | None = None,
    ) -> None:
        """Emit an `arcp.events.Progress`. A negative number raises `InvalidRequest`."""
        done = _number(current, "progress")
        whole = None if total is None else _number(total, "a total")
        if done < 0 or (whole or 0) < 0:
            raise InvalidRequest(f"progress cannot be negative: {current} of {total}")
        body = _present(current=done, total=whole, units=_text(units), message=_text(message))
        if self._emit(records.PROGRESS, b"progress", body):
            await self._pause()

    async def metric(
        self,
        name: str,
        value: Number,
        unit: str | None = None,
        *,
        dimensions: Mapping[str, Any] | None = None,
    ) -> None:
        """Emit an `arcp.events.Metric`. One named `cost.*` is charged to the budget of `unit`."""
        job, name, unit = self._job, str(name), _text(unit)
        is_cost = name.startswith("cost.") and name != REMAINING
        cost = leases.cost(value) if is_cost else None
        body = _present(name=name, value=_number(value, "a metric"), unit=unit)
        if dimensions:
            body["dimensions"] = dict(dimensions)
        pause = self._emit(records.EVENT, b"metric", body)
        charged = cost is not None and unit is not None and job.charge(unit, cost)
        if charged and job.row.spec.retries:  # Money spent must stay spent in a later attempt.
            await self._basics.journal.committed()
        elif pause:
            await self._pause()

    async def spend(self, amount: Number | str, currency: str = "USD") -> None:
        """Report a cost. It is charged in full; only later operations fail if it was too much."""
        await self.metric("cost.spent", leases.cost(amount), leases.currency(currency))

    def _emit(self, tag: int, kind: bytes, fields: dict[str, Any]) -> bool:
        """Returns whether the agent should pause."""
        job = self._job
        body = typed.encode(fields, "the event")
        if len(body) > MAX_RECORD:
            raise InvalidRequest(
                f"an event takes at most {MAX_RECORD} bytes, not {len(body)}; use an artifact"
            )
        job.emit(tag, kind, body)
        self._logged += len(body)
        return monotonic() > self._yield_at or job.over

    async def _pause(self) -> None:
        job = self._job
        await job.keep_pace()
        self._yield_at = monotonic() + _YIELD_EVERY
        # A cancelled agent may still log while it cleans up; the events go nowhere.
        if job.over and asyncio.current_task() is not self._attempt.task:
            job.require_live()
        if self._logged > (limit := self._basics.settings.limits.stored_bytes):
            raise InternalError(f"the job's events exceed the stored_bytes limit of {limit}")

    # The result

    async def write(
        self, data: Piece, *, content_type: str | None = None, more: bool = True
    ) -> None:
        """Add to a streamed result; the agent then returns `None`. `more=False` closes it.

        The first piece decides between text and bytes, and gives the `content_type`.
        """
        await self._live()
        await self._output.write(data, content_type, more)

    async def _live(self) -> None:
        if self._job.over:
            await asyncio.sleep(0)  # An agent that catches the error in a loop must not spin.
            self._job.require_live()

    # Waiting

    @overload
    async def ask(self, prompt: str, *, timeout: Duration | None = None) -> str: ...
    @overload
    async def ask(self, prompt: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def ask(self, prompt: str, type: Any, *, timeout: Duration | None = None) -> Any: ...
    async def ask(self, prompt: str, type: Any = str, *, timeout: Duration | None = None) -> Any:
        """Park the job in `input_required` until a caller answers with a `type`.

        Raises `Timeout` after `timeout`, by default the runtime's `input_timeout`. That is its own
        clock: the job's `ttl` starts only at its finish, while its run limits keep counting.
        """
        await self._live()
        memos, prompt = self._attempt.memos, str(prompt)
        default = self._basics.settings.input_timeout
        limit = default if timeout is None else seconds(timeout, "timeout")
        id = memos.name_for("ask", typed.encode(prompt, "the prompt"))
        if (recorded := memos.answer_to(id)) is not None:
            return typed.decode(recorded, type, "the recorded answer")
        body = _present(
            phase=records.INPUT_REQUIRED, message=prompt, request_id=id, schema=typed.schema(type)
        )
        self._emit(records.EVENT, b"status", body)
        return await self._attempt.questions.wait(id, type, limit)

    @overload
    async def step(self, name: str, fn: Callable[..., Awaitable[T]], *args: Any) -> T: ...
    @overload
    async def step(self, name: str, fn: Callable[..., T], *args: Any) -> T: ...
    async def step(self, name: str, fn: Callable[..., Any], *args: Any) -> Any:
        """Call `fn(*args)` and record its value, so that a retried job skips it. At least once.

        The value comes back from JSON in every attempt, as `fn`'s declared return type if it has
        one. A plain function runs in a thread.
        """
        await self._live()
        job, memos, what = self._job, self._attempt.memos, f"the value of step {name!r}"
        id = memos.name_for("step", typed.encode(str(name), "the step's name"))
        data = memos.take_step(id)
        if data is None:
            direct = inspect.iscoroutinefunction(fn)
            value = fn(*args) if direct else await threads.run(fn, *args)
            data = typed.encode(await value if inspect.isawaitable(value) else value, what)
            await self._live()
            if job.row.spec.retries:
                memos.record_step(id, job.redact(data))
                await self._basics.journal.committed()
        return typed.decode(data, return_type(fn), what)

    # Authority

    def authorize(self, namespace: str, target: str) -> None:
        """Raise `PermissionDenied`, `LeaseExpired` or `BudgetExhausted` unless allowed now."""
        with Operation(self._job, namespace, os.fspath(target)):
            pass

    @cached_property
    def fs(self) -> Files:
        """Files, under `fs.read` and `fs.write`."""
        return Files(self._job)

    @cached_property
    def http(self) -> "httpx.AsyncClient":
        """An httpx client whose every request and redirect needs `net.fetch`."""
        from arcp.runtime.agents import network

        return network.client(self._job, self._basics.tasks)

    async def call_tool(self, name: str, args: Mapping[str, Any] | None = None) -> Any:
        """Call one of the runtime's tools, under `tool.call`."""
        await self._live()
        return await self._facilities.tools.call(self._job, name, dict(args or {}), self)

    async def rotate_credential(self, id: str) -> Credential:
        """Replace a credential's value. The old one is revoked, and the submitter is told."""
        await self._live()
        return await rotation.rotate(self._job, id, self._facilities.vault, self._basics.journal)

    async def delegate(
        self,
        agent: str,
        input: Any = None,
        *,
        lease: leases.LeaseLike | None = None,
        budget: leases.BudgetLike | None = None,
        expires_in: Duration | None = None,
        max_runtime: Duration | None = None,
    ) -> Child:
        """Start a child job, under `agent.delegate`, with part of this job's lease and budget.

        `await child` is its result. What it does not spend comes back. It ends with this job.
        """
        await self._live()
        return await self._children.start(
            agent, input, lease=lease, budget=budget, expires_in=expires_in, max_runtime=max_runtime
        )

    @cached_property
    def _children(self) -> Children:
        facilities = self._facilities
        return Children(
            self._attempt,
            facilities.dial_as_parent,
            catalogue=facilities.catalogue,
            slots=facilities.slots,
            store=self._basics.store,
            tasks=self._basics.tasks,
        )

    # Artifacts

    async def put_artifact(
        self, data: pieces.Source, *, content_type: str | None = None, ttl: Duration | None = None
    ) -> ArtifactRef:
        """Store bytes, text, a `Path`'s content or an async iterable, for as long as the job is.

        With `ttl` it lasts that long from the job's finish instead.
        A `Path` is the agent's own choice, and is not checked against the lease.
        """
        await self._live()
        lifetime = None if ttl is None else seconds(ttl, "ttl")
        content_type = str(content_type or pieces.guess_content_type(data))[:256]
        ref = await self._artifacts.put(data, content_type, lifetime)
        body = {"uri": ref.uri, "content_type": content_type, "byte_size": ref.size}
        self._emit(records.EVENT, b"artifact_ref", body | {"sha256": ref.sha256})
        return ref

    async def fetch_artifact(self, ref: object) -> bytes:
        """The bytes of an artifact of this job's principal, checked against their hash.

        `ref` is an `arcp.ArtifactRef` or its URI. Any other artifact raises `ArtifactNotFound`.
        """
        async with aclosing(await self._artifact(ref)) as blocks:
            return b"".join([block async for block in blocks])

    async def save_artifact(self, ref: object, path: str | os.PathLike[str]) -> Path:
        """Stream an artifact to `path`, which is not checked against the lease."""
        return await pieces.save(await self._artifact(ref), path)

    async def _artifact(self, ref: object) -> AsyncGenerator[bytes, None]:
        await self._live()
        return await self._artifacts.open(ref)

    @cached_property
    def _artifacts(self) -> JobArtifacts:
        return JobArtifacts(self._job, self._facilities.artifacts, self._basics.journal)


def _present(**fields: Any) -> dict[str, Any]:
    """Some peers refuse a null."""
    return {name: value for name, value in fields.items() if value is not None}


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _number(value: object, what: str) -> int | float:
    if type(value) is int:
        return value
    if not isinstance(value, str | bool):
        with suppress(TypeError, ValueError):
            return float(value)  # type: ignore[arg-type]
    raise InvalidRequest(f"{what} must be a number, not {value!r}")
