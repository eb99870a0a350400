"""Refusing a repeated key, for a client that can take only one acceptance of a job."""

import math
from collections import deque

from arcp.errors import DuplicateKey
from arcp.store.rows import JobRow

_OLDER_KEPT = 256


class Repeats:
    """The jobs that have been accepted on one link. Those that began on it need no memory."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._since = math.inf
        self._older: deque[str] = deque(maxlen=_OLDER_KEPT)
        self._repeated: str | None = None

    def require_first(self, job: JobRow) -> None:
        began_here = job.session_id == self._session_id and job.created_at >= self._since
        if began_here or job.id in self._older:
            raise DuplicateKey(
                f"this client has job {job.id} under that idempotency key, and cannot take it "
                "twice; wait on its first handle, or repeat the submit on a new connection",
                details={"job_id": job.id},
            )
        self._repeated = job.id

    def note_accepted(self, job: JobRow) -> None:
        if job.id == self._repeated:
            self._older.append(job.id)
        else:
            self._since = min(self._since, job.created_at)
