"""A call never gets another call's outcome, and a race keeps its winner."""

import asyncio
import uuid
from functools import partial

import pytest

import arcp
from arcp import events
from tests.durable.deployment import (
    DELEGATES,
    Effects,
    answer,
    events_of,
    failure,
    forever,
    question,
    waiting_for,
    warnings,
)
from tests.support.waiting import soon, until


async def pause(ctx):
    await ctx.ask("Go on?")


async def restart_at_pause(deployment, job):
    await question(job, "Go on?")
    await waiting_for(job, "answer")
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "yes")


@pytest.mark.parametrize("inner", ["ask", "step", "delegate"])
async def test_a_call_inside_a_finished_step_serves_no_other_step(deployment, mode, inner):
    given = []

    def approve(input=None):
        given.append(len(given) + 1)
        return given[-1]

    async def pay(input, ctx):
        async def approval(amount):
            if inner == "ask":
                return await ctx.ask("Approve?", int)
            if inner == "step":
                return await ctx.step("approve", approve)
            return await (await ctx.delegate("approve"))

        small = await ctx.step("pay-1", approval, 5)
        await pause(ctx)
        return small, await ctx.step("pay-2", approval, 5000)

    await deployment.start((pay, mode), (approve, {}))
    job = await deployment.submit(pay, lease=DELEGATES)

    async def approve_each():
        async for event in job.events():
            if isinstance(event, events.InputRequired) and event.prompt == "Approve?":
                await job.answer(event.request_id, approve())

    approving = asyncio.create_task(approve_each())
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == [1, 2]
    await soon(approving)


async def test_gathered_chains_keep_their_values_when_their_timing_changes(on_each_database, mode):
    done, slow = Effects(), ["alice"]

    async def bills(input, ctx):
        async def chain(who):
            await asyncio.sleep(0.03 if who == slow[0] else 0)
            await ctx.step("fetch", done.do, f"fetch {who}")
            return await ctx.step("bill", done.do, f"bill {who}")

        billed = await asyncio.gather(chain("alice"), chain("bob"))
        slow[0] = "bob"
        await pause(ctx)
        return billed

    await on_each_database.start(bills, **mode)
    job = await on_each_database.submit(bills)
    await restart_at_pause(on_each_database, job)
    assert await soon(job.result()) == ["bill alice", "bill bob"]
    assert set(done.values()) == {1} and await warnings(job) == []


async def test_a_step_that_failed_once_in_a_loop_is_not_done_again(deployment, mode):
    tries = []

    async def charge():
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError("reset")
        return "charged"

    async def order(input, ctx):
        errors = []
        while True:
            try:
                receipt = await ctx.step("charge", charge)
                break
            except ConnectionError as error:
                errors.append(str(error))
        await pause(ctx)
        return receipt, errors

    await deployment.start(order, **mode)
    job = await deployment.submit(order)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == ["charged", ["reset"]] and len(tries) == 2


async def test_a_deadline_stays_over_restarts(deployment, mode):
    async def hurry(input, ctx):
        try:
            return await ctx.ask("Now?", timeout=25)
        except arcp.Timeout:
            await pause(ctx)
            return "late"

    await deployment.start(hurry, **mode)
    job = await deployment.submit(hurry)
    await question(job, "Now?")
    for _ in range(2):
        await waiting_for(job, "answer")
        deployment.clock.advance(10)
        await deployment.restart()
    deployment.clock.advance(5)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == "late"


async def test_a_question_whose_words_change_is_withdrawn(deployment, mode):
    amount = [5]

    async def refund(input, ctx):
        return await ctx.ask(f"Refund ${amount[0]}?", bool)

    await deployment.start(refund, **mode)
    job = await deployment.submit(refund)
    old = await question(job, "Refund $5?")
    amount[0] = 5000
    await deployment.restart()
    with pytest.raises(arcp.InvalidRequest, match="no open question"):
        await soon(job.answer(old.request_id, True), 4)
    await answer(job, "Refund $5000?", False)
    assert await soon(job.result()) is False
    assert [one.request_id for one in await events_of(job, events.Withdrawn)] == [old.request_id]


async def test_a_key_keeps_a_question_whose_words_vary(deployment):
    async def refund(input, ctx):
        return await ctx.ask(f"Refund? ({uuid.uuid4()})", bool, key="refund")

    await deployment.start(refund, durable=True, settings={"unload_after": 0})
    assert await soon(deployment.session.invoke("refund", on_input=lambda _: True)) is True


async def test_a_step_put_before_a_waiting_question_does_not_lose_its_answer(deployment):
    done = Effects()

    async def old(input, ctx):
        return await ctx.ask("Ship?")

    async def new(input, ctx):
        await ctx.step("audit", done.do, "audit")
        shipped = await ctx.ask("Ship?")
        await pause(ctx)
        return shipped

    await deployment.start(old, name="ship", durable=True)
    job = await deployment.submit("ship")
    await question(job, "Ship?")
    await deployment.deploy(new, name="ship", durable=True)
    await answer(job, "Ship?", "by air")
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == "by air" and done == {"audit": 1}
    assert len(await events_of(job, events.InputRequired)) == 2


async def test_the_order_of_sets_and_keys_does_not_make_another_child(deployment, mode):
    done, names = Effects(), [8, 16, 24]

    async def mail(input):
        return await done.do("mail")

    async def campaign(input, ctx):
        child = await ctx.delegate("mail", {"to": set(names), "ids": dict.fromkeys(names)})
        names.reverse()
        await child
        await pause(ctx)

    assert list(set(names)) != list({*names[::-1]})
    await deployment.start((campaign, mode), (mail, {}))
    job = await deployment.submit(campaign, lease=DELEGATES)
    await restart_at_pause(deployment, job)
    await soon(job.result())
    assert done == {"mail": 1} and await warnings(job) == []


async def by_wait(ask, sleep):
    tasks = {asyncio.create_task(ask): "answer", asyncio.create_task(sleep): "sleep"}
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait(pending or done)
    return "+".join(sorted(tasks[task] for task in done))


async def by_as_completed(ask, sleep):
    values = [await next_one for next_one in asyncio.as_completed([ask, sleep])]
    return "sleep" if values[0] is None else "answer"


@pytest.mark.parametrize("race", [by_wait, by_as_completed])
@pytest.mark.parametrize("winner", ["answer", "sleep"])
async def test_a_race_keeps_its_winner(deployment, race, winner):
    async def racer(input, ctx):
        first = await race(ctx.ask("Quick?"), ctx.sleep(10))
        await ctx.step("act", lambda: None, key=first)
        await pause(ctx)
        return first

    await deployment.start(racer, durable=True, settings={"unload_after": 0})
    job = await deployment.submit(racer)
    await deployment.unloaded(job)
    if winner == "sleep":
        deployment.clock.advance(10)
    await answer(job, "Quick?", "yes")
    deployment.clock.advance(10)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == winner


async def test_what_fell_due_while_no_runtime_ran_ends_earliest_first(deployment):
    async def sleepers(input, ctx):
        async def nap(length):
            await ctx.sleep(length)
            return length

        naps = [asyncio.create_task(nap(length)) for length in (30, 10, 20)]
        return [await one for one in asyncio.as_completed(naps)]

    await deployment.start(sleepers, durable=True)
    job = await deployment.submit(sleepers)
    await waiting_for(job, "timer")
    await deployment.stop()
    deployment.clock.advance(100)
    await deployment.resume()
    assert await soon(job.result()) == [10, 20, 30]


@pytest.mark.parametrize("form", ["timeout", "wait_for", "wait"])
async def test_an_asyncio_timeout_around_a_question_is_replayed_at_once(deployment, mode, form):
    limit = [0.05]

    async def impatient(input, ctx):
        try:
            if form == "wait_for":
                return await asyncio.wait_for(ctx.ask("Quick?"), limit[0])
            if form == "wait":
                asking = asyncio.create_task(ctx.ask("Quick?"))
                await asyncio.wait([asking], timeout=limit[0])
                asking.cancel()
                raise TimeoutError
            async with asyncio.timeout(limit[0]):
                return await ctx.ask("Quick?")
        except TimeoutError:
            limit[0] = 3600
            await pause(ctx)
            return "late"

    await deployment.start(impatient, **mode)
    job = await deployment.submit(impatient)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == "late"


async def test_a_task_that_ran_before_an_outcome_does_so_in_the_replay_too(deployment):
    async def hasty(input, ctx):
        async def side():
            await ctx.spend(3)
            await ctx.step("slow", forever)

        task = asyncio.create_task(side())
        await ctx.step("quick", Effects().do, "quick")
        await ctx.spend(6)
        task.cancel()
        await pause(ctx)
        return ctx.budget["USD"]

    await deployment.start(hasty, durable=True)
    job = await deployment.submit(hasty, budget="USD:10")
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == "1"


async def test_a_step_that_was_cancelled_does_not_run_again(deployment, mode):
    done = Effects()

    async def slow():
        await done.do("slow")
        await forever()

    async def racer(input, ctx):
        loser = asyncio.create_task(ctx.step("slow", slow))
        await ctx.ask("Stop?")
        loser.cancel()
        await pause(ctx)

    await deployment.start(racer, **mode)
    job = await deployment.submit(racer)
    await until(lambda: done)
    await answer(job, "Stop?", "yes")
    await restart_at_pause(deployment, job)
    await soon(job.result())
    assert done == {"slow": 1}


def pool(keyed):
    async def review(input, ctx):
        queue, verdicts = asyncio.Queue(), {}
        for item in "abc":
            queue.put_nowait(item)

        async def work():
            while True:
                item = await queue.get()
                verdicts[item] = await ctx.ask("Approve?", key=item if keyed else None)
                queue.task_done()

        workers = [asyncio.create_task(work()) for _ in range(2)]
        await queue.join()
        for worker in workers:
            worker.cancel()
        return verdicts

    return review


async def test_equal_questions_from_two_tasks_are_refused_on_the_first_run(deployment):
    await deployment.start(pool(keyed=False), durable=True)
    error = await failure(await deployment.submit("review"))
    assert isinstance(error, arcp.InvalidRequest) and "'Approve?'" in error.message
    assert "key=" in error.message


async def test_equal_questions_from_two_tasks_get_a_warning_under_retries(deployment):
    await deployment.start(pool(keyed=False), retries=1)
    seen = []
    result = deployment.session.invoke("review", on_input=lambda _: "y", on_event=seen.append)
    assert await soon(result) == dict.fromkeys("abc", "y")
    (warning,) = [event for event in seen if isinstance(event, events.Log)]
    assert "key=" in warning.message


async def test_a_pool_with_keys_gives_each_item_its_own_answer(deployment):
    await deployment.start(pool(keyed=True), durable=True, settings={"unload_after": 0})
    job = await deployment.submit("review")
    await deployment.unloaded(job)
    verdicts = iter("ABC")
    async for event in job.events():
        if isinstance(event, events.InputRequired):
            await soon(job.answer(event.request_id, next(verdicts)))
    assert await soon(job.result()) == {"a": "A", "b": "B", "c": "C"}


async def test_lambdas_that_one_task_gathers_keep_their_values(deployment, mode):
    async def slowly(n):
        await asyncio.sleep(0.01 * (3 - n))
        return n

    async def gatherer(input, ctx):
        steps = [ctx.step("get", lambda n=n: slowly(n)) for n in range(3)]
        steps += [ctx.step("get", partial(slowly, n)) for n in range(3)]
        values = await asyncio.gather(*steps)
        values += [await asyncio.wait_for(ctx.step("get", lambda: 7), 60) for _ in range(2)]
        await pause(ctx)
        return values

    await deployment.start(gatherer, **mode)
    job = await deployment.submit(gatherer)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == [0, 1, 2, 0, 1, 2, 7, 7] and await warnings(job) == []


async def test_equal_steps_that_as_completed_starts_in_any_order_need_keys(deployment):
    async def shuffled(input, ctx):
        for one in asyncio.as_completed([ctx.step("get", lambda n=n: n) for n in range(3)]):
            await one

    await deployment.start(shuffled, durable=True)
    assert "key=" in (await failure(await deployment.submit(shuffled))).message


def unsteady(done, gathered):
    async def charge(token):
        return await done.do("charge")

    async def order(input, ctx):
        steps = (ctx.step("charge", charge, uuid.uuid4()) for _ in range(2))
        if gathered:
            await asyncio.gather(*steps)
        else:
            for step in steps:
                await step
        await pause(ctx)
        return await ctx.step("ship", done.do, "ship")

    return order


@pytest.mark.parametrize("gathered", [False, True])
async def test_a_fresh_argument_fails_a_durable_job_before_a_second_charge(deployment, gathered):
    done = Effects()
    await deployment.start(unsteady(done, gathered), durable=True)
    job = await deployment.submit("order")
    await question(job, "Go on?")
    await deployment.restart(crash=True)
    error = await failure(job)
    assert error.details == {"cause": "diverged"} and not error.retryable
    assert "step 'charge' with other arguments" in error.message and "key=" in error.message
    assert done == {"charge": 2}


@pytest.mark.parametrize("gathered", [False, True])
async def test_a_fresh_argument_goes_by_name_and_count_under_retries(deployment, gathered):
    done = Effects()
    await deployment.start(unsteady(done, gathered), retries=1)
    job = await deployment.submit("order")
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == "ship" and done == {"charge": 2, "ship": 1}
    assert "diverged" in (await warnings(job))[0]


@pytest.mark.parametrize("edit", ["another step", "returns"])
async def test_an_edit_of_code_that_a_job_has_passed_fails_it_by_name(deployment, edit):
    done = Effects()

    async def old(input, ctx):
        await ctx.step("reserve", done.do, "reserve")
        await pause(ctx)

    async def new(input, ctx):
        if edit == "another step":
            await ctx.step("charge", done.do, "charge")

    await deployment.start(old, name="order", durable=True)
    job = await deployment.submit("order")
    asked = await question(job, "Go on?")
    await deployment.deploy(new, name="order", durable=True)
    with pytest.raises(arcp.InvalidRequest, match="has ended"):
        await soon(job.answer(asked.request_id, "yes"))
    message = (await failure(job)).message
    assert "step 'reserve'" in message and "ctx.changed" in message
    assert ("step 'charge'" if edit == "another step" else "returns") in message
    assert done == {"reserve": 1}


async def test_changed_keeps_each_job_on_its_own_path(deployment):
    async def old(input, ctx):
        await ctx.ask("Start?")
        path = await ctx.step("old", lambda: "old")
        await pause(ctx)
        return path

    async def new(input, ctx):
        await ctx.ask("Start?")
        name = "new" if await ctx.changed("route") else "old"
        path = await ctx.step(name, lambda: name)
        await pause(ctx)
        await ctx.ask("Again?")
        return path, await ctx.changed("route"), await ctx.changed("later")

    await deployment.start(old, name="order", durable=True, settings={"unload_after": 0})
    passed, before = await deployment.submit("order"), await deployment.submit("order")
    await answer(passed, "Start?", "y")
    await question(passed, "Go on?")
    await deployment.deploy(new, name="order", durable=True)
    await answer(before, "Start?", "y")
    for job in (passed, before):
        await answer(job, "Go on?", "y")
        await deployment.unloaded(job)
        await answer(job, "Again?", "y")
    assert await soon(passed.result()) == ["old", False, True]
    assert await soon(before.result()) == ["new", True, True]


@pytest.mark.parametrize("how", ["cancelled", "timed_out"])
async def test_a_parent_that_lets_its_childs_end_pass_names_the_child(deployment, how):
    async def child(input):
        await forever()

    async def parent(input, ctx):
        return await (await ctx.delegate("child", max_runtime=5))

    await deployment.start(parent, child)
    job = await deployment.submit(parent, lease=DELEGATES)
    await waiting_for(job, "child")
    (child_id,) = (await job.info()).children
    if how == "cancelled":
        await (await deployment.session.subscribe(child_id)).cancel()
    else:
        deployment.clock.advance(5)
    error = await failure(job)
    assert child_id in error.message and error.details["child_job_id"] == child_id
    assert (await job.info()).status == "error"


async def test_calls_inside_a_step_whose_arguments_vary_are_not_done_again(deployment, mode):
    done, stuck = Effects(), asyncio.Event()

    async def order(input, ctx):
        async def outer(folder):
            await ctx.step("charge", done.do, "charge")
            if ctx.attempt == 1:
                stuck.set()
                await forever()

        await ctx.step("outer", outer, uuid.uuid4())

    await deployment.start(order, **mode)
    job = await deployment.submit(order)
    await soon(stuck.wait())
    await deployment.restart(crash=True)
    if "durable" in mode:
        assert "step 'outer' with other arguments" in (await failure(job)).message
    else:
        await soon(job.result())
    assert done == {"charge": 1}


@pytest.mark.parametrize("form", ["wait_for", "create_task", "after a sleep", "wait"])
async def test_equal_steps_of_tasks_that_follow_each_other_need_no_key(deployment, form):
    numbers = iter(range(9))

    async def poller(input, ctx):
        async def check():
            return await ctx.step("check", lambda: next(numbers))

        seen = []
        for _ in range(3):
            if form == "wait_for":
                seen.append(await asyncio.wait_for(check(), 60))
            elif form == "wait":
                task = asyncio.create_task(ctx.step("check", lambda: next(numbers)))
                await asyncio.wait([task])
                seen.append(task.result())
            elif form == "create_task":
                seen.append(await asyncio.create_task(check()))
            else:
                seen.append(await asyncio.create_task(check(), name="unnumbered"))
                await ctx.sleep(0)
        await pause(ctx)
        return seen

    await deployment.start(poller, durable=True)
    job = await deployment.submit(poller)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == [0, 1, 2]


async def test_equal_steps_of_tasks_that_only_happen_not_to_overlap_need_keys(deployment):
    async def staggered(input, ctx):
        async def check(delay):
            await asyncio.sleep(delay)
            await ctx.step("check", int)

        tasks = [asyncio.create_task(check(delay)) for delay in (0, 0.05)]
        await tasks[0]
        await ctx.sleep(0)
        await tasks[1]

    await deployment.start(staggered, durable=True)
    assert "key=" in (await failure(await deployment.submit(staggered))).message


async def test_a_step_that_changes_its_argument_gets_a_warning(deployment):
    async def appender(input, ctx):
        await ctx.step("read", len, [1])
        await ctx.step("add", list.append, [], "item")

    await deployment.start(appender, durable=True)
    (warning,) = await warnings(await deployment.submit(appender))
    assert "an argument of step 'add' changed" in warning


async def test_a_task_that_emits_without_end_does_not_hold_a_step_up(deployment, mode):
    async def spinner(input, ctx):
        task = asyncio.create_task(ctx.step("work", lambda: "done"))
        while not task.done():
            await ctx.progress(0)
        return await task

    await deployment.start(spinner, **mode)
    assert await soon(deployment.session.invoke("spinner")) == "done"


async def test_a_replay_waits_for_a_task_that_sleeps_past_its_patience(deployment, monkeypatch):
    monkeypatch.setattr("arcp.runtime.calls.scope._PATIENCE", 0.01)

    async def sleeper(input, ctx):
        async def late():
            await asyncio.sleep(0.4)
            return await ctx.step("late", lambda: "late")

        value, _ = await asyncio.gather(late(), ctx.step("long", asyncio.sleep, 0.5))
        await pause(ctx)
        return value

    await deployment.start(sleeper, durable=True)
    job = await deployment.submit(sleeper)
    await restart_at_pause(deployment, job)
    assert await soon(job.result()) == "late"
