"""Granting a lease, and checking an operation against one, take bounded work in each turn."""

import asyncio
import encodings.punycode
import os
import sys
from collections import Counter

import pytest

import arcp
from arcp import globs
from arcp import lease as leases
from tests.support.waiting import soon

HOST = "".join(chr(0x4E00 + number) for number in range(4000))


async def authorize(asked, ctx):
    ctx.authorize(*asked)


async def hand_on(lease, ctx):
    return await (await ctx.delegate("echo", "done", lease=lease))


class Turns:
    """It adds up some work for each turn of the loop."""

    def __init__(self):
        self.work = Counter()
        self._loop = asyncio.get_running_loop()
        self._turn, self._open = 0, False

    def add(self, amount):
        self.work[self._turn] += amount
        if not self._open:
            self._open = True
            self._loop.call_soon(self._end)

    def _end(self):
        self._turn, self._open = self._turn + 1, False


@pytest.fixture
async def steps(monkeypatch):
    turns, spend = Turns(), globs.Effort.spend
    monkeypatch.setattr(globs.Effort, "spend", lambda it, n: turns.add(n) or spend(it, n))
    return turns.work


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
@pytest.mark.parametrize("host", [HOST, HOST[:200], "\ufdfa" * 60])
async def test_a_long_host_is_refused_before_idna_sees_it(serve, monkeypatch, dialect, host):
    labels, encode = [], encodings.punycode.punycode_encode
    monkeypatch.setattr(
        encodings.punycode, "punycode_encode", lambda it: labels.append(it) or encode(it)
    )
    session = await (await serve(authorize)).connect(dialect=dialect)
    url = f"https://{host}/"
    with pytest.raises(arcp.InvalidRequest, match="fixed limit of 253 characters"):
        await soon(session.submit("echo", lease={"net.fetch": url}))
    with pytest.raises(arcp.InvalidRequest, match="fixed limit of 253 characters"):
        await soon(session.invoke("authorize", ["net.fetch", url], lease={"net.fetch": "**"}))
    assert labels == []
    url = "https://bücher.example/"
    await soon(session.invoke("authorize", ["net.fetch", url], lease={"net.fetch": url}))
    assert labels == ["bücher"] * 2


@pytest.mark.parametrize(("submits", "patterns"), [(1, 50), (50, 1)])
async def test_few_segments_are_resolved_in_a_turn(serve, monkeypatch, tmp_path, submits, patterns):
    session, turns, resolve = await (await serve()).connect(), Turns(), os.path.realpath
    (tmp_path / "link").symlink_to(tmp_path.parent)

    def counted(path):
        turns.add(path.count("/"))
        return resolve(path)

    monkeypatch.setattr(os.path, "realpath", counted)
    tails = [f"/{number}{'/a' * 220}" for number in range(patterns)]
    lease = {"fs.read": [f"{tmp_path}/link{tail}" for tail in tails]}
    jobs = await soon(
        asyncio.gather(*(session.submit("echo", lease=lease) for _ in range(submits)))
    )
    assert jobs[-1].lease == {"fs.read": [f"{tmp_path.parent}{tail}" for tail in tails]}
    assert turns.work.total() > 10_000
    assert max(turns.work.values()) < 2500
    with pytest.raises(arcp.InvalidRequest, match="256 segments"):
        await soon(session.submit("echo", lease={"fs.read": ["/a" * 2040] * 60}))


async def test_a_large_lease_is_refused_as_a_small_one_is(serve):
    session = await (await serve()).connect()
    lease = {"fs.read": [*(f"/data/{number}" for number in range(100)), "/*/.."]}
    with pytest.raises(arcp.InvalidRequest, match="after a wildcard"):
        await soon(session.submit("echo", lease=lease))
    with pytest.raises(arcp.AgentNotAvailable):
        await soon(session.submit("nobody", lease=lease))


@pytest.mark.parametrize("within", ["policy", "parent"])
async def test_leases_are_compared_over_many_turns(serve, steps, within):
    outer = {"tool.call": [f"*.{number}.*" for number in range(200)]}
    inner = {"tool.call": [f"tool.{number}.*" for number in range(200)]}
    if within == "policy":
        session = await (await serve(policy=arcp.Policy(lease=outer))).connect()
        assert (await soon(session.submit("echo", lease=inner))).lease == inner
    else:
        session = await (await serve(hand_on)).connect()
        lease = outer | {"agent.delegate": "echo"}
        assert await soon(session.invoke("hand_on", inner, lease=lease)) == "done"
    assert steps.total() > 40_000
    assert max(steps.values()) < 10_000


async def test_a_check_has_a_limit_of_steps_and_such_jobs_start_apart(serve, steps):
    session = await (await serve(authorize)).connect()
    lease, target = {"tool.call": f"**/{'*/' * 200}b/**"}, f"b/{'a/' * 300}"
    calls = (session.invoke("authorize", ["tool.call", target], lease=lease) for _ in range(5))
    for error in await soon(asyncio.gather(*calls, return_exceptions=True)):
        assert "fixed limit of 5045 steps" in error.message
    assert max(steps.values()) < 6000


def test_a_full_lease_of_ordinary_patterns_is_within_that_limit():
    folder = "/srv/data/customers/archive"
    for form in ("{0}/{1}/**", "{0}/**/{1}/*.csv", "**/{1}/**/*.csv", "{0}/*/*{1}*/report*"):
        lease = {"fs.read": [form.format(folder, f"c{number:03}") for number in range(1000)]}
        name = "c999/c999" if "/*/" in form else "c999"
        assert leases.allows(lease, "fs.read", f"{folder}/{name}/report.csv")
        assert not leases.allows(lease, "fs.read", f"{folder}/{'deep/' * 50}report.csv")


def test_long_patterns_are_not_cached():
    blocks = sys.getallocatedblocks()
    for number in range(50):
        pattern = f"{'ab/' * 1000}{number}/*"
        assert globs.matches(pattern, pattern.replace("*", "c"))
    assert sys.getallocatedblocks() - blocks < 5000


@pytest.mark.parametrize(
    ("namespace", "target", "limit"),
    [
        ("fs.read", "/a" * 257, "256 segments"),
        ("fs.write", "/" + "a" * 4096, "4096 characters"),
        ("net.fetch", "https://example.com/" + "a" * 16384, "16384 characters"),
    ],
    ids=["deep", "long", "URL"],
)
async def test_a_target_has_a_limit(serve, namespace, target, limit):
    session = await (await serve(authorize)).connect()
    with pytest.raises(arcp.InvalidRequest, match=limit):
        await soon(session.invoke("authorize", [namespace, target], lease={namespace: "**"}))


async def test_a_budget_has_a_limit_of_currencies(serve):
    session = await (await serve()).connect()
    budget = [f"unit{number}:1" for number in range(101)]
    with pytest.raises(arcp.InvalidRequest, match="fixed limit of 100 currencies"):
        await soon(session.submit("echo", budget=budget))
    await soon(session.submit("echo", budget=budget[1:] * 10))
