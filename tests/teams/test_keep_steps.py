"""A rerun that keeps the values of the steps that had succeeded."""

import asyncio

import pytest

import arcp
from arcp import Policy, events
from tests.durable.deployment import (
    DELEGATES,
    Effects,
    answer,
    events_of,
    failure,
    forever,
    question,
    text_of,
)
from tests.support.waiting import collect, soon, until
from tests.teams import company as companies
from tests.teams import keeping
from tests.teams.keeping import MIB, echo, ended, rows_of_jobs, settled

company, small_company = companies.company, companies.small_company
lasting_company = keeping.lasting_company

TOOLS = {"tool.call": ["*"]}


class Work(Effects):
    """What is `broken` fails. The rest returns its name and how often it has happened."""

    def __init__(self, *broken):
        super().__init__()
        self.broken = set(broken)

    async def do(self, what):
        self[what] += 1
        if what in self.broken:
            raise ValueError(what)
        return f"{what}{self[what]}"


async def failed(company, agent, **options):
    job = await company.submit(agent, **options)
    await failure(job)
    return job


async def test_equal_steps_take_their_values_in_any_order(company):
    work, plan = Work("c"), ["a", "b", "a", "c"]

    async def agent(input, ctx):
        return [await ctx.step("do", work.do, what) for what in plan]

    await company.start(agent, durable=True)
    first = await failed(company, agent)
    work.broken, plan = set(), ["c", "b", "a", "a", "a", "d"]
    again = await first.rerun(keep_steps=True)
    assert await soon(again.result()) == ["c2", "b1", "a1", "a2", "a3", "d1"]
    assert [one.phase for one in await events_of(again, events.Status)].count("kept") == 3
    assert (await soon((await first.rerun()).result()))[1] == "b2"
    await settled(company)


async def test_a_key_stands_for_the_arguments_and_questions_are_asked_again(small_company):
    work = Work("last")

    async def agent(input, ctx):
        word = await ctx.ask("Which?", str)
        return await ctx.step("do", work.do, word, key=1), await ctx.step("do", work.do, "last")

    await small_company.start(agent, durable=True)
    first = await small_company.submit(agent)
    await answer(first, "Which?", "x")
    await failure(first)
    work.broken.clear()
    again = await first.rerun(keep_steps=True)
    await answer(again, "Which?", "y")
    assert await soon(again.result()) == ["x1", "last2"]


async def test_a_nested_step_is_kept_from_whichever_try_it_succeeded_in(small_company):
    work = Work("mail")

    async def agent(input, ctx):
        async def outer():
            work["outer"] += 1
            if work["outer"] == 1:
                raise ValueError("too early")
            refund = await ctx.step("do", work.do, "refund")
            return refund, await ctx.step("do", work.do, "mail")

        beside = [] if work.broken else [await ctx.step("do", work.do, "refund")]
        return [*await ctx.step("outer", outer, retry=arcp.Retry(2, delay=0)), *beside]

    await small_company.start(agent, durable=True)
    first = await failed(small_company, agent)
    work.broken.clear()
    again = await first.rerun(keep_steps=True)
    assert await soon(again.result()) == ["refund1", "mail2", "refund2"]


async def test_what_is_within_a_step_that_succeeded_serves_no_other(small_company):
    work, times = Work(), 1

    async def agent(input, ctx):
        async def outer():
            return await ctx.step("do", work.do, "a")

        return [await ctx.step("outer", outer) for _ in range(times)]

    await small_company.start(agent, durable=True)
    first = await ended(await small_company.submit(agent))
    times = 2
    assert await soon((await first.rerun(keep_steps=True)).result()) == ["a1", "a2"]


async def test_values_outlast_a_crash_the_first_job_and_another_rerun(lasting_company):
    work, plan = Work("end"), ["a", "a", "b", "end"]

    async def agent(input, ctx):
        async def large():
            return await work.do("large") + "." * (2 * MIB)

        values = [(await ctx.step("large", large))[:6]]
        for what in plan:
            step = ctx.ask("Go?", str) if what == "ask" else ctx.step("do", work.do, what)
            values.append(await step)
        return values

    await lasting_company.start(agent, durable=True)
    first = await failed(lasting_company, agent)
    plan = ["a", "ask", "a", "a", "end"]
    second = await first.rerun(keep_steps=True)
    await first.delete()
    await question(second, "Go?")
    await lasting_company.restart(crash=True)
    await answer(second, "Go?", "yes")
    await failure(second)
    assert work["a"] == 3
    work.broken, plan = set(), ["b", "a", "a", "a", "a", "end"]
    third = await second.rerun(keep_steps=True)
    await second.delete()
    assert await soon(third.result()) == ["large1", "b1", "a1", "a2", "a3", "a4", "end3"]
    await third.delete()
    await settled(lasting_company)
    assert await rows_of_jobs(lasting_company) == {}


async def test_parallel_steps_are_kept_across_a_crash(small_company):
    work, held = Work("end"), False

    async def agent(input, ctx):
        async def slow():
            work["slow"] += 1
            return await (forever() if held else work.do("end"))

        kept = [ctx.step("do", work.do, str(n)) for n in range(20)]
        *values, last = await asyncio.gather(*kept, ctx.step("slow", slow), return_exceptions=True)
        if isinstance(last, Exception):
            raise last
        return values

    await small_company.start(agent, durable=True)
    first = await failed(small_company, agent)
    work.broken, held = set(), True
    again = await first.rerun(keep_steps=True)
    await until(lambda: work["slow"] == 2)
    await small_company.stop(crash=True)
    held = False
    await small_company.resume()
    assert await soon(again.result()) == [f"{n}1" for n in range(20)]


async def test_a_kept_tool_costs_nothing_and_needs_the_lease_of_today(small_company):
    work = Work("end")

    async def lookup(ctx: arcp.Context) -> str:
        await ctx.metric("cost.tool", 1, "USD")
        return await work.do("lookup")

    async def agent(input, ctx):
        async def refund(order: int) -> str:
            return await work.do("refund")

        values = [await ctx.call_tool("lookup"), await ctx.guard(refund)(7)]
        return [*values, await ctx.step("do", work.do, "end"), str(ctx.budget["USD"])]

    await small_company.start(agent, tools=[lookup], durable=True)
    first = await failed(small_company, agent, lease=TOOLS, budget="USD:5")
    work.broken.clear()
    again = await first.rerun(keep_steps=True)
    assert await soon(again.result()) == ["lookup1", "refund1", "end2", "5"]

    small_company.policies["alice"] = Policy(lease={"tool.call": ["lookup"]})
    narrowed = await (await small_company.handle("alice", first)).rerun(keep_steps=True)
    assert isinstance(await failure(narrowed), arcp.PermissionDenied)
    assert work["refund"] == 1


async def test_a_program_is_kept_only_if_it_exited_well(small_company, monkeypatch):
    runs = Effects()

    async def run(self, run):
        runs[run.argv[0]] += 1
        return arcp.Completed(10 * (run.argv[0] == "false"), "", "")

    async def agent(input, ctx):
        return [(await ctx.run([name])).returncode for name in ("true", "false")]

    monkeypatch.setattr(arcp.Context, "_run", run)
    await small_company.start(agent, durable=True)
    first = await ended(await small_company.submit(agent))
    assert await soon((await first.rerun(keep_steps=True)).result()) == [0, 10]
    assert runs == {"true": 1, "false": 2}


@pytest.mark.parametrize("piece", ["é" * 200_000, b"\xff" * 5], ids=["text", "bytes"])
async def test_a_kept_step_says_and_streams_again(small_company, piece):
    work = Work("end")

    async def agent(input, ctx):
        async def inner(n):
            await ctx.say(f"<{await work.do('inner')}>")
            await ctx.write(piece * n)

        async def outer(n):
            await ctx.say("outer")
            await ctx.step("inner", inner, n)

        for n in (1, 2):
            await ctx.write(piece[:1])
            await ctx.step("outer", outer, n)
        await ctx.say(await ctx.step("do", work.do, "end"))

    await small_company.start(agent, durable=True)
    first = await failed(small_company, agent)
    work.broken.clear()
    for _ in range(2):
        first = await first.rerun(keep_steps=True)
        whole = piece[:1] * 2 + piece * 3
        expected = whole.encode() if isinstance(whole, str) else whole
        assert b"".join(await collect(first.stream())) == expected
        assert await text_of(first) == "outer<inner1>outer<inner2>end2"


async def test_the_artifact_of_a_kept_step_lasts_as_long_as_either_job(company):
    async def agent(input, ctx):
        async def make() -> arcp.ArtifactRef:
            return await ctx.put_artifact(b"report")

        return await ctx.step("make", make)

    await company.start(agent, durable=True)
    first = await company.submit(agent)
    ref = await soon(first.result(arcp.ArtifactRef))
    second, third = [await first.rerun(keep_steps=True) for _ in range(2)]
    assert await soon(second.result(arcp.ArtifactRef)) == ref
    for job in (await ended(third), first, second):
        assert await company.session.fetch_artifact(ref) == b"report"
        await settled(company)
        assert await company.session.fetch_artifact(ref) == b"report"
        await job.delete()
    with pytest.raises(arcp.ArtifactNotFound):
        await company.session.fetch_artifact(ref)
    await settled(company)
    assert await rows_of_jobs(company) == {}


async def test_a_child_that_had_succeeded_does_not_run_again(company):
    work, order = Work("mail"), ["plain", "streams", "lasting"]

    async def plain(input, ctx):
        await ctx.metric("cost.refund", 1, "USD")
        return {"did": await work.do(input)}

    async def streams(input, ctx):
        await ctx.write(await work.do("stream") + "." * MIB)

    async def lasting(input, ctx):
        nested = await (await ctx.delegate("plain", "nested", budget="USD:1"))
        return [nested, *[await ctx.step("do", work.do, what) for what in ("step", "mail")]]

    async def parent(input, ctx):
        results = {}
        for name in order:
            results[name] = await (await ctx.delegate(name, name, lease=DELEGATES, budget="USD:2"))
        return results | {"streams": results["streams"][:8], "left": str(ctx.budget["USD"])}

    await company.start((plain, {}), (streams, {}), lasting, parent, durable=True)
    first = await failed(company, parent, lease=DELEGATES, budget="USD:9")
    order = ["lasting"]
    second = await first.rerun(keep_steps=True)
    await first.delete()
    await failure(second)
    work.broken, order = set(), ["lasting", "streams", "plain"]
    third = await second.rerun(keep_steps=True)
    await second.delete()
    assert await soon(third.result()) == {
        "lasting": [{"did": "nested1"}, "step1", "mail3"],
        "streams": "stream1.",
        "plain": {"did": "plain1"},
        "left": "9",
    }
    assert (await soon((await third.rerun()).result()))["plain"] == {"did": "plain2"}
    await settled(company)


async def test_a_child_that_had_messages_gets_them_again(small_company):
    async def listener(input, ctx):
        return await ctx.receive()

    async def parent(input, ctx):
        child = await ctx.delegate("listener")
        await child.send(word)
        return await child

    word = "first"
    await small_company.start(listener, parent, durable=True)
    first = await ended(await small_company.submit(parent, lease=DELEGATES))
    word = "second"
    assert await soon((await first.rerun(keep_steps=True)).result()) == "second"


async def test_what_cannot_keep_its_steps_is_refused_by_name(small_company):
    async def waits(input, ctx):
        await ctx.receive()

    await small_company.start((echo, {}), (waits, {"durable": True}))
    plain, live = await ended(await small_company.submit(echo)), await small_company.submit(waits)
    with pytest.raises(arcp.InvalidRequest, match=r"echo@.* is not durable"):
        await soon(plain.rerun(keep_steps=True))
    with pytest.raises(arcp.InvalidRequest, match="cancel it first"):
        await soon(live.rerun(keep_steps=True))
    await small_company.deploy(echo, waits, durable=True)
    with pytest.raises(arcp.InvalidRequest, match="was not durable when that job began"):
        await soon(plain.rerun(keep_steps=True))
