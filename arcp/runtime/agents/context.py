"""What an agent can do."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing, suppress
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload
from weakref import ref as weak

from arcp import file_names, pieces, raised, typed
from arcp import lease as leases
from arcp.errors import InternalError, InvalidRequest
from arcp.runtime.agents import files, signatures, steps
from arcp.runtime.agents.artifacts import JobArtifacts
from arcp.runtime.agents.awaiting import needs_await
from arcp.runtime.agents.delegation import Child, Children
from arcp.runtime.agents.facilities import Facilities
from arcp.runtime.agents.files import Files
from arcp.runtime.agents.models import Models
from arcp.runtime.agents.output import Output, Piece
from arcp.runtime.agents.programs.arguments import Argv
from arcp.runtime.agents.programs.completion import Completed, Run
from arcp.runtime.agents.programs.environment import Environment
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.agents.programs.supervisor import Supervisor
from arcp.runtime.agents.tools import GuardedTool, as_arguments
from arcp.runtime.calls.attempt import Attempt
from arcp.runtime.calls.scope import current_scope
from arcp.runtime.calls.waits import Wait
from arcp.runtime.core import tracing
from arcp.runtime.jobs import rotation
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules import costs, events, links, targets
from arcp.runtime.rules.approvers import Approvers, checked_approvers
from arcp.runtime.rules.events import MAX_RECORD
from arcp.runtime.rules.recording import ASK, RECEIVE, SLEEP
from arcp.runtime.rules.retry import Retry
from arcp.units import Duration, seconds
from arcp.values import ArtifactRef, Credential
from arcp.wire import records

if TYPE_CHECKING:
    import httpx

P = ParamSpec("P")
T = TypeVar("T")
Number = int | float | Decimal

_YIELD_EVERY = 0.0005  # An agent that only emits lets others run after this many seconds.
_CALLS_IN_A_ROW = 256
_LEVELS = {"warning": "warn", "fatal": "critical", "exception": "error"}


class Context:
    """The second argument of an agent. Once its job has ended, it can do nothing more."""

    _yield_at = 0.0
    _logged = 0
    _begun = 0
    _last_checked: weak[Any] | None = None

    def __init__(
        self,
        attempt: Attempt,
        output: Output,
        facilities: Facilities,
        make_guard: Callable[..., GuardedTool],
    ) -> None:
        self._attempt = attempt
        self._job = attempt.job
        self._output = output
        self._facilities = facilities
        self._basics = facilities.basics
        self._make_guard = make_guard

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
        """1, and higher where the job has run again after a loss. A wake-up does not count."""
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
        name, unit = str(name), _text(unit)
        cost = leases.cost(value) if costs.is_cost(name) else None
        body = _present(name=name, value=_number(value, "a metric"), unit=unit)
        if dimensions:
            events.require_room_for(dimensions)
            body["dimensions"] = dict(dimensions)
        pause = self._emit(records.EVENT, b"metric", body)
        if cost is not None and unit is not None and self._charge(unit, cost):
            await self._keep_spent()
        elif pause:
            await self._pause()

    async def emit(self, kind: str, body: object = None) -> None:
        """Emit an event of your own kind, which callers read as an `arcp.events.Unknown`.

        `kind` starts with `x-vendor.`, but not with `x-vendor.arcp.`. `body` is a dict, a dataclass
        or a model, nested at most 64 deep. Anything else raises `InvalidRequest`.
        """
        name = self._job.redact(events.vendor_kind(kind))
        self._logged += len(name)
        if self._emit(records.EVENT, name, events.vendor_body(body, self._job.redact_json)):
            await self._pause()

    def _charge(self, unit: str, cost: Decimal) -> bool:
        """Returns whether a later attempt has to find the money spent."""
        return self._job.charge(unit, cost) and self._job.row.spec.recorded

    async def _keep_spent(self) -> None:
        await self._basics.journal.committed()

    @needs_await
    async def spend(self, amount: Number | str, currency: str = "USD") -> None:
        """Report a cost. It is charged in full; only later operations fail if it was too much."""
        if self._may_be_spinning():
            await asyncio.sleep(0)
        await self.metric("cost.spent", leases.cost(amount), leases.currency(currency))

    def _emit(self, tag: int, kind: bytes, fields: object) -> bool:
        """Returns whether the agent should pause."""
        job = self._job
        body = typed.encode(fields, "the event")
        if job.credentials is not None:  # A mask may be longer than its key.
            body = job.redact_json(body)
        if len(body) > MAX_RECORD:
            raise events.too_large(body)
        job.emit(tag, kind, body)
        self._logged += len(body)
        return self._should_pause()

    def _should_pause(self) -> bool:
        return monotonic() > self._yield_at or self._job.over

    async def _pause(self) -> None:
        job = self._job
        await job.keep_pace()
        if self._attempt.may_lack_place:
            await self._hold_place()
        self._yield_at = monotonic() + _YIELD_EVERY
        # A cancelled agent may still log while it cleans up; the events go nowhere.
        if job.over and asyncio.current_task() is not self._attempt.task:
            await job.slow_down()
            job.require_live()
        if self._logged > (limit := self._basics.settings.limits.stored_bytes):
            raise InternalError(f"the job's events exceed the stored_bytes limit of {limit}")

    # Conversation

    async def say(self, text: str) -> None:
        """Send text to the job's readers, as an `arcp.events.Text`. It is no part of the result.

        A replay does not send it again. Where it says something else, readers get a `Rewind`.
        """
        await self._live()
        if not isinstance(text, str):
            raise InvalidRequest(f"say takes text, not {type(text).__name__}")
        calls = self._attempt.calls
        self._logged += calls.speech.say(calls.makers.scope().id, text)
        if self._should_pause():
            await self._pause()

    @overload
    async def receive(self, *, timeout: Duration | None = None) -> str: ...
    @overload
    async def receive(self, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def receive(self, type: Any, *, timeout: Duration | None = None) -> Any: ...
    @needs_await
    async def receive(self, type: Any = str, *, timeout: Duration | None = None) -> Any:
        """The next message that `arcp.Job.send` has sent, as a `type`. A step cannot call it.

        Raises `Timeout` after `timeout`; with 0 it only looks. The default is no limit in a durable
        agent, and otherwise the runtime's `input_timeout`. A cancelled call loses no message.
        """
        await self._admit()
        calls, limit = self._attempt.calls, self._patience(timeout, zero=True)
        signatures.require_readable(type, "the type of receive")
        if calls.makers.scope().id:
            raise InvalidRequest(
                "receive cannot be called inside a step, which would lose the message if it were "
                "cancelled; receive first, and pass the message to the step"
            )
        scope, call = calls.makers.make(RECEIVE, "", hint=getattr(type, "__name__", ""))
        return await calls.receiving.receive(scope, call, type, limit)

    # The result

    async def write(
        self, data: Piece, *, content_type: str | None = None, more: bool = True
    ) -> None:
        """Add to a streamed result; the agent then returns `None`. `more=False` closes it.

        The first piece decides between text and bytes, and gives the `content_type`.
        """
        await self._live()
        scope = current_scope.get(None)
        await self._output.write(data, content_type, more, None if scope is None else scope.wrote)

    async def _hold_place(self) -> None:
        await self._attempt.calls.activity.hold_place()

    def _may_be_spinning(self) -> bool:
        """A refused call never suspends, so a loop that tries it again would hold the server.

        Only a task that comes back pauses, so the calls of a `gather` keep their order.
        """
        self._begun += 1
        if self._begun % _CALLS_IN_A_ROW or (task := asyncio.current_task()) is None:
            return False
        before, self._last_checked = self._last_checked, weak(task)
        return before is not None and before() is task

    async def _live(self) -> None:
        if self._may_be_spinning():
            await asyncio.sleep(0)
        if self._attempt.may_lack_place:
            await self._hold_place()
        if self._job.over:
            await self._job.slow_down()
            self._job.require_live()

    async def _admit(self) -> None:
        """Come before a call, so that neither a loop nor a `gather` of calls makes a long turn."""
        if self._may_be_spinning():
            await asyncio.sleep(0)
        if not self._job.over:
            await self._attempt.calls.makers.take_turn()
        if self._job.over:  # The call itself will wait for a place.
            await self._live()

    # Waiting

    @overload
    async def ask(
        self,
        prompt: str,
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> str: ...
    @overload
    async def ask(
        self,
        prompt: str,
        type: type[T],
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> T: ...
    @overload
    async def ask(
        self,
        prompt: str,
        type: Any,
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> Any: ...
    @needs_await
    async def ask(
        self,
        prompt: str,
        type: Any = str,
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> Any:
        """Park the job in `input_required` until a caller answers with a `type`.

        Raises `Timeout` after `timeout`. The default is no limit in a durable agent, and otherwise
        the runtime's `input_timeout`. That is its own clock: the job's `ttl` starts only at its
        finish, while its run limits keep counting. A replay knows the question by its `key`, or
        else by its prompt.

        With `approvers`, only those principals may answer: the submitter only if it is among them.
        They can then list the job, and see its input and this question.
        """
        await self._admit()
        calls, prompt, limit = self._attempt.calls, str(prompt), self._patience(timeout)
        signatures.require_readable(type, "the type of the answer")
        event = _present(phase=records.INPUT_REQUIRED, message=prompt, schema=events.schema(type))
        event |= _present(approvers=checked_approvers(approvers))
        typed.encode(prompt, "the prompt")
        scope, call = calls.makers.make(ASK, prompt, prompt, key=key)
        calls.makers.name_as_released(scope, call, prompt)
        return await calls.questions.ask(scope, call, event, type, limit)

    def _patience(self, timeout: Duration | None, *, zero: bool = False) -> float | None:
        if timeout is not None:
            return seconds(timeout, "timeout", zero=zero)
        return None if self._job.row.spec.durable else self._basics.settings.input_timeout

    @needs_await
    async def sleep(self, duration: Duration) -> None:
        """In a durable agent it holds no slot, and keeps its deadline over a restart.

        In any other it is `asyncio.sleep`.
        """
        await self._live()
        length = seconds(duration, "the duration", zero=True)
        if not self._job.row.spec.durable:
            await asyncio.sleep(length)
            if self._attempt.may_lack_place:
                await self._hold_place()
            return
        await self._admit()
        calls = self._attempt.calls
        await calls.waits.wait(Wait(*calls.makers.make(SLEEP, "", hint=length), length))

    # Running again

    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        type: type[T],
        key: Any = None,
        retry: Retry | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: Any,
        key: Any = None,
        retry: Retry | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., T],
        *args: Any,
        key: Any = None,
        retry: Retry | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        type: Any,
        key: Any = None,
        retry: Retry | None = None,
    ) -> Any: ...
    @needs_await
    async def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        type: Any = None,
        key: Any = None,
        retry: Retry | None = None,
    ) -> Any:
        """Call `fn(*args)` and record its value or its exception, so that a replay skips it.

        It runs again only if it was running when its runtime was lost. A replay knows it by `name`
        and its `key`, or else its arguments. The value comes back from JSON in every attempt, as
        `type`, or else `fn`'s declared return type. A plain function runs in a thread.
        """
        await self._admit()
        calls = self._attempt.calls
        try:
            return await steps.run(calls, str(name), fn, args, key=key, type=type, retry=retry)
        except raised.EXITS as error:
            if not self._attempt.may_exit():
                raised.make_ordinary(error, f"step {name!r}")
            raise

    @needs_await
    async def changed(self, name: str) -> bool:
        """Guards an edit: false for a job that had passed this point before it, true for the rest.

        A job gets the same answer for `name` at every call and every replay.
        """
        await self._live()
        return self._attempt.calls.changed(name)

    # Authority

    def authorize(self, namespace: str, target: str) -> None:
        """Raise `PermissionDenied`, `LeaseExpired` or `BudgetExhausted` unless allowed now.

        For `cost.budget` the target is a currency, in which the job must have money left.
        """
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

        return network.client(self._job, self._basics.tasks, self._check_request)

    @cached_property
    def models(self) -> Models:
        """What points a model's client at the gateway, where each call needs `model.use`."""
        return Models(self._attempt, self._facilities.models, self._basics.tasks)

    def _check_request(self, method: str) -> dict[str, Decimal] | None:
        return None

    @needs_await
    async def call_tool(self, name: str, args: Mapping[str, Any] | None = None) -> Any:
        """Call one of the runtime's tools, under `tool.call`."""
        await self._live()
        try:
            return await self._facilities.tools.call(self._job, name, as_arguments(args), self)
        except raised.EXITS as error:
            if not self._attempt.may_exit():
                raised.make_ordinary(error, f"tool {name}")
            raise

    @overload
    def guard(
        self,
        function: Callable[P, Awaitable[T]],
        *,
        approve: bool | Callable[..., bool] = False,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        if_declined: T | None = None,
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def guard(
        self,
        function: Callable[P, T],
        *,
        approve: bool | Callable[..., bool] = False,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        if_declined: T | None = None,
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def guard(
        self,
        function: Callable[..., Any],
        *,
        approve: bool | Callable[..., bool] = False,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        if_declined: Any = None,
    ) -> Callable[..., Any]:
        """`function` as a tool for any framework: an `async def` of its name and signature.

        Each call needs `tool.call`, is logged, and in a durable agent is recorded. With `approve`,
        which may be a function of the arguments, it first asks a yes or no that shows them. A no
        raises `PermissionDenied`, and no answer within `timeout` raises `Timeout`. With
        `if_declined`, both return that value instead, which a framework passes to its model. With
        `approvers`, only those principals may answer.
        """
        return self._make_guard(
            self, function, approve, approvers, timeout, if_declined
        ).awaitable()

    @needs_await
    async def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str | None] | None = None,
        timeout: Duration | None = None,
        sandbox: Sandbox | bool = True,
    ) -> Completed:
        """Run a program to its end, in a sandbox that has only the lease's files and servers.

        `input` is its stdin, and `env` adds to its few variables. No exit status raises. After
        `timeout` it is ended, and `Timeout` has its last output in `details`. Where no sandbox can
        be made, or the program cannot be found, it raises `InternalError`. In a durable agent it is
        recorded, as a step is.
        """
        await self._admit()
        facilities, settings = self._facilities, self._basics.settings
        environment = Environment(
            lambda: settings,
            (),
            env or {},
            inherit=False,
            routes=facilities.models.routes,
            sandboxed=True,
        )
        return await self._run(Run(argv, input, cwd, timeout, sandbox, environment))

    async def _run(self, run: Run) -> Completed:
        most = self._basics.settings.limits.run_output_size
        return await self._job.on_its_loop(lambda: run.complete(self._job, self._programs, most))

    @cached_property
    def _programs(self) -> Supervisor:
        return Supervisor(self._job, self._basics, self.models)

    @needs_await
    async def rotate_credential(self, id: str) -> Credential:
        """Replace a credential's value. The old one is revoked, and the submitter is told."""
        await self._live()
        return await rotation.rotate(self._job, id, self._facilities.vault, self._basics.journal)

    @needs_await
    async def delegate(
        self,
        agent: str,
        input: Any = None,
        *,
        lease: leases.LeaseLike | None = None,
        budget: leases.BudgetLike | None = None,
        expires_in: Duration | None = None,
        max_runtime: Duration | None = None,
        labels: Mapping[str, str] | None = None,
        key: Any = None,
    ) -> Child:
        """Start a child job, under `agent.delegate`, with part of this job's lease and budget.

        `await child` is its result. What it does not spend comes back. It ends with this job.
        A replay knows the child by `agent` and its `key`, or else its input. It has only the
        `labels` that it is given.
        """
        await self._admit()
        return await self._children.start(
            agent,
            input,
            key,
            lease=lease,
            budget=budget,
            expires_in=expires_in,
            max_runtime=max_runtime,
            labels=labels,
        )

    @cached_property
    def _children(self) -> Children:
        facilities = self._facilities
        return Children(
            self._attempt,
            facilities.dial_as_parent,
            catalogue=facilities.catalogue,
            store=self._basics.store,
            tasks=self._basics.tasks,
        )

    # Artifacts

    @needs_await
    async def put_artifact(
        self,
        data: pieces.Source,
        *,
        content_type: str | None = None,
        ttl: Duration | None = None,
        name: str | None = None,
    ) -> ArtifactRef:
        """Store bytes, text, a `Path`'s content or an async iterable, for as long as the job is.

        With `ttl` it lasts that long from the job's finish instead. `name` is a plain file
        name for its readers, by default a `Path`'s own.
        A `Path` is the agent's own choice, and needs `fs.read` only on a `strict` runtime, or if
        it leads through a link out of the lease's `fs.write`, where a program could have made it.
        """
        await self._live()
        lifetime = None if ttl is None else seconds(ttl, "ttl")
        content_type = str(content_type or pieces.guess_content_type(data))[:256]
        if (name := file_names.chosen(name, data)) is not None:
            name = self._job.redact(name.encode()).decode()
        if isinstance(data, os.PathLike) and (real := self._checked_if_written("fs.read", data)):
            data = files.blocks_of(self._job, real)
        ref = await self._artifacts.put(data, content_type, lifetime, name)
        body = {"uri": ref.uri, "content_type": content_type, "byte_size": ref.size}
        self._emit(records.EVENT, b"artifact_ref", body | _present(sha256=ref.sha256, name=name))
        return ref

    @needs_await
    async def fetch_artifact(self, ref: object) -> bytes:
        """The bytes of an artifact of this job's principal, checked against their hash.

        `ref` is an `arcp.ArtifactRef` or its URI. Any other artifact raises `ArtifactNotFound`.
        """
        async with aclosing(await self._artifact(ref)) as blocks:
            return b"".join([block async for block in blocks])

    @needs_await
    async def save_artifact(self, ref: object, path: str | os.PathLike[str]) -> Path:
        """Stream an artifact to `path`, which needs `fs.write` only as in `put_artifact`."""
        real = self._checked_if_written("fs.write", path)
        await pieces.save(await self._artifact(ref), real or path, as_file=real is not None)
        return Path(path)

    def _checked_if_written(self, namespace: str, path: str | os.PathLike[str]) -> str | None:
        """The real path of one where programs may write, and so leave a link or a named pipe."""
        lease, named = self._job.row.spec.lease or {}, str(Path(path).absolute())
        if self._basics.settings.strict:
            self.authorize(namespace, named)
        if not lease.get("fs.write"):
            return None
        real = targets.real_path(named)
        is_written = leases.allows(lease, "fs.write", real)
        if is_written and real.startswith(("/dev/", "/proc/")):
            return None  # No sandbox mounts these, and a device must never be replaced.
        if links.made_under(lease, named):
            self.authorize("fs.write" if is_written else namespace, real)
            return real
        return real if is_written else None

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
