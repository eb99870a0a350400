"""Jobs that are set aside cost nothing to the statements that a node keeps running."""

import json

import pytest

from arcp.store import lanes
from arcp.store.jobs import Jobs
from arcp.store.keys import highest_generated_key
from arcp.store.listings import Listing
from arcp.store.store import open_store

WAITING = 100_000
# The oldest ten are queued.
FILL = f"""
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {WAITING})
INSERT INTO arcp_jobs (id, principal, agent, created_at, spec, state, status, wake_at)
SELECT 'job_' || n, 'alice', 'chat@1', n, ?, ?,
    CASE WHEN n > 10 THEN 'input_required' ELSE 'pending' END, CASE WHEN n > 10 THEN 1e12 + n END
FROM numbers
"""


# Each job has a common label. The oldest has a rare one too, and waits for an approver.
TAGS = [
    "INSERT INTO arcp_labels SELECT id, 'team=a', principal, created_at FROM arcp_jobs",
    "INSERT INTO arcp_labels VALUES ('job_11', 'order=7', 'alice', 11)",
    "INSERT INTO arcp_approvers SELECT id, 'carol', created_at, "
    "CASE WHEN id = 'job_11' THEN 2 WHEN created_at < 50000 THEN 1 ELSE 0 END FROM arcp_jobs",
]


def listing(*statuses, labels=(), approver=None):
    query = Listing(now=0, limit=4, statuses=list(statuses) or None, labels=list(labels))

    async def read(jobs, _):
        listings = jobs.listings
        sources = listings.sources_of_approver(approver, query) if approver else []
        for source in sources or [await listings.source_of_owner("alice", query)]:
            await listings.page(source, query)

    return read


READS = {
    "usage": lambda jobs, _: jobs.usage("alice"),
    "queue": lambda jobs, _: jobs.queue(),
    "next_wakes": lambda jobs, _: jobs.next_wakes(["chat@1", "other@1"]),
    "claim": lambda jobs, _: jobs.claim("node", ["job_0"]),
    "glance": lambda _, sql: lanes.glance(sql, ["chat@1", "other@1"], 5),
    "queued lanes": lambda _, sql: lanes.fronts(sql, "chat@1", "", 10, woken=False),
    "timed lanes": lambda _, sql: lanes.fronts(sql, "chat@1", "", 10, woken=True),
    "few due": lambda _, sql: lanes.few_due(sql, "chat@1", 2e12),
    "queued heads": lambda _, sql: lanes.queued_heads(sql, "chat@1", "alice", 10),
    "woken heads": lambda _, sql: lanes.woken_heads(sql, "chat@1", "alice", 1e12 + 13, 10),
    "queued among": lambda _, sql: lanes.queued_among(sql, ["job_1", "job_11"]),
    "claim_stranded": lambda jobs, _: jobs.claim_stranded("node", ["chat@1"], 10),
    "claim_due": lambda jobs, _: jobs.claim_due("node", 5, 10),
    "claim_unoffered": lambda jobs, _: jobs.claim_unoffered("node", ["chat@1"], 10),
    "open_signals": lambda jobs, _: jobs.open_signals("node"),
    "highest key": lambda _, sql: highest_generated_key(sql, "alice"),
    "list all": listing(),
    "list pending": listing("pending"),
    "list input_required": listing("input_required"),
    "list failed": listing("error"),
    "list by a common label": listing(labels=["team=a"]),
    "list by two labels": listing(labels=["team=a", "order=7"]),
    "list failed by label": listing("error", labels=["team=a"]),
    "list as an approver": listing(approver="carol"),
    "list an approver's questions": listing("input_required", approver="carol"),
    "list an approver's live jobs": listing("running", "input_required", approver="carol"),
}


class Metered:
    """A database that counts its work: SQLite's instructions by fifties, or PostgreSQL's pages."""

    def __init__(self, database):
        self.shared = database.shared
        self.work = 0
        self._database = database
        if not self.shared:
            database.rows.__self__.raw.set_progress_handler(self._tick, 50)

    def _tick(self):
        self.work += 1

    async def rows(self, statement, *parameters):
        if self.shared:
            explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}"
            ((text,),) = await self._database.rows(explain, *parameters)
            plan = json.loads(text)[0]["Plan"]
            self.work += plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
        return await self._database.rows(statement, *parameters)


@pytest.fixture
async def database(durable_store, stack):
    store = await open_store(durable_store)
    stack.push_async_callback(store.close)
    async with store.database.transaction() as sql:
        await sql.rows(FILL, b'{"trace_id": "", "ttl": 1}', b"{}")
        for statement in TAGS:
            await sql.rows(statement)
        if store.shared:  # Autovacuum would do this.
            await sql.rows("ANALYZE arcp_jobs, arcp_labels, arcp_approvers")
    return Metered(store.database)


async def test_no_routine_statement_reads_the_jobs_that_wait(database):
    async def work_of(read):
        database.work = 0
        await read(Jobs(database), database)
        return database.work

    all_of_them = await work_of(lambda _, sql: sql.rows("SELECT max(length(state)) FROM arcp_jobs"))
    work = {name: await work_of(read) for name, read in READS.items()}
    assert {name: done for name, done in work.items() if done > all_of_them / 20} == {}
