"""Large values: inputs, answers, messages, steps and results."""

import asyncio
import dataclasses
from typing import Any

import msgspec
import pydantic
from msgspec import Raw

import arcp
from benchmarks.neighbours.load import MIB, Scene, load

MILLION = 1_000_000
LINE = 1024
PATIENCE = 120  # On a busy machine, checking the largest of these passes the usual 30 s.


class Series(msgspec.Struct):
    values: list[float]


@dataclasses.dataclass
class Point:
    x: int
    y: int


class Item(pydantic.BaseModel):
    x: int
    y: int


class Order(pydantic.BaseModel):
    items: list[Item]


class Route(pydantic.BaseModel):
    points: tuple[Point, ...]
    marks: set[int]


FIELDS: dict[str, Any] = {f"f{number}": (int, ...) for number in range(40)}
Wide: Any = pydantic.create_model("Wide", **FIELDS)


def agents(runtime: arcp.Runtime) -> None:
    @runtime.agent
    async def count(input: Any) -> int:
        await asyncio.sleep(0.2)
        return len(input)

    @runtime.agent
    def count_series(input: Series) -> int:
        return len(input.values)

    @runtime.agent
    async def count_points(input: list[Point]) -> int:
        return len(input)

    @runtime.agent
    async def count_items(input: Order) -> int:
        return len(input.items)

    @runtime.agent
    async def count_either(input: Order | Route) -> int:
        return len(input.items if isinstance(input, Order) else input.points)

    @runtime.agent
    async def count_wide(input: list[Wide]) -> int:
        return len(input)

    @runtime.agent(concurrency=1)
    async def count_alone(input: Any) -> int:
        await asyncio.sleep(1)
        return len(input)

    @runtime.agent
    async def same(input: Any) -> Any:
        return input

    @runtime.agent
    async def same_items(input: Order) -> Order:
        return input

    @runtime.tool
    async def relay(values: list[Any]) -> list[Any]:
        return values

    @runtime.agent(durable=True)
    async def through_a_step(input: Any, ctx: arcp.Context) -> int:
        values = await ctx.step("relay", relay, input)
        await ctx.ask("Go on?")
        return len(values)

    @runtime.agent(durable=True)
    async def through_a_tool(input: Any, ctx: arcp.Context) -> int:
        return len(await ctx.call_tool("relay", {"values": input}))

    @runtime.agent(durable=True)
    async def through_a_child(input: Any, ctx: arcp.Context) -> int:
        return len(await (await ctx.delegate("same", input)))

    @runtime.agent(durable=True)
    async def talks(input: Any, ctx: arcp.Context) -> int:
        return len(await ctx.ask("Which?", list)) + len(await ctx.receive(list))

    @runtime.agent(durable=True)
    async def keeps(input: Any, ctx: arcp.Context) -> int:
        await ctx.ask("Go on?")
        return len(input)

    @runtime.agent(durable=True)
    async def makes(input: int, ctx: arcp.Context) -> int:
        values = await ctx.step("make", lambda: ["x" * (LINE - 3)] * input)
        await ctx.ask("Go on?")
        return len(values)


def repeated(item: bytes, count: int) -> bytes:
    return b"[" + (item + b",") * (count - 1) + item + b"]"


async def expect(scene: Scene, agent: str, data: bytes, result: Any, *, each: int) -> None:
    """The result is a count of members, each of which takes `each` bytes once it is decoded."""
    scene.accepted, scene.decoded = len(data), each * result
    async with scene.connect(request_timeout=PATIENCE) as session:
        assert await session.invoke(agent, Raw(data), idempotency_key="large") == result
        await asyncio.sleep(1.5)  # The value is freed meanwhile.


@load(agents=agents)
async def ten_million_numbers(scene: Scene) -> None:
    """An input of ten million numbers, as a field of a Struct, for a plain function."""
    data = b'{"values":%b}' % repeated(b"12", 10 * MILLION)
    await expect(scene, "count_series", data, 10 * MILLION, each=32)


@load(agents=agents)
async def two_million_lists(scene: Scene) -> None:
    """An input of two million empty lists."""
    await expect(scene, "count", repeated(b"[]", 2 * MILLION), 2 * MILLION, each=72)


@load(agents=agents)
async def ten_million_lists(scene: Scene) -> None:
    """An input of ten million empty lists."""
    await expect(scene, "count", repeated(b"[]", 10 * MILLION), 10 * MILLION, each=72)


@load(agents=agents)
async def three_million_keys(scene: Scene) -> None:
    """An input that is one object of three million keys."""
    data = b"{%b}" % b",".join(b'"%x":0' % key for key in range(3 * MILLION))
    await expect(scene, "count", data, 3 * MILLION, each=120)


@load(agents=agents)
async def one_long_string(scene: Scene) -> None:
    """An input that is one string of 32 MiB, all of it escapes."""
    count = 32 * MIB // 6 - 1
    await expect(scene, "count", b'"%b"' % (b"\\u00e9" * count), count, each=1)


@load(agents=agents)
async def million_dataclasses(scene: Scene) -> None:
    """An input of a million dataclasses."""
    await expect(scene, "count_points", repeated(b'{"x":1,"y":2}', MILLION), MILLION, each=400)


@load(agents=agents)
async def million_models(scene: Scene) -> None:
    """An input of a million pydantic models within another."""
    data = b'{"items":%b}' % repeated(b'{"x":1,"y":2}', MILLION)
    await expect(scene, "count_items", data, MILLION, each=490)


@load(agents=agents)
async def union_of_models(scene: Scene) -> None:
    """One of two pydantic models, with a tuple of a million dataclasses and a set as large."""
    marks = msgspec.json.encode(list(range(MILLION)))
    data = b'{"points":%b,"marks":%b}' % (repeated(b'{"x":1,"y":2}', MILLION), marks)
    await expect(scene, "count_either", data, MILLION, each=400 + 64)


@load(agents=agents)
async def million_misfits(scene: Scene) -> None:
    """An input in which pydantic would find five million errors. It is refused."""
    async with scene.connect(request_timeout=PATIENCE) as session:
        try:
            await session.submit("count_items", Raw(b'{"items":%b}' % repeated(b"0", 5 * MILLION)))
        except arcp.InvalidRequest as error:
            problem = error.message
    assert "$.items.9" in problem


@load(agents=agents)
async def empty_objects(scene: Scene) -> None:
    """Inputs of 1 to 60 KiB of empty objects, each of which lacks 40 fields. They are refused."""
    async with scene.connect(request_timeout=PATIENCE) as session:
        for count, times in ((20_000, 5), (300, 100)):
            data = Raw(repeated(b"{}", count))
            submits = (session.submit("count_wide", data) for _ in range(times))
            for refusal in await asyncio.gather(*submits, return_exceptions=True):
                assert "Field required" in str(refusal)


@load(agents=agents, stores=("sqlite", "postgresql"))
async def named_artifacts(scene: Scene) -> None:
    """An input that names 100,000 artifacts."""
    names = [f"arcp://artifacts/art_{number:026}" for number in range(100_000)]
    await expect(scene, "count", msgspec.json.encode(names), len(names), each=104)


@load(agents=agents, stores=("memory", "sqlite"))
async def queued_large_inputs(scene: Scene) -> None:
    """Four sessions each submit two million empty lists at once, and the jobs queue."""
    data = repeated(b"[]", 2 * MILLION)
    scene.accepted, scene.decoded = 4 * len(data), 72 * 2 * MILLION

    async def submit() -> None:
        async with scene.connect(request_timeout=PATIENCE) as session:
            assert await session.invoke("count_alone", Raw(data)) == 2 * MILLION

    await asyncio.gather(*(submit() for _ in range(4)))


@load(agents=agents)
async def many_middling_inputs(scene: Scene) -> None:
    """100 inputs of 1 MiB of numbers, then 500 of 60 KiB of empty lists, without waiting."""
    async with scene.connect(request_timeout=PATIENCE) as session:
        for item, length, times in ((b"1234567", MIB // 8, 100), (b"[]", 20_000, 500)):
            data = Raw(repeated(item, length))
            scene.accepted += times * len(data)
            counts = await asyncio.gather(*(session.invoke("count", data) for _ in range(times)))
            assert counts == [length] * times


async def expect_back(scene: Scene, agent: str, data: bytes, decoded: int) -> None:
    scene.accepted, scene.decoded = len(data), decoded
    async with scene.connect(request_timeout=PATIENCE) as session:
        job = await session.submit(agent, Raw(data))
        assert b"".join([piece async for piece in job.stream()]) == data
        await asyncio.sleep(1.5)


@load(agents=agents)
async def result_of_numbers(scene: Scene) -> None:
    """An agent returns its input of six million numbers and a null."""
    data = repeated(b"0.25", 6 * MILLION)[:-1] + b",null]"
    await expect_back(scene, "same", data, 32 * 6 * MILLION)


@load(agents=agents)
async def result_of_models(scene: Scene) -> None:
    """An agent returns its input of half a million pydantic models within another."""
    data = b'{"items":%b}' % repeated(b'{"x":1,"y":2}', MILLION // 2)
    await expect_back(scene, "same_items", data, 490 * MILLION // 2)


LISTS = 2 * MILLION
LEASE = {"tool.call": ["*"], "agent.delegate": ["*"]}


async def pass_lists(scene: Scene, agent: str, copies: int) -> None:
    """The agent's work makes `copies` of its input, each of which it holds decoded."""
    data = repeated(b"[]", LISTS)
    scene.accepted, scene.decoded = 2 * len(data), (1 + copies) * 72 * LISTS
    await wake_once(scene, agent, Raw(data), LISTS)


async def wake_once(scene: Scene, agent: str, input: Any, result: int) -> None:
    async with scene.connect(request_timeout=PATIENCE) as session:
        job = await session.submit(agent, input, lease=LEASE)
        async for event in job.events():
            if isinstance(event, arcp.events.InputRequired):
                await asyncio.sleep(1)  # It is unloaded meanwhile, and so has to replay.
                await job.answer(event.request_id, "yes")
        assert await job == result
        await asyncio.sleep(1.5)


@load(agents=agents, unload_after=0)
async def large_step(scene: Scene) -> None:
    """Two million empty lists are a step's argument and its value, and are then replayed."""
    await pass_lists(scene, "through_a_step", 1)


@load(agents=agents)
async def large_tool_call(scene: Scene) -> None:
    """Two million empty lists are a tool's argument and its value."""
    await pass_lists(scene, "through_a_tool", 2)


@load(agents=agents)
async def large_child(scene: Scene) -> None:
    """Two million empty lists are a child's input and its result."""
    await pass_lists(scene, "through_a_child", 2)


async def talk(scene: Scene, text: bytes, count: int, *, each: int) -> None:
    data = Raw(text)
    scene.accepted, scene.decoded = 2 * len(data), each * count
    async with scene.connect(request_timeout=PATIENCE) as session:
        job = await session.submit("talks")
        async for event in job.events():
            if isinstance(event, arcp.events.InputRequired):
                await asyncio.sleep(0.5)
                await job.answer(event.request_id, data)
                await asyncio.sleep(1.5)
                await job.send(data)
        assert await job == 2 * count
        await asyncio.sleep(1.5)


@load(agents=agents)
async def large_answer_and_message(scene: Scene) -> None:
    """An answer of five million empty lists, and then such a message."""
    await talk(scene, repeated(b"[]", 5 * MILLION), 5 * MILLION, each=72)


@load(agents=agents, unload_after=0)
async def large_answer_when_unloaded(scene: Scene) -> None:
    """The same, for a job that each of them has to wake."""
    await talk(scene, repeated(b"[]", 5 * MILLION), 5 * MILLION, each=72)


LIMITS = arcp.Limits()
LARGEST_VALUE = LIMITS.frame_size - 1024  # The envelope takes the rest.
STORES = ("memory", "sqlite", "postgresql")


def lines(size: int) -> bytes:
    """A list of strings, which is quick to decode, so that the time goes to storing it."""
    return repeated(b'"%b"' % (b"x" * (LINE - 3)), (size - 1) // LINE)


@load(agents=agents, stores=STORES)
async def largest_answer_and_message(scene: Scene) -> None:
    """An answer that fills a frame of 64 MiB, and then such a message."""
    await talk(scene, lines(LARGEST_VALUE), LARGEST_VALUE // LINE - 1, each=LINE + 56)


@load(agents=agents, stores=STORES, unload_after=0)
async def largest_answer_when_unloaded(scene: Scene) -> None:
    """The same, for a job that each of them has to wake."""
    await talk(scene, lines(LARGEST_VALUE), LARGEST_VALUE // LINE - 1, each=LINE + 56)


@load(agents=agents, stores=STORES, unload_after=0)
async def largest_stored_input(scene: Scene) -> None:
    """An input of 32 MiB for a durable job, which reads it again when it wakes."""
    data = lines(LIMITS.input_size)
    scene.accepted = scene.decoded = len(data)
    await wake_once(scene, "keeps", Raw(data), len(data) // LINE)


@load(agents=agents, stores=STORES, unload_after=0)
async def huge_step(scene: Scene) -> None:
    """A step's value of 200 MiB, which is then replayed."""
    scene.accepted = 200 * MIB
    await wake_once(scene, "makes", 200 * MIB // LINE, 200 * MIB // LINE)
