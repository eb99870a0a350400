"""Recording a durable attempt's model calls, and giving them back in a replay.

`rules/model_records.py` says which record a request takes. A record that no replay will ask for
is forgotten or shelved, or a later, equal request would get its answer.
"""

import asyncio
import math
from collections import deque
from itertools import count
from typing import NamedTuple

from arcp.ids import new_id
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.echo import Echo
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.running_steps import RunningSteps
from arcp.runtime.calls.scope import Scope
from arcp.runtime.rules import model_records
from arcp.runtime.rules.model_records import Answer, Identity, Unclaimed
from arcp.runtime.rules.recording import ANSWERED, MODEL, REWORDED, SHELVED, Entry, describe

# Waits are counted in ticks, so that a loop that was blocked has not used up their patience.
_TICK = 0.01
_TICKS_FOR_A_RIVAL = 100
_TICKS_FOR_A_LONE_CALL = 200
_MOST_RIVALS = 8
_PACKED_ON_THE_LOOP = 256 * 1024

_VARIES = (
    "Something in its messages varies from run to run, such as the time, or the result of a tool "
    "that is not guarded"
)


class NewCall:
    """A request that has no record yet. It is either kept or abandoned."""

    def __init__(
        self, calls: "ModelCalls", recorder: Recorder, record: Entry, running: RunningSteps
    ) -> None:
        self.record = record
        self.request = model_records.identity_of(record)
        # One of these made it. With none, any of the agent's code may have.
        self.steps = running.at_work()
        self._amid = tuple(running.scopes)
        self._calls = calls
        self._recorder = recorder

    async def prepare(self, answer: Answer, *, failed: bool) -> None:
        """Come before `keep`, which can then share a commit with the call's charge."""
        job, record = self._recorder.job, self.record
        answer = answer._replace(body=job.redact(answer.body))
        if len(answer.body) > _PACKED_ON_THE_LOOP:
            record.data = await job.in_thread(model_records.pack, answer)
        else:
            record.data = model_records.pack(answer)
        record.failed = failed
        as_call = Call(record.call, MODEL, record.name, own=False, thread=None)
        record.in_pieces = await self._recorder.prepare(as_call, record.data)

    def keep(self) -> None:
        budget = self._recorder.job.row.state.budget
        self.record.budget = budget and dict(budget)
        # A step cannot have waited for a whole answer that came after its end.
        has_outlasted_steps = not self.record.failed and all(step.finished for step in self._amid)
        self.record.own = has_outlasted_steps or not self._amid
        self._recorder.write(self.record)
        self.record.data = b""
        self._calls.kept(self)

    def abandon(self) -> None:
        """The agent has had no answer, so a replay must get none."""
        if self.record.number:
            self._recorder.forget(self.record.call)
        self._calls.abandoned(self)

    def note_rival(self, request: Identity) -> None:
        rivals = self.record.rivals or []
        if request != self.request and len(rivals) < _MOST_RIVALS:
            self.record.rivals = [*rivals, request.exact]


class _OfSteps(NamedTuple):
    id: str
    exact: str
    steps: frozenset[Scope]


class ModelCalls:
    def __init__(self, recorder: Recorder, root: Scope, steps: RunningSteps, echo: Echo) -> None:
        self._recorder = recorder
        self._job = recorder.job
        self._root = root
        self._steps = steps
        self._echo = echo
        past = recorder.past.models.values()
        self._unclaimed = Unclaimed(record for record in past if not record.shelved)
        self._shelf = Unclaimed(record for record in past if record.shelved)
        self._last_step_end = recorder.past.last_step_end()
        self._arrivals = count(max((record.nth for record in past), default=0) + 1)
        self._claims = 0
        self._open: set[NewCall] = set()
        self._abandoned_after: int | None = None
        self._abandoned: deque[Identity] = deque(maxlen=_MOST_RIVALS)
        self._of_steps: list[_OfSteps] = []
        self._doubled: set[str] = set()  # Several steps have made these requests at once.
        echo.amid_model_calls = bool(self._unclaimed)
        steps.on_end = self._shelve_those_of_finished_steps

    # Replaying

    @property
    def replaying(self) -> bool:
        return self._replaying_scope() is not None

    def _replaying_scope(self) -> Scope | None:
        return next((one for one in (self._root, *self._steps.scopes) if one.replaying), None)

    async def recall(self, request: Identity, model: str) -> Answer | None:
        """Its recorded answer. `None` once the call is to happen now, or the job is over."""
        place, ticks = None, 0
        while not self._job.over:
            scope = self._replaying_scope()
            record = self._unclaimed.equal_to(request)
            if record is None and scope is None:
                record = self._edited_after_the_log(request, model)
            if record is not None:
                if scope is not None or not record.failed or self._led_to_an_answer(record):
                    return await self._claim(record, request, self._unclaimed)
                self._drop(record)
                continue
            if scope is None:
                break
            if (entry := scope.awaited()) is not None:
                ticks = ticks + 1 if place == (entry.number, self._claims) else 0
                place = entry.number, self._claims
                record = self._unclaimed.edited_into(request, model, entry.number)
                if record is not None and (not record.rivalled or ticks > _TICKS_FOR_A_RIVAL):
                    return await self._claim(record, request, self._unclaimed)
                if ticks > _TICKS_FOR_A_RIVAL and (record := self._shelved(request, model, entry)):
                    return await self._claim(record, request, self._shelf)
                if scope.has_waited_too_long_for(entry) or (
                    ticks == _TICKS_FOR_A_LONE_CALL and self._unclaimed.has_a_lone_one(entry.number)
                ):
                    self._give_up(scope, entry, model)
            await asyncio.sleep(_TICK)
        return None

    def _edited_after_the_log(self, request: Identity, model: str) -> Entry | None:
        record = self._unclaimed.edited_into(request, model, math.inf)
        if record is None or record.rivalled or self._may_be_a_finished_steps(record):
            return None
        return record

    def _led_to_an_answer(self, failure: Entry) -> bool:
        is_stale = self._may_be_a_finished_steps(failure)
        return not is_stale and self._unclaimed.has_an_answer_after(failure)

    def _may_be_a_finished_steps(self, record: Entry) -> bool:
        return not record.own and record.number < self._last_step_end

    def _shelved(self, request: Identity, model: str, entry: Entry) -> Entry | None:
        record = self._shelf.equal_to(request)
        if record is not None and record.number < entry.number:
            return record
        return self._shelf.edited_into(request, model, entry.number)

    async def _claim(self, record: Entry, request: Identity, among: Unclaimed) -> Answer:
        among.take(record)
        is_edited = model_records.identity_of(record) != request
        if is_edited:
            self._recorder.warn(
                "a model call's instructions, tools or settings have changed since it was made; "
                "the replay goes on with its recorded answer"
            )
        if is_edited or record.shelved:
            self._recorder.write(Entry(REWORDED, record.call, request=request))
        self._claims += 1
        self._echo.recalled(record)
        self._echo.amid_model_calls &= bool(self._unclaimed)
        self._note_steps(record, self._steps.at_work())
        data, record.data = record.data, b""  # It is needed once.
        if len(data) > _PACKED_ON_THE_LOOP // 16:
            return await self._job.in_thread(model_records.unpack, data)
        return model_records.unpack(data)

    def _give_up(self, scope: Scope, entry: Entry, model: str) -> None:
        before = describe(entry.kind, entry.name)
        miss = f"the agent had called {before}, and now it sends {model} a request with no record"
        if self._recorder.past.may_skip(entry):
            self._recorder.warn(f"{miss}, which is paid for. {_VARIES}")
            scope.give_up_on_next()
        else:
            self._recorder.diverged(f"{miss}. {_VARIES}")

    async def outlast_replay(self) -> None:
        """Wait for as long as the agent might take to leave a stream that it had left before."""
        while not self._job.over and (scope := self._replaying_scope()) is not None:
            if (entry := scope.awaited()) is not None and scope.has_waited_too_long_for(entry):
                return
            await asyncio.sleep(_TICK)

    # Recording

    def begin(self, request: Identity, model: str) -> NewCall:
        after = self._root.last_handed
        record = Entry(ANSWERED, new_id(MODEL), name=model, nth=next(self._arrivals))
        record.request, record.crowded = request, self._abandoned_after == after
        call, has_equal = NewCall(self, self._recorder, record, self._steps), False
        for other in self._open:
            record.crowded = other.record.crowded = True
            if other.request.conversation == request.conversation:
                record.rivalled = other.record.rivalled = True
                has_equal |= other.request == request
                call.note_rival(other.request)
                other.note_rival(request)
        for left in self._abandoned:
            if left.conversation == request.conversation:
                call.note_rival(left)
        self._make_way_for(request)
        self._open.add(call)
        self._echo.amid_model_calls = False
        if call.steps:
            if has_equal or any(one.exact == request.exact for one in self._of_steps):
                self._doubled.add(request.exact)
        elif has_equal:
            self._recorder.warn(
                "several tasks send a model the same request at once, so a replay may swap their "
                "answers; if their order matters, make each in a step with its own key="
            )
        return call

    def _make_way_for(self, request: Identity) -> None:
        """A later edit could not choose between the new record and one that it has replaced."""
        for record in self._unclaimed.like(request):
            if not record.shelved:
                record.shelved = True  # This attempt may still claim it, which takes that back.
                self._recorder.write(Entry(SHELVED, record.call))
        for record in self._shelf.all():  # The replay is over.
            self._shelf.take(record)
            record.data = b""

    def kept(self, call: NewCall) -> None:
        self._open.discard(call)
        self._note_steps(call.record, call.steps)
        self._shelve_those_of_finished_steps()

    def abandoned(self, call: NewCall) -> None:
        self._open.discard(call)
        self._abandoned_after = self._root.last_handed
        self._abandoned.append(call.request)

    # Forgetting

    def _note_steps(self, record: Entry, steps: frozenset[Scope]) -> None:
        if steps:
            exact = model_records.identity_of(record).exact
            self._of_steps.append(_OfSteps(record.call, exact, steps))

    def _shelve_those_of_finished_steps(self) -> None:
        """Of equal requests, nothing tells which was the finished step's, so they all go."""
        kept = []
        for one in self._of_steps:
            ended = (step.finished for step in one.steps)
            if any(ended) if one.exact in self._doubled else all(ended):
                self._recorder.write(Entry(SHELVED, one.id))
            else:
                kept.append(one)
        self._of_steps = kept

    def forget_unclaimed(self) -> None:
        """Call it when all of the agent's tasks wait, and so have asked for all that they will."""
        for record in self._unclaimed.all():
            self._drop(record)

    def _drop(self, record: Entry) -> None:
        self._unclaimed.take(record)
        self._recorder.forget(record.call)
