"""Seeing a new job through, from its submit to its result. An interruption cancels it."""

import asyncio
from collections.abc import Coroutine, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from arcp.cli import exits, text
from arcp.cli.calling.arguments import OUTPUT_FILE
from arcp.cli.calling.client import Client
from arcp.cli.calling.following import Detail, Follower
from arcp.cli.calling.interviewer import Interviewer, Unanswerable
from arcp.cli.display import amounts
from arcp.cli.display.output import destination
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Option
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.errors import ARCPError, InvalidRequest

_CANCEL_TIMEOUT = 10.0

OPTIONS = (
    Option(
        "--answer", metavar="VALUE", multiple=True, help="Answer the next question. Repeatable."
    ),
    Option("--detach", "-d", help="Print the job's id, and leave it running."),
    OUTPUT_FILE,
    Option("--quiet", "-q", help="Show no events."),
    Option("--verbose", "-v", help="Show every event."),
)


class Running:
    """What a command does with the job that it submits, as the `OPTIONS` chose."""

    def __init__(
        self,
        client: Client,
        answer: Sequence[str],
        detach: bool,
        file: Path | None,
        quiet: bool,
        verbose: bool,
    ) -> None:
        if detach and (file or answer):
            raise Failure("--detach cannot go with --output or --answer, which need it to stay")
        self._client = client
        self._output = client.output
        self._answers = answer
        self._detach = detach
        self._path = destination(file)
        self._quiet = quiet
        self._detail = Detail.NOTHING if quiet else Detail.EVERYTHING if verbose else Detail.USUAL

    async def accepted(self, submit: Coroutine[Any, Any, Job]) -> Job:
        client, submitting = self._client, asyncio.create_task(submit)
        try:
            return await asyncio.shield(submitting)
        except asyncio.CancelledError:
            # The request has left, and only its acceptance will name the job to cancel.
            if not client.as_json:
                client.output.note(("Cancelling as soon as the job is accepted", "dim"))
            try:
                job = await asyncio.wait_for(submitting, _CANCEL_TIMEOUT)
                client.interruption = await _cancel(job)
            except (ARCPError, Failure, TimeoutError) as error:
                if exits.failure_of(error).status != exits.USAGE or isinstance(error, TimeoutError):
                    client.interruption = "interrupted; the job may have started: see `arcp jobs`"
            raise

    async def attend(
        self, session: Session, job: Job, *, alone: bool = False, delayed: bool = False
    ) -> None:
        """`alone` means that no other process can reach the job."""
        output = self._output
        if output.interactive and not (self._quiet or self._detach or alone):
            output.note((job.id, "dim"))
        try:
            start = await _start_of(job) if delayed else None
            if start is not None:
                self._say_start(job, start)
            if not self._detach:
                asker = Interviewer(
                    session, job, output, self._answers, alone=alone, converses=True
                )
                await Follower(job, output, asker, self._detail).deliver(self._path)
                return
        except (asyncio.CancelledError, BrokenPipeError, Unanswerable):
            self._client.interruption = await _cancel(job)
            raise
        except (ARCPError, OSError) as error:
            failure = exits.failure_of(error)
            if not alone:
                failure.message += f"; the job is left to `arcp result {job.id}`"
            raise failure from error
        if output.as_json:
            output.json({"id": job.id, "agent": job.agent} | ({"start_at": start} if start else {}))
        else:
            output.line((job.id, ""))

    def _say_start(self, job: Job, start: datetime) -> None:
        if self._quiet:
            return
        if not self._output.as_json:
            self._output.note((f"The job starts at {amounts.coming(start)}", ""))
        elif not self._detach:
            fields = {"kind": "delayed", "job_id": job.id, "start_at": start}
            self._output.note((text.json(fields), ""))


async def _start_of(job: Job) -> datetime | None:
    """The runtime is asked, since a repeat keeps the time of the first submit."""
    try:
        info = await job.info()
    except ARCPError:  # The job is accepted all the same, and its id must still be printed.
        return None
    return info.start_at if info.status == "pending" else None


async def _cancel(job: Job) -> str:
    """Cancel `job`, and return what to tell the user."""
    try:
        async with asyncio.timeout(_CANCEL_TIMEOUT):
            await job.cancel("the command was interrupted")
    except InvalidRequest:
        return f"interrupted; {job.id} had already ended"
    except (ARCPError, TimeoutError):
        return f"interrupted; the job may still run: try `arcp cancel {job.id}`"
    return f"interrupted; {job.id} is cancelled"
