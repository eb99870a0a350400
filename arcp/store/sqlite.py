"""The SQLite driver, for a file or for memory.

Statements run on the event loop: they touch only the page cache, and a thread would wait for the
GIL at every row. The commit waits for the disk, so it runs in a thread unless the disk has been
quicker than that handover.
"""

import asyncio
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from arcp.store import schema
from arcp.store.database import Row, Sql, StoreError

_WORDS = {
    "in": "IN (SELECT value FROM json_each(?))",
    "each": "json_each(?)",
    "skip_locked": "",
    "for_share": "",
    "for_key_share": "",
    "agent_name": "substr(agent, 1, instr(agent, '@') - 1)",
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
_CACHE_KIB = 4 * 1024  # The system caches the file too.
_WAL_KEPT = 16 * 1024 * 1024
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


class _Connection:
    def __init__(self, target: str) -> None:
        self.raw = sqlite3.connect(
            target, uri=True, isolation_level=None, check_same_thread=False, timeout=0.1
        )
        self.cursor = self.raw.cursor()  # `raw.execute` would make one for each statement.

    async def rows(self, statement: str, /, *parameters: Any) -> Sequence[Row]:
        bound = [msgspec.json.encode(p).decode() if type(p) is list else p for p in parameters]
        try:
            return self.raw.execute(_spell(statement), bound).fetchall()
        except sqlite3.Error as error:
            raise _failed(error) from error

    async def many(self, statement: str, parameters: Sequence[Row], /) -> None:
        statement = _spell(statement)
        try:
            if len(parameters) >= _ROWS_AT_ONCE:
                statement, parameters = _ease_binding(statement, parameters)
                if wide := _widen(statement):
                    done = len(parameters) - len(parameters) % _ROWS_AT_ONCE
                    for start in range(0, done, _ROWS_AT_ONCE):
                        rows = parameters[start : start + _ROWS_AT_ONCE]
                        self.cursor.execute(wide, [*chain.from_iterable(rows)])
                    parameters = parameters[done:]
            self.cursor.executemany(statement, parameters)
        except sqlite3.Error as error:
            raise _failed(error) from error


def _failed(error: sqlite3.Error) -> StoreError:
    return StoreError(f"the store failed: {error}")


class _Transaction:
    def __init__(self, connection: _Connection, committer: ThreadPoolExecutor | None) -> None:
        self._connection = connection
        self._committer = committer
        self._quickness = 0
        self.turn = asyncio.Lock()

    async def __aenter__(self) -> Sql:
        await self.turn.acquire()
        try:
            self._connection.cursor.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            self.turn.release()
            raise _failed(error) from error
        return self._connection

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and (done := self._hand_over()) is not None:
            # The turn ends with the commit, even if its caller is cancelled meanwhile.
            done.add_done_callback(lambda _: self._end())
            error = await asyncio.shield(done)
        else:
            error = self._commit() if kind is None else None
            self._end()
        if error is not None:
            raise _failed(error) from error

    def _hand_over(self) -> asyncio.Future[sqlite3.Error | None] | None:
        if self._committer is None or self._quickness > 0:
            return None
        begun = threading.Event()

        def commit() -> sqlite3.Error | None:
            begun.set()
            return self._commit()

        try:
            done = asyncio.get_running_loop().run_in_executor(self._committer, commit)
        except RuntimeError:  # Python is exiting, and has stopped its thread pools
            return None
        begun.wait(_QUICK_COMMIT)  # or a busy loop would keep the GIL from it for milliseconds
        return done

    def _commit(self) -> sqlite3.Error | None:
        start = time.monotonic()
        try:
            self._sync()
        except sqlite3.Error as error:
            return error
        if time.monotonic() - start >= _QUICK_COMMIT:
            self._quickness = max(-_QUICK_RUN, self._quickness - _QUICK_RUN // 2)
        elif self._quickness < _QUICK_RUN:
            self._quickness += 1
        return None

    def _sync(self) -> None:
        self._connection.cursor.execute("COMMIT")

    def _end(self) -> None:
        if self._connection.raw.in_transaction:
            with suppress(sqlite3.Error):
                self._connection.raw.execute("ROLLBACK")
        self.turn.release()


class Sqlite:
    shared = False

    def __init__(self, writer: _Connection, reader: _Connection, resources: ExitStack) -> None:
        self.durable = reader is not writer
        self.rows = reader.rows
        self.many = reader.many
        self._resources = resources
        committer = ThreadPoolExecutor(1, "arcp-commit") if self.durable else None
        if committer is not None:
            resources.enter_context(committer)
        self._transaction = _Transaction(writer, committer)

    def transaction(self) -> _Transaction:
        return self._transaction

    async def close(self) -> None:
        async with self._transaction.turn:
            self._resources.close()


async def open_memory() -> Sqlite:
    # SQLite's nameless database lives in its cache and spills to a private temporary file, so
    # that a large result does not take its size in memory.
    resources = ExitStack()
    connection = _connect("", resources)
    connection.raw.execute("PRAGMA page_size = 16384")  # each commit visits every page in the cache
    connection.raw.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    connection.raw.execute("PRAGMA journal_mode = MEMORY")
    connection.raw.execute("PRAGMA secure_delete = FAST")
    await schema.migrate(connection, 0)
    return Sqlite(connection, connection, resources)


async def open_file(path: Path) -> Sqlite:
    """Open or create the store at `path`. A file that is refused is left as it was."""
    path = path.expanduser().resolve()
    with ExitStack() as resources:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _create_private(path)
            _lock(path, resources)
            version = await _inspect(path)
            writer = _connect(path.as_uri(), resources)
            for setting in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "fullfsync = ON",
                "secure_delete = FAST",
                f"cache_size = -{_CACHE_KIB}",
                f"journal_size_limit = {_WAL_KEPT}",
            ):
                writer.raw.execute(f"PRAGMA {setting}")
            async with _Transaction(writer, None) as transaction:
                await schema.migrate(transaction, version)
            reader = _connect(path.as_uri(), resources)
            reader.raw.execute("PRAGMA query_only = ON")
        except (OSError, sqlite3.Error, StoreError) as error:
            raise _refusal(path, error) from error
        return Sqlite(writer, reader, resources.pop_all())


async def open_file_to_read(path: Path) -> Sqlite:
    """Open the store at `path` at the version that it has."""
    path = path.expanduser().resolve()
    with ExitStack() as resources:
        try:
            _lock(path, resources)
            if not await _inspect(path):
                raise StoreError(f"there is no store at {path}", retryable=False)
            reader = _connect(f"{path.as_uri()}?mode=ro", resources)
        except (OSError, sqlite3.Error, StoreError) as error:
            raise _refusal(path, error) from error
        return Sqlite(reader, reader, resources.pop_all())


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
    elif name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        problem = f"is corrupt, or not a store: {cause}"
    else:
        problem = f"cannot be opened: {getattr(cause, 'strerror', None) or cause}"
    return StoreError(f"the store {path} {problem}", retryable=False)
