"""Erasing a job that has ended."""

import asyncio
import logging

from arcp.errors import InternalError, InvalidRequest, JobExpired, PermissionDenied
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.logs import Logs
from arcp.runtime.rules import access, identity
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory, take_turn
from arcp.runtime.upkeep.sweeper import Sweeper
from arcp.store.rows import JobRow

audit = logging.getLogger("arcp.audit")

_PAUSE = 0.05
_PIECES = 24  # A call waits for this many transactions of data, of 4 MiB at most each.
_PATIENCE = 15.0  # A descendant whose node has died ends only once that node is removed.


class Deleting:
    """It does not wait for sessions that hold the job, which hear that it has gone."""

    def __init__(
        self, basics: Basics, *, directory: Directory, sweeper: Sweeper, logs: Logs
    ) -> None:
        self._clock = basics.clock
        self._journal = basics.journal
        self._stored = basics.store.jobs
        self._retention = basics.store.retention
        self._erasures = basics.store.retention.erasures
        self._directory = directory
        self._sweeper = sweeper
        self._logs = logs

    async def delete(self, caller: Caller, job_id: str | None) -> None:
        """Returns once no node finds the job or a descendant. A repeat changes nothing."""
        identity.require_current(caller.principal, self._clock.now())
        await take_turn(caller)
        try:
            job = await self._directory.find(caller, job_id)
        except JobExpired:  # Only its owner hears that. Some of the job may be left.
            found = await self._stored.get(job_id or "")
            if isinstance(found, JobRow):
                await self._require_unneeded(caller, found)
            elif caller.parent is not None:
                return
        else:
            access.require_owner(caller, job, "delete")
            await self._require_unneeded(caller, job)
        assert job_id is not None
        await self._erase(caller, job_id)
        audit.info("%s has deleted %s", caller.principal.name, job_id, extra={"job_id": job_id})

    async def _require_unneeded(self, caller: Caller, job: JobRow) -> None:
        parent = caller.parent
        if parent is not None and job.spec.parent_id != parent.id:
            raise PermissionDenied(f"an agent may delete only its own children, and not {job.id}")
        if not job.ended:
            raise InvalidRequest(
                f"job {job.id} is {job.status}; cancel it first", details={"status": job.status}
            )
        if parent is not None and not parent.spec.recorded:
            await self._require_settled(parent, job)
        elif job.spec.parent_id is not None:
            found = await self._stored.get(job.spec.parent_id)
            if isinstance(found, JobRow) and not found.ended:
                raise InvalidRequest(
                    f"job {job.id} is a child of {found.id}, which is {found.status} and may "
                    "still need its result; cancel that first, or wait for its end"
                )

    async def _require_settled(self, parent: JobRow, child: JobRow) -> None:
        """The parent reads from the child's row what that has spent."""
        if not parent.state.budget or (parent.state.children or {}).get(child.id):
            return
        await self._journal.confirm()
        stored = await self._stored.get(parent.id)
        if isinstance(stored, JobRow) and not (await self._stored.children(stored)).get(child.id):
            raise InvalidRequest(f"the budget of job {child.id} is not back yet; await it first")

    async def _erase(self, caller: Caller, job_id: str) -> None:
        erasures, loop = self._erasures, asyncio.get_running_loop()
        gone = await erasures.begin(job_id, caller.principal.name, self._clock.now())
        moved_at, pieces = loop.time(), _PIECES
        try:
            while True:
                for id in gone:
                    self._logs.deleted(id)
                pieces = await self._clear_remains(caller, gone, pieces)
                if await erasures.is_done(job_id):
                    return
                if gone:
                    moved_at = loop.time()
                    await take_turn(caller)
                elif loop.time() < moved_at + _PATIENCE:
                    await asyncio.sleep(_PAUSE)
                else:
                    raise InternalError(
                        f"job {job_id} is deleted, but a job under it is still ending, and will "
                        "be erased at its end"
                    )
                gone = await erasures.go_on(job_id, self._clock.now())
        finally:
            self._sweeper.wake()  # It erases whatever data is left.

    async def _clear_remains(self, caller: Caller, job_ids: list[str], pieces: int) -> int:
        """Returns how many of the `pieces` it did not need."""
        owner = caller.principal.name
        while job_ids and pieces:
            cleared = await self._retention.clear_remains(job_ids, owner, self._clock.now())
            if cleared is None:
                break
            pieces -= 1
            await (take_turn(caller) if cleared else asyncio.sleep(_PAUSE))
        return pieces
