"""`Runtime`: registering agents and tools, and the ways in."""

import dataclasses
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import tzinfo
from ssl import SSLContext
from typing import Any, TypeVar, Unpack, cast, overload

from arcp.client import submission
from arcp.client.channel import Options
from arcp.client.connect import Connecting, Dialect, open_session
from arcp.client.session import Session
from arcp.client.submission import SubmitOptions
from arcp.clock import Clock
from arcp.errors import InvalidRequest
from arcp.hosts import is_loopback
from arcp.lease import LeaseLike
from arcp.runtime.agents import hook_functions, registry
from arcp.runtime.agents.command import Command
from arcp.runtime.agents.function_tools import FunctionTool
from arcp.runtime.agents.programs.arguments import Argv
from arcp.runtime.agents.programs.environment import Environment
from arcp.runtime.agents.programs.sandbox import options
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.core.authentication import Auth
from arcp.runtime.core.hooks import Occasion
from arcp.runtime.core.provisioning import Provisioner
from arcp.runtime.core.settings import Settings
from arcp.runtime.doors import choice
from arcp.runtime.doors.asgi import Application
from arcp.runtime.doors.choice import DoorName
from arcp.runtime.doors.gate import Gate
from arcp.runtime.doors.site import RuntimeSite
from arcp.runtime.host import Host
from arcp.runtime.models import extra
from arcp.runtime.models.routes import Api, Price, Route
from arcp.runtime.rules import grants, rates, schedules
from arcp.runtime.rules.cron import Cron
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.offers import Offer
from arcp.runtime.rules.policy import PolicySource
from arcp.runtime.rules.schedules import Overlap
from arcp.transport import memory, stdio
from arcp.transport.link import Link
from arcp.transport.listen import Listener
from arcp.units import Duration, seconds

F = TypeVar("F", bound=Callable[..., Any])
_Path = str | os.PathLike[str]

_DURABLE_RETRIES = 3


@dataclasses.dataclass(frozen=True, slots=True)
class Server:
    """A runtime's listening socket, from `arcp.Runtime.serve`. Give its `url` to a client."""

    url: str
    port: int


class Runtime:
    """Hosts agents. It starts with the first way in, and shuts down when the last is left.

    Three clocks apply to a job. Its run limits count from acceptance, or from a delayed start.
    `input_timeout` counts from each question. `ttl` counts from its finish, and never touches a
    live job: 10 minutes by default in memory, 24 hours in a database.

    `store` is `memory` (the default), `sqlite:///FILE` or `postgresql://…`. `tokens` maps bearer
    tokens to principals, and `auth` is asked about any other token. `policy` caps what each may
    ask for. `credentials` issues a key to each job, which a database seals under `secret_key`.
    `origins` names the other web origins that may connect. `trace_principal` puts the principal's
    name on each job's OpenTelemetry span.

    `secrets_need_tls` keeps jobs' keys, and the console, from a link that may cross a network
    unencrypted. `strict` follows the specification where the default is more lenient; the manual's
    page on conformance lists those rules.

    A node runs `max_running` jobs and queues the rest. A dropped session can be resumed for
    `resume_window`, and a link that is silent for two `heartbeat` intervals is closed. On
    PostgreSQL, a node that is silent for `node_timeout` is taken for dead. Another SDK's client
    that leaves over `back_pressure_after` frames unacknowledged gets a `back_pressure` status.

    A durable job that has only waited for `unload_after`, or sooner among many, leaves memory. It
    is replayed when its wait ends. With 0 it is replayed at every wait, which tests an agent.

    With neither `tokens` nor `auth` it serves loopback only, and every caller is `local`.
    """

    def __init__(
        self,
        *,
        store: str | None = None,
        tokens: Mapping[str, str | Principal] | None = None,
        auth: Auth | None = None,
        policy: PolicySource = None,
        credentials: Provisioner | None = None,
        secret_key: str | bytes | None = None,
        ttl: Duration | None = None,
        input_timeout: Duration = 900,
        unload_after: Duration = 60,
        resume_window: Duration = 600,
        heartbeat: Duration = 30,
        node_timeout: Duration = 10,
        max_running: int = 1000,
        back_pressure_after: int | None = None,
        limits: Limits | None = None,
        origins: Sequence[str] = (),
        trace_principal: bool = False,
        secrets_need_tls: bool = False,
        strict: bool = False,
        clock: Clock | None = None,
    ) -> None:
        self._host = Host(
            Settings(
                store=store,
                tokens=tokens,
                auth=auth,
                policy=policy,
                credentials=credentials,
                secret_key=secret_key,
                ttl=cast(float | None, ttl),
                input_timeout=cast(float, input_timeout),
                unload_after=cast(float, unload_after),
                resume_window=cast(float, resume_window),
                heartbeat=cast(float, heartbeat),
                node_timeout=cast(float, node_timeout),
                max_running=max_running,
                back_pressure_after=back_pressure_after,
                limits=limits or Limits(),
                origins=origins,
                trace_principal=trace_principal,
                secrets_need_tls=secrets_need_tls,
                strict=strict,
                clock=clock,
            )
        )

    def _configure(self, **changes: Any) -> None:
        """Override arguments of the constructor, before the runtime starts."""
        if self._host.running:
            raise InvalidRequest("a running runtime cannot be configured")
        self._host.settings = dataclasses.replace(self._host.settings, **changes)

    # Agents and tools

    @overload
    def agent(self, function: F, /) -> F: ...
    @overload
    def agent(
        self,
        /,
        *,
        name: str | None = None,
        version: str = "1",
        default: bool = False,
        retries: int | None = None,
        durable: bool = False,
        concurrency: int | None = None,
        rate: str | None = None,
        needs: LeaseLike | None = None,
    ) -> Callable[[F], F]: ...
    def agent(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        version: str = "1",
        default: bool = False,
        retries: int | None = None,
        durable: bool = False,
        concurrency: int | None = None,
        rate: str | None = None,
        needs: LeaseLike | None = None,
    ) -> Any:
        """Register a function of `(input)` or `(input, ctx)`; its annotation validates the input.

        A bare name means the version marked `default`, or else the first. `retries` is how often
        a job runs again after its runtime is lost; an agent's own failure is never retried.

        `durable` says that the agent's effects all go through `ctx`, so that it may be stopped and
        run again at any time. Only a crash then uses one of `retries`, which is 3 and otherwise 0.

        `concurrency` is how many of its jobs run at once, and `rate`, such as `"100/min"`, how
        often one starts. Both hold for the whole cluster, and jobs above them queue.

        `needs` is the lease that it asks for, `cost.budget` included. It grants nothing: a caller
        reads it as `AgentInfo.needs` and may grant it, within the policy.
        """
        if retries is None:
            retries = _DURABLE_RETRIES if durable else 0

        def register(function: F) -> F:
            self._host.agents.register(
                registry.define(
                    function,
                    name=name,
                    version=version,
                    default=default,
                    retries=retries,
                    durable=durable,
                    concurrency=concurrency,
                    rate=rate,
                    needs=needs,
                )
            )
            return function

        return register if function is None else register(function)

    def command(
        self,
        name: str,
        argv: Argv | Callable[..., Argv | Awaitable[Argv]],
        *,
        description: str | None = None,
        input_type: Any = None,
        content_type: str | None = None,
        cwd: _Path | Callable[..., _Path | Awaitable[_Path]] | None = None,
        env: Mapping[str, str | None] | None = None,
        inherit_env: bool = True,
        sandbox: bool | Sandbox = False,
        version: str = "1",
        default: bool = False,
        retries: int = 0,
        concurrency: int | None = None,
        rate: str | None = None,
        needs: LeaseLike | None = None,
    ) -> None:
        """Register a program. No shell is involved, and its process group ends with the job.

        The input is its stdin, its stdout the streamed result, and each line on stderr a log
        event. `argv` and `cwd` may be functions of `(input)` or `(input, ctx)`, whose annotation
        validates the input. It inherits no `ARCP_*` variable, and none that holds one of the
        runtime's own secrets. With `model.use` in its lease, its `OPENAI_*` and `ANTHROPIC_*`
        variables lead to the runtime's routes, with a key that lasts as long as it runs.

        With `sandbox` it reaches only the files and the servers of its job's lease, and
        inherits only `PATH`, the locale and the time zone. A runtime that cannot make the sandbox
        does not start.
        """
        confinement = options.chosen(sandbox)
        command = Command(
            name,
            argv,
            content_type=content_type,
            cwd=cwd,
            environment=Environment(
                lambda: self._host.settings,
                self._host.tools.servers,
                env or {},
                inherit=inherit_env,
                routes=self._host.routes,
                sandboxed=confinement is not None,
            ),
            sandbox=confinement,
        )
        offer = Offer(
            name=name,
            version=version,
            default=default,
            retries=retries,
            concurrency=concurrency,
            rate=rates.parse(rate, name),
            needs=grants.checked_needs(needs, name),
            description=description or command.description,
        )
        kind = command.input_type if input_type is None else input_type
        self._host.agents.register(registry.checked(offer, command.run, kind))
        if confinement is not None:
            self._host.sandboxes.setdefault(confinement, name)

    @overload
    def tool(self, function: F, /) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Offer a function to `ctx.call_tool`, which passes `args` as its keyword arguments."""

        def register(function: F) -> F:
            self._host.tools.add(FunctionTool(function, name))
            return function

        return register if function is None else register(function)

    def mcp(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        prefix: str = "",
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Offer an MCP server's tools, each named `prefix` plus its own name.

        `server` is a command, to speak to on its stdio, or the URL of a streamable HTTP server.
        """
        from arcp.runtime.agents.mcp import McpServer

        self._host.tools.servers.append(
            McpServer(server, prefix=prefix, env=env, cwd=cwd, headers=headers)
        )

    def models(
        self,
        pattern: str,
        *,
        api: Api,
        base_url: str,
        api_key: str | None = None,
        price: Price | None = None,
        log_content: bool = False,
    ) -> None:
        """Route jobs' calls of the models that match `pattern`. It needs the `models` extra.

        The first route that matches wins. As in a lease, `*` stops at a slash and `**` does not.
        `api` is `"openai"` or `"anthropic"`, and `base_url` is what that package would be given.
        No job is given `api_key`. Without `price`, a call costs what genai-prices lists.
        `log_content` puts prompts and completions in events and spans.
        """
        route = Route(pattern, api, base_url, api_key, price, log_content)
        extra.load()
        self._host.routes.add(route)

    def schedule(
        self,
        name: str,
        agent: str,
        input: Any = None,
        *,
        cron: str,
        timezone: str | tzinfo = "UTC",
        principal: str | Principal,
        overlap: Overlap = "skip",
        **submit_options: Unpack[SubmitOptions],
    ) -> None:
        """Submit a job as `principal` at each tick of `cron`. It needs the `schedules` extra.

        `cron` has five fields, or six with seconds first, or is an alias such as `"@daily"`. A
        tick fires once in the cluster, and its job has the labels `schedule` and `tick`. With
        `overlap="skip"` it starts none while the last one is live, and with `"allow"` it does.
        After downtime the latest missed tick fires, unless the schedule is new or has changed.

        `submit_options` are `lease`, `budget`, `expires_in`, `max_runtime`, `ttl`, `priority` and
        `labels`, as for `arcp.Session.submit`. Call it before the runtime starts.
        """
        with schedules.naming(name):
            schedules.check_options(submit_options, SubmitOptions.__optional_keys__)
            request = submission.request_for(agent, input, submit_options)
            schedule = schedules.define(name, request, Cron(cron, timezone), principal, overlap)
            self._host.schedules.add(schedule, running=self._host.running)

    def on(self, occasion: Occasion, *, name: str | None = None) -> Callable[[F], F]:
        """Register a function of a `JobInfo`, to be called at each `"question"` or `"end"`.

        It is called at least once, also across a crash, and again with back-off while it raises. A
        hook for questions may take the `arcp.events.InputRequired` too. The store knows a hook by
        its `name`, which is the function's unless it is given.
        """
        hook_functions.require_occasion(occasion)

        def register(function: F) -> F:
            if self._host.running:
                raise InvalidRequest("register hooks before the runtime starts")
            self._host.hooks.add(hook_functions.define(occasion, function, name))
            return function

        return register

    # The ways in

    @asynccontextmanager
    async def serve(
        self,
        host: str = "127.0.0.1",
        port: int = 7777,
        ssl: SSLContext | None = None,
        *,
        doors: Sequence[DoorName] = (),
    ) -> AsyncIterator[Server]:
        """Listen for WebSockets at /arcp. Port 0 takes a free one; see the server's `url`.

        `doors` opens `"http"` at /api, `"mcp"` at /mcp and `"a2a"` at /a2a on the same port. Each
        needs the extra of its name.
        """
        settings, exposed = self._host.settings, not is_loopback(host)
        if exposed and not settings.authenticator.required:
            raise InvalidRequest(f"serving on {host or 'every address'} needs tokens or auth")
        site, frame_size = RuntimeSite(self._host), settings.limits.frame_size
        gate = Gate(self._host, site, lobby := site.new_lobby(), choice.load(doors, served=True))
        listener = Listener(site, lobby, exposed=exposed, max_frame_size=frame_size)
        if doors:
            from arcp.transport.carrier import Carrier  # It needs uvicorn.

            listener.carrier = Carrier(gate, lobby)
        async with self._host.entered(), gate.running():
            try:
                port = await listener.start(host, port, ssl)
            except (OSError, OverflowError) as error:
                cause = (
                    os.strerror(code) if (code := getattr(error, "errno", 0) or 0) > 0 else error
                )
                raise InvalidRequest(f"cannot listen on {host}:{port}: {cause}") from error
            try:
                name = {"": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
                place = f"[{name}]" if ":" in name else name
                yield Server(f"{'wss' if ssl else 'ws'}://{place}:{port}/arcp", port)
            finally:
                await listener.close(self._host.close_code)

    async def serve_stdio(self) -> None:
        """Serve one session on stdin and stdout, until it ends. Prints go to stderr meanwhile."""
        with stdio.reserve_stdio() as (stdin, stdout):
            async with self._host.entered():
                link = await stdio.open_own(stdin, stdout, self._host.settings.limits.frame_size)
                self._host.accept(link)
                await link.wait_closed()

    def asgi(self, *, grace: Duration = 0, doors: Sequence[DoorName] = ()) -> Application:
        """The runtime as an ASGI application. For FastAPI or Starlette, prefer `mount`.

        At shutdown it waits up to `grace` for running jobs. `doors` is as for `serve`.
        """
        return Application(self._host, seconds(grace, "grace", zero=True), choice.load(doors))

    def mount(
        self, app: Any, path: str = "/arcp", *, grace: Duration = 0, doors: Sequence[DoorName] = ()
    ) -> None:
        """Serve at `path` of a FastAPI or Starlette `app`, and start and stop with it."""
        self.asgi(grace=grace, doors=doors).mount(app, path)

    def connect(
        self, principal: str | Principal = "local", *, dialect: Dialect = "v1"
    ) -> Connecting:
        """A session in this process, which needs no token. Await it, or use `async with`."""
        trusted = principal if isinstance(principal, Principal) else Principal(principal)
        host = self._host.for_this_caller()

        async def dial() -> Link:
            ours, theirs = memory.pair()
            host.accept(theirs, trusted=trusted)
            return ours

        async def open() -> Session:
            leave = await host.visit()
            try:
                return await open_session(Options(dial=dial, dialect=dialect), leave)
            except BaseException:
                await leave()
                raise

        return Connecting(open)

    async def drain(self, grace: Duration = 30) -> None:
        """Take no new work, and wait up to `grace` for running jobs to end.

        A job that can run again is not waited for while it only waits, and a durable one only until
        its running steps end. Call it before leaving `serve`, which then closes with the code that
        asks clients to resume.
        """
        await self._host.drain(seconds(grace, "grace", zero=True))
