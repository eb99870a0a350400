"""Moving a store, with all that a caller may come back for."""

import subprocess
import sys

import pytest

import arcp
from arcp.store import copy as copying
from arcp.store.copy import copy
from arcp.store.store import open_store
from arcp.testing import sample_runtime
from tests.cluster.fleet import NODE_TIMEOUT, Gate, messages
from tests.support.probe import probe
from tests.support.raw import Raw
from tests.support.waiting import collect, soon, until


async def fill(url, jobs=1):
    async with sample_runtime(store=url).connect() as session:
        for n in range(jobs):
            await session.invoke("echo", n)


@pytest.mark.parametrize("direction", ["to postgres", "to sqlite"])
async def test_a_copy_serves_what_its_source_did(
    serve, sqlite_store, postgres_store, monkeypatch, direction
):
    source, target = (sqlite_store, postgres_store)[:: 1 if direction == "to postgres" else -1]
    monkeypatch.setattr(copying, "_PAGE_ROWS", 3)
    runtime, data = sample_runtime(store=source), bytes(range(256)) * 50_000
    async with runtime.serve("127.0.0.1", 0) as server:
        async with arcp.connect(server.url) as session:
            expired = await session.submit("echo", ttl=0, idempotency_key="spent")
            done = await session.submit("ticker", {"n": 3000}, idempotency_key="kept")
            await expired, await done
            ref = await session.put_artifact(data)
        raw = await Raw.open(server.url)
        await raw.hello()
        await raw.submit("echo", "for the resume")
        await raw.expect("job.result")
        await raw.close()
        database = probe(runtime).store.database
        await until(lambda: database.rows("SELECT 1 FROM arcp_tombstones"))

    progress = {}
    counts = await copy(source, target, progress.__setitem__)
    assert counts["arcp_jobs"] == 2 and counts["arcp_tombstones"] == 1
    assert progress == {table: count for table, count in counts.items() if count}

    served = await serve(store=target)
    session = await served.connect()
    again = await session.submit("ticker", {"n": 3000}, idempotency_key="kept")
    assert again.id == done.id
    assert messages(await collect(again.events())) == [f"tick {n}" for n in range(3000)]
    assert await session.fetch_artifact(ref) == data
    with pytest.raises(arcp.JobExpired):
        await session.submit("echo", ttl=0, idempotency_key="spent")
    resumed = await served.raw(resume={"resume_token": raw.token, "last_event_seq": 0})
    assert (await resumed.expect("job.result"))["payload"]["result"] == "for the resume"


async def test_the_jobs_of_a_crashed_runtime_go_on_in_the_copy(fleet, sqlite_store):
    gate, fleet.node_timeout = Gate(), NODE_TIMEOUT
    old = await fleet.worker(gate.agent, retries=1, store=sqlite_store, max_running=1)
    session = await old.connect(reconnect=False)
    ids = [(await session.submit("held")).id for _ in range(2)]
    await fleet.crash(old)
    await copy(sqlite_store, fleet.store)
    gate.open.set()
    session = await (await fleet.worker(gate.agent, retries=1)).connect()
    assert [await soon((await session.subscribe(id)).result()) for id in ids] == [2, 1]


async def test_a_backup_of_a_running_sqlite_store_opens(serve, sqlite_store, tmp_path):
    job = await (await (await serve(store=sqlite_store)).connect()).submit("echo", 1)
    await job
    backup = "import sqlite3; sqlite3.connect('jobs.db').execute(\"VACUUM INTO 'backup.db'\")"
    subprocess.run([sys.executable, "-c", backup], cwd=tmp_path, check=True, timeout=60)
    restored = await (await serve(store=f"sqlite:///{tmp_path}/backup.db")).connect()
    assert await soon((await restored.subscribe(job.id)).result()) == 1


async def test_every_table_is_copied(sqlite_store, postgres, postgres_store):
    await fill(sqlite_store)
    counts = await copy(sqlite_store, postgres_store)
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    assert set(postgres.sql(tables, postgres_store).split()) == {"arcp_meta", *counts}


async def test_a_copy_that_fails_leaves_the_target_empty(sqlite_store, postgres_store):
    def interrupt(table, _):
        if table == "arcp_log":
            raise LookupError

    await fill(sqlite_store, 3)
    with pytest.raises(LookupError):
        await copy(sqlite_store, postgres_store, interrupt)
    assert (await copy(sqlite_store, postgres_store))["arcp_jobs"] == 3


async def test_a_target_with_jobs_is_refused_and_keeps_its_identity(sqlite_store, postgres_store):
    async def identity():
        store = await open_store(postgres_store)
        await store.close()
        return store.id

    await fill(sqlite_store), await fill(postgres_store)
    before = await identity()
    with pytest.raises(arcp.InvalidRequest, match="not empty"):
        await copy(sqlite_store, postgres_store)
    assert await identity() == before


async def test_a_runtime_that_joins_the_target_during_a_copy_stops_it(
    sqlite_store, postgres, postgres_store
):
    def join(table, _):
        if table == "arcp_jobs":
            row = "'late', extract(epoch FROM now()), '', 2"
            postgres.sql(f"INSERT INTO arcp_nodes VALUES ({row})", postgres_store)

    await fill(sqlite_store)
    with pytest.raises(arcp.InvalidRequest, match="using the target"):
        await copy(sqlite_store, postgres_store, join)
    assert postgres.sql("SELECT count(*) FROM arcp_jobs", postgres_store) == "0"


async def test_a_store_in_use_is_refused(serve, sqlite_store, postgres_store):
    await fill(sqlite_store)
    await serve(store=postgres_store)
    with pytest.raises(arcp.InvalidRequest, match="using the target"):
        await copy(sqlite_store, postgres_store)
    with pytest.raises(arcp.InvalidRequest, match="using the source"):
        await copy(postgres_store, sqlite_store)
    await serve(store=sqlite_store)
    with pytest.raises(arcp.InternalError, match="locked"):
        await copy(sqlite_store, postgres_store)


@pytest.mark.parametrize(
    ("source", "target", "problem"),
    [
        ("sqlite:///absent.db", "sqlite:///new.db", "no store at absent.db"),
        ("sqlite:///a.db", "sqlite:///a.db", "the same"),
        ("memory", "sqlite:///new.db", "in memory"),
        ("jobs.db", "sqlite:///new.db", "unknown store"),
    ],
)
async def test_a_pointless_copy_is_refused_and_creates_nothing(
    tmp_path, monkeypatch, source, target, problem
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(arcp.InvalidRequest, match=problem):
        await copy(source, target)
    assert not list(tmp_path.iterdir())
