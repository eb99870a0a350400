"""Tasks from their start to their end, with the official client."""

import asyncio
import runpy
from typing import Literal

import pytest
import uvicorn
from a2a.types import CancelTaskRequest, ListTasksRequest, Task, TaskState
from a2a.utils import errors
from fastapi import FastAPI

import arcp
from arcp.runtime.doors.a2a import streams
from tests.doors.a2a_clients import (
    BINDINGS,
    artifact,
    data,
    fold,
    plain,
    reach,
    request,
    result,
    state,
    text,
    told,
)
from tests.doors.app import TOKENS, report
from tests.durable.deployment import deployment, forever, on_each_database
from tests.support.serving import ROOT
from tests.support.waiting import collect, soon, until

__all__ = ["deployment", "on_each_database", "reach"]

A2A = ["a2a"]


async def idle(input, ctx):
    await ctx.status("idling")
    await forever()


def assert_reported(task):
    assert (state(task), text(task)) == ("completed", "Drafting tea. Calling it Leaves.")
    (file,) = artifact(task, "report.md").parts
    assert (file.filename, file.media_type) == ("report.md", "text/markdown")
    assert file.raw == b"# Leaves\n\nAll about tea.\n"


@pytest.mark.parametrize("binding", BINDINGS)
async def test_a_task_streams_asks_and_returns_a_file(serve, reach, binding):
    peer = await reach(
        await serve(report, doors=A2A, tokens=TOKENS), "report", "alice-token", binding
    )
    updates = await peer.stream("tea")
    task = fold(updates)
    assert (state(updates[0].task), state(task)) == ("submitted", "input_required")
    assert ["drafting", {"current": 1, "total": 2}] in [told(one.status_update) for one in updates]
    prompt, question = told(task)
    assert (prompt, question["schema"]) == ("Which title?", {"type": "string"})
    assert text(task) == "Drafting tea. "

    assert_reported(fold(await peer.stream("Leaves", to=task)))
    assert_reported(whole := await peer.get(task))
    assert [one.parts[0].text for one in whole.history] == ["tea", "Which title?", "Leaves"]
    assert len((await peer.get(task, history_length=1)).history) == 1
    assert_reported(await peer.send("Leaves", to=await peer.send("tea")))


@pytest.mark.parametrize("crash", [False, True])
async def test_a_task_outlasts_a_restart(on_each_database, reach, crash):
    deployment = on_each_database
    deployment.doors = A2A
    await deployment.start(report, durable=True)
    peer = await reach(deployment, "report")
    task = await peer.send("tea", id="first", context="teatime")
    await deployment.restart(crash=crash)
    again = await peer.send("tea", id="first", context="teatime")
    assert (again.id, again.context_id, told(again)) == (task.id, "teatime", told(task))
    assert_reported(fold(await peer.stream("Leaves", to=task, id="second")))
    await deployment.restart(crash=crash)
    assert_reported(await peer.send("Leaves", to=task, id="second"))


@pytest.mark.parametrize("binding", BINDINGS)
async def test_a_stream_that_a_stop_ends_gets_an_error(deployment, reach, binding):
    deployment.doors = A2A
    await deployment.start(report, durable=True)
    peer = await reach(deployment, "report", binding=binding)
    stream = peer.subscribe(task := await peer.send("tea"))
    assert state((await soon(anext(stream))).task) == "input_required"
    await deployment.restart()
    with pytest.raises(errors.InternalError, match="shutting down"):
        await collect(stream)
    stream = peer.subscribe(task)
    first = await soon(anext(stream))
    await peer.send("Leaves", to=task, wait=False)
    assert_reported(fold([first, *await collect(stream)]))


async def test_any_node_answers_for_a_task(serve, reach, postgres_store):
    worker = arcp.Runtime(store=postgres_store)
    worker.agent(durable=True)(report)
    one = await reach(await serve(worker, doors=A2A), "report")
    other = await reach(await serve(arcp.Runtime(store=postgres_store), doors=A2A), "report")
    task = fold(await other.stream("tea", id="first"))
    assert (await one.send("tea", id="first")).id == task.id
    stream = other.subscribe(task)
    first = await soon(anext(stream))
    for done in await asyncio.gather(*(it.send("Leaves", to=task, id="a") for it in (one, other))):
        assert_reported(done)
    assert_reported(fold([first, *await collect(stream)]))
    cancelled = await other.client.cancel_task(CancelTaskRequest(id=(await one.send("tea")).id))
    assert state(cancelled) == "canceled"


async def test_a_message_id_starts_one_job_for_each_caller_agent_and_context(serve, reach):
    served = await serve(report, idle, doors=A2A, tokens=TOKENS)
    alice, bob = [await reach(served, "report", token) for token in TOKENS]
    first, again = await asyncio.gather(alice.send("tea", id="1"), alice.send("tea", id="1"))
    assert (first.id, first.context_id) == (again.id, again.context_id)
    others = [
        await bob.send("tea", id="1"),
        await alice.send("tea", id="1", context="other"),
        await (await reach(served, "idle", "alice-token")).send("tea", id="1", wait=False),
    ]
    assert len({first.id, *(one.id for one in others)}) == 4
    with pytest.raises(errors.InvalidParamsError, match=f"started task {first.id}") as raised:
        await alice.send("coffee", id="1")
    assert raised.value.data["code"] == "DUPLICATE_KEY"
    with pytest.raises(errors.InvalidParamsError, match="another contextId"):
        await alice.send("Leaves", to=first, context="other")


async def test_answers_are_read_by_type_and_a_retry_never_answers_the_next(serve, reach):
    async def survey(input, ctx):
        kinds = [bool, bool, int, Literal["red", "green"], str, dict[str, int]]
        return [await ctx.ask("And?", kind) for kind in kinds]

    peer = await reach(await serve(survey, doors=A2A), "survey")
    task = await peer.send("go")
    with pytest.raises(errors.InvalidParamsError, match="yes or no, not 'maybe'"):
        await peer.send("maybe", to=task)
    second = await peer.send("Yes", to=task, id="once")
    assert told(second) != told(task)
    assert told(await peer.send("Yes", to=task, id="once")) == told(second)
    await peer.send("n", to=task)
    with pytest.raises(errors.InvalidParamsError, match="Expected `int`"):
        await peer.send("1.5", to=task)
    for answer in ("12", " green ", "null"):
        await peer.send(answer, to=task)
        await peer.send("Yes", to=task, id="once")
    done = await peer.send(data({"n": 3}), to=task)
    assert result(done) == [True, False, 12, "green", "null", {"n": 3}]
    with pytest.raises(errors.UnsupportedOperationError, match="has ended as success"):
        await peer.send("more", to=task)


async def test_metadata_picks_one_of_several_questions(serve, reach):
    async def both(input, ctx):
        return await asyncio.gather(ctx.ask("First?"), ctx.ask("Second?"), ctx.ask("Third?"))

    peer = await reach(await serve(both, doors=A2A), "both")
    task = await peer.send("go")

    async def with_all_open():
        prompt, question = told(await peer.get(task))
        return len(question.get("otherQuestionIds", ())) == 2 and (prompt, question)

    prompt, question = await until(with_all_open)
    assert prompt == "First?"
    with pytest.raises(errors.InvalidParamsError, match="no open question"):
        await peer.send("x", to=task, metadata={"questionId": "ask_none"})
    await peer.send("c", to=task, metadata={"questionId": question["otherQuestionIds"][1]})
    assert told(await peer.send("a", to=task))[0] == "Second?"
    assert result(await peer.send("b", to=task)) == ["a", "b", "c"]


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_chat_example_works_turn_by_turn(serve, reach, tmp_path, monkeypatch, streaming):
    monkeypatch.chdir(tmp_path)
    runtime = runpy.run_path(str(ROOT / "examples/chat.py"))["runtime"]
    peer = await reach(await serve(runtime, doors=A2A), "chat")

    async def say(words, **options):
        if streaming:
            return fold(await peer.stream(words, **options))
        return await peer.send(words, **options)

    task = await say("hello")
    assert (state(task), told(task)[0]) == ("input_required", "The task waits for a message.")
    assert text(task).endswith("I know only of a kettle and a teapot. \n")
    for _ in range(2):  # The retry must not answer the question that the message has led to.
        assert told(await say("kettle", to=task, id="once"))[0] == "Refund $40 for the kettle?"
    await say("yes", to=task)
    last_turn = artifact(await peer.get(task), "text").parts[-1]
    assert last_turn.text == "The kettle is refunded. Anything else? \n"
    assert result(await say("bye", to=task)) == ["kettle"]
    assert (tmp_path / "REFUNDS").read_text() == "kettle 40\n"


async def test_a_job_that_receives_beside_a_heartbeat_needs_input(serve, reach):
    async def listener(input, ctx):
        async def beat():
            while True:
                await ctx.log("alive")
                await asyncio.sleep(0.005)

        beating = asyncio.create_task(beat())
        try:
            return await ctx.receive(int)
        finally:
            beating.cancel()

    peer = await reach(await serve(listener, doors=A2A), "listener")
    for task in (await peer.send("go"), fold(await peer.stream("go"))):
        assert told(task)[1] == {"schema": {"type": "integer"}}
        assert result(await peer.send("7", to=task)) == 7


@pytest.mark.parametrize("binding", BINDINGS)
async def test_cancelling_and_failing(serve, reach, binding):
    async def broken(input):
        raise arcp.ARCPError("out of tea", code="NO_TEA")

    served = await serve(idle, broken, doors=A2A)
    peer, failing = [await reach(served, one, binding=binding) for one in ("idle", "broken")]
    task = await peer.send("go", wait=False)
    with pytest.raises(errors.TaskNotFoundError):
        await failing.client.cancel_task(CancelTaskRequest(id=task.id))
    for _ in range(2):
        assert state(await peer.client.cancel_task(CancelTaskRequest(id=task.id))) == "canceled"
    for failed in (await failing.send("go"), fold(await failing.stream("go"))):
        message, error = told(failed)
        assert (state(failed), message, error["code"]) == ("failed", "out of tea", "NO_TEA")
    with pytest.raises(errors.TaskNotCancelableError):
        await failing.client.cancel_task(CancelTaskRequest(id=failed.id))
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await collect(failing.subscribe(failed))
    with pytest.raises(errors.TaskNotFoundError):
        await peer.get(failed)


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_caller_that_leaves_frees_its_request_and_keeps_its_job(serve, reach, streaming):
    served = await serve(idle, doors=A2A, limits=arcp.Limits(sessions=2))
    peer = await reach(served, "idle")

    async def listed():
        return (await peer.client.list_tasks(ListTasksRequest())).tasks

    sending = asyncio.create_task((peer.stream if streaming else peer.send)("go"))
    (task,) = await until(listed)
    sending.cancel()
    await asyncio.wait([sending])

    async def has_room_for_two():
        stream = peer.subscribe(task)
        try:
            await anext(stream)
            return told(await peer.get(task))
        except errors.InvalidParamsError:
            return None
        finally:
            await stream.aclose()

    assert await until(has_room_for_two) == ["idling", {"phase": "idling"}]


async def test_a_quiet_stream_is_kept_alive(serve, reach, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE", 0.01)
    peer = await reach(await serve(idle, doors=A2A), "idle")
    url = f"{peer.url}/tasks/{(await peer.send('go', wait=False)).id}:subscribe"
    async with peer.http.stream("GET", url, headers={"A2A-Version": "1.0"}) as response:
        lines = response.aiter_lines()
        while await soon(anext(lines)) != ":":
            pass
    assert response.headers["content-type"].startswith("text/event-stream")


@pytest.mark.parametrize("binding", BINDINGS[:2])
async def test_listing_filters_and_pages(serve, reach, binding):
    served = await serve(report, idle, doors=A2A)
    peer = await reach(served, "report", binding=binding)
    await (await reach(served, "idle")).send("go", wait=False, context="a")
    tasks = [await peer.send("tea", context=context) for context in "aabab"]
    done = await peer.send("Leaves", to=tasks[1])

    async def listed(**filters):
        found, token = [], ""
        while True:
            asked = ListTasksRequest(page_size=2, page_token=token, **filters)
            page = await peer.client.list_tasks(asked)
            found += page.tasks
            if not (token := page.next_page_token):
                assert page.total_size == len(found)
                return found

    async def places(**filters):
        return [[one.id for one in tasks].index(it.id) for it in await listed(**filters)]

    assert await places() == [4, 3, 2, 1, 0]
    assert await places(context_id="a") == [3, 1, 0]
    assert await places(status=TaskState.TASK_STATE_INPUT_REQUIRED) == [4, 3, 2, 0]
    assert await places(status=TaskState.TASK_STATE_WORKING) == []
    assert await places(status_timestamp_after=done.status.timestamp) == [1]
    assert not any(one.artifacts or one.history for one in await listed())
    (whole,) = await listed(status=TaskState.TASK_STATE_COMPLETED, include_artifacts=True)
    assert_reported(whole)
    for bad in ({"page_token": "x"}, {"page_token": "1:x"}, {"page_size": 101}):
        with pytest.raises(errors.InvalidParamsError):
            await peer.client.list_tasks(ListTasksRequest(**bad))


async def test_a_card_describes_a_version_at_the_url_that_the_caller_used(serve, reach):
    async def count(n: int) -> str:
        return str(n)

    runtime = arcp.Runtime()
    runtime.agent(report)
    runtime.agent(name="report", version="2")(count)
    served = await serve(runtime, doors=A2A)
    first, second = await reach(served, "report/"), await reach(served, "report@2")
    assert (first.card.description, first.card.version) == ("Write a report on a topic.", "1")
    assert not first.card.security_schemes and not first.card.capabilities.push_notifications
    assert second.card.capabilities.extensions[0].params["inputSchema"]["type"] == "integer"
    task = await second.send("7")
    assert plain(artifact(await first.get(task), "result").parts[0]) == "7"
    with pytest.raises(errors.TaskNotFoundError):
        await second.get(await first.send("tea"))
    assert "result" in (await first.post(b'{"jsonrpc":"2.0","id":1,"method":"ListTasks"}')).json()

    proxied = {"X-Forwarded-Host": "localhost:8443", "X-Forwarded-Prefix": "/agents"}
    card = await second.http.get(f"{second.url}/.well-known/agent-card.json", headers=proxied)
    assert card.json()["url"] == "http://localhost:8443/agents/a2a/report@2"
    push = request("tea")
    push.configuration.task_push_notification_config.url = served.root
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await collect(first.client.send_message(push))


async def test_it_works_mounted_under_a_prefix_and_when_started_again(reach, sqlite_store):
    app, runtime = FastAPI(), arcp.Runtime(store=sqlite_store, tokens=TOKENS)
    runtime.agent(durable=True)(report)
    runtime.mount(app, "/v1/agents", doors=A2A)
    task = Task()
    for words in ("tea", "Leaves"):
        server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve())
        try:
            await until(lambda server=server: server.started)
            server.root = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
            server.root += "/v1/agents/"
            peer = await reach(server, "report", "alice-token", BINDINGS[1])
            task = fold(await peer.stream(words, to=task))
        finally:
            server.should_exit = True
            await soon(serving)
    assert peer.card.security_schemes["bearer"].http_auth_security_scheme.scheme == "bearer"
    assert_reported(task)
