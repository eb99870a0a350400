"""What a plain `def` agent can do."""

import os
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from arcp.blocking.job import Job
from arcp.blocking.portal import Portal, in_caller
from arcp.blocking.sources import Source, as_async
from arcp.lease import BudgetLike, LeaseLike
from arcp.runtime.agents.context import Context as AsyncContext
from arcp.runtime.agents.models import Models
from arcp.runtime.agents.programs.arguments import Argv
from arcp.runtime.agents.programs.completion import Completed
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.calls.scope import current_scope
from arcp.runtime.rules.approvers import Approvers
from arcp.runtime.rules.retry import Retry
from arcp.units import Duration
from arcp.values import ArtifactRef, Credential

if TYPE_CHECKING:
    import httpx

P = ParamSpec("P")
T = TypeVar("T")
Number = int | float | Decimal
PathLike = str | os.PathLike[str]


class Context:
    """`arcp.Context`, blocking. Any thread of the agent may use it.

    When the job ends, a call under way and every later call raise `arcp.Cancelled`. When a
    durable job is only unloaded or handed over, they raise `asyncio.CancelledError`.
    """

    def __init__(self, portal: Portal, ctx: AsyncContext) -> None:
        self._portal = portal
        self._ctx = ctx
        self._call = portal.call
        self.fs = Files(portal, ctx)

    @property
    def job_id(self) -> str:
        """As `arcp.Context.job_id`."""
        return self._ctx.job_id

    @property
    def principal(self) -> str:
        """As `arcp.Context.principal`."""
        return self._ctx.principal

    @property
    def lease(self) -> dict[str, list[str]]:
        """As `arcp.Context.lease`."""
        return self._ctx.lease

    @property
    def budget(self) -> dict[str, Decimal]:
        """As `arcp.Context.budget`."""
        return self._ctx.budget

    @property
    def attempt(self) -> int:
        """As `arcp.Context.attempt`."""
        return self._ctx.attempt

    @property
    def credentials(self) -> list[Credential]:
        """As `arcp.Context.credentials`."""
        return self._ctx.credentials

    @property
    def trace_id(self) -> str:
        """As `arcp.Context.trace_id`."""
        return self._ctx.trace_id

    @property
    def traceparent(self) -> str:
        """As `arcp.Context.traceparent`."""
        return self._ctx.traceparent

    @property
    def models(self) -> Models:
        """As `arcp.Context.models`."""
        return self._ctx.models

    @property
    def ended(self) -> bool:
        """Whether the job is over. A long computation that makes no calls should look at it."""
        return self._portal.closed

    def sleep(self, duration: Duration) -> None:
        """`arcp.Context.sleep`, blocking. The job's end cuts it short."""
        self._call(self._ctx.sleep, duration)

    # Events and the result

    def log(self, message: str, level: str = "info") -> None:
        """`arcp.Context.log`, blocking."""
        self._call(self._ctx.log, message, level)

    def thought(self, text: str) -> None:
        """`arcp.Context.thought`, blocking."""
        self._call(self._ctx.thought, text)

    def status(self, phase: str, message: str | None = None) -> None:
        """`arcp.Context.status`, blocking."""
        self._call(self._ctx.status, phase, message)

    def progress(
        self,
        current: Number,
        total: Number | None = None,
        *,
        units: str | None = None,
        message: str | None = None,
    ) -> None:
        """`arcp.Context.progress`, blocking."""
        self._call(self._ctx.progress, current, total, units=units, message=message)

    def metric(
        self,
        name: str,
        value: Number,
        unit: str | None = None,
        *,
        dimensions: Mapping[str, Any] | None = None,
    ) -> None:
        """`arcp.Context.metric`, blocking."""
        self._call(self._ctx.metric, name, value, unit, dimensions=dimensions)

    def emit(self, kind: str, body: object = None) -> None:
        """`arcp.Context.emit`, blocking."""
        self._call(self._ctx.emit, kind, body)

    def spend(self, amount: Number | str, currency: str = "USD") -> None:
        """`arcp.Context.spend`, blocking."""
        self._call(self._ctx.spend, amount, currency)

    def write(
        self,
        data: str | bytes | bytearray | memoryview,
        *,
        content_type: str | None = None,
        more: bool = True,
    ) -> None:
        """`arcp.Context.write`, blocking."""
        self._call(self._ctx.write, data, content_type=content_type, more=more)

    # Conversation

    def say(self, text: str) -> None:
        """`arcp.Context.say`, blocking."""
        self._call(self._ctx.say, text)

    @overload
    def receive(self, *, timeout: Duration | None = None) -> str: ...
    @overload
    def receive(self, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    def receive(self, type: Any, *, timeout: Duration | None = None) -> Any: ...
    def receive(self, type: Any = str, *, timeout: Duration | None = None) -> Any:
        """`arcp.Context.receive`, blocking."""
        return self._call(lambda: self._ctx.receive(type, timeout=timeout))

    @overload
    def ask(
        self,
        prompt: str,
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> str: ...
    @overload
    def ask(
        self,
        prompt: str,
        type: type[T],
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> T: ...
    @overload
    def ask(
        self,
        prompt: str,
        type: Any,
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> Any: ...
    def ask(
        self,
        prompt: str,
        type: Any = str,
        *,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        key: Any = None,
    ) -> Any:
        """`arcp.Context.ask`, blocking."""
        return self._call(
            lambda: self._ctx.ask(prompt, type, approvers=approvers, timeout=timeout, key=key)
        )

    # Running again

    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        type: type[T],
        key: Any = None,
        retry: Retry | None = None,
    ) -> T: ...
    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: Any,
        key: Any = None,
        retry: Retry | None = None,
    ) -> T: ...
    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., T],
        *args: Any,
        key: Any = None,
        retry: Retry | None = None,
    ) -> T: ...
    @overload
    def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        type: Any,
        key: Any = None,
        retry: Retry | None = None,
    ) -> Any: ...
    def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        type: Any = None,
        key: Any = None,
        retry: Retry | None = None,
    ) -> Any:
        """`arcp.Context.step`, blocking. It calls `fn(*args)` in this thread."""
        body = _in_this_thread(fn) if callable(fn) else fn
        return self._call(
            lambda: self._ctx.step(name, body, *args, type=type, key=key, retry=retry)
        )

    def changed(self, name: str) -> bool:
        """`arcp.Context.changed`, blocking."""
        return self._call(self._ctx.changed, name)

    # Authority

    def authorize(self, namespace: str, target: str) -> None:
        """`arcp.Context.authorize`, blocking."""
        self._portal.run(self._ctx.authorize, namespace, target)

    @cached_property
    def http(self) -> "httpx.Client":
        """An httpx client whose every request and redirect needs `net.fetch`."""
        leased = self._portal.run(lambda: self._ctx.http)
        from arcp.runtime.agents import blocking_http

        return blocking_http.client(self._portal, leased)

    def call_tool(self, name: str, args: Mapping[str, Any] | None = None) -> Any:
        """`arcp.Context.call_tool`, blocking."""
        return self._call(self._ctx.call_tool, name, args)

    def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        cwd: PathLike | None = None,
        env: Mapping[str, str | None] | None = None,
        timeout: Duration | None = None,
        sandbox: Sandbox | bool = True,
    ) -> Completed:
        """`arcp.Context.run`, blocking."""
        return self._call(
            self._ctx.run, argv, input=input, cwd=cwd, env=env, timeout=timeout, sandbox=sandbox
        )

    def guard(
        self,
        function: Callable[P, T],
        *,
        approve: bool | Callable[..., bool] = False,
        approvers: Approvers = None,
        timeout: Duration | None = None,
        if_declined: T | None = None,
    ) -> Callable[P, T]:
        """As `arcp.Context.guard`, but a plain `def` stays one, and runs in its caller's thread."""
        guard = self._ctx._make_guard(self._ctx, function, approve, approvers, timeout, if_declined)
        return guard.awaitable() if guard.is_async else guard.blocking(self._portal, self)

    def rotate_credential(self, id: str) -> Credential:
        """`arcp.Context.rotate_credential`, blocking."""
        return self._call(self._ctx.rotate_credential, id)

    def delegate(
        self,
        agent: str,
        input: Any = None,
        *,
        lease: LeaseLike | None = None,
        budget: BudgetLike | None = None,
        expires_in: Duration | None = None,
        max_runtime: Duration | None = None,
        labels: Mapping[str, str] | None = None,
        key: Any = None,
    ) -> Job:
        """`arcp.Context.delegate`, blocking."""
        child = self._call(
            self._ctx.delegate,
            agent,
            input,
            lease=lease,
            budget=budget,
            expires_in=expires_in,
            max_runtime=max_runtime,
            labels=labels,
            key=key,
        )
        return Job(self._portal, child)

    # Artifacts

    def put_artifact(
        self,
        data: Source,
        *,
        content_type: str | None = None,
        ttl: Duration | None = None,
        name: str | None = None,
    ) -> ArtifactRef:
        """`arcp.Context.put_artifact`, blocking."""
        put = self._ctx.put_artifact
        return self._call(put, as_async(data), content_type=content_type, ttl=ttl, name=name)

    def fetch_artifact(self, ref: object) -> bytes:
        """`arcp.Context.fetch_artifact`, blocking."""
        return self._call(self._ctx.fetch_artifact, ref)

    def save_artifact(self, ref: object, path: PathLike) -> Path:
        """`arcp.Context.save_artifact`, blocking."""
        return self._call(self._ctx.save_artifact, ref, path)


def _in_this_thread(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    @wraps(fn)
    async def body(*args: Any) -> Any:
        step = current_scope.get()

        def in_step() -> Any:
            token = current_scope.set(step)
            try:
                return fn(*args)
            finally:
                current_scope.reset(token)

        return await in_caller(in_step)()

    return body


class Files:
    """`ctx.fs`: files, under `fs.read` and `fs.write`."""

    def __init__(self, portal: Portal, ctx: AsyncContext) -> None:
        self._call = portal.call
        self._files = ctx.fs

    def read_bytes(self, path: PathLike) -> bytes:
        """`Files.read_bytes`, blocking."""
        return self._call(self._files.read_bytes, path)

    def read_text(self, path: PathLike, encoding: str = "utf-8", errors: str = "strict") -> str:
        """`Files.read_text`, blocking."""
        return self._call(self._files.read_text, path, encoding, errors)

    def write_bytes(self, path: PathLike, data: bytes) -> None:
        """`Files.write_bytes`, blocking."""
        self._call(self._files.write_bytes, path, data)

    def write_text(self, path: PathLike, text: str, encoding: str = "utf-8") -> None:
        """`Files.write_text`, blocking."""
        self._call(self._files.write_text, path, text, encoding)

    def glob(self, pattern: PathLike) -> list[str]:
        """`Files.glob`, blocking."""
        return self._call(self._files.glob, pattern)
