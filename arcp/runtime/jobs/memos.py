"""The names under which a job's input, answers and messages are stored. A stored format."""

from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.store.writes import AddMemo

INPUT = "input"  # Only a job that may start later has it.
ANSWER = "answer:"  # The question's id follows.
MESSAGE = "message:"  # The message's id follows.


def store(job: Job, journal: Journal, name: str, data: bytes) -> None:
    if not job.over:
        journal.require_storable(data)
        journal.write(AddMemo(job.id, name, data))
        journal.charge(job.row.principal, len(data))
