"""The programs of one attempt. None outlasts it."""

import asyncio
import errno
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from arcp import pieces
from arcp.errors import InternalError
from arcp.runtime.agents.models import Models
from arcp.runtime.agents.programs import unconfined
from arcp.runtime.agents.programs.environment import Environment
from arcp.runtime.agents.programs.launch import Orders
from arcp.runtime.agents.programs.masking import Read, masked
from arcp.runtime.agents.programs.process import STDERR, STDOUT, Process
from arcp.runtime.agents.programs.sandbox.enclosure import Enclosure
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.core import tracing
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import Job
from arcp.runtime.models.routes import APIS, Api
from arcp.throttle import Throttle

logger = logging.getLogger("arcp.runtime")

_warnings = Throttle()


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    process: Process
    stdout: Read
    stderr: Read
    enclosure: Enclosure | None

    async def feed(self, source: pieces.Source) -> None:
        async with aclosing(pieces.split(source)) as parts:
            async for piece, _ in parts:
                if not await self.process.write(piece):
                    break
        self.process.close_stdin()


class Supervisor:
    def __init__(self, job: Job, basics: Basics, models: Models) -> None:
        self._job = job
        self._basics = basics
        self._models = models
        self._running: set[Program] = set()
        self._handing_over = False
        self._stopped = asyncio.Event()
        job.on_stop(self._stop)

    @asynccontextmanager
    async def running(
        self, argv: list[str], cwd: str | None, environment: Environment, sandbox: Sandbox | None
    ) -> AsyncIterator[Program]:
        job, gateway = self._job, self._gateway()
        # An empty one hides the runtime's own, which is of another trace.
        own = {"ARCP_JOB_ID": job.id, "TRACESTATE": tracing.tracestate(job.row) or ""}
        own["TRACEPARENT"] = tracing.traceparent(job.row)
        enclosure = None
        if sandbox is not None:
            ports = (urlsplit(access["base_url"]).port for access in gateway.values())
            enclosure = Enclosure(job, self._basics, sandbox, next(ports, None))
            own |= enclosure.variables()
        orders = Orders(argv, cwd, environment.build(gateway, **own))
        async with AsyncExitStack() as stack:
            if job.commons.programs.would_queue(job.row.principal) and _warnings.allows():
                logger.warning(
                    "programs wait for their turn; raise `ulimit -n` to run more at once"
                )
            await stack.enter_async_context(job.commons.programs.place(job.row.principal))
            await self._unless_handing_over()
            start = unconfined.started if enclosure is None else enclosure.started
            turn = partial(job.commons.starts.place, job.row.principal)
            try:
                process = await stack.enter_async_context(start(orders, turn))
            except OSError as error:
                raise _not_started(argv[0], error) from error
            stdout: Read = partial(self._read, process, STDOUT)
            stderr: Read = partial(self._read, process, STDERR)
            for key in {access["api_key"].encode() for access in gateway.values()}:
                stdout, stderr = (masked(read, key, job.redact) for read in (stdout, stderr))
            program = Program(process, stdout, stderr, enclosure)
            if self._handing_over or job.over:
                process.kill()  # Another node may be starting it already.
            job.require_live()
            self._running.add(program)
            job.end_programs = self._hand_over
            try:
                yield program
            finally:
                try:
                    await stack.aclose()
                finally:
                    self._running.remove(program)
                    job.end_programs = self._hand_over if self._running else None
        await self._unless_handing_over()  # Its output may have ended long before it did.
        job.require_live()

    def _gateway(self) -> dict[Api, Mapping[str, str]]:
        """The base URL and the job's key for each API that the program may call."""
        if not (self._job.row.spec.lease or {}).get("model.use"):
            return {}
        return {api: getattr(self._models, api) for api in APIS if self._models._has_route(api)}

    async def _read(self, process: Process, fd: int) -> bytes:
        if not (data := await process.read(fd)):
            await self._unless_handing_over()
        return data

    async def _hand_over(self) -> None:
        """End them before another node may start them again. Their ends must not end the job."""
        self._handing_over = True
        await asyncio.gather(*(program.process.end() for program in self._running))

    async def _unless_handing_over(self) -> None:
        if self._handing_over:
            await self._stopped.wait()

    def _stop(self) -> None:
        """A task that the agent has left behind is not cancelled, and may be running one."""
        self._stopped.set()
        for program in self._running:
            if program.enclosure is not None:
                program.enclosure.cut_off()
            self._basics.tasks.spawn(program.process.end())


def _not_started(program: str, error: OSError) -> InternalError:
    problem = f"cannot run {program}: {error.strerror}"
    if error.filename not in (None, program):
        problem += f": {error.filename}"
    if error.errno == errno.E2BIG:
        problem += "; pass long text as its input"
    return InternalError(problem, retryable=False)
