"""A rerun among equal calls: none gets another's value, and none that succeeded happens again."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress
from functools import cache, partial

import pytest

import arcp
from tests.durable.deployment import DELEGATES, Effects, answer, failure, forever, warnings
from tests.support.waiting import soon, until
from tests.teams import company as companies
from tests.teams.keeping import ended, settled

company, small_company = companies.company, companies.small_company

LEASE = DELEGATES | {"tool.call": ["*"]}
NAMES = ["ann", "bob", "cy"]


class Bank:
    def __init__(self, **failures):
        self.failures = failures  # Each one's payment fails this many times.
        self.paid = Effects()

    async def pay(self, who: str) -> str:
        if self.failures.get(who):
            self.failures[who] -= 1
            raise ValueError(who)
        self.paid[who] += 1
        return who


class Order:
    def __init__(self, bank, who):
        self.bank, self.who = bank, who

    async def refund(self) -> str:
        return await self.bank.pay(self.who)


def by_method(ctx, order):
    return ctx.step("refund", order.refund)


def by_closure(ctx, order):
    who, bank = order.who, order.bank
    return ctx.step("refund", lambda: bank.pay(who))


def by_object(ctx, order):
    return ctx.step("refund", Order.refund, order)


def by_guard(ctx, order):
    return ctx.guard(order.refund)()


def by_guard_of_a_partial(ctx, order):
    async def refund(bank, who: str) -> str:
        return await bank.pay(who)

    return ctx.guard(partial(refund, order.bank, order.who))()


def by_row(ctx, order):
    bank = order.bank
    return ctx.step("refund", lambda row: bank.pay(row["who"]), row_of(order.who))


@cache  # A retry has the same row.
def row_of(who):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT ? AS who", [who]).fetchone()


def nested(ctx, order):
    async def handle():
        who = await by_method(ctx, order)
        await order.bank.pay(f"mail {who}")
        return who

    return ctx.step("handle", handle)


FORMS = [by_method, by_closure, by_object, by_guard, by_guard_of_a_partial, by_row, nested]


async def together(calls):
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    return [one if isinstance(one, str) else None for one in outcomes]


async def rerun(job):
    return await ended(await soon(job.rerun(keep_steps=True)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("plan", [NAMES, ["bob", "cy"], ["cy", "ann", "bob"]], ids=" ".join)
async def test_a_failed_call_keeps_its_place_and_the_rest_theirs(small_company, form, plan):
    bank, names = Bank(ann=1, **{"mail bob": 1}), NAMES

    async def agent(input, ctx):
        return await together([form(ctx, Order(bank, who)) for who in names])

    await small_company.start(agent, durable=True)
    first = await ended(await small_company.submit(agent, lease=LEASE))
    names = plan
    again = await rerun(first)
    assert await again == plan
    assert [bank.paid[who] for who in plan] == [1] * len(plan)
    assert await warnings(again) == []


@pytest.mark.parametrize("form", FORMS)
async def test_a_retry_by_hand_does_not_happen_again(small_company, form):
    bank = Bank(ann=2)

    async def agent(input, ctx):
        done = []
        for order in [Order(bank, who) for who in NAMES]:
            for _ in range(3):
                with suppress(ValueError):
                    done.append(await form(ctx, order))
                    break
                await ctx.sleep(0)
        return done

    await small_company.start(agent, durable=True, settings={"unload_after": 0})
    first = await ended(await small_company.submit(agent, lease=LEASE))
    assert await (await rerun(await rerun(first))) == NAMES
    assert set(bank.paid.values()) == {1}


@pytest.mark.parametrize("form", [*FORMS, "one object"])
async def test_a_call_that_may_be_a_retry_is_refused_at_the_submit(small_company, form):
    bank = Bank(ann=1)

    async def agent(input, ctx):
        order = Order(bank, "")
        for order.who in NAMES:
            with suppress(ValueError):
                await (
                    form(ctx, Order(bank, order.who)) if form in FORMS else by_method(ctx, order)
                )

    await small_company.start(agent, durable=True)
    first = await ended(await small_company.submit(agent, lease=LEASE))
    with pytest.raises(arcp.InvalidRequest, match=r"'(refund|handle)'.* key="):
        await soon(first.rerun(keep_steps=True))
    await settled(small_company)


async def test_a_call_like_none_of_its_equals_fails_the_job(small_company):
    bank, names = Bank(), NAMES

    async def agent(input, ctx):
        return [await by_method(ctx, Order(bank, who)) for who in names]

    await small_company.start(agent, durable=True)
    first = await ended(await small_company.submit(agent))
    names = ["dan", *NAMES]
    second = await rerun(first)
    assert "step 'refund'" in (error := await failure(second)).message and "key=" in error.message
    names = [*NAMES, "dan"]
    assert await (await rerun(second)) == names
    assert bank.paid == dict.fromkeys(names, 1)


async def test_calls_that_were_open_at_a_cancel_keep_their_places(company):
    paid, held = Effects(), {"ann", "cy"}

    async def agent(input, ctx):
        def payment(who):
            return lambda: forever() if who in held else paid.do(who)

        steps = [asyncio.create_task(ctx.step("pay", payment(who))) for who in [*NAMES, "dan"]]
        await asyncio.wait(steps[1::2])
        await ctx.ask("Go?", bool)
        return await asyncio.gather(*steps)

    await company.start(agent, durable=True)
    first = await company.submit(agent)
    await answer(first, "Go?", True)
    await first.cancel()
    held.clear()
    again = await soon(first.rerun(keep_steps=True))
    await answer(again, "Go?", True)
    assert await soon(again.result()) == [*NAMES, "dan"]
    assert set(paid.values()) == {1}


async def test_a_tool_that_awaited_its_approval_keeps_its_place(small_company):
    bank = Bank()

    async def agent(input, ctx):
        orders = [Order(bank, who) for who in NAMES]
        tools = [ctx.guard(one.refund, approve=one.who == "ann") for one in orders]
        return await asyncio.gather(*(tool() for tool in tools))

    await small_company.start(agent, durable=True)
    first = await small_company.submit(agent, lease=LEASE)
    await until(lambda: len(bank.paid) == 2)
    await first.cancel()
    again = await soon(first.rerun(keep_steps=True))
    await answer(again, "Allow refund()?", True)
    assert await soon(again.result()) == NAMES
    assert bank.paid == dict.fromkeys(NAMES, 1)


@pytest.mark.parametrize("tries", ["by hand", "of a step"])
async def test_a_child_that_succeeded_at_a_later_try_does_not_run_again(company, tries):
    bank = Bank(ann=1, mail=1)

    async def child(who, ctx):
        return await bank.pay(who)

    async def parent(input, ctx):
        async def handle():
            return [await (await ctx.delegate("child", "ann")), await bank.pay("mail")]

        if tries == "of a step":
            return await ctx.step("handle", handle, retry=arcp.Retry(2, delay=0))
        with suppress(arcp.ARCPError):
            return await handle()
        return await handle()

    await company.start(child, parent, durable=True)
    first = await ended(await company.submit(parent, lease=LEASE))
    assert await (await rerun(first)) == ["ann", "mail"]
    assert bank.paid == {"ann": 1, "mail": 1}
    await settled(company)


@pytest.mark.parametrize("seed", range(4))
async def test_random_chains_of_reruns_pay_each_once_or_are_refused(small_company, seed):
    chance, everyone, finished = random.Random(seed), [*NAMES, "dan", "eve"], 0

    async def agent(input, ctx):
        orders, got = [Order(bank, who) for who in names], {}
        for _ in range(rounds if style == "together" else 0):
            left = [order for order in orders if not got.get(order.who)]
            values = await together([form(ctx, order) for order in left])
            got |= zip([order.who for order in left], values, strict=True)
        for order in orders if style != "together" else ():
            for _ in range(rounds):
                with suppress(ValueError):
                    got[order.who] = await form(ctx, order)
                    break
            if style == "stops" and order.who not in got:
                break
        return got

    await small_company.start(agent, durable=True)
    for case in range(20):
        form, style = chance.choice(FORMS), chance.choice(["together", "stops", "goes on"])
        failing = chance.sample([*everyone, *(f"mail {who}" for who in everyone)], 3)
        bank = Bank(**{who: chance.randint(1, 2) for who in failing})
        # A hand-written retry of the outer step would repeat the inner one in any job.
        names, rounds = everyone, 1 if form is nested else chance.randint(1, 2)
        job = await ended(await small_company.submit(agent, lease=LEASE))
        try:
            for _ in range(3):
                # A call that had no equal has left nothing by which to tell it from another.
                if len(await job) > 1 and chance.random() < 0.5:
                    names = chance.sample(everyone, chance.randint(3, 5))
                job = await rerun(job)
                assert all(value in (who, None) for who, value in (await job).items()), case
            finished += 1
        except arcp.InvalidRequest as error:
            assert "key=" in error.message and style != "together", case
        assert set(bank.paid.values()) <= {1}, case
    assert finished >= 8


async def test_a_job_s_id_does_not_tell_calls_apart(company):
    done, reach = Effects(), 0

    async def grandchild(ids, ctx):
        await ctx.step("deep", done.do, f"deep {ids} {ctx.job_id}")
        assert reach > 2

    async def child(id, ctx):
        await ctx.step("child", done.do, "child", key=[id, ctx.job_id])
        await (await ctx.delegate("grandchild", [id, ctx.job_id]))

    async def parent(input, ctx):
        first_key = await ctx.step("charge", done.do, f"charge/{ctx.job_id}/1")
        await ctx.step("receipt", done.do, f"receipt of {first_key}")
        if reach % 2:  # So the children begin in a rerun, and then skip one.
            await (await ctx.delegate("child", ctx.job_id, lease=DELEGATES))

    await company.start(parent, child, grandchild, durable=True)
    job = await ended(await company.submit(parent, lease=LEASE))
    while (reach := reach + 1) < 4:
        job = await rerun(job)
    await job
    assert list(done.values()) == [1] * 4


async def test_a_step_that_runs_beside_an_unused_value_gets_one_warning(small_company):
    done, address = Effects(), "bad"

    async def agent(input, ctx):
        async def fulfil(address):
            for part in "ab":
                await ctx.step("charge", done.do, part)
            assert address == "good"

        await ctx.step("fulfil", fulfil, address)
        await ctx.ask("Go?", bool)
        await ctx.step("charge", done.do, "c")

    await small_company.start(agent, durable=True)
    first = await ended(await small_company.submit(agent))
    address = "good"
    again = await soon(first.rerun(keep_steps=True))
    await until(lambda: done["b"] == 2)
    await small_company.restart()
    await answer(again, "Go?", True)
    warning, last = await warnings(again)
    assert last.startswith("values of 'charge' were kept from job")
    assert "step 'charge'" in warning and first.id in warning
