"""Copying a whole store into an empty one, as when a runtime moves from SQLite to PostgreSQL."""

import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple, cast

from arcp.errors import InvalidRequest
from arcp.store import schema
from arcp.store.database import Row, SharedDatabase, Sql
from arcp.store.store import Store, check_url, open_store

_PAGE_ROWS = 2000
_PAGE_SIZE = 8 * 1024 * 1024
_SILENCE = 10.0  # ten times the longest gap between a live node's heartbeats


class _Table(NamedTuple):
    name: str
    key: str
    size: str = "0"  # of a row, where that can be large
    columns: str = "*"
    versions: range = range(1, sys.maxsize)  # of the store, in which the table is like this


_SINCE_2 = range(2, sys.maxsize)
# The target numbers them itself, so that its counter goes on from there.
_TOMBSTONE = "job_id, principal, idempotency_key, fingerprint, finished_at, expired_at"
_TOMBSTONE_2 = f"{_TOMBSTONE}, store_version, chosen, charged"
_TABLES = (
    _Table("arcp_jobs", "id", "length(spec) + length(state)"),
    _Table("arcp_log", "job_id, last", "length(data)"),
    _Table("arcp_marks", "job_id, pos"),
    _Table("arcp_memos", "job_id, name", "length(data)"),
    _Table("arcp_calls", "job_id, number", "length(data)", versions=_SINCE_2),
    _Table("arcp_signals", "job_id, id", "length(body)"),
    _Table("arcp_watchers", "job_id, session_id"),
    _Table("arcp_tombstones", "number", columns=_TOMBSTONE, versions=range(1, 2)),
    _Table("arcp_tombstones", "number", columns=_TOMBSTONE_2, versions=_SINCE_2),
    _Table("arcp_tombstone_counts", "principal, chosen", versions=_SINCE_2),
    _Table("arcp_tabs", "job_id", versions=_SINCE_2),
    _Table("arcp_debris", "principal, kind, id", versions=_SINCE_2),
    _Table("arcp_holders", "id", versions=_SINCE_2),
    _Table("arcp_sessions", "id", "length(terms)"),
    _Table("arcp_ledger", "session_id, number", "length(data)"),
    _Table("arcp_artifacts", "id"),
    _Table("arcp_pieces", "artifact_id, start", "length(data)"),
    _Table("arcp_pins", "job_id, artifact_id"),
    _Table("arcp_credentials", "id"),
    _Table("arcp_usage", "principal, shard"),
    _Table("arcp_places", "node, number", versions=_SINCE_2),
    _Table("arcp_starts", "agent, number", versions=_SINCE_2),
    _Table("arcp_turns", "name", versions=_SINCE_2),
    _Table("arcp_labels", "job_id, label", versions=_SINCE_2),
    _Table("arcp_approvers", "job_id, principal", versions=_SINCE_2),
    _Table("arcp_spending", "principal, day, agent, currency, shard", versions=_SINCE_2),
    _Table("arcp_schedules", "name", versions=_SINCE_2),
    _Table("arcp_schedule_definitions", "node, name", versions=_SINCE_2),
    _Table("arcp_hooks", "hook", versions=_SINCE_2),
    _Table("arcp_hook_calls", "id", "length(data)", versions=_SINCE_2),
    _Table("arcp_erasures", "root, job_id", versions=_SINCE_2),
    _Table("arcp_staged", "job_id", versions=_SINCE_2),
    _Table("arcp_heirs", "job_id, artifact_id", versions=_SINCE_2),
    # A node that crashed comes along, so that the first runtime on the copy frees its jobs.
    _Table("arcp_nodes", "id"),
    _Table("arcp_commits", "node"),
)


async def copy(
    source_url: str, target_url: str, on_progress: Callable[[str, int], object] | None = None
) -> dict[str, int]:
    """Copy everything or nothing, and return the number of rows by table.

    No runtime may be using either store, and the target must be empty. The source is only read,
    and stays at its version; the target gets the latest.
    `on_progress` is called with a table's name and its rows so far.
    """
    for url in (source_url, target_url):
        check_url(url)
        if url in ("memory", "sqlite:///:memory:"):
            raise InvalidRequest("a store in memory cannot be copied, or copied into")
    if source_url == target_url:
        raise InvalidRequest("the source and the target are the same store")
    file = source_url.removeprefix("sqlite:///")
    if file != source_url and not Path(file).expanduser().is_file():
        raise InvalidRequest(f"there is no store at {file}")
    async with AsyncExitStack() as stack:
        source = await open_store(source_url, to_read=True)
        stack.push_async_callback(source.close)
        await _require_unused(source, "source")
        target = await open_store(target_url)
        stack.push_async_callback(target.close)
        await _require_unused(target, "target")
        return await _copy_all(source, target, on_progress)


async def _copy_all(
    source: Store, target: Store, on_progress: Callable[[str, int], object] | None
) -> dict[str, int]:
    version, latest = await schema.read_version(source.database, "to copy"), len(schema.MIGRATIONS)
    async with target.database.transaction() as sql:
        # First, so that a second copy into this target waits here and then finds it full.
        await sql.rows("UPDATE arcp_meta SET value = value WHERE name = 'id'")
        await _require_empty(sql)
        if version < latest:  # The rows go into tables of their own version, and migrate there.
            for name in ("arcp_meta", *(table.name for table in _tables(latest))):
                await sql.rows(f"DROP TABLE {name}")
            await schema.migrate(sql, 0, to=version)
        # With its old id, clients know the copy as the store that has their keys.
        await sql.rows("UPDATE arcp_meta SET value = ? WHERE name = 'id'", source.id)
        counts = {
            table.name: await _copy_table(table, source.database, sql, on_progress)
            for table in _tables(version)
        }
        await schema.migrate(sql, version)
        await _require_unused(source, "source")
        if version == latest:  # Otherwise the tables are new, and nobody else can see them yet.
            await _require_unused(target, "target")
        for table in _tables(latest) if target.shared else ():
            await sql.rows(f"ANALYZE {table.name}")
    return counts


def _tables(version: int) -> list[_Table]:
    return [table for table in _TABLES if version in table.versions]


async def _require_unused(store: Store, role: str) -> None:
    if store.shared:  # a SQLite file that is in use does not open
        now = await cast(SharedDatabase, store.database).time()
        if any(seen_at > now - _SILENCE for _, seen_at, _ in await store.nodes.all()):
            raise InvalidRequest(f"a runtime is using the {role} store; stop it first")


async def _require_empty(sql: Sql) -> None:
    for table in _tables(len(schema.MIGRATIONS)):
        if await sql.rows(f"SELECT 1 FROM {table.name} LIMIT 1"):
            raise InvalidRequest(f"the target store is not empty: {table.name} has rows")


async def _copy_table(
    table: _Table, source: Sql, target: Sql, on_progress: Callable[[str, int], object] | None
) -> int:
    named, count = "" if table.columns == "*" else f"({table.columns})", 0
    async for rows in _pages(table, source):
        insert = f"INSERT INTO {table.name} {named} VALUES ({_marks(rows[0])})"
        await target.many(insert, [tuple(row) for row in rows])
        count += len(rows)
        if on_progress is not None:
            on_progress(table.name, count)
    return count


async def _pages(table: _Table, source: Sql) -> AsyncIterator[Sequence[Row]]:
    after: Row = ()
    while True:
        where = f"WHERE ({table.key}) > ({_marks(after)})" if after else ""
        rest = f"FROM {table.name} {where} ORDER BY {table.key} LIMIT ?"
        # Sizes first, so that a page is bounded in bytes.
        keys = await source.rows(f"SELECT {table.size}, {table.key} {rest}", *after, _PAGE_ROWS)
        count = size = 0
        while count < len(keys) and size < _PAGE_SIZE:
            count, size = count + 1, size + keys[count][0]
        if not count:
            return
        yield await source.rows(f"SELECT {table.columns} {rest}", *after, count)
        after = tuple(keys[count - 1])[1:]


def _marks(values: Row) -> str:
    return ", ".join("?" * len(values))
