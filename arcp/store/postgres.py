"""The PostgreSQL driver, on asyncpg."""

import asyncio
import itertools
import logging
import re
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

from arcp.errors import ARCPError, InvalidRequest
from arcp.ids import new_id
from arcp.store import postgres_terms, schema
from arcp.store.database import InDoubt, Row, Sql, StoreError, Unstorable
from arcp.store.postgres_terms import Terms
from arcp.store.postgres_url import BadUrl

try:
    import asyncpg

    from arcp.store.postgres_dialer import Dialer, explain
except ImportError:
    raise StoreError(
        "a PostgreSQL store needs asyncpg: install arcp with its `postgres` extra", retryable=False
    ) from None

logger = logging.getLogger("arcp.runtime")

LOWEST = 11  # It brought `jit` and `starts_with`.

_WORDS = {
    "in": "= ANY(?::text[])",
    "each": "unnest(?::text[]) value",
    "for_update": "FOR UPDATE",
    "skip_locked": "FOR UPDATE SKIP LOCKED",
    "for_share": "FOR SHARE",
    "for_key_share": "FOR KEY SHARE",
    "agent_name": "split_part(agent, '@', 1)",
    "day_of_creation": "floor(created_at / 86400)::bigint",
    "both_amounts": "(arcp_spending.amount::numeric + excluded.amount::numeric)::text",
    "sum_of_amounts": "sum(amount::numeric)::text",
    "queue_order": "agent, created_at",
    "text": 'TEXT COLLATE "C"',
    "bytes": "BYTEA",
    "time": "DOUBLE PRECISION",
    "serial": "BIGSERIAL PRIMARY KEY",
    "compact": "",
    # Trying to compress a streamed result takes longer than storing it.
    "uncompressed": "ALTER TABLE arcp_log ALTER data SET STORAGE EXTERNAL",
    "no_default_version": "ALTER TABLE arcp_tombstones ALTER store_version DROP DEFAULT",
}
_FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
    TimeoutError,
)
_BAD_VALUES = (
    asyncpg.DataError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.ProgramLimitExceededError,
)
_PING_TIMEOUT = 5.0
_STATEMENT_TIMEOUT = 30.0
_IDLE_TIMEOUT = 30.0  # The database ends a transaction whose node is silent for this long.
_POOL_SIZE = 8
_LEAST_POOL_SIZE = 2  # A copy reads while its transaction is open.
_RESERVED_SIZE = 2
_OTHER_CONNECTIONS = _RESERVED_SIZE + 1  # One listens.
_MIGRATION_LOCK = int.from_bytes(b"arcp")
_MIGRATION_TIMEOUT = 3600.0  # An index of a large table takes longer than any other statement may.
# Every transaction of a node takes these in this order, so a migration that does cannot deadlock.
_LOCK_TABLES = "LOCK TABLE arcp_nodes, arcp_commits, arcp_jobs, arcp_tombstones"
# Running nodes queue behind a migration that waits. Autovacuum gives way to it after a second.
_LOCK_WAIT = 2.0
_LOCK_TRIES = 12  # They outlast the transaction of a node that is paused.
_HINTS_PER_NOTIFY = 140  # a payload holds under 8000 bytes
# A prepared statement keeps its plan, and one made while a table was small would scan it for ever.
# Under a stricter isolation, a heartbeat that meets another write of its row would fail.
_SETTINGS = (
    "SET enable_seqscan = off; SET jit = off; SET default_transaction_isolation = 'read committed'"
)
_CONDITIONS = "SELECT current_setting('transaction_read_only'), current_setting('server_encoding')"
_MOST_CONNECTIONS = (
    "SELECT least(current_setting('max_connections')::int - CASE WHEN rolsuper THEN 0 "
    "ELSE current_setting('superuser_reserved_connections')::int END, "
    "CASE WHEN NOT rolsuper THEN least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) END) "
    "FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()"
)
_EVICT = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE starts_with(application_name, ?) AND application_name <> ?"
)


@lru_cache(maxsize=512)
def _spell(statement: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement.format_map(_WORDS))


def _describe(error: BaseException) -> str:
    return str(error) or "no answer"


class _Connection:
    def __init__(self, raw: Any) -> None:
        self.raw = raw

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        try:
            found: Sequence[Row] = await self.raw.fetch(_spell(statement), *parameters)
        except _BAD_VALUES as error:
            raise _refusal(error) from error
        return found

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        try:
            await self.raw.executemany(_spell(statement), parameters)
        except _BAD_VALUES as error:
            raise _refusal(error) from error


def _refusal(error: Exception) -> ARCPError:
    if isinstance(error, asyncpg.CharacterNotInRepertoireError):
        return InvalidRequest("a name cannot hold the character NUL")
    if isinstance(error, asyncpg.UntranslatableCharacterError):
        return InvalidRequest("a name has a character that the database's encoding lacks")
    # The lines after the first quote the row, which may be anybody's.
    problem = str(error).partition("\n")[0]
    return Unstorable(f"the store cannot hold a value: {problem:.200}")


class _Server:
    """Where the database is, and how this node connects to it."""

    def __init__(
        self,
        terms: Terms,
        node: str,
        patience: float = _STATEMENT_TIMEOUT,
        *,
        to_write: bool = True,
    ) -> None:
        self._dialer = Dialer(terms, terms.servers, to_write=to_write)
        self.listener = Dialer(terms, terms.listeners) if terms.listeners else None
        self.pooled: bool | None = terms.is_pooled or None  # known from the first connection on
        self.label = node  # on each transaction, so that it can be ended from outside
        self._patience = patience

    async def connect(self, dialer: Dialer | None = None) -> Any:
        # Behind a pooler, the next statement may run where the last was not prepared.
        raw = await (dialer or self._dialer).connect(
            command_timeout=self._patience,
            statement_cache_size=256 if self.pooled is False else 0,
            max_cached_statement_lifetime=0,
        )
        try:
            if raw.get_server_version().major < LOWEST:
                raise StoreError(
                    f"PostgreSQL {raw.get_settings().server_version} is too old for a store: "
                    f"use {LOWEST} or later",
                    retryable=False,
                )
            if self.pooled is None:  # a pooler makes up the process id that it greets with
                self.pooled = raw.get_server_pid() != await raw.fetchval("SELECT pg_backend_pid()")
            if not self.pooled:
                await raw.execute(_SETTINGS)
        except BaseException:
            raw.terminate()
            raise
        return raw


class _Pool:
    # Not asyncpg's pool: that waits on the server to reset or cancel a connection, and here one
    # in doubt must be dropped at once, so that nothing hangs on a database that is away.
    durable = True
    shared = True
    largest_value = 1_000_000_000  # A message to the server takes under 1 GiB.
    capacity = sys.maxsize  # It does not tell.

    def __init__(self, server: _Server, size: int) -> None:
        self._server = server
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Any] = []
        self._busy: set[Any] = set()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[_Connection]:
        async with self._slots:
            raw = None
            try:
                while self._idle and self._idle[-1].is_closed():
                    self._idle.pop().terminate()
                raw = self._idle.pop() if self._idle else await self._server.connect()
                self._busy.add(raw)
                yield _Connection(raw)
            except BaseException as error:
                dropped = raw is not None and raw.is_closed()
                if raw is not None:
                    raw.terminate()
                if isinstance(error, _FAILURES):
                    raise StoreError(f"the database failed: {_describe(error)}") from error
                # A connection that `disconnect` ends between two of its steps can raise anything.
                if dropped and isinstance(error, Exception) and not isinstance(error, ARCPError):
                    raise StoreError("the database failed: no answer") from error
                raise
            finally:
                self._busy.discard(raw)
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
                "BEGIN ISOLATION LEVEL READ COMMITTED; "
                f"SET LOCAL application_name = '{self._server.label}'; "
                f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_TIMEOUT:g}s'"
            )
            yield connection
            try:
                await connection.raw.execute("COMMIT")
            except Exception as error:
                raise InDoubt(f"the database failed: {_describe(error)}") from error

    def disconnect(self) -> None:
        for raw in [*self._idle, *self._busy]:
            raw.terminate()
        self._idle.clear()

    async def close(self) -> None:
        self.disconnect()


class Postgres(_Pool):
    def __init__(self, url: str, terms: Terms, *, to_write: bool) -> None:
        self.name = new_id("node")
        super().__init__(_Server(terms, self.name, to_write=to_write), _POOL_SIZE)
        self.url = url
        self.reserved = _Pool(self._server, _RESERVED_SIZE)
        self.listening = False
        self._resets = 0
        self._evicted_resets = 0
        self._channel = ""
        self._hints: dict[str, None] = {}
        self._hinted = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def is_pooled(self) -> bool:
        return bool(self._server.pooled)

    def resize(self, size: int) -> None:
        """Call it before the pool has work."""
        self._slots = asyncio.Semaphore(size)

    async def find_channel(self) -> None:
        ((id,),) = await self.rows("SELECT value FROM arcp_meta WHERE name = 'id'")
        self._channel = f"arcp_{id}"  # a database may hold several stores, each in its schema
        self.disconnect()  # the first connection was made without knowing whether to prepare

    # Liveness

    async def time(self) -> float:
        ((now,),) = await self.reserved.rows("SELECT extract(epoch FROM clock_timestamp())::float8")
        return float(now)

    async def evict(self, name: str) -> None:
        if name != self.name:
            await self.reserved.rows(_EVICT, name, "")
        elif self._evicted_resets < (resets := self._resets):
            await self.reserved.rows(_EVICT, name, self._server.label)
            self._evicted_resets = resets

    def reset(self) -> None:
        self._resets += 1
        self._server.label = f"{self.name}.{self._resets}"
        self.disconnect()
        self.reserved.disconnect()

    # Hints

    def hint(self, text: str) -> None:
        self._hints[text] = None
        self._hinted.set()

    def listen(self, on_hint: Callable[[str], None]) -> None:
        self._tasks.append(asyncio.create_task(self._keep_sending()))
        if self.is_pooled and self._server.listener is None:
            logger.warning(
                "the database is behind a pooler, so this node polls for the others' events; "
                "add listen=HOST:PORT of PostgreSQL itself to the store's URL"
            )
        else:
            self._tasks.append(asyncio.create_task(self._keep_listening(on_hint)))

    async def _keep_sending(self) -> None:
        while await self._hinted.wait():
            self._hinted.clear()
            await self.send_hints()

    async def send_hints(self) -> None:
        # Outside the commit's transaction: inside, NOTIFY would serialise all nodes' commits.
        hints, self._hints = list(self._hints), {}
        payloads = [
            " ".join([self.name, *hints[start : start + _HINTS_PER_NOTIFY]])
            for start in range(0, len(hints), _HINTS_PER_NOTIFY)
        ]
        with suppress(StoreError):
            if payloads:
                await self.rows(
                    "SELECT set_config('synchronous_commit', 'off', true), pg_notify(?, payload) "
                    "FROM unnest(?::text[]) payload",
                    self._channel,
                    payloads,
                )

    async def _keep_listening(self, on_hint: Callable[[str], None]) -> None:
        def heard(_connection: object, _pid: int, _channel: str, payload: str) -> None:
            sender, *hints = payload.split(" ")
            for hint in hints if sender != self.name else ():
                on_hint(hint)

        explained = False
        while True:
            try:
                raw = await self._server.connect(self._server.listener)
                try:
                    # For `evict`: the server would queue hints for a paused listener without end.
                    await raw.execute(f"SET application_name = '{self._server.label}'")
                    await raw.add_listener(self._channel, heard)
                    self.listening = explained = True
                    on_hint("node")  # one may have joined while nobody listened
                    while True:
                        await asyncio.sleep(1)
                        await raw.execute("SELECT 1", timeout=_PING_TIMEOUT)
                finally:
                    self.listening = False
                    raw.terminate()
            except (*_FAILURES, StoreError) as error:
                if not explained:  # Once it has listened, the heartbeat reports an outage.
                    logger.warning("this node cannot listen, so it polls: %s", _describe(error))
                    explained = True
            await asyncio.sleep(0.5)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            self.disconnect()
            self.reserved.disconnect()


async def _version(sql: Sql, name: str) -> int:
    exists = await sql.rows(
        "SELECT 1 FROM pg_tables WHERE tablename = 'arcp_meta' "
        "AND schemaname = ANY(current_schemas(false))"
    )
    return await schema.read_version(sql, name) if exists else 0


async def _migrate(terms: Terms, node: str, name: str) -> None:
    pool = _Pool(_Server(terms, node, _MIGRATION_TIMEOUT), 1)
    try:
        async with pool.transaction() as sql:
            await sql.rows("SET LOCAL statement_timeout = 0")
            await sql.rows("SET LOCAL lock_timeout = 0")
            # Nodes that start together take turns; the later ones find nothing left to do.
            await sql.rows("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)
            version = await _version(sql, name)
            if 0 < version < len(schema.MIGRATIONS):
                await _lock_tables(sql, name)
            await schema.migrate(sql, version)
    finally:
        pool.disconnect()


async def _lock_tables(sql: Sql, name: str) -> None:
    await sql.rows(f"SET LOCAL lock_timeout = '{_LOCK_WAIT * 1000:.0f}ms'")
    await sql.rows("SAVEPOINT unlocked")
    for _ in range(_LOCK_TRIES):
        with suppress(asyncpg.LockNotAvailableError):
            await sql.rows(_LOCK_TABLES)
            return
        await sql.rows("ROLLBACK TO unlocked")
        logger.warning("the upgrade of the store %s waits for another transaction", name)
        await asyncio.sleep(_LOCK_WAIT)
    raise StoreError(
        f"the store {name} cannot be upgraded while another transaction, such as a backup, "
        "holds its tables; it is unchanged"
    )


async def _fit_to_server(database: Postgres, name: str) -> None:
    """Refuse a server that could never take a job, and say what one with limits will cost."""
    ((read_only, encoding),) = await database.rows(_CONDITIONS)
    if read_only == "on":
        raise StoreError(
            f"the store {name} is read-only: name the primary and not a replica, and leave "
            "default_transaction_read_only off"
        )
    if encoding not in ("UTF8", "SQL_ASCII"):
        logger.warning(
            "the store %s refuses names and keys that %s lacks; use a database in UTF8",
            name,
            encoding,
        )
    if not database.is_pooled:
        with suppress(StoreError):  # A shared host may hide these catalogs.
            await _fit_pool(database, name)


async def _fit_pool(database: Postgres, name: str) -> None:
    ((connections,),) = await database.rows(_MOST_CONNECTIONS)
    if (room := connections - _OTHER_CONNECTIONS) < _POOL_SIZE:
        database.resize(max(room, _LEAST_POOL_SIZE))
        logger.warning(
            "the store %s allows only %d connections, which is enough for one node at most; "
            "allow %d for each",
            name,
            connections,
            _POOL_SIZE + _OTHER_CONNECTIONS,
        )


async def open_database(url: str, *, to_read: bool = False) -> Postgres:
    """One that is opened `to_read` stays at the version that it has."""
    try:
        terms = postgres_terms.read(url)
    except BadUrl as error:
        raise StoreError(f"the store cannot be opened: {error}", retryable=False) from None
    for warning in terms.warnings:
        logger.warning("%s", warning)
    name, database = terms.name, Postgres(url, terms, to_write=not to_read)
    try:
        version = await _version(database, name)
        if to_read and not version:
            raise StoreError(f"there is no store at {name}", retryable=False)
        if not to_read:
            await _fit_to_server(database, name)
            if version < len(schema.MIGRATIONS):
                await _migrate(terms, database.name, name)
        await database.find_channel()
        return database
    except BaseException as error:
        await database.close()
        cause = error.__cause__ if isinstance(error, StoreError) else error
        if not isinstance(cause, (*_FAILURES, ValueError)):
            raise
        failure = StoreError(
            f"the store {name} cannot be opened: {explain(cause, terms)}",
            retryable=not isinstance(cause, ValueError),
        )
    raise failure  # It is raised here so that it keeps no cause, which may quote a password.
