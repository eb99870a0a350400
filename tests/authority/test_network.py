import pytest

import arcp
from arcp import events
from arcp import lease as leases
from arcp.runtime.rules import targets
from tests.support.waiting import until

API = "https://api.a.test/v1/**"


def allowed(pattern, url):
    lease = targets.canonical_lease({"net.fetch": [pattern]})
    try:
        return leases.allows(lease, "net.fetch", targets.canonical("net.fetch", url))
    except arcp.ARCPError:
        return False


@pytest.mark.parametrize(
    ("pattern", "url"),
    [
        (API, "HTTPS://API.A.Test:443/v1/x?q=/../y#z"),
        (API, "https://user:word@api.a.test./v1"),
        (API, "https://api.a.test/%761/a/../b"),
        (API, "https://api.a.test/v1/a%2Fb"),
        ("HTTPS://API.A.TEST:443/v1/**", "https://api.a.test/v1/x"),
        ("https://*.a.test/**", "https://b.a.test"),
        ("https://bücher.test/é/*", "https://xn--bcher-kva.test/%c3%a9/x"),
        ("http://[::1]:81/**", "http://[::1]:81/x"),
        ("https://**", "https://b.test/x"),
        ("s3://bucket/**", "s3://bucket/key"),
    ],
)
def test_other_spellings_of_a_leased_url_are_allowed(pattern, url):
    assert allowed(pattern, url)


@pytest.mark.parametrize(
    ("pattern", "url"),
    [
        (API, "http://api.a.test/v1/x"),
        (API, "https://api.a.test:8443/v1/x"),
        (API, "https://api.a.test.b.test/v1/x"),
        (API, "https://api.a.test@b.test/v1/x"),
        (API, "https://b.test\\@api.a.test/v1/x"),
        (API, "https://api.a.test/v10"),
        (API, "https://api.a.test/V1/x"),
        (API, "https://api.a.test/v1/../admin"),
        (API, "https://api.a.test/v1/%2e%2E/admin"),
        (API, "https://api.a.test/v1/..%2fadmin"),
        (API, "https://api.a.test/v1/..%5Cadmin"),
        (API, "https://api.a.test/v1/..;/admin"),
        (API, "https://api.a.test:x/v1/x"),
        (API, "/v1/x"),
        ("https://*.a.test/**", "https://b.test/.a.test/"),
        ("https://*.a.test/**", "https://b.test?.a.test/"),
        ("https://*.a.test/**", "https://b.test#.a.test/"),
        ("https://*.a.test/**", "https://a.test/"),
    ],
)
def test_lookalikes_of_a_leased_url_are_not(pattern, url):
    assert not allowed(pattern, url)


def redirecting(request):
    _, _, to = request.path.partition("?to=")
    return (302, None, {"location": to}) if to else (200, request.path)


async def test_a_request_carries_the_trace_and_is_logged_without_its_query(hold, http_server):
    server = http_server(redirecting)
    held = await hold(lease={"net.fetch": [f"{server.url}/**"]})
    for _ in range(2):
        async with held.ctx.http as http:
            assert (await http.get(f"{server.url}/x?key=private")).json() == "/x?key=private"
    assert server.requests[0].headers["traceparent"].split("-")[1] == held.job.trace_id
    call, result, *_ = await held.events()
    assert call.args == {"target": f"{server.url}/x"}
    assert result.result == {"method": "GET", "status": 200}
    await until(lambda: http.is_closed)


async def test_every_redirect_is_checked(hold, http_server):
    server, other = http_server(redirecting), http_server(redirecting)
    held = await hold(lease={"net.fetch": [f"{server.url}/open/**"]})
    assert (await held.ctx.http.get(f"{server.url}/open?to=/open/b")).json() == "/open/b"
    for destination in (f"{other.url}/open/b", "/closed"):
        with pytest.raises(arcp.PermissionDenied):
            await held.ctx.http.get(f"{server.url}/open?to={destination}")
    assert not other.requests
    assert all(request.path.startswith("/open") for request in server.requests)
    assert len(await held.events(events.ToolCall)) == 6


async def test_the_path_that_is_sent_is_the_one_that_was_checked(hold, http_server):
    server = http_server(redirecting)
    http = (await hold(lease={"net.fetch": [f"{server.url}/open/**"]})).ctx.http
    assert (await http.get(f"{server.url}/closed/%2e%2e/open/x?q=1")).json() == "/open/x?q=1"
    assert (await http.get(f"{server.url}/open/a%2Fb//c")).json() == "/open/a%2Fb//c"


async def test_a_stray_percent_sign_does_not_become_an_escape(hold, http_server):
    server = http_server(redirecting)
    http = (await hold(lease={"net.fetch": [f"{server.url}/open/**"]})).ctx.http
    response = await http.get(f"{server.url}/open/x/%2e%2e/%2%65%2%65/closed")
    assert response.json() == "/open/%252e%252e/closed"


@pytest.mark.parametrize(
    "url",
    [
        "https://user:secret@api.a.test/v2?key=secret#secret",
        "https://user:secret@api.a.test/v1/..%2Fx?key=secret#secret",
        "https://user:secret@api.a.test:port/v1?key=secret",
        "user:secret@api.a.test/v1#secret",
    ],
)
async def test_a_refused_urls_user_info_and_query_are_not_logged(hold, url):
    held = await hold(lease={"net.fetch": [API]})
    with pytest.raises(arcp.ARCPError) as refusal:
        held.ctx.authorize("net.fetch", url)
    shown = repr([refusal.value.message, await held.events()])
    assert "api.a.test" in shown and "secret" not in shown
