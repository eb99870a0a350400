"""`ctx.run`: a program that is run to its end, with its output kept."""

import asyncio
import os
from dataclasses import dataclass

from arcp.errors import InvalidRequest, Timeout
from arcp.runtime.agents.programs import arguments
from arcp.runtime.agents.programs.environment import Environment
from arcp.runtime.agents.programs.masking import Read
from arcp.runtime.agents.programs.sandbox import options
from arcp.runtime.agents.programs.supervisor import Supervisor
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.units import Duration, seconds

_IN_AN_ERROR = 4096  # A timeout's details have this many of the last characters of each stream.


@dataclass(frozen=True, slots=True)
class Completed:
    """What `arcp.Context.run` returns. A program that signal N ended has `returncode` 128 + N.

    `truncated` says that the middle of `stdout` or `stderr` is left out, for `run_output_size`.
    """

    returncode: int
    stdout: str
    stderr: str
    truncated: bool = False


class Run:
    """One call, with its arguments checked."""

    def __init__(
        self,
        argv: object,
        input: object,
        cwd: object,
        timeout: Duration | None,
        sandbox: object,
        environment: Environment,
    ) -> None:
        self.argv = arguments.checked(argv, "the argv of ctx.run")
        self.cwd = None if cwd is None else arguments.directory(cwd, "the cwd of ctx.run")
        self.input = arguments.stdin(input, "the input of ctx.run")
        self._timeout = None if timeout is None else seconds(timeout, "timeout")
        if sandbox is False:
            raise InvalidRequest("ctx.run always has a sandbox; runtime.command may go without")
        self._sandbox = options.chosen(sandbox) or options.Sandbox()
        self._environment = environment

    async def complete(self, job: Job, supervisor: Supervisor, most: int) -> Completed:
        """`most` is how many bytes it keeps of each stream."""
        await job.keep_pace()
        shown = {"argv": self.argv} | ({"cwd": self.cwd} if self.cwd else {})
        with _Running(job, "run", self.argv[0], args=shown) as operation:
            completed = await self._complete(job, supervisor, _Kept(most), _Kept(most))
            operation.result = {"returncode": completed.returncode}
        return completed

    async def _complete(
        self, job: Job, supervisor: Supervisor, stdout: "_Kept", stderr: "_Kept"
    ) -> Completed:
        running = supervisor.running(self.argv, self.cwd, self._environment, self._sandbox)
        async with running as program, asyncio.TaskGroup() as tasks:
            tasks.create_task(program.feed(self.input))
            tasks.create_task(stdout.take(program.stdout, job))
            tasks.create_task(stderr.take(program.stderr, job))
            exiting = tasks.create_task(program.process.wait())
            _, late = await asyncio.wait([exiting], timeout=self._timeout)
            if late:  # What it prints as it stops may say why it hung.
                await program.process.terminate()
        if late:
            streams = {"stdout": stdout, "stderr": stderr}
            raise Timeout(
                f"{os.path.basename(self.argv[0])} did not end within {self._timeout:g} s",
                details={name: kept.text()[-_IN_AN_ERROR:] for name, kept in streams.items()},
            )
        status = exiting.result()
        errors, truncated = stderr.text(), bool(stdout.left_out or stderr.left_out)
        if status and program.enclosure and (limit := program.enclosure.exceeded):
            errors += f"\n[ended at the sandbox's {limit}]\n"
        elif status and program.enclosure and (refusal := program.enclosure.refusal):
            errors += f"\n[its last request was refused: {refusal}]\n"
        return Completed(status if status >= 0 else 128 - status, stdout.text(), errors, truncated)


class _Running(Operation):
    def check(self) -> None:
        """It needs no grant, since the sandbox holds the program to the lease."""


class _Kept:
    """The start and the end of a stream, where a program says what it does and how that went."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._data = bytearray()
        self.left_out = 0

    async def take(self, read: Read, job: Job) -> None:
        while data := await read():
            self._data += data
            if len(self._data) > 2 * self._most:
                self._cut()
                await job.commons.yield_loop(job.row.principal)

    def _cut(self) -> None:
        excess, middle = max(0, len(self._data) - self._most), self._most // 2
        del self._data[middle : middle + excess]
        self.left_out += excess

    def text(self) -> str:
        self._cut()
        data, middle = self._data, self._most // 2
        if self.left_out:
            data = data[:middle] + b"\n[%d bytes left out]\n" % self.left_out + data[middle:]
        return data.decode(errors="replace")
