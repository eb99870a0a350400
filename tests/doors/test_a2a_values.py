"""What goes into a task and what comes out of it, at every size, and bad requests."""

import json
from dataclasses import dataclass

import pytest
from a2a.types import Part
from a2a.utils import errors
from hypothesis import given
from hypothesis import strategies as st

import arcp
from arcp.piecewise import pacing
from arcp.runtime.doors.a2a import inputs, tasks
from tests.doors.a2a_clients import (
    BINDINGS,
    artifact,
    data,
    fold,
    reach,
    result,
    state,
    text,
)

__all__ = ["reach"]

A2A = ["a2a"]


@dataclass
class Order:
    count: int
    note: str = ""


@dataclass
class Scan:
    pages: list[arcp.ArtifactRef]
    dpi: int = 0


async def order(input: Order):
    return repr(input)


async def same(input):
    return input


def rpc(parts, method="SendMessage"):
    message = b'{"messageId":"%d","role":"ROLE_USER","parts":%b}' % (hash(parts), parts)
    return b'{"jsonrpc":"2.0","id":7,"method":"%b","params":{"message":%b}}' % (
        method.encode(),
        message,
    )


@pytest.mark.parametrize("binding", BINDINGS)
async def test_text_and_data_become_the_input(serve, reach, binding):
    served = await serve(order, same, doors=A2A)
    typed, untyped = [await reach(served, one, binding=binding) for one in ("order", "same")]
    sent = data({"count": 3, "note": '3.0, "4.0"]'})
    assert result(await typed.send(sent)) == repr(Order(3, '3.0, "4.0"]'))
    assert result(await typed.send('{"count": 4}')) == repr(Order(4))
    assert result(await untyped.send("42", "é")) == "42\né"
    assert result(await untyped.send(data([1.5, None]))) == [1.5, None]
    with pytest.raises(errors.InvalidParamsError, match=r'not JSON.*takes .*"count"'):
        await typed.send("three kettles")
    with pytest.raises(errors.InvalidParamsError, match="missing required field `count`"):
        await typed.send(data({}))
    with pytest.raises(errors.InvalidParamsError, match="not a mixture"):
        await typed.send("quickly", sent)
    for part in (Part(url=typed.url), Part(raw=b"x")):
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await typed.send(part)


@given(
    st.recursive(
        st.floats(allow_nan=False, allow_infinity=False) | st.text('\\",.0]1', max_size=8),
        st.lists,
        max_leaves=12,
    ),
    st.integers(3, 9),
)
def test_only_whole_numbers_lose_their_point(value, window):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration) as end:
        patch.setattr(inputs, "_SCANNED_AT_ONCE", window)
        steps = pacing.steps(inputs._with_integers(json.dumps([value, 1.05, 3.0]).encode()))
        while True:
            next(steps)
    assert json.loads(end.value.value) == [value, 1.05, 3] and end.value.value.endswith(b" 3]")


async def test_no_number_is_rounded_and_large_values_go_as_json_text(serve, reach):
    peer = await reach(await serve(same, doors=A2A), "same")
    for value in ({"id": 2**53 + 1}, list(range(30_000)), json.loads("[" * 40 + "]" * 40)):
        reply = await peer.post(rpc(json.dumps([{"data": value}]).encode()))
        (part,) = reply.json()["result"]["task"]["artifacts"][0]["parts"]
        assert (json.loads(part["text"]), part["mediaType"]) == (value, "application/json")


@pytest.mark.parametrize("binding", BINDINGS)
async def test_files_go_in_and_come_out(serve, reach, binding):
    async def double(file: arcp.ArtifactRef, ctx):
        content = await ctx.fetch_artifact(file) * 2
        return await ctx.put_artifact(content, content_type=file.content_type, name="twice.png")

    async def scan(input: Scan):
        return [input.dpi, *(page.size for page in input.pages)]

    served = await serve(double, scan, same, doors=A2A)
    peer = await reach(served, "double", binding=binding)
    content = bytes(range(256)) * 5000
    file = Part(raw=content, filename="once.png", media_type="image/png")
    task = await peer.send(file, id="once")
    assert (await peer.send(file, id="once")).id == task.id
    with pytest.raises(errors.InvalidParamsError, match="other content"):
        await peer.send(Part(raw=content[::-1], media_type="image/png"), id="once")
    (part,) = artifact(task, "twice.png").parts
    got = await peer.http.get(part.url)
    assert (got.content, got.headers["content-type"]) == (content * 2, "image/png")

    passed_on = await (await reach(served, "same")).send(data(result(task)))
    assert artifact(passed_on, "twice.png").parts[0].url.endswith(part.url.rpartition("/")[2])
    scanner = await reach(served, "scan", binding=binding)
    assert result(await scanner.send(Part(raw=b"a"), data({"dpi": 300}), file)) == [300, 1, 1280000]


@pytest.mark.parametrize("piece", ["é" * 500, b"\xff" * 1000], ids=["text", "bytes"])
@pytest.mark.parametrize("count", [3, 1200])
async def test_a_streamed_result_comes_in_chunks_and_a_large_one_by_a_url(
    serve, reach, piece, count
):
    async def export(input, ctx):
        for _ in range(count // 3):
            await ctx.write(piece * 3, content_type="text/csv")

    def content(parts):
        return b"".join(part.raw or part.text.encode() for part in parts)

    expected = (piece if isinstance(piece, bytes) else piece.encode()) * count
    peer = await reach(await serve(export, doors=A2A), "export")
    updates = await peer.stream("go")
    task = fold(updates)
    assert content(artifact(task, "result").parts) == expected
    assert updates[-2].artifact_update.last_chunk
    (part,) = artifact(await peer.get(task), "result").parts
    assert (part.media_type, bool(part.url)) == ("text/csv", len(expected) > tasks.ROOM)
    assert ((await peer.http.get(part.url)).content if part.url else content([part])) == expected


async def test_text_that_is_taken_back_is_replaced(serve, reach):
    async def stutter(input, ctx):
        tries = []

        async def attempt(word):
            tries.append(word)
            await ctx.say(word if tries.count(word) > 1 else "wrong ")
            if tries.count(word) == 1:
                raise ValueError("again")

        for word in ("one ", "two "):
            await ctx.step(word, attempt, word, retry=arcp.Retry(2, delay=0.001))
            await ctx.say("and ")

    runtime = arcp.Runtime()
    runtime.agent(durable=True)(stutter)
    peer = await reach(await serve(runtime, doors=A2A), "stutter")
    updates = await peer.stream("go")
    task = fold(updates)
    assert "wrong" in str(updates)
    linked = await peer.http.get(f"{peer.url}/tasks/{task.id}/text")
    assert text(task) == text(await peer.get(task)) == linked.text == "one and two and "


async def test_a_long_log_gives_a_small_task_whose_urls_have_it_all(serve, reach):
    async def ramble(input, ctx):
        await ctx.put_artifact("a", name="first")
        for index in range(30):
            await ctx.say("x" * 100_000)
            await ctx.put_artifact("b", name=f"middle{index}")
        for _ in range(80):
            await ctx.log("x" * 900_000)
        await ctx.put_artifact("c", name="last")

    peer = await reach(await serve(ramble, doors=A2A), "ramble")
    task = await peer.send("go")
    assert state(task) == "completed" and task.ByteSize() < 10_000
    assert [artifact(task, name).parts[0].raw for name in ("first", "last")] == [b"a", b"c"]
    said, files = [await peer.http.get(artifact(task, n).parts[0].url) for n in ("text", "files")]
    assert said.text == "x" * 3_000_000
    listed = [json.loads(line) for line in files.text.splitlines()]
    assert len(listed) == 32 and (await peer.http.get(listed[20]["url"])).text == "b"


BAD_CALLS = {
    b"": -32700,
    b'{"jsonrpc":': -32700,
    b'{"jsonrpc":"2.0","id":"\\ud800","method":"GetTask"}': -32700,
    b"[]": -32600,
    b'{"jsonrpc":"1.0","id":7}': -32600,
    b'{"jsonrpc":"2.0","id":7,"method":"Nothing"}': -32601,
    b'{"jsonrpc":"2.0","id":7,"method":"GetTask","params":{"id":5}}': -32602,
    b'{"jsonrpc":"2.0","id":7,"method":"GetTask","params":{"id":"\\u0000"}}': -32001,
    b'{"jsonrpc":"2.0","id":7,"method":"GetTask","params":{"id":"%b"}}' % (b"x" * 20_000): -32602,
    b'{"jsonrpc":"2.0","id":7,"method":"SendMessage","params":{}}': -32602,
    rpc(b'[{"text":"x"}]', "message/send"): -32602,
    rpc(b"[]"): -32602,
    rpc(b"5"): -32602,
    rpc(b"[{}]"): -32602,
    rpc(b'[{"text":5}]'): -32602,
    rpc(b'[{"text":"a"},null,{"text":"b"}]'): -32602,
    rpc(b'[{"text":"\xff"}]'): -32602,
    rpc(b"[%b{}]" % (b'{"text":"x"},' * 100)): -32602,
    rpc(b'[{"data":%b}]' % (b"[" * 5000 + b"]" * 5000)): -32602,
}


async def test_bad_requests_get_the_protocols_errors(serve, reach, caplog):
    async def take(file: arcp.ArtifactRef): ...

    served = await serve(same, take, doors=A2A, limits=arcp.Limits(frame_size=1024**2))
    peer = await reach(served, "same")
    assert {b: (await peer.post(b)).json()["error"]["code"] for b in BAD_CALLS} == BAD_CALLS
    for body in BAD_CALLS:
        for path in ("/message:send", "/message:stream"):
            assert (await peer.post(body, path)).json()["error"]["code"] == 400, body[:99]
    form = await peer.http.post(peer.url, data={"text": "go"})
    assert form.json()["error"]["code"] == -32005
    large = await peer.post(rpc(b'[{"text":"%b"}]' % (b"x" * 1024**2)))
    assert large.status_code == 413 and "frame_size" in large.json()["error"]["message"]
    unreadable = await (await reach(served, "take")).post(rpc(b'[{"raw":"*"}]'))
    assert "not base64" in unreadable.json()["error"]["message"]
    missing = ["", "Same", "none/.well-known/agent-card.json", "same/x", "same/artifacts/x"]
    for path in [*missing, "same/tasks/x/text"]:
        assert (await peer.http.get(f"{served.root}a2a/{path}")).json()["error"]["code"] == 404
    assert not [one for one in caplog.records if one.levelname in ("WARNING", "ERROR")]
