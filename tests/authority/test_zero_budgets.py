"""A child that is given zero can do nothing leased. One that is given no budget can."""

import pytest

import arcp
from tests.support.waiting import soon

LEASE = {"agent.delegate": ["*"], "model.use": ["*"]}


def exhausted(held):
    try:
        held.ctx.authorize("model.use", "fast")
    except arcp.BudgetExhausted as error:
        return error.details["currency"]
    return None


async def test_a_child_given_zero_fails_each_kind_of_operation(stage, tmp_path):
    stage, called = await stage(), []
    stage.runtime.tool(name="note")(lambda: called.append(1))
    files = [f"{tmp_path}/**"]
    lease = LEASE | {"fs.read": files, "fs.write": files, "tool.call": ["*"]}
    lease |= {"net.fetch": ["http://127.0.0.1:1/**"]}
    child = await stage.child(
        await stage.start(lease=lease, budget="USD:1"), lease=lease, budget="USD:0"
    )
    for operation in (
        lambda: child.ctx.call_tool("note"),
        lambda: child.ctx.fs.write_text(tmp_path / "a", "a"),
        lambda: child.ctx.fs.read_text(tmp_path / "a"),
        lambda: child.ctx.fs.glob(f"{tmp_path}/*"),
        lambda: child.ctx.http.get("http://127.0.0.1:1/"),
        lambda: child.ctx.delegate("echo"),
    ):
        with pytest.raises(arcp.BudgetExhausted):
            await soon(operation())
    assert (exhausted(child), called, list(tmp_path.iterdir())) == ("USD", [], [])
    child.end("done")
    assert await soon(child.job) == "done"


async def test_only_a_zero_that_was_asked_for_stops_a_child(stage):
    stage = await stage()
    rich = await stage.start(lease=LEASE, budget=["USD:9", "credits:9"])
    for parent, budget, expected in [
        (rich, None, None),
        (rich, "USD:1", None),
        (rich, ["USD:0", "USD:1"], None),
        (rich, "usd:0.00", "USD"),
        (rich, {"credits": 0}, "credits"),
        (rich, ["USD:1", "credits:0"], "credits"),
        (await stage.start(lease=LEASE), "USD:0", "USD"),
    ]:
        assert exhausted(await stage.child(parent, lease=LEASE, budget=budget)) == expected, budget


@pytest.mark.parametrize("budget", [None, "USD:1"])
async def test_a_child_passes_on_a_currency_that_was_left_out_as_left_out(stage, budget):
    stage = await stage()
    root = await stage.start(lease=LEASE, budget=["USD:9", "credits:9"])
    for ask, expected in [
        (lambda _: {"lease": LEASE}, None),
        (lambda ctx: {"lease": ctx.lease}, None),
        (lambda ctx: {"lease": LEASE, "budget": ctx.budget}, None),
        (lambda _: {"lease": LEASE, "budget": "credits:0"}, "credits"),
        (lambda _: {"lease": LEASE, "budget": {"credits": 0}}, "credits"),
    ]:
        child = await stage.child(root, lease=LEASE, budget=budget)
        assert exhausted(await stage.child(child, **ask(child.ctx))) == expected


async def test_a_restart_keeps_the_difference(crash):
    before = await crash(retries=1)
    parent = await before.start(lease=LEASE, budget="USD:1")
    zero = await before.child(parent, "zero", lease=LEASE, budget="USD:0")
    none = await before.child(parent, "none", lease=LEASE)
    after = await crash(before, retries=1)
    again = {held.ctx.job_id: held for held in [await after.next() for _ in range(3)]}
    assert (exhausted(again[zero.job.id]), exhausted(again[none.job.id])) == ("USD", None)
