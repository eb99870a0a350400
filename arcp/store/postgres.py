"""The PostgreSQL driver, on asyncpg."""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from arcp.ids import new_id
from arcp.store import schema
from arcp.store.database import Row, Sql, StoreError

try:
    import asyncpg
except ImportError:
    raise StoreError(
        "a PostgreSQL store needs asyncpg: install arcp with its `postgres` extra", retryable=False
    ) from None

_WORDS = {
    "in": "= ANY(?::text[])",
    "skip_locked": "FOR UPDATE SKIP LOCKED",
    "for_share": "FOR SHARE",
    "text": 'TEXT COLLATE "C"',
    "bytes": "BYTEA",
    "time": "DOUBLE PRECISION",
    "serial": "BIGSERIAL PRIMARY KEY",
    "compact": "",
}
_FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
    TimeoutError,
)
_CONNECT_TIMEOUT = 5.0
_STATEMENT_TIMEOUT = 30.0
_POOL_SIZE = 8
_MIGRATION_LOCK = int.from_bytes(b"arcp")
_CHANNEL = "arcp"
_HINTS_PER_NOTIFY = 150  # a payload holds under 8000 bytes


@lru_cache(maxsize=512)
def _spell(statement: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement.format_map(_WORDS))


class _Connection:
    def __init__(self, raw: Any) -> None:
        self.raw = raw

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        found: Sequence[Row] = await self.raw.fetch(_spell(statement), *parameters)
        return found

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        await self.raw.executemany(_spell(statement), parameters)


class Postgres:
    durable = True
    shared = True

    def __init__(self, url: str) -> None:
        self.name = new_id("node")
        self._url = url
        self._idle: list[Any] = []
        self._slots = asyncio.Semaphore(_POOL_SIZE)
        self._hints: list[str] = []
        self._hinted = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    async def _connect(self) -> Any:
        return await asyncpg.connect(
            self._url, timeout=_CONNECT_TIMEOUT, command_timeout=_STATEMENT_TIMEOUT
        )

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[_Connection]:
        # Not asyncpg's pool: that waits on the server to reset or cancel a connection, and here
        # one in doubt must be dropped at once, so that nothing hangs on a database that is away.
        async with self._slots:
            raw = None
            try:
                while self._idle and self._idle[-1].is_closed():
                    self._idle.pop()
                raw = self._idle.pop() if self._idle else await self._connect()
                yield _Connection(raw)
            except BaseException as error:
                if raw is not None:
                    raw.terminate()
                if isinstance(error, _FAILURES):
                    raise StoreError(f"the database failed: {error or 'no answer'}") from error
                raise
            self._idle.append(raw)

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        async with self._connection() as connection:
            return await connection.rows(statement, *parameters)

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        async with self._connection() as connection:
            await connection.many(statement, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Sql]:
        async with self._connection() as connection:
            await connection.raw.execute(
                f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL application_name = '{self.name}'"
            )
            yield connection
            await connection.raw.execute("COMMIT")

    async def time(self) -> float:
        ((now,),) = await self.rows("SELECT extract(epoch FROM clock_timestamp())::float8")
        return float(now)

    async def evict(self, name: str) -> None:
        await self.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ?",
            name,
        )

    def hint(self, text: str) -> None:
        self._hints.append(text)
        self._hinted.set()

    def listen(self, on_hint: Callable[[str], None]) -> None:
        self._tasks += map(asyncio.create_task, (self._send_hints(), self._hear_hints(on_hint)))

    async def _send_hints(self) -> None:
        # Outside the commit's transaction: inside, NOTIFY would serialise all nodes' commits.
        while await self._hinted.wait():
            self._hinted.clear()
            hints, self._hints = list(dict.fromkeys(self._hints)), []
            payloads = [
                " ".join([self.name, *hints[start : start + _HINTS_PER_NOTIFY]])
                for start in range(0, len(hints), _HINTS_PER_NOTIFY)
            ]
            with suppress(StoreError):
                await self.rows(
                    "SELECT set_config('synchronous_commit', 'off', true), pg_notify(?, payload) "
                    "FROM unnest(?::text[]) payload",
                    *(_CHANNEL, payloads),
                )

    async def _hear_hints(self, on_hint: Callable[[str], None]) -> None:
        def heard(_connection: object, _pid: int, _channel: str, payload: str) -> None:
            sender, *hints = payload.split(" ")
            for hint in hints if sender != self.name else ():
                on_hint(hint)

        while True:
            with suppress(*_FAILURES):
                raw = await self._connect()
                try:
                    await raw.add_listener(_CHANNEL, heard)
                    while True:
                        await asyncio.sleep(1)
                        await raw.execute("SELECT 1", timeout=_CONNECT_TIMEOUT)
                finally:
                    raw.terminate()
            await asyncio.sleep(0.5)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        while self._idle:
            self._idle.pop().terminate()


async def open_database(url: str) -> Postgres:
    database = Postgres(url)
    parts = urlsplit(url)
    name = parts.netloc.rpartition("@")[2] + parts.path  # without the password
    try:
        async with database.transaction() as sql:
            # Nodes that start together take turns; the later ones find nothing left to do.
            await sql.rows("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)
            tables = await sql.rows(
                "SELECT 1 FROM pg_tables WHERE tablename = 'arcp_meta' "
                "AND schemaname = ANY(current_schemas(false))"
            )
            await schema.migrate(sql, exists=bool(tables), name=name)
    except (StoreError, ValueError) as error:
        if isinstance(error, StoreError) and error.__cause__ is None:
            raise
        cause = error.__cause__ or error
        raise StoreError(f"the store {name} cannot be opened: {cause or 'no answer'}") from cause
    return database
