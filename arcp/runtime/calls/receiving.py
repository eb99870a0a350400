"""`ctx.receive`: giving each message of the inbox to one open call whose type it fits."""

from typing import Any

from arcp.errors import InvalidRequest
from arcp.runtime.calls import values
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.readings import Readings, TooEarly
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.scope import Scope
from arcp.runtime.calls.waits import Wait, Waits, timed_out
from arcp.runtime.jobs.inbox import Inbox
from arcp.runtime.rules import events
from arcp.runtime.rules.recording import DROPPED, ERROR, RECEIVE, Entry
from arcp.store.rows import MessageSignal
from arcp.wire import records


class Receiving:
    def __init__(self, waits: Waits, readings: Readings, inbox: Inbox, recorder: Recorder) -> None:
        self._readings = readings
        self._waits = waits
        self._inbox = inbox
        self._recorder = recorder
        self._job = recorder.job
        self._logged = 0

    async def receive(self, scope: Scope, call: Call, type: Any, timeout: float | None) -> Any:
        wait = Wait(scope, call, timeout, type)
        try:
            outcome = await self._waits.wait(wait, self._begin)
        finally:
            unseen = None if call.handed or call.outcome is None else call.outcome.message
            if unseen is not None and not self._job.over:
                self._inbox.put_back(unseen)
                self._deliver()
        if outcome.what == ERROR or outcome.message is None:
            raise timed_out("message", timeout)
        data = self._inbox.hand_out(outcome.message)
        if wait.reading is not None:
            return wait.reading.result()
        return await values.decode_recorded(self._job, scope, data, type, "the recorded message")

    def _begin(self, wait: Wait) -> None:
        self._job.note(message_schema=events.storable_schema(wait.type))
        if self._inbox.unread:
            sent_at = min(self._inbox.unread[0].sent_at, wait.deadline or float("inf"))
            self._waits.in_order(wait, sent_at, self._deliver)

    def take(self, signal: MessageSignal) -> bool:
        """False if it is too early to check its type. Raises if it is refused."""
        if self._inbox.has_had(signal.message_id):
            return True
        state = self._job.row.state
        if state.resuming and "message" in (state.waiting or ()):
            return False
        if self._inbox.unread or not (open := self._open()):
            self._inbox.add(signal)
            return True
        if open[0].scope.overdue:  # A deadline that has passed comes first.
            return False
        try:
            wait = self._first_that_fits(open, signal.value)
        except TooEarly:
            return False
        self._inbox.add(signal)
        self._give_next(wait)
        return True

    def _give_next(self, wait: Wait) -> None:
        """The log has a message only from here on, since its type tells what in it is secret."""
        message = self._inbox.take()
        if message.number > self._logged:  # A cancelled call puts its message back.
            self._logged = message.number
            fields = {
                "message_id": message.id,
                "value": events.shown_value(message.value, wait.type),
            }
            text = f"message {message.number} is received"
            self._job.report(records.MESSAGE_RECEIVED, text, records.TOLD, **fields)
        self._waits.settle(wait, b"", message=message.id)

    def _open(self) -> list[Wait]:
        return [wait for wait in self._waits.open if wait.call.kind == RECEIVE]

    def _deliver(self) -> None:
        while self._inbox.unread and (open := self._open()):
            message = self._inbox.unread[0]
            try:
                wait = self._first_that_fits(open, message.value)
            except TooEarly:
                self._put_off(open)
                return
            except Exception as error:  # It was sent early, so its sender could not be told.
                self._inbox.hand_out(self._inbox.take().id)
                self._recorder.write(Entry(DROPPED, "", message=message.id))
                self._job.warn(f"message {message.number} is refused: {str(error)[:1000]}")
            else:
                self._give_next(wait)

    def _put_off(self, open: list[Wait]) -> None:
        changed = self._readings.changed
        assert changed is not None

        def go_on(_: object) -> None:
            for wait in open:
                if wait.put_off is changed:
                    wait.put_off = None
            if not self._job.over:
                self._deliver()

        changed.add_done_callback(go_on)
        for wait in open:
            wait.put_off = changed

    def _first_that_fits(self, open: list[Wait], value: bytes) -> Wait:
        refusal: InvalidRequest | None = None
        with self._readings.deciding(value):
            for wait in open:
                try:
                    wait.reading = self._readings.check(value, wait.type, "the message")
                except InvalidRequest as error:
                    refusal = refusal or error
                else:
                    return wait
            assert refusal is not None
            raise refusal
