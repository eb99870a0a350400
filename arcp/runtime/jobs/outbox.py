"""The calls of hooks that are owed. Each commits with what it tells of.

A call carries all that its hook is given, so it needs nothing of its job later. It is charged to
the job's principal until it has been made.
"""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime

import msgspec
from msgspec import Raw, Struct

from arcp.ids import new_id
from arcp.runtime.core import hooks as hook_keys
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.runtime.core.hooks import Hooks
from arcp.runtime.core.journal import Participant, Stage
from arcp.runtime.rules import views
from arcp.store import charges
from arcp.store.batch import Batch
from arcp.store.rows import JobRow
from arcp.store.writes import OweHookCall, Write
from arcp.wire import features
from arcp.wire.messages import JobEvent, JobSummary

_EVERY_FEATURE = frozenset(features.ALL)


class Snapshot(Struct, omit_defaults=True):
    """What a hook is told. This is a stored format."""

    job: JobSummary
    question: JobEvent | None = None


class _Occasion(Struct):
    job: JobRow
    children: Collection[str] | None
    hooks: tuple[str, ...]
    # An end has none until its commit begins, since the row may yet be corrected.
    snapshot: bytes | None = None


class Outbox(Participant):
    """It records calls for the hooks of every node, so that it does not matter where a job ends."""

    stage = Stage.READERS

    def __init__(self, basics: Basics, hooks: Hooks, hints: Hints) -> None:
        self.alarm = Alarm(basics.clock)  # It rings when there may be calls to make.
        self.has_news = False  # Calls of this node's hooks have committed since the last look.
        self.own = frozenset(hook.key for hook in hooks)
        self._journal = basics.journal
        self._clock = basics.clock
        self._hints = hints
        self._waiting: list[_Occasion] = []
        self._committing: list[tuple[_Occasion, OweHookCall, list[Write]]] = []
        self._record_for(self.own)

    # The hooks of other nodes

    def learn(self, hooks: Iterable[str]) -> None:
        self._record_for(self.known.union(hooks))

    def forget(self, hooks: Iterable[str]) -> None:
        self._record_for(self.known.difference(hooks) | self.own)

    def _record_for(self, hooks: frozenset[str]) -> None:
        self.known = hooks
        self._on_question = tuple(key for key in hooks if hook_keys.split(key)[0] == "question")
        self._on_end = tuple(key for key in hooks if hook_keys.split(key)[0] == "end")

    # What jobs do. Each call may give `children`, where the row has only the latest.

    def question_asked(
        self, job: JobRow, question: bytes, children: Collection[str] | None = None
    ) -> None:
        """`question` is the body of its event. The row has it among the open ones already."""
        if self._on_question:
            asked_at = datetime.fromtimestamp(self._clock.now(), UTC)
            event = JobEvent(kind="status", ts=asked_at, body=Raw(question))
            snapshot = _snapshot(job, children, event)
            self._waiting.append(_Occasion(job, children, self._on_question, snapshot))
            self._journal.include(self)

    def job_ended(self, job: JobRow, children: Collection[str] | None = None) -> None:
        if self._on_end:
            self._waiting.append(_Occasion(job, children, self._on_end))
            self._journal.include(self)

    def end_changed(self, job: JobRow) -> None:
        """The commit under way, which is to be tried again, has another end than it had."""
        for occasion, write, _ in self._committing:
            if occasion.job is job and occasion.snapshot is None:
                write.data = _snapshot(job, occasion.children)

    def job_withdrawn(self, job: JobRow) -> None:
        """Its submit is refused, so nobody is to hear of it. Its row has not been committed."""
        self._waiting = [one for one in self._waiting if one.job is not job]
        for occasion, write, place in self._committing:
            if occasion.job is job and write in place:
                place.remove(write)

    # The journal's side

    def write_to(self, batch: Batch) -> None:
        waiting, self._waiting, now = self._waiting, [], self._clock.now()
        for occasion in waiting:
            job = occasion.job
            data = occasion.snapshot or _snapshot(job, occasion.children)
            size = 3 * charges.ROW + len(data)
            for hook in occasion.hooks:
                write = OweHookCall(new_id("call"), hook, job.principal, job.id, now, size, data)
                if (new := batch.new_jobs.get(job.id)) is not None:  # They stand or fall together.
                    place = new.extra
                    new.size += size
                else:
                    place = batch.writes[OweHookCall]
                    batch.usage[job.principal] += size
                place.append(write)
                self._committing.append((occasion, write, place))

    def committed(self) -> None:
        hooks = {write.hook for _, write, _ in self._committing}
        self._committing = []
        if not hooks.isdisjoint(self.own):
            self.has_news = True
            self.alarm.ring()
        if not hooks <= self.own:
            self._hints.hooks_owed()


def _snapshot(
    job: JobRow, children: Collection[str] | None, question: JobEvent | None = None
) -> bytes:
    summary = views.summary(job, _EVERY_FEATURE, 0)
    summary.message_schema = summary.log_length = None
    if children:
        summary.children = list(children)
    return msgspec.json.encode(Snapshot(summary, question))
