"""One port for the listener and uvicorn, which hand each connection back and forth."""

import asyncio
import json
import os
import ssl

import pytest
import trustme

import arcp
from arcp.testing import sample_runtime
from tests.doors.web import Web, head, response, socket_to, web
from tests.support.waiting import soon, until

__all__ = ["web"]

ECHO = b'{"agent":"echo"}'
UPGRADE = (
    "Upgrade: websocket",
    "Connection: Upgrade",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
)


async def test_each_request_of_a_proxys_connection_has_its_own_caller(web):
    api = await web(tokens={"a": "alice", "b": "bob"})
    length = f"Content-Length: {len(ECHO)}"
    async with socket_to(api.served.root) as (reader, writer):
        for token in "abc":  # They are pipelined.
            writer.write(head("POST /api/jobs", f"Authorization: Bearer {token}", length) + ECHO)
        replies = [await response(reader) for _ in "abc"]
        assert [status for status, _ in replies] == [202, 202, 401]
        assert [json.loads(body)["principal"] for _, body in replies[:2]] == ["alice", "bob"]
        writer.write(head("GET /arcp", *UPGRADE))
        assert (await response(reader))[0] == 101
        assert len(api.served.node.links) == 1


async def test_the_websocket_keeps_its_frame_size(web):
    served = (await web()).served
    raw = await served.raw(hello=False)
    assert (await raw.hello())["payload"]["capabilities"]["max_frame_size"] == 64 * 1024**2
    assert len(await (await served.connect()).invoke("echo", "x" * 17 * 1024**2)) == 17 * 1024**2


@pytest.mark.parametrize("rest", [b"", b"GET /api/age"])
async def test_a_kept_connection_has_a_strangers_time(web, rest):
    api = await web(limits=arcp.Limits(handshake_timeout=0.5))
    async with socket_to(api.served.root) as (reader, writer):
        writer.write(head("GET /api/agents") + rest)
        assert (await response(reader))[0] == 200
        assert await soon(reader.read()) == b""


async def test_a_body_in_many_chunks_is_whole(web):
    api, body = await web(), json.dumps({"agent": "echo", "input": "x" * 3000}).encode()
    chunks = b"".join(b"1\r\n%c\r\n" % one for one in body) + b"0\r\n\r\n"
    async with socket_to(api.served.root) as (reader, writer):
        writer.write(head("POST /api/jobs", "Transfer-Encoding: chunked") + chunks)
        writer.write(head("GET /healthz"))
        status, info = await response(reader)
        assert (status, await response(reader)) == (202, (200, b"ok\n"))
    assert await api.read(f"jobs/{json.loads(info)['id']}/result") == "x" * 3000


async def test_a_refused_body_is_neither_asked_for_nor_taken_for_a_request(web):
    api = await web(tokens={"a": "alice"})
    inner = head("GET /api/agents", "Authorization: Bearer a")
    async with socket_to(api.served.root) as (reader, writer):
        writer.write(head("POST /api/jobs", "Content-Length: 9999", "Expect: 100-continue") + inner)
        assert (await response(reader))[0] == 401
        assert await soon(reader.read()) == b""


async def test_broken_http_is_refused_and_not_logged(web, caplog):
    api = await web()
    for request in (
        head("POST /api/jobs", "Content-Length: x"),
        head("POST /api/jobs", "Transfer-Encoding: chunked") + b"zz\r\n",
    ):
        async with socket_to(api.served.root) as (reader, writer):
            writer.write(request)
            assert (await response(reader))[0] == 400
    async with socket_to(api.served.root) as (_, writer):
        await until(lambda: not api.served.node.open_requests)
        writer.write(head("POST /api/artifacts", "Content-Length: 9") + b"x")
        await until(lambda: api.served.node.open_requests)
    await until(lambda: not api.served.node.open_requests)
    assert not caplog.records


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_tls_goes_back_and_forth_too(loop):
    authority, data = trustme.CA(), os.urandom(3_000_000)
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(ours)
    authority.configure_trust(theirs)

    async def main():
        async with (
            sample_runtime().serve(port=0, ssl=ours, doors=["http"]) as server,
            Web(f"https://127.0.0.1:{server.port}/", verify=theirs) as api,
        ):
            stored = await api.post("artifacts", content=data)
            assert stored.headers["location"].startswith("https://")
            fetched = await api.get(stored.headers["location"])
            assert fetched.content == data
            assert fetched.extensions["network_stream"] is stored.extensions["network_stream"]

    with asyncio.Runner(loop_factory=pytest.importorskip(loop).new_event_loop) as runner:
        runner.run(soon(main()))
