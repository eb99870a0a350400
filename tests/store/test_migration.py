"""A store of version 1 becomes one of version 2 whole or not at all, also under a running node."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

import arcp
from arcp.store import postgres as driver
from arcp.store import schema
from arcp.store.copy import copy
from arcp.store.store import open_store
from arcp.testing import ManualClock
from tests.store import kept
from tests.store.kept_agents import TTL, Keys, make_runtime
from tests.support.waiting import soon, until

VERSION_1 = kept.HOME / "version-1"

# The statements of release 0.1.0, in the order of each of its transactions.
IS_MEMBER = "SELECT id FROM arcp_nodes FOR KEY SHARE"
COUNT_COMMIT = "UPDATE arcp_commits SET number = number + 1 RETURNING node"
HEARTBEAT = "UPDATE arcp_nodes SET seen_at = 1 RETURNING id"
JOIN = "INSERT INTO arcp_nodes VALUES ('node_old', 1, '')"
ENTOMB = (
    "INSERT INTO arcp_tombstones "
    "(job_id, principal, idempotency_key, fingerprint, finished_at, expired_at) "
    "SELECT id, principal, idempotency_key, fingerprint, finished_at, retain_until "
    "FROM arcp_jobs WHERE status = 'error'"
)
CHANGE_JOBS = "UPDATE arcp_jobs SET state = state"
CHANGE_SESSIONS = "UPDATE arcp_sessions SET epoch = epoch"
OLD_TRANSACTIONS = {
    "commit": [COUNT_COMMIT, "SELECT id FROM arcp_sessions FOR SHARE", CHANGE_JOBS],
    "claim": [IS_MEMBER, CHANGE_JOBS],
    "resume": [IS_MEMBER, CHANGE_SESSIONS],
    "join": [JOIN, "INSERT INTO arcp_commits VALUES ('node_old', 0)"],
    "remove": ["DELETE FROM arcp_nodes", "DELETE FROM arcp_commits", CHANGE_JOBS, CHANGE_SESSIONS],
    "sweep": ["SELECT id FROM arcp_jobs FOR UPDATE", ENTOMB, "DELETE FROM arcp_jobs WHERE false"],
}

KILLED_BEFORE_THE_COMMIT = """
import asyncio, os, signal, sys
from arcp.store import schema, store

async def migrate_and_die(*arguments, migrate=schema.migrate):
    await migrate(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

schema.migrate = migrate_and_die
asyncio.run(store.open_store(sys.argv[1]))
"""


@pytest.fixture
def contents(request):
    """All that a store holds, with its tables' definitions."""

    def read(url):
        if not url.startswith("sqlite"):
            return sorted(kept.dump(request.getfixturevalue("postgres"), url).splitlines())
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return list(connection.iterdump())

    return read


@pytest.fixture
async def old_postgres(postgres_store):
    await kept.restore(VERSION_1, postgres_store)
    return postgres_store


@pytest.fixture
async def connect(old_postgres, stack):
    async def open_connection():
        connection = await asyncpg.connect(old_postgres, command_timeout=20)
        stack.push_async_callback(connection.close)
        return connection

    return open_connection


async def migrate(url):
    """Returns the store's version and id."""
    store = await open_store(url)
    try:
        return await schema.read_version(store.database, url), store.id
    finally:
        await store.close()


async def test_a_failure_at_any_statement_leaves_the_old_store(
    durable_store, contents, monkeypatch
):
    await kept.restore(VERSION_1, durable_store)
    before, statements = contents(durable_store), schema.MIGRATIONS[1].split(";\n")
    for count in range(1, len(statements) + 1):
        failing = ";\n".join([*statements[:count], "SELECT no_such_column"])
        with monkeypatch.context() as patch:
            patch.setattr(schema, "MIGRATIONS", [schema.MIGRATIONS[0], failing])
            with pytest.raises(arcp.InternalError, match="no_such_column"):
                await migrate(durable_store)
    assert contents(durable_store) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
async def test_a_kill_leaves_the_old_store_and_the_next_start_migrates_it(durable_store, contents):
    await kept.restore(VERSION_1, durable_store)
    before = contents(durable_store)
    command = [sys.executable, "-c", KILLED_BEFORE_THE_COMMIT, durable_store]
    killed = subprocess.run(command, cwd=kept.HOME.parents[1], timeout=60)
    assert killed.returncode == -signal.SIGKILL
    assert contents(durable_store) == before
    assert (await migrate(durable_store))[0] == len(schema.MIGRATIONS)


async def test_nodes_that_start_together_migrate_once(old_postgres):
    found = await soon(asyncio.gather(*(migrate(old_postgres) for _ in range(5))))
    assert set(found) == {(len(schema.MIGRATIONS), found[0][1])}


async def test_a_servers_statement_timeout_does_not_end_a_migration(old_postgres, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "SELECT pg_sleep(0.6)"])
    version, _ = await migrate(f"{old_postgres}%20-cstatement_timeout%3D500")
    assert version == len(schema.MIGRATIONS)


# An old node on the same database


@pytest.mark.parametrize("name", OLD_TRANSACTIONS)
async def test_a_migration_lets_an_old_nodes_transaction_end(old_postgres, connect, name):
    old, observer = await connect(), await connect()
    first, *rest = OLD_TRANSACTIONS[name]
    async with old.transaction():
        await old.execute(first)
        migrating = asyncio.create_task(migrate(old_postgres))
        blocked = "SELECT 1 FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
        await until(lambda: observer.fetchval(blocked, old.get_server_pid()))
        for statement in rest:
            await old.execute(statement)
    assert (await soon(migrating))[0] == len(schema.MIGRATIONS)


async def test_a_migration_gives_way_while_a_backup_holds_the_tables(
    old_postgres, connect, monkeypatch, caplog
):
    monkeypatch.setattr(driver, "_LOCK_WAIT", 0.05)
    backup, old = await connect(), await connect()
    async with backup.transaction():
        await backup.execute("LOCK TABLE arcp_jobs IN ACCESS SHARE MODE")
        with monkeypatch.context() as patch:
            patch.setattr(driver, "_LOCK_TRIES", 2)
            with pytest.raises(arcp.InternalError, match="such as a backup"):
                await soon(migrate(old_postgres))
        monkeypatch.setattr(driver, "_LOCK_TRIES", 1000)
        caplog.clear()
        migrating = asyncio.create_task(migrate(old_postgres))
        await until(lambda: "waits for another transaction" in caplog.text)
        assert await old.fetch(HEARTBEAT) and await old.fetch(COUNT_COMMIT)
    assert (await soon(migrating))[0] == len(schema.MIGRATIONS)


async def test_an_old_node_can_no_longer_commit_claim_join_or_sweep(old_postgres, connect):
    old = await connect()
    ((node,),) = await old.fetch(IS_MEMBER)
    await migrate(old_postgres)
    for statement in (IS_MEMBER, COUNT_COMMIT, HEARTBEAT):
        assert (node,) not in map(tuple, await old.fetch(statement))
    for statement in (JOIN, ENTOMB):
        with pytest.raises(asyncpg.NotNullViolationError, match="store_version"):
            await old.execute(statement)


async def test_an_old_nodes_sessions_expire_after_the_resume_window(durable_store, serve):
    notes = await kept.restore(VERSION_1, durable_store)
    clock = ManualClock(notes["now"])
    served = await serve(make_runtime(durable_store, clock, Keys(can_revoke=True)))
    attached = notes["sessions"]["attached"]["id"]

    async def expiry():
        statement = "SELECT expires_at FROM arcp_sessions WHERE id = ?"
        return (await served.node.store.database.rows(statement, attached))[0][0]

    assert await until(expiry) == notes["now"] + 2 * TTL
    nodes = await (await served.connect(token="alice-token")).nodes()
    assert [node.id for node in nodes] == [served.node.id]


# Copies


@pytest.mark.parametrize("direction", ["to postgres", "to sqlite"])
async def test_a_copy_leaves_an_old_source_as_it_was_and_is_up_to_date(
    sqlite_store, postgres_store, contents, serve, direction
):
    source, target = (sqlite_store, postgres_store)[:: 1 if direction == "to postgres" else -1]
    notes = await kept.restore(VERSION_1, source)
    file = Path(sqlite_store.removeprefix("sqlite:///"))
    read_source = file.read_bytes if source == sqlite_store else lambda: contents(source)
    before = read_source()
    assert (await copy(source, target))["arcp_jobs"] == len(notes["jobs"])
    assert read_source() == before

    store = await open_store(target, to_read=True)
    version = await schema.read_version(store.database, target)
    await store.close()
    assert (version, store.id) == await migrate(source)
    served = await serve(make_runtime(target, ManualClock(notes["now"]), Keys(can_revoke=True)))
    session = await served.connect(token="alice-token")
    assert (await soon(await session.subscribe(notes["ids"]["second child"])))["step"] == 1
    with pytest.raises(arcp.JobExpired):
        await session.subscribe(notes["swept"])


async def test_a_copy_creates_no_store_at_its_source(postgres_store, sqlite_store, contents):
    with pytest.raises(arcp.InternalError, match="no store at"):
        await copy(postgres_store, sqlite_store)
    assert contents(postgres_store) == []
