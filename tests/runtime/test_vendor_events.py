"""Events of an agent's own kinds."""

from dataclasses import dataclass
from enum import Enum
from functools import reduce

import msgspec
import pydantic
import pytest

import arcp
from arcp import events
from arcp.runtime.rules.events import MAX_RECORD
from arcp.testing import SyncHarness
from arcp.wire.messages import ASSUMED_FRAME_SIZE
from tests.support.waiting import collect, soon

KIND = "x-vendor.acme.found"


@dataclass
class Found:
    line: int


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Kind(str, Enum):  # noqa: UP042
    FOUND = KIND


def nested(depth):
    return reduce(lambda inner, _: {"[": inner}, range(depth - 1), {})


async def told(job):
    seen = await collect(job.events())
    return [(event.kind, event.body) for event in seen if isinstance(event, events.Unknown)]


async def test_a_caller_reads_them_live_and_in_history(serve):
    odd = 'x-vendor.é","kind":"x-vendor.arcp.text\\ %b {0}'
    cases = [
        (KIND, {"text": "a\nb", "none": None}, {"text": "a\nb", "none": None}),
        (Kind.FOUND, Found(7), {"line": 7}),
        (odd, None, {}),
        ("x-vendor.arcpx", Login(password="hunter2"), {"password": "**********"}),
        (KIND, nested(64), nested(64)),
    ]

    async def finder(input, ctx):
        for kind, body, _ in cases:
            await ctx.emit(kind, body)

    session = await (await serve(finder)).connect()
    job = await session.submit("finder")
    expected = [(kind, body) for kind, _, body in cases]
    assert await told(job) == expected
    assert await told(await session.subscribe(job.id)) == expected


REFUSED = [
    *[(kind, {}, "like 'x-vendor.acme") for kind in ("status", "metric", "x-vendor.", "", None)],
    *[(kind, {}, "runtime's own") for kind in ("x-vendor.arcp.text", "x-vendor.ARCP")],
    *[(KIND + end, {}, "printable") for end in ("\n", "\x1b", "\u202e", "\ud800", "x" * 256)],
    *[(KIND, body, "JSON object") for body in ("text", [1], 0, False, msgspec.Raw(b""))],
    (KIND, nested(65), "64 levels"),
    (KIND, {"a": float("nan")}, "cannot be encoded"),
    (KIND, {"a": "\ud800"}, "cannot be encoded"),
    (KIND, {"a": object()}, "cannot be encoded"),
    (KIND, {"a": "x" * MAX_RECORD}, "use an artifact"),
    (KIND, {"a": [0] * MAX_RECORD}, "use an artifact"),
    (KIND, msgspec.Raw(b'{},"kind":"log","body":{}'), "not JSON"),
    (KIND, {"a": msgspec.Raw(b'"\xff"')}, "not JSON"),
]


@pytest.mark.parametrize("durable", [False, True])
async def test_what_would_forge_an_event_or_stop_a_peer_is_refused(serve, durable):
    runtime = arcp.Runtime()

    @runtime.agent(durable=durable)
    async def careless(input, ctx):
        problems = []
        for kind, body, _ in REFUSED:
            try:
                await ctx.emit(kind, body)
            except arcp.InvalidRequest as error:
                problems.append(error.message)
        return problems

    job = await (await (await serve(runtime)).connect()).submit("careless")
    for (*_, expected), problem in zip(REFUSED, await soon(job), strict=True):
        assert expected in problem
    assert await collect(job.events()) == []


async def test_the_largest_fits_any_peers_frame(serve):
    async def wordy(input, ctx):
        await ctx.emit("x-vendor." + "🦊" * 247, {"a": "x" * (MAX_RECORD - 8)})

    raw = await (await serve(wordy)).raw()
    await raw.submit("wordy")
    assert MAX_RECORD < len(msgspec.json.encode(await raw.expect("job.event"))) < ASSUMED_FRAME_SIZE


async def test_masking_a_key_makes_no_frame_too_large_or_unreadable(serve):
    class Keys:
        async def issue(self, request):
            endpoint = "https://a.test"
            return arcp.Credential(
                id=request.id, scheme="bearer", value="12345678", endpoint=endpoint
            )

        async def revoke(self, id):
            pass

    async def careless(input, ctx):
        with pytest.raises(arcp.InvalidRequest):
            await ctx.emit(KIND, {"key": "12345678" * (MAX_RECORD // 9)})
        await ctx.emit(KIND, {"key": 12345678})

    session = await (await serve(careless, credentials=Keys())).connect()
    assert await told(await session.submit("careless")) == [(KIND, {"key": "[credential]"})]


async def test_an_agent_that_only_emits_is_held_to_the_stored_bytes_limit(serve):
    async def endless(input, ctx):
        for _ in range(5000):
            await ctx.emit(KIND + "x" * 200)

    served = await serve(endless, limits=arcp.Limits(stored_bytes=50_000))
    job = await (await served.connect()).submit("endless")
    with pytest.raises(arcp.InternalError, match="stored_bytes"):
        await soon(job)


async def test_a_childs_stay_in_its_own_log_where_its_parent_reads_them(serve):
    async def child(input, ctx):
        await ctx.emit(KIND, Found(1))

    async def parent(input, ctx):
        return await told(await ctx.delegate("child"))

    session = await (await serve(parent, child)).connect()
    job = await session.submit("parent", lease={"agent.delegate": ["child"]})
    assert await soon(job) == [[KIND, {"line": 1}]]
    assert await told(job) == []


def test_a_durable_agent_that_blocks_emits_each_once_across_a_crash():
    runtime = arcp.Runtime(unload_after=0)

    @runtime.agent(durable=True)
    def finder(input, ctx):
        ctx.emit(KIND, Found(1))
        ctx.step("look", lambda: ctx.emit(KIND, Found(2)))
        ctx.ask("Go on?")
        ctx.emit(KIND, Found(3))

    with SyncHarness() as harness:
        job = harness.connect(runtime).submit("finder")
        assert harness.wait_for(job, events.Unknown).body == {"line": 1}
        question = harness.wait_for(job, events.InputRequired)
        harness.restart(crash=True)
        job.answer(question.request_id, "yes")
        assert [one.body["line"] for one in job.events() if one.kind == KIND] == [1, 2, 3]
