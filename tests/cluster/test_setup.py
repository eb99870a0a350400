"""Opening a PostgreSQL store: together, behind a pooler, and when it cannot be done."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest

import arcp
from arcp.store.store import open_store
from arcp.testing import sample_runtime
from tests.cluster.fleet import messages
from tests.support.daemon import require
from tests.support.postgres import Pooler
from tests.support.waiting import collect, soon, until


async def test_nodes_that_start_together_migrate_once(postgres, postgres_store):
    async with AsyncExitStack() as stack:
        starts = (sample_runtime(store=postgres_store).connect() for _ in range(6))
        sessions = await soon(asyncio.gather(*map(stack.enter_async_context, starts)))
        assert len(await sessions[0].nodes()) == 6
    assert postgres.sql("SELECT count(*) FROM arcp_meta", postgres_store) == "2"
    assert postgres.sql("SELECT count(*) FROM arcp_nodes", postgres_store) == "0"


async def test_a_store_of_a_later_release_is_refused(postgres, postgres_store):
    await (await open_store(postgres_store)).close()
    postgres.sql("UPDATE arcp_meta SET value = '999' WHERE name = 'version'", postgres_store)
    with pytest.raises(arcp.InternalError, match="version 999"):
        await open_store(postgres_store)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("@", "wrong@", "password authentication failed"),
        ("/postgres?", "/absent?", '"absent" does not exist'),
        ("store_", "absent_", "no schema"),
        ("/postgres?", "x/postgres?", "malformed"),
        ("?", "?sslmode=nonsense&", "sslmode"),
    ],
)
async def test_a_store_that_does_not_open_names_the_cause_and_not_the_password(
    postgres, postgres_store, old, new, cause
):
    with pytest.raises(arcp.InternalError, match=cause) as caught:
        await open_store(postgres_store.replace(old, new))
    assert postgres.password not in str(caught.value)


async def test_a_url_may_name_several_servers_and_leave_out_the_password(
    postgres, postgres_store, monkeypatch
):
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        url = postgres_store.replace(
            f":{postgres.password}@", f"@127.0.0.1:{down.getsockname()[1]},"
        )
        async with sample_runtime(store=url + "&target_session_attrs=read-write").connect() as one:
            assert await one.invoke("echo", 1) == 1


@pytest.fixture
def pooler(postgres):
    require("pgbouncer")
    with Pooler(postgres) as started:
        yield started


@pytest.mark.parametrize("listens", [True, False])
async def test_nodes_work_through_a_transaction_pooler(pooler, postgres, fleet, caplog, listens):
    fleet.store = pooler.url + (f"?listen=127.0.0.1:{postgres.port}" if listens else "")
    worker, gateway = await fleet.worker(node_timeout=2), await fleet.gateway(node_timeout=2)
    session = await gateway.connect()
    jobs = await asyncio.gather(*(session.submit("ticker", {"delay": 0.01}) for _ in range(30)))
    for job in jobs:
        assert messages(await collect(job.events())) == ["tick 0", "tick 1", "tick 2"]
    await until(lambda: gateway.node.store.database.listening == listens)
    assert ("listen=HOST:PORT" in caplog.text) != listens
    assert "database failed" not in caplog.text
    job = await session.submit("ticker", {"delay": 600})
    await soon(anext(job.events()))
    await fleet.crash(worker)
    with pytest.raises(arcp.InternalError, match="runtime was lost"):
        await soon(job.result())
