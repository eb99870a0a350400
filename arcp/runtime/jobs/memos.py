"""The names under which a job's input, answers and messages are stored. A stored format."""

from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.store import parts
from arcp.store.rows import JobRow
from arcp.store.writes import AddMemo, AddPart

INPUT = "input"  # Only a job that may start later has it.
ANSWER = "answer:"  # The question's id follows.
MESSAGE = "message:"  # The message's id follows.


def store(job: Job, journal: Journal, name: str, data: bytes) -> None:
    if not job.over:
        journal.require_storable(data)
        journal.write(AddMemo(job.id, name, data))
        journal.charge(job.row.principal, len(data))


def of_input(job_id: str, input: bytes) -> list[AddMemo]:
    """They commit with the job's row, since nothing would delete parts that came before it."""
    if len(input) <= parts.PART_SIZE:
        return [AddMemo(job_id, INPUT, input)]
    reference = parts.new_reference(input)
    stored = [AddMemo(job_id, name, data) for name, data in parts.cut(input, reference)]
    return [*stored, AddMemo(job_id, INPUT, reference)]


async def store_in_parts(row: JobRow, journal: Journal, value: bytes) -> bytes:
    """Returns the reference once every part has committed. The job may be on any node."""
    journal.require_storable(value)
    reference = parts.new_reference(value)
    for name, data in parts.cut(value, reference):
        await journal.make_room(row.principal, len(data))
        journal.require_store()
        journal.write(AddPart(row.id, name, data))
        await journal.confirm(about=name)
    return reference
