"""A job that this node owns, and why nothing follows its end.

- While a node owns a job, only `Job` changes its status and state or adds to its log, and it does
  neither once it is `over`. That silences a thread, a stray task, or an agent that swallows its
  cancellation. The one exception is `forget_child`, which corrects a last row not yet stored.
- `finish` is the only way into a terminal state. It has no `await`, so the first caller wins. It
  also ends the job's children, and has its credentials revoked. Only `overrule` changes an end,
  and only one that nobody has heard of.
- Each way of becoming `over` goes through `_stop`. That cancels the timer of the run limits, and
  stops the attempt, which cancels the agent's task. A program's process group ends with that task.
  It then runs every `on_stop` callback, which close questions, children's sessions and `ctx.http`.

A thread cannot be stopped, and `calls/strays.py` cancels only some of the tasks that an agent makes
by itself. Either may run on, but its context refuses or ignores all that it asks.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from decimal import Decimal
from functools import partial
from threading import get_ident
from typing import Any, Protocol, TypeVar

import msgspec

from arcp import lease as leases
from arcp.clock import SystemClock, Timer
from arcp.errors import ARCPError, Cancelled, InternalError, InvalidRequest, LeaseExpired
from arcp.lease import Budget
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.journal import Participant, Stage
from arcp.runtime.core.logs import Log
from arcp.runtime.core.pacing import COMMIT_SIZE
from arcp.runtime.jobs.credentials import HeldCredentials
from arcp.runtime.jobs.expenses import MODEL_CURRENCY, Expenses
from arcp.runtime.rules import approvers, costs, funds, lifecycle
from arcp.runtime.rules.lifecycle import AfterLoss
from arcp.store import children, writes
from arcp.store.batch import Batch
from arcp.store.database import Unstorable
from arcp.store.rows import AnswerSignal, JobRow, MessageSignal
from arcp.values import Credential, Status
from arcp.wire import failures, records

T = TypeVar("T")

AGENT_UNAVAILABLE = "agent_unavailable"
CONTEXT_ENDED = "context_ended"
SHUT_DOWN = "the runtime shut down while the job ran"
RUNTIME_LOST = "the runtime was lost while the job ran"

LATE_CALLS, LATE_PAUSE = 1000, 0.02  # After so many calls past its end, each one waits this long.

_AHEAD = 64 * 1024  # A job may run this many bytes of events ahead of the store.
_LITTLE = 1024  # It may run this far ahead however many others do.
_LARGE_RECORD = 16 * 1024  # Smaller ones cost too little to count toward a flood.
_WEIGHED_FROM = 1024 * 1024  # A job that stores less is never blamed for a full disk.


class Running(Protocol):
    """What a job needs of its attempt."""

    launched: bool

    def answer(self, answer: AnswerSignal) -> bool: ...

    def take_message(self, message: MessageSignal) -> bool: ...

    def reading(self) -> asyncio.Future[None] | None:
        """A large value is being checked. Offer an answer or a message again once this is done."""

    def unload_if_idle(self, found: Mapping[object, Any]) -> None: ...

    def stop(self) -> None: ...


class Replayed(Protocol):
    """It checks the quota for an agent whose replay must be told the same as its first run."""

    def require(self, namespace: str, target: str, *, is_repeat: bool) -> None: ...


class Owner(Protocol):
    """What a job needs of the table that holds it."""

    def cancel_children(self, ids: list[str]) -> list[Budget]:
        """Returns what each had not spent, where that is known here."""

    def question_asked(self, row: JobRow, question: bytes) -> None: ...

    def job_ended(self, row: JobRow) -> None: ...

    def end_changed(self, row: JobRow) -> None: ...

    def log_grew(self, log: Log, count: int) -> None: ...

    def read_signals_again(self) -> None: ...

    def remove(self, job: "Job", *, stays_live: bool) -> None: ...


class Job(Participant):
    """One job's stay on this node. A job that is queued again comes back as a new `Job`."""

    stage = Stage.JOBS
    # The ids of the signals that wait for its attempt to be ready, and so keep it in memory.
    deferred: frozenset[str] = frozenset()
    # By a child's key, this is what an event may show of an input that holds a secret.
    masked_inputs: dict[str | None, bytes] | None = None
    # It ends the model calls that are open, while the log can still take their costs.
    cut_model_calls: Callable[[], object] | None = None
    # It is set while programs run, which must have ended before another node may start them.
    end_programs: Callable[[], Coroutine[Any, Any, None]] | None = None
    verdicts: Replayed | None = None
    _expenses: Expenses | None = None
    _written = 0  # It has sent this many bytes to the store from this node.
    _weighed = 0  # The journal counts this many of them.
    _passed_over = False  # The last commit had no room for its records.
    _held_as_parent = 0
    _late_calls = 0
    _lease_ends = math.inf  # This is by the monotonic clock, which nobody can set back (§14).

    def __init__(self, row: JobRow, log: Log, basics: Basics, owner: Owner) -> None:
        self.id = row.id
        self.row = row
        self.log = log
        self.over = False
        self.stored = False
        self.attempt: Running | None = None
        self.credentials: HeldCredentials | None = None
        # Each id maps to whether its budget is settled. Adoption adds those that have left the row.
        self.children = dict(row.state.children or ())
        self.held = 0  # Its principal is charged for this many bytes of memory.
        self._holdings = basics.holdings
        self._limits = basics.settings.limits
        self.commons = basics.commons
        self._tail_size = 0
        self._tasks = basics.tasks
        self._clock = basics.clock
        self._timestamps = basics.timestamps
        self._journal = basics.journal
        self._spending = basics.spending
        self._owner = owner
        self._tail: list[bytes] = []  # These records wait for the next commit.
        self._tail_needs_completing = False
        self._row_changed = False
        self._last_write_begun = False
        self._deadline: Timer | None = None
        self._cleanups: tuple[Callable[[], object], ...] = ()
        row.node, row.due_at = basics.node_id, None

    @property
    def store_files(self) -> Sequence[str]:
        return self._journal.store.files

    # Starting

    def begin(self, attempt: Running) -> None:
        """A job that is woken keeps its status and its count of attempts."""
        row, state = self.row, self.row.state
        row.wake_at = row.stranded = state.running_steps = None
        self.attempt = attempt
        if row.status != "pending":
            state.resuming = True
            self._changed()
            return
        self._move_to("running")
        state.attempt += 1
        if state.started_at is None:
            state.started_at = self._clock.now()
        else:
            state.began_at = self._clock.now()

    def enforce_deadline(self) -> None:
        if (deadline := lifecycle.deadline_of(self.row.spec)) is not None:
            delay = max(0, deadline - self._clock.now())
            self._deadline = self._clock.call_later(delay, self.expire)
            if (lease := self.row.spec.lease_deadline) and isinstance(self._clock, SystemClock):
                self._lease_ends = time.monotonic() + lease - self._clock.now()

    def hold(self, credentials: dict[str, Credential]) -> None:
        self.credentials = HeldCredentials(credentials, before=self.credentials)

    def hide(self, secret: str) -> None:
        """Keep it out of the log and the records, as a credential is."""
        self.credentials = self.credentials or HeldCredentials({}, before=None)
        self.credentials.hide(secret)

    def keep(self, size: int) -> None:
        """Charge its principal for memory until it stops. A negative `size` gives some back."""
        if not self.over:
            self._charge_memory(size)

    def _charge_memory(self, size: int) -> None:
        self.held += size
        self._holdings.change(self.row.principal, size)
        if self.children or self._held_as_parent:
            self._hold_as_parent()

    def _hold_as_parent(self) -> None:
        self._holdings.mark_as_parents(self.row.principal, self.held - self._held_as_parent)
        self._held_as_parent = self.held

    async def in_thread(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call it in one of its principal's threads, so that it can block no other's."""
        work = partial(function, *args, **kwargs)
        value: T = await self.commons.in_thread(self.row.principal, work)
        return value

    def on_stop(self, cleanup: Callable[[], object]) -> None:
        if self.over:
            cleanup()
        else:
            self._cleanups += (cleanup,)

    def require_live(self) -> None:
        if self.over:
            raise self.why_over()

    async def slow_down(self) -> None:
        """Come before a call that is too late, since its agent may catch each refusal in a loop."""
        self._late_calls += 1
        # The collector may close such an agent with no loop running. That ends at a bare yield.
        is_loop = self._late_calls > LATE_CALLS and self.is_on_its_loop()
        await asyncio.sleep(LATE_PAUSE if is_loop else 0)

    def is_on_its_loop(self) -> bool:
        return get_ident() == self._tasks.thread and self._tasks.loop.is_running()

    async def on_its_loop(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """An agent's thread may await the context in a loop of its own, as with `asyncio.run`."""
        if get_ident() == self._tasks.thread:
            return await call()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._tasks.loop))

    def why_over(self) -> BaseException:
        """A durable job that is only set aside must not look ended to an `except Exception`."""
        if self.row.spec.durable and not self.row.ended:
            return asyncio.CancelledError(f"job {self.id} goes on in another attempt")
        return self.too_late()

    def too_late(self) -> Cancelled:
        details = {"cause": CONTEXT_ENDED}
        return Cancelled(f"job {self.id} has ended", details=details, job_id=self.id)

    def require_unexpired(self) -> None:
        spec = self.row.spec
        if spec.lease_deadline is not None and (
            self._clock.now() >= spec.lease_deadline or time.monotonic() >= self._lease_ends
        ):
            raise LeaseExpired(f"the lease expired at {spec.expires_at}")

    def require_funds(self) -> None:
        funds.require(self.row)
        self.require_quota()

    def require_quota(self) -> None:
        if limits := self.row.spec.quota:
            self._spending.require(self.row.principal, limits)

    # The log

    def emit(self, tag: int, kind: bytes, body: bytes) -> None:
        if self.credentials is not None:
            body = self.credentials.redact_json(body)
        if tag in (records.DELEGATE, records.ROTATION):
            self._tail_needs_completing = True
        self._append(records.event(tag, kind, self._timestamps.now(), body))

    def report(self, phase: str, message: str, tag: int = records.EVENT, **more: object) -> None:
        """Emit a status event of the runtime's own."""
        self.emit(tag, b"status", msgspec.json.encode({"phase": phase, "message": message, **more}))

    def warn(self, message: str) -> None:
        self.emit(records.EVENT, b"log", msgspec.json.encode({"level": "warn", "message": message}))

    def add_chunk(self, record: bytes) -> None:
        if not self.row.state.streamed and not self.over:
            self.row.state.streamed = True
            self._changed()
        self._append(record)

    def _append(self, record: bytes) -> None:
        if not self.over:
            if not self._tail:
                self._journal.include(self)
            self._tail.append(record)
            size = len(record) + 1
            self._tail_size += size
            if size > _LARGE_RECORD:
                self._journal.floods.count(self.row.principal, size)

    async def keep_pace(self, ahead: int = _AHEAD) -> None:
        """Let the rest of the node work, and wait for the store if the job is far ahead of it."""
        if get_ident() != self._tasks.thread:
            await self.on_its_loop(partial(self.keep_pace, ahead))
            return
        self._require_capacity(self._written + self._tail_size)
        if self._tail_size > _LITTLE and not self.over:
            await self._journal.pace(self.row.principal, self._tail_size, ahead)
            while self._passed_over and not self.over:
                await self._journal.committed()
        await self.commons.yield_loop(self.row.principal)
        if self.row.principal in self._journal.floods.flooding:
            await self.wait_out_flood()

    async def wait_out_flood(self) -> None:
        if self.row.principal in self._journal.floods.flooding and not self.over:
            await self._journal.floods.wait(self.row.principal)

    def expect_to_store(self, size: int) -> None:
        """It is for bytes that are not records. The job fails if they can never fit."""
        self._written += size
        self._require_capacity(self._written)

    def _require_capacity(self, size: int) -> None:
        """Live jobs that filled the disk could never end, and so would never expire."""
        if size > max(_WEIGHED_FROM, self._weighed + _AHEAD) and not self.over:
            growth, self._weighed = size - self._weighed, size
            try:
                self._journal.count_live_bytes(growth)
            except Unstorable as error:
                if self._tail_size > _AHEAD:  # Nobody has seen these, and its end needs the room.
                    self._tail = list(filter(None, map(costs.bare, self._tail)))
                    self._tail_size = sum(len(record) + 1 for record in self._tail)
                self.fail(lifecycle.unstorable(error.message))

    def redact(self, text: bytes) -> bytes:
        return text if self.credentials is None else self.credentials.redact(text)

    def redact_json(self, data: bytes) -> bytes:
        return data if self.credentials is None else self.credentials.redact_json(data)

    # The row

    def charge(self, unit: str, amount: Decimal) -> bool:
        """Count a cost whose event has just been emitted. False if that changes nothing."""
        currency = leases.currency(unit)
        is_counted = bool(amount) and not self.over and self._count(currency, amount)
        return self.draw(currency, amount) or is_counted

    def _count(self, currency: str, amount: Decimal) -> bool:
        expenses = self._expenses = self._expenses or Expenses(self.row, self._spending)
        if (problem := expenses.why_uncountable(currency, self.redact)) is None:
            expenses.add(currency, amount)
            self._changed()
        elif not expenses.has_warned:
            expenses.has_warned = True
            self.warn(f"a cost is left out of the job's spending, since {problem}")
        return problem is None

    def draw(self, currency: str, amount: Decimal) -> bool:
        """Take `amount` from the budget, which alone is no spending. False if the job has none."""
        budget = self.row.state.budget
        if not budget or currency not in budget or self.over:
            return False
        if amount:
            budget[currency] = leases.EXACT.subtract(budget[currency], amount)
            self._changed()
            body = {"name": costs.REMAINING, "value": float(budget[currency]), "unit": currency}
            self.emit(records.EVENT, b"metric", msgspec.json.encode(body))
        return True

    def charge_for_model(self, model: str, cost: Decimal, basis: str) -> None:
        body = {"name": "cost.inference", "value": float(cost), "unit": MODEL_CURRENCY}
        body["dimensions"] = {"model": model, "basis": basis}
        self.emit(records.EVENT, b"metric", msgspec.json.encode(body))
        self.charge(MODEL_CURRENCY, cost)

    def _settle_model_calls(self) -> None:
        """What is still unbilled after the cut was open on a node that died."""
        if self.cut_model_calls is not None:
            self.cut_model_calls()
        for model, cost in (self.row.state.unbilled or {}).items():
            self.charge_for_model(model, cost, "estimate")
        self.note(unbilled=None)

    def note_child(self, child_id: str, *, settled: bool) -> None:
        if not self.over:
            state = self.row.state
            state.children = state.children or {}
            self.children[child_id] = state.children[child_id] = settled
            self._hold_as_parent()
            if len(state.children) > children.IN_A_ROW:
                self._add_child_page(state.children)
                state.children = None
            self._changed()

    def forget_child(self, child_id: str) -> None:
        """For a child that was never accepted. The last write, if yet to come, leaves it out."""
        if child_id in self.children and not self._last_write_begun:
            state = self.row.state
            del self.children[child_id]
            (state.children or {}).pop(child_id, None)
            if state.child_pages:
                self._add_child_page({child_id: None})
            if not self.over:
                self._changed()

    def _add_child_page(self, changes: Mapping[str, bool | None]) -> None:
        page = children.page(self.id, self.row.state.child_pages, changes)
        self.row.state.child_pages += 1
        self._journal.write(page)
        self._journal.charge(self.row.principal, len(page.data))

    def note_announced(self, child_id: str, *, announced: bool) -> None:
        if not self.over:
            waiting = self.row.state.unannounced or set()
            if announced:
                waiting.discard(child_id)
            else:
                waiting.add(child_id)
            self.row.state.unannounced = waiting or None
            self._changed()

    def note_question(self, id: str, *, is_open: bool, waiting: bool) -> None:
        """The row keeps a lost attempt's questions too, until this attempt asks them again."""
        if self.over:
            return
        questions = [other for other in self.row.state.questions or () if other != id]
        if is_open and len(questions) >= (limit := self._limits.open_questions):
            # An error that the agent could catch might not come at the same call in a replay.
            self.fail(InvalidRequest(f"the job has passed the open_questions limit of {limit}"))
            return
        if is_open:
            questions.append(id)
        self.row.state.questions = questions or None
        status: Status = "input_required" if waiting else "running"
        if self.row.status != status:
            self._move_to(status)
        self._changed()
        self.reconsider_signals()

    def announce_question(self, question: bytes, *, is_new: bool) -> None:
        """For one that has just become open. `question` is the body of its event."""
        if not self.over:
            self.emit(records.EVENT, b"status", question)
            if is_new:
                self._owner.question_asked(self.row, question)

    def name_approvers(self, question_id: str, names: list[str] | None) -> None:
        """Give it `None` for a question that names none, or is no longer open."""
        if (names or self.row.state.approvers) and not self.over:
            for write in approvers.name(self.row, question_id, names):
                self._journal.write(write)
            self._changed()

    def reconsider_signals(self) -> None:
        if self.deferred:
            self._owner.read_signals_again()

    def note(self, **fields: object) -> None:
        """Set fields of its state."""
        state = self.row.state
        for name, value in fields.items():
            if not self.over and getattr(state, name) != value:
                setattr(state, name, value)
                self._changed()

    def expect_work(self) -> None:
        """Its child has ended. A drain must not take it for idle before the news reaches it."""
        if self.attempt is not None and "child" in (self.row.state.waiting or ()):
            self.note(waiting=None, beside=False)

    def note_resumed(self) -> None:
        """Its replay is over."""
        if self.row.state.resuming:
            self.note(resuming=False, waiting=None)
            self.reconsider_signals()

    def note_progress(self) -> None:
        """It has recorded something, or come to rest, so it did not cause the crashes before."""
        state = self.row.state
        if state.attempt > 1:
            self.note(crashes=0, free=state.attempt - 1 if self.row.spec.durable else state.free)

    def note_artifacts(self) -> None:
        """Its finish must give its artifacts their expiry."""
        if not self.over:
            self.row.state.artifacts = True
            self._changed()

    def note_artifact_ttl(self, artifact_id: str, ttl: float) -> None:
        if not self.over:
            state = self.row.state
            state.artifact_ttls = state.artifact_ttls or {}
            state.artifact_ttls[artifact_id] = ttl
            self._changed()

    def _move_to(self, status: Status) -> None:
        assert status in lifecycle.NEXT[self.row.status], (self.row.status, status)
        self.row.status = status
        self._changed()

    def _changed(self) -> None:
        self._row_changed = True
        if self.stored:
            self._journal.include(self)

    # Ending

    def expire(self) -> None:
        self.fail(lifecycle.deadline_error(self.row.spec))

    def expire_if_due(self) -> None:
        deadline = lifecycle.deadline_of(self.row.spec)
        if deadline is not None and deadline <= self._clock.now():
            self.expire()

    def fail(self, error: ARCPError) -> None:
        if self.over:
            return
        failure = failures.to_failure(error)
        if self.credentials is not None:
            redacted = self.credentials.redact_json(msgspec.json.encode(failure))
            failure = msgspec.json.decode(redacted, type=type(failure))
        self.row.state.error = failure
        status = lifecycle.status_after(failure.code)
        self.finish(status, records.error(self._timestamps.now(), status, failure))

    def fail_from_any_thread(self, error: ARCPError) -> None:
        if self.is_on_its_loop():
            self.fail(error)
        elif not self.over:
            self._tasks.loop.call_soon_threadsafe(self.fail, error)

    def finish(self, status: Status, record: bytes) -> None:
        # §7.3: result, cancel, expiry and timeout can race. With no await here, the first wins.
        if self.over:
            return
        row = self.row
        if row.state.unbilled or self.cut_model_calls:
            self._settle_model_calls()
        self._move_to(status)
        self._append(record)
        row.node = row.wake_at = row.state.questions = row.state.waiting = None
        row.state.running_steps = None
        for write in approvers.dismiss(row) if row.state.ever_approvers else ():
            self._journal.write(write)
        row.finished_at = self._clock.now()
        row.retain_until = row.finished_at + row.spec.ttl
        if self.children:
            self._end_children()
        if row.state.artifacts:
            self._journal.write(writes.DateJobsArtifacts(row.retain_until, self.id))
            for id, ttl in (row.state.artifact_ttls or {}).items():
                self._journal.write(writes.DateArtifact(row.finished_at + ttl, id))
        if row.spec.pins or self.children:
            self._journal.write(writes.UnpinArtifacts(self.id))
        self._owner.job_ended(row)  # This has its credentials revoked.
        self._stop()

    def overrule(self, error: InternalError) -> bytes | None:
        """Fail, since the store cannot take some of its records, even if it has just ended.

        If its end is in the commit under way, this returns the record to put in its place.
        """
        if not self.row.ended:
            self.fail(error)
            return None
        failure = self.row.state.error = failures.to_failure(error)
        self.row.status = "error"
        self._owner.end_changed(self.row)
        end = records.error(self._timestamps.now(), "error", failure)
        if not self._tail:
            return end
        self._tail_size += len(end) - len(self._tail[-1])
        self._tail[-1] = end
        return None

    def _end_children(self) -> None:
        budget = self.row.state.budget or {}
        unsettled = [id for id, settled in self.children.items() if not settled]
        for unspent in self._owner.cancel_children(unsettled):
            # The log has had its last record, so what comes back gets no event.
            for currency, amount in unspent.items():
                if currency in budget:
                    budget[currency] = leases.EXACT.add(budget[currency], amount)

    # Leaving this node

    def interrupt(self, cause: str, *, crashed: bool = False) -> None:
        """This node cannot keep the job: queue it again if it may run again, or else end it."""
        if self.over:
            return
        self._settle_model_calls()
        row, state = self.row, self.row.state
        # A job that comes from a dead node has no attempt here, and its agent may have run there.
        launched = self.attempt is None or self.attempt.launched
        fate = lifecycle.after_loss(row, launched=launched, crashed=crashed)
        if fate is AfterLoss.FAIL:
            if lifecycle.is_bound_by_its_stream(row):
                cause += "; it had streamed part of its result, which only a durable agent resumes"
            self.fail(InternalError(cause, details={"cause": "runtime_lost"}))
        elif fate is AfterLoss.PUT_BACK:
            self.put_back()
        elif fate is AfterLoss.WAIT_ON:
            self.set_aside(until=0)
        else:
            if fate is AfterLoss.UNDO_ATTEMPT:
                state.attempt -= 1
            else:
                self._count_loss(free=fate is AfterLoss.FREE_RETRY, crashed=crashed)
                self.report("retrying", f"{cause}; attempt {state.attempt + 1}")
            self._move_to("pending")
            state.waiting = None
            self.set_aside(until=0 if row.spec.durable and state.attempt else None)

    def _count_loss(self, *, free: bool, crashed: bool) -> None:
        state = self.row.state
        state.free += free
        if crashed and (state.resuming or state.beside or not state.waiting):
            state.crashes += 1
            state.lasted = state.began_at and self._clock.now() - state.began_at

    def set_aside(self, *, until: float | None) -> None:
        """Leave it as a row, which any node that has its agent may run from that time on."""
        if not self.over:
            self.row.wake_at = until
            state = self.row.state
            state.resuming = state.beside = state.bystander = False
            self.put_back()

    def wake_if_waiting_for(self, what: str) -> None:
        if self.row.wake_at is not None and what in (self.row.state.waiting or ()):
            self.row.wake_at = min(self.row.wake_at, self._clock.now())
            self._changed()

    def note_stranded(self) -> None:
        if not self.row.stranded and not self.over:
            self.row.stranded = 1
            self.report(AGENT_UNAVAILABLE, lifecycle.stranded_message(self.row))

    def put_back(self) -> None:
        """Leave it in the queue or set aside, as it was before this node claimed it."""
        if not self.over:
            self.row.node, self.row.due_at = None, lifecycle.due_at(self.row)
            self.row.state.running_steps = None
            self._changed()
            self._stop()

    def abandon(self) -> None:
        """Stop and write nothing: the job was never accepted, or is another node's now."""
        self._tail, self._expenses, self._row_changed = [], None, False
        if not self.over:
            self._stop()
        self._owner.remove(self, stays_live=False)

    def _stop(self) -> None:
        if self._weighed:
            self._journal.count_live_bytes(-self._weighed)
        self.over, self.cut_model_calls = True, None
        if self._deadline is not None:
            self._deadline.cancel()
        attempt, self.attempt = self.attempt, None
        if attempt is not None:
            attempt.stop()
        cleanups, self._cleanups = self._cleanups, ()
        for cleanup in cleanups:
            cleanup()
        # This comes last, since it may end a freeze of the collector that a cleanup prolongs.
        self._charge_memory(-self.held)

    # The journal's side

    def note_stored(self) -> None:
        """The store has the row as it is now, or gets it with the commit that is beginning."""
        self.stored, self._row_changed = True, False

    def write_to(self, batch: Batch) -> None:
        if self._row_changed:
            self._row_changed = False
            batch.update_job(self.row)
        self._passed_over = batch.log_bytes >= COMMIT_SIZE and self._records_may_wait()
        if self._passed_over:
            self._journal.include(self)
        elif self._tail:
            tail, size = self._tail, self._tail_size
            self._written += size
            batch.append(self.row, tail, self.log.length + len(tail), size)
            self.log.begin_commit(tail, size, self._tail_needs_completing)
            self._tail, self._tail_size, self._tail_needs_completing = [], 0, False
        if self._expenses is not None:
            self._expenses.write_to(batch)
        self._last_write_begun = self.over

    def _records_may_wait(self) -> bool:
        """Whether it is a heavy writer, and nothing else in this commit relies on its records."""
        relied_on = self.over or self.row.spec.recorded or self._tail_needs_completing
        has_costs = self._expenses is not None and self._expenses.unstored
        return self._tail_size > _LITTLE and not relied_on and not has_costs

    def committed(self) -> None:
        if self.log.committing:
            self._owner.log_grew(self.log, self.log.end_commit())
        if self._last_write_begun:
            self._owner.remove(self, stays_live=not self.row.ended)
