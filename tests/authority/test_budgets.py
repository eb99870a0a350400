from decimal import Decimal

import pytest

import arcp
from arcp import events
from tests.support.waiting import soon

TOOLS = {"tool.call": ["*"]}


def remaining(metrics):
    return [(one.value, one.unit) for one in metrics if one.name == "cost.budget.remaining"]


async def test_ten_tenths_leave_exactly_nothing(stage, store):
    held = await (await stage(store=store)).start(lease=TOOLS, budget="USD:1.00")
    for _ in range(10):
        held.ctx.authorize("tool.call", "a")
        await held.ctx.spend(0.1)
    assert held.ctx.budget == {"USD": 0}
    with pytest.raises(arcp.BudgetExhausted):
        held.ctx.authorize("tool.call", "a")
    assert remaining(await held.events(events.Metric)) == [
        (n / 10, "USD") for n in range(9, -1, -1)
    ]
    assert (await held.job.info()).budget == {"USD": 0}


async def test_a_currency_is_authorized_while_it_has_money_left(hold):
    held = await hold(budget="USD:1.00")
    for target in ("USD", "usd", "USD:1.00"):
        held.ctx.authorize("cost.budget", target)
    for target in ("EUR", "USD:0.50", "*", ""):
        with pytest.raises(arcp.PermissionDenied, match=r"it grants USD:1\.00"):
            held.ctx.authorize("cost.budget", target)
    await held.ctx.spend(1)
    with pytest.raises(arcp.BudgetExhausted):
        held.ctx.authorize("cost.budget", "USD")


async def test_a_child_that_was_given_no_money_is_not_authorized_to_spend(stage):
    stage = await stage()
    parent = await stage.start(lease={"agent.delegate": ["*"]}, budget="USD:1.00")
    child = await stage.child(parent)
    with pytest.raises(arcp.PermissionDenied):
        child.ctx.authorize("cost.budget", "USD")


async def test_an_overspend_is_charged_and_fails_only_later_operations(hold):
    held = await hold(lease=TOOLS, budget="USD:1.00")
    await held.ctx.metric("cost.inference", 1.5, "USD")
    assert held.ctx.budget == {"USD": Decimal("-0.5")}
    with pytest.raises(arcp.BudgetExhausted):
        await held.ctx.call_tool("a")
    cost, left = await held.events(events.Metric)
    assert (cost.name, cost.value, left.value) == ("cost.inference", 1.5, -0.5)
    assert await soon(held.job) is None


@pytest.mark.parametrize("amount", [-1, "-0.01", float("inf"), float("nan"), "sNaN", None, "1e99"])
async def test_a_cost_that_is_no_amount_moves_nothing(hold, amount):
    held = await hold(budget="USD:1")
    with pytest.raises(arcp.InvalidRequest):
        await held.ctx.spend(amount)
    with pytest.raises(arcp.InvalidRequest):
        await held.ctx.metric("cost.inference", amount, "USD")
    assert held.ctx.budget == {"USD": 1}
    assert await held.events() == []


async def test_other_metrics_move_nothing(hold):
    held = await hold(budget="USD:1")
    await held.ctx.metric("cost.budget.remaining", 0.5, "USD")
    await held.ctx.metric("costume", 0.5, "USD")
    await held.ctx.metric("cost.tokens", 500, "tokens")
    assert held.ctx.budget == {"USD": 1}


async def test_currencies_are_counted_apart_and_any_one_can_run_out(hold):
    held = await hold(lease=TOOLS, budget=["usd:1", "USD:2", "credits:10"])
    await held.ctx.spend("0.000000000000000000000000000001", "Usd")
    await held.ctx.spend(10, "credits")
    assert held.ctx.budget == {"USD": Decimal("2." + "9" * 30), "credits": 0}
    with pytest.raises(arcp.BudgetExhausted) as refusal:
        held.ctx.authorize("tool.call", "a")
    assert refusal.value.details == {"currency": "credits"}


async def test_a_budget_of_zero_is_not_the_absence_of_one(hold):
    held = await hold(lease=TOOLS, budget="USD:0")
    with pytest.raises(arcp.BudgetExhausted):
        held.ctx.authorize("tool.call", "a")
