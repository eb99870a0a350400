"""One submit: decide, enter the job in the journal, and answer once that has committed (§7.1)."""

import copy
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any

from arcp.errors import ARCPError, DuplicateKey, InternalError, JobNotFound
from arcp.ids import new_trace_id
from arcp.runtime.agents.registry import Agent
from arcp.runtime.core import artifacts
from arcp.runtime.core.quotas import Usage
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import family as inheritance
from arcp.runtime.jobs.job import INPUT, Job, deadline_of
from arcp.runtime.jobs.vault import Issued
from arcp.runtime.rules import identity
from arcp.runtime.rules import plan as validation
from arcp.runtime.service import lookup
from arcp.runtime.sessions import views
from arcp.store.batch import NewJob, Write, Writes
from arcp.store.database import StoreError
from arcp.store.rows import JobRow, JobSpec, JobState
from arcp.transport.link import RESTART
from arcp.values import Credential
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import Route

if TYPE_CHECKING:
    from arcp.runtime.service.intake import Intake
    from arcp.runtime.sessions.connection import Connection


class Admission:
    def __init__(self, connection: "Connection", intake: "Intake", frame: m.Frame) -> None:
        self._connection = connection
        self._intake = intake
        self._frame = frame
        assert isinstance(frame.message, m.Submit)
        self._submit = frame.message
        self.input = bytes(self._submit.input) or b"null"
        key = self._submit.idempotency_key
        self.claim = None if key is None else (connection.principal.name, key)
        self.first_use = self._submit.minted and not self._submit.resent
        # What deciding finds out.
        self.row: JobRow
        self.refusal: ARCPError | None = None
        self._usage: Usage
        self._value: Any = None  # the input, as the agent takes it
        self._repeat = False
        self._issued: Issued | None = None
        self._credentials: tuple[Credential, ...] = ()
        self._pins: tuple[str, ...] = ()
        # What entering does.
        self.started = False
        self.in_doubt = False
        self.beaten = False
        self._job: Job | None = None
        self._stillborn = False

    # Deciding

    def decide(self, known: dict[str, str], usage: Usage) -> Coroutine[Any, Any, None] | None:
        """Returns the rest of the decision, if that has to wait for something."""
        self._usage = usage
        try:
            rest = self._decide(known)
        except Exception as error:
            self.refusal = as_refusal(error)
            return None
        return None if rest is None else self._guarded(rest)

    async def _guarded(self, rest: Awaitable[None]) -> None:
        try:
            await rest
        except Exception as error:
            self.refusal = as_refusal(error)

    def _decide(self, known: dict[str, str]) -> Awaitable[None] | None:
        connection, submit = self._connection, self._submit
        node, key, fingerprint = connection.node, submit.idempotency_key, None
        if connection.parent is None:
            identity.require_current(connection.principal, node.clock.now())
        self._value = validation.read_input(self.input, node.settings.limits)
        if key is not None:
            fingerprint = validation.fingerprint(submit, self._value)
            if key in known:  # before the rest: what was valid then need not be now
                return self._find_first(known[key], fingerprint)
            validation.check_key(key)
        if node.draining and not node.store.shared and connection.parent is None:
            raise InternalError("the runtime is shutting down and takes no new work")
        offer, self.row = validation.plan(connection, self._frame)
        self.row.idempotency_key, self.row.fingerprint = key, fingerprint
        agent = node.agents.local.get(offer.id)
        if agent is not None and agent.input_type is not Any:
            self._value = agent.read_input(self.input)
        referred = artifacts.referred_to(self.input)
        return self._provide(referred) if referred or node.vault.enabled else None

    async def _find_first(self, job_id: str, fingerprint: bytes) -> None:
        connection = self._connection
        node = connection.node
        first = await node.store.jobs.get(job_id)
        if first is None:
            raise JobNotFound("the job of this idempotency key is being deleted", retryable=True)
        # A child's key covers its agent and input; its budget may differ in a later attempt.
        if first.fingerprint != fingerprint and connection.parent is None:
            raise DuplicateKey(
                "the idempotency key was used for a different request", details={"job_id": job_id}
            )
        waited = self._submit.resent or connection.parent is not None
        if not isinstance(first, JobRow) or (
            lookup.has_expired(first, node.clock.now()) and not waited
        ):
            raise lookup.expired(first)
        self.row, self._repeat = first, True
        if first.state.credentials:
            self._credentials = tuple((await node.vault.held_by(job_id)).values())

    async def _provide(self, referred: set[str]) -> None:
        node, row = self._connection.node, self.row
        now = node.clock.now()
        found = [await node.store.artifacts.get(id, now) for id in referred]
        self._pins = tuple(one.id for one in found if one and one.principal == row.principal)
        row.spec.pins = bool(self._pins)
        if node.vault.enabled and (issued := await node.vault.issue(row)) is not None:
            self._issued, self._credentials = issued, (issued.credential,)
            row.state.credentials = True

    # Entering

    def enter(self) -> None:
        node = self._connection.node
        if self.refusal is None:
            try:
                node.journal.require_store()
                if self._repeat:
                    self._attach()
                else:
                    self._create()
            except ARCPError as error:
                self.refusal = error
        if self.refusal is not None:
            self._discard_credential()
            self._refuse_as_job(self.refusal)
        if node.journal.failure is None:
            node.journal.reply(self._answer)
        else:
            self._answer(node.journal.failure)

    def _attach(self) -> None:
        row, connection = self.row, self._connection
        if features.POSITIONS in connection.features:
            cursor = 0
        elif row.id in connection.delivery.follows:
            cursor = connection.delivery.follows[row.id].cursor
        else:  # v1.0 §7.2: the live events, or the end; a streamed result is no use in part
            cursor = 0 if row.state.streamed else row.log_length - row.ended
        connection.delivery.follow(Route(row.id, self._frame.id, True), cursor, row.log_length)

    def _create(self) -> None:
        connection, row = self._connection, self.row
        node, parent = connection.node, connection.parent
        agent = node.agents.local.get(row.agent)
        slots = node.slots
        here = agent is not None and slots.free > 0 and (parent is not None or not slots.backlog)
        here = here and not (node.draining and node.store.shared)
        node.quotas.charge(self._usage, len(self.input), queued=not here)
        if parent is not None:
            inheritance.reserve(parent, row)
        if agent is not None and here:
            self._start(agent)
        else:
            row.due_at = deadline_of(row)
            slots.backlog = slots.backlog or agent is not None
        node.journal.admit(self)
        connection.delivery.follow(Route(row.id, self._frame.id, True), 0, 0, marks=True)

    def _start(self, agent: Agent) -> None:
        node = self._connection.node
        job = self._job = Job(node, self.row)
        if self._issued is not None:
            job.hold_credentials({self._issued.id: self._issued.credential})
        job.begin(agent, self._value)
        # Where a crash loses the store too, nothing could run the job a second time. Its task is
        # then ahead of the journal's, so a quick agent's result leaves with its acceptance.
        if not node.store.durable:
            self.started = True
            job.launch()

    def _refuse_as_job(self, refusal: ARCPError) -> None:
        """For clients that take a session's error as the failure of all their jobs."""
        connection = self._connection
        node, others = connection.node, connection.delivery.follows or self._intake.unanswered > 1
        if connection.codec.profile.takes_nacks or not others or node.journal.failure:
            return
        # With no ttl, it is never listed, and lasts only while this session may replay it.
        spec = JobSpec(new_trace_id(), ttl=0)
        self.row = validation.new_row(connection, "refused", spec, JobState())
        self.started = self._stillborn = True
        self._pins, self._issued, self._credentials = (), None, ()
        node.journal.admit(self)
        connection.delivery.follow(Route(self.row.id, self._frame.id, True), 0, 0, marks=True)
        self._job = Job(node, self.row)
        self._job.fail(refusal)

    def first_row(self) -> NewJob:
        row, size = self.row, 0
        extra: Writes = [(Write.PIN, (row.id, id)) for id in self._pins]
        if self._job is None or row.spec.retries:
            extra.append((Write.MEMO, (row.id, INPUT, self.input)))
            size = len(self.input)
        if self._issued is not None:
            extra.append(self._issued.keep)
        if self._job is not None:
            self._job.inserted()
        return NewJob(row, extra, size)

    # Answering

    def _answer(self, error: StoreError | None) -> None:
        connection, frame = self._connection, self._frame
        if error is not None and self.in_doubt:
            # Another node may have the job by now: only the next try can tell what to answer.
            connection.node.journal.reply(self._answer)
            if features.DURABLE_KEYS not in connection.features:  # it may match replies by order
                connection.close(RESTART, "the store failed during a submit")
            return
        connection.node.keys.release(self.claim)
        self._intake.unanswered -= 1
        if self.beaten:
            self._withdraw(None)
            self._submit.minted = False
            self._intake.add(frame)  # now as a repeat
            return
        connection.owe(frame, -1)
        if self._stillborn:
            self._send_acceptance()
        elif self.refusal is not None:
            connection.refuse(frame, self.refusal)
        elif error is not None:
            self._withdraw(error)
            connection.refuse(frame, copy.copy(error))
        else:
            self._accept()

    def _accept(self) -> None:
        node, parent = self._connection.node, self._connection.parent
        self._send_acceptance()
        if parent is not None:
            inheritance.announce(parent, self.row, self.input, list(self._credentials))
        if self._repeat:
            return
        node.stats.accepted += 1
        if self._job is None:
            node.dispatcher.job_queued()
        elif not self.started:
            self._job.launch()

    def _send_acceptance(self) -> None:
        row, connection, frame = self.row, self._connection, self._frame
        accepted = views.accepted(row, connection.features, list(self._credentials), frame.id)
        # Some clients match an acceptance to their submit by the envelope's trace.
        echoed = frame.trace_id if frame.trace_id and len(frame.trace_id) == 32 else None
        connection.send(accepted, row.id, echoed or row.spec.trace_id)

    def _withdraw(self, error: StoreError | None) -> None:
        connection = self._connection
        if self._repeat:
            return
        connection.delivery.unfollow(self.row.id)
        self._discard_credential()
        if self._job is not None and self.started:
            assert error is not None
            self._job.fail(error)
            return
        if self._job is not None:
            self._job.abandon()
        if connection.parent is not None:
            inheritance.release(connection.parent, self.row)

    def _discard_credential(self) -> None:
        if self._issued is not None:
            self._connection.node.vault.retire(self._issued.id)
