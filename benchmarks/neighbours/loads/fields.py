"""Large fields in requests, costly leases, and listings of large rows."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from websockets.asyncio.client import ClientConnection, connect

import arcp
from benchmarks.neighbours.load import MIB, TOKEN, Scene, load

DIALECTS = ("v1", "rfc1")
LARGE_LEASE = {"tool.call": [f"{number}.{'a' * 240}" for number in range(1000)]}

_REFUSALS = ("session.error", "nack", "job.failed")
_ids = (f"id{number}" for number in itertools.count())


def agents(runtime: arcp.Runtime) -> None:
    @runtime.agent
    async def chatter(count: int, ctx: arcp.Context) -> None:
        for number in range(count):
            await ctx.log(str(number))
            await asyncio.sleep(0)  # Two such jobs then take turns, and each event is a run.

    @runtime.agent
    async def authorize(asked: tuple[str, str], ctx: arcp.Context) -> None:
        ctx.authorize(*asked)

    @runtime.agent
    async def hand_on(lease: dict[str, list[str]], ctx: arcp.Context) -> None:
        await (await ctx.delegate("echo", lease=lease))

    @runtime.agent
    async def waits(input: None, ctx: arcp.Context) -> None:
        await ctx.receive()

    @runtime.agent
    async def bursts(input: None, ctx: arcp.Context) -> None:
        await ctx.receive()
        for size in [1] * 2000 + [1_000_000] * 4:
            await ctx.log("a" * size)


class Link:
    """A welcomed session that sends plain frames."""

    def __init__(self, socket: ClientConnection) -> None:
        self.socket = socket

    async def send(self, type: str, payload: object, id: str | None = None) -> None:
        await self.socket.send(
            json.dumps({"id": id or next(_ids), "type": type, "payload": payload})
        )

    async def expect(self, *types: str) -> Any:
        while (frame := json.loads(await self.socket.recv()))["type"] not in types:
            assert frame["type"] not in _REFUSALS, frame
        return frame["payload"]

    async def refusal(self) -> str:
        return str((await self.expect(*_REFUSALS))["message"])


@asynccontextmanager
async def welcomed(scene: Scene, dialect: str = "v1") -> AsyncIterator[Link]:
    hello = {
        "auth": {"scheme": "bearer", "token": TOKEN},
        "capabilities": {"features": ["ack", "list_jobs", "subscribe"]},
    }
    async with connect(scene.url, max_size=None, proxy=None, ping_interval=None) as socket:
        link = Link(socket)
        await link.send("session.hello" if dialect == "v1" else "session.open", hello)
        await link.expect("session.welcome", "session.accepted")
        yield link


async def refused(calls: Iterable[Awaitable[object]], limit: str) -> None:
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(error, arcp.InvalidRequest) and limit in error.message, error


@load(agents=agents, stores=("memory", "sqlite"))
async def long_ids(scene: Scene) -> None:
    """Two submits with ids of 400,000 characters; two with the longest allowed, and no ack."""
    async with welcomed(scene) as link:
        for letter in "ab":
            await link.send("job.submit", {"agent": "chatter", "input": 300}, letter * 400_000)
            assert "id_size" in await link.refusal()
        for letter in "ab":
            await link.send("job.submit", {"agent": "chatter", "input": 30_000}, letter * 256)
        for _ in "ab":
            await link.expect("job.result")


@load()
async def many_keys(scene: Scene) -> None:
    """After the welcome, bad frames of 300,000 keys, and 200 just within the limits."""
    for dialect in DIALECTS:
        async with welcomed(scene, dialect) as link:
            for keys, frames, limit in ((300_000, 10, "fields_size"), (19_000, 200, "invalid")):
                payload = dict.fromkeys(map(str, range(keys)), 0) | {"last_processed_seq": "a"}
                frame = json.dumps({"type": "session.ack", "payload": payload})
                for _ in range(frames):
                    await link.socket.send(f'{{"id":"{next(_ids)}",{frame[1:]}')
                for _ in range(frames):
                    assert limit in await link.refusal()


@load()
async def large_unknown_field(scene: Scene) -> None:
    """After the welcome, an unknown field of 60 MiB: a text, numbers, lists or repeated keys."""
    for dialect, (start, item, end) in itertools.product(
        DIALECTS,
        [
            (b'"x":"', b"a", b'"'),
            (b'"x":[', b"1,", b"1]"),
            (b"", b'"payload":{},', b'"x":1'),
            (b'"x":{"input":[', b"[],", b"1]}"),
        ],
    ):
        async with welcomed(scene, dialect) as link:
            field = start + item * (60 * MIB // len(item)) + end
            await link.socket.send(b'{%b,"type":"session.ping"}' % field, text=True)
            assert "fields_size" in await link.refusal()
    scene.accepted = 60 * MIB // 10
    scene.notes.append("One frame is allowed for, since it is read whole before it is refused.")


@load(agents=agents)
async def long_hosts(scene: Scene) -> None:
    """Hosts of 4,000 distinct characters, in leases and as targets; 4,000 that are allowed."""
    host = "".join(chr(0x4E00 + number) for number in range(4000))
    asked, anywhere = ["net.fetch", f"https://{host}/"], {"net.fetch": "**"}
    async with scene.connect() as session:
        await refused((session.submit("echo", lease=dict([asked])) for _ in range(8)), "253")
        await refused((session.invoke("authorize", asked, lease=anywhere) for _ in range(8)), "253")
        hosts = [".".join([host[at : at + 15]] * 5) for at in range(1000)]
        lease = {"net.fetch": [f"https://{one}/" for one in hosts]}
        await asyncio.gather(*(session.invoke("echo", lease=lease) for _ in range(4)))
        scene.accepted = 4 * len(json.dumps(lease, ensure_ascii=False).encode())


@load()
async def deep_paths(scene: Scene) -> None:
    """60 `fs.read` patterns of 2,040 segments; 480 of 250; 1,000 submits with one of 200."""
    too_deep = {"fs.read": [f"/{number}{'/a' * 2039}" for number in range(60)]}
    deep = {"fs.read": [f"/{number}{'/a' * 249}" for number in range(480)]}
    async with scene.connect() as one, scene.connect() as other:
        await refused((one.submit("echo", lease=too_deep) for _ in range(20)), "256 segments")
        await asyncio.gather(
            *(one.invoke("echo", lease=deep) for _ in range(2)),
            *(other.invoke("echo", lease={"fs.read": "/a" * 200}) for _ in range(1000)),
        )
    scene.accepted = 2 * len(json.dumps(deep)) + 1000 * 400


def _wide_policy(principal: arcp.Principal) -> arcp.Policy:
    tools = [f"*.{number}.*" for number in range(1000)]
    return arcp.Policy(lease={"tool.call": tools, "agent.delegate": ["*"]})


@load(agents=agents, policy=_wide_policy)
async def wide_leases(scene: Scene) -> None:
    """1,000 patterns against a policy's 1,000, and a child's 1,000 against its parent's."""
    outer = {"tool.call": [f"*.{number}.*" for number in range(1000)], "agent.delegate": ["echo"]}
    inner = {"tool.call": [f"tool.{number}.*" for number in range(1000)]}
    async with scene.connect() as session:
        await asyncio.gather(
            session.invoke("echo", lease=inner), session.invoke("hand_on", inner, lease=outer)
        )


@load(agents=agents)
async def costly_checks(scene: Scene) -> None:
    """500 jobs at once check a target that takes their lease too many steps."""
    lease, asked = {"tool.call": f"**/{'*/' * 20}b/**"}, ["tool.call", f"b/{'a/' * 300}"]
    async with scene.connect() as session:
        await refused(
            (session.invoke("authorize", asked, lease=lease) for _ in range(500)), "steps"
        )


@load(agents=agents)
async def distinct_patterns(scene: Scene) -> None:
    """600 jobs each match a pattern of their own, of 1,300 segments."""
    async with scene.connect() as session:
        for number in range(600):
            name = f"{number}/{'ab/' * 1300}"
            lease = {"tool.call": name + "*"}
            await session.invoke("authorize", ["tool.call", name + "c"], lease=lease, ttl=0)


async def _submit_large_leases(session: arcp.Session, agent: str, count: int) -> list[str]:
    return [(await session.submit(agent, lease=LARGE_LEASE)).id for _ in range(count)]


@load(stores=("sqlite", "postgresql"))
async def large_listings(scene: Scene) -> None:
    """50 sessions list, and subscribe to, 400 jobs that each have a lease of 240 KB."""
    async with scene.connect() as session, AsyncExitStack() as stack:
        ids = await _submit_large_leases(session, "echo", 400)
        links = [await stack.enter_async_context(welcomed(scene)) for _ in range(50)]
        scene.begin()

        async def ask(link: Link) -> None:
            for wanted in ({}, {"status": ["running", "error"]}):
                await link.send("session.list_jobs", {"limit": 1000, "filter": wanted})
                await link.expect("session.jobs")
            for id in ids[:10]:
                await link.send("job.subscribe", {"job_id": id})
            for _ in ids[:10]:
                await link.expect("job.subscribed")

        await asyncio.gather(*map(ask, links))
        assert [job.id async for job in session.jobs()] == ids[::-1]


@load(agents=agents)
async def standing_subscriptions(scene: Scene) -> None:
    """In the older dialect, 8 subscriptions to 5,000 live jobs, 200 of them with large leases."""
    async with scene.connect() as session, welcomed(scene, "rfc1") as link:
        await _submit_large_leases(session, "waits", 200)
        for _ in range(24):
            await asyncio.gather(*(session.submit("waits") for _ in range(200)))
        scene.begin()
        for _ in range(8):
            await link.send("subscribe", {"filter": {"types": ["job.completed"]}})
        for _ in range(8):
            await link.expect("subscribe.accepted")


@load(agents=agents)
async def overlapping_subscriptions(scene: Scene) -> None:
    """In the older dialect, 8 of 64 equal subscriptions get 2,000 events, and 4 of 1 MB."""
    async with scene.connect() as session, welcomed(scene, "rfc1") as link:
        job = await session.submit("bursts")
        for number in range(64):
            await link.send("subscribe", {"filter": {"job_id": [job.id]}})
            await (link.expect("subscribe.accepted") if number < 8 else link.refusal())
        await job.send("go")
        ends = 0
        while ends < 8:
            ends += '"job.completed"' in str(await link.socket.recv())[:300]
