"""What is the same at every door: tokens, origins, the policy and a principal's limits."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI

import arcp
from arcp import Limits, Policy
from arcp.testing import sample_runtime
from arcp.wire.messages import Submit
from tests.doors.web import Web, head, problem, response, socket_to, web
from tests.hosting.web import under_uvicorn
from tests.rules.values import caller
from tests.support.waiting import collect, soon, until

__all__ = ["web"]

TOKENS = {"a": "alice", "b": "bob"}
ALICE = "Authorization: Bearer a"
PATHS = {"http": "api/jobs", "mcp": "mcp", "a2a": "a2a/echo"}


@pytest.fixture
async def anybody():
    async with httpx.AsyncClient(verify=False, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("door", PATHS)
async def test_a_door_admits_whom_the_websocket_does(serve, anybody, door):
    def policy(who):
        return None if who.name == "bob" else Policy()

    ours = "https://shop.example"
    served = await serve(doors=[door], tokens=TOKENS, policy=policy, origins=[ours])
    url, alice = served.root + PATHS[door], {"Authorization": "Bearer a"}
    for headers, status, code in (
        ({}, 401, "UNAUTHENTICATED"),
        ({"Authorization": "Bearer c"}, 401, "UNAUTHENTICATED"),
        ({"Authorization": "Bearer b"}, 403, "PERMISSION_DENIED"),
        (alice | {"Origin": "https://other.example"}, 403, "PERMISSION_DENIED"),
    ):
        reply = await anybody.post(url, json={}, headers=headers)
        assert (reply.status_code, code in reply.text) == (status, True)
        assert reply.headers.get("www-authenticate") == ("Bearer" if status == 401 else None)
        assert "access-control-allow-origin" not in reply.headers
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    assert (await anybody.options(url, headers=asking | {"Origin": ours})).is_success
    assert (await anybody.options(url, headers=asking | {"Origin": "null"})).status_code == 403
    admitted = await anybody.post(url, json={}, headers=alice | {"Origin": ours})
    assert admitted.status_code not in (401, 403) and admitted.status_code < 500
    assert admitted.headers["access-control-allow-origin"] == "*"


@pytest.mark.parametrize("door", PATHS)
async def test_with_no_tokens_a_door_is_for_loopback(serve, anybody, door):
    url = (await serve(doors=[door])).root + PATHS[door]
    for headers in ({"Host": "rebound.example"}, {"X-Forwarded-For": "203.0.113.5"}):
        reply = await anybody.post(url, json={}, headers=headers)
        assert (reply.status_code, "loopback only" in reply.text) == (403, True)


async def test_doors_are_off_by_default(serve, anybody):
    root = (await serve()).root
    for door, path in PATHS.items():
        reply = await anybody.post(root + path)
        assert (reply.status_code, f"--door {door}" in reply.text) == (404, True)


def test_an_unknown_door_is_refused():
    with pytest.raises(arcp.InvalidRequest, match="no door 'rest'; choose from http, mcp, a2a"):
        arcp.Runtime().asgi(doors=["http", "rest"])


WITHOUT_EXTRAS = """
import asyncio, sys
sys.modules.update(dict.fromkeys(["starlette", "uvicorn", "mcp", "a2a"]))
import arcp
async def main():
    async with arcp.Runtime().serve(port=0):
        arcp.Runtime().asgi(doors=["a2a"])
asyncio.run(main())
"""


def test_the_core_needs_no_doors_library_and_a_door_names_its_extra():
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, timeout=60)
    assert b"the a2a door needs starlette: install arcp with its `a2a` extra" in done.stderr


async def test_a_caller_from_afar_gets_no_files_without_a_policy(web):
    api, lease = await web(tokens=TOKENS, token="a"), {"fs.read": ["/**"], "tool.call": ["x"]}
    api.headers["X-Forwarded-For"] = "203.0.113.5"
    assert (await api.read(await api.submit("echo", lease=lease)))["lease"] == {"tool.call": ["x"]}


NEEDS = {"tool.call": ["search", "refund"], "model.use": ["*"], "cost.budget": ["USD:2"]}


@pytest.mark.parametrize(
    ("policy", "granted"),
    [
        (Policy(), None),
        (Policy(agents="needy", watch="*"), None),
        (Policy(budget="USD:5"), {"cost.budget": ["USD:2"]}),
        (Policy(lease={}), {"cost.budget": ["USD:2"]}),
        (
            Policy(lease={"tool.call": ["s*"], "net.fetch": ["https://**"]}, budget="USD:1"),
            {"tool.call": ["search"], "cost.budget": ["USD:1"]},
        ),
    ],
)
async def test_needs_are_granted_only_as_far_as_a_policy_says(serve, policy, granted):
    runtime = arcp.Runtime()
    runtime.agent(name="needy", needs=NEEDS)(lambda input: None)
    desk = (await serve(runtime)).node.desk(caller("alice", policy=policy))
    job = await soon(desk.submit(Submit("needy", for_needs=True)))
    assert job.spec.lease == granted
    assert (await soon(desk.submit(Submit("", rerun_of=job.id)))).spec.lease == granted


async def test_open_requests_and_sessions_share_a_limit(web, stack):
    api = await web(tokens=TOKENS, token="a", limits=Limits(sessions=2))
    await api.served.connect(token="a")
    job = await api.submit("sleep", {"seconds": 60})
    await until(lambda: not api.served.node.open_requests)
    async with api.stream("GET", f"{job}/events"):
        refused = await api.get(job)
        assert "sessions limit of 2" in problem(refused, 429) and refused.headers["retry-after"]
        with pytest.raises(arcp.InvalidRequest, match="sessions limit"):
            await api.served.connect(token="a", reconnect=False)
        assert await (await stack.enter_async_context(Web(api.served.root, "b"))).read("agents")


async def test_a_body_is_held_to_frame_size_and_its_input_to_input_size(web):
    api = await web(limits=Limits(frame_size=100_000, input_size=50_000))

    async def endless():
        for _ in range(20):
            yield b" " * 10_000

    for content in (b" " * 100_001, endless()):
        assert "frame_size" in problem(await api.post("jobs", content=content), 413)
    reply = await api.post("jobs", json={"agent": "echo", "input": "x" * 60_000})
    assert "input_size" in problem(reply, 400)


async def test_a_stalled_body_makes_way_for_its_principals_next(web, monkeypatch):
    monkeypatch.setattr("arcp.runtime.sessions.parties.STALLED_AFTER", 0.05)
    api = await web(limits=Limits(buffered_bytes=10_000))
    async with socket_to(api.served.root) as (reader, writer):
        writer.write(head("POST /api/jobs", "Content-Length: 50000") + b"{")
        await until(lambda: api.served.node.open_requests)
        await api.submit("echo", "x" * 50_000)
        status, body = await response(reader)
    assert (status, b"buffered_bytes" in body) == (503, True)


async def test_a_stalled_reader_makes_way_too(web, monkeypatch):
    async def long(input, ctx):
        await ctx.write("x" * 12_000_000)

    monkeypatch.setattr("arcp.runtime.sessions.parties.STALLED_AFTER", 0.05)
    api = await web(long, limits=Limits(buffered_bytes=10_000))
    job, node = await api.submit("long"), api.served.node
    async with socket_to(api.served.root) as (_, writer):
        writer.transport.pause_reading()
        await until(lambda: not node.open_requests)
        writer.write(head(f"GET /api/{job}/events"))
        await until(lambda: node.open_requests)

        async def is_dropped():
            assert (await api.events(await api.submit("echo")))[-1]["status"] == "success"
            return node.open_requests == 0

        await until(is_dropped)


async def test_a_request_whose_token_takes_long_is_a_stranger(web):
    async def auth(token):
        if token == "slow":
            await asyncio.Event().wait()
        return arcp.Principal(token)

    api = await web(auth=auth, token="alice", limits=Limits(handshakes=1))
    async with socket_to(api.served.root) as (reader, writer):
        writer.write(head("GET /api/agents", "Authorization: Bearer slow"))
        waiting = asyncio.create_task(response(reader))

        async def made_way():
            async with Web(api.served.root, "bob") as other:
                await other.read("agents")
            return waiting.done()

        await until(made_way)
    status, body = waiting.result()
    assert (status, b"handshakes limit" in body) == (503, True)


async def test_a_request_does_not_outlast_its_node(web, monkeypatch):
    monkeypatch.setattr("arcp.runtime.doors.gate.CLOSE_TIMEOUT", 0.01)
    api = await web()
    async with socket_to(api.served.root) as (reader, writer):
        writer.write(head("POST /api/%6Aobs", "Content-Length: 9") + b"{")
        await until(lambda: api.served.node.open_requests)
        await api.served.node.crash()
        assert (await response(reader))[0] == 503


async def test_the_root_is_where_the_caller_found_it(stack):
    app, runtime = FastAPI(), sample_runtime()
    runtime.mount(app, "/v1/agents", doors=["http"])
    for _ in range(2):  # It runs again after a stop.
        async with under_uvicorn(app) as address, Web(f"http://{address}/v1/agents/") as api:
            assert await api.read(f"{await api.submit('echo', 1)}/result") == 1
            assert "takes POST, GET" in problem(await api.put("jobs"), 405)
            (server,) = (await api.read("openapi.json"))["servers"]
            assert server == {"url": f"http://{address}/v1/agents"}
    runtime = sample_runtime(tokens=TOKENS)
    address = await stack.enter_async_context(under_uvicorn(runtime.asgi(doors=["http"])))
    api = await stack.enter_async_context(Web(f"http://{address}/", "a"))
    told = {"Host": "shop.example", "Proto": "https", "Prefix": "/ai/"}
    api.headers.update({f"X-Forwarded-{name}": value for name, value in told.items()})
    reply = await api.post("jobs", json={"agent": "echo"})
    assert reply.headers["location"].startswith("https://shop.example/ai/api/jobs/job_")


async def test_a_drain_waits_until_a_stream_has_had_its_end(serve):
    runtime = sample_runtime()
    async with runtime.serve(port=0, doors=["http"]) as server:
        api = Web(f"http://127.0.0.1:{server.port}/")
        job = await api.submit("ask", "Well?")
        answer = {"request_id": (await api.question(job))["request_id"], "value": "yes"}
        reply = await api.send(api.build_request("GET", f"{job}/events"), stream=True)
        draining = asyncio.create_task(runtime.drain(20))
        problem(await api.post("jobs", json={"agent": "echo"}), 503, "INTERNAL_ERROR")
        await api.post(f"{job}/answer", json=answer)
        await soon(draining)
    assert "event: end" in await collect(reply.aiter_lines())
    await api.aclose()
