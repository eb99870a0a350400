"""Making a new submit of an earlier job's request."""

import asyncio
from functools import partial
from weakref import WeakValueDictionary

from msgspec import structs

from arcp.errors import ArtifactNotFound, InvalidRequest, PermissionDenied
from arcp.piecewise import pacing
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.artifacts import referred_to_in_steps
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import memos
from arcp.runtime.rules import access, inputs, kept, plan, requests
from arcp.runtime.service.directory import Directory
from arcp.runtime.service.job_inputs import no_input
from arcp.runtime.service.kept_values import Copy
from arcp.runtime.service.submission import Findings, Submission
from arcp.store.rows import JobRow

_LOOKED_UP_AT_ONCE = 256


class Reruns:
    """A principal's reruns are prepared one at a time, since a tiny frame may read a large job."""

    def __init__(self, basics: Basics, *, directory: Directory, registry: Registry) -> None:
        self._basics = basics
        self._stored = basics.store.jobs
        self._directory = directory
        self._registry = registry
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def prepare_first(self, submission: Submission) -> None:
        """Have it completed from its earlier job, or its parent's memos, before it is decided."""
        earlier_wait = submission.after

        async def prepare() -> None:
            if earlier_wait is not None:
                await earlier_wait()
            await self._prepare(submission)

        submission.after = prepare

    async def _prepare(self, submission: Submission) -> None:
        fingerprint = inputs.fingerprint_of_rerun(submission.request)
        try:
            async with self._turns.setdefault(submission.caller.principal.name, asyncio.Lock()):
                if submission.request.rerun_of is None:
                    await self._complete_child(submission)
                else:
                    await self._complete(submission)
        except Exception as error:
            # A repeat finds its job before this refusal counts, whatever became of the first job.
            submission.findings = Findings(fingerprint, lease=as_refusal(error))

    async def _complete(self, submission: Submission) -> None:
        caller = submission.caller
        if caller.parent is not None:  # It would pass neither `agent.delegate` nor the replay.
            raise PermissionDenied("an agent cannot rerun a job; start a child with ctx.delegate")
        find = partial(self._directory.find, caller, submission.request.rerun_of)
        first = await find()
        access.require_owner(caller, first, "rerun")
        request = requests.again(first, submission.request)
        offer = self._registry.resolve(request.agent)
        access.require_run(caller, offer)
        if request.keep_steps:
            plan.require_keeping(request, offer)
            _require_steps(first)
        if (input := await memos.read_input(self._stored, first)) is None:
            await find()
            raise no_input(first)
        await self._require_artifacts(first, input)
        submission.ask_for(request, input)
        if request.keep_steps:
            try:
                submission.inherited = await self._copy(submission).of_job(first)
            finally:
                await find()  # A job's row goes before the rest, so no value has been missed.

    async def _require_artifacts(self, first: JobRow, input: bytes) -> None:
        """Or the job would repeat its effects, and only then miss its file."""
        owner, artifacts = first.principal, self._basics.store.artifacts
        ids = (
            sorted(await pacing.run(referred_to_in_steps(input), owner))
            if b"arcp:" in input
            else []
        )
        for start in range(0, len(ids), _LOOKED_UP_AT_ONCE):
            some = ids[start : start + _LOOKED_UP_AT_ONCE]
            if gone := set(some) - set(
                await artifacts.owned(some, owner, self._basics.clock.now())
            ):
                raise ArtifactNotFound(
                    f"the input of job {first.id} names the artifact {min(gone)}, which has "
                    "expired or is not yours; upload it again, and submit a new job"
                )
            await pacing.turn(owner)  # SQLite's reads do not suspend.

    async def _complete_child(self, submission: Submission) -> None:
        """For a child of a rerun. Its key is its parent's id and the call that starts it."""
        parent, key = submission.caller.parent, submission.request.idempotency_key
        if parent is None or key is None:
            return
        pointer = await self._stored.memo(parent.id, kept.pointer(key.partition("/")[2]))
        if pointer is None:
            return
        folder = pointer.decode()
        source = await self._stored.memo(parent.id, folder + kept.SOURCE)
        # Each replay of the parent submits the child again.
        if source is None or await self._basics.store.by_keys(parent.principal, [key]):
            return
        submission.request = structs.replace(submission.request, rerun_of=source.decode())
        await self._copy(submission).of_folder(parent.id, folder)
        submission.inherited = set()

    def _copy(self, submission: Submission) -> Copy:
        return Copy(self._stored, submission.staged(self._basics), self._basics.settings.limits)


def _require_steps(first: JobRow) -> None:
    if not (first.spec.durable and first.spec.ordered):
        raise InvalidRequest(
            f"keep_steps needs a record of job {first.id}, but {first.agent} was not durable when "
            "that job began"
        )
    if not first.ended:
        raise InvalidRequest(
            f"job {first.id} is {first.status}, so its later steps would happen twice; for "
            "keep_steps, cancel it first"
        )
