"""The SQLite driver, for a file or for memory.

Statements run on the event loop: they touch only the page cache, and a thread would wait for the
GIL at every row. The commit waits for the disk, so it runs in a thread unless the disk has been
quicker than that handover. A large transaction runs in that thread as a whole.
"""

import asyncio
import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from decimal import Decimal
from functools import lru_cache, partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from arcp import threads
from arcp.lease import EXACT
from arcp.store import schema
from arcp.store.database import Row, Sql, StoreError, Unstorable
from arcp.store.room import CACHE, WAL_KEPT, Room

logger = logging.getLogger("arcp.runtime")

LOWEST = (3, 24)  # It brought `ON CONFLICT`.

_WORDS = {
    "in": "IN (SELECT value FROM json_each(?))",
    "each": "json_each(?)",
    "for_update": "",
    "skip_locked": "",
    "for_share": "",
    "for_key_share": "",
    "agent_name": "substr(agent, 1, instr(agent, '@') - 1)",
    "day_of_creation": "CAST(created_at / 86400 AS INTEGER)",
    "both_amounts": "CASE currency WHEN '' THEN amount + excluded.amount "  # A count is whole.
    "ELSE arcp_sum(amount || ',' || excluded.amount) END",
    "sum_of_amounts": "arcp_sum(group_concat(amount))",
    "queue_order": "created_at",
    "text": "TEXT",
    "bytes": "BLOB",
    "time": "REAL",
    "serial": "INTEGER PRIMARY KEY",
    "compact": "WITHOUT ROWID",
    "uncompressed": "",
    "no_default_version": "",  # Two releases never have one file open together.
}
_INSERT = re.compile(r"INSERT (INTO .*? VALUES) (\([^)]*\))(.*)", re.DOTALL)
_ROWS_AT_ONCE = 16
_CACHE_KIB = CACHE // 1024
_SMALL_STORE = 16 * 1024 * 1024  # It is rebuilt in about 50 ms.
# Binding raises Python's own errors, as for a lone surrogate or a huge integer.
_FAILURES = (sqlite3.Error, OverflowError, ValueError, TypeError)
_BAD_VALUES = (sqlite3.DataError, sqlite3.IntegrityError, OverflowError, ValueError, TypeError)
# An old SQLite takes a damaged length for a value that is too big.
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_TOOBIG")
_NO_WAL = "its file system does not support a write-ahead log; move it to a local disk"
_QUICK_COMMIT = 0.001
_QUICK_RUN = 8  # quick commits that make up for two slow ones


@lru_cache(maxsize=512)
def _spell(statement: str) -> str:
    return statement.format_map(_WORDS)


@lru_cache(maxsize=64)
def _with_nulls(statement: str, nulls: tuple[bool, ...]) -> str:
    """The statement with NULL in place of each parameter that `nulls` marks."""
    return statement.replace("?", "{}").format(*("NULL" if null else "?" for null in nulls))


@lru_cache(maxsize=64)
def _widen(statement: str) -> str | None:
    """An insert of one row as one of many, which costs less for each."""
    if (insert := _INSERT.fullmatch(statement)) is None:
        return None
    target, row, rest = insert.groups()
    # A failure undoes the whole transaction, so SQLite need not be ready to undo this statement.
    return f"INSERT OR FAIL {target} {', '.join([row] * _ROWS_AT_ONCE)}{rest}"


def _ease_binding(statement: str, rows: Sequence[Row]) -> tuple[str, Sequence[Row]]:
    """The same writes, in a form that costs less to bind.

    The sqlite3 module searches for an adapter at every None and every bytes object, but binds a
    bytearray at once. So a column of None goes into the statement, and one of bytes is converted.
    """
    nulls = []
    columns: list[Iterable[Any]] = []
    for column in zip(*rows, strict=True):
        null = column[0] is None and column.count(None) == len(rows)
        nulls.append(null)
        if type(column[0]) is bytes and set(map(type, column)) == {bytes}:
            columns.append(map(bytearray, column))
        elif not null:
            columns.append(column)
    if not columns:  # With no column left, the number of rows would be lost.
        return statement, rows
    return _with_nulls(statement, tuple(nulls)), list(zip(*columns, strict=True))


def _sum(amounts: str) -> str:
    """Of decimals with commas between them. SQLite's own sums are of floats."""
    return f"{reduce(EXACT.add, map(Decimal, amounts.split(','))):f}"


class _Connection:
    def __init__(self, target: str) -> None:
        self.raw = sqlite3.connect(
            target, uri=True, isolation_level=None, check_same_thread=False, timeout=0.1
        )
        self.raw.create_function("arcp_sum", 1, _sum)
        self.cursor = self.raw.cursor()  # `raw.execute` would make one for each statement.
        # These hold for the transaction under way.
        self.may_use_reserve = False
        self.is_large = False
        self.thread: ThreadPoolExecutor | None = None
        self.in_thread: asyncio.Future[None] | None = None

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        try:
            bound = [msgspec.json.encode(p).decode() if type(p) is list else p for p in parameters]
            return self.raw.execute(_spell(statement), bound).fetchall()
        except _FAILURES as error:
            raise _failed(error) from error

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        statement = _spell(statement)
        try:
            if self.is_large:
                await self._in_thread(partial(self.cursor.executemany, statement, parameters))
                return
            if len(parameters) >= _ROWS_AT_ONCE:
                statement, parameters = _ease_binding(statement, parameters)
                if wide := _widen(statement):
                    done = len(parameters) - len(parameters) % _ROWS_AT_ONCE
                    for start in range(0, done, _ROWS_AT_ONCE):
                        rows = parameters[start : start + _ROWS_AT_ONCE]
                        self.cursor.execute(wide, [*chain.from_iterable(rows)])
                    parameters = parameters[done:]
            self.cursor.executemany(statement, parameters)
        except _FAILURES as error:
            raise _failed(error) from error

    async def _in_thread(self, work: Callable[[], Any]) -> None:
        try:
            self.in_thread = asyncio.get_running_loop().run_in_executor(self.thread, work)
        except RuntimeError:  # Python is exiting, and has stopped its thread pools
            work()
        else:
            threads.make_way_for(self.in_thread)
            await asyncio.shield(self.in_thread)

    def pragma(self, name: str) -> int:
        value: int = self.cursor.execute(f"PRAGMA {name}").fetchall()[0][0]
        return value


def use_reserve(sql: Sql) -> None:
    """Let this transaction take the room that is kept for deleting."""
    if isinstance(sql, _Connection):
        sql.may_use_reserve = True


def expect_large(sql: Sql) -> None:
    """Have this transaction's writes made off the event loop."""
    if isinstance(sql, _Connection):
        sql.is_large = True


def _failed(error: Exception) -> StoreError:
    if isinstance(error, StoreError):
        return error
    unbindable = isinstance(error, sqlite3.Error) and str(error).startswith("Error binding")
    if unbindable or isinstance(error, _BAD_VALUES):
        return Unstorable(f"the store cannot hold a value: {error!s:.200}")
    return StoreError(f"the store failed: {error}")


def _lacks_room(error: BaseException | None) -> bool:
    cause = getattr(error, "__cause__", None) or error
    name = getattr(cause, "sqlite_errorname", "")
    return name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN"))


class _Transaction:
    def __init__(
        self, connection: _Connection, committer: ThreadPoolExecutor | None, room: Room | None
    ) -> None:
        self._connection = connection
        self._committer = committer
        self._room = room
        self._quickness = 0
        self._page_size = connection.pragma("page_size")
        self._pages = connection.pragma("page_count")
        self.turn = asyncio.Lock()

    @property
    def size(self) -> int:
        """The database's bytes, as of the last commit."""
        return self._pages * self._page_size

    async def __aenter__(self) -> Sql:
        await self.turn.acquire()
        try:
            self._connection.cursor.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            self.turn.release()
            raise _failed(error) from error
        return self._connection

    async def __aexit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if (writing := self._connection.in_thread) is not None and not writing.done():
            # Its caller was cancelled. Rows that came after a rollback would each commit.
            writing.add_done_callback(lambda _: self._end(writing.exception()))
            return
        if raised is None and (done := self._hand_over()) is not None:
            # The turn ends with the commit, even if its caller is cancelled meanwhile.
            done.add_done_callback(lambda _: self._end(None if done.cancelled() else done.result()))
            error = await asyncio.shield(done)
        else:
            error = self._commit() if raised is None else None
            self._end(raised or error)
        if isinstance(error, StoreError):
            raise error
        if error is not None:
            raise _failed(error) from error

    def _hand_over(self) -> asyncio.Future[Exception | None] | None:
        if self._connection.is_large:
            committer = self._connection.thread
        elif (committer := self._committer) is None or self._quickness > 0:
            return None
        begun = threading.Event()

        def commit() -> Exception | None:
            begun.set()
            return self._commit()

        try:
            done = asyncio.get_running_loop().run_in_executor(committer, commit)
        except RuntimeError:  # Python is exiting, and has stopped its thread pools
            return None
        begun.wait(_QUICK_COMMIT)  # or a busy loop would keep the GIL from it for milliseconds
        threads.make_way_for(done)
        return done

    def _commit(self) -> Exception | None:
        connection, room, start = self._connection, self._room, time.monotonic()
        try:
            pages = connection.pragma("page_count")
            if room is not None and pages > self._pages and not connection.may_use_reserve:
                room.require(pages * self._page_size, (pages - self._pages) * self._page_size)
            self._sync()
        except (sqlite3.Error, StoreError) as error:
            return error
        self._pages = pages
        if room is not None and room.tight:
            self._empty_wal(room)
            room.measure(self.size)
        if time.monotonic() - start >= _QUICK_COMMIT:
            self._quickness = max(-_QUICK_RUN, self._quickness - _QUICK_RUN // 2)
        elif self._quickness < _QUICK_RUN:
            self._quickness += 1
        return None

    def _sync(self) -> None:
        self._connection.cursor.execute("COMMIT")

    def _end(self, error: BaseException | None) -> None:
        connection = self._connection
        try:
            if connection.raw.in_transaction:
                with suppress(sqlite3.Error):
                    connection.raw.execute("ROLLBACK")
            if error is not None and self._room is not None:
                self._make_room(self._room, error)
        finally:
            connection.may_use_reserve = connection.is_large = False
            connection.in_thread = None
            self.turn.release()

    # A full disk

    def _make_room(self, room: Room, error: BaseException) -> None:
        if _lacks_room(error):
            room.tight = True
            if self._connection.may_use_reserve:
                room.drop_ballast()
        if room.tight:
            self._empty_wal(room)
            self._shrink(room)

    def _empty_wal(self, room: Room) -> None:
        """A short one keeps its length, so that no other program takes that room."""
        with suppress(sqlite3.Error):
            mode = "TRUNCATE" if room.wal_is_too_long else "PASSIVE"
            self._connection.pragma(f"wal_checkpoint({mode})")

    def _shrink(self, room: Room) -> None:
        """A file that is mostly free pages may keep a large commit from the room for its WAL."""
        connection = self._connection
        with suppress(sqlite3.Error):
            unused = connection.pragma("freelist_count") * self._page_size
            used = self.size - unused
            if self._committer is not None and used < min(unused, _SMALL_STORE, room.free):
                connection.raw.execute("VACUUM")
                self._pages = connection.pragma("page_count")
                connection.pragma("wal_checkpoint(PASSIVE)")


class Sqlite:
    shared = False

    def __init__(
        self, writer: _Connection, reader: _Connection, room: Room, resources: ExitStack
    ) -> None:
        self.durable = reader is not writer
        self.room = room
        self.rows = reader.rows if self.durable else self._rows_between_large_writes
        self.many = reader.many
        self._writer = writer
        self._resources = resources
        self._largest_row = writer.raw.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
        resources.callback(room.close)
        writer.thread = resources.enter_context(ThreadPoolExecutor(1, "arcp-commit"))
        self._transaction = _Transaction(writer, writer.thread if self.durable else None, room)
        room.measure(self._transaction.size)

    @property
    def largest_value(self) -> int:
        return min(self._largest_row, self.room.largest_value(self._transaction.size))

    @property
    def capacity(self) -> int:
        return self.room.capacity(self._transaction.size)

    async def _rows_between_large_writes(self, statement: str, /, *values: Any) -> Sequence[Row]:
        while self._writer.is_large:
            async with self._transaction.turn:
                pass
        return await self._writer.rows(statement, *values)

    def transaction(self) -> _Transaction:
        return self._transaction

    async def close(self) -> None:
        async with self._transaction.turn:
            self._resources.close()


def _require_capable_library() -> None:
    ours = f"this Python's SQLite {sqlite3.sqlite_version}"
    if sqlite3.sqlite_version_info < LOWEST:
        lowest = ".".join(map(str, LOWEST))
        problem = f"{ours} is too old: use a Python with SQLite {lowest} or later"
    else:
        try:
            with closing(sqlite3.connect(":memory:")) as probe:
                probe.execute("SELECT value FROM json_each('[]')")
            return
        except sqlite3.OperationalError:
            problem = f"{ours} was built without JSON1: use a Python whose SQLite has it"
    raise StoreError(f"{problem}, or a PostgreSQL store", retryable=False)


async def open_memory() -> Sqlite:
    _require_capable_library()
    # SQLite's nameless database lives in its cache and spills to a private temporary file, so
    # that a large result does not take its size in memory.
    resources = ExitStack()
    connection = _connect("", resources)
    connection.raw.execute("PRAGMA page_size = 16384")  # each commit visits every page in the cache
    connection.raw.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    connection.raw.execute("PRAGMA journal_mode = MEMORY")
    connection.raw.execute("PRAGMA secure_delete = FAST")
    await schema.migrate(connection, 0)
    return Sqlite(connection, connection, Room(None), resources)


async def open_file(path: Path) -> Sqlite:
    """Open or create the store at `path`. A file that is refused is left as it was."""
    _require_capable_library()
    path = _resolve(path)
    if re.search(r"\?\w+=", path.name):
        logger.warning("a SQLite store takes no parameters, so its file is named %s", path.name)
    try:
        return await _open_file(path)
    except StoreError as error:
        if not _lacks_room(error.__cause__):
            raise
    Room(path).drop_ballast()
    return await _open_file(path)


async def _open_file(path: Path) -> Sqlite:
    with ExitStack() as resources:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create_private(path)
            _lock(path, resources)
            version = await _inspect(path)
            writer = _connect(path.as_uri(), resources)
            if writer.raw.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
                logger.warning("reads of the store %s may fail during commits: %s", path, _NO_WAL)
            for setting in (
                "synchronous = FULL",
                "fullfsync = ON",
                "secure_delete = FAST",
                f"cache_size = -{_CACHE_KIB}",
                f"journal_size_limit = {WAL_KEPT}",
            ):
                writer.raw.execute(f"PRAGMA {setting}")
            async with _Transaction(writer, None, None) as transaction:
                await schema.migrate(transaction, version)
                # SQLite opens a file that it may not write, and says so only at a write.
                await transaction.rows("DELETE FROM arcp_meta WHERE 0")
            reader = _connect(path.as_uri(), resources)
            reader.raw.execute("PRAGMA query_only = ON")
        except (OSError, sqlite3.Error, StoreError) as error:
            raise _refusal(path, error) from error
        room = Room(path)
        room.keep_ballast()
        return Sqlite(writer, reader, room, resources.pop_all())


async def open_file_to_read(path: Path) -> Sqlite:
    """Open the store at `path` at the version that it has."""
    _require_capable_library()
    path = _resolve(path)
    with ExitStack() as resources:
        try:
            _lock(path, resources)
            if not await _inspect(path):
                raise StoreError(f"there is no store at {path}", retryable=False)
            reader = _connect(f"{path.as_uri()}?mode=ro", resources)
        except (OSError, sqlite3.Error, StoreError) as error:
            raise _refusal(path, error) from error
        return Sqlite(reader, reader, Room(path), resources.pop_all())


def _resolve(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:  # An unknown ~user, a loop or a NUL.
        raise _refusal(path, error) from error


def _connect(target: str, resources: ExitStack) -> _Connection:
    connection = _Connection(target)
    resources.enter_context(closing(connection.raw))
    return connection


def _create_private(path: Path) -> None:
    # Never opens a file that exists: closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _lock(path: Path, resources: ExitStack) -> None:
    # SQLite's own lock, on a file beside the store: portable, and gone when the process is.
    lock_file = path.with_name(path.name + "-lock")
    _create_private(lock_file)
    lock = _connect(lock_file.as_uri(), resources).raw
    lock.execute("PRAGMA journal_mode = OFF")
    lock.execute("BEGIN EXCLUSIVE")


async def _inspect(path: Path) -> int:
    """The store's version, or 0 for an empty file. Raises for any other, and writes nothing."""
    with ExitStack() as resources:
        probe = _connect(f"{path.as_uri()}?mode=ro", resources)
        tables = [row[0] for row in await probe.rows("SELECT name FROM sqlite_master")]
        if not tables:
            return 0
        if "arcp_meta" not in tables:
            raise StoreError(f"{path} is another program's database, not a store", retryable=False)
        version = await schema.read_version(probe, str(path))
        # The check reads the whole file; a large one is trusted to fail on the damaged page.
        if path.stat().st_size < 256 * 1024 * 1024:
            ((verdict,),) = await probe.rows("PRAGMA quick_check(1)")
            if verdict != "ok":
                problem = verdict.splitlines()[-1]
                raise StoreError(f"the store {path} is corrupt: {problem}", retryable=False)
        return version


def _refusal(path: Path, error: BaseException) -> StoreError:
    if isinstance(error, StoreError) and error.__cause__ is None:
        return StoreError(error.message, retryable=False)
    cause = error.__cause__ or error
    name = getattr(cause, "sqlite_errorname", "")
    if name.startswith("SQLITE_BUSY"):
        problem = "is locked: another runtime or program has it open"
    elif name.startswith(_DAMAGE):
        problem = f"is corrupt, or not a store: {cause}"
    elif name.startswith("SQLITE_READONLY"):
        problem = "is read-only: this user must be able to write the file and its directory"
    elif name.startswith("SQLITE_IOERR_SHM"):
        problem = f"cannot be opened: its disk is full, or {_NO_WAL}"
    else:
        problem = f"cannot be opened: {getattr(cause, 'strerror', None) or cause}"
    return StoreError(f"the store {path} {problem}", retryable=False)
