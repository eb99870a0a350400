"""A guarded tool in a rerun that keeps its steps."""

from tests.durable.deployment import Effects, answer, question
from tests.support.waiting import soon
from tests.teams import company as companies

small_company = companies.small_company


async def test_only_a_call_that_will_happen_needs_an_approval(small_company):
    refunds = Effects()

    async def agent(input, ctx):
        async def refund(order: int) -> int:
            return await refunds.do(order)

        guarded = ctx.guard(refund, approve=True)
        return [await guarded(order) for order in (1, 2)]

    await small_company.start(agent, durable=True)
    first = await small_company.submit(agent, lease={"tool.call": ["refund"]})
    await answer(first, "Allow refund(order=1)?", True)
    await question(first, "Allow refund(order=2)?")
    await first.cancel()
    again = await first.rerun(keep_steps=True)
    await question(again, "Allow refund(order=2)?")
    await small_company.restart(crash=True)
    await answer(again, "Allow refund(order=2)?", True)
    assert await soon(again.result()) == [1, 2]
    assert refunds == {1: 1, 2: 1}
