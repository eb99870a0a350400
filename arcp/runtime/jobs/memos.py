"""The names under which a job's input, answers and messages are stored. A stored format."""

from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.store import parts
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.store.writes import AddMemo, AddPart

INPUT = "input"  # A small one stands in the job's spec instead.
ANSWER = "answer:"  # The question's id follows.
DESTINATION = "destination:"  # A key follows. It says where a message went, or why it did not.
MESSAGE = "message:"  # The message's id follows.

SMALL_INPUT = 512  # A listing reads each job's spec.


def store(job: Job, journal: Journal, name: str, data: bytes) -> None:
    if not job.over:
        journal.require_storable(data)
        journal.write(AddMemo(job.id, name, data))
        journal.charge(job.row.principal, len(data))


def in_parts(job_id: str, name: str, value: bytes) -> list[AddMemo]:
    """For a new job. They commit with its row, or ahead of that on a `Stage`."""
    if len(value) <= parts.PART_SIZE:
        return [AddMemo(job_id, name, value)]
    reference = parts.new_reference(value)
    stored = [AddMemo(job_id, part, data) for part, data in parts.cut(value, reference)]
    return [*stored, AddMemo(job_id, name, reference)]


async def read_input(stored: Jobs, job: JobRow) -> bytes | None:
    """`None` if the job is being deleted, or release 0.1.0 did not store it."""
    return bytes(job.spec.input) or await read(stored, job.id, INPUT)


async def read(stored: Jobs, job_id: str, name: str) -> bytes | None:
    data = await stored.memo(job_id, name)
    return await stored.whole(job_id, data) if data and parts.is_reference(data) else data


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
