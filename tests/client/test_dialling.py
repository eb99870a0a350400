"""Where a client dials, directly and through a proxy, and what it says when it cannot."""

import asyncio
import os
import socket
import ssl
import sys
import traceback
from urllib.parse import urlsplit

import pytest
import trustme

import arcp
import arcp.sync
from arcp.testing import sample_runtime
from arcp.transport import proxies
from arcp.transport.dial import parse_url
from tests.support.forward_proxy import ForwardProxy
from tests.support.waiting import soon

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def forward(stack):
    return lambda **options: stack.enter_async_context(ForwardProxy(**options))


@pytest.fixture
def closed():
    """An address at which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, whose authority is in SSL_CERT_FILE."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "runtime.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


async def failure(url, kind=arcp.Unavailable, **options):
    with pytest.raises(kind) as caught:
        await soon(arcp.connect(url, **options).__aenter__())
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize("secure", [False, True], ids=["ws", "wss"])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_session_goes_through_a_proxy_and_reconnects_there(
    stack, forward, tls, scheme, secure
):
    server = await stack.enter_async_context(
        sample_runtime(tokens={"t": "alice"}).serve("127.0.0.1", 0, tls if secure else None)
    )
    proxy = await forward(login=b"me:p@ss/", tls=tls if scheme == "https" else None)
    url = server.url.replace("127.0.0.1", "runtime.test")
    via = f"{scheme}://me:p%40ss%2F@{proxy.address}"
    async with arcp.connect(url, token="t", proxy=via) as session:
        assert await soon(session.invoke("echo", "x" * 300_000)) == "x" * 300_000
        proxy.cut()
        assert await soon(session.invoke("echo", 2)) == 2
    assert proxy.asked == [urlsplit(url).netloc] * 2


async def test_the_runtimes_certificate_is_checked_through_the_tunnel(stack, forward, tls):
    server = await stack.enter_async_context(sample_runtime().serve("127.0.0.1", 0, tls))
    async with arcp.connect(server.url) as session:
        assert await soon(session.invoke("echo", 1)) == 1
    via = (await forward()).address
    error = await failure(server.url.replace("127.0.0.1", "other.test"), proxy=via)
    assert "mismatch" in error.message and f"through the proxy at {via}" in error.message
    error = await failure(server.url, proxy=via, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    assert "SSL_CERT_FILE" in error.message


async def test_the_environments_proxy_is_used_only_on_request(serve, forward, monkeypatch):
    served, proxy = await serve(), await forward()
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")

    def call(**options):
        with arcp.sync.connect(served.url, **options) as session:
            return session.invoke("echo", len(proxy.asked))

    assert await soon(asyncio.to_thread(call)) == 0
    assert await soon(asyncio.to_thread(call, proxy=True)) == 1
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert await soon(asyncio.to_thread(call, proxy=True)) == 1
    assert await soon(asyncio.to_thread(call, proxy=proxy.address)) == 2


@pytest.mark.parametrize(
    ("url", "variables", "chosen"),
    [
        ("wss://a.test", {"HTTP_PROXY": "p"}, None),
        ("ws://a.test", {"HTTP_PROXY": "p", "ALL_PROXY": "q"}, "p"),
        ("ws://a.test", {"HTTP_PROXY": "p", "https_proxy": "q"}, "q"),
        ("wss://a.test", {"HTTPS_PROXY": "", "ALL_PROXY": "socks5://q"}, "q"),
        ("wss://b.a.test", {"ALL_PROXY": "p", "NO_PROXY": "x, .A.test"}, None),
        ("wss://b.a.test", {"ALL_PROXY": "p", "NO_PROXY": "*.a.test:443"}, None),
        ("wss://ba.test", {"ALL_PROXY": "p", "NO_PROXY": "a.test,ba.test:80,,."}, "p"),
        ("wss://a.test", {"ALL_PROXY": "p", "NO_PROXY": "*"}, None),
        ("wss://127.1.2.3", {"ALL_PROXY": "p", "NO_PROXY": "::1,127.0.0.0/8"}, None),
        ("wss://[::1]:1", {"ALL_PROXY": "p", "NO_PROXY": "::1"}, None),
        ("wss://[::1]:7", {"ALL_PROXY": "p", "NO_PROXY": "[::1]:7"}, None),
    ],
)
def test_the_variables_choose(monkeypatch, url, variables, chosen):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    proxy = proxies.choose(True, parse_url(url))
    assert (proxy and proxy.host) == chosen


async def test_a_direct_failure_names_the_option_where_a_proxy_is_set(closed, monkeypatch):
    assert "proxy" not in (await failure(closed)).message
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:{SECRET}@{closed}")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silence = await failure(f"127.0.0.1:{mute.getsockname()[1]}", request_timeout=0.05)
    for error in (silence, await failure(closed)):
        assert all(word in error.message for word in ("HTTPS_PROXY", "proxy=True", "--proxy"))
    assert f"cannot reach the proxy at {closed}" in (await failure(closed, proxy=True)).message


@pytest.mark.parametrize(
    ("login", "answer", "words", "retryable"),
    [
        ("", None, "407 when asked for [::1]:7; give a user and password", False),
        (f"me:{SECRET}@", None, "give a user and password", False),
        ("", b"HTTP/1.1 403 Forbidden\r\n\r\n", "only port 443", False),
        ("", b"HTTP/1.1 503 Service Unavailable\r\n\r\n", "answered 503", True),
        ("", b"x" * 70_000, "did not answer in HTTP", True),
        ("", b"", "within 0.2 s (through the proxy", True),
    ],
    ids=["no login", "wrong login", "forbidden", "outage", "noise", "silence"],
)
async def test_a_proxys_refusal_is_named(forward, login, answer, words, retryable):
    proxy = await forward(login=b"me:right", answer=answer)
    via, patience = f"http://{login}{proxy.address}", 0.2 if answer == b"" else 20
    error = await failure("ws://[::1]:7", proxy=via, request_timeout=patience)
    assert words in error.message and error.retryable == retryable


async def test_reconnecting_stops_once_the_proxy_refuses(serve, forward):
    proxy = await forward()
    session = await (await serve()).connect(proxy=proxy.address, reconnect=600)
    proxy.answer = b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"
    proxy.cut()
    with pytest.raises(arcp.Unavailable, match="answered 407"):
        await soon(session.invoke("echo", 1))


async def test_socks_names_the_package_that_it_needs(closed, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_socks", None)
    error = await failure(closed, arcp.InvalidRequest, proxy=f"socks5://{closed}")
    assert "pip install python-socks" in error.message


@pytest.mark.parametrize(
    "via",
    ["ftp://me:{}@p.test", "http://me:{}/x@p.test", "me:1/{}@p.test", "p.test:0", "http://", 1],
)
def test_a_bad_proxy_is_refused_without_its_password(via):
    with pytest.raises(arcp.InvalidRequest, match="proxy is") as caught:
        arcp.connect("ws://a.test", proxy=via if via == 1 else via.format(SECRET))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("ws://a.test:0", "port 0"),
        ("ftp://me:{0}@a.test/?token={0}", "scheme"),
        ("ws://me:{0}/x@a.test", "percent-encoded"),
        ("ws://{0}@a.test", "without password"),
        ("ws://a.test/arcp#{0}", "fragment"),
    ],
)
def test_a_bad_url_is_refused_without_its_secrets(url, words):
    with pytest.raises(arcp.InvalidRequest, match=words) as caught:
        arcp.connect(url.format(SECRET))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_a_bad_header_is_refused_without_its_value(closed):
    error = await failure(closed, arcp.InvalidRequest, headers={"X-Key": f"{SECRET}\n"})
    assert "one line" in error.message


async def test_an_international_host_is_not_taken_for_its_twin(forward):
    proxy = await forward(login=b"me:right")
    await failure("wss://Straße.test", proxy=proxy.address)
    assert proxy.asked == ["xn--strae-oqa.test:443"]


async def test_a_redirect_is_named_and_not_followed(forward, serve):
    target = await serve()
    mover = await forward(answer=f"HTTP/1.1 308 Moved\r\nLocation: {target.url}\r\n\r\n".encode())
    error = await failure(f"ws://me:{SECRET}@{mover.address}/arcp?key={SECRET}")
    assert "redirect is not followed" in error.message
