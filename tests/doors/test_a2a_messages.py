"""Opening messages, late replies and retries: each reaches what its sender meant, and once."""

import asyncio
import json
import re
from dataclasses import dataclass
from typing import Literal

import pytest
from a2a.client import ClientConfig, create_client, minimal_agent_card
from a2a.types import ListTasksRequest, Part, Task
from a2a.utils import errors

import arcp
from arcp.runtime.doors.a2a import sending
from arcp.runtime.service.transfers import Transfers
from tests.doors.a2a_clients import (
    BINDINGS,
    artifact,
    data,
    fold,
    reach,
    request,
    result,
    state,
    told,
)
from tests.support.waiting import TIMEOUT, collect, soon, until
from tests.teams.company import small_company

__all__ = ["reach", "small_company"]

A2A = ["a2a"]


@dataclass
class Order:
    item: str


async def shop(input: None, ctx):
    return [(await ctx.receive(Order)).item for _ in range(2)]


async def two(input: str, ctx):
    return [await ctx.ask(f"Delete {what}?", bool) for what in ("staging", "production")]


async def showing(peer, task, words):
    async def shown():
        found = await peer.get(task)
        return words in str(told(found)) and found

    return await until(shown)


def late(match):
    return pytest.raises(errors.InvalidParamsError, match=f"not taken: .*{match}")


@pytest.mark.parametrize("durable", [False, True])
async def test_an_opening_message_is_read_as_later_ones_are(serve, reach, durable):
    runtime = arcp.Runtime()
    runtime.agent(durable=durable)(shop)
    peer = await reach(await serve(runtime, doors=A2A), "shop")
    for id, first in enumerate(['{"item": "tea"}', data({"item": "tea"})]):
        task = await peer.send(first, id=str(id))
        await peer.send(first, id=str(id))
        await peer.send(first, id=str(id), to=task)
        assert result(await peer.send('{"item": "milk"}', to=task)) == ["tea", "milk"]
    for misfit in ("hello", data({}), Part(raw=b"x")):
        with pytest.raises(errors.A2AError, match="has begun, but without this") as raised:
            await peer.send(misfit)
        task = Task(id=re.search(r"job_\w+", raised.value.message)[0])
        await peer.send(data({"item": "a"}), to=task)
        assert result(await peer.send(data({"item": "b"}), to=task)) == ["a", "b"]


@pytest.mark.parametrize("streaming", [False, True])
async def test_an_opening_message_outlasts_its_caller(serve, reach, monkeypatch, streaming):
    monkeypatch.setattr(sending, "LONGEST_WAIT", TIMEOUT)
    ready = asyncio.Event()

    async def slow(input: None, ctx):
        await ready.wait()
        await ctx.ask(f"Some {(await ctx.receive(Order)).item}?")

    peer = await reach(await serve(slow, doors=A2A), "slow")

    async def listed():
        return (await peer.client.list_tasks(ListTasksRequest())).tasks

    leaving = asyncio.create_task((peer.stream if streaming else peer.send)('{"item": "tea"}'))
    (task,) = await until(listed)
    leaving.cancel()
    await asyncio.wait([leaving])
    await peer.get(task)
    ready.set()
    assert state(await showing(peer, task, "Some tea?")) == "input_required"


async def test_a_misfit_that_came_too_early_is_told_in_the_status(serve, reach):
    async def careful(input: None, ctx):
        await ctx.ask("Ready?", bool)
        return await shop(None, ctx)

    peer = await reach(await serve(careful, doors=A2A), "careful")
    task = await peer.send("yes", to=await peer.send("hello"))
    assert re.search("last one was refused: .*Expected `object`", told(task)[0])


async def test_a_late_approval_does_not_approve_the_next(small_company, reach):
    async def pay(input, ctx):
        paid = [await ctx.ask(f"Pay ${n}?", bool, approvers=["carol", "dave"]) for n in (5, 50000)]
        return [*paid, await ctx.receive()]

    small_company.doors = A2A
    small_company.policies["dave"] = arcp.Policy(agents=[])
    await small_company.start(pay, durable=True)
    alice, carol = [await reach(small_company, "pay", name) for name in ("alice", "carol")]
    dave = await reach(small_company, "pay", "dave", card=alice.card)
    card = minimal_agent_card(dave.url, ["JSONRPC"])
    dave.client = await create_client(card, ClientConfig(httpx_client=dave.http))
    task = await alice.send("go")
    id = told(await carol.send("yes", to=task))[1]["questionId"]
    for _ in range(2):
        with late(rf"'Pay \$5\?' was already answered by carol.*'Pay \$50000\?'.*{id}"):
            await dave.send("yes", to=task, id="late")
        await small_company.restart()
    await dave.send("no", to=task)
    for _ in range(2):
        with late("already answered by dave. You have no open question"):
            await carol.send("yes", to=task)
    assert result(await alice.send("thanks", to=task)) == [True, False, "thanks"]
    with pytest.raises(errors.UnsupportedOperationError, match="already answered by dave"):
        await carol.send("yes", to=task)


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("then", ["ask", "receive"])
async def test_a_reply_after_a_timeout_is_refused_once(serve, reach, durable, then):
    async def timed(input: None, ctx):
        await ctx.ask("Ready?")
        with pytest.raises(arcp.Timeout):
            await ctx.ask("Remind?", timeout=0.01)
        await ctx.receive()  # The opening message is taken only now, but it was sent before.
        return [await (ctx.ask("Close?") if then == "ask" else ctx.receive()) for _ in range(2)]

    runtime = arcp.Runtime()
    runtime.agent(durable=durable)(timed)
    peer = await reach(await serve(runtime, doors=A2A), "timed")

    async def after_the_timeout():
        task = await peer.send("yes", to=await peer.send("hello"), wait=False)
        return await showing(peer, task, "Close?" if then == "ask" else "waits for a message")

    task = await after_the_timeout()
    for _ in range(2):
        with late(r"'Remind\?' has timed out.*new messageId"):
            await peer.send("yes", to=task, id="late")
    await peer.send("a", to=task)
    with late("timed out"):
        await peer.send("yes", to=task, id="late")
    assert result(await peer.send("b", to=task)) == ["a", "b"]

    task = await after_the_timeout()
    marks = {"questionId": told(task)[1]["questionId"]} if then == "ask" else {"inbox": True}
    await peer.send("a", to=task, metadata=marks)
    assert result(await peer.send("b", to=task)) == ["a", "b"]


@pytest.mark.parametrize("binding", BINDINGS)
async def test_the_requests_metadata_picks_a_question(serve, reach, binding):
    async def both(input, ctx):
        return await asyncio.gather(ctx.ask("A?"), ctx.ask("B?"))

    peer = await reach(await serve(both, doors=A2A), "both", binding=binding)
    task = await showing(peer, await peer.send("go"), "otherQuestionIds")
    second = request("b", to=task)
    second.metadata.update({"questionId": told(task)[1]["otherQuestionIds"][0]})
    await collect(peer.client.send_message(second))
    assert result(await peer.send("a", to=task)) == ["a", "b"]


@pytest.mark.parametrize("named", [False, True])
async def test_a_retry_succeeds_and_the_first_value_stands(serve, reach, monkeypatch, named):
    async def form(input, ctx):
        fields = await ctx.ask("Fields?", dict)
        files = [await ctx.ask("File?", arcp.ArtifactRef), await ctx.receive(arcp.ArtifactRef)]
        return [*fields, *(one.size for one in files)]

    uploads, put_all = [], Transfers.put_all
    monkeypatch.setattr(Transfers, "put_all", lambda *all: uploads.append(1) or put_all(*all))
    peer = await reach(await serve(form, doors=A2A), "form")
    task, file = await peer.send("go"), Part(raw=b"abc")
    for id, tries in enumerate([('{"a":1,"b":2}', '{"b":2,"a":1}'), (file, file), (file, file)]):
        marks = {"questionId": told(task)[1]["questionId"]} if named and id < 2 else None
        for part in tries:
            task = await peer.send(part, to=task, id=str(id), metadata=marks)
        if marks:
            with pytest.raises(errors.InvalidParamsError, match="no open question"):
                await peer.send(tries[1] if id == 0 else data({}), to=task, metadata=marks)
    assert (result(task), len(uploads)) == (["a", "b", 3, 3], 2)


@pytest.mark.parametrize("context", [None, "mine"])
async def test_an_opening_message_with_the_ids_that_it_got_is_a_repeat(serve, reach, context):
    peer = await reach(await serve(two, doors=A2A), "two")
    task = await peer.send("yes", id="1", context=context)
    for ids in ({"context": task.context_id}, {"to": task}):
        for again in (
            await peer.send("yes", id="1", **ids),
            fold(await peer.stream("yes", id="1", **ids)),
        ):
            assert (again.id, told(again)) == (task.id, told(task))
        with pytest.raises(errors.InvalidParamsError, match="other content"):
            await peer.send("no", id="1", **ids)
    assert (await peer.send("yes", id="2", context=task.context_id)).id != task.id


@pytest.mark.parametrize("durable", [False, True])
async def test_a_parent_names_the_child_that_it_waits_for(serve, reach, durable):
    async def boss(input, ctx):
        await ctx.status("delegating")
        return await (await ctx.delegate("two", "x"))

    runtime = arcp.Runtime(policy=arcp.Policy(lease={"agent.delegate": ["*"]}))
    runtime.agent(durable=durable, needs={"agent.delegate": ["two*"]})(boss)
    runtime.agent(two)
    served = await serve(runtime, doors=A2A)
    peer = await reach(served, "boss")
    stream, updates = peer.streaming.send_message(request("go")), []
    while "for its child" not in str(told(task := fold(updates))):
        updates.append(await soon(anext(stream)))
    assert (state(task), told(task)[0]) == ("working", "delegating")
    assert told(task)[-1] == told(await peer.get(task))[-1]
    found = told(task)[-1]
    below, child = await reach(served, found["agent"]), Task(id=found["childTaskId"])
    await showing(below, child, "staging")
    for answer in ("yes", "no"):
        await below.send(answer, to=child)
    assert result(fold(updates + await collect(stream))) == [True, False]


async def test_wrapped_data_empty_text_choices_and_a_large_string(serve, reach):
    async def total(numbers: list[int]):
        return sum(numbers)

    async def maybe(text: str | None):
        return repr(text)

    async def paint(colour: Literal["red", "blue"]):
        return colour * 400_000

    async def same(input):
        return input

    served = await serve(total, maybe, paint, same, doors=A2A)
    old = {
        one.__name__: await reach(served, one.__name__, binding=BINDINGS[2])
        for one in (total, maybe, paint, same)
    }
    assert result(await old["total"].send(data({"value": [1, 2]}))) == 3
    assert result(await old["same"].send(data({"value": 1}))) == {"value": 1}
    with pytest.raises(errors.InvalidParamsError, match="Expected `array`"):
        await old["total"].send(data({"value": [1], "more": 2}))
    assert result(await old["maybe"].send("")) == "''"
    assert result(await old["maybe"].send(data(None))) == "None"
    with pytest.raises(errors.InvalidParamsError, match=r"'green' is not among.*blue"):
        await old["paint"].send("green")
    peer = await reach(served, "paint")
    (part,) = artifact(await peer.send(data({"value": "red"})), "result").parts
    assert part.media_type == "application/json"
    assert (await peer.http.get(part.url)).json() == "red" * 400_000


async def test_a_mix_up_of_the_versions_is_named(serve, reach):
    peer = await reach(await serve(two, doors=A2A), "two")
    peer.http.headers.pop("A2A-Version", None)
    params = {"message": {"messageId": "1", "role": "user", "parts": [{"text": "x"}]}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    for path, body, code in [("", call, -32009), ("/message:send", params, 400)]:
        error = (await peer.http.post(peer.url + path, json=body)).json()["error"]
        assert error["code"] == code and "header A2A-Version: 1.0" in error["message"]
        error = (await peer.post(json.dumps(body), path)).json()["error"]
        assert "ROLE_USER" in error["message"]
    assert "A2A-Version" in (await peer.http.get(f"{peer.url}/tasks")).text
