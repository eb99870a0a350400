"""A program as an agent."""

import asyncio
import codecs
import copy
import inspect
import os
import re
import signal
from collections import deque
from collections.abc import Callable
from typing import Any

from arcp import pieces
from arcp.errors import ARCPError, InternalError
from arcp.runtime.agents import signatures
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.programs import arguments
from arcp.runtime.agents.programs.arguments import Argv
from arcp.runtime.agents.programs.environment import Environment
from arcp.runtime.agents.programs.masking import Read
from arcp.runtime.agents.programs.sandbox.enclosure import Enclosure
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.calls import values
from arcp.values import ArtifactRef

_LINE_END = re.compile(r"[\r\n]+")
_LONGEST_LINE = 16 * 1024
_LAST_LINES = 10


class _Part:
    """The argv or the cwd of a command: a value, or a function of `(input)` or `(input, ctx)`."""

    input_type: Any = Any

    def __init__(self, given: Any, what: str, check: Callable[[object, str], Any]) -> None:
        self._what = what
        self._check = check
        if callable(given):
            signature = signatures.read(given, what)
            self._build, self.input_type = signature.call, signature.input.type
        else:
            fixed = check(given, what)
            self._build = lambda input, ctx: fixed

    async def value(self, input: Any, ctx: Context) -> Any:
        built = self._build(input, ctx)
        return self._check(await built if inspect.isawaitable(built) else built, self._what)


class Command:
    def __init__(
        self,
        name: str,
        argv: Argv | Callable[..., Any],
        *,
        content_type: str | None,
        cwd: str | os.PathLike[str] | Callable[..., Any] | None,
        environment: Environment,
        sandbox: Sandbox | None,
    ) -> None:
        self._argv = _Part(argv, f"the argv of {name}", arguments.checked)
        self._cwd = None if cwd is None else _Part(cwd, f"the cwd of {name}", arguments.directory)
        self._content_type = content_type
        self._environment = environment
        self._sandbox = sandbox
        self.description = signatures.description_of(argv) if callable(argv) else None
        self.input_type = self._argv.input_type
        if self.input_type is Any and self._cwd is not None:
            self.input_type = self._cwd.input_type

    async def run(self, input: Any, ctx: Context) -> None:
        argv = await self._argv.value(input, ctx)
        cwd = None if self._cwd is None else await self._cwd.value(input, ctx)
        stdin = await _stdin(input, ctx)
        last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        running = ctx._programs.running(argv, cwd, self._environment, self._sandbox)
        async with running as program, asyncio.TaskGroup() as tasks:
            tasks.create_task(program.feed(stdin))
            tasks.create_task(_report(program.stderr, ctx, last_lines))
            tasks.create_task(self._stream(program.stdout, ctx))
            status = await program.process.wait()
        if status != 0:
            refusal = ctx.models._last_refusal
            raise _failure(argv[0], status, list(last_lines), refusal, program.enclosure)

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


async def _stdin(input: Any, ctx: Context) -> pieces.Source:
    if isinstance(input, ArtifactRef):
        return await ctx._artifact(input)
    if isinstance(input, str | bytes):
        return input
    return b"" if input is None else await values.encode(ctx._job, input, "the input") + b"\n"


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
    program: str,
    status: int,
    last_lines: list[str],
    refusal: ARCPError | None,
    enclosure: Enclosure | None,
) -> ARCPError:
    name, details = os.path.basename(program), {"exit_status": status, "stderr": last_lines}
    if enclosure is not None and enclosure.exceeded:
        problem = f"{name} was ended at the sandbox's {enclosure.exceeded}"
        return InternalError(problem, retryable=False, details=details)
    if refusal is not None:
        failure = copy.copy(refusal)
        failure.details |= details
        return failure
    problem = f"{name} exited with status {status}"
    if status < 0:
        problem = f"{name} was ended by signal {-status} ({signal.strsignal(-status)})"
    if last_lines:
        problem += f": {last_lines[-1]}"
    if enclosure is not None and enclosure.refusal:
        problem += f" (its last request was refused: {enclosure.refusal})"
    return InternalError(problem, retryable=False, details=details)
