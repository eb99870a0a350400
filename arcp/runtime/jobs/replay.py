"""What an attempt records, so that the next one does not do it again."""

import hashlib

from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.store.writes import AddMemo

INPUT = "input"  # The memo of this name holds the input of a job that may start later.


class Memos:
    """A job's recorded steps and answers, each under a name that every attempt arrives at."""

    def __init__(self, job: Job, recorded: dict[str, bytes], journal: Journal) -> None:
        self._job = job
        self._recorded = recorded
        self._journal = journal
        self._occurrences: dict[str, int] = {}

    def name_for(self, kind: str, what: bytes) -> str:
        """The name of the next occurrence of `what`. These names are a stored format."""
        stem = f"{kind}_{hashlib.blake2b(what, digest_size=8).hexdigest()}"
        count = self._occurrences[stem] = self._occurrences.get(stem, 0) + 1
        return f"{stem}_{count}"

    def take_step(self, name: str) -> bytes | None:
        """A step's value is needed once, so it leaves memory here."""
        return self._recorded.pop(name, None)

    def record_step(self, name: str, value: bytes) -> None:
        self._store(name, value)

    def answer_to(self, name: str) -> bytes | None:
        return self._recorded.get(name)

    def record_answer(self, name: str, value: bytes) -> None:
        """An answer stays in memory, so that a repeat of it is recognised."""
        self._recorded[name] = value
        self._store(name, value)

    def _store(self, name: str, data: bytes) -> None:
        if not self._job.over:
            self._journal.write(AddMemo(self._job.id, name, data))
            self._journal.charge(self._job.row.principal, len(data))
