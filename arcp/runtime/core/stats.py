"""Counts of what a node has done, kept as plain numbers until someone asks."""

import logging
from bisect import bisect_left
from collections import Counter

from arcp.store.rows import JobRow

logger = logging.getLogger("arcp.runtime")

DURATION_BOUNDS = (0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21600.0)


class Stats:
    def __init__(self) -> None:
        self.accepted = 0
        self.records = 0
        self.ended: Counter[tuple[str, str]] = Counter()  # The keys are agent and status.
        self.durations = [0] * (len(DURATION_BOUNDS) + 1)  # Each bucket has a count.
        self.total_duration = 0.0
        self.unrevoked = 0  # The last look found this many credentials that failed to revoke.
        self.revocation_failures = 0
        self.hook_calls: Counter[str] = Counter()  # These three are by each hook's key.
        self.hook_failures: Counter[str] = Counter()
        self.hook_calls_given_up: Counter[str] = Counter()

    def job_ended(self, job: JobRow) -> None:
        duration = max(0.0, (job.finished_at or 0) - job.created_at)
        self.ended[job.agent, job.status] += 1
        self.durations[bisect_left(DURATION_BOUNDS, duration)] += 1
        self.total_duration += duration
        if logger.isEnabledFor(logging.INFO):
            logger.info(
                "job %s of %s ended as %s after %.3f s",
                job.id,
                job.agent,
                job.status,
                duration,
                extra={"job_id": job.id},
            )
