"""Giving a job the answers and the messages that it waits for."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from arcp import events
from arcp.cli import exits, text
from arcp.cli.display.meter import Meter
from arcp.cli.display.output import Line, Output
from arcp.cli.exits import Failure
from arcp.cli.reading import schemas
from arcp.cli.reading.lines import Lines
from arcp.client.invocation import offer
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.errors import ARCPError, InvalidRequest, PermissionDenied
from arcp.events import InputRequired
from arcp.wire import features

# No event says that a job waits for a message, and none is read while a person answers a question.
# So the job is looked up: soon after any news, and then less and less often.
_SOONEST = 0.05
_LATEST = 0.5


class Unanswerable(Failure):
    """The job would wait in vain."""


@dataclass(frozen=True)
class _Message:
    schema: dict[str, Any] | None


_Wanted = InputRequired | _Message


class Interviewer:
    """Answers questions from `answers`, or else at the keyboard, and sends stdin as messages."""

    def __init__(
        self,
        session: Session,
        job: Job,
        output: Output,
        answers: Sequence[str] = (),
        *,
        alone: bool = False,
        converses: bool = False,
    ) -> None:
        """`alone` means that no other process can reach the job. Only `converses` sends stdin."""
        self._job = job
        self._principal = session.principal
        self._output = output
        self._answers = list(answers)
        self._alone = alone
        self._converses = converses
        self._lists_questions = features.DETAILS in session.features
        self._minds_messages = features.CONVERSATION in session.features
        self._lines = Lines()
        self._at_keyboard = output.interactive and self._lines.on_terminal
        self._questions: dict[str, InputRequired] = {}  # We have yet to attend to these.
        self._answered: set[str] = set()
        self._sent = 0  # So many of our messages have yet to come back as events.
        self._news = asyncio.Event()
        self._delay = _SOONEST
        self._screen_free = asyncio.Event()
        self._screen_free.set()

    def notice(self, event: events.Event) -> None:
        """Call it with each event, once that has been shown."""
        if isinstance(event, InputRequired):
            self._questions[event.request_id] = event
        elif isinstance(event, events.Withdrawn | events.Answered):
            self._questions.pop(event.request_id, None)
        elif isinstance(event, events.Received):
            self._sent = max(0, self._sent - 1)
        elif not isinstance(event, events.Text):
            return
        self._news.set()

    def is_echo(self, event: events.Event) -> bool:
        """Whether it only repeats what this command has given the job. Ask before `notice`."""
        if isinstance(event, events.Answered):
            return event.request_id in self._answered and event.by == self._principal
        return isinstance(event, events.Received) and self._sent > 0

    async def screen_free(self) -> None:
        """Wait while a person answers a question, so that no event breaks into their line."""
        await self._screen_free.wait()

    async def attend(self, meter: Meter, catch_up: Callable[[], None]) -> None:
        """Runs until it is cancelled, or raises `Unanswerable`. `catch_up` precedes each prompt."""
        while True:
            await self._pause()
            while (wanted := await self._wanted()) is not None:
                with meter.paused():
                    catch_up()
                    if isinstance(wanted, InputRequired):
                        await self._answer(wanted)
                    else:
                        await self._send_message(wanted)
                self._delay = _SOONEST

    # What the job waits for

    async def _pause(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._delay):
                await self._news.wait()
        self._delay = min(2 * self._delay, _LATEST)
        if self._news.is_set():
            await asyncio.sleep(_SOONEST)  # Text comes in many pieces.
            self._news.clear()
            self._delay = _SOONEST

    async def _wanted(self) -> _Wanted | None:
        if not self._lists_questions:
            return next(iter(self._questions.values()), None)
        if not (self._questions or self._minds_messages):
            return None
        try:
            info = await self._job.info()
        except ARCPError:  # If the error lasts, the job's events will raise it too.
            return None
        # A question that is not listed is kept: a job that starts again may still ask it.
        for id, question in self._questions.items():
            if id in info.questions:
                return question
        if self._minds_messages and info.waiting_for == "message":
            return _Message(info.message_schema)
        return None

    async def _until_unwanted(self, wanted: _Wanted) -> None:
        while True:
            await self._pause()
            if await self._wanted() != wanted:
                return
            if self._at_keyboard and not self._output.prompting:  # An event has displaced it.
                self._output.prompt(*_prompt(wanted))

    # Giving it

    async def _answer(self, question: InputRequired) -> None:
        if question.approvers and self._principal not in question.approvers:
            self._leave_to_approvers(question, text.alternatives(question.approvers))
        elif self._answers:
            try:
                await self._give(question, self._answers.pop(0))
            except (InvalidRequest, Failure) as error:
                raise Unanswerable(f"--answer to {question.prompt!r}: {error.message}") from None
        elif not (self._at_keyboard and await self._ask(question)):
            if self._alone:
                raise Unanswerable(f"the job asks {question.prompt!r}; give an --answer")
            self._questions.pop(question.request_id, None)
            self._leave_to("answer", f"The job asks: {text.one_line(question.prompt)}")

    async def _ask(self, question: InputRequired) -> bool:
        if self._lists_questions:  # Otherwise only the events can show that it has closed.
            self._screen_free.clear()
        try:
            return await self._take_line(question)
        finally:
            self._screen_free.set()

    async def _send_message(self, message: _Message) -> None:
        if not (self._converses and await self._take_line(message)):
            if self._alone:
                raise Unanswerable("the job waits for a message, and stdin has ended")
            self._minds_messages = False
            self._leave_to("send", "The job wants a message")

    def _leave_to_approvers(self, question: InputRequired, names: str) -> None:
        if self._alone:
            raise Unanswerable(
                f"the job asks {question.prompt!r}, which only {names} may answer; "
                "they can reach it under `arcp serve`, but not under --app"
            )
        self._questions.pop(question.request_id, None)
        if not self._output.as_json:
            self._output.note(
                (f"The job asks: {text.one_line(question.prompt)}\n", "bold"),
                (f"It waits for {names} to run `arcp answer {self._job.id} VALUE`", "dim"),
            )

    def _leave_to(self, command: str, need: str) -> None:
        if not self._output.as_json:
            self._output.note(
                (f"{need}\n", "bold"),
                (f"It waits for `arcp {command} {self._job.id} VALUE`", "dim"),
            )

    async def _take_line(self, wanted: _Wanted) -> bool:
        """Give the job a line, if it still wants one. False if the user will not, or may not."""
        asked = isinstance(wanted, InputRequired)
        if asked:  # A "y" that was meant for something else must not approve this.
            self._lines.discard_typeahead()
        if self._at_keyboard:
            self._output.prompt(*_prompt(wanted))
        reading = asyncio.create_task(self._lines.next())
        unwanted = asyncio.create_task(self._until_unwanted(wanted))
        try:
            done, _ = await asyncio.wait([reading, unwanted], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()
            unwanted.cancel()
        if reading not in done:
            if asked:
                self._lines.discard_typeahead()
                self._output.note(("(no longer open)", "dim"))
            return True
        if (line := reading.result()) is None:
            return False
        self._output.prompt_answered()
        try:
            await self._give(wanted, line)
        except (InvalidRequest, PermissionDenied, Failure) as error:
            self._show_refusal(exits.failure_of(error))
            return not isinstance(error, PermissionDenied)
        return True

    async def _give(self, wanted: _Wanted, written: str) -> None:
        if isinstance(wanted, InputRequired):
            answer = schemas.value_of(written, wanted.schema)
            self._screen_free.set()  # If the answer has to wait, an event says why.
            self._answered.add(wanted.request_id)  # Its event may come before the reply.
            await offer(lambda: self._job.answer(wanted.request_id, answer))
            self._questions.pop(wanted.request_id, None)
        else:
            message = schemas.value_of(written, wanted.schema, "the message")
            self._sent += 1
            try:
                await offer(lambda: self._job.send(message))
            except ARCPError:
                self._sent = max(0, self._sent - 1)
                raise

    def _show_refusal(self, failure: Failure) -> None:
        if self._output.as_json:
            exits.report(failure, as_json=True)
        else:
            self._output.note((failure.message, "red"))


def _prompt(wanted: _Wanted) -> Line:
    hint = schemas.hint(wanted.schema)
    if isinstance(wanted, InputRequired):
        after = f" ({hint}) " if hint else " "
        return [("? ", "bold yellow"), (wanted.prompt, "bold"), (after, "dim")]
    return [(f"({hint}) " if hint else "", "dim"), ("> ", "bold cyan")]
