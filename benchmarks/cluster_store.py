"""What listing and claiming cost as finished jobs pile up."""

import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from arcp.store import lanes
from arcp.store.listings import Listing, Source
from arcp.store.store import Store, open_store
from arcp.testing import sample_runtime
from tests.support.postgres import Postgres

_PAGE = 100
_ROUNDS = 200
_RARE = 200  # jobs that failed, as many of another agent, and as many in the queue

# Copies of one real job. The rare ones are the oldest, which is the worst case for a listing.
_FILL = f"""
INSERT INTO arcp_jobs
SELECT 'job_' || lpad(n::text, 26, '0'), principal,
    CASE WHEN n <= {_RARE} THEN 'rare@1' ELSE agent END, md5(n::text), fingerprint, session_id,
    created_at - 1e7 + n, spec, CASE WHEN n <= {_RARE} THEN 'error' ELSE status END,
    node, due_at, state, finished_at, retain_until, sweep_at
FROM (SELECT * FROM arcp_jobs ORDER BY created_at DESC LIMIT 1) real,
    generate_series(1, {{size}}) n;
INSERT INTO arcp_log
SELECT 'job_' || lpad(n::text, 26, '0'), 1, data
FROM (SELECT data FROM arcp_log LIMIT 1) real, generate_series(1, {{size}}) n;
INSERT INTO arcp_marks
SELECT 'job_' || lpad(n::text, 26, '0'), 1, n FROM generate_series(1, {{size}}) n
"""
_QUEUE = """
INSERT INTO arcp_jobs
SELECT 'job_{name}' || lpad(n::text, 21, '0'), '{name}', '{agent}', NULL, NULL, NULL,
    created_at - {age} + n, spec, 'pending', NULL, NULL, state, NULL, NULL, NULL
FROM (SELECT * FROM arcp_jobs ORDER BY created_at DESC LIMIT 1) real, generate_series(1, {size}) n
"""
_MIDDLE = (
    "SELECT created_at, id FROM arcp_jobs WHERE status = 'success' "
    "ORDER BY created_at OFFSET ? LIMIT 1"
)


async def costs(server: Postgres, sizes: tuple[int, int]) -> dict[str, list[float]]:
    """The median seconds of each operation, in a store of each size."""
    stores = [await _filled(server, size) for size in sizes]
    server.sql("VACUUM ANALYZE")  # as autovacuum would have done on the way there
    server.sql("CHECKPOINT")
    try:
        middles = [
            (await store.database.rows(_MIDDLE, size // 2))[0]
            for store, size in zip(stores, sizes, strict=True)
        ]
        listings: dict[str, list[dict[str, Any]]] = {
            "List the newest 100 jobs": [{}] * 2,
            "List 100 from the middle": [{"before": tuple(middle)} for middle in middles],
            "List 100 queued jobs": [{"statuses": ["pending"]}] * 2,
            "List 100 failed jobs, all old": [{"statuses": ["error"]}] * 2,
            "List 100 jobs of a rare agent, all old": [{"agent": "rare"}] * 2,
        }
        found = {
            name: await _medians(
                [partial(_list, *one) for one in zip(stores, filters, strict=True)]
            )
            for name, filters in listings.items()
        }
        return found | {"Claim 10 jobs": await _medians([partial(_claim, one) for one in stores])}
    finally:
        for store in stores:
            await store.close()


async def _filled(server: Postgres, size: int) -> Store:
    url = server.new_store()
    async with sample_runtime(store=url).connect() as session:
        await session.invoke("echo", {"n": 1})
    server.sql(_QUEUE.format(name="local", agent="echo@1", age=2e7, size=_RARE), url)
    # Ahead of those in the queue, a backlog that the claimer has no agent for.
    server.sql(_QUEUE.format(name="other", agent="other@1", age=3e7, size=size // 10), url)
    server.sql(_FILL.format(size=size), url)
    store = await open_store(url)
    await store.nodes.join("claimer", 0, b"")
    return store


async def _medians(operations: list[Callable[[], Awaitable[float]]]) -> list[float]:
    # In turns, so that a change in the machine's load falls on both sizes alike.
    rounds, deadline = [], time.monotonic() + 10
    while len(rounds) < _ROUNDS and time.monotonic() < deadline:
        rounds.append([await operation() for operation in operations])
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


async def _list(store: Store, filters: dict[str, Any]) -> float:
    began = time.perf_counter()
    query = Listing(now=time.time(), limit=_PAGE, **filters)
    page = await store.jobs.listings.page(Source("arcp_jobs", "local"), query)
    await store.jobs.last_seqs(await store.jobs.at(page))
    assert len(page) == _PAGE
    return time.perf_counter() - began


async def _claim(store: Store) -> float:
    began = time.perf_counter()
    (front, *_) = await lanes.fronts(store.database, "echo@1", "", 10, woken=False)
    async with store.database.transaction() as sql:
        heads = await lanes.queued_heads(sql, "echo@1", front.principal, 10)
        ids = [job.id for job in await store.jobs.own(sql, "claimer", [one.id for one in heads])]
    took = time.perf_counter() - began
    assert len(ids) == 10
    async with store.database.transaction() as sql:
        await sql.rows("UPDATE arcp_jobs SET node = NULL WHERE id {in}", ids)
    return took
