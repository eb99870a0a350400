import asyncio
import errno
import logging
import os
import shutil
import socket
import ssl
import struct
import threading
import urllib.request

import httpx
import psutil
import pytest
import trustme

import arcp
from arcp import events
from arcp.runtime.agents.proxy import dialing, links, requests, server
from arcp.runtime.core.shares import Shares
from arcp.runtime.rules.limits import Limits
from arcp.testing import ManualClock
from tests.sandbox.proxied import OK, head, opened_world, stub_resolver
from tests.support.waiting import TIMEOUT, soon, until

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    return stub_resolver(monkeypatch)


@pytest.fixture(autouse=True)
def _no_traceback(caplog):
    yield
    logged = caplog.get_records("call") + caplog.records
    assert not [record for record in logged if record.levelno >= logging.ERROR]


@pytest.fixture
async def world():
    async with opened_world() as opened:
        yield opened


@pytest.fixture
async def origin(world):
    return await world.origin()


@pytest.fixture
async def echo(world):
    return await world.origin(echoes=True)


@pytest.fixture
async def proxied(world, origin, echo):
    return await world.proxy(f"{origin.url}/**", tunnel_to(origin), f"{echo.url}/open/**")


def tunnel_to(origin):
    return f"https://{origin.authority}/**"


def reset(wire):
    linger = struct.pack("ii", 1, 0)
    wire.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    wire.close()


async def turns(count=200):
    for _ in range(count):
        await asyncio.sleep(0)


# Plain HTTP


async def test_a_request_is_logged_without_its_secrets(proxied, echo):
    answer = await proxied.answer(f"http://me:private@{echo.authority}/open/x?key=private")
    assert answer.endswith("\r\n\r\n/open/x?key=private")
    call, result = await proxied.events()
    assert (call.tool, call.args) == ("net.fetch", {"target": f"{echo.url}/open/x"})
    assert result.result == {"method": "GET", "status": 200}


async def test_every_request_of_a_connection_is_checked(proxied, echo):
    near = await proxied.wire(
        "".join(head(echo.url + path) for path in ("/open/a", "/open/b", "/closed?key=private"))
    )
    first, second, third = (await near.rest()).decode().split("HTTP/1.1 ")[1:]
    assert first.endswith("/open/a") and second.endswith("/open/b")
    message = proxied.proxy.last_refusal.message
    assert message.startswith(f"the lease does not allow net.fetch of {echo.url}/closed;")
    assert third.startswith(f"403 {message}\r\n") and third.endswith(f"\r\n\r\n{message}\n")
    assert "private" not in third
    assert len(echo.requests) == 2
    await proxied.answer(f"{echo.url}/open")
    assert proxied.proxy.last_refusal is None


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ("/closed/%2e%2e/open/x?q=/../1", "/open/x?q=/../1"),
        ("/open/a%2Fb//c", "/open/a%2Fb//c"),
        ("//open/x", "/open/x"),
        ("/open/x#/../../closed?q", "/open/x"),
    ],
)
async def test_the_path_that_is_sent_is_the_one_that_was_checked(proxied, echo, asked, sent):
    assert (await proxied.answer(echo.url + asked)).endswith(f"\r\n\r\n{sent}")


async def test_only_end_to_end_headers_pass(proxied, origin):
    hops = "Connection: x-hop, upgrade, content-length\r\nX-Hop: 1\r\nUpgrade: websocket\r\n"
    hops += "Proxy-Authorization: x\r\nKeep-Alive: 5\r\nTE: trailers\r\n"
    kept = "X-Kept: 1\r\nContent-Length: 2\r\n"
    near = await proxied.wire(head(f"{origin.url}?q", "PUT", hops + kept) + "hi")
    far = await origin.next()
    sent = f"PUT /?q HTTP/1.1\r\nHost: {origin.authority}\r\n{kept}Connection: close\r\n\r\nhi"
    assert await far.through(b"hi") == sent.encode()
    far.send(f"HTTP/1.1 200 Fine\r\n{hops}{kept}\r\nok")
    assert await near.through(b"ok") == f"HTTP/1.1 200 Fine\r\n{kept}\r\nok".encode()


async def test_a_body_with_two_framings_is_sent_with_one(proxied, origin):
    framings = "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n"
    await proxied.wire(head(origin.url, "POST", framings) + "2\r\nhi\r\n0\r\n\r\n")
    sent = await (await origin.next()).through(b"hi\r\n0\r\n\r\n")
    assert b"chunked" in sent and b"Content-Length" not in sent


@pytest.mark.parametrize(
    "answer",
    [b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\n\r\n", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK", b""],
)
async def test_a_server_that_gives_no_http_answer_is_a_bad_gateway(proxied, origin, answer):
    near = await proxied.ask(origin.url, headers="Connection: upgrade\r\nUpgrade: x\r\n")
    far = await origin.next()
    await far.through()
    far.send(answer)
    far.writer.close()
    assert (await near.rest()).startswith(b"HTTP/1.1 502 ")
    assert proxied.proxy.last_refusal is None


async def test_bodies_stream_both_ways_after_a_continue(proxied, origin):
    near = await proxied.ask(
        origin.url, "POST", "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n"
    )
    far = await origin.next()
    assert b"Expect: 100-continue" in await far.through()
    far.send("HTTP/1.1 100 Continue\r\n\r\n")
    assert await near.through() == b"HTTP/1.1 100 Continue\r\n\r\n"
    near.send("2\r\nup\r\n")
    await far.through(b"up\r\n")
    far.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ndown\r\n")
    await near.through(b"down\r\n")
    near.send("0\r\n\r\n")
    assert await far.through() == b"0\r\n\r\n"
    far.send("0\r\nX-Trailer: 1\r\n\r\n")
    assert await near.rest() == b"0\r\n\r\n"


async def test_a_client_of_http_1_0_gets_no_chunks_and_no_interim_answer(proxied, origin):
    near = await proxied.wire(f"GET {origin.url}/ HTTP/1.0\r\n\r\n")
    (await origin.next()).send(
        "HTTP/1.1 103 Hints\r\n\r\n"
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
    )
    assert await near.rest() == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok"


async def test_a_connection_outlasts_a_server_of_http_1_0_and_a_head(proxied, origin, echo):
    near = await proxied.ask(origin.url)
    far = await origin.next()
    await far.through()
    far.send("HTTP/1.0 200 OK\r\n\r\nok")
    far.writer.close()
    await near.through(b"2\r\nok\r\n0\r\n\r\n")
    near.send(head(origin.url, "HEAD"))
    (await origin.next()).send(answer := b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    assert await near.through() == answer
    near.send(head(f"{echo.url}/closed", "HEAD"))
    assert (await near.through()).startswith(b"HTTP/1.1 403 ")
    assert await near.rest() == b""


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_large_body_passes_whole(proxied, echo, chunked):
    body = os.urandom(8 << 20)

    async def pieces():
        yield body[:5]
        yield body[5:]

    async with proxied.httpx() as http:
        answer = await http.post(f"{echo.url}/open", content=pieces() if chunked else body)
    assert answer.content == body


@pytest.mark.parametrize("status", [403, 413])
async def test_an_early_answer_reaches_a_client_that_sends_all_first(
    proxied, origin, echo, status, monkeypatch
):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)

    def post():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxied.url}))
        with pytest.raises(urllib.error.HTTPError) as refused:
            opener.open((echo if status == 403 else origin).url, bytes(16 << 20), TIMEOUT)
        with refused.value as answer:
            return answer.status, answer.headers["Connection"]

    posting = asyncio.create_task(asyncio.to_thread(post))
    if status == 413:
        far = await origin.next()
        await far.through()
        far.send("HTTP/1.1 413 Too large\r\nContent-Length: 0\r\n\r\n")
        far.close()
    assert await soon(posting) == (status, "close")


async def test_an_answer_that_is_cut_short_does_not_look_whole(proxied, origin):
    near = await proxied.wire(f"GET {origin.url}/ HTTP/1.0\r\n\r\n")
    far = await origin.next()
    far.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nsome\r\n")
    await near.through(b"some")
    far.close()
    with pytest.raises(ConnectionResetError):
        await near.rest()


@pytest.mark.parametrize("cause", [arcp.BudgetExhausted, arcp.LeaseExpired])
@pytest.mark.parametrize("way", ["up", "down"])
async def test_a_body_is_cut_when_the_budget_or_the_lease_ends(
    world, origin, monkeypatch, way, cause
):
    clock, length = ManualClock(), "Content-Length: 9\r\n"
    proxied = await world.proxy(f"{origin.url}/**", clock=clock, budget="USD:1", expires_in=60)
    sender = await proxied.ask(origin.url, "POST", length if way == "up" else "")
    receiver = await origin.next()
    await receiver.through()
    if way == "down":
        sender, receiver = receiver, sender
        sender.send(f"HTTP/1.1 200 OK\r\n{length}\r\n")
    sender.send("first")
    await receiver.through(b"first")
    if cause is arcp.BudgetExhausted:
        await proxied.ctx.spend(1)
    else:
        later = clock.now() + 61
        monkeypatch.setattr(clock, "now", lambda: later)
    sender.send("more")
    assert await receiver.is_cut()
    assert isinstance(proxied.proxy.last_refusal, cause)


async def test_a_client_that_has_stopped_sending_still_gets_its_answer(proxied, origin):
    near = await proxied.ask(origin.url)
    near.writer.write_eof()
    far = await origin.next()
    assert (await far.rest()).startswith(b"GET / ")
    far.send(OK)
    assert await near.rest() == OK


async def test_a_client_that_leaves_a_silent_server_is_given_up(proxied, origin, monkeypatch):
    monkeypatch.setattr(links, "HALF_CLOSED", 0.01)
    near = await proxied.ask(origin.url)
    await origin.next()
    near.writer.write_eof()
    assert await near.is_cut()
    (result,) = await proxied.events(events.ToolResult)
    assert "the program stopped waiting" in result.error["message"]


@pytest.mark.parametrize(
    ("sent", "why"),
    [
        (head("https://ORIGIN/?private"), "HTTPS needs CONNECT"),
        (head("/x?private"), "is not a URL"),
        (head("http://*.a.test/"), "a host is an address, or a name"),
        (head("*.a.test:443", "CONNECT"), "a host is an address, or a name"),
        (head("me:private@ORIGIN", "CONNECT"), "CONNECT takes a host and a port"),
        (head("a.test", "CONNECT"), "CONNECT takes a host and a port"),
        (head("a.test:99999", "CONNECT"), "is not a URL"),
        (head("http://a.test/", headers="private\r\n"), "not well-formed"),
        (head("http://a.test/", headers=f"X: {'private' * 6000}\r\n"), "over the fixed limit"),
        (head("http://a.test/", headers="Transfer-Encoding: gzip\r\n"), "is chunked"),
        ("\x16\x03\x01private", "not well-formed"),
    ],
    ids=range(11),
)
async def test_a_malformed_request_goes_nowhere(world, origin, resolver, sent, why):
    proxied = await world.proxy("**", tunnel_to(origin))
    answer = await (await proxied.wire(sent.replace("ORIGIN", origin.authority))).rest()
    assert answer.startswith(b"HTTP/1.1 400 ") and why in answer.decode()
    assert isinstance(proxied.proxy.last_refusal, arcp.InvalidRequest)
    assert "private" not in f"{answer} {await proxied.events()}"
    assert not origin.wires and not resolver.asked


async def test_a_malformed_body_is_not_quoted(proxied, origin):
    chunked = head(origin.url, "POST", "Transfer-Encoding: chunked\r\n")
    answer = await (await proxied.wire(f"{chunked}private\r\n")).rest()
    assert answer.startswith(b"HTTP/1.1 400 ")
    assert "private" not in f"{answer} {await proxied.events()}"


async def test_a_reason_phrase_is_short_and_printable(world):
    proxied = await world.proxy("**/é\r\nX: 1")
    for path in ("", "x" * 3000):
        status, following, *_ = (await proxied.answer(f"http://a.test/{path}")).split("\r\n")
        assert status.isascii() and len(status) < 500 and following.startswith("Content-Type")


# Tunnels


@needs_curl
async def test_real_clients_speak_tls_through_a_tunnel(world, resolver, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("a.test").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "ca.pem"))
    origin = await world.origin(echoes=True, tls=tls)
    resolver.names["a.test"] = ["127.0.0.1"]
    url = f"https://a.test:{origin.port}"
    proxied = await world.proxy(f"{url}/**", tunnel_to(origin))
    assert await proxied.curl("--cacert", trusted, f"{url}/x") == "/x"
    async with proxied.httpx(verify=ssl.create_default_context(cafile=trusted)) as http:
        assert (await http.get(f"{url}/y")).text == "/y"
        with pytest.raises(httpx.ProxyError, match="403 the lease does not allow"):
            await http.get("https://b.test/")
    call, result, *_ = await proxied.events()
    assert call.args == {"target": f"{url}/"}
    assert result.result == {"method": "CONNECT", "status": 200}
    assert resolver.asked == ["a.test", "a.test"]


@pytest.mark.parametrize("paths", ["", "/*", "/v1/**", "/**/x"])
async def test_a_tunnel_needs_every_path(world, resolver, paths):
    proxied = await world.proxy(f"https://*.a.test{paths}")
    status = (await proxied.answer("B.a.test.:443", "CONNECT")).partition("\r\n")[0]
    assert status.startswith("HTTP/1.1 403 ") and "no path" in status
    assert status.endswith("needs the pattern https://b.a.test/**")
    assert "does not allow" in await proxied.answer("b.a.test:444", "CONNECT")
    assert not resolver.asked


@pytest.mark.parametrize("first", [0, 1])
async def test_a_tunnel_closes_by_halves(proxied, origin, first):
    ends = await proxied.tunnel(origin)
    for one, other in (ends, ends[::-1])[:: -1 if first else 1]:
        one.send("last words")
        one.writer.write_eof()
        assert await other.rest() == b"last words"


async def test_bytes_that_come_with_the_connect_are_passed_on(proxied, origin):
    await proxied.wire(head(origin.authority, "CONNECT") + "early")
    assert await (await origin.next()).take(5) == b"early"


@pytest.mark.parametrize("sender", [0, 1])
async def test_a_spent_budget_cuts_tunnels_and_refuses_requests(world, origin, sender):
    proxied = await world.proxy(tunnel_to(origin), f"{origin.url}/**", budget="USD:1")
    ends = await proxied.tunnel(origin)
    await proxied.ctx.spend(1)
    ends[sender].send("more")
    assert await ends[0].is_cut() and await ends[1].is_cut()
    assert isinstance(proxied.proxy.last_refusal, arcp.BudgetExhausted)
    assert (await proxied.answer(origin.url)).startswith("HTTP/1.1 403 the USD budget is spent")
    (log,) = await proxied.events(events.Log)
    assert log.message == f"the connection to {origin.authority} was cut: the USD budget is spent"


async def test_an_expired_lease_cuts_a_tunnel_before_its_timer_does(world, origin, monkeypatch):
    clock = ManualClock()
    proxied = await world.proxy(tunnel_to(origin), clock=clock, expires_in=60)
    near, far = await proxied.tunnel(origin)
    later = clock.now() + 61
    monkeypatch.setattr(clock, "now", lambda: later)
    near.send("more")
    assert await far.is_cut()
    with pytest.raises(arcp.LeaseExpired):
        await soon(proxied.job)
    logs = [event async for event in proxied.job.events() if isinstance(event, events.Log)]
    assert "was cut: the lease expired" in logs[0].message


# Addresses


@pytest.mark.parametrize("method", ["GET", "CONNECT"])
@pytest.mark.parametrize("host", ["a.test", "localhost", "127.0.0.1"])
async def test_a_wildcard_does_not_reach_the_hosts_loopback(world, origin, resolver, host, method):
    resolver.names[host] = ["127.0.0.1"]
    proxied = await world.proxy("**")
    target = f"{'http://' if method == 'GET' else ''}{host}:{origin.port}"
    assert (await proxied.answer(target, method)).startswith("HTTP/1.1 403 ")
    (result,) = await proxied.events(events.ToolResult)
    assert result.error["code"] == "PERMISSION_DENIED"
    assert result.error["message"].endswith(f"://{origin.authority}/**")
    assert not origin.wires


async def test_each_allowed_address_is_tried_and_no_other(world, echo, resolver):
    with socket.socket() as closed, socket.create_server(("127.0.0.3", echo.port)) as unleased:
        closed.bind(("127.0.0.2", echo.port))
        resolver.names["a.test"] = ["127.0.0.3", "127.0.0.2", "127.0.0.1"]
        url = f"http://a.test:{echo.port}"
        proxied = await world.proxy(f"{url}/**", "http://127.0.0.2:*/**", f"{echo.url}/**")
        assert (await proxied.answer(f"{url}/x")).endswith("\r\n\r\n/x")
        unleased.setblocking(False)
        with pytest.raises(BlockingIOError):
            unleased.accept()
    assert (b"host", url[7:].encode()) in echo.requests[0].headers
    assert resolver.asked == ["a.test"]


async def test_a_failed_dial_says_why(world, origin, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxied = await world.proxy(f"{url}/**", "http://a.test/**")
        assert "502 cannot connect to" in await proxied.answer(url)
        assert "502 cannot resolve a.test: Name or" in await proxied.answer("http://a.test/")
        answered = threading.Event()
        monkeypatch.setattr(dialing, "CONNECTING", 0.01)
        monkeypatch.setattr(dialing, "RESOLVING", 0.01)
        monkeypatch.setattr(links.Link, "connect", lambda *_: asyncio.Event().wait())
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answered.wait(TIMEOUT))
        assert "504 cannot connect to" in await proxied.answer(url)
        assert "504 cannot resolve" in await proxied.answer("http://a.test/")
        answered.set()
    assert all(result.error for result in await proxied.events(events.ToolResult))


# The model gateway


@pytest.mark.parametrize("way", ["direct", "absolute", "tunnel"])
async def test_the_gateway_needs_no_lease_or_budget_and_is_not_logged(world, origin, way):
    proxied = await world.proxy(gateway=origin, budget="USD:1")
    await proxied.ctx.spend(1)
    if way == "direct":
        near = await proxied.wire(head("/v1"), to_gateway=True)
    elif way == "absolute":
        near = await proxied.ask(f"{origin.url}/v1")
    else:
        near = await proxied.wire(head(origin.authority, "CONNECT") + head("/v1"))
    far = await origin.next()
    assert (await far.through()).startswith(b"GET /v1 ")
    far.send("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nfirst")
    await near.through(b"first")
    near.close()
    assert await far.is_cut()
    assert not await proxied.events(events.ToolCall | events.Log)


async def test_the_gateway_opens_no_other_port(world, origin, echo):
    proxied = await world.proxy(gateway=origin)
    assert (await proxied.answer(echo.url)).startswith("HTTP/1.1 403 ")


# Limits


async def test_a_head_has_a_time_limit_and_so_has_an_idle_connection(proxied, echo, monkeypatch):
    monkeypatch.setattr(requests, "NEXT_HEAD", 0.01)
    assert (await (await proxied.ask(f"{echo.url}/open")).rest()).endswith(b"/open")
    monkeypatch.setattr(requests, "FIRST_HEAD", 0.01)
    assert await (await proxied.wire("GET http://")).is_cut()


@pytest.mark.parametrize("scarce", ["its own", "the node's"])
async def test_connections_beyond_the_limit_wait(proxied, origin, scarce):
    most = server.MOST_CONNECTIONS if scarce == "its own" else 3
    proxied.ctx._job.commons.proxied = Shares(1000 if scarce == "its own" else most)
    proxied = proxied.another()
    tunnels = [await proxied.tunnel(origin) for _ in range(most)]
    late = await proxied.wire("malformed\r\n\r\n")
    await turns()
    assert proxied.proxy.last_refusal is None
    for end in tunnels[0]:
        end.close()
    assert (await late.rest()).startswith(b"HTTP/1.1 400 ")


async def test_a_crowded_proxy_keeps_no_idle_connection(proxied, echo):
    proxied.ctx._job.commons.proxied = Shares(1000)
    proxied = proxied.another()
    for _ in range(server.MOST_CONNECTIONS // 2):
        await proxied.wire()
    assert b"Connection: close" in await (await proxied.ask(f"{echo.url}/open")).through()


async def test_it_outlasts_a_lack_of_files_without_spinning(proxied, echo, monkeypatch):
    accept, attempts = socket.socket.accept, []

    def without_files(listener):
        if listener is not proxied.listeners[0]:
            return accept(listener)
        attempts.append(listener)
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "accept", without_files)
        near = await proxied.ask(f"{echo.url}/open")
        await until(lambda: attempts)
        before = len(attempts)
        await turns()
        assert len(attempts) - before < 20
    await near.through(b"/open")


@pytest.mark.parametrize("way", ["plain", "tunnel"])
async def test_a_client_that_does_not_read_holds_its_server_back(proxied, origin, way):
    if way == "tunnel":
        near, far = await proxied.tunnel(origin)
    else:
        near, far = await proxied.ask(origin.url), await origin.next()
    far.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (size := 48 << 20))
    far.send(bytes(size))
    await near.through()
    await turns(4000)
    assert far.writer.transport.get_write_buffer_size()
    assert len(await near.take(size)) == size


async def test_the_loop_turns_between_the_chunks_of_one_read(proxied, origin):
    near, far = await proxied.ask(origin.url), await origin.next()
    far.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 1000)
    far.send(b"0\r\n\r\n")
    reading, count = asyncio.create_task(near.through(b"0\r\n\r\n")), 0
    while not reading.done():
        await asyncio.sleep(0)
        count += 1
    assert reading.result().count(b"x") == 1000 <= count


async def test_a_job_whose_proxy_logs_too_much_fails(world):
    proxied = await world.proxy(limits=Limits(stored_bytes=8192))
    assert (await proxied.answer("http://a.test/")).startswith("HTTP/1.1 403 ")
    await proxied.ask(f"http://a.test/{'x' * 4000}")
    with pytest.raises(arcp.InternalError, match="stored_bytes limit of 8192"):
        await soon(proxied.job)


async def close_amid_everything():
    async with opened_world() as world:
        origin = await world.origin()
        first = await world.proxy(tunnel_to(origin), f"{origin.url}/**", gateway=origin)
        first.proxy.close()
        await turns()
        files, tasks = psutil.Process().num_fds(), asyncio.all_tasks()
        proxied = first.another()
        for broken in (0, 1):
            ends = await proxied.tunnel(origin)
            ends[broken].send("there")
            assert await ends[1 - broken].take(5) == b"there"
            ends[1 - broken].send(bytes(16 << 20))
            await turns()
            reset(ends[broken])
            await until(ends[1 - broken].writer.is_closing)
        wires = [await proxied.wire("GET"), *await proxied.tunnel(origin)]
        wires += [await proxied.wire(to_gateway=True), await origin.next()]
        wires += [await proxied.ask(origin.url), far := await origin.next()]
        await far.through()
        before = psutil.Process().num_fds()
        proxied.proxy.close()
        assert before - psutil.Process().num_fds() == len(wires) + len(proxied.listeners)
        proxied.proxy.close()
        for wire in wires:
            assert await wire.is_cut()
            wire.close()
        await until(lambda: psutil.Process().num_fds() <= files and asyncio.all_tasks() <= tasks)
        places = proxied.ctx._job.commons.proxied
        assert not places._held


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_closing_leaves_no_file_task_or_place(loop):
    pytest.importorskip(loop).run(close_amid_everything())
