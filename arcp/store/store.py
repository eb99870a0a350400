"""Opening a store, and committing to it."""

import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from arcp.errors import InvalidRequest
from arcp.store import isolation, sqlite, whereabouts
from arcp.store.artifacts import Artifacts
from arcp.store.batch import Batch
from arcp.store.credentials import Credentials
from arcp.store.database import Database, Row, Sql, Unstorable
from arcp.store.jobs import Jobs
from arcp.store.memory import WriteBehind
from arcp.store.nodes import Nodes, count_commit
from arcp.store.retention import Retention
from arcp.store.sessions import Sessions
from arcp.store.staging import Staging

_KNOWN_URL = re.compile(r"sqlite:///.|postgres(ql)?(\+\w+)?://", re.DOTALL)
_USAGE_SHARDS = 64
_LARGE_BATCH = 4 * 1024 * 1024
# A thread waits for the GIL at each row, so a batch that was paced is quicker on the loop.
_BATCH_FOR_A_THREAD = 8 * 1024 * 1024


class LeftOut(NamedTuple):
    """What a commit left out, since another node came first or the store can never take it."""

    fenced_sessions: set[str]  # They were resumed on another node.
    duplicate_jobs: set[str]  # Another node took their idempotency key first.
    refused: Mapping[str, Unstorable] = MappingProxyType({})  # by the id of a job or a session
    unsendable: Set[str] = frozenset()  # These jobs' or sessions' frames are not what is stored.


NOTHING_LEFT_OUT = LeftOut(set(), set())


class _WithReserve:
    """The database, for the work that a full disk must not stop: deleting, and a node's start."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.durable = database.durable
        self.shared = database.shared

    @property
    def largest_value(self) -> int:
        return self._database.largest_value

    @property
    def capacity(self) -> int:
        return self._database.capacity

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        return await self._database.rows(statement, *parameters)

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        await self._database.many(statement, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Sql]:
        async with self._database.transaction() as sql:
            sqlite.use_reserve(sql)
            yield sql

    async def close(self) -> None:
        await self._database.close()


class Store:
    def __init__(self, database: Database, id: str, files: Sequence[str] = ()) -> None:
        self.database = database
        self.id = id
        self.files = files  # No lease reaches these.
        self.durable = database.durable
        self.shared = database.shared
        self.confirmed_commits = 0  # It is kept only for a shared store.
        self._shard = secrets.randbelow(_USAGE_SHARDS) if self.shared else 0
        self.jobs = Jobs(database)
        self.sessions = Sessions(database)
        self.artifacts = Artifacts(database, self._shard)
        self.staging = Staging(database, self._shard)
        self.credentials = Credentials(database)
        self.retention = Retention(_WithReserve(database), self._shard)
        self.nodes = Nodes(_WithReserve(database))

    async def commit(self, batch: Batch, node: str, number: int) -> LeftOut:
        """Write `batch`, the node's commit `number`, whole or not at all.

        It may be called again after a `StoreError`, whether or not the first call landed.
        Raises `Replaced` if the node has been declared dead, and `Unstorable` if it can never land.
        """
        size = isolation.size_of(batch)
        if isinstance(self.database, WriteBehind) and self.database.may_defer(batch, size):
            await self.database.defer(batch, size)
            return NOTHING_LEFT_OUT
        if size >= _LARGE_BATCH:
            isolation.require_fit(batch, self.database.largest_value)
        try:
            async with self.database.transaction() as sql:
                if size >= _BATCH_FOR_A_THREAD:
                    sqlite.expect_large(sql)
                if not self.shared:
                    await batch.write(sql, set(), self._shard, shared=False)
                    return NOTHING_LEFT_OUT
                left_out = await self._commit_fenced(sql, batch, node, number)
        except InvalidRequest as error:
            raise Unstorable(error.message) from error
        self.confirmed_commits = number
        return left_out

    def require_storable(self, value: bytes) -> None:
        """Refuse a caller's value at once, where a failed commit would end the job that has it."""
        if len(value) >= _LARGE_BATCH and len(value) > (largest := self.database.largest_value):
            raise InvalidRequest(isolation.too_large(len(value), largest).message)

    async def _commit_fenced(self, sql: Sql, batch: Batch, node: str, number: int) -> LeftOut:
        fresh = await count_commit(sql, node, number)
        fenced = await self.sessions.fenced(sql, list(batch.session_writes))
        if fresh:
            duplicates = await batch.write(sql, fenced, self._shard, shared=True)
        else:
            duplicates = await batch.duplicate_jobs(sql)
        return LeftOut(fenced, duplicates) if fenced or duplicates else NOTHING_LEFT_OUT

    async def by_keys(self, principal: str, keys: list[str]) -> dict[str, str]:
        """The ids of the jobs, stored or swept, that have these idempotency keys."""
        if isinstance(self.database, WriteBehind):
            return await self.database.by_keys(principal, keys)
        return await self.jobs.by_keys(principal, keys)

    async def close(self) -> None:
        await self.database.close()


def check_url(url: str | None) -> None:
    text = str(url)
    if url in (None, "memory") or _KNOWN_URL.match(text):
        return
    if re.search(r"""[\s"'=](postgres(ql)?(\+\w+)?|sqlite)://""", text):
        raise InvalidRequest(
            "the store's URL has a quote, a space or other text before it; give it alone"
        )
    if re.fullmatch(r"(sqlite:)?[\w ./\\~-]*", text):
        shown = f" {text!r}"
    else:  # All but its scheme may hold a password.
        scheme = re.match(r"(jdbc:)?[\w+]+://", text)
        shown = f" '{scheme[0]}…'" if scheme else ""
    raise InvalidRequest(
        f"unknown store{shown}; use memory, sqlite:///relative.db, sqlite:////absolute.db or "
        "postgresql://user@host/database?parameter=value"
    )


async def open_store(url: str | None, *, to_read: bool = False) -> Store:
    """A store that is opened `to_read` must exist, and is not migrated."""
    check_url(url)
    database: Database
    if url is None or url in ("memory", "sqlite:///:memory:"):
        database = WriteBehind(await sqlite.open_memory())
    elif url.startswith("sqlite:///"):
        open_file = sqlite.open_file_to_read if to_read else sqlite.open_file
        database = await open_file(Path(url.removeprefix("sqlite:///")))
    else:
        from arcp.store import postgres

        database = await postgres.open_database(url, to_read=to_read)
    try:
        ((id,),) = await database.rows("SELECT value FROM arcp_meta WHERE name = 'id'")
    except BaseException:
        await database.close()
        raise
    return Store(database, id, whereabouts.files_of(url))
