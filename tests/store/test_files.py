"""Opening a SQLite file: what is refused is named, and left as it was."""

import os
import sqlite3
import stat
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

import arcp
from arcp.store import schema
from arcp.store.store import open_store
from arcp.testing import ManualClock, sample_runtime
from tests.support.waiting import collect, soon


async def create(path):
    async with sample_runtime(store=f"sqlite:///{path}").connect() as session:
        await session.invoke("ticker", {"n": 2000})


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


async def garbage(path):
    path.write_bytes(b"not a database\n" * 500)


async def damaged(path):
    await create(path)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(b"\xff" * (path.stat().st_size // 2))


async def foreign(path):
    execute(path, "CREATE TABLE invoices (id)")


async def newer(path):
    await create(path)
    execute(path, "UPDATE arcp_meta SET value = '99' WHERE name = 'version'")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (garbage, "corrupt"),
        (damaged, "corrupt"),
        (foreign, "another program"),
        (newer, "version 99"),
    ],
)
async def test_a_file_that_is_not_ours_to_write_is_refused(tmp_path, make, cause):
    path = tmp_path / "jobs.db"
    await make(path)
    before = path.read_bytes()
    with pytest.raises(arcp.InternalError, match=cause) as raised:
        await arcp.Runtime(store=f"sqlite:///{path}").connect()
    assert str(path) in raised.value.message and not raised.value.retryable
    assert path.read_bytes() == before


async def test_a_second_runtime_on_one_file_is_refused(sqlite_store):
    async with sample_runtime(store=sqlite_store).connect() as session:
        job = await session.submit("sleep", {"seconds": 3600})
        with pytest.raises(arcp.InternalError, match=r"jobs\.db is locked"):
            await arcp.Runtime(store=sqlite_store).connect()
        assert (await job.info()).status == "running"


async def test_a_directory_is_refused_by_name(tmp_path):
    (tmp_path / "jobs").mkdir()
    with pytest.raises(arcp.InternalError, match="jobs cannot be opened"):
        await arcp.Runtime(store=f"sqlite:///{tmp_path}/jobs").connect()


@pytest.mark.parametrize("name", ["a#b.db", "100%.db", "a%2Fb.db", "é 日.db", "a.db?mode=ro"])
async def test_a_path_is_taken_as_written(tmp_path, monkeypatch, caplog, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    await (await open_store(f"sqlite:///~/{name}")).close()
    assert execute(tmp_path / name, "SELECT count(*) FROM arcp_meta") == [(2,)]
    assert ("takes no parameters" in caplog.text) == ("?" in name)


async def test_a_link_to_a_store_in_use_is_refused(tmp_path, stack):
    (tmp_path / "link.db").symlink_to("jobs.db")
    stack.push_async_callback((await open_store(f"sqlite:///{tmp_path}/link.db")).close)
    with pytest.raises(arcp.InternalError, match="locked"):
        await open_store(f"sqlite:///{tmp_path}/jobs.db")


@pytest.mark.parametrize("path", ["~no-such-user/jobs.db", "loop", "a\0b", "file/jobs.db"])
async def test_a_path_that_leads_nowhere_is_refused_by_name(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")
    Path("file").touch()
    with pytest.raises(arcp.InternalError, match=f"{path} cannot be opened"):
        await open_store(f"sqlite:///{path}")


def connect_with(monkeypatch, parameter):
    def connect(target, real=sqlite3.connect, **options):
        return real(target + f"?{parameter}" * target.endswith(".db"), **options)

    monkeypatch.setattr(sqlite3, "connect", connect)


async def test_a_read_only_file_is_refused_by_name(sqlite_store, monkeypatch):
    await (await open_store(sqlite_store)).close()
    connect_with(monkeypatch, "mode=ro")  # Permissions would not stop root.
    with pytest.raises(arcp.InternalError, match=r"jobs\.db is read-only"):
        await open_store(sqlite_store)


async def test_a_file_system_without_a_write_ahead_log_is_named(sqlite_store, monkeypatch, caplog):
    connect_with(monkeypatch, "vfs=unix-dotfile")  # It has no shared memory.
    await (await open_store(sqlite_store)).close()
    assert "move it to a local disk" in caplog.text


async def test_files_are_private_fully_synced_and_hold_no_token(serve, tmp_path):
    store = tmp_path / "new dir" / "jobs?.db"
    served = await serve(store=f"sqlite:///{store}", tokens={"the-bearer-token": "alice"})
    raw = await served.raw(token="the-bearer-token")
    async with served.node.store.database.transaction() as sql:
        assert await sql.rows("PRAGMA synchronous") == [(2,)]
        assert await sql.rows("PRAGMA journal_mode") == [("wal",)]
    for file in store.parent.iterdir():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    wal = Path(f"{store}-wal").read_bytes()
    assert raw.session_id.encode() in wal
    assert b"the-bearer-token" not in wal and raw.token.encode() not in wal


@pytest.mark.parametrize("fails", [False, True])
async def test_a_migration_applies_once_or_not_at_all(tmp_path, monkeypatch, fails):
    path = tmp_path / "jobs.db"
    await create(path)
    version = len(schema.MIGRATIONS)
    step = "CREATE TABLE arcp_later (id {text})" + ("; NONSENSE" if fails else "")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
    for _ in range(2):
        try:
            async with sample_runtime(store=f"sqlite:///{path}").connect() as session:
                assert len(await collect(session.jobs())) == 1
        except arcp.InternalError:
            assert fails
    assert len(execute(path, "SELECT 1 FROM sqlite_master WHERE name = 'arcp_later'")) == (
        not fails
    )
    assert (str(version + (not fails)),) in execute(path, "SELECT value FROM arcp_meta")


@pytest.fixture
def set_zone(monkeypatch):
    def change(name):
        monkeypatch.setitem(os.environ, "TZ", name)
        time.tzset()

    yield change
    monkeypatch.undo()
    time.tzset()


@pytest.mark.skipif(sys.platform == "win32", reason="needs tzset")
async def test_times_do_not_shift_with_the_local_zone(durable_store, set_zone):
    start = datetime(2030, 3, 31, 0, 30, tzinfo=UTC)
    clock = ManualClock(start.timestamp())
    runtime = sample_runtime(store=durable_store, clock=clock, ttl=3600)
    set_zone("AAA-9")
    async with runtime.connect() as session:
        job = await session.submit("echo", expires_at="2030-03-31T12:00:00+02:00")
        await soon(job.result())
    set_zone("BBB+8")
    clock.advance(3599)
    async with runtime.connect() as session:
        (info,) = await collect(session.jobs())
        assert (info.created_at, info.expires_at) == (start, start.replace(hour=10, minute=0))
        clock.advance(1)
        assert await collect(session.jobs()) == []
