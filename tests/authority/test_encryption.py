"""Which links get a job's keys, and where a client sends its token, under `secrets_need_tls`."""

import asyncio
import json
import ssl
from urllib.parse import urlsplit

import pytest
import trustme
import uvicorn
from websockets.asyncio.client import unix_connect

import arcp
import arcp.sync
from arcp.runtime.doors import encryption
from arcp.testing import sample_runtime
from arcp.transport import cleartext
from arcp.transport.http import HttpRequest, by_name
from arcp.wire.features import ALL, CREDENTIALS
from tests.authority.upstreams import Keys
from tests.hosting.web import WEBSOCKETS, under_uvicorn
from tests.operations.plain_http import get
from tests.support.forward_proxy import ForwardProxy
from tests.support.raw import Raw
from tests.support.waiting import soon, until

TOKENS = {"secret": "alice"}
CLEAR = {"X-Forwarded-Proto": "http"}


@pytest.fixture
def keys():
    return Keys()


@pytest.fixture
def guarded(keys):
    return {"credentials": keys, "tokens": TOKENS, "secrets_need_tls": True}


@pytest.fixture
def link(stack):
    async def open(url, headers=(), **options):
        raw = await Raw.open(url, additional_headers=headers, **options)
        stack.push_async_callback(raw.close)
        return raw

    return open


async def gets_key(raw):
    welcome = await raw.hello("secret")
    given = "credentials" in (await raw.submit("echo"))["payload"]
    assert (CREDENTIALS in welcome["payload"]["capabilities"]["features"]) == given
    return given


def tls_pair():
    authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


# The runtime


async def test_a_proxy_must_say_that_every_hop_is_encrypted(serve, link, guarded, caplog):
    served = await serve(**guarded)
    for headers, expected in [
        ({}, True),
        ({"X-Forwarded-Proto": "HTTPS", "X-Forwarded-For": "192.0.2.1"}, True),
        ({"Forwarded": 'for=192.0.2.1;Proto="https", for=192.0.2.2;proto=wss'}, True),
        (CLEAR, False),
        ({"X-Forwarded-For": "192.0.2.1"}, False),
        ({"X-Forwarded-Proto": "https, http"}, False),
        ([("X-Forwarded-Proto", "http"), ("X-Forwarded-Proto", "https")], False),
        ({"X-Forwarded-Proto": "https", "Forwarded": "proto=http"}, False),
        ({"Forwarded": "host=wss.test;proto=http"}, False),
        ({"Forwarded": "host=https.test"}, False),
    ]:
        assert await gets_key(await link(served.url, headers)) == expected, headers
    assert caplog.text.count("secrets_need_tls") == 1


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("said", [[], [("X-Forwarded-Proto", "https")]])
def test_from_another_machine_only_our_own_tls_counts(secure, said):
    request = HttpRequest("GET", "/arcp", by_name(said), True, secure, nearby=False)
    assert encryption.is_private(request, direct=True) == secure


async def test_our_own_tls_counts_unless_a_proxy_before_it_had_none(stack, link, guarded):
    ours, theirs = tls_pair()
    server = await stack.enter_async_context(sample_runtime(**guarded).serve(port=0, ssl=ours))
    assert await gets_key(await link(server.url, {"X-Forwarded-For": "192.0.2.1"}, ssl=theirs))
    assert not await gets_key(await link(server.url, CLEAR, ssl=theirs))


async def test_by_default_a_clear_link_gets_its_key_and_the_log_a_warning(
    serve, link, keys, caplog
):
    served = await serve(credentials=keys, tokens=TOKENS)
    assert await gets_key(await link(served.url, CLEAR))
    assert caplog.text.count("in the clear") == 1


async def test_no_value_reaches_a_clear_link_by_any_route(stage, link, keys, guarded):
    stage = await stage(token="secret", **guarded)
    url, request = stage.served.url, {"idempotency_key": "once"}
    request["lease_request"] = {"agent.delegate": ["*"]}
    first, repeating, reattached = clear = [await link(url, CLEAR) for _ in range(3)]
    safe = await link(url)
    for raw in (*clear, safe):
        await raw.hello("secret", features=ALL)
    job_id = (await first.submit("held", **request))["job_id"]
    held = await stage.next()
    await repeating.submit("held", **request)
    await reattached.send("job.subscribe", {"job_id": job_id, "submitter": True, "history": True})
    await reattached.expect("job.subscribed")
    (given,) = (await safe.submit("held", **request))["payload"]["credentials"]
    assert given["value"] == held.ctx.credentials[0].value

    await safe.close()
    await held.ctx.rotate_credential(given["id"])
    await soon(await held.ctx.delegate("echo"))
    clear.append(resumed := await link(url, CLEAR))
    await resumed.send("session.resume", {"resume_token": safe.token, "last_event_seq": 0})
    await resumed.welcome()
    await held.ctx.log("done")
    for raw in clear:
        while (await raw.expect("job.event"))["payload"]["kind"] != "log":
            pass
        assert "credential_rotated" in (seen := json.dumps(raw.frames))
        assert not any(value in seen for value in keys.values)

    again = await link(url)
    await again.send("session.resume", {"resume_token": resumed.token, "last_event_seq": 0})
    assert (await again.expect("job.event"))["payload"]["body"]["value"] == keys.values[1]


async def test_a_session_in_the_process_gets_its_key(guarded):
    async with sample_runtime(**guarded).connect() as session:
        assert (await session.submit("sleep", {"seconds": 600})).credentials


async def test_under_asgi_the_server_or_the_proxy_says_it(link, guarded):
    proxied = {"X-Forwarded-For": "192.0.2.1"}
    for trusts in (True, False):
        async with under_uvicorn(sample_runtime(**guarded).asgi(), proxy_headers=trusts) as place:
            for headers, expected in [
                ({}, True),
                (proxied | {"X-Forwarded-Proto": "https"}, True),
                (proxied | CLEAR, False),
                (proxied, False),
            ]:
                raw = await link(f"ws://{place}/arcp", headers)
                assert await gets_key(raw) == expected, (trusts, headers)
                await raw.close()


async def test_a_unix_socket_is_private_unless_a_silent_proxy_uses_it(tmp_path, guarded):
    path = str(tmp_path / "s")
    server = uvicorn.Server(
        uvicorn.Config(sample_runtime(**guarded).asgi(), uds=path, log_config=None, ws=WEBSOCKETS)
    )
    serving = asyncio.create_task(server.serve())
    try:
        await until(lambda: server.started)
        for host, headers, expected in [
            ("localhost", {}, True),
            ("app.test", {"X-Forwarded-Proto": "https"}, True),
            ("app.test", {}, False),
        ]:
            async with unix_connect(path, f"ws://{host}/arcp", additional_headers=headers) as one:
                assert await gets_key(Raw(one)) == expected, (host, headers)
    finally:
        server.should_exit = True
        await soon(serving)


async def test_the_console_is_served_only_where_its_token_is_safe(serve, guarded):
    served = await serve(**guarded)
    assert (await get(served, "/")).status == 200
    assert (await get(served, "/", {"X-Forwarded-Proto": "https", "Host": "a.test"})).status == 200
    for headers in (CLEAR, {"Host": "a.test"}):
        refusal = await get(served, "/", headers)
        assert refusal.status == 403 and b"https://" in refusal.body
        assert (await get(served, "/healthz", headers)).status == 200


# The client


@pytest.fixture
def warnings(caplog):
    cleartext._warn_once.cache_clear()
    return lambda: [one.getMessage() for one in caplog.records if one.name == "arcp.client"]


@pytest.mark.parametrize(
    ("url", "options", "place"),
    [
        ("ws://a.test", {}, "a.test:80"),
        ("http://192.0.2.1:7", {"token": lambda: "secret"}, "192.0.2.1:7"),
        ("ws://localhost.test", {}, "localhost.test:80"),
        ("ws://a.test", {"token": "", "headers": {"Authorization": "Bearer secret"}}, "a.test:80"),
        ("ws://me:secret@a.test", {"token": ""}, "a.test:80"),
        ("ws://a.test", {"proxy": "https://p.test"}, "a.test:80"),
        ("ws://a.test", {"proxy": "socks5://127.0.0.1"}, "a.test:80"),
        ("ws://127.0.0.1", {"proxy": "http://p.test"}, "the proxy at p.test:80"),
        ("ws://127.0.0.1", {"proxy": "https://p.test"}, None),
        ("ws://LocalHost", {"proxy": "http://127.0.0.1"}, None),
        ("ws://[::1]", {}, None),
        ("wss://a.test", {"proxy": "http://p.test"}, None),
        ("ws://a.test", {"token": ""}, None),
    ],
)
def test_where_a_token_would_go_unencrypted(warnings, monkeypatch, url, options, place):
    """Nothing is dialled, since no `connect` is awaited."""
    monkeypatch.setenv("ARCP_TOKEN", "secret")
    if place is None:
        arcp.connect(url, secrets_need_tls=True, **options)
    else:
        with pytest.raises(arcp.InvalidRequest, match=f"{place} unencrypted.*wss://"):
            arcp.connect(url, secrets_need_tls=True, **options)
    assert warnings() == []
    for _ in range(2):
        arcp.connect(url, **options)
    expected = f"the ARCP token goes to {place} unencrypted; use wss://"
    assert warnings() == ([expected] if place else [])


def test_the_environment_that_gives_a_token_can_ask_for_tls(warnings, monkeypatch):
    monkeypatch.setenv("ARCP_TOKEN", "secret")
    monkeypatch.setenv("ARCP_SECRETS_NEED_TLS", "1")
    with pytest.raises(arcp.InvalidRequest, match="unencrypted"):
        arcp.connect("ws://a.test")
    with pytest.raises(arcp.InvalidRequest, match="unencrypted"):
        arcp.sync.connect("ws://a.test", proxy="http://127.0.0.1:1")
    arcp.connect("ws://a.test", secrets_need_tls=False)
    monkeypatch.setenv("ARCP_SECRETS_NEED_TLS", "False")
    arcp.connect("ws://b.test")
    assert len(warnings()) == 2


async def test_both_clients_warn_once_and_go_on_or_refuse_before_they_dial(serve, stack, warnings):
    served, proxy = await serve(tokens=TOKENS), await stack.enter_async_context(ForwardProxy())
    url = f"ws://runtime.test:{urlsplit(served.url).port}"
    options = {"token": "secret", "proxy": proxy.address}

    def blocking(**more):
        with arcp.sync.connect(url, **options, **more) as session:
            return session.invoke("echo", 1)

    with pytest.raises(arcp.InvalidRequest, match="secrets_need_tls"):
        await soon(asyncio.to_thread(blocking, secrets_need_tls=True))
    assert proxy.asked == []
    assert await soon(asyncio.to_thread(blocking)) == 1
    assert await soon((await served.connect(url, **options)).invoke("echo", 2)) == 2
    assert len(warnings()) == 1
