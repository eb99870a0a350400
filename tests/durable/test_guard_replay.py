"""One approval serves one run, whatever crashes, unloads and deploys come between."""

import asyncio
import threading

import pytest

import arcp
from tests.durable.deployment import Effects, forever
from tests.durable.guarding import outcome
from tests.support.waiting import until

AGAIN = "Allow pay(dollars=5) again? Its last run was cut off, and may have had its effect."


def paying(tool, **options):
    """An agent that pays once and then waits."""

    async def agent(_, ctx):
        paid = await outcome(ctx.guard(tool, **options)(5))
        await ctx.receive()
        return paid

    return agent


def hanging(till, times=1):
    """A tool whose first runs have their effect and never return."""

    async def pay(dollars: int) -> str:
        receipt = till.pay(dollars)
        if len(till.paid) <= times:
            await forever()
        return receipt

    return pay


async def finish(desk):
    await desk.job.send("done")
    return await desk.result()


async def comes_to_wait_for_a_message(desk):
    async def waits():
        return (await desk.job.info()).waiting_for == "message"

    await until(waits)


@pytest.mark.parametrize("unload_after", [0, 60])
async def test_equal_calls_side_by_side_keep_their_own_answers(desk, till, unload_after):
    async def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=True)
        return await asyncio.gather(*(outcome(pay(5)) for _ in range(3)))

    await desk.start(agent, durable=True, unload_after=unload_after)
    for number, yes in ((3, True), (1, False)):
        await desk.answer(yes, number)
        await desk.rest()
        await desk.crash()
    assert till.paid == [5]
    await desk.answer(True, 2)
    assert await desk.result() == ["PermissionDenied", "paid 5", "paid 5"]
    assert till.paid == [5, 5]
    assert len(await desk.prompts()) == len(await desk.log()) == 3


@pytest.mark.parametrize(("options", "runs"), [({"durable": True}, 1), ({"retries": 1}, 2)])
async def test_only_a_durable_agent_records_a_tool_that_needs_no_approval(
    desk, till, options, runs
):
    await desk.start(paying(till.pay), **options)
    await comes_to_wait_for_a_message(desk)
    await desk.crash()
    assert await finish(desk) == "paid 5"
    assert len(till.paid) == len(await desk.log()) == runs


async def test_a_tool_with_no_approval_runs_again_after_a_crash_in_it(desk, till):
    await desk.start(paying(hanging(till)), durable=True)
    await until(lambda: till.paid)
    await desk.crash()
    assert (await finish(desk), till.paid) == ("paid 5", [5, 5])


@pytest.mark.parametrize(("yes", "result"), [(True, "paid 5"), (False, "PermissionDenied")])
async def test_an_approved_tool_asks_again_after_a_crash_in_it(desk, till, mode, yes, result):
    await desk.start(paying(hanging(till), approve=True), **mode)
    await desk.answer(True)
    await until(lambda: till.paid)
    await desk.crash()
    await desk.job.send("done")
    assert (await desk.question(2)).prompt == AGAIN
    assert till.paid == [5]
    await desk.answer(yes, 2)
    assert (await desk.result(), len(till.paid)) == (result, 1 + yes)


async def test_each_run_that_is_cut_off_costs_an_approval_but_its_steps_stand(desk, till):
    effects = Effects()

    async def pay(dollars: int, ctx) -> str:
        await ctx.step("reserve", effects.do, "reserve")
        return await hanging(till, times=2)(dollars)

    async def agent(_, ctx):
        return await asyncio.gather(ctx.guard(pay, approve=True)(5), ctx.receive())

    await desk.start(agent, durable=True, unload_after=0)
    for number in (1, 2):
        await desk.answer(True, number)
        await until(lambda: len(till.paid) == number)  # noqa: B023
        await desk.crash()
    await desk.answer(True, 3)
    await comes_to_wait_for_a_message(desk)
    await desk.crash()
    assert await finish(desk) == ["paid 5", "done"]
    assert (till.paid, effects) == ([5] * 3, {"reserve": 1})
    assert await desk.prompts() == ["Allow pay(dollars=5)?", AGAIN, AGAIN]


async def test_a_step_that_is_tried_again_asks_again(desk, till):
    async def agent(_, ctx):
        async def pay_and_mail():
            await ctx.guard(till.pay, approve=True)(5)
            raise ConnectionError

        return await outcome(ctx.step("pay", pay_and_mail, retry=arcp.Retry(2, delay=0)))

    await desk.start(agent, durable=True)
    await desk.answer(True)
    await desk.answer(False, 2)
    assert (await desk.result(), till.paid) == ("PermissionDenied", [5])


async def test_a_tools_exception_is_replayed(desk, till, mode):
    def pay(dollars):
        raise LookupError(till.pay(dollars))

    await desk.start(paying(pay, approve=True), **mode)
    await desk.answer(True)
    await comes_to_wait_for_a_message(desk)
    await desk.crash()
    assert (await finish(desk), till.paid) == ("LookupError", [5])
    assert await desk.log() == [("pay", {"dollars": 5}, "INTERNAL_ERROR")]


async def test_an_exception_that_cannot_be_rebuilt_does_not_buy_a_second_run(desk, till):
    def pay(dollars):
        raise LookupError(till.pay(dollars), threading.Lock())

    await desk.start(paying(pay, approve=True), retries=1)
    await desk.answer(True)
    await comes_to_wait_for_a_message(desk)
    await desk.crash()
    assert (await finish(desk), till.paid) == ("PermissionDenied", [5])


@pytest.mark.parametrize("approve", [True, lambda dollars: 1 / 0], ids=["true", "raising"])
async def test_adding_approve_leaves_a_finished_call_alone(desk, till, approve):
    await desk.start(paying(till.pay), durable=True)
    await desk.rest()
    await desk.crash(paying(till.pay, approve=approve))
    assert (await finish(desk), till.paid, await desk.prompts()) == ("paid 5", [5], [])


@pytest.mark.parametrize("in_a_task", [False, True])
async def test_adding_approve_covers_a_call_that_was_cut_off(desk, till, in_a_task):
    def version(approve):
        async def agent(_, ctx):
            call = ctx.guard(hanging(till), approve=approve)(5)
            return await (asyncio.create_task(call) if in_a_task else call)

        return agent

    await desk.start(version(False), durable=True)
    await until(lambda: till.paid)
    await desk.crash(version(True))
    await desk.question()
    assert till.paid == [5]
    await desk.answer(True)
    assert await desk.result() == "paid 5"


async def test_removing_approve_leaves_an_open_question_and_its_deadline(desk, till):
    await desk.start(paying(till.pay, approve=True, timeout=30), durable=True)
    await desk.rest()
    await desk.crash(paying(till.pay))
    await desk.harness.advance(30)
    assert (await finish(desk), till.paid) == ("Timeout", [])


@pytest.mark.parametrize(("yes", "result"), [(True, "paid 5"), (False, "PermissionDenied")])
async def test_removing_approve_leaves_an_answer_as_it_was(desk, till, mode, yes, result):
    await desk.start(paying(till.pay, approve=True), **mode)
    await desk.answer(yes)
    await comes_to_wait_for_a_message(desk)
    await desk.crash(paying(till.pay))
    assert (await finish(desk), len(till.paid)) == (result, yes)


async def test_a_yes_to_the_old_arguments_does_not_serve_a_deploys_new_ones(desk, till):
    def version(default):
        def pay(dollars: int = default) -> str:
            return till.pay(dollars)

        async def agent(_, ctx):
            return await outcome(ctx.guard(pay, approve=True)())

        return agent

    await desk.start(version(5), durable=True, unload_after=0)
    await desk.rest()
    await desk.crash(version(500))
    with pytest.raises(arcp.InvalidRequest):
        await desk.answer(True)
    assert (await desk.question(2)).prompt == "Allow pay(dollars=500)?"
    await desk.answer(False, 2)
    assert (await desk.result(), till.paid) == ("PermissionDenied", [])


async def test_a_replay_passes_an_approved_call_that_used_up_the_budget(desk, till):
    async def pay(dollars: int, ctx) -> str:
        await ctx.spend(dollars)
        return till.pay(dollars)

    await desk.start(paying(pay, approve=True), durable=True, budget="USD:5", unload_after=0)
    await desk.answer(True)
    await desk.rest()
    assert (await finish(desk), till.paid) == ("paid 5", [5])
    assert (await desk.job.info()).budget == {"USD": 0}
