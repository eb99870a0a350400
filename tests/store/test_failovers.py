"""A node that stays up while a replica that lagged takes over."""

import pytest

import arcp
from tests.cluster.fleet import Fleet, Gate, messages
from tests.store.backups import PostgresBackup
from tests.support.waiting import collect, first, soon


@pytest.fixture
def fleet(serve, stack, postgres_store):
    return Fleet(serve, stack, postgres_store)


async def test_a_node_with_nothing_to_commit_learns_that_its_job_is_lost(fleet, caplog):
    replica = PostgresBackup(fleet.store)
    session = await (await fleet.worker(node_timeout=1)).connect()
    await replica.take()
    job = await session.submit("sleep", {"seconds": 3600})
    await replica.restore()
    with pytest.raises(arcp.Unavailable, match="there is no job"):
        await soon(job.result())
    assert "has lost commits" in caplog.text


async def test_a_node_that_has_lost_no_commit_sees_a_log_shrink(fleet, postgres):
    gate = Gate()
    await fleet.worker(gate.agent)
    session = await (await fleet.gateway()).connect()
    job = await session.submit("held")
    await first(job, arcp.events.Log)
    postgres.sql("DELETE FROM arcp_log", fleet.store)
    with pytest.raises(arcp.JobNotFound, match="restore or a failover"):
        await soon(job.result())


async def test_a_node_that_claims_a_log_which_shrank_leaves_no_hole(fleet, postgres, monkeypatch):
    gate = Gate()
    owner = await fleet.worker(gate.agent, retries=1, node_timeout=1)
    id = (await (await owner.connect(reconnect=False)).submit("held")).id
    heir = await fleet.worker(gate.agent, retries=1, node_timeout=1)
    session = await heir.connect()
    job = await session.subscribe(id)
    await first(job, arcp.events.Log)

    async def as_before(ids):  # Its claim comes ahead of its next look at the log.
        return dict.fromkeys(ids, 1)

    monkeypatch.setattr(heir.node.store.jobs, "log_lengths", as_before)
    await fleet.crash(owner)
    postgres.sql("DELETE FROM arcp_log", fleet.store)
    gate.open.set()
    with pytest.raises(arcp.JobNotFound, match="restore or a failover"):
        await soon(job.result())
    events = await collect((await session.subscribe(id)).events())
    assert messages(events) == ["attempt 2", "passed in 2"]
