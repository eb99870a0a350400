"""A durable job's model calls are paid once, and none gets another call's answer."""

import asyncio
import random
import threading
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import httpx
import pytest

from arcp import events
from arcp.runtime.calls import model_calls, running_steps
from arcp.runtime.models.purse import Purse
from arcp.runtime.models.upstream import Upstream
from tests.durable.deployment import (
    answer,
    events_of,
    failure,
    question,
    text_of,
    warnings,
)
from tests.models.calling import (
    LEASE,
    billed,
    body,
    charges,
    chat,
    client,
    deployed,
    site,
    streamed,
    streaming,
)
from tests.support.waiting import TIMEOUT, soon, until

__all__ = ["site"]

UNLOADING = {"unload_after": 0}


async def run_past_a_wait(site, agent, *, then=None, **options):
    """The job is unloaded at its question `Go?`, and `then` is deployed meanwhile."""
    await site.start((agent, {"name": "agent", "durable": True}), settings=UNLOADING)
    job = await site.submit("agent", lease=LEASE, **options)
    await question(job, "Go?")
    await site.unloaded(job)
    if then is not None:
        await site.deploy((then, {"name": "agent", "durable": True}))
    await answer(job, "Go?", True)
    return job


async def crash_once(ctx, there):
    if ctx.attempt == 1:
        there.set()
        await asyncio.Event().wait()


def texts(upstream):
    return [request.text for request in upstream.requests if request.text]


@pytest.mark.parametrize("call", [chat, streamed])
async def test_a_crash_pays_nothing_again(durable_store, stack, upstream, call):
    site = deployed(durable_store, stack, upstream)

    async def agent(input, ctx):
        seen = [await call(ctx, user=str(ctx.attempt)), await call(ctx)]
        await ctx.ask("Go?", bool)
        return [*seen, await call(ctx)]

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    await question(job, "Go?")
    await site.restart(crash=True)
    await answer(job, "Go?", True)
    assert await soon(job.result()) == texts(upstream)
    assert await charges(job) == billed(upstream)
    assert len(await events_of(job, events.ToolCall)) == 3
    assert await warnings(job) == []


async def test_an_answer_is_stored_before_its_last_bytes_go_out(site, upstream):
    async def agent(input, ctx):
        text = await streamed(ctx)
        stored = [entries async for _, entries in site.node.store.jobs.calls([ctx.job_id])]
        return [text, len(stored[0])]

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    assert await soon(job.result()) == [upstream.requests[0].text, 1]


async def test_a_large_answer_replays_whole(site, upstream):
    upstream.script = [random.Random(1).randbytes(1_500_000).hex()]

    async def agent(input, ctx):
        text = await chat(ctx)
        await ctx.ask("Go?", bool)
        return text == upstream.script[0]

    assert await soon((await run_past_a_wait(site, agent)).result()) is True
    assert len(upstream.requests) == 1


async def test_a_replay_needs_no_budget_and_sees_the_one_of_the_time(site, upstream):
    seen = []

    async def agent(input, ctx):
        seen.append([])
        while ctx.budget["USD"] > 0:
            await ctx.say(await streamed(ctx))
            seen[-1].append(ctx.budget["USD"])
        await ctx.ask("Go?", bool)

    job = await run_past_a_wait(site, agent, budget="USD:0.0004")
    await soon(job.result())
    assert len(seen[0]) == len(upstream.requests) > 1
    assert seen[-1] == seen[0]
    assert await text_of(job) == "".join(texts(upstream))


async def test_a_plain_def_agent_replays(site, upstream):
    def agent(input, ctx):
        with client(ctx.models.openai, httpx.Client) as http:
            reply = http.post("chat/completions", json=body("Hi")).json()
        ctx.ask("Go?", bool)
        return [reply["choices"][0]["message"]["content"]]

    assert await soon((await run_past_a_wait(site, agent)).result()) == texts(upstream)


async def test_the_gateways_address_is_no_part_of_a_steps_identity(site):
    async def agent(input, ctx):
        await ctx.step("connect", len, ctx.models.openai)
        return await ctx.ask("Go?", bool)

    assert await soon((await run_past_a_wait(site, agent, then=agent)).result()) is True


# Edits


def asking(**options):
    async def agent(input, ctx):
        seen = [await chat(ctx, "First", **options), await chat(ctx, "Second", **options)]
        await ctx.ask("Go?", bool)
        await ctx.ask("Again?", bool)
        return [*seen, await chat(ctx, "Third", **options)]

    return agent


@pytest.mark.parametrize("edit", [{"system": "Be kind."}, {"model": "small-2"}], ids=str)
async def test_an_edit_takes_the_recorded_answers_with_one_warning(site, upstream, edit):
    job = await run_past_a_wait(site, asking(), then=asking(**edit))
    await question(job, "Again?")
    await site.unloaded(job)
    await answer(job, "Again?", True)
    assert await soon(job.result()) == texts(upstream)
    assert upstream.requests[2].json == body("Third", **edit)
    [warning] = await warnings(job)
    assert "have changed" in warning


async def test_an_edit_of_one_of_several_voices_takes_only_its_own_answer(site, upstream):
    def panel(*voices):
        async def agent(input, ctx):
            seen = await asyncio.gather(*(chat(ctx, system=voice) for voice in voices))
            await ctx.ask("Go?", bool)
            return seen

        return agent

    job = await run_past_a_wait(site, panel("Poet", "Critic"), then=panel("Bard", "Critic"))
    seen = await soon(job.result())
    said = {one.json["messages"][0]["content"]: one.text for one in upstream.requests}
    assert seen == [said["Poet"], said["Critic"]]


async def test_an_edit_takes_the_answers_that_nothing_had_followed(site, upstream):
    there = asyncio.Event()

    async def agent(input, ctx):
        text = await chat(ctx, system=f"Release {ctx.attempt}")
        await crash_once(ctx, there)
        return [text]

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await soon(there.wait())
    await site.restart(crash=True)
    assert await soon(job.result()) == texts(upstream)


@pytest.mark.parametrize("failed", [True, False])
async def test_a_call_that_was_made_anew_after_an_edit_outlasts_the_next(site, upstream, failed):
    there, releases = asyncio.Event(), count()

    async def agent(input, ctx):
        system = f"Release {next(releases)}"
        if ctx.attempt == 1:  # Neither failures nor rivals are taken for an edited request.
            calls = (chat(ctx, system=system, seed=n) for n in range(2))
            await asyncio.gather(*calls, return_exceptions=True)
        await crash_once(ctx, there)
        text = await chat(ctx, system=system)
        await ctx.step("act", len, text)
        await ctx.ask("Go?", bool)
        return text

    upstream.fail(503, times=2 if failed else 0)
    upstream.hold(times=2)
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding(2)
    upstream.release()
    await soon(there.wait())
    await site.restart(crash=True)
    await question(job, "Go?")
    await site.restart(crash=True)
    await answer(job, "Go?", True)
    assert [await soon(job.result())] == [one.text for one in upstream.requests[2:]]


async def test_other_messages_diverge_before_anything_is_paid_or_done(site, upstream):
    runs, done = count(), []

    async def agent(input, ctx):
        await chat(ctx, f"It is {next(runs)} o'clock")
        await ctx.step("act", done.append, 1)
        await ctx.ask("Go?", bool)

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await question(job, "Go?")
    await site.restart(crash=True)
    error = await failure(job)
    assert error.details["cause"] == "diverged"
    assert "step 'act'" in error.message and "varies from run to run" in error.message
    assert (len(upstream.requests), done) == (1, [1])


async def test_other_messages_before_an_open_question_are_a_new_call_with_a_warning(site, upstream):
    runs = count()

    async def agent(input, ctx):
        await ctx.ask(await chat(ctx, f"It is {next(runs)} o'clock"), bool)

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await upstream.answered()
    await question(job, upstream.requests[0].text)
    await site.restart(crash=True)
    await upstream.answered(2)
    await answer(job, upstream.requests[1].text, True)
    [warning] = await warnings(job)
    assert "no record" in warning


# Failures that the agent went on from


@pytest.mark.parametrize("edit", [{}, {"system": "Be kind."}], ids=str)
async def test_a_fallback_after_an_outage_is_taken_again(site, upstream, edit):
    def falling_back(**options):
        async def agent(input, ctx):
            try:
                text = await chat(ctx, **options)
            except httpx.HTTPStatusError as error:
                text = [error.response.status_code, await chat(ctx, model="small-2", **options)]
            await ctx.ask("Go?", bool)
            return text

        return agent

    upstream.fail(503)
    job = await run_past_a_wait(site, falling_back(), then=falling_back(**edit))
    assert await soon(job.result()) == [503, *texts(upstream)]
    assert len(upstream.requests) == 2


async def test_a_fallback_that_nothing_had_followed_is_not_paid_again(site, upstream):
    there = asyncio.Event()

    async def agent(input, ctx):
        try:
            text = await chat(ctx)
        except httpx.HTTPStatusError:
            text = await chat(ctx, "Sorry", model="small-2")
        await crash_once(ctx, there)
        return [text]

    upstream.fail(503)
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await soon(there.wait())
    await site.restart(crash=True)
    assert await soon(job.result()) == texts(upstream)


async def give_up_on(call, upstream):
    """A replay's request reaches no provider, so there the time runs out."""
    task = asyncio.create_task(call)
    if upstream.requests:
        await asyncio.wait([task], timeout=0.2)
    else:
        await upstream.holding()
    has_given_up = task.cancel()
    await asyncio.wait([task])
    return has_given_up


async def test_a_call_that_timed_out_does_not_take_its_fallbacks_answer(site, upstream):
    async def agent(input, ctx):
        assert await give_up_on(chat(ctx), upstream)
        await upstream.abandoned()
        text = await chat(ctx, model="small-2")
        await ctx.ask("Go?", bool)
        return [text]

    upstream.hold(times=1)
    assert await soon((await run_past_a_wait(site, agent)).result()) == texts(upstream)[1:]


async def test_an_answer_that_came_after_its_client_timed_out_is_not_replayed(site, upstream):
    async def as_an_sdk(ctx):
        async with client(ctx.models.openai) as http:
            headers = {"x-stainless-retry-count": "0"}
            await http.post("chat/completions", json=body("Hi"), headers=headers)

    async def agent(input, ctx):
        assert await give_up_on(as_an_sdk(ctx), upstream)
        return await ctx.ask("Go?", bool)

    upstream.hold()
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await question(job, "Go?")
    upstream.release()
    async with asyncio.timeout(TIMEOUT):
        async for event in job.events():
            if isinstance(event, events.Metric):
                break
    await site.restart(crash=True)
    await answer(job, "Go?", True)
    assert await soon(job.result()) is True
    assert await charges(job) == billed(upstream)


async def test_refusals_that_were_caught_come_again_and_are_logged_once(site, upstream):
    async def agent(input, ctx):
        statuses = []
        for model in ("large", "small", "small"):
            try:
                await chat(ctx, model=model)
            except httpx.HTTPStatusError as error:
                statuses.append(error.response.status_code)
        await ctx.ask("Go?", bool)
        return statuses

    job = await run_past_a_wait(site, agent, budget="USD:0.000001")
    assert await soon(job.result()) == [403, 402]
    assert len(await events_of(job, events.ToolResult)) == 3


async def test_an_outage_that_nothing_followed_is_not_replayed(site, upstream):
    failed = asyncio.Event()

    async def agent(input, ctx):
        try:
            text = await chat(ctx)
        except httpx.HTTPStatusError:
            failed.set()
            await asyncio.Event().wait()
        await ctx.ask("Go?", bool)
        return [text]

    upstream.fail(503)
    await site.start(agent, durable=True, settings=UNLOADING)
    job = await site.submit(agent, lease=LEASE)
    await soon(failed.wait())
    await site.restart(crash=True)
    await question(job, "Go?")
    await site.unloaded(job)
    await answer(job, "Go?", True)
    assert await soon(job.result()) == texts(upstream)


async def test_a_stream_that_the_agent_left_gives_the_same_start(site, upstream):
    async def agent(input, ctx):
        async with streaming(ctx) as pieces:
            start = await anext(pieces)
            await pieces.aclose()
        await ctx.ask("Go?", bool)
        return start

    upstream.hold("stream")
    job = await run_past_a_wait(site, agent)
    assert upstream.requests[0].text.startswith(await soon(job.result()))
    assert len(upstream.requests) == 1


async def test_a_call_that_lost_a_race_is_not_made_again(site, upstream):
    async def agent(input, ctx):
        replying = asyncio.create_task(chat(ctx))
        message = await ctx.receive()
        replying.cancel()
        await asyncio.wait([replying])
        await ctx.ask("Go?", bool)
        return message

    upstream.hold()
    await site.start(agent, durable=True, settings=UNLOADING)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding()
    await soon(job.send("Stop"))
    await question(job, "Go?")
    await site.unloaded(job)
    await answer(job, "Go?", True)
    assert await soon(job.result()) == "Stop"
    assert len(upstream.requests) == 1


# Steps


async def alone(ctx):
    return [await ctx.step("draft", chat, ctx)]


async def gathered(ctx):
    return await asyncio.gather(*(ctx.step("draft", chat, ctx, key=n) for n in range(3)))


@pytest.mark.parametrize("drafts", [alone, gathered])
async def test_a_request_equal_to_a_finished_steps_is_a_new_call(site, upstream, drafts):
    async def agent(input, ctx):
        seen = await drafts(ctx)
        await ctx.ask("Go?", bool)
        return [*seen, await chat(ctx), await ctx.step("last", chat, ctx)]

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await question(job, "Go?")
    await site.restart(crash=True)
    await answer(job, "Go?", True)
    seen = await soon(job.result())
    assert sorted(seen) == sorted(set(texts(upstream)))


async def test_a_step_that_runs_again_pays_only_for_what_it_had_not_asked(site, upstream):
    async def loop(ctx):
        first = await chat(ctx, "First")
        if ctx.attempt == 1:
            upstream.hold(times=1)
        return [first, await chat(ctx, "Second")]

    async def agent(input, ctx):
        return await ctx.step("loop", loop, ctx)

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding()
    await site.restart(crash=True)
    seen = await soon(job.result())
    assert seen == [upstream.requests[0].text, upstream.requests[2].text]


async def test_an_unfinished_step_does_not_get_its_finished_twins_answer(site, upstream):
    finished = []

    async def draft(ctx, n):
        finished.append(await ctx.step("draft", chat, ctx, key=n))
        return finished[-1]

    async def agent(input, ctx):
        return await asyncio.gather(draft(ctx, 0), draft(ctx, 1))

    upstream.hold(times=1)
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await until(lambda: finished)
    await site.restart(crash=True)
    assert sorted(await soon(job.result())) == sorted(texts(upstream)[1:])


async def test_a_call_beside_a_step_is_not_taken_for_that_steps(site, upstream):
    async def agent(input, ctx):
        in_step = asyncio.Event()

        async def beside():
            await in_step.wait()
            return await chat(ctx)

        async def slow():
            in_step.set()
            await asyncio.wait([task])

        task = asyncio.create_task(beside())
        await ctx.step("slow", slow)
        in_step.set()
        text = await task
        await ctx.ask("Go?", bool)
        return [text]

    assert await soon((await run_past_a_wait(site, agent)).result()) == texts(upstream)


async def test_a_call_that_wakes_beside_steps_is_not_taken_for_theirs(site, upstream, monkeypatch):
    # On a busy machine, each look at the agent's tasks is slow.
    monkeypatch.setattr(running_steps, "_QUICK", 0)
    monkeypatch.setattr(running_steps, "_REST", 1e9)
    there = asyncio.Event()

    async def agent(input, ctx):
        drafted, answered = asyncio.Semaphore(0), asyncio.Event()

        async def draft(n):
            await chat(ctx, f"Draft {n}")
            drafted.release()
            await answered.wait()

        async def beside():
            if ctx.attempt == 1:
                await drafted.acquire()
            text = await chat(ctx)
            answered.set()
            return text

        *_, text = await asyncio.gather(*(ctx.step("draft", draft, n) for n in range(2)), beside())
        await crash_once(ctx, there)
        return text

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await soon(there.wait())
    await site.restart(crash=True)
    assert await soon(job.result()) in texts(upstream)
    assert len(upstream.requests) == 3


async def test_a_call_that_was_taken_for_a_steps_still_replays(site, upstream, monkeypatch):
    monkeypatch.setattr(model_calls, "_TICKS_FOR_A_RIVAL", 1)

    async def agent(input, ctx):
        in_step, answered, texts = asyncio.Event(), asyncio.Event(), asyncio.Queue()

        async def unseen():
            await in_step.wait()
            texts.put_nowait(await chat(ctx))
            answered.set()

        async def slow():
            in_step.set()
            await answered.wait()

        hidden = SimpleNamespace(task=asyncio.create_task(unseen()))
        await ctx.step("slow", slow)
        in_step.set()
        await hidden.task
        await ctx.ask("Go?", bool)
        return [texts.get_nowait()]

    job = await run_past_a_wait(site, agent)
    assert await soon(job.result()) == texts(upstream)
    assert await warnings(job) == []


async def test_a_call_whose_task_feeds_a_queue_is_not_taken_for_a_steps(site, upstream):
    there = asyncio.Event()

    async def agent(input, ctx):
        in_step, answered, queue = asyncio.Event(), asyncio.Event(), asyncio.Queue()

        async def unseen():
            if ctx.attempt == 1:
                await in_step.wait()
            queue.put_nowait(await chat(ctx))
            answered.set()

        async def slow():
            in_step.set()
            await answered.wait()

        hidden = SimpleNamespace(task=asyncio.create_task(unseen()))
        _, text = await asyncio.gather(ctx.step("slow", slow), queue.get())
        await hidden.task
        await crash_once(ctx, there)
        return [text]

    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await soon(there.wait())
    await site.restart(crash=True)
    assert await soon(job.result()) == texts(upstream)


async def test_equal_requests_from_several_tasks_get_a_warning(site, upstream):
    async def agent(input, ctx):
        await asyncio.gather(chat(ctx), chat(ctx))

    upstream.hold()
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding(2)
    upstream.release()
    [warning] = await warnings(job)
    assert "may swap" in warning


# Stops


async def test_a_drain_lets_a_call_end_and_starts_no_other(site, upstream):
    async def agent(input, ctx):
        return [await streamed(ctx, "First"), await streamed(ctx, "Second")]

    upstream.hold("stream", times=1)
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding()
    stopping = asyncio.create_task(site.stop(grace=60))
    await until(lambda: site.runtime._host.node.parts.slots.draining)
    upstream.release()
    await soon(stopping)
    assert len(upstream.requests) == 1
    await site.resume()
    assert await soon(job.result()) == texts(upstream)
    assert await charges(job) == billed(upstream)


async def test_a_drain_does_not_wait_for_events_behind_a_forwarded_answer(site, upstream):
    async def agent(input, ctx):
        return [await chat(ctx, "First"), await chat(ctx, "Second")]

    upstream.hold(times=1)
    await site.start(agent, durable=True)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding()
    parts = site.runtime._host.node.parts
    [session] = parts.roster._sessions.values()
    with session.delivery.paused_for_signal(job.id):
        stopping = asyncio.create_task(site.stop(grace=60))
        await until(lambda: parts.slots.draining)
        upstream.release()
        await soon(stopping)
    await site.resume()
    assert await soon(job.result()) == texts(upstream)


async def test_a_call_is_stored_before_it_is_sent(durable_store, stack, upstream, monkeypatch):
    site, order = deployed(durable_store, stack, upstream), []

    async def agent(input, ctx):
        journal = site.runtime._host.node.parts.basics.journal
        reserve, open = Purse.reserve, Upstream.open

        def reserving(*arguments):
            reserve(*arguments)
            journal.after(lambda: order.append("stored"))

        @asynccontextmanager
        async def opening(*arguments):
            order.append("sent")
            async with open(*arguments) as reply:
                yield reply

        monkeypatch.setattr(Purse, "reserve", reserving)
        monkeypatch.setattr(Upstream, "open", opening)
        await chat(ctx)

    await site.start(agent, durable=True)
    await soon((await site.submit(agent, lease=LEASE)).result())
    assert order == ["stored", "sent"]


async def test_a_job_is_not_unloaded_while_a_threads_call_is_open(site, upstream):
    def call(arguments):
        with client(arguments, httpx.Client) as http:
            http.post("chat/completions", json=body("Hi"))

    async def agent(input, ctx):
        if not upstream.requests:
            threading.Thread(target=call, args=[ctx.models.openai]).start()
            await upstream.holding()
        await ctx.ask("Go?", bool)

    upstream.hold()
    await site.start(agent, durable=True, settings=UNLOADING)
    job = await site.submit(agent, lease=LEASE)
    await question(job, "Go?")
    upstream.release()
    await site.unloaded(job)
    await answer(job, "Go?", True)
    assert await charges(job) == billed(upstream)


async def test_an_agent_that_is_not_durable_records_nothing(site, upstream):
    async def agent(input, ctx):
        text = await chat(ctx)
        await ctx.ask("Go?", bool)
        return text

    await site.start(agent, retries=1)
    job = await site.submit(agent, lease=LEASE)
    await question(job, "Go?")
    await site.restart(crash=True)
    await answer(job, "Go?", True)
    assert await soon(job.result()) == upstream.requests[1].text
