"""A program as an agent."""

import asyncio
import codecs
import copy
import inspect
import os
import re
import signal
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any

from arcp import pieces
from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.runtime.agents import signatures
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.programs.environment import Environment
from arcp.runtime.agents.programs.masking import Read, masked
from arcp.runtime.agents.programs.process import STDERR, STDOUT, Process, running
from arcp.runtime.calls import values
from arcp.runtime.core import tracing
from arcp.runtime.models.routes import APIS, Api
from arcp.values import ArtifactRef

Argv = Sequence[str | os.PathLike[str] | int | float]

_LINE_END = re.compile(r"[\r\n]+")
_LONGEST_LINE = 16 * 1024
_LAST_LINES = 10


class Command:
    input_type: Any = Any
    description: str | None = None

    def __init__(
        self,
        name: str,
        argv: Argv | Callable[..., Any],
        *,
        content_type: str | None,
        cwd: str | os.PathLike[str] | None,
        environment: Environment,
    ) -> None:
        self._what = f"the argv of {name}"
        self._content_type = content_type
        self._cwd = cwd
        self._environment = environment
        if callable(argv):
            signature = signatures.read(argv, self._what)
            self._argv, self.input_type = signature.call, signature.input.type
            self.description = signatures.description_of(argv)
        else:
            fixed = _arguments(argv, self._what)
            self._argv = lambda input, ctx: fixed

    async def run(self, input: Any, ctx: Context) -> None:
        built = self._argv(input, ctx)
        argv = _arguments(await built if inspect.isawaitable(built) else built, self._what)
        # An empty one hides the runtime's own, which is of another trace.
        state = tracing.tracestate(ctx._job.row) or ""
        gateway = _gateway(ctx)
        env = self._environment.build(
            gateway, ARCP_JOB_ID=ctx.job_id, TRACEPARENT=ctx.traceparent, TRACESTATE=state
        )
        stdin = await _stdin(input, ctx)
        commons = ctx._basics.commons
        last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(commons.programs.place(ctx.principal))
            try:
                async with commons.starts.place(ctx.principal):
                    process = await stack.enter_async_context(running(argv, self._cwd, env))
            except OSError as error:
                place = f": {error.filename}" if error.filename not in (None, argv[0]) else ""
                problem = f"cannot run {argv[0]}: {error.strerror}{place}"
                raise InternalError(problem, retryable=False) from error
            stdout: Read = partial(process.read, STDOUT)
            stderr: Read = partial(process.read, STDERR)
            for key in {access["api_key"].encode() for access in gateway.values()}:
                stdout, stderr = (masked(read, key, ctx._job.redact) for read in (stdout, stderr))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_feed(process, stdin))
                tasks.create_task(_report(stderr, ctx, last_lines))
                tasks.create_task(self._stream(stdout, ctx))
                status = await process.wait()
        if status != 0:
            refusal = ctx.models._last_refusal if gateway else None
            raise _failure(argv[0], status, list(last_lines), refusal)

    async def _stream(self, read: Read, ctx: Context) -> None:
        kind = self._content_type
        if kind is None:
            await _stream_either(read, ctx)
        elif kind.startswith(("text/", "application/json")):
            decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
            while data := await read():
                await ctx.write(decoder.decode(data), content_type=kind)
            await ctx.write(decoder.decode(b"", final=True), content_type=kind)
        else:
            while data := await read():
                await ctx.write(data, content_type=kind)
            await ctx.write(b"", content_type=kind)


def _gateway(ctx: Context) -> dict[Api, Mapping[str, str]]:
    """The base URL and the job's key for each API that the program may call."""
    if not (ctx._job.row.spec.lease or {}).get("model.use"):
        return {}
    return {api: getattr(ctx.models, api) for api in APIS if ctx.models._has_route(api)}


def _arguments(argv: object, what: str) -> list[str]:
    if isinstance(argv, str | bytes) or not isinstance(argv, Sequence) or not argv:
        raise InvalidRequest(f'{what} must be a list like ["git", "log"]; no shell splits it')
    arguments = []
    for argument in argv:
        if isinstance(argument, bool) or not isinstance(argument, str | os.PathLike | int | float):
            raise InvalidRequest(f"{what} takes text, paths and numbers, not {argument!r:.200}")
        text = os.fsdecode(argument) if isinstance(argument, os.PathLike) else f"{argument}"
        if "\0" in text:
            raise InvalidRequest(f"{what} cannot hold a NUL character")
        arguments.append(text)
    return arguments


async def _stdin(input: Any, ctx: Context) -> pieces.Source:
    if isinstance(input, ArtifactRef):
        return await ctx._artifact(input)
    if isinstance(input, str | bytes):
        return input
    return b"" if input is None else await values.encode(ctx._job, input, "the input") + b"\n"


async def _feed(process: Process, source: pieces.Source) -> None:
    async with aclosing(pieces.split(source)) as parts:
        async for piece, _ in parts:
            if not await process.write(piece):
                break
    process.close_stdin()


async def _stream_either(read: Read, ctx: Context) -> None:
    """Text if all of it is UTF-8 without a NUL, else the exact bytes."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    held = b""  # A read may end in the middle of a character.
    while data := await read():
        held += data
        try:
            text = decoder.decode(data)
        except UnicodeDecodeError:
            break
        if "\0" in text:
            break
        await ctx.write(text)
        held, _ = decoder.getstate()
    await ctx.write("")
    if held:
        ctx._output.turn_binary()
        await ctx.write(held)
        while data and (data := await read()):
            await ctx.write(data)


async def _report(read: Read, ctx: Context, last_lines: deque[str]) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    unfinished, more = "", True
    while more:
        data = await read()
        more = bool(data)
        *lines, unfinished = _LINE_END.split(unfinished + decoder.decode(data, final=not more))
        if not more or len(unfinished) >= _LONGEST_LINE:
            lines.append(unfinished)
            unfinished = ""
        for line in lines:
            for start in range(0, len(line), _LONGEST_LINE):
                await ctx.log(line[start : start + _LONGEST_LINE])
            if line.strip():
                last_lines.append(line[:500])
        await ctx._job.keep_pace()  # Empty lines make no events, and so no pauses.


def _failure(
    program: str, status: int, last_lines: list[str], refusal: ARCPError | None
) -> ARCPError:
    details = {"exit_status": status, "stderr": last_lines}
    if refusal is not None:
        failure = copy.copy(refusal)
        failure.details |= details
        return failure
    how = f"exited with status {status}"
    if status < 0:
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return InternalError(
        f"{os.path.basename(program)} {how}" + (f": {last_lines[-1]}" if last_lines else ""),
        retryable=False,
        details=details,
    )
