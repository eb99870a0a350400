"""A call that lacks its `await` fails the job. Every way of awaiting one still works."""

import asyncio
import inspect
from contextlib import closing, suppress
from unittest.mock import create_autospec

import anyio
import pytest

import arcp
from tests.support.waiting import first, soon

LEASE = {"tool.call": ["*"], "agent.delegate": ["*"]}
KINDS = pytest.mark.parametrize("options", [{}, {"retries": 1}, {"durable": True}], ids=str)


def refuse() -> bool:
    return False


CALLS = {
    "ask": lambda ctx: ctx.ask("Delete?", bool),
    "receive": lambda ctx: ctx.receive(bool),
    "step": lambda ctx: ctx.step("check", refuse),
    "changed": lambda ctx: ctx.changed("audit"),
    "call_tool": lambda ctx: ctx.call_tool("refuse"),
    "delegate": lambda ctx: ctx.delegate("no"),
    "spend": lambda ctx: ctx.spend(1),
    "sleep": lambda ctx: ctx.sleep(1),
    "rotate_credential": lambda ctx: ctx.rotate_credential("key"),
    "put_artifact": lambda ctx: ctx.put_artifact(b""),
    "fetch_artifact": lambda ctx: ctx.fetch_artifact("none"),
    "save_artifact": lambda ctx: ctx.save_artifact("none", "none"),
    "read_text": lambda ctx: ctx.fs.read_text("none"),
    "read_bytes": lambda ctx: ctx.fs.read_bytes("none"),
    "write_text": lambda ctx: ctx.fs.write_text("none", ""),
    "write_bytes": lambda ctx: ctx.fs.write_bytes("none", b""),
    "glob": lambda ctx: ctx.fs.glob("none"),
}


async def connect(serve, agent, **options):
    runtime = arcp.Runtime()
    runtime.tool(refuse)
    runtime.agent(name="no")(lambda input: False)
    runtime.agent(name="work", **options)(agent)
    return await (await serve(runtime)).connect()


async def failure_of(session, input=None):
    with pytest.raises(arcp.InternalError, match="lacks its await") as raised:
        await soon(session.invoke("work", input, lease=LEASE))
    assert not raised.value.retryable
    return raised.value.message


@KINDS
async def test_no_call_passes_for_a_yes(serve, options):
    deleted = []

    async def work(name, ctx):
        with suppress(Exception):
            if CALLS[name](ctx):
                deleted.append(name)

    session = await connect(serve, work, **options)
    for name, call in CALLS.items():
        place = f"{name} at test_missing_await.py:{call.__code__.co_firstlineno} "
        assert place in await failure_of(session, name)
    assert deleted == []


@KINDS
async def test_each_misuse_is_named_and_nothing_follows_it(serve, options):
    deleted = []

    async def delete():
        deleted.append(True)

    async def work(misuse, ctx):
        match misuse:
            case "dropped":
                ctx.ask(
                    "Press enter to delete.",
                )
            case "never happened":
                ctx.spend(1)
            case "so it never":
                ctx.call_tool("refuse")
            case "returned":
                return ctx.ask("Delete?", bool)
            case "as text":
                return f"Hello {ctx.ask('Name?')}"
            case "compared":
                if ctx.ask("Delete?") != "no":
                    await delete()
            case "with a value":
                if ctx.ask("Delete?") not in {"no", "n"}:
                    await asyncio.sleep(0)
                    await delete()
            case "was compared":
                if ctx.ask("Delete?", bool) is not False:
                    await asyncio.sleep(0)
                    await delete()
            case "condition":
                approved, other = ctx.ask("Delete?", bool), delete()
                with closing(other):
                    if approved:
                        await other
            case "in an async def":
                await asyncio.to_thread(lambda: bool(ctx.ask("Delete?", bool)))
            case "call of result":
                if (await ctx.delegate("no")).result():
                    await delete()
        return await ctx.step("delete", delete)

    session = await connect(serve, work, **options)
    dropped = ("dropped", "never happened", "so it never")
    for misuse in (
        *dropped,
        "returned",
        "as text",
        "compared",
        "with a value",
        "was compared",
        "condition",
        "in an async def",
        "call of result",
    ):
        assert misuse in await failure_of(session, misuse)
    assert deleted == []


@KINDS
async def test_every_way_of_awaiting_works(serve, options):
    async def work(input, ctx):
        def ask(n):
            return ctx.ask(f"Number {n}?", bool)

        assert inspect.iscoroutinefunction(ctx.ask) and "prompt" in str(inspect.signature(ctx.ask))
        kept = ask(0)
        assert inspect.iscoroutine(kept) and kept in [None, kept] and "ask" in f"{kept}"
        answers = [await kept, await asyncio.create_task(ask(1)), await asyncio.wait_for(ask(2), 9)]
        answers += await asyncio.gather(ask(3), asyncio.shield(ask(4)))
        answers += [await one for one in asyncio.as_completed([ask(5)])]
        async with asyncio.TaskGroup() as group:
            task = group.create_task(ask(6))
        async with anyio.create_task_group() as other:
            other.start_soon(ctx.ask, "Number 7?", bool)
        answers.append(await ctx.step("outer", ctx.call_tool, "refuse"))
        answers.append(await ctx.step("thread", lambda: ctx.call_tool("refuse")))
        asyncio.create_task(ask(8)).cancel()
        ask(9).close()
        return [*answers, task.result()]

    session = await connect(serve, work, **options)
    result = await soon(session.invoke("work", lease=LEASE, on_input=lambda question: False))
    assert result == [False] * 9


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_spare_call_or_an_event_without_its_await_fails_nothing(serve):
    async def work(input, ctx):
        ctx.log("lost")
        for choice in [ctx.call_tool("refuse"), ctx.call_tool("spare")]:
            await choice
            break
        with suppress(ZeroDivisionError):
            await asyncio.gather(ctx.call_tool("spare"), 1 / 0)
        return "done"

    assert await soon((await connect(serve, work)).invoke("work", lease=LEASE)) == "done"


async def test_a_function_may_test_a_call_that_it_then_awaits(serve):
    async def work(input, ctx):
        answers = []
        for pending in (None, ctx.call_tool("refuse"), "stop"):
            if pending == "stop":
                break
            if pending:
                answers.append(await pending)
        if (later := ctx.call_tool("refuse")) and inspect.isawaitable(later):
            answers.append(await later)
        return answers

    session = await connect(serve, work)
    assert await soon(session.invoke("work", lease=LEASE)) == [False, False]


async def test_taking_an_item_of_a_call_names_the_remedy(serve):
    async def work(input, ctx):
        with closing(ctx.call_tool("refuse")) as call:
            with pytest.raises(TypeError):
                iter(call)
            return call["answer"]

    with pytest.raises(arcp.InternalError, match=r"call_tool at .* write `await`"):
        await soon((await connect(serve, work)).invoke("work", lease=LEASE))


@pytest.mark.parametrize("call", ["is_allowed", "ask"])
async def test_a_tool_that_returns_a_call_does_not_say_yes(serve, call):
    async def is_allowed():
        return False

    async def check(ctx):
        return ctx.ask("Delete?", bool) if call == "ask" else is_allowed()

    async def work(input, ctx):
        return await ctx.call_tool("check") is not False

    runtime = arcp.Runtime()
    runtime.tool(check)
    runtime.agent(work)
    session = await (await serve(runtime)).connect()
    with pytest.raises(arcp.InternalError, match=f"call of {call}.* write `await`"):
        await soon(session.invoke("work", lease=LEASE))


async def test_a_mock_of_the_context_keeps_its_signatures():
    ctx = create_autospec(arcp.Context, instance=True)
    ctx.ask.return_value = False
    assert await ctx.ask("Delete?") is False


@KINDS
async def test_only_true_answers_a_question_for_a_bool_with_yes(serve, options):
    async def work(input, ctx):
        return await ctx.ask("Delete?", bool)

    job = await (await connect(serve, work, **options)).submit("work")
    question = await first(job, arcp.events.InputRequired)
    for answer in ("no", "false", "true", "", 0, 1, None, [], {}):
        with pytest.raises(arcp.InvalidRequest):
            await soon(job.answer(question.request_id, answer))
    await soon(job.answer(question.request_id, False))
    assert await soon(job.result()) is False
