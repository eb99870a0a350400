"""The parts that serve one attempt's calls, put together."""

import asyncio

from arcp.errors import InvalidRequest
from arcp.runtime.calls.activity import Activity
from arcp.runtime.calls.census import Census
from arcp.runtime.calls.echo import Echo
from arcp.runtime.calls.effects import Effects
from arcp.runtime.calls.makers import Makers
from arcp.runtime.calls.model_calls import ModelCalls
from arcp.runtime.calls.past import Past
from arcp.runtime.calls.questions import Questions
from arcp.runtime.calls.readings import Readings
from arcp.runtime.calls.receiving import Receiving
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.scope import Scope
from arcp.runtime.calls.speech import Speech
from arcp.runtime.calls.waits import Waits
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs import inbox
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.rules.legacy import Legacy
from arcp.runtime.rules.recording import CHANGED, JOIN, Entry


class Calls:
    _model_calls: ModelCalls | None = None

    def __init__(self, job: Job, past: Past, basics: Basics, slots: Slots, census: Census) -> None:
        recording, state = past.recording, job.row.state
        self._job = job
        self._legacy = None
        if job.row.spec.recorded and not job.row.spec.ordered:
            self._legacy = Legacy(past.memos, state.questions or [], recording.legacy_names())
        self.recorder = recorder = Recorder(job, recording, basics)
        self.activity = activity = Activity(job, basics, slots, census)
        activity.waiting = self
        self.root = Scope("", None, recorder, activity)
        self.makers = Makers(self.root, recorder, activity, self._legacy)
        self.speech = Speech(job, past)
        self.echo = Echo(job, recording.length)
        self.effects = Effects(recorder, activity, self.makers, self.speech, self.echo)
        self.effects.keepsakes = self.makers.keepsakes = past.keepsakes
        self.waits = Waits(recorder, activity, self.echo, basics)
        self.readings = readings = Readings(job)
        self.questions = Questions(self.waits, readings, recorder, basics, past.memos)
        messages = inbox.Inbox(job, basics, past.messages, recording.taken_messages())
        self.receiving = Receiving(self.waits, readings, messages, recorder)
        self.approved_runs: set[asyncio.Future[None]] = set()  # Each ends with a guarded call.
        if recording.models:
            self.model_calls()

    def model_calls(self) -> ModelCalls | None:
        """Only a durable job records them."""
        if self._model_calls is None and self.recorder.durable:
            steps = self.effects.running
            self._model_calls = ModelCalls(self.recorder, self.root, steps, self.echo)
        return self._model_calls

    def changed(self, name: str) -> bool:
        if not isinstance(name, str) or not name:
            raise InvalidRequest(f"a change is named by text, not {name!r}")
        changes = self.recorder.past.changes
        if name not in changes:
            replaying = self.makers.scope().replaying or (self._legacy and self._legacy.remains)
            changes[name] = not replaying
            data = b"false" if replaying else b"true"
            self.recorder.write(Entry(CHANGED, "", name=name, data=data))
        return changes[name]

    def agent_returned(self) -> None:
        self.root.end()
        self.speech.end_all()
        if (keepsakes := self.effects.keepsakes) and (warning := keepsakes.left_over()):
            self.recorder.job.warn(warning)

    def dismantle(self) -> None:
        """Its parts refer to each other, and would otherwise wait for the cyclic collector."""
        self.root.owner = self.activity.main = None
        self.root.equals.clear()
        self.root.kinship = None
        self.effects.running.on_end = None
        vars(self.activity).pop("waiting", None)

    # What the activity needs of the waits

    def skipped(self, start: Entry) -> None:
        self.questions.skipped(start)

    def came_to_rest(self, *, in_step: bool) -> None:
        self.questions.withdraw_unasked()
        self.speech.correct()
        if self._legacy is not None:
            self._legacy.used_up()
        if not in_step:
            self.effects.caught_up()

    def will_unload(self) -> None:
        if self._model_calls is not None:
            self._model_calls.forget_unclaimed()

    def has_due(self) -> bool:
        return self.waits.has_due or self.readings.changed is not None

    def wake_at(self) -> float | None:
        ended = self._job.children
        for wait in self.waits.open:
            # The news of that child has come already. A child of release 0.1.0 sends none.
            if wait.call.kind == JOIN and (ended.get(wait.call.name) or self._legacy):
                return None
        return self.waits.first_deadline
