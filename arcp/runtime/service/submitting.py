"""Submitting jobs."""

import asyncio
from typing import NamedTuple
from weakref import WeakValueDictionary

from arcp.errors import ARCPError
from arcp.futures import resolve
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.admission import Admission
from arcp.runtime.service.decisions import Decider
from arcp.runtime.service.intake import Intake
from arcp.runtime.service.keys import Keys
from arcp.runtime.service.reruns import Reruns
from arcp.runtime.service.submission import Submission, Submitter
from arcp.runtime.service.tickets import Tickets
from arcp.store.rows import JobRow
from arcp.values import Credential
from arcp.wire import messages as m


class Acceptance(NamedTuple):
    job: JobRow
    credentials: list[Credential]


class _Waiter(Submitter):
    def __init__(self, outcome: asyncio.Future[Acceptance | ARCPError]) -> None:
        self._outcome = outcome

    def accepted(self, job: JobRow, credentials: list[Credential]) -> None:
        resolve(self._outcome, Acceptance(job, credentials))

    def refused(self, error: ARCPError) -> None:
        resolve(self._outcome, error)


class Entrance:
    """One caller's way to its intake, on which a rerun gets its request."""

    def __init__(self, intake: Intake, reruns: Reruns) -> None:
        self.entered = intake.entered
        self._intake = intake
        self._reruns = reruns

    def add(self, submission: Submission) -> None:
        parent = submission.caller.parent
        if submission.request.rerun_of is not None or (parent and parent.spec.rerun_of):
            self._reruns.prepare_first(submission)
        self._intake.add(submission)


class Submitting:
    def __init__(
        self,
        basics: Basics,
        *,
        registry: Registry,
        keys: Keys,
        quotas: Quotas,
        decider: Decider,
        admission: Admission,
        reruns: Reruns,
    ) -> None:
        self._reruns = reruns
        self._basics = basics
        self._registry = registry
        self._keys = keys
        self._quotas = quotas
        self._decider = decider
        self._admission = admission
        self._tickets: WeakValueDictionary[str, Tickets] = WeakValueDictionary()

    async def submit(
        self, caller: Caller, request: m.Submit, trace: str | None = None
    ) -> Acceptance:
        """Returns once the job is in the store. Cancelling the wait does not cancel the job."""
        return await self._basics.tasks.for_caller(self._submit(caller, request, trace))

    async def _submit(self, caller: Caller, request: m.Submit, trace: str | None) -> Acceptance:
        outcome: asyncio.Future[Acceptance | ARCPError] = asyncio.Future()
        self.intake(caller).add(Submission(caller, request, trace, _Waiter(outcome)))
        if isinstance(answer := await outcome, ARCPError):
            raise answer
        return answer

    def intake(self, caller: Caller) -> Entrance:
        """For a caller with many submits, whose answers must keep their order."""
        principal = caller.principal.name
        intake = Intake(
            principal,
            self._basics,
            registry=self._registry,
            tickets=self._tickets.setdefault(principal, Tickets(self._basics)),
            keys=self._keys,
            quotas=self._quotas,
            decider=self._decider,
            admission=self._admission,
        )
        return Entrance(intake, self._reruns)
