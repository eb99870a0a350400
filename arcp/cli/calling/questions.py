"""Answering a job's questions, from the command line or on the terminal."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from arcp import threads
from arcp.cli import text
from arcp.cli.display.output import Output, styled
from arcp.cli.exits import Failure
from arcp.cli.reading import schemas
from arcp.client.invocation import answer_if_open
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.errors import ARCPError, InvalidRequest, JobExpired, PermissionDenied
from arcp.events import InputRequired
from arcp.wire import features

_POLL = 0.5


class Unanswerable(Failure):
    """The job would wait in vain."""


class Interviewer:
    """Gets each question of a job answered: from `answers`, or else at the keyboard."""

    def __init__(
        self, session: Session, output: Output, answers: Sequence[str] = (), *, alone: bool = False
    ) -> None:
        """`alone` means that no other process can reach the job."""
        self._lists_questions = features.DETAILS in session.features
        self._output = output
        self._answers = list(answers)
        self._alone = alone
        self._at_keyboard = output.interactive and sys.stdin is not None and sys.stdin.isatty()
        self._typing: asyncio.Future[bytes] | None = None

    async def attend(self, job: Job, question: InputRequired) -> None:
        """Return once it is answered or closed, or left for someone else."""
        if not await self._is_open(job, question):
            return
        if self._answers:
            try:
                await _send(job, question, self._answers.pop(0))
            except (InvalidRequest, Failure) as error:
                raise Unanswerable(f"--answer to {question.prompt!r}: {error.message}") from None
        elif not (self._at_keyboard and await self._ask(job, question)):
            if self._alone:
                raise Unanswerable(f"the job asks {question.prompt!r}; give an --answer")
            if not self._output.as_json:
                self._output.note(
                    (f"The job asks: {text.one_line(question.prompt)}\n", "bold"),
                    (f"It waits for `arcp answer {job.id} VALUE`", "dim"),
                )

    async def _ask(self, job: Job, question: InputRequired) -> bool:
        """False if the person at the terminal will not or may not answer."""
        console, hint = self._output.console, schemas.hint(question.schema)
        closed = asyncio.create_task(self._until_closed(job, question))
        try:
            while True:
                prompt = [("? ", "bold yellow"), (question.prompt, "bold")]
                prompt.append((f" ({hint}) " if hint else " ", "dim"))
                self._discard_typeahead()
                console.print(styled(prompt), end="", soft_wrap=True)
                # A read cannot be withdrawn, so one left over serves the next question.
                self._typing = self._typing or asyncio.create_task(
                    threads.run(os.read, sys.stdin.fileno(), 65536)
                )
                either: list[asyncio.Future[Any]] = [self._typing, closed]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not self._typing.done():
                    self._output.note(("(no longer open)", "dim"))
                    return True
                typed, self._typing = self._typing.result(), None
                if not typed:
                    console.print()
                    return False
                try:
                    await _send(job, question, typed.decode(errors="replace").rstrip("\r\n"))
                except (InvalidRequest, PermissionDenied, Failure) as error:
                    self._output.note((error.message, "red"))
                    if isinstance(error, PermissionDenied):
                        return False
                else:
                    return True
        except asyncio.CancelledError:
            console.print()
            raise
        finally:
            closed.cancel()

    def _discard_typeahead(self) -> None:
        """A "y" meant for a question that has closed must not approve the next one."""
        if self._typing is not None and self._typing.done():
            self._typing = None
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):
                termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)

    async def _is_open(self, job: Job, question: InputRequired) -> bool:
        try:
            return not self._lists_questions or question.request_id in (await job.info()).questions
        except JobExpired:  # Its result still comes to a caller that follows it.
            return False

    async def _until_closed(self, job: Job, question: InputRequired) -> None:
        with suppress(ARCPError):  # The job's events will raise it again.
            if self._lists_questions:
                while await self._is_open(job, question):
                    await asyncio.sleep(_POLL)
            else:
                await job.result()


async def _send(job: Job, question: InputRequired, written: str) -> None:
    with suppress(JobExpired):
        await answer_if_open(job, question.request_id, schemas.value_of(written, question.schema))
