"""What goes to a provider, what comes back, and how a failure is told."""

import asyncio
import gzip
import logging
import os
import socket
import ssl

import pytest
import trustme

from arcp.runtime.models import upstream as upstreams
from arcp.runtime.models.routes import Route
from arcp.runtime.models.upstream import Upstream, UpstreamError
from tests.support.forward_proxy import ForwardProxy
from tests.support.upstream import KEY
from tests.support.waiting import soon, until

BODY = b'{"model": "m", "messages": []}'
OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def call(stack):
    calls = Upstream()
    stack.push_async_callback(calls.close)

    async def call(base_url, headers=None, *, api="openai", query="", key=KEY):
        route = Route("**", api, base_url, key)
        path = "/chat/completions" if api == "openai" else "/v1/messages"
        async with calls.open(route, path, query, headers or {}, BODY) as reply:
            return reply, b"".join([piece async for piece in reply])

    return lambda *args, **options: soon(call(*args, **options))


@pytest.fixture
def provider(stack):
    """It sends these bytes for a connection's first request, and closes if `closing`."""

    async def start(answer, *, closing=True, tls=None):
        async def serve(reader, writer):
            stack.callback(writer.close)  # A writer that is dropped closes its connection.
            stack.callback(writer.transport.abort)
            await reader.readuntil(BODY)
            writer.write(answer)
            if closing:
                writer.close()

        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
        stack.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    return start


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "models.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_only_listed_headers_go_up_with_the_real_key(call, upstream, caplog, api):
    caplog.set_level(logging.INFO)
    kept = ["accept", "anthropic-beta", "anthropic-version", "openai-beta", "traceparent"]
    dropped = ["authorization", "x-api-key", "api-key", "cookie", "openai-organization", "host"]
    dropped += ["openai-project", "content-length", "content-encoding", "idempotency-key"]
    headers = dict.fromkeys(kept, "kept") | dict.fromkeys(dropped, "the job's")
    url = getattr(upstream, api)["base_url"]
    reply, _ = await call(url, headers, api=api)
    [request] = upstream.requests
    assert (reply.status, request.body) == (200, BODY)
    assert [request.headers[name] for name in kept] == ["kept"] * len(kept)
    assert "the job's" not in request.headers.values()
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert request.headers.get("x-api-key") == (KEY if api == "anthropic" else None)
    assert not caplog.records


async def test_the_query_goes_up_and_a_route_without_a_key_sends_none(call, upstream):
    await call(f"{upstream.origin}/v1", {"authorization": "x"}, query="beta=true&a=%20", key=None)
    assert upstream.requests[0].query == "beta=true&a=%20"
    assert "authorization" not in upstream.requests[0].headers


async def test_only_listed_headers_come_back_and_nothing_is_followed_or_kept(call, upstream):
    back = {"retry-after": "1", "retry-after-ms": "9", "x-should-retry": "true"}
    back |= {"x-ratelimit-remaining-tokens": "0", "anthropic-ratelimit-tokens-reset": "now"}
    held = {"set-cookie": "a=b", "x-arcp-refusal": "X", "openai-organization": "o", "location": "/"}
    upstream.fail(307, headers=back | held | {"X-Request-Id": KEY})
    reply, _ = await call(f"{upstream.origin}/v1")
    assert reply.status == 307
    assert reply.headers == back | {"content-type": "application/json", "x-request-id": "***"}
    await call(f"{upstream.origin}/v1")
    first, second = upstream.requests
    assert "cookie" not in second.headers and second.connection == first.connection


async def test_an_answer_that_is_compressed_unasked_is_decoded(call, provider):
    packed = gzip.compress(b"plain")
    head = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(packed)
    assert (await call(f"http://{await provider(head + packed)}"))[1] == b"plain"


async def test_a_connection_that_the_provider_has_closed_is_replaced(call, provider):
    url = f"http://{await provider(OK)}"
    assert [(await call(url))[1] for _ in range(3)] == [b"ok"] * 3


async def test_a_connection_that_has_been_idle_is_not_reused(call, upstream, monkeypatch):
    monkeypatch.setattr(upstreams, "_IDLE", -1)
    for _ in range(2):
        await call(f"{upstream.origin}/v1")
    assert len({request.connection for request in upstream.requests}) == 2


async def test_no_call_waits_for_another_and_a_cancel_reaches_the_provider(call, upstream):
    upstream.hold("stream", times=120)
    held = [asyncio.create_task(call(f"{upstream.origin}/v1")) for _ in range(120)]
    await upstream.holding(120)
    assert (await call(f"{upstream.origin}/v1"))[0].status == 200
    for task in held:
        task.cancel()
    await soon(asyncio.wait(held))
    await upstream.abandoned(120)


@pytest.mark.parametrize(
    ("answer", "closing", "cause"),
    [
        (b"", True, "without sending a response"),
        (OK[:-1], True, "without sending complete message body"),
        (b"", False, "it sent nothing for 0.05 s"),
        (f"HTTP/9 {KEY}\r\n\r\n".encode(), True, "illegal status line"),
        (OK.replace(b"OK", b"OK\r\ncontent-encoding: gzip"), True, "decompressing"),
    ],
    ids=["closed", "cut", "silent", "garbled", "not gzip"],
)
async def test_a_failure_after_sending(call, provider, monkeypatch, answer, closing, cause):
    if not closing:
        monkeypatch.setitem(upstreams._TIMEOUTS, "read", 0.05)
    host = await provider(answer, closing=closing)
    with pytest.raises(UpstreamError, match=f"{host} failed: .*{cause}") as caught:
        await call(f"http://{host}")
    assert caught.value.sent and KEY not in str(caught.value)


async def unsent(calling):
    with pytest.raises(UpstreamError) as caught:
        await calling
    assert not caught.value.sent
    return str(caught.value)


async def test_a_provider_that_is_not_there_is_named(call, monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{taken.getsockname()[1]}"
        assert await unsent(call(f"http://{host}")) == f"cannot reach {host}: Connection refused"
    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "models.test: the host's name was not found" in await unsent(call("http://models.test"))


@pytest.mark.parametrize("file", [None, "missing.pem"])
async def test_a_certificate_that_is_not_trusted_is_refused(call, provider, tls, monkeypatch, file):
    monkeypatch.setenv("SSL_CERT_FILE", file or "")
    assert "SSL_CERT_FILE" in await unsent(call(f"https://{await provider(OK, tls=tls)}"))


async def test_the_environments_proxy_serves_all_but_loopback(
    call, provider, tls, tmp_path, monkeypatch
):
    host = await provider(OK, tls=tls)
    remote = host.replace("127.0.0.1", "models.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with ForwardProxy(login=b"me:hunter2") as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter3@{proxy.address}")
        assert (await unsent(call(f"https://{remote}"))).endswith("answered 401 Unauthorized")
        monkeypatch.setenv("HTTPS_PROXY", f"ftp://me:hunter2@{proxy.address}")
        assert "proxy ftp://***@127.0.0.1" in await unsent(call(f"https://{remote}"))
        monkeypatch.setenv("HTTPS_PROXY", f"me:hunter2@{proxy.address}")
        assert [(await call(f"https://{one}"))[1] for one in (remote, host)] == [b"ok"] * 2
        await until(lambda: proxy.asked == [remote] * 2)
