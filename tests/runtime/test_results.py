"""Inline and streamed results, and the events before them."""

import asyncio
import base64
from decimal import Decimal

import msgspec
import pytest

import arcp
from arcp import events
from tests.support.waiting import collect, soon, until


async def test_every_kind_of_event_arrives_typed(serve, store):
    async def all_kinds(input, ctx):
        await ctx.log("a log", "WARNING")
        await ctx.thought("a thought")
        await ctx.status("phase", "a message")
        await ctx.progress(1, total=2, units="files")
        await ctx.metric("speed", Decimal("1.5"), "m/s")
        await ctx.put_artifact("text")
        await (await ctx.delegate("echo"))
        await ctx.write("the result")

    session = await (await serve(all_kinds, store=store)).connect()
    job = await session.submit("all_kinds", lease={"agent.delegate": "echo"})
    seen = await collect(job.events())
    assert all(event.ts is not None for event in seen)
    assert [msgspec.structs.replace(event, ts=None) for event in seen[:5]] == [
        events.Log("warn", "a log"),
        events.Thought("a thought"),
        events.Status("phase", "a message"),
        events.Progress(1, 2, "files"),
        events.Metric("speed", 1.5, "m/s"),
    ]
    rest = ["artifact_ref", "tool_call", "delegate", "tool_result", "result_chunk", "result_chunk"]
    assert [event.kind for event in seen[5:]] == rest
    assert await job.result() == "the result"


@pytest.mark.parametrize(
    "value",
    [
        None,
        0,
        "",
        "line\nbreak\u2028",
        b"",
        b"\0\xff",
        {"a": [1, None]},
        ["é\0" * 400_000],
        "x" * 2**21,
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_a_value_comes_back_as_it_was_returned(serve, value):
    async def constant(input):
        return value

    session = await (await serve(constant)).connect()
    result = await soon(session.invoke("constant"))
    assert result == value and type(result) is type(value)


async def test_raw_json_with_line_breaks_does_not_split_the_log(serve):
    async def pretty(input):
        return msgspec.Raw(b'{\n"a":\n1}')

    session = await (await serve(pretty)).connect()
    job = await session.submit("pretty")
    await soon(job.result())
    other = await session.subscribe(job.id)
    assert await soon(other.result()) == {"a": 1}


async def test_a_large_input_and_a_very_large_result_simply_work(serve):
    async def tenfold(text: str):
        return {"text": text * 10}

    session = await (await serve(tenfold)).connect()
    result = await soon(session.invoke("tenfold", "x" * 10_000_000), 100)
    assert len(result["text"]) == result["text"].count("x") == 100_000_000


UNENCODABLE = [
    Decimal("NaN"),
    float("inf"),
    "\ud800",
    object(),
    msgspec.Raw(b"<html>"),
    {"deep": [float("nan")]},
]


@pytest.mark.parametrize("value", UNENCODABLE, ids=lambda value: type(value).__name__)
async def test_a_result_that_cannot_be_encoded_fails_the_job(serve, value):
    async def constant(input):
        return value

    session = await (await serve(constant)).connect()
    with pytest.raises(arcp.InternalError, match="the result cannot be encoded"):
        await soon(session.invoke("constant"))


async def test_an_event_that_cannot_be_encoded_is_an_error_to_the_agent_alone(serve):
    async def sloppy(input, ctx):
        for emit in (
            ctx.metric("m", Decimal("NaN")),
            ctx.log("\ud800"),
            ctx.metric("m", 1, dimensions={"a": object()}),
            ctx.progress(-1),
            ctx.log("x" * 2**20),
        ):
            with pytest.raises(arcp.InvalidRequest):
                await emit
            await ctx.log("next")

    raw = await (await serve(sloppy)).raw()
    await raw.submit("sloppy")
    assert (await raw.expect("job.result", "job.error"))["event_seq"] == 6


async def test_text_in_chunks_has_one_id_and_its_size_in_bytes(serve):
    async def accents(input, ctx):
        for _ in range(100):
            await ctx.write("é")
        await ctx.write("", more=False)

    raw = await (await serve(accents)).raw()
    await raw.submit("accents")
    end = (await raw.expect("job.result"))["payload"]
    chunks = [frame["payload"]["body"] for frame in raw.of_type("job.event")]
    assert [chunk["chunk_seq"] for chunk in chunks] == list(range(101))
    assert [chunk["more"] for chunk in chunks] == [True] * 100 + [False]
    assert {chunk["result_id"] for chunk in chunks} == {end["result_id"]}
    assert end["result_size"] == 200 and "result" not in end


async def test_every_frame_of_a_large_write_fits_a_peers_limit(serve):
    async def large(input, ctx):
        await ctx.write("\0" * 2**20 if input == "text" else bytes(2**21))

    raw = await (await serve(large)).raw()
    for form in ("text", "bytes"):
        await raw.submit("large", form)
        await raw.expect("job.result")
    assert max(len(msgspec.json.encode(frame)) for frame in raw.frames) < 2**20


async def raises_midway(input, ctx):
    await ctx.write("part")
    raise OSError("the disk went away")


async def writes_after_closing(input, ctx):
    await ctx.write("part", more=False)
    await ctx.write("more")


async def hides_a_failed_write(input, ctx):
    await ctx.write("part")
    with pytest.raises(arcp.InternalError):
        await ctx.write("x" * 2000)


async def yields_an_object(input):
    yield "part"
    yield {"not": "text"}


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ("raises_midway", "the disk went away"),
        ("writes_after_closing", "closed"),
        ("hides_a_failed_write", "result_size limit of 1000"),
        ("yields_an_object", "text or bytes"),
        ("mixed", "returned a value too"),
    ],
)
async def test_a_broken_stream_is_never_a_success(serve, tmp_path, agent, cause):
    agents = raises_midway, writes_after_closing, hides_a_failed_write, yields_an_object
    session = await (await serve(*agents, limits=arcp.Limits(result_size=1000))).connect()
    job = await session.submit(agent)
    for read in (job.result(), collect(job.stream()), job.save(tmp_path / "out")):
        with pytest.raises(arcp.ARCPError, match=cause):
            await soon(read)
    assert not list(tmp_path.iterdir())


async def test_a_submitter_without_chunks_gets_the_stream_inline_or_the_limit(serve):
    served = await serve()
    raw = await served.raw(features=[])
    await raw.submit("blob", {"bytes": 1000})
    inline = base64.b64decode((await raw.read())["payload"]["result"])
    assert inline == await (await served.connect()).invoke("blob", {"bytes": 1000})
    await raw.submit("blob", {"bytes": 2**21})
    assert "result_chunk" in (await raw.expect("job.error"))["payload"]["message"]


async def test_artifacts_cross_from_every_source(serve, store, tmp_path):
    data = bytes(range(256)) * 5000
    (tmp_path / "in.csv").write_bytes(data)

    async def generated():
        for start in range(0, len(data), 70_001):
            yield data[start : start + 70_001]
            await asyncio.sleep(0)

    session = await (await serve(store=store)).connect()
    for source in (data, tmp_path / "in.csv", generated()):
        ref = await session.put_artifact(source)
        assert (await session.save_artifact(ref, tmp_path / "out")).read_bytes() == data
    assert await session.fetch_artifact(await session.put_artifact(b"")) == b""
    with pytest.raises(arcp.InternalError, match="sha256"):
        await session.fetch_artifact(arcp.ArtifactRef(ref.uri, "0" * 64))
    await session.release_artifact(ref)
    with pytest.raises(arcp.ArtifactNotFound):
        await session.fetch_artifact(ref)


@pytest.mark.parametrize(
    ("piece", "cause"), [({"offset": 3}, "no open upload"), ({"sha256": "0" * 64}, "sha256")]
)
async def test_an_upload_with_data_missing_is_refused(serve, piece, cause):
    raw = await (await serve()).raw(features=["x-vendor.arcp.artifacts"])
    artifact = {"artifact_id": "art_" + "0" * 26}
    await raw.send("x-vendor.arcp.artifact.put", artifact | {"data": "AAAA"} | piece)
    assert cause in (await raw.read())["payload"]["message"]
    await raw.send("x-vendor.arcp.artifact.fetch", artifact)
    assert "no artifact" in (await raw.read())["payload"]["message"]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("what", ["raw", "deep", "details"])
async def test_an_odd_end_does_not_stop_the_node(serve, what):
    async def odd(depth):
        if what == "details":
            raise arcp.InvalidRequest("no", details={"why": nested(depth)})
        return msgspec.Raw(b"<html>") if what == "raw" else nested(depth)

    served = await serve(odd)
    node = served.node
    bystander = await (await served.connect()).submit("sleep", {"seconds": 60})
    for depth in [0] if what == "raw" else range(900, 1000, 2):
        raw = await served.raw(client={"name": "arcp-go-client", "version": "1"})
        ended = node.stats.ended.total()
        await raw.send("job.submit", {"agent": "odd", "input": depth})
        await until(lambda ended=ended: node.stats.ended.total() > ended and len(node.jobs) < 2)
        assert not node.lost, depth
    assert (await bystander.info()).status == "running"
