"""A job that this node owns: its states, its log, and its one end."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from arcp.clock import Timer
from arcp.errors import ARCPError, Cancelled, InternalError, LeaseExpired, Timeout
from arcp.runtime.agents import execution
from arcp.runtime.agents.registry import Agent
from arcp.runtime.jobs import family as inheritance
from arcp.store.batch import Batch, Write
from arcp.store.rows import JobRow
from arcp.values import TERMINAL, Credential, Status
from arcp.wire import failures, records

if TYPE_CHECKING:
    from arcp.runtime.jobs.questions import Questions
    from arcp.runtime.node import Node

logger = logging.getLogger("arcp.runtime")

INPUT = "input"  # the memo that holds it

# A job goes back to `pending` when its attempt is lost. A status without a row is terminal.
NEXT: dict[Status, frozenset[Status]] = {
    "pending": frozenset({"running", "error", "cancelled", "timed_out"}),
    "running": frozenset({"input_required", "pending", *TERMINAL}),
    "input_required": frozenset({"running", "pending", *TERMINAL}),
}
_STATUS_OF: dict[str, Status] = {Cancelled.code: "cancelled", Timeout.code: "timed_out"}


def deadline_of(row: JobRow) -> float | None:
    """When the first of its run limits ends the job."""
    lease, runtime = row.spec.lease_deadline, row.spec.runtime_deadline
    return lease if runtime is None else min(runtime, lease or runtime)


class Job:
    """One attempt on one node. Once it is `over`, nothing that it does has any effect."""

    def __init__(self, node: "Node", row: JobRow, memos: dict[str, bytes] | None = None) -> None:
        self.node = node
        self.row = row
        self.id = row.id
        self.memos = memos or {}
        self.log = node.logs.open(row.id, row.log_length)
        self.log.owned = True
        self._tail: list[bytes] = []
        self.over = False
        self.task: asyncio.Task[None] | None = None
        self.questions: Questions | None = None
        self.credentials: dict[str, Credential] | None = None  # by the id that revokes each
        self.secrets: tuple[bytes, ...] = ()  # every value that it has held
        self.tail_size = 0  # of the records that wait for the next commit
        self.stored = False
        self.returned = False  # its agent has, or has raised
        self._start: tuple[Agent, Any] | None = None
        self._timer: Timer | None = None
        self._cleanups: tuple[Callable[[], object], ...] = ()
        self._occurrences: dict[str, int] | None = None
        self._changed = False
        self._verbatim = True
        self._leaving = False  # its last write is in the commit under way
        row.node, row.due_at = node.id, None
        node.jobs[row.id] = self

    # Starting

    def begin(self, agent: Agent, input: Any) -> None:
        """Take a slot and count an attempt. The agent starts at `launch`."""
        state = self.row.state
        self._move_to("running")
        state.attempt += 1
        if state.started_at is None:
            state.started_at = self.node.clock.now()
        self._start = agent, input
        self.node.slots.take(self)

    def launch(self) -> None:
        start, self._start = self._start, None
        if start is None or self.over:
            return
        if (deadline := deadline_of(self.row)) is not None:
            clock = self.node.clock
            self._timer = clock.call_later(max(0, deadline - clock.now()), self.expire)
        self.task = self.node.start_agent(execution.run(self, *start), self.id)

    def hold_credentials(self, credentials: dict[str, Credential]) -> None:
        self.credentials = credentials
        values = (msgspec.json.encode(one.value)[1:-1] for one in credentials.values())
        self.secrets += tuple(value for value in values if len(value) >= 8)

    # While it runs

    def emit(self, tag: int, kind: bytes, body: bytes) -> None:
        if self.secrets:
            body = self.redact(body)
        if tag in (records.DELEGATE, records.ROTATION):
            self._verbatim = False
        self.append(records.event(tag, kind, self.node.stamp(), body))

    def append(self, record: bytes) -> None:
        if not self.over:
            if not self._tail:
                self.node.journal.include_job(self)
            self._tail.append(record)
            self.tail_size += len(record) + 1

    def redact(self, text: bytes) -> bytes:
        for secret in self.secrets:
            text = text.replace(secret, b"[credential]")
        return text

    def changed(self) -> None:
        """Store the row with the next commit."""
        if not self.over:
            self._changed = True
            if self.stored:
                self.node.journal.include_job(self)

    def park(self, parked: bool) -> None:
        status: Status = "input_required" if parked else "running"
        if not self.over and self.row.status != status:
            self._move_to(status)
        self.changed()

    def _move_to(self, status: Status) -> None:
        assert status in NEXT[self.row.status], (self.row.status, status)
        self.row.status = status
        self.changed()

    def name_for(self, kind: str, what: bytes) -> str:
        """A name for this occurrence of `what`, which is the same in every attempt."""
        stem = f"{kind}_{hashlib.blake2b(what, digest_size=8).hexdigest()}"
        if self._occurrences is None:
            self._occurrences = {}
        count = self._occurrences[stem] = self._occurrences.get(stem, 0) + 1
        return f"{stem}_{count}"

    def remember(self, name: str, data: bytes) -> None:
        if not self.over:
            self.node.journal.write(Write.MEMO, (self.id, name, data))
            self.node.journal.batch.usage[self.row.principal] += len(data)

    def on_end(self, cleanup: Callable[[], object]) -> None:
        if self.over:
            cleanup()
        else:
            self._cleanups += (cleanup,)

    def require_live(self) -> None:
        if self.over:
            raise Cancelled(f"job {self.id} has ended")

    # Ending

    def expire(self) -> None:
        spec = self.row.spec
        if deadline_of(self.row) == spec.lease_deadline:
            self.fail(LeaseExpired(f"the lease expired at {spec.expires_at}"))
        else:
            self.fail(Timeout(f"the job ran past its max_runtime of {spec.max_runtime:g} s"))

    def fail(self, error: ARCPError) -> None:
        if self.over:
            return
        failure = failures.to_failure(error)
        if self.secrets:
            redacted = self.redact(msgspec.json.encode(failure))
            failure = msgspec.json.decode(redacted, type=type(failure))
        self.row.state.error = failure
        status = _STATUS_OF.get(failure.code, "error")
        self.finish(status, records.error(self.node.stamp(), status, failure))

    def finish(self, status: Status, record: bytes) -> None:
        # §7.3: result, cancel, expiry and timeout can race. With no await here, the first wins.
        if self.over:
            return
        node, row = self.node, self.row
        self._move_to(status)
        self.append(record)
        row.node, row.state.questions = None, None
        row.finished_at = node.clock.now()
        row.retain_until = row.finished_at + row.spec.ttl
        if row.state.children:
            inheritance.end_children(self)
        if row.state.credentials:
            node.vault.retire_all(self.id)
        if row.state.artifacts:
            node.journal.write(Write.DATE_ARTIFACTS, (row.retain_until, self.id))
            for id, ttl in (row.state.artifact_ttls or {}).items():
                node.journal.write(Write.DATE_ARTIFACT, (row.finished_at + ttl, id))
        if row.spec.pins or row.state.children:
            node.journal.write(Write.UNPIN, (self.id,))
        node.stats.job_ended(row)
        self._stop()

    def interrupt(self, cause: str) -> None:
        """The attempt is lost: queue the job again if it may run again, else end it."""
        row = self.row
        if self.over:
            return
        if self._start is not None:  # its agent never started
            row.state.attempt -= 1
        elif row.status != "pending":
            if row.state.attempt > row.spec.retries or row.state.streamed:
                self.fail(InternalError(cause, details={"cause": "runtime_lost"}))
                return
            body = {"phase": "retrying", "message": f"{cause}; attempt {row.state.attempt + 1}"}
            self.emit(records.EVENT, b"status", msgspec.json.encode(body))
        if row.status != "pending":
            self._move_to("pending")
        row.node, row.due_at = None, deadline_of(row)
        self.changed()
        self._stop()

    def abandon(self) -> None:
        """Stop and write nothing: the job was never accepted, or is another node's now."""
        self._tail, self._changed = [], False
        if not self.over:
            self._stop()
        self._leave()

    def _stop(self) -> None:
        self.over = True
        self.credentials = None
        if self._timer is not None:
            self._timer.cancel()
        task, loop = self.task, self.node.loop
        if task is None or task.done() or (self.returned and task is asyncio.current_task(loop)):
            self.node.slots.give_back(self)
        else:  # the slot is the agent's until it stops, or its grace runs out
            task.cancel()
            grace = self.node.settings.limits.cancel_grace
            self._timer = self.node.clock.call_later(grace, self._abandon_agent)
            task.add_done_callback(partial(self._agent_stopped, self._timer))
        cleanups, self._cleanups = self._cleanups, ()
        for cleanup in cleanups:
            cleanup()

    def _agent_stopped(self, grace: Timer, task: asyncio.Task[None]) -> None:
        grace.cancel()
        self.node.forget_agent(task)
        self.node.slots.give_back(self)

    def _abandon_agent(self) -> None:
        assert self.task is not None
        logger.warning(
            "job %s: its agent ignored cancellation and is abandoned",
            self.id,
            extra={"job_id": self.id},
        )
        self.task.cancel()
        self.node.forget_agent(self.task)
        self.task = None
        self.node.slots.give_back(self)

    # The journal's side

    def inserted(self) -> None:
        """The row as it is now goes into the commit that is being sealed."""
        self.stored, self._changed = True, False

    def seal(self, batch: Batch) -> None:
        if self._changed:
            self._changed = False
            batch.update_job(self.row)
        if self._tail:
            log, size = self.log, self.tail_size
            log.sealed, self._tail, self.tail_size = self._tail, [], 0
            log.verbatim, self._verbatim = self._verbatim, True
            batch.append(self.row, log.sealed, log.length + len(log.sealed), size)
            for follow in log.followers:
                follow.delivery.offer(follow, size)
        self._leaving = self.over

    def committed(self) -> None:
        log, node = self.log, self.node
        if log.sealed:
            count, log.sealed = len(log.sealed), []
            node.stats.records += count
            log.grew(log.length + count)
            node.cluster.log_grew(log)
        if self._leaving:
            self._leave()
            if self.row.status == "pending":
                node.dispatcher.job_queued()

    def _leave(self) -> None:
        if self.node.jobs.get(self.id) is self:
            del self.node.jobs[self.id]
            self.log.owned = False
            self.node.logs.release(self.log)
