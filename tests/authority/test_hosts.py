"""The host that a lease grants is the host that httpx dials. No name is looked up here."""

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arcp
from arcp.runtime.rules import targets
from tests.support.waiting import soon

# Each pair is one host by IDNA 2003, and two by IDNA 2008.
TWINS = [
    ("straße.test", "strasse.test"),
    ("βόλος.test", "βόλοσ.test"),
    ("نامه\u200cای.test", "نامهای.test"),  # noqa: RUF001
    ("ශ්\u200dරී.test", "ශ්රී.test"),
]


@pytest.fixture
def dialled(monkeypatch):
    """The hosts and ports that got past the lease."""
    places = []

    async def answer(transport, request):
        places.append((request.url.raw_host.decode(), request.url.port))
        return httpx.Response(200)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)
    return places


def lease(*hosts):
    return {"net.fetch": [f"https://{host}/**" for host in hosts]}


async def test_a_lease_grants_its_host_and_not_a_twin(stage, dialled):
    staged = await stage()
    for granted, twin in [*TWINS, *map(reversed, TWINS)]:
        ctx = (await staged.start(lease=lease(granted))).ctx
        with pytest.raises(arcp.PermissionDenied):
            await ctx.http.get(f"https://{twin}/")
        with pytest.raises(arcp.PermissionDenied):
            ctx.authorize("net.fetch", f"https://{twin}/")
        ctx.authorize("net.fetch", f"https://{granted}/")
        await ctx.http.get(f"https://{granted}/")
        assert dialled.pop() == (httpx.URL(f"https://{granted}").raw_host.decode(), None)
    assert not dialled


async def test_a_policy_and_a_parent_grant_no_twin_either(stage):
    staged = await stage(policy=arcp.Policy(lease=lease("*.straße.test") | {"agent.delegate": "*"}))
    asked = lease("a.strasse.test", "b.STRAßE.test", "*.c.xn--strae-oqa.test")
    parent = await staged.start(lease=asked | {"agent.delegate": "*"})
    granted = lease("b.xn--strae-oqa.test", "*.c.xn--strae-oqa.test")
    assert parent.job.lease["net.fetch"] == granted["net.fetch"]
    with pytest.raises(arcp.LeaseSubsetViolation):
        await soon(parent.ctx.delegate("held", lease=lease("b.strasse.test")))
    child = await staged.child(parent, lease=lease("ü.c.straße.test"))
    assert child.job.lease == lease("xn--tda.c.xn--strae-oqa.test")


async def test_other_spellings_reach_the_leased_host(stage, dialled):
    staged = await stage()
    for pattern, host, place in [
        ("BÜCHER.test", "bücher.TEST", ("xn--bcher-kva.test", None)),
        ("bu\u0308\u00adcher\u3002test", "XN--BCHER-KVA.test", ("xn--bcher-kva.test", None)),
        ("a.テスト:8443", "a.テスト:8443", ("a.xn--zckzah", 8443)),
        ("*.テスト:*", "a.xn--zckzah:81", ("a.xn--zckzah", 81)),
        ("a.test.:8443", "a.test:08443", ("a.test", 8443)),
        ("a.test.:443", "a.test.", ("a.test.", None)),
        ("[::FFFF:7F00:1]:443", "[::ffff:7f00:1]", ("::ffff:7f00:1", None)),
    ]:
        await (await staged.start(lease=lease(pattern))).ctx.http.get(f"https://{host}/")
        assert dialled.pop() == place


async def test_an_address_matches_only_as_it_is_spelled(hold, dialled):
    http = (await hold(lease=lease("127.0.0.1", "*.a.test"))).ctx.http
    for host in ("127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "[::1%25.a.test]"):
        with pytest.raises(arcp.PermissionDenied):
            await http.get(f"https://{host}/")
    assert not dialled


@pytest.mark.parametrize("host", ["bü*.test", "\uff0a.a.test", "a.test\uff0f.b.test"])
def test_a_pattern_that_would_match_unrelated_hosts_is_refused(host):
    with pytest.raises(arcp.InvalidRequest, match="punctuation"):
        arcp.Policy(lease=lease(host))


@pytest.mark.parametrize(
    "pattern", ["https://u:secret@bü*.test", "https://a.test/?key=secret", "u:secret@a.test"]
)
def test_a_refused_pattern_is_shown_without_its_secrets(pattern):
    with pytest.raises(arcp.InvalidRequest, match=r"\.test") as refusal:
        arcp.Policy(lease={"net.fetch": pattern})
    assert "secret" not in str(refusal.value)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("aZ1-.ßẞςΣİıüÜ\u0308\u3002\uff0e中ꭰ", min_size=1, max_size=6))
def test_any_host_that_httpx_takes_has_the_same_name_in_a_lease(name):
    url = f"https://a{name}a.ü/"
    try:
        expected = f"https://{httpx.URL(url).raw_host.decode()}/"
    except httpx.InvalidURL:
        return
    assert targets.canonical("net.fetch", url) == expected
    assert targets.canonical_lease({"net.fetch": [url]}) == {"net.fetch": [expected]}


async def test_neither_the_environment_nor_a_header_changes_what_is_dialled(
    hold, http_server, monkeypatch, tmp_path
):
    server, other = http_server(lambda _: (200, None)), http_server(lambda _: (200, None))
    (tmp_path / "netrc").write_text("default login operator password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, other.url)
    http = (await hold(lease={"net.fetch": f"{server.url}/**"})).ctx.http
    await http.get(server.url, headers={"Host": other.url.removeprefix("http://")})
    with pytest.raises(arcp.PermissionDenied):
        await http.get(other.url, headers={"Host": server.url.removeprefix("http://")})
    assert [request.headers["Authorization"] for request in server.requests] == [None]
    assert not other.requests
