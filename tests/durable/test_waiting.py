"""A job that only waits holds no slot and costs a stop nothing. A durable one is only a row."""

import asyncio
import logging
import sys

import anyio
import pytest

import arcp
from arcp import events
from arcp.runtime.calls import census
from arcp.runtime.core import holdings
from arcp.runtime.upkeep import scheduler
from arcp.store.database import StoreError
from tests.durable.deployment import (
    DELEGATES,
    Deployment,
    Effects,
    answer,
    events_of,
    failure,
    forever,
    question,
    waiting_for,
)
from tests.support.waiting import first, soon, until

AT_ONCE = {"unload_after": 0}


async def asker(input, ctx):
    return await ctx.ask("Go on?"), ctx.attempt


async def test_each_kind_of_wait_is_unloaded_and_woken(on_each_store):
    deployment, done = on_each_store, Effects()

    async def patient(input, ctx):
        await ctx.step("begin", done.do, "begin")
        size = await ctx.ask("Size?", int)
        await ctx.sleep(3 * 86400)
        note = await ctx.receive()
        child = await ctx.delegate("asker", budget="USD:1")
        return size, note, await child, str(ctx.budget["USD"]), ctx.attempt

    await deployment.start(patient, asker, durable=True, settings=AT_ONCE)
    job = await deployment.submit(patient, lease=DELEGATES, budget="USD:5")

    async def rests(what):
        await waiting_for(job, what)
        await deployment.unloaded(job)

    await rests("answer")
    deployment.clock.advance(86400)  # `input_timeout` does not apply.
    with pytest.raises(arcp.InvalidRequest, match="Expected `int`"):
        await answer(job, "Size?", "large")
    await answer(job, "Size?", 3)
    await rests("timer")
    assert (await job.info()).status == "running"
    deployment.clock.advance(3 * 86400)
    await rests("message")
    await job.send("hello")
    await rests("child")
    child = await deployment.session.subscribe((await first(job, events.Delegate)).child_job_id)
    await deployment.unloaded(child)
    assert deployment.node.jobs == {} and deployment.node.all_slots_free
    await answer(child, "Go on?", "yes")
    assert await soon(job.result()) == [3, "hello", ["yes", 1], "5", 1]
    assert done == {"begin": 1}
    assert len(await events_of(job, events.InputRequired | events.Delegate)) == 2


async def test_a_job_stays_in_memory_until_unload_after(deployment):
    await deployment.start(asker, durable=True)
    job = await deployment.submit(asker)
    await waiting_for(job, "answer")
    deployment.clock.advance(59)
    await deployment.node.committed()
    assert job.id in deployment.node.jobs
    deployment.clock.advance(1)
    await deployment.unloaded(job)


async def test_among_many_the_oldest_waiting_jobs_are_unloaded_early(deployment, monkeypatch):
    monkeypatch.setattr(census, "MOST_IDLE", 2.5 * holdings.JOB)
    await deployment.start(asker, durable=True)
    jobs = [await deployment.submit(asker) for _ in range(5)]
    for job in jobs[:3]:
        await deployment.unloaded(job)
    assert set(deployment.node.jobs) == {job.id for job in jobs[3:]}


@pytest.mark.parametrize("crash", [False, True])
async def test_stops_while_it_only_waits_are_prompt_and_cost_no_retry(
    on_each_database, mode, crash
):
    deployment = on_each_database
    await deployment.start(asker, **mode)
    job = await deployment.submit(asker)
    for _ in range(5):
        await until(lambda: rested(deployment, job))
        await soon(deployment.restart(crash=crash, grace=3600))
    await answer(job, "Go on?", "yes")
    assert await soon(job.result()) == ["yes", 1 if "durable" in mode else 6]


async def rested(deployment, job):
    if (here := deployment.node.jobs.get(job.id)) is None:
        return (await deployment.node.store.jobs.get(job.id)).wake_at
    return here.attempt and here.row.state.waiting and not here.row.state.resuming


async def test_a_parent_that_waits_for_its_child_outlasts_a_stop(on_each_database, mode):
    async def parent(input, ctx):
        return await (await ctx.delegate("asker"))

    await on_each_database.start(parent, asker, **mode)
    job = await on_each_database.submit(parent, lease=DELEGATES)
    child_id = (await first(job, events.Delegate)).child_job_id
    child = await on_each_database.session.subscribe(child_id)
    await waiting_for(job, "child")
    await waiting_for(child, "answer")
    await soon(on_each_database.restart(grace=3600))
    await answer(child, "Go on?", "yes")
    assert (await soon(job.result()))[0] == "yes"


async def test_a_child_is_kept_past_its_ttl_for_a_parent_that_waits(deployment):
    async def child(input):
        return "kept"

    async def parent(input, ctx):
        started = await ctx.delegate("child")
        await started
        await ctx.ask("Go on?")
        return await started

    await deployment.start(parent, child, durable=True, settings=AT_ONCE)
    job = await deployment.submit(parent, lease=DELEGATES, ttl=1)
    await question(job, "Go on?")
    await deployment.unloaded(job)
    for _ in range(2):
        deployment.clock.advance(86400)
        await deployment.node.sweep()
    await answer(job, "Go on?", "yes")
    assert await soon(job.result()) == "kept"


async def test_a_store_that_fails_for_a_moment_is_no_outcome_of_a_call(deployment, monkeypatch):
    failed = set()

    def fail_once(owner, name):
        real = getattr(owner, name)

        async def flaky(*args):
            if name not in failed:
                failed.add(name)
                raise StoreError("the store is away")
            return await real(*args)

        monkeypatch.setattr(owner, name, flaky)

    async def child(input):
        return "child"

    async def parent(input, ctx):
        store = deployment.node.store
        fail_once(store, "by_keys")
        fail_once(store.artifacts, "get")
        ref = await ctx.put_artifact(b"kept")
        return await (await ctx.delegate("child")), (await ctx.fetch_artifact(ref)).decode()

    await deployment.start(parent, child, durable=True)
    assert await soon(deployment.session.invoke("parent", lease=DELEGATES)) == ["child", "kept"]
    assert failed == {"by_keys", "get"}


async def test_a_drain_lets_a_durable_step_finish_and_starts_no_other(deployment):
    done, go = Effects(), asyncio.Event()

    async def work(n):
        await done.do(n)
        await go.wait()

    async def worker(input, ctx):
        for n in range(3):
            await ctx.step("work", work, n)

    await deployment.start(worker, durable=True, retries=0)
    job = await deployment.submit(worker)
    await until(lambda: done)
    stopping = asyncio.create_task(deployment.stop(grace=3600))
    await until(lambda: not deployment.runtime._host.ready)
    go.set()
    await soon(stopping)
    assert done == {0: 1}
    await deployment.resume()
    await soon(job.result())
    assert done == {0: 1, 1: 1, 2: 1}


async def test_crashes_use_up_retries_unless_the_job_gets_on(deployment):
    began, passable = [], [0]

    async def work(n):
        began.append(n)
        if n >= passable[0]:
            await forever()

    async def worker(input, ctx):
        for n in range(9):
            await ctx.step("work", work, n)

    await deployment.start(worker, durable=True, retries=1)
    job = await deployment.submit(worker)
    for n in range(3):
        await until(lambda n=n: n in began)
        passable[0] = min(n + 1, 2)
        await deployment.restart(crash=True)
    await until(lambda: began.count(2) == 2)
    await deployment.restart(crash=True)
    assert (await failure(job)).details == {"cause": "runtime_lost"}


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"durable": True}])
@pytest.mark.parametrize("asking", ["behind", "in front"])
async def test_a_job_that_works_beside_a_question_keeps_its_slot(deployment, options, asking):
    working, go = set(), asyncio.Event()

    async def work(id):
        working.add(id)
        await go.wait()

    async def busy(input, ctx):
        calls = [ctx.ask("Stop?"), work(ctx.job_id)]
        behind = asyncio.create_task(calls.pop(asking == "in front"))
        await calls[0]
        await behind

    await deployment.start(busy, **options, settings={"max_running": 2})
    jobs = [await deployment.submit(busy) for _ in range(6)]
    for job in jobs[:2]:
        await question(job, "Stop?")
    assert [(await job.info()).status for job in jobs[2:]] == ["pending"] * 4
    assert len(working) == 2
    go.set()
    await until(lambda: len(working) == 6 and deployment.node.all_slots_free)


async def test_a_waiting_job_is_not_queued_and_is_answered_with_no_free_slot(deployment):
    go = asyncio.Event()

    async def hog(input):
        await go.wait()

    limits = arcp.Limits(queued_jobs=1)
    settings = AT_ONCE | {"max_running": 1, "limits": limits}
    await deployment.start(asker, hog, durable=True, settings=settings)
    jobs = []
    for _ in range(3):
        jobs.append(await deployment.submit(asker))
        await deployment.unloaded(jobs[-1])
    await deployment.submit(hog)
    await deployment.submit(hog)
    assert (await deployment.node.store.jobs.queue())[0] == 1
    await answer(jobs[0], "Go on?", "yes")
    assert (await jobs[0].info()).status == "running"
    go.set()
    assert await soon(jobs[0].result()) == ["yes", 1]


async def test_run_limits_and_cancels_reach_an_unloaded_job_and_its_child(on_each_store):
    async def parent(input, ctx):
        await (await ctx.delegate("asker"))

    deployment = on_each_store
    await deployment.start(parent, asker, durable=True, settings=AT_ONCE)
    late = await deployment.submit(asker, max_runtime=100)
    job = await deployment.submit(parent, lease=DELEGATES)
    child = await deployment.session.subscribe((await first(job, events.Delegate)).child_job_id)
    for one in (late, job, child):
        await deployment.unloaded(one)
    await job.cancel()
    assert isinstance(await failure(child), arcp.Cancelled)
    deployment.clock.advance(100)
    assert isinstance(await failure(late), arcp.Timeout)


async def test_a_job_whose_version_is_gone_waits_and_says_so(on_each_database, caplog):
    deployment, settings = on_each_database, {"node_timeout": 1}
    await deployment.start(asker, durable=True, version="1", settings=settings)
    kept, dropped = await deployment.submit(asker), await deployment.submit(asker)
    await question(kept, "Go on?")
    await question(dropped, "Go on?")
    with caplog.at_level(logging.WARNING):
        await deployment.deploy(asker, durable=True, version="2")
        said = await first(kept, events.Status)
    assert said.phase == "agent_unavailable" and "asker@1" in said.message
    assert "asker@1" in caplog.text
    with pytest.raises(arcp.AgentVersionNotAvailable, match="asker@1") as raised:
        await answer(kept, "Go on?", "yes")
    assert raised.value.retryable
    await dropped.cancel()
    await deployment.deploy(asker, durable=True, version="1")
    await answer(kept, "Go on?", "yes")
    assert await soon(kept.result()) == ["yes", 1]
    assert len(await events_of(kept, events.Status)) == 1


async def test_any_node_wakes_a_job(postgres_store, stack):
    one, other = Deployment(postgres_store, stack), Deployment(postgres_store, stack)
    await one.start(asker, durable=True, settings=AT_ONCE)
    job = await one.submit(asker)
    await one.unloaded(job)
    await other.start(asker, durable=True)
    await one.runtime.drain(0)
    await answer(job, "Go on?", "yes")
    assert await soon(job.result()) == ["yes", 1]
    assert other.node.stats.ended.total() == 1


async def test_an_unload_runs_no_step_of_a_finally(deployment):
    done = Effects()

    async def holder(input, ctx):
        await ctx.step("take", done.do, "take")
        try:
            await ctx.ask("Go on?")
        except Exception:
            done["caught"] += 1
        finally:
            await ctx.log("releasing")
            await ctx.step("release", done.do, "release")

    await deployment.start(holder, durable=True, settings=AT_ONCE)
    job = await deployment.submit(holder)
    await deployment.unloaded(job)
    assert done == {"take": 1}
    await answer(job, "Go on?", "yes")
    await soon(job.result())
    assert done == {"take": 1, "release": 1} and len(await events_of(job, events.Log)) == 1


async def in_a_step(ctx, done):
    async def body():
        await done.do("effect")
        await ctx.ask("Go on?")

    await ctx.step("both", body)


async def under_a_timeout(ctx, done):
    await done.do("effect")
    async with asyncio.timeout(3600):
        await ctx.ask("Go on?")


async def under_wait_for(ctx, done):
    await done.do("effect")
    await asyncio.wait_for(ctx.ask("Go on?"), 3600)


async def beside_a_sleep(ctx, done):
    await done.do("effect")
    napping = asyncio.create_task(asyncio.sleep(3600))
    await ctx.ask("Go on?")
    napping.cancel()


async def beside_a_timer(ctx, done):
    await done.do("effect")
    timers = [[asyncio.get_running_loop().call_later(3600, print)]]
    await ctx.ask("Go on?")
    timers[0][0].cancel()


async def beside_a_task_that_it_let_go(ctx, done):
    await done.do("effect")
    asyncio.create_task(asyncio.sleep(3600), name="let go")  # noqa: RUF006
    await ctx.ask("Go on?")
    next(task for task in asyncio.all_tasks() if task.get_name() == "let go").cancel()


@pytest.mark.parametrize(
    "wait",
    [
        in_a_step,
        under_a_timeout,
        under_wait_for,
        beside_a_sleep,
        beside_a_timer,
        beside_a_task_that_it_let_go,
    ],
)
async def test_a_job_that_could_not_be_put_back_together_stays_in_memory(deployment, wait):
    done = Effects()

    async def subject(input, ctx):
        await wait(ctx, done)

    await deployment.start(subject, asker, durable=True, settings=AT_ONCE)
    job = await deployment.submit(subject)
    await question(job, "Go on?")
    await deployment.unloaded(await deployment.submit(asker))
    assert job.id in deployment.node.jobs
    await answer(job, "Go on?", "yes")
    await soon(job.result())
    assert done == {"effect": 1}


async def in_a_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.ask("Go on?"))
        group.create_task(ctx.sleep(0))


async def in_an_anyio_group(ctx):
    async with anyio.create_task_group() as group:
        group.start_soon(ctx.ask, "Go on?")


async def gathered(ctx):
    await asyncio.gather(ctx.ask("Go on?"), ctx.sleep(0))


async def shielded(ctx):
    await asyncio.shield(ctx.ask("Go on?"))


async def in_a_generator(ctx):
    async def answers():
        yield await ctx.ask("Go on?")

    [one async for one in answers()]


@pytest.mark.parametrize(
    "wait", [in_a_group, in_an_anyio_group, gathered, shielded, in_a_generator]
)
async def test_a_job_whose_tasks_wait_on_each_other_is_unloaded(deployment, wait):
    async def subject(input, ctx):
        await wait(ctx)

    await deployment.start(subject, durable=True, settings=AT_ONCE)
    job = await deployment.submit(subject)
    await deployment.unloaded(job)
    await answer(job, "Go on?", "yes")
    await soon(job.result())


async def test_sleep_is_a_plain_wait_in_an_agent_that_is_not_durable(deployment):
    async def napper(input, ctx):
        await ctx.sleep(0.01)
        return "rested"

    await deployment.start(napper, retries=1)
    assert await soon(deployment.session.invoke("napper")) == "rested"


async def test_a_stop_does_not_wait_for_a_heartbeat_beside_a_question(deployment, mode):
    async def beating(input, ctx):
        async with asyncio.TaskGroup() as group:
            beat = group.create_task(forever())
            await ctx.ask("Go on?")
            beat.cancel()

    await deployment.start(beating, **mode)
    job = await deployment.submit(beating)
    for _ in range(3):
        await until(lambda: rested(deployment, job))
        await soon(deployment.restart(grace=3600))
    await answer(job, "Go on?", "yes")
    await soon(job.result())


async def relay(child, ctx):
    async for piece in child.stream():
        await ctx.write(piece)


async def as_completed(child, ctx):
    for result in asyncio.as_completed([child.result()]):
        await result


@pytest.mark.parametrize("follow", [relay, as_completed])
async def test_a_stop_does_not_wait_for_a_parent_that_follows_a_waiting_child(deployment, follow):
    async def parent(input, ctx):
        await follow(await ctx.delegate("asker"), ctx)

    await deployment.start(parent, asker, durable=True)
    job = await deployment.submit(parent, lease=DELEGATES)
    child = await deployment.session.subscribe((await first(job, events.Delegate)).child_job_id)
    await waiting_for(child, "answer")
    await soon(deployment.restart(grace=3600))
    await answer(child, "Go on?", "yes")
    await soon(job.result())


@pytest.mark.parametrize("in_step", [False, True])
async def test_a_job_goes_on_when_another_lets_go_of_a_shared_lock(deployment, in_step):
    shared, done = asyncio.Lock(), Effects()

    async def limited():
        async with shared:
            await done.do("call")

    async def caller(input, ctx):
        asking = asyncio.create_task(ctx.ask("Stop?"))
        await (ctx.step("call", limited) if in_step else limited())
        asking.cancel()

    await deployment.start(caller, asker, durable=True, settings=AT_ONCE)
    async with shared:
        job = await deployment.submit(caller)
        await question(job, "Stop?")
        await deployment.unloaded(await deployment.submit(asker))
        assert bool(deployment.node.jobs[job.id].row.state.waiting) != in_step
    await soon(job.result())
    assert done == {"call": 1}


async def test_a_job_whose_own_lock_holds_its_tasks_back_is_unloaded(deployment):
    async def one_at_a_time(input, ctx):
        lock = asyncio.Semaphore()

        async def review(item):
            async with lock:
                return await ctx.ask(item)

        return await asyncio.gather(review("A?"), review("B?"))

    await deployment.start(one_at_a_time, durable=True, settings=AT_ONCE)
    job = await deployment.submit(one_at_a_time)
    # From Python 3.14 on, a frame does not show which lock it holds.
    await (deployment.unloaded(job) if sys.version_info < (3, 14) else waiting_for(job, "answer"))
    await answer(job, "A?", "a")
    await answer(job, "B?", "b")
    assert await soon(job.result()) == ["a", "b"]


async def test_an_unload_leaves_a_shared_clients_task_alone(deployment):
    worker = asyncio.create_task(asyncio.Queue().get())
    shared = {"worker": [worker]}

    class Client:
        def __init__(self):
            self.task = shared["worker"][0]

        async def __aexit__(self, *_):
            pass

    async def user(input, ctx):
        client = Client()
        return await ctx.ask("Go on?"), bool(client)

    await deployment.start(user, durable=True, settings=AT_ONCE)
    await deployment.unloaded(await deployment.submit(user))
    assert not worker.cancelling()
    worker.cancel()


async def test_messages_for_the_jobs_of_a_dead_node_strand_none(postgres_store, stack, monkeypatch):
    async def chat(input, ctx):
        return await ctx.receive()

    monkeypatch.setattr(scheduler, "_BATCH", 1)
    dying, other = Deployment(postgres_store, stack), Deployment(postgres_store, stack)
    await dying.start(chat, durable=True)
    await other.start(chat, durable=True)
    jobs = [await other.session.subscribe((await dying.submit(chat)).id) for _ in range(5)]
    for job in jobs:
        await waiting_for(job, "message")
    lost = dying.node
    await lost.crash()
    sending = asyncio.gather(*(job.send("hi") for job in jobs))

    async def all_posted():
        return len(await other.node.store.jobs.open_signals(lost.id)) == len(jobs)

    await until(all_posted)
    await dying.declare_dead(lost.id)
    await soon(sending)
    assert await soon(asyncio.gather(*jobs)) == ["hi"] * 5


async def test_a_job_works_again_once_its_own_timer_has_fired(deployment, mode):
    working = asyncio.Event()

    async def restless(input, ctx):
        await asyncio.wait([asyncio.create_task(ctx.receive())], timeout=0.05)
        working.set()
        await forever()

    await deployment.start(restless, **mode)
    job = await deployment.submit(restless)
    await soon(working.wait())
    await waiting_for(job, None)
    assert not deployment.node.all_slots_free
