"""A listing or a standing subscription reads a bounded number of bytes at a time."""

import asyncio

import pytest

import arcp
from arcp.runtime.service import directory
from arcp.store import rows
from arcp.store.jobs import Jobs
from arcp.store.listings import Listings
from tests.support.waiting import collect, soon

KIB = 1024
LEASE = {"tool.call": [f"{number}{'a' * 4000}" for number in range(5)]}
PAGE = 64 * KIB


@pytest.fixture
def decoded(monkeypatch):
    """The size of each job's spec that is read from the store."""
    sizes, decode = [], rows.decode_spec
    monkeypatch.setattr(directory, "_PAGE_BYTES", PAGE)
    monkeypatch.setattr(directory, "_SCANNED", 4)
    monkeypatch.setattr(rows, "decode_spec", lambda it: sizes.append(len(it)) or decode(it))
    return sizes


async def ended_jobs(session, count, agent="echo"):
    jobs = [await soon(session.submit(agent, lease=LEASE)) for _ in range(count)]
    await soon(asyncio.gather(*(job.result() for job in jobs), return_exceptions=True))
    return [job.id for job in jobs]


async def test_a_page_is_cut_before_its_rows_are_read(serve, store, decoded):
    def policy(principal):
        return arcp.Policy(watch=["*"])

    served = await serve(store=store, tokens={"a": "alice", "b": "bob"}, policy=policy)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    ids = [id for session in (alice, bob, alice, bob) for id in await ended_jobs(session, 4)]
    raw = await served.raw(token="a")
    decoded.clear()
    await raw.send("session.list_jobs", {"limit": 1000})
    page = (await raw.expect("session.jobs"))["payload"]
    assert [job["job_id"] for job in page["jobs"]] == ids[::-1][:3]
    assert sum(decoded) <= PAGE
    assert [job.id for job in await collect(alice.jobs())] == ids[::-1]


async def test_a_principals_sessions_hold_one_page_at_a_time(serve, monkeypatch):
    served, reading, together, at = await serve(), set(), [], Jobs.at
    await ended_jobs(await served.connect(), 1)

    async def slowly(jobs, places):
        reading.add(asyncio.current_task())
        for _ in range(20):
            await asyncio.sleep(0)
        together.append(len(reading))
        reading.remove(asyncio.current_task())
        return await at(jobs, places)

    monkeypatch.setattr(Jobs, "at", slowly)
    sessions = [await served.connect() for _ in range(4)]
    await asyncio.gather(*(collect(session.jobs()) for session in sessions))
    assert together == [1] * 4


async def test_a_filter_passes_over_few_rows_in_a_statement(serve, decoded, monkeypatch):
    session = await (await serve()).connect()
    failed = await ended_jobs(session, 1, "fail")
    await ended_jobs(session, 12)
    passed, page = [], Listings.page

    async def counted(*arguments):
        passed.append(await page(*arguments))
        return passed[-1]

    monkeypatch.setattr(Listings, "page", counted)
    decoded.clear()
    assert [job.id for job in await collect(session.jobs(status=["error", "running"]))] == failed
    assert list(map(len, passed)) == [4, 4, 4, 1, 0]  # The last has those that it approves.
    assert len(decoded) == 1


async def test_a_standing_subscription_reads_each_row_in_a_small_page(
    serve, store, decoded, monkeypatch
):
    go, pages, at = asyncio.Event(), [], Jobs.at

    async def waits(input):
        await go.wait()

    async def counted(jobs, places):
        pages.append(sum(place.size for place in places))
        return await at(jobs, places)

    served = await serve(waits, store=store)
    session, raw = await served.connect(), await served.raw(hello=False)
    ids = {(await soon(session.submit("waits", lease=LEASE))).id for _ in range(10)}
    monkeypatch.setattr(Jobs, "at", counted)
    await raw.send("session.open", {"auth": {"scheme": "none"}})
    await raw.send("subscribe", {"filter": {"types": ["job.completed"]}})
    await raw.expect("subscribe.accepted")
    go.set()
    ends = [await raw.expect("subscribe.event") for _ in ids]
    assert {end["payload"]["event"]["job_id"] for end in ends} == ids
    assert max(pages) <= PAGE < sum(pages)


async def test_a_links_subscriptions_have_limits_of_values_and_of_overlap(serve):
    raw = await (await serve()).raw(hello=False)
    await raw.send("session.open", {"auth": {"scheme": "none"}})

    async def refusal(**filter):
        await raw.send("subscribe", {"filter": filter})
        return (await raw.expect("subscribe.accepted", "nack"))["payload"].get("message")

    assert "limit of 4096 values" in await refusal(trace_id=list(map(str, range(4097))))
    for number in range(20):
        assert await refusal(trace_id=[f"trace{number}"]) is None
    for filter in [{}] * 3 + [{"types": ["log"]}] * 2 + [{"trace_id": ["trace0"]}] * 2:
        assert await refusal(**filter) is None
    for filter in ({}, {"types": ["log", "metric"]}, {"trace_id": ["trace0"]}):
        assert "limit of 8 subscriptions" in await refusal(**filter)
    assert await refusal(trace_id=["trace1"]) is None
    await raw.send("unsubscribe", raw.of_type("subscribe.accepted")[0]["payload"])
    assert await refusal() is None
