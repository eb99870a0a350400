"""Carrying a decision out: enter its job in the journal, and answer once that has committed."""

from collections.abc import Callable
from functools import partial

from msgspec import Raw, Struct

from arcp.errors import ARCPError, Cancelled, InternalError
from arcp.runtime.agents.execution import Executor, Launch
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core import holdings
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.journal import Reply
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs import family, memos
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import lifecycle, placement
from arcp.runtime.service.decisions import Create, Decision, Repeat
from arcp.runtime.service.keys import Keys
from arcp.runtime.service.new_row import NewRow
from arcp.runtime.service.submission import Submission
from arcp.store.charges import estimate_of_job
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.store.writes import AddLabel, AddMemo, PinArtifact, Write
from arcp.values import Credential

Resubmit = Callable[[Submission], None]

_KEY_JUST_TAKEN = "another node took the idempotency key at the same moment; submit again"


class _Entered(Struct):
    """A new job between its entry into the journal and its answer."""

    submission: Submission
    create: Create
    new: NewRow
    launch: Launch | None  # A job that goes to the queue has none.
    resubmit: Resubmit


class Admission:
    """While the store works, even a refusal is a reply of the journal, so answers keep order."""

    def __init__(
        self,
        basics: Basics,
        *,
        jobs: JobTable,
        slots: Slots,
        registry: Registry,
        executor: Executor,
        vault: Vault,
        quotas: Quotas,
        keys: Keys,
        stats: Stats,
    ) -> None:
        self._journal = basics.journal
        self._store = basics.store
        self._holdings = basics.holdings
        # Where a crash loses the store too, nothing could run a job a second time. Its task is then
        # ahead of the journal's, so a quick agent's result leaves with its acceptance.
        self._launches_before_commit = not basics.store.durable
        self._jobs = jobs
        self._slots = slots
        self._registry = registry
        self._executor = executor
        self._vault = vault
        self._quotas = quotas
        self._keys = keys
        self._stats = stats

    def enter(self, submission: Submission, decision: Decision, resubmit: Resubmit) -> None:
        """The submission's key must be locked. It is unlocked with the answer."""
        if isinstance(decision, ARCPError):
            answer: Reply = partial(self._answer_refusal, submission, decision)
        else:
            try:
                self._journal.require_store()
                if isinstance(decision, Repeat):
                    submission.submitter.entered(decision.row, repeat=True)
                    answer = partial(self._answer_repeat, submission, decision)
                else:
                    answer = self._create(submission, decision, resubmit)
            except ARCPError as error:
                if isinstance(decision, Create):
                    self._discard_credential(decision)
                answer = partial(self._answer_refusal, submission, error)
        if self._journal.failure is None:
            self._journal.reply(answer)
        else:
            answer(self._journal.failure)

    # A new job

    def _create(self, submission: Submission, create: Create, resubmit: Resubmit) -> Reply:
        row, parent = create.row, submission.caller.parent
        agent = self._registry.local.get(row.agent)
        offer = None if agent is None else agent.offer
        is_capped = bool(row.spec.max_running or (offer and (offer.concurrency or offer.rate)))
        # A job's kept values are read when it is taken from the queue.
        may_start = row.wake_at is None and submission.inherited is None
        here = may_start and placement.starts_here(
            has_agent=agent is not None,
            is_capped=is_capped,
            free_slots=self._slots.free,
            jobs_queued=self._slots.jobs_queued,
            draining=self._slots.draining,
            shared_store=self._store.shared,
            is_child=parent is not None,
        )
        input, stage = submission.input, submission.stage
        stored: list[AddMemo] = []
        if len(input) <= memos.SMALL_INPUT:
            row.spec.input, size = Raw(input), 0
        elif stage is not None and stage.rest_of_input is not None:
            stored, size = stage.rest_of_input, 0
        else:
            self._journal.require_storable(input)
            stored, size = memos.in_parts(row.id, memos.INPUT, input), len(input)
        weight = holdings.weight(input)
        self._holdings.require_room(row.principal, weight)
        self._quotas.charge(create.usage, size + estimate_of_job(row), queued=not here)
        if parent is not None:
            if (parent_job := self._jobs.of_row(parent)) is None:
                raise Cancelled(f"job {parent.id} has ended")
            family.reserve(parent_job, row)
        job = launch = None
        if here and agent is not None:
            job = self._jobs.add(row)
            job.keep(weight)
            if create.issued is not None:
                job.hold({create.issued.id: create.issued.credential})
            launch = self._executor.begin(job, agent, create.value, None)
            if self._launches_before_commit:
                launch()
        else:
            row.due_at = lifecycle.due_at(row)
            if agent is not None and not is_capped and row.wake_at is None:
                self._slots.expect_queued(True)
        new = _new_row(create, job, stored)
        self._journal.include(new)
        submission.submitter.entered(row, repeat=False)
        return partial(self._answer_new, _Entered(submission, create, new, launch, resubmit))

    def _answer_new(self, entered: _Entered, error: StoreError | None) -> None:
        submission, create, new = entered.submission, entered.create, entered.new
        if error is not None and self._stays_open(submission, new, error):
            self._journal.reply(partial(self._answer_new, entered))
            return
        if new.key_was_taken and submission.submitter.may_answer_late():
            self._keys.unlock(submission.key)
            self._undo(submission, create, new.job)
            submission.key_is_fresh = False
            entered.resubmit(submission)  # This time it finds the other node's job.
            return
        self._let_go(submission)
        if new.key_was_taken:
            self._undo(submission, create, new.job)
            submission.submitter.refused(InternalError(_KEY_JUST_TAKEN))
        elif new.refusal is not None:
            self._undo(submission, create, new.job)
            submission.submitter.refused(new.refusal)
        elif error is None:
            self._accept(submission, new.row, [create.issued.credential] if create.issued else [])
            self._stats.accepted += 1
            if entered.launch is None:
                self._jobs.announce_unowned(new.row)
            elif not self._launches_before_commit:
                entered.launch()
        elif new.job is not None and self._launches_before_commit:
            # Its agent may have written records already. The job stays, and ends with the error.
            submission.submitter.withdrawn(new.row)
            self._discard_credential(create)
            new.job.fail(error)
            self._jobs.disavow(new.row)
            submission.submitter.refused(error)
        else:
            new.withdraw(self._journal)
            self._undo(submission, create, new.job)
            submission.submitter.refused(error)

    def _let_go(self, submission: Submission) -> None:
        self._keys.unlock(submission.key)
        if submission.stage is not None:
            submission.stage.close()

    def _stays_open(self, submission: Submission, new: NewRow, error: StoreError) -> bool:
        """After a commit in doubt another node may have the job, so only the next try can tell."""
        new.commit_failed(error)
        if new.in_doubt:
            submission.submitter.in_doubt()
        return new.in_doubt

    def _accept(self, submission: Submission, row: JobRow, credentials: list[Credential]) -> None:
        submission.submitter.accepted(row, credentials)
        if submission.caller.parent and (parent := self._jobs.of_row(submission.caller.parent)):
            key = submission.key[1] if submission.key else None
            family.announce(parent, row, key, submission.input, credentials)

    def _undo(self, submission: Submission, create: Create, job: Job | None) -> None:
        submission.submitter.withdrawn(create.row)
        self._discard_credential(create)
        if job is not None:
            job.abandon()
            self._jobs.disavow(create.row)
        if submission.caller.parent and (parent := self._jobs.of_row(submission.caller.parent)):
            family.release(parent, create.row)

    def _discard_credential(self, create: Create) -> None:
        if create.issued is not None:
            self._vault.retire(create.issued.id)

    # A repeat

    def _answer_repeat(
        self, submission: Submission, repeat: Repeat, error: StoreError | None
    ) -> None:
        self._let_go(submission)
        if error is None:
            self._accept(submission, repeat.row, repeat.credentials)
        else:
            submission.submitter.refused(error)

    # A refusal

    def _answer_refusal(
        self, submission: Submission, refusal: ARCPError, _: StoreError | None
    ) -> None:
        self._let_go(submission)
        submission.submitter.refused(refusal)


def _new_row(create: Create, job: Job | None, input: list[AddMemo]) -> NewRow:
    row, size = create.row, 0
    extra: list[Write] = []
    for artifact_id in create.pins:
        extra.append(PinArtifact(row.id, artifact_id))
    for key, value in (row.spec.labels or {}).items():
        extra.append(AddLabel(row.id, f"{key}={value}", row.principal, row.created_at))
    if input:
        extra += input
        size = sum(len(memo.data) for memo in input)
    if create.issued is not None:
        extra.append(create.issued.keep)
    return NewRow(row, job, extra, size)
