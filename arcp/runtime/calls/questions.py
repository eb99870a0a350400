"""An attempt's questions: asking, checking an answer, and withdrawing what is asked no more."""

import asyncio
import logging
from functools import partial
from typing import Any

from arcp.errors import InvalidRequest
from arcp.runtime.calls import values
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.readings import Readings, TooEarly
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.scope import Scope
from arcp.runtime.calls.waits import Wait, Waits, timed_out
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs import memos
from arcp.runtime.rules import approvers, events, fingerprints
from arcp.runtime.rules.recording import ASK, ERROR, VALUE, Entry
from arcp.store import parts
from arcp.store.rows import AnswerSignal
from arcp.wire import records

audit = logging.getLogger("arcp.audit")

# An edit may have put a step before the question, which is then asked again in a moment.
_MAY_COME_BACK = 5.0
_NOT_ASKED_AGAIN = "the agent no longer asks it; if only its wording varies, give it a key="


class Questions:
    """While any is open, the job is `input_required`."""

    def __init__(
        self,
        waits: Waits,
        readings: Readings,
        recorder: Recorder,
        basics: Basics,
        stored: dict[str, bytes],
    ) -> None:
        self._readings = readings
        self._waits = waits
        self._recorder = recorder
        self._job = recorder.job
        self._journal = basics.journal
        self._open: dict[str, Wait] = {}
        self._skipped: dict[str, tuple[Entry, asyncio.TimerHandle]] = {}
        # The answers stay in memory, so that a repeat of one is recognised.
        self._answers = {
            name.removeprefix(memos.ANSWER): data
            for name, data in stored.items()
            if name.startswith((memos.ANSWER, f"{ASK}_"))
        }
        self._givers = {
            name.removeprefix(approvers.ANSWERED_BY): data
            for name, data in stored.items()
            if name.startswith(approvers.ANSWERED_BY)
        }
        self._job.on_stop(self._cancel_timers)

    async def ask(
        self, scope: Scope, call: Call, event: dict[str, Any], type: Any, timeout: float | None
    ) -> Any:
        """`event` has the question's `approvers`, if it names any."""
        id = event["request_id"] = call.legacy or call.id
        schema = fingerprints.digest(fingerprints.canonical(event.get("schema")))
        wait = Wait(scope, call, timeout, type, schema)
        body = events.encode(event, self._job.redact_json)
        if id in self._skipped:
            wait.resumed, timer = self._skipped.pop(id)
            timer.cancel()
        wait.on_close = partial(self._closed, id)
        outcome = await self._waits.wait(
            wait, partial(self._begin, id, body, event.get("approvers"))
        )
        if outcome.what == ERROR:
            raise timed_out("answer", timeout, request_id=id)
        if not self._recorder.enabled:  # Its sender must hear that it is taken before it acts.
            await self._journal.committed()
        if wait.reading is not None:
            return wait.reading.result()
        data = self._answers[id] if parts.is_reference(outcome.data) else outcome.data
        return await values.decode_recorded(self._job, scope, data, type, "the recorded answer")

    def _begin(self, id: str, body: bytes, names: list[str] | None, wait: Wait) -> None:
        job = self._job
        try:
            approvers.require_room(job.row, names or [])
        except InvalidRequest as error:  # If the agent could catch it, a replay might differ.
            job.fail(error)
        if wait.resumed is None:
            for skipped in list(self._skipped):
                self._withdraw(skipped, _NOT_ASKED_AGAIN)
        stands = id in (job.row.state.questions or ())
        same = wait.resumed is None or wait.resumed.schema == wait.schema
        same &= names == self._approvers_of(id)
        self._open[id] = wait
        job.name_approvers(id, names)
        job.note_question(id, is_open=True, waiting=True)
        if not (self._recorder.durable and stands and same):
            job.announce_question(body, is_new=not (stands and same))

    def answer(self, answer: AnswerSignal) -> bool:
        """Whether the answer is taken, now or earlier.

        Raises `InvalidRequest`, and leaves the question open, if it is of the wrong type.
        Raises `PermissionDenied` if the question is for others.
        """
        id = answer.question_id
        if (wait := self._open.get(id)) is None:
            is_same = self._answers.get(id) == answer.value
            return is_same and approvers.is_from(answer, self._givers.get(id))
        approvers.require_entitled(self._job.row, answer)
        if wait.scope.overdue:  # A deadline that has passed may yet cancel the question.
            return False
        try:
            with self._readings.deciding(answer.value):
                wait.reading = self._readings.check(answer.value, wait.type, "the answer")
        except TooEarly:
            return False
        self._answers[id] = answer.value
        stored = answer.reference or answer.value
        memos.store(self._job, self._journal, memos.ANSWER + id, stored)
        self._tell_of(answer, wait)
        self._waits.settle(wait, stored)
        if answer.reference:
            self._job.expect_to_store(len(answer.value))
        return True

    def _tell_of(self, answer: AnswerSignal, wait: Wait) -> None:
        job, id = self._job, answer.question_id
        if answer.by is not None:
            giver = self._givers[id] = answer.by.encode()
            memos.store(job, self._journal, approvers.ANSWERED_BY + id, giver)
        by, value = answer.by or job.row.principal, events.shown_value(answer.value, wait.type)
        fields = {"request_id": id, "by": by, "value": value, **self._naming(id)}
        job.report(records.INPUT_ANSWERED, f"answered by {by}", records.TOLD, **fields)
        # Any other value may be private, and a log outlasts the job.
        verdict = {b"true": ": yes", b"false": ": no"}.get(answer.value[:16].strip(), "")
        words = (by, id, job.id, job.row.agent, job.row.principal, verdict)
        audit.info("%s answers %s in %s (%s) of %s%s", *words, extra={"job_id": job.id})

    def _approvers_of(self, id: str) -> list[str] | None:
        return (self._job.row.state.approvers or {}).get(id)

    def _naming(self, id: str) -> dict[str, Any]:
        """Each event of a question has its approvers, who may see no other events."""
        return {"approvers": names} if (names := self._approvers_of(id)) else {}

    def _note_closed(self, id: str) -> None:
        self._job.name_approvers(id, None)
        self._job.note_question(id, is_open=False, waiting=bool(self._open))

    def _closed(self, id: str, wait: Wait) -> None:
        self._open.pop(id, None)
        outcome = wait.call.outcome
        if id not in (self._job.row.state.questions or ()):
            return
        # An approver sees nothing else of the job, and would not learn that it has moved on.
        tells = self._recorder.durable or self._approvers_of(id)
        if tells and (outcome is None or outcome.what != VALUE):
            self._withdraw(id, "the agent stopped waiting" if outcome is None else "it timed out")
        else:
            self._note_closed(id)

    def skipped(self, start: Entry) -> None:
        if start.kind == ASK:
            id, loop = start.legacy or start.call, asyncio.get_running_loop()
            timer = loop.call_later(_MAY_COME_BACK, self._withdraw, id, _NOT_ASKED_AGAIN)
            self._skipped[id] = start, timer

    def withdraw_unasked(self) -> None:
        """Call it when the agent has come to rest."""
        for id in self._job.row.state.questions or ():
            if id not in self._open:
                if id in self._recorder.past.starts:
                    self._recorder.forget(id)
                self._withdraw(id, _NOT_ASKED_AGAIN)

    def _withdraw(self, id: str, why: str) -> None:
        if id in self._skipped:
            self._skipped.pop(id)[1].cancel()
        message = f"the question is withdrawn: {why}"
        if why == _NOT_ASKED_AGAIN:
            self._recorder.log(message)
        self._job.report(records.INPUT_WITHDRAWN, message, request_id=id, **self._naming(id))
        self._note_closed(id)

    def _cancel_timers(self) -> None:
        for _, timer in self._skipped.values():
            timer.cancel()
