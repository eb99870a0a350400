"""Deciding a submit: a new job, the job that its key already has, or a refusal (§7.1, §7.2)."""

import logging
from collections.abc import Coroutine
from itertools import islice
from typing import Any

from msgspec import Struct

from arcp.errors import ARCPError, DuplicateKey, InternalError, JobNotFound
from arcp.piecewise import pacing
from arcp.runtime.agents.registry import Registry, Unread
from arcp.runtime.core import artifacts
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.quotas import Usage
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.vault import Issued, Vault
from arcp.runtime.rules import identity, inputs, lifecycle, placement
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.plan import Planner
from arcp.runtime.service.examination import Examiner
from arcp.runtime.service.submission import Submission
from arcp.store.rows import JobRow
from arcp.values import Credential

logger = logging.getLogger("arcp.runtime")

_LOOKED_UP_AT_ONCE = 500


class Create(Struct):
    row: JobRow
    value: Any  # This is the input as the agent takes it, or `Unread`.
    usage: Usage
    pins: tuple[str, ...] = ()  # The input names these artifacts, which must last as the job does.
    issued: Issued | None = None


class Repeat(Struct):
    row: JobRow
    credentials: list[Credential]


Decision = Create | Repeat | ARCPError
PendingDecision = Coroutine[Any, Any, Decision]


class Decider:
    """It makes no job. The one thing that it leaves behind is a credential for `Create`."""

    def __init__(self, basics: Basics, *, registry: Registry, slots: Slots, vault: Vault) -> None:
        self._limits = basics.settings.limits
        ttl = basics.settings.default_ttl(durable=basics.store.durable)
        if basics.settings.shortens_ttl(durable=basics.store.durable):
            logger.warning(
                "with strict, a job's result and log are deleted %g s after its finish; raise "
                "resume_window to keep them for longer, or set ttl to confirm this",
                ttl,
            )
        self._planner = Planner(
            registry,
            self._limits,
            ttl,
            longest_ttl=basics.settings.longest_ttl,
            strict=basics.settings.strict,
        )
        self._clock = basics.clock
        self._spending = basics.spending
        self._timestamps = basics.timestamps
        self._store = basics.store
        self._registry = registry
        self._slots = slots
        self._vault = vault
        self._examiner = Examiner(basics, registry)
        self.is_ready = self._examiner.may_skip  # If not, `examine` must come before `decide`.

    async def examine(self, submission: Submission) -> None:
        submission.findings = await self._examiner.examine(submission)

    def decide(
        self, submission: Submission, known: dict[str, str], usage: Usage
    ) -> Decision | PendingDecision:
        """`known` has the job of each key that is taken. Few decisions have to be awaited."""
        caller, request, now = submission.caller, submission.request, self._clock.now()
        key, fingerprint = request.idempotency_key, None
        try:
            identity.require_current(caller.principal, now)
            if (found := submission.findings) is None:
                value = inputs.read(submission.input, self._limits)
            elif found.unreadable is not None:
                return found.unreadable
            if key is not None:
                fingerprint = found.fingerprint if found else inputs.fingerprint(request, value)
                if key in known:  # This comes first, since what was valid then need not be now.
                    return _or_refusal(self._repeat(submission, known[key], fingerprint))
                inputs.check_key(key)
            if self._slots.draining:
                self._check_drain(caller)
            created_at = self._timestamps.next_creation_time()
            lease = found.lease if found else None
            row = self._planner.plan(caller, request, submission.trace, now, created_at, lease)
            if row.spec.quota:
                self._spending.require(row.principal, row.spec.quota)
            row.idempotency_key, row.fingerprint = key, fingerprint
            if found is None:
                agent = self._registry.local.get(row.agent)
                if agent is not None and agent.input_type is not Any:
                    value = agent.decode_input(submission.input)
                referred = artifacts.referred_to(submission.input)
            elif found.misfit is not None:
                return found.misfit
            else:
                value, referred = Unread(submission.input), found.referred
        except Exception as error:
            return as_refusal(error)
        if referred or self._vault.enabled:
            return _or_refusal(self._provide(Create(row, value, usage), referred))
        return Create(row, value, usage)

    def _check_drain(self, caller: Caller) -> None:
        is_child = caller.parent is not None
        if not placement.accepts_while_draining(shared_store=self._store.shared, is_child=is_child):
            raise InternalError("the runtime is shutting down and takes no new work")

    async def _repeat(self, submission: Submission, job_id: str, fingerprint: bytes) -> Repeat:
        first = await self._store.jobs.get(job_id)
        if first is None:
            raise JobNotFound("the job of this idempotency key is being deleted", retryable=True)
        # A child's key covers its agent and input; its budget may differ in a later attempt.
        is_child = submission.caller.parent is not None
        if first.fingerprint != fingerprint and not is_child:
            raise DuplicateKey(
                "the idempotency key was used for a different request", details={"job_id": job_id}
            )
        # A caller that has waited for the job all along gets it, however short its ttl.
        waited = submission.request.resent or is_child
        if not isinstance(first, JobRow) or (
            lifecycle.has_expired(first, self._clock.now()) and not waited
        ):
            raise lifecycle.expired(first)
        held = await self._vault.held_by(job_id) if first.state.credentials else {}
        return Repeat(first, list(held.values()))

    async def _provide(self, create: Create, referred: set[str]) -> Create:
        row, now, ids, pins = create.row, self._clock.now(), iter(referred), list[str]()
        while some := list(islice(ids, _LOOKED_UP_AT_ONCE)):
            pins += await self._store.artifacts.owned(some, row.principal, now)
            if len(some) == _LOOKED_UP_AT_ONCE:
                await pacing.turn(row.principal)  # SQLite's reads do not suspend.
        create.pins = tuple(pins)
        row.spec.pins = bool(create.pins)
        if self._vault.enabled:
            create.issued = await self._vault.issue(row)
            row.state.credentials = create.issued is not None
            row.state.renew_at = None if create.issued is None else create.issued.renew_at
        return create


async def _or_refusal(rest: PendingDecision) -> Decision:
    try:
        return await rest
    except Exception as error:
        return as_refusal(error)
