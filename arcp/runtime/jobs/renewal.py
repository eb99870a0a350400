"""Rotating a key before the expiry that it has only because the store is in memory."""

import logging

from arcp.clock import Timer
from arcp.errors import ARCPError
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs import rotation
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.vault import Vault

logger = logging.getLogger("arcp.runtime")

_LONGEST_PAUSE = 60.0  # A rotation that failed is tried again at least this often.


class Renewal:
    """It lasts for one stay of a job on this node. A job that is not running needs no key."""

    def __init__(self, job: Job, vault: Vault, basics: Basics) -> None:
        self._job = job
        self._vault = vault
        self._basics = basics
        self._pause = min(_LONGEST_PAUSE, basics.settings.limits.credential_lifetime / 100)
        self._timer: Timer | None = None
        job.on_stop(self._stop)

    async def keep_up(self) -> None:
        """Rotate the key if that is due, and come back when it next is."""
        job, clock = self._job, self._basics.clock
        if self._wait() <= 0:
            await self._rotate()
        if not job.over:
            wait = self._wait()
            self._timer = clock.call_later(wait if wait > 0 else self._pause, self._ring)

    async def _rotate(self) -> None:
        job = self._job
        try:
            for credential in list(rotation.held_by(job).values()):
                await rotation.rotate(job, credential.id, self._vault, self._basics.journal)
        except ARCPError as error:  # The job goes on, since its key may have time left.
            if not job.over:
                logger.error("cannot renew the key of job %s yet: %s", job.id, error.message)

    def _wait(self) -> float:
        return (self._job.row.state.renew_at or 0) - self._basics.clock.now()

    def _ring(self) -> None:
        self._basics.tasks.spawn(self.keep_up())

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
