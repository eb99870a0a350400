"""The gateway's HTTP server, under handlers of the tests' own."""

import asyncio
import contextvars
import errno
import json
import os
import shutil
import socket
import urllib.error
import urllib.request
import warnings
from contextlib import AsyncExitStack, suppress

import httpx2
import pytest

import arcp
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.models import exchange as exchanges
from arcp.runtime.models import listener as listeners
from arcp.runtime.models.listener import Listener, TooLarge
from tests.support.waiting import TIMEOUT, soon, until

LIMIT = 4 * 1024**2


async def echo(exchange):
    if exchange.path == "/refuse":
        return await exchange.respond(401, {}, b"refused")
    try:
        body = await exchange.body(LIMIT)
    except TooLarge:
        return await exchange.respond(413, {}, b"too large")
    return await exchange.respond(200, {"x-query": exchange.query}, body)


def post(path="/", body=b"hi", headers=b""):
    start = b"POST %b HTTP/1.1\r\nhost: x\r\n" % path.encode()
    return start + b"content-length: %d\r\n%b\r\n%b" % (len(body), headers, body)


class Caller:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def ask(self, data=b""):
        """The status, the headers and the body of the next answer."""
        self.writer.write(data)
        head = await soon(self.reader.readuntil(b"\r\n\r\n"))
        first, *lines = head.decode().strip().lower().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        body = await soon(self.reader.readexactly(int(headers.get("content-length", 0))))
        return int(first.split()[1]), headers, body

    async def rest(self):
        with suppress(ConnectionError):
            return await soon(self.reader.read())
        return b""

    async def close(self):
        self.writer.transport.abort()
        await asyncio.sleep(0)


class Server:
    def __init__(self, stack, handle=echo, **limits):
        self.tasks, self._stack = Tasks(), stack
        self.listener = Listener(self.tasks, arcp.Limits(**limits), handle)
        self.origin = self.listener.origin
        self.address = ("127.0.0.1", int(self.origin.rpartition(":")[2]))
        stack.push_async_callback(self.tasks.stop)

    async def connect(self):
        caller = Caller(*await soon(asyncio.open_connection(*self.address)))
        self._stack.push_async_callback(caller.close)
        return caller


async def test_one_connection_carries_requests_of_every_framing(stack):
    caller = await Server(stack).connect()
    status, headers, body = await caller.ask(post("/?beta=true"))
    assert (status, headers["x-query"], body) == (200, "beta=true", b"hi")
    start = b"POST / HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n"
    assert (await caller.ask(start + b"1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"))[2] == b"abc"
    assert (await caller.ask(post(headers=b"expect: 100-continue\r\n")[:-2]))[0] == 100
    assert (await caller.ask(b"ok"))[2] == b"ok"
    assert (await caller.ask(post(body=b"one") + post(body=b"two")))[2] == b"one"
    assert (await caller.ask())[2] == b"two"
    large = os.urandom(LIMIT)
    assert (await caller.ask(post(body=large)))[2] == large


async def test_the_answer_to_head_has_no_body(stack):
    caller = await Server(stack).connect()
    caller.writer.write(b"HEAD /refuse HTTP/1.1\r\nhost: x\r\n\r\n")
    answer = await caller.rest()
    assert answer.startswith(b"HTTP/1.1 401") and answer.endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00", 400),
        (b"POST / HTTP/1.1\r\nauthorization : Bearer sk-secret\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nhost: x\r\ncontent-length: -1\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\nsk-secret\r\n", 400),
        (b"POST / HTTP/1.1\r\nhost: x\r\ntransfer-encoding: gzip\r\n\r\n", 501),
        (b"POST / HTTP/1.1\r\nx: " + b"x" * 70_000, 431),
        (post()[:-1], 408),
    ],
    ids=["tls", "header", "length", "chunk", "encoding", "long head", "stalled body"],
)
async def test_malformed_http_is_refused_in_the_apis_form(stack, monkeypatch, caplog, sent, status):
    monkeypatch.setattr(exchanges, "_BODY_PATIENCE", 0.02)
    caller = await Server(stack).connect()
    got, _, body = await caller.ask(sent)
    assert (got, json.loads(body)["error"]["code"]) == (status, "INVALID_REQUEST")
    assert b"sk-secret" not in body
    assert await caller.rest() == b""
    assert not caplog.records


async def by_httpx(url, body):
    async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
        return (await client.post(url, content=body)).status_code


async def in_chunks(url, body):
    async def pieces():
        for start in range(0, len(body), 1024**2):
            yield body[start : start + 1024**2]

    return await by_httpx(url, pieces())


async def by_urllib(url, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as caught:
        await asyncio.to_thread(opener.open, url, body, TIMEOUT)
    with caught.value as answer:
        return answer.code


async def by_curl(url, body):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    options = ["-qs", "--noproxy", "*", "--data-binary", "@-", "-w", "%{http_code}", url]
    pipe = asyncio.subprocess.PIPE
    curl = await asyncio.create_subprocess_exec("curl", *options, stdin=pipe, stdout=pipe)
    return int((await curl.communicate(body))[0][-3:])


@pytest.mark.parametrize("client", [by_httpx, in_chunks, by_urllib, by_curl])
async def test_a_refusal_reaches_a_client_that_is_still_sending(stack, client):
    origin, body = Server(stack).origin, b"x" * 3 * LIMIT
    assert await soon(client(f"{origin}/refuse", body)) == 401
    assert await soon(client(origin, body)) == 413


@pytest.mark.parametrize("ends", [True, False])
async def test_a_stream_is_whole_only_if_its_handler_ends_it(stack, ends):
    async def stream(exchange):
        await exchange.body(LIMIT)
        exchange.begin(200, {})
        await exchange.write(b"")
        await exchange.write(b"token")
        if ends:
            exchange.end()

    caller = await Server(stack, stream).connect()
    assert (await caller.ask(post(headers=b"connection: close\r\n")))[0] == 200
    assert await caller.rest() == b"5\r\ntoken\r\n" + b"0\r\n\r\n" * ends


async def test_a_client_that_does_not_read_holds_its_handler_back_until_it_leaves(stack):
    written, cancelled = [], asyncio.Event()

    async def flood(exchange):
        await exchange.body(LIMIT)
        exchange.begin(200, {})
        try:
            while len(written) < 64:
                written.append(await exchange.write(bytes(1024**2)))
        except asyncio.CancelledError:
            cancelled.set()
            raise

    caller = await Server(stack, flood).connect()
    await caller.ask(post(body=bytes(LIMIT)))
    await caller.close()
    await soon(cancelled.wait())
    assert len(written) < 32


async def test_a_handler_that_has_answered_may_finish_and_holds_no_request_up(stack):
    go_on, finished = asyncio.Event(), []

    async def lingering(exchange):
        await echo(exchange)
        await go_on.wait()
        finished.append(exchange.path)

    server = Server(stack, lingering)
    caller = await server.connect()
    assert [(await caller.ask(post(path)))[0] for path in ("/a", "/b")] == [200, 200]
    await caller.close()
    await until(lambda: not server.listener.channels())
    go_on.set()
    await until(lambda: finished == ["/a", "/b"])


async def test_a_handler_that_fails_is_logged_and_not_retried(stack, caplog):
    async def broken(exchange):
        raise KeyError("oops")

    status, headers, body = await (await Server(stack, broken).connect()).ask(post())
    assert (status, headers["x-should-retry"]) == (500, "false")
    assert b"oops" not in body and "oops" in caplog.text


async def test_a_stranger_has_little_time_and_a_known_caller_more(stack):
    server = Server(stack, handshake_timeout=0.05)
    known = await server.connect()
    await known.ask(post())
    silent, slow, refused = [await server.connect() for _ in range(3)]
    slow.writer.write(b"POST / HT")
    refused.writer.write(post("/refuse"))
    assert [await silent.rest(), await slow.rest()] == [b"", b""]
    await until(lambda: len(server.listener.channels()) == 1)
    assert (await known.ask(post()))[0] == 200


async def test_strangers_make_way_for_a_caller(stack, monkeypatch):
    monkeypatch.setattr("arcp.transport.lobby.GRACE", 0.02)
    server = Server(stack, handshakes=2, handshake_timeout=10 * TIMEOUT)
    strangers = [await server.connect() for _ in range(6)]
    assert (await (await server.connect()).ask(post()))[0] == 200
    assert [await one.rest() for one in strangers[:5]] == [b""] * 5


async def test_past_many_connections_an_answer_says_that_it_is_the_last(stack, monkeypatch):
    monkeypatch.setattr(listeners, "_MOST_KEPT", 1)
    server = Server(stack)
    assert "connection" not in (await (await server.connect()).ask(post()))[1]
    assert (await (await server.connect()).ask(post()))[1]["connection"] == "close"


async def test_a_caller_waits_out_a_lack_of_descriptors(stack, monkeypatch, caplog):
    def exhausted(_):
        raise OSError(errno.EMFILE, "")

    server = Server(stack)
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "accept", exhausted)
        caller = await server.connect()
        await until(lambda: "new connections have to wait" in caplog.text)
    assert (await caller.ask(post()))[0] == 200


async def test_nothing_of_the_listeners_carries_the_context_of_its_maker(stack):
    variable, seen, tasks = contextvars.ContextVar("variable", default=None), [], Tasks()
    stack.push_async_callback(tasks.stop)

    async def look(exchange):
        seen.append(variable.get())
        variable.set("a handler's")
        await echo(exchange)

    def spawn(work, spawn=tasks.spawn):
        seen.append(variable.get())
        return spawn(work)

    tasks.spawn = spawn
    variable.set("an agent's")
    origin = Listener(tasks, arcp.Limits(), look).origin
    async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
        for _ in range(2):
            await soon(client.post(origin))
    assert set(seen) == {None}


@pytest.mark.parametrize("kind", ["asyncio", "uvloop"])
def test_a_stop_leaves_nothing_open_even_in_a_forked_child(kind):
    async def main(stack):
        entered = asyncio.Event()

        async def stuck(exchange):
            if exchange.path == "/stuck":
                entered.set()
                await asyncio.Event().wait()
            await echo(exchange)

        server = Server(stack, stuck)
        callers = _, idle, busy = [await server.connect() for _ in range(3)]
        await idle.ask(post(body=bytes(LIMIT)))
        busy.writer.write(post("/stuck"))
        await soon(entered.wait())
        ours, theirs = socket.socketpair()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            ours.close()
            theirs.send(b"!")
            os._exit(len(theirs.recv(1)))
        stack.callback(os.waitpid, child, 0)
        stack.enter_context(ours).settimeout(TIMEOUT)
        theirs.close()
        ours.recv(1)
        await server.tasks.stop()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert [await one.rest() for one in callers] == [b""] * 3
        with pytest.raises(ConnectionRefusedError):
            await server.connect()

    async def with_a_stack():
        async with AsyncExitStack() as stack:
            await main(stack)

    factory = pytest.importorskip(kind).new_event_loop
    with asyncio.Runner(loop_factory=factory) as runner:
        runner.run(with_a_stack())
