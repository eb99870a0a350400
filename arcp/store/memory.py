"""The store in memory: the same tables, with commits gathered until something reads them."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self

from arcp.store import isolation, sqlite
from arcp.store.batch import Batch
from arcp.store.database import Database, Row, Sql, Unstorable
from arcp.store.jobs import Jobs

logger = logging.getLogger("arcp.runtime")

_MOST_COMMITS = 256
_MOST_JOBS = 512
_MOST_BYTES = 256 * 1024
_MOST_VALUES = 32 * 1024  # A batch with more bytes of inputs, steps and messages is not gathered.


class WriteBehind:
    """A batch is as safe in a list as in a table here, and a transaction costs more than a job."""

    durable = False
    shared = False

    def __init__(self, database: sqlite.Sqlite) -> None:
        self._database = database
        self._written = Jobs(database)
        self._size = 0
        self._gathered = Batch()
        self._commits = 0
        self._keys: dict[tuple[str, str], str] = {}

    @property
    def largest_value(self) -> int:
        return self._database.largest_value

    @property
    def capacity(self) -> int:
        return self._database.capacity

    def may_defer(self, batch: Batch, size: int) -> bool:
        """One that the tables might refuse is written at once, so that its owner hears of that."""
        small = size < _MOST_BYTES and size - batch.log_bytes < _MOST_VALUES
        return small and not self._database.room.tight

    async def defer(self, batch: Batch, size: int) -> None:
        """Takes `batch` whole, or raises because the earlier ones cannot be written."""
        if (
            self._commits >= _MOST_COMMITS
            or len(self._gathered.new_jobs) >= _MOST_JOBS
            or self._size >= _MOST_BYTES
        ):
            await self._write()
        self._gathered.absorb(batch)
        self._size += size
        self._commits += 1
        for id, job in batch.new_jobs.items():
            if job.key is not None:
                self._keys[job.principal, job.key] = id

    async def by_keys(self, principal: str, keys: list[str]) -> dict[str, str]:
        """The one read that each submit makes, and so the one that must not force a write."""
        found = await self._written.by_keys(principal, keys)
        for key in keys:
            if (id := self._keys.get((principal, key))) is not None:
                found[key] = id
        return found

    async def _write(self) -> None:
        # Nothing here suspends, so no batch can come between the write and the reset.
        if self._commits:
            try:
                await self._write_gathered()
            except Unstorable:  # It would fail every later read.
                for part, error in await isolation.find_culprits(self._database, self._gathered):
                    logger.error("%s is lost: %s", type(part).__name__, error)
                    isolation.remove(self._gathered, part)
                await self._write_gathered()
            self._gathered, self._commits, self._size, self._keys = Batch(), 0, 0, {}

    async def _write_gathered(self) -> None:
        async with self._database.transaction() as sql:
            sqlite.use_reserve(sql)  # These commits have been acknowledged.
            await self._gathered.write(sql, set(), 0, shared=False)

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        await self._write()
        return await self._database.rows(statement, *parameters)

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        await self._write()
        await self._database.many(statement, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Sql]:
        await self._write()
        async with self._database.transaction() as sql:
            yield sql

    async def close(self) -> None:
        await self._database.close()


class Kept:
    """A database in memory that outlasts its nodes, for a test that restarts its runtime."""

    durable = True
    shared = False

    def __init__(self, database: Database) -> None:
        self._database = database
        self.rows = database.rows
        self.many = database.many
        self.largest_value = database.largest_value
        self.capacity = database.capacity

    @classmethod
    async def open(cls) -> Self:
        return cls(await sqlite.open_memory())

    def transaction(self) -> AbstractAsyncContextManager[Sql]:
        return self._database.transaction()

    async def jobs_with_credentials(self) -> list[str]:
        return [row[0] for row in await self.rows("SELECT DISTINCT job_id FROM arcp_credentials")]

    async def close(self) -> None:
        """A node's stop leaves it open for the next node. `discard` closes it."""

    async def discard(self) -> None:
        await self._database.close()
