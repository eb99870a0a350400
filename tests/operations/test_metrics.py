import asyncio
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

import arcp
from arcp.store.database import StoreError
from arcp.testing import ManualClock
from tests.operations.plain_http import get
from tests.support.waiting import first, soon, until


async def scrape(served):
    """Values by name, with the labels' values after it."""
    reply = await get(served, "/metrics")
    assert reply.status == 200
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(reply.body.decode())
        for sample in family.samples
    }


async def shows(served, name, value):
    return (await scrape(served)).get(name) == value


async def test_metrics_follow_the_jobs(serve, store):
    clock = ManualClock()
    served = await serve(store=store, max_running=1, clock=clock)
    session = await served.connect()
    await session.invoke("ticker", {"n": 3})
    await first(await session.submit("ask"), arcp.events.InputRequired)
    sleeping = await session.submit("sleep", {"seconds": 600})
    await until(lambda: shows(served, "arcp_jobs_running", 1))
    queued = [await session.submit("echo") for _ in range(2)]
    clock.advance(2)
    expected = {
        "arcp_jobs_accepted_total": 5,
        "arcp_events_total": 5,
        "arcp_jobs_ended_total ticker@1 success": 1,
        "arcp_jobs_input_required": 1,
        "arcp_jobs_queued": 2,
        "arcp_queue_wait_seconds": pytest.approx(2, abs=0.01),
        "arcp_slots": 1,
        "arcp_slots_used": 1,
        "arcp_sessions": 1,
        "arcp_store_up": 1,
        "arcp_draining": 0,
        f"arcp_node_info {served.node.id} {arcp.__version__}": 1,
    }
    found = await scrape(served)
    assert {name: found[name] for name in expected} == expected
    assert any(name.startswith("python_info") for name in found)  # of the default registry

    await sleeping.cancel()
    for job in queued:
        await soon(job.result())
    await served.runtime.drain(0)
    expected = {
        "arcp_jobs_ended_total sleep@1 cancelled": 1,
        "arcp_job_duration_seconds_bucket 1.0": 1,
        "arcp_job_duration_seconds_bucket 10.0": 4,
        "arcp_job_duration_seconds_count": 4,
        "arcp_job_duration_seconds_sum": pytest.approx(6, abs=0.01),
        "arcp_jobs_queued": 0,
        "arcp_draining": 1,
    }
    found = await scrape(served)
    assert {name: found[name] for name in expected} == expected


async def test_an_unloaded_job_counts_as_neither_running_nor_queued(serve, store):
    async def wait(input, ctx):
        return await ctx.receive()

    served = await serve(store=store, unload_after=0)
    served.runtime.agent(durable=True)(wait)
    job = await (await served.connect()).submit("wait")
    await until(lambda: shows(served, "arcp_jobs_unloaded", 1))
    found = await scrape(served)
    assert (found["arcp_jobs_running"], found["arcp_jobs_queued"]) == (0, 0)
    await job.send("go")
    await soon(job.result())
    assert await shows(served, "arcp_jobs_unloaded", 0)


async def test_a_store_that_refuses_commits_shows_until_it_recovers(serve, monkeypatch):
    async def refuse(*_):
        raise StoreError("the disk is full")

    served = await serve()
    session = await served.connect()
    with monkeypatch.context() as patch:
        patch.setattr(served.node.store, "commit", refuse)
        with pytest.raises(arcp.ARCPError, match="disk is full"):
            await soon(session.invoke("echo"))
        assert await shows(served, "arcp_store_up", 0)
        assert (await get(served, "/readyz")).status == 503
    await until(lambda: shows(served, "arcp_store_up", 1))
    assert (await get(served, "/readyz")).status == 200


async def test_a_scrape_does_not_wait_for_a_silent_store(serve, monkeypatch):
    served = await serve()
    monkeypatch.setattr("arcp.runtime.doors.metrics._STORE_PATIENCE", 0.01)
    monkeypatch.setattr(served.node.store.jobs, "queue", asyncio.Event().wait)
    found = await scrape(served)
    assert found["arcp_store_up"] == 0
    assert "arcp_jobs_queued" not in found


async def test_a_credential_counts_until_it_is_revoked(serve):
    class Provisioner:
        down = True

        async def issue(self, request):
            return arcp.Credential(id=request.id, scheme="bearer", value="value", endpoint="e")

        async def revoke(self, id):
            if self.down:
                raise ConnectionError

    provisioner, clock = Provisioner(), ManualClock()
    served = await serve(credentials=provisioner, secret_key="k" * 32, clock=clock)
    await (await served.connect()).invoke("echo", lease={"model.use": ["*"]})

    def later(count):
        clock.advance(1)
        return shows(served, "arcp_credentials_unrevoked", count)

    await until(lambda: later(1))
    provisioner.down = False
    await until(lambda: later(0))


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        ("Bearer secret", 200),
        ("bearer secret", 200),
        ("Bearer wrong", 401),
        ("Bearer expired", 401),
        ("Basic secret", 401),
        ("Bearer", 401),
        ("Bearer trouble", 503),
    ],
)
async def test_a_scrape_from_elsewhere_needs_a_token(serve, authorization, status):
    def auth(token):
        if token == "trouble":
            raise ConnectionError
        return arcp.Principal("old", expires_at=1.0) if token == "expired" else None

    served = await serve(tokens={"secret": "prometheus"}, auth=auth)
    headers = {"X-Forwarded-For": "192.0.2.1", "Authorization": authorization}
    reply = await get(served, "/metrics", headers)
    assert (reply.status, b"arcp_slots" in reply.body) == (status, status == 200)


async def test_openmetrics_is_given_when_asked_for(serve):
    accept = {"Accept": "application/openmetrics-text; version=1.0.0"}
    reply = await get(await serve(), "/metrics", accept)
    assert reply.headers["Content-Type"].startswith("application/openmetrics-text")
    assert reply.body.endswith(b"# EOF\n")


async def test_without_the_library_the_page_names_the_extra(serve, monkeypatch):
    monkeypatch.delitem(sys.modules, "arcp.runtime.doors.metrics", raising=False)
    monkeypatch.delattr("arcp.runtime.doors.metrics", raising=False)
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    reply = await get(await serve(), "/metrics")
    assert reply.status == 501
    assert b"extra 'prometheus'" in reply.body


async def test_an_answered_job_that_waits_for_a_slot_counts_as_queued(serve):
    served = await serve(max_running=1)
    session = await served.connect()
    asks = await session.submit("ask")
    question = await first(asks, arcp.events.InputRequired)
    sleeping = await session.submit("sleep", {"seconds": 600})
    await until(lambda: shows(served, "arcp_jobs_running", 1))
    await asks.answer(question.request_id, "yes")
    await until(lambda: served.node.returning)
    found = await scrape(served)
    assert found["arcp_jobs_queued"] == 1
    assert found["arcp_queue_wait_seconds"] > 0
    await sleeping.cancel()
    await soon(asks.result())
    found = await scrape(served)
    assert (found["arcp_jobs_queued"], found["arcp_queue_wait_seconds"]) == (0, 0)
