"""A call's life at the MCP door: restarts, nodes, cancels, sessions, and who may do what."""

import asyncio
import re
from contextlib import suppress

import pytest
from fastapi import FastAPI
from mcp import MCPError

import arcp
from arcp import events
from arcp.runtime.doors.mcp import sessions
from arcp.runtime.sessions import parties
from arcp.testing import Proxy
from tests.doors.app import TOKENS, report
from tests.doors.mcp_clients import (
    HANDSHAKE,
    STATELESS,
    Forms,
    Progress,
    drives_report,
    error_of,
    has_status,
    in_each_era,
    job_id,
    job_resource,
    one_round,
    over_http,
    texts,
    wire,
)
from tests.durable.deployment import answer, forever, waiting_for
from tests.hosting.web import under_uvicorn
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.serving import ROOT
from tests.support.waiting import TIMEOUT, soon, until
from tests.teams.company import ids, small_company
from tests.teams.who_may import expected, refund, stage

__all__ = ["small_company"]

NIGHT = {"value": "Night"}


@pytest.fixture
def company(small_company):
    small_company.doors = ["mcp"]
    return small_company


def reporter(**settings):
    runtime = arcp.Runtime(tokens=TOKENS, **settings)
    runtime.agent(durable=True)(report)
    return runtime


@in_each_era
async def test_the_official_client_drives_an_agent_in_each_host(era):
    runtime, app = reporter(), FastAPI()

    async def drive(root, path="mcp"):
        async with over_http(root, era, "alice-token", forms=Forms(NIGHT), path=path) as client:
            assert client.protocol_version == (STATELESS if era == STATELESS else "2025-11-25")
            await drives_report(client, Progress())

    for path in ("mcp", "mcp/"):
        async with runtime.serve("127.0.0.1", 0, doors=["mcp"]) as server:
            await drive(server.url.replace("ws", "http", 1).removesuffix("arcp"), path)
    async with under_uvicorn(runtime.asgi(doors=["mcp"])) as address:
        await drive(f"http://{address}/")
    runtime.mount(app, "/v1/agents", doors=["mcp"])
    async with under_uvicorn(app) as address:
        await drive(f"http://{address}/v1/agents/")


@pytest.mark.parametrize("crash", [False, True])
async def test_a_round_trip_spans_a_restart(company, crash):
    async def after_a_restart(form):
        await company.restart(crash=crash)
        return NIGHT

    await company.start(report, durable=True)
    async with over_http(company.root, forms=Forms(after_a_restart)) as client:
        result = await drives_report(client, Progress())
    assert await ids(company.session) == [job_id(result)]


async def test_a_round_trip_goes_on_at_another_node(serve, postgres_store):
    first = await serve(reporter(store=postgres_store), doors=["mcp"])
    gateway = await serve(arcp.Runtime(tokens=TOKENS, store=postgres_store), doors=["mcp"])
    await until(lambda: gateway.node.known_agents)

    async def at_the_gateway(form):
        proxy.target = gateway.url
        proxy.cut()
        async with over_http(gateway.root, HANDSHAKE, "alice-token") as other:
            assert (await job_resource(other, await progress.job_id()))["questions"]
        return NIGHT

    async with Proxy(first.url) as proxy:
        root, progress = proxy.url.replace("ws", "http", 1).removesuffix("arcp"), Progress()
        async with over_http(root, token="alice-token", forms=Forms(at_the_gateway)) as client:
            await drives_report(client, progress)
    async with over_http(gateway.root, HANDSHAKE, "alice-token", forms=Forms(NIGHT)) as client:
        await drives_report(client, Progress())
        assert len((await client.list_resources()).resources) == 2


class NginxOfTheManual(Nginx):
    def command(self):
        command, file = super().command(), self.directory / "nginx.conf"
        text = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)[1]
        text = re.sub("ssl_cert.*", "", text).replace("443 ssl", f"127.0.0.1:{self.port}")
        text = re.sub(
            r"10\.0\.0\.(\d):7777", lambda it: self._upstreams[int(it[1]) - 1].netloc, text
        )
        file.write_text(file.read_text().partition("map ")[0] + text + "}")
        return command


async def test_the_nginx_of_the_manual_keeps_a_session_on_its_node(serve):
    require("nginx")
    nodes = [await serve(reporter(), doors=["mcp"]) for _ in range(3)]
    with NginxOfTheManual([node.url for node in nodes]) as nginx:
        root = f"http://127.0.0.1:{nginx.port}/"
        async with over_http(root, HANDSHAKE, "alice-token", forms=Forms(NIGHT)) as client:
            await drives_report(client, Progress())
        async with arcp.connect(nginx.url, token="alice-token") as session:
            assert [agent.name for agent in session.agents] == ["report"]


async def test_a_stop_finishes_the_stream_of_an_idle_client(stack):
    async with reporter().serve("127.0.0.1", 0, doors=["mcp"]) as server:
        root = server.url.replace("ws", "http", 1).removesuffix("arcp")
        client = await stack.enter_async_context(wire(root, "alice-token"))
        headers = {"Mcp-Session-Id": await client.session()}
        stream = client.http.stream("GET", client.url, headers=headers)
        response = await stack.enter_async_context(stream)
    assert (response.status_code, await soon(response.aread())) == (200, b"")


async def naps(input: None, ctx) -> str:
    await ctx.sleep(60)
    return "rested"


async def started(company, client, **options):
    """A call of `naps` that is under way, and its job."""
    progress = Progress()
    call = asyncio.create_task(client.call_tool("naps", progress_callback=progress, **options))
    return call, await company.session.subscribe(await progress.job_id())


async def given_up(call):
    call.cancel()
    with suppress(asyncio.CancelledError):
        await call


@in_each_era
async def test_a_cancel_reaches_the_job(company, era):
    await company.start(naps, durable=True)
    async with over_http(company.root, era) as client:
        call, job = await started(company, client)
        await given_up(call)
        await has_status(job, "cancelled")


@in_each_era
async def test_a_stop_ends_the_call_and_names_its_job_which_goes_on(company, era):
    await company.start(naps, durable=True)
    async with over_http(company.root, era) as client:
        call, job = await started(company, client)
        await waiting_for(job, "timer")
        await company.restart()
        result = await soon(call)
    assert error_of(result)["retryable"] and job_id(result) == job.id
    assert "the job may go on or may have failed" in error_of(result)["message"]
    company.clock.advance(61)
    assert await soon(job) == "rested"
    async with over_http(company.root, era) as client:
        assert (await job_resource(client, job.id))["result"] == "rested"


@pytest.mark.parametrize("place", ["header", "meta"])
async def test_a_call_with_a_key_outlasts_its_connection_and_is_found_again(company, place):
    await company.start(naps, durable=True)
    headers = {"Idempotency-Key": "nap-1"} if place == "header" else None
    meta = {"arcp/idempotency_key": "nap-1"} if place == "meta" else None
    async with over_http(company.root, headers=headers) as client:
        call, job = await started(company, client, meta=meta)
        await given_up(call)
        await until(lambda: not company.node.open_requests)
        await waiting_for(job, "timer")
        await company.restart(crash=True)
        company.clock.advance(61)
        result = await client.call_tool("naps", meta=meta)
    assert (job_id(result), texts(result)) == (job.id, ["rested"])


async def test_a_reader_that_has_stalled_is_dropped_and_its_job_goes_on(company, monkeypatch):
    async def talks(input: None, ctx):
        for _ in range(160):
            await ctx.say("a" * 100_000)
        await forever()

    async def is_dropped(id):
        await job_resource(client, id)  # This needs the room that the other holds.
        return not company.node.open_requests

    monkeypatch.setattr(parties, "STALLED_AFTER", 0.05)
    await company.start(talks, settings={"limits": arcp.Limits(buffered_bytes=8192)})
    async with wire(company.root) as stalled, over_http(company.root) as client:
        async with stalled.stateless_call("talks", meta={"progressToken": 1}):
            (id,) = await ids(company.session)
            await until(lambda: is_dropped(id))
        assert (await job_resource(client, id))["status"] == "running"


NAP = {"id": 5, "method": "tools/call", "params": {"name": "naps", "_meta": {"progressToken": 1}}}
CANCEL = {"method": "notifications/cancelled", "params": {"requestId": 5}}


async def job_of(company, lines):
    async for line in lines:
        if line.startswith("data:"):
            return await company.session.subscribe((await ids(company.session))[0])
    raise AssertionError("the stream ended with no progress")


async def test_in_a_session_only_its_own_cancel_ends_the_job(company):
    await company.start(naps, durable=True)
    async with wire(company.root) as alice, wire(company.root, "operator") as other:
        session, ended = await alice.session(), await alice.session()
        async with alice.stream(NAP, mcp_session_id=session) as response:
            dropped = await job_of(company, response.aiter_lines())
        async with alice.stream(NAP, mcp_session_id=ended) as response:
            left = await job_of(company, lines := response.aiter_lines())
            await alice.http.delete(alice.url, headers={"Mcp-Session-Id": ended})
            assert not [line async for line in lines if "result" in line]
        for message in (CANCEL, NAP):
            assert (await other.post(message, mcp_session_id=session)).status_code == 404
        await until(lambda: not company.node.open_requests)
        assert {(await job.info()).status for job in (dropped, left)} == {"running"}
        await alice.post(CANCEL, mcp_session_id=session)
        await has_status(dropped, "cancelled")
        assert (await left.info()).status == "running"


async def test_sessions_are_bounded_for_each_principal_and_expire(company, monkeypatch):
    async def is_let_in():
        return (await alice.initialize()).status_code == 200

    monkeypatch.setattr(sessions, "MOST_SESSIONS", 2)
    await company.start(naps)
    async with wire(company.root) as alice, wire(company.root, "bob") as bob:
        first, _ = await alice.session(), await alice.session()
        refused = await alice.initialize()
        assert refused.status_code == 429
        assert "limit of 2 MCP sessions" in refused.json()["error"]["message"]
        assert await bob.session()
        await alice.http.delete(alice.url, headers={"Mcp-Session-Id": first})
        assert await is_let_in()

    monkeypatch.setattr(sessions, "IDLE_TIMEOUT", 0.05)
    async with wire(company.root, "carol") as alice:
        idle = (await alice.initialize()).headers["mcp-session-id"]
        for _ in range(2):  # The second needs the place of one that has expired.
            await until(is_let_in)
        assert (await alice.post(NAP, mcp_session_id=idle)).status_code == 404


async def test_a_form_that_is_open_at_a_stop_leaves_its_question_open(company):
    await company.start(report, durable=True)
    forms = Forms(lambda form: forever())
    async with over_http(company.root, HANDSHAKE, forms=forms) as client:
        call = asyncio.create_task(client.call_tool("report", {"input": "owls"}))
        await until(lambda: forms.shown)
        await company.restart()
        id = job_id(await soon(call))
    await answer(job := await company.session.subscribe(id), "Which title?", "Night")
    await soon(job)
    async with over_http(company.root, HANDSHAKE) as client:
        uri = (await job_resource(client, id))["result"]["uri"]
        assert (await client.read_resource(uri)).contents[0].text.startswith("# Night")


async def test_a_forged_or_borrowed_state_gives_nothing(company):
    await company.start(report, naps, durable=True)
    async with (
        over_http(company.root, forms=Forms()) as alice,
        over_http(company.root, token="bob", forms=Forms()) as bob,
    ):
        asked = await one_round(alice, "report", {"input": "owls"})
        state, replies = asked.request_state, dict.fromkeys(asked.input_requests, "Day")
        id = job_id(asked)
        for client, tool, given, code in [
            (bob, "report", state, "JOB_NOT_FOUND"),
            (alice, "naps", state, "INVALID_REQUEST"),
            (alice, "report", f"{id}:999", "INVALID_REQUEST"),
            (alice, "report", state + "x", "INVALID_REQUEST"),
            (alice, "report", "job_" + "0" * 26 + ":1", "JOB_NOT_FOUND"),
        ]:
            with pytest.raises(MCPError, match=code):
                await one_round(client, tool, {"input": "owls"}, given, replies)
        done = await one_round(alice, "report", None, state, dict.fromkeys(replies, "Night"))
        uri = done.structured_content["uri"]
        assert (await alice.read_resource(uri)).contents[0].text.startswith("# Night")
        for foreign, code in ((uri, "ARTIFACT_NOT_FOUND"), (f"arcp://jobs/{id}", "JOB_NOT_FOUND")):
            with pytest.raises(MCPError, match=code):
                await bob.read_resource(foreign)
    assert await ids(company.session) == [id]


async def test_who_may_do_what(company):
    async def speaking_refund(order: str, ctx):
        await ctx.say("what the agent said")
        await refund(order, ctx)

    await company.start((speaking_refund, {"name": "refund", "durable": True}), naps, durable=True)
    found = {}
    for name in expected():
        async with over_http(company.root, token=name, forms=Forms()) as client:
            found[name] = await what_it_may(company, client)
    assert found == expected(["list", "watch", "answer", "approve", "send", "cancel"])


async def what_it_may(company, client):
    """It knows all that the owner knows, and so can make a request state for the owner's job."""

    async def reply(job, key, value):
        """It has a key, so that leaving a call that goes on to wait cancels nothing."""
        progress, state = Progress(), f"{job.id}:0"
        options = {"progress_callback": progress, "meta": {"arcp/idempotency_key": "stay"}}
        call = asyncio.create_task(
            one_round(client, "refund", None, state, {key: value}, **options)
        )
        await until(lambda: call.done() or "Waiting" in str(progress))
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        return await job.info()

    own, open, named = await stage(company)
    keys = {}
    async with asyncio.timeout(TIMEOUT):
        async for event in own.events():
            id = event.request_id if isinstance(event, events.InputRequired) else len(keys)
            keys[id] = f"{id}_{len(keys) + 1}"
            if {open, named} <= keys.keys():
                break
    may = {"list": own.id in [one.name for one in (await client.list_resources()).resources]}
    may["watch"] = may["list"] and bool((await job_resource(client, own.id))["said"])
    may["answer"] = open not in (await reply(own, keys[open], "savings")).questions
    may["approve"] = named not in (await reply(own, keys[named], True)).questions

    await waiting_for(listening := await company.submit(refund, "A-18"), "message")
    may["send"] = (await reply(listening, "message_1", "more")).waiting_for != "message"

    napping = await company.submit(naps)
    await until(lambda: not company.node.open_requests)
    call = asyncio.create_task(one_round(client, "naps", None, f"{napping.id}:0"))
    await until(lambda: call.done() or company.node.listeners)
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    await until(lambda: not company.node.open_requests)
    may["cancel"] = (await napping.info()).status == "cancelled"
    return may
