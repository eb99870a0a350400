"""Agents as MCP tools: their schemas, inputs, results and errors."""

import base64
import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import jsonschema
import msgspec
import pydantic
import pytest
from mcp import MCPError

import arcp
from arcp import Policy
from arcp.runtime.doors.mcp import schemas
from arcp.runtime.doors.mcp.jobs import LARGEST_VALUE, Agent
from tests.doors.mcp_clients import (
    HANDSHAKE,
    Progress,
    error_of,
    in_each_era,
    job_id,
    job_resource,
    over_http,
    reply_in,
    texts,
    wire,
)
from tests.support.waiting import until
from tests.teams.company import small_company

__all__ = ["small_company"]


@pytest.fixture
def start(serve):
    async def started(*agents, **settings):
        runtime = arcp.Runtime(auth=lambda token: arcp.Principal(token), **settings)
        for agent in agents:
            runtime.agent(agent)
        return await serve(runtime, doors=["mcp"])

    return started


class Tree(msgspec.Struct):
    name: str
    below: list["Tree"] = []


class Chain(pydantic.BaseModel):
    next: "Chain | None" = None


async def tree(input: Tree) -> Tree:
    """Return the tree."""
    return input


async def chain(input: Chain) -> Chain:
    return input


async def forest(input: list[Tree]) -> list[Tree]:
    return input


async def either(input: Tree | int | None = None) -> Tree | int | None:
    return input


async def counts(input: dict[str, int]) -> dict[str, int]:
    return input


async def double(input: int = 21) -> int:
    return 2 * input


async def anything(input: Any = None):
    return input


async def nothing(input: None = None) -> str:
    return "done"


LEAF = {"name": "leaf", "below": []}
CALLS = [
    ("tree", {"name": "top", "below": [LEAF]}, {"name": "top", "below": [LEAF]}),
    ("chain", {"next": {}}, {"next": {"next": None}}),
    ("chain", None, {"next": None}),
    ("forest", {"input": [LEAF]}, {"result": [LEAF]}),
    ("either", {"input": LEAF}, {"result": LEAF}),
    ("either", {"input": 3}, {"result": 3}),
    ("either", {}, {"result": None}),
    ("counts", {"input": 1}, {"input": 1}),
    ("counts", {}, {}),
    ("double", {"input": 2**70}, {"result": 2**71}),
    ("double", {}, {"result": 42}),
    ("anything", {"input": {"a": None}}, {"a": None}),
    ("anything", {"a": 1, "input": 2}, {"a": 1, "input": 2}),
    ("anything", {"input": [1]}, None),
    ("nothing", {}, {"result": "done"}),
]


@in_each_era
async def test_any_input_and_result_becomes_an_object_that_fits_its_schema(start, era):
    served = await start(tree, chain, forest, either, counts, double, anything, nothing)
    async with over_http(served.root, era) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        for name, arguments, expected in CALLS:
            jsonschema.validate(arguments or {}, tools[name].input_schema)
            result = await client.call_tool(name, arguments)
            assert (result.is_error, result.structured_content) == (False, expected), name
            assert (await job_resource(client, job_id(result)))["status"] == "success"
        assert texts(await client.call_tool("anything", {"input": [1]})) == ["[1]"]
        assert texts(await client.call_tool("nothing")) == ["done"]
    assert tools["tree"].description == "Return the tree."
    assert tools["forest"].input_schema["required"] == ["input"]
    assert "required" not in tools["double"].input_schema
    assert tools["nothing"].input_schema["properties"] == {}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"input": [{"name": 1}]}, tools["forest"].input_schema)


@in_each_era
async def test_each_caller_has_just_the_tools_of_its_policy(serve, era):
    policies = {"alice": Policy(), "bob": Policy(agents=["tree", "double@2"])}
    runtime = arcp.Runtime(
        auth=lambda name: arcp.Principal(name), policy=lambda who: policies[who.name]
    )
    for agent in (tree, forest, double):
        runtime.agent(agent)
    runtime.agent(name="double", version="2")(nothing)
    served = await serve(runtime, doors=["mcp"])
    async with over_http(served.root, era) as alice, over_http(served.root, era, "bob") as bob:
        listed = await alice.list_tools()
        assert [tool.name for tool in listed.tools] == ["tree", "forest", "double"]
        assert (listed.ttl_ms, listed.cache_scope) == (0, "private")
        assert [tool.name for tool in (await bob.list_tools()).tools] == ["tree", "double"]
        assert texts(await bob.call_tool("double")) == ["done"]
        for name in ("forest", "missing"):
            with pytest.raises(MCPError, match=f"AGENT_NOT_AVAILABLE: .*{name}") as raised:
                await bob.call_tool(name)
            assert raised.value.code == -32602


@in_each_era
async def test_bad_input_and_failed_jobs_are_tool_errors(start, era):
    async def fails(input: str, ctx) -> int:
        await ctx.say("So far so good.")
        raise arcp.ARCPError("no stock", code="SOLD_OUT", details={"item": input})

    async def lies(input: None = None) -> Tree:
        return {"name": 3}

    served = await start(tree, double, fails, lies)
    async with over_http(served.root, era) as client:
        assert "name" in error_of(await client.call_tool("tree", {"name": 1}))["message"]
        assert "name" in error_of(await client.call_tool("tree", {}))["message"]
        error = error_of(await client.call_tool("double", {"number": 1}))
        assert error["code"] == "INVALID_REQUEST" and "`number`" in error["message"]
        failed = await client.call_tool("fails", {"input": "tea"})
        assert error_of(failed) == {
            "code": "SOLD_OUT",
            "message": "no stock",
            "retryable": False,
            "details": {"item": "tea"},
        }
        assert job_id(failed) in texts(failed)[0] and texts(failed)[1] == "So far so good."
        assert (await job_resource(client, job_id(failed)))["error"] == error_of(failed)
        misfit = await client.call_tool("lies")
        assert "$.name" in error_of(misfit)["message"] and texts(misfit)[1] == '{"name":3}'


async def streams(input: tuple[str, int], ctx):
    kind, size = input
    piece = "é" * size if kind == "text/plain" else b"\xff" * size
    await ctx.write(piece, content_type=kind)
    await ctx.write(piece)


@in_each_era
async def test_streamed_results_come_whole_within_the_bound(start, era):
    async def lines(input: tuple[int, int]) -> list[str]:
        return ["x" * input[1]] * input[0]

    served = await start(streams, lines)
    async with over_http(served.root, era) as client:
        result = await client.call_tool("streams", {"input": ["text/plain", 3]})
        assert texts(result) == ["é" * 6]
        read = await client.read_resource(f"arcp://jobs/{job_id(result)}")
        assert read.contents[1].text == "é" * 6
        (image,) = (await client.call_tool("streams", {"input": ["image/png", 2]})).content
        assert (image.type, base64.b64decode(image.data)) == ("image", b"\xff" * 4)
        (blob,) = (await client.call_tool("streams", {"input": ["font/woff", 1]})).content
        assert (blob.resource.mime_type, blob.resource.blob) == ("font/woff", "//8=")
        large = await client.call_tool(
            "lines", {"input": [900, 1000]}, progress_callback=Progress()
        )
        assert large.structured_content == {"result": ["x" * 1000] * 900}

        many = await client.call_tool("lines", {"input": [60_000, 0]})
        assert "only as text" in error_of(many)["message"]
        assert json.loads(texts(many)[1]) == [""] * 60_000
        huge = await client.call_tool("streams", {"input": ["font/woff", LARGEST_VALUE // 2 + 1]})
        assert f"arcp result {job_id(huge)}" in error_of(huge)["message"]
        described = await job_resource(client, job_id(huge))
        assert (described["status"], described["error"]) == ("success", error_of(huge))


async def test_what_is_too_large_for_an_event_comes_as_json_or_in_parts(start):
    async def long(input: None, ctx) -> str:
        await ctx.put_artifact(b"\xff" * 800_000)
        return text

    async def joined(uri):
        found, uri = [], f"{uri}?offset=0"
        while uri:
            part = (await client.read_resource(uri)).contents[0]
            found.append(
                part.text.encode() if hasattr(part, "text") else base64.b64decode(part.blob)
            )
            uri = (part.meta or {}).get("arcp/next")
        return b"".join(found)

    text = "€\n" * 250_001
    served = await start(long)
    async with over_http(served.root) as client:
        result = await client.call_tool("long", progress_callback=Progress())
        assert result.structured_content == {"result": text}
    async with over_http(served.root, HANDSHAKE) as client:
        result = await client.call_tool("long")
        job, file = f"arcp://jobs/{job_id(result)}", result.content[1].uri
        assert f"{job}?offset=0" in error_of(result)["message"]
        assert f"{job}?offset=0" in (await job_resource(client, job_id(result)))["error"]["message"]
        assert json.loads(await joined(job)) == text
        with pytest.raises(MCPError, match="read it in parts"):
            await client.read_resource(file)
        assert await joined(file) == b"\xff" * 800_000


@in_each_era
async def test_artifacts_are_resources_within_the_bound(start, era):
    async def files(input: None, ctx):
        await ctx.put_artifact(b"\xff\x00", name="small.bin")
        await ctx.put_artifact(bytes(LARGEST_VALUE + 1), name="large.bin")

    served = await start(files)
    async with over_http(served.root, era) as client:
        small, large = (await client.call_tool("files")).content
        assert (small.name, small.size) == ("small.bin", 2)
        assert (await client.read_resource(small.uri)).contents[0].blob == "/wA="
        with pytest.raises(MCPError, match=f"arcp artifact get {large.uri}"):
            await client.read_resource(large.uri)
        with pytest.raises(MCPError, match="JOB_NOT_FOUND") as raised:
            await client.read_resource("arcp://jobs/job_0")
        assert raised.value.code == (-32002 if era == HANDSHAKE else -32602)
        with pytest.raises(MCPError, match="a resource is arcp://jobs/ID"):
            await client.read_resource("file:///notes.txt")


async def test_progress_rises_and_text_is_taken_back(start):
    async def talks(input: None, ctx):
        for current, total in ((5, 5), (5, 5), (1, 10)):
            await ctx.progress(current, total=total)
        await ctx.say("a" * 20_000)

        async def flaky():
            await ctx.say("wrong" if not tries else "right")
            tries.append(1)
            if len(tries) == 1:
                raise arcp.InternalError("once")

        await ctx.step("flaky", flaky, retry=arcp.Retry(attempts=2, delay=0))

    tries = []
    served = await start(talks)
    async with wire(served.root) as client:
        params = {"name": "talks", "_meta": {"progressToken": 7}}
        message = {"id": 1, "method": "tools/call", "params": params}
        response = await client.post(message, mcp_session_id=await client.session())
    lines = [line for line in response.text.splitlines() if line.startswith("data:")]
    *notes, reply = [json.loads(line.removeprefix("data:")) for line in lines]
    notes = [note["params"] for note in notes]
    numbers = [note["progress"] for note in notes]
    assert numbers == sorted(set(numbers))
    assert all(note["progress"] <= note.get("total", 1) for note in notes)
    said = ""
    for note in notes:
        if change := note["_meta"].get("arcp/said"):
            said = said[: change["keep"]] + change["text"]
    assert said == "a" * 20_000 + "right" == reply["result"]["content"][0]["text"]
    assert notes[-1]["message"] == said[-400:]


async def test_the_job_gets_its_input_as_written_and_its_trace(start):
    async def price(input: Decimal, ctx) -> str:
        return f"{input} {ctx.trace_id}"

    async def length(input: list[int]) -> int:
        return len(input)

    served, trace = await start(price, length), "ab" * 16
    async with wire(served.root) as client:
        session = await client.session()
        call = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%b}}'
        exact = call % b'"price","arguments":{"input":0.10000000000000000000001}'
        parent = f"00-{trace}-{'cd' * 8}-01"
        reply = reply_in(await client.post(exact, mcp_session_id=session, traceparent=parent))
        assert reply["result"]["content"][0]["text"] == f"0.10000000000000000000001 {trace}"
        large = call % (b'"length","arguments":{"input":[%b0]}' % (b"0," * 600_000))
        reply = reply_in(await client.post(large, mcp_session_id=session))
        assert reply["result"]["structuredContent"] == {"result": 600_001}


async def test_an_argument_that_its_schema_puts_in_a_header_must_match_it(start):
    class Query(pydantic.BaseModel):
        region: str = pydantic.Field(json_schema_extra={"x-mcp-header": "Region"})

    async def query(input: Query) -> str:
        return input.region

    served = await start(query)
    async with over_http(served.root) as client:
        await client.list_tools()
        assert texts(await client.call_tool("query", {"region": "north"})) == ["north"]
    async with (
        wire(served.root) as client,
        client.stateless_call("query", {"region": "north"}, mcp_param_region="south") as response,
    ):
        await response.aread()
    assert response.status_code == 400 and "does not match" in response.json()["error"]["message"]


async def test_what_is_not_mcp_is_refused_in_its_form(start):
    served = await start(double)
    call = {"id": 1, "method": "tools/call"}
    async with wire(served.root) as client:
        session = await client.session()
        for message, status, word in [
            (b"{", 400, "Parse error"),
            (b"[]", 400, "JSON-RPC"),
            (b'{"params":{"arguments":{"a":}}}', 400, "INVALID_REQUEST"),
            (call | {"params": {"name": "double", "arguments": [1]}}, 200, "Invalid"),
            (call | {"params": {"name": "double", "_meta": {"a": "x" * 40_000}}}, 413, "32768"),
            (
                call | {"params": {"name": "double", "_meta": {"a": [0] * 30_000}}},
                400,
                "field_items",
            ),
        ]:
            response = await client.post(message, mcp_session_id=session)
            assert response.status_code == status, message
            assert word in reply_in(response)["error"]["message"]
        response = await client.http.post(client.url + "/more")
        assert (response.status_code, response.json()["error"]["code"]) == (404, -32600)
        response = await client.http.post(client.url, headers={"Authorization": ""})
        assert response.status_code == 401
        assert response.json()["error"]["data"]["code"] == "UNAUTHENTICATED"


async def test_a_client_from_before_links_gets_the_artifact_named(start):
    async def files(input: None, ctx):
        await ctx.put_artifact("text", name="a.txt")

    served = await start(files)
    async with wire(served.root) as client:
        message = {"id": 1, "method": "tools/call", "params": {"name": "files"}}
        response = await client.post(message, mcp_session_id=await client.session("2025-03-26"))
    (block,) = reply_in(response)["result"]["content"]
    assert block["text"].startswith("a.txt is the resource arcp://artifacts/art_")


@pytest.mark.parametrize(
    ("policy", "granted"),
    [(None, {}), (Policy(lease={"tool.call": ["refund"]}), {"tool.call": ["refund"]})],
)
async def test_a_job_has_only_the_needs_that_a_policy_grants(small_company, policy, granted):
    small_company.doors, small_company.policies["alice"] = ["mcp"], policy or Policy()
    await small_company.start(nothing, needs={"tool.call": ["refund", "wire"], "model.use": ["*"]})
    async with over_http(small_company.root) as client:
        progress = Progress()
        result = await client.call_tool("nothing", progress_callback=progress)
        await until(lambda: progress)
    assert await progress.job_id() == job_id(result)
    assert (await small_company.session.subscribe(job_id(result))).lease == granted


class Awkward(pydantic.BaseModel):
    format: datetime
    pattern: Annotated[str, pydantic.Field(pattern="(?P<word>a+)")]
    step: Annotated[float, pydantic.Field(multiple_of=0.1)]
    ids: set[int]
    by_name: dict[Annotated[str, pydantic.Field(pattern="(?i)a")], int]


def test_schemas_have_only_what_each_validator_reads_alike():
    def tool_of(kind):
        given = arcp.typed.schema(kind), arcp.typed.schema(kind, written=True)
        return schemas.tool_of(Agent("tool", None, *given, False))

    pair = tool_of(tuple[int, str])
    for schema, name in ((pair.input_schema, "input"), (pair.output_schema, "result")):
        jsonschema.Draft7Validator(schema).validate({name: [1, "a"]})
        for misfit in (["a", 1], [1, "a", 2]):
            assert not jsonschema.Draft202012Validator(schema).is_valid({name: misfit})
    assert tool_of(datetime).output_schema["properties"]["result"] == {"type": "string"}
    awkward = tool_of(Awkward)
    fields = awkward.output_schema["properties"]
    assert list(fields) == list(Awkward.model_fields)
    assert {key for field in fields.values() for key in field} == {"title", "type", "items"}
    assert "(?P<word>a+)" in awkward.input_schema["properties"]["pattern"]["description"]
    assert "pattern" not in awkward.input_schema["properties"]["pattern"]


async def test_a_misspelt_or_missing_argument_is_named(start):
    @dataclass
    class Query:
        dry_run: bool = False

    class Aliased(pydantic.BaseModel):
        user_id: int = pydantic.Field(0, alias="userId")

    class Nested(pydantic.BaseModel):
        user_id: int = pydantic.Field(validation_alias=pydantic.AliasPath("user", "id"))

    class Open(pydantic.BaseModel, extra="allow"):
        name: str = ""

    async def search(input: Query) -> bool:
        return input.dry_run

    async def aliased(input: Aliased) -> int:
        return input.user_id

    async def nested(input: Nested) -> int:
        return input.user_id

    async def lenient(input: Open) -> int:
        return input.more

    served = await start(search, aliased, nested, lenient, nothing, forest)
    async with over_http(served.root) as client:
        for name, arguments, words in [
            ("search", {"dryRun": True}, "only `dry_run`: Object contains unknown field `dryRun`"),
            ("aliased", {"user_id": 1}, "takes only `userId`"),
            ("nothing", {"x": 1}, "takes no arguments"),
            ("forest", {}, "needs the argument `input`"),
        ]:
            assert words in error_of(await client.call_tool(name, arguments))["message"]
        assert not (await client.list_resources()).resources
        for name, arguments in [
            ("aliased", {"userId": 1}),
            ("nested", {"user": {"id": 1}}),
            ("lenient", {"more": 1}),
        ]:
            assert texts(await client.call_tool(name, arguments)) == ["1"]
