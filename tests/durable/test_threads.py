"""A plain function is as durable as a coroutine, and holds no thread while it waits."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

import arcp
from tests.durable.deployment import DELEGATES, Effects, answer, failure, question, text_of
from tests.support.waiting import soon, until

AT_ONCE = {"unload_after": 0}


async def test_a_plain_function_leaves_its_thread_at_each_wait(on_each_store):
    deployment, done = on_each_store, Effects()

    def child(input, ctx):
        ctx.sleep(5)
        return "child"

    def patient(input, ctx):
        ctx.step("say", ctx.say, "Hello. ")
        try:
            size = ctx.ask("Size?", int)
        except Exception:
            done["caught"] += 1
        finally:
            ctx.step("release", done.blocking, "release")
        ctx.say(ctx.receive())
        return size, ctx.delegate("child").result(), ctx.changed("edit")

    await deployment.start(patient, child, durable=True, settings=AT_ONCE)
    job = await deployment.submit(patient, lease=DELEGATES)

    async def rests():
        await deployment.unloaded(job)
        await until(lambda: all(job.id not in one.name for one in threading.enumerate()))

    await rests()
    assert not done
    await answer(job, "Size?", 3)
    await rests()
    await job.send("Bye.")
    await until(lambda: deployment.node.store.jobs.next_wakes(["child@1"]))
    await rests()
    deployment.clock.advance(5)
    assert await soon(job.result()) == [3, "child", True]
    assert done == {"release": 1} and await text_of(job) == "Hello. Bye."


async def test_a_pools_steps_keep_their_values(deployment, mode):
    done = Effects()

    def mapper(input, ctx):
        with ThreadPoolExecutor(4) as pool:
            values = list(pool.map(lambda n: ctx.step("do", done.blocking, n), range(8)))
        ctx.ask("Go on?")
        return values

    await deployment.start(mapper, **mode)
    job = await deployment.submit(mapper)
    await question(job, "Go on?")
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "y")
    assert await soon(job.result()) == list(range(8)) and set(done.values()) == {1}


async def test_a_pool_inside_a_step_belongs_to_that_step(deployment, mode):
    numbers = iter(range(9))

    def nested(input, ctx):
        def outer():
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(ctx.step, "inner", lambda: next(numbers)).result()

        first = ctx.step("one", outer)
        ctx.ask("Go on?")
        return first, ctx.step("two", outer)

    await deployment.start(nested, **mode)
    job = await deployment.submit(nested)
    await question(job, "Go on?")
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "y")
    assert await soon(job.result()) == [0, 1]


@pytest.mark.parametrize("with_context", [False, True])
async def test_an_older_thread_that_calls_during_a_step_needs_the_context(deployment, with_context):
    def nested(input, ctx):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()

            def outer():
                run = [copy_context().run] if with_context else []
                return pool.submit(*run, ctx.step, "inner", lambda: 1).result()

            return ctx.step("outer", outer)

    await deployment.start(nested, durable=True)
    job = await deployment.submit(nested)
    if with_context:
        assert await soon(job.result()) == 1
    else:
        error = await failure(job)
        assert isinstance(error, arcp.InvalidRequest) and "copy_context" in error.message


def in_a_step(ctx, pool):
    ctx.step("approve", ctx.ask, "Go on?")


def after_a_pool(ctx, pool):
    pool.submit(ctx.step, "work", int).result()
    ctx.ask("Go on?")


def from_a_pool(ctx, pool):
    pool.submit(ctx.ask, "Go on?").result()


@pytest.mark.parametrize("ask", [in_a_step, after_a_pool, from_a_pool])
async def test_a_plain_function_gives_its_slot_back_at_a_question(deployment, ask):
    with ThreadPoolExecutor(1) as pool:

        def asker(input, ctx):
            ask(ctx, pool)

        await deployment.start(asker)
        job = await deployment.submit(asker)
        await question(job, "Go on?")
        try:
            await until(lambda: deployment.node.all_slots_free)
        finally:
            await answer(job, "Go on?", "y")
        await soon(job.result())
