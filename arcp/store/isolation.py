"""Finding the writes of a batch that can never succeed, so that the rest can commit."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import astuple

from arcp.errors import InvalidRequest
from arcp.store.batch import Batch, NewJob
from arcp.store.database import Database, Sql, Unstorable
from arcp.store.parts import PART_SIZE
from arcp.store.spending import Cost
from arcp.store.writes import ORDER, AddPart, Write


class NewJobPart(NamedTuple):
    id: str
    job: NewJob


class SessionPart(NamedTuple):
    session: tuple[str, int]
    writes: list[Write]


class UsagePart(NamedTuple):
    principal: str
    size: int


Part = NewJobPart | Write | SessionPart | UsagePart | Cost  # Each stands or falls as a whole.


class Culprit(NamedTuple):
    part: Part
    error: Unstorable


class _Tried(Exception):
    """It rolls the trials back."""


async def find_culprits(database: Database, batch: Batch) -> list[Culprit]:
    """It stores nothing, and raises `StoreError` if the store fails for another reason."""
    found: list[Culprit] = []
    with suppress(_Tried):
        async with database.transaction() as sql:
            await _try(database, sql, batch, list(_parts(batch)), found)
            raise _Tried
    return found


async def _try(
    database: Database, sql: Sql, whole: Batch, parts: list[Part], found: list[Culprit]
) -> None:
    """What passes stays in the transaction, since a later part may be in conflict with it."""
    batch = _join(whole, parts)
    await sql.rows("SAVEPOINT trial")
    try:
        require_fit(batch, database.largest_value)
        await batch.write(sql, set(), 0, shared=False)
    except (Unstorable, InvalidRequest) as error:
        await sql.rows("ROLLBACK TO trial")
        await sql.rows("RELEASE trial")
        if len(parts) == 1:
            found.append(Culprit(parts[0], Unstorable(error.message)))
        elif parts:
            await _try(database, sql, whole, parts[: len(parts) // 2], found)
            await _try(database, sql, whole, parts[len(parts) // 2 :], found)
    else:
        await sql.rows("RELEASE trial")


def _parts(batch: Batch) -> Iterator[Part]:
    yield from (NewJobPart(*item) for item in batch.new_jobs.items())
    for kind in ORDER:
        yield from batch.writes.get(kind, ())
    yield from (SessionPart(*item) for item in batch.session_writes.items())
    yield from (UsagePart(*item) for item in batch.usage.items())
    yield from batch.costs


def _join(whole: Batch, parts: list[Part]) -> Batch:
    batch = copy.copy(whole)
    batch.new_jobs, batch.session_writes, batch.costs = {}, {}, []
    batch.writes, batch.usage = defaultdict(list), defaultdict(int)
    for part in parts:
        if isinstance(part, NewJobPart):
            batch.new_jobs[part.id] = part.job
        elif isinstance(part, SessionPart):
            batch.session_writes[part.session] = part.writes
        elif isinstance(part, UsagePart):
            batch.usage[part.principal] = part.size
        elif isinstance(part, Cost):
            batch.costs.append(part)
        else:
            batch.add(part)
    return batch


def remove(batch: Batch, part: Part) -> None:
    if isinstance(part, NewJobPart):
        del batch.new_jobs[part.id]
    elif isinstance(part, SessionPart):
        del batch.session_writes[part.session]
    elif isinstance(part, UsagePart):
        del batch.usage[part.principal]
    elif isinstance(part, Cost):
        batch.costs.remove(part)
    else:
        batch.writes[type(part)] = [one for one in batch.writes[type(part)] if one is not part]


def size_of(batch: Batch) -> int:
    """About how many bytes it stores."""
    size = sum(batch.usage.values())
    for job in batch.new_jobs.values():
        size += job.size
    if AddPart in batch.writes:
        size += PART_SIZE * len(batch.writes[AddPart])
    return size


def require_fit(batch: Batch, largest: int) -> None:
    """PostgreSQL answers a value that is too large by hanging up, which would look passing."""
    groups = [*batch.writes.values(), *(job.extra for job in batch.new_jobs.values())]
    for value in (value for group in groups for write in group for value in astuple(write)):
        if isinstance(value, bytes | bytearray | memoryview) and len(value) > largest:
            raise too_large(len(value), largest)


def too_large(size: int, largest: int) -> Unstorable:
    return Unstorable(
        f"the store cannot hold a value of {size} bytes, but at most {largest}; use an artifact"
    )
