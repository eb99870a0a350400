"""A job sees the context variables of whoever hosts the runtime, and never a caller's."""

import asyncio
import decimal
from contextvars import ContextVar
from dataclasses import dataclass, field

import pytest
from starlette.applications import Starlette

import arcp
from tests.hosting.web import under_uvicorn
from tests.support.waiting import soon

user = ContextVar("user", default="nobody")
UNSEEN = ["nobody", "nobody"]


@dataclass
class Order:
    placed_by: str = field(default_factory=user.get)


@pytest.fixture
def runtime():
    runtime = arcp.Runtime()

    @runtime.agent
    async def peek(order: Order):
        seen = [order.placed_by, user.get()]
        user.set("an earlier job")
        return seen

    @runtime.agent
    async def parent(input, ctx):
        user.set("the parent")
        return await (await ctx.delegate("peek", {})).result()

    return runtime


async def test_a_caller_that_starts_the_runtime_passes_on_nothing(runtime):
    user.set("alice")
    async with runtime.connect() as session:
        assert [await soon(session.invoke("peek", {})) for _ in range(2)] == [UNSEEN, UNSEEN]
        delegating = session.invoke("parent", lease={"agent.delegate": ["peek"]})
        assert await soon(delegating) == UNSEEN


async def test_what_is_set_before_serve_reaches_every_job(runtime):
    user.set("the host")
    async with runtime.serve(port=0) as server:
        user.set("alice")
        for connecting in (runtime.connect(), arcp.connect(server.url)):
            async with connecting as session:
                assert await soon(session.invoke("peek", {})) == ["the host", "the host"]


async def test_the_blocking_server_passes_on_its_own_and_not_its_callers(runtime):
    def use():
        user.set("the host")
        with arcp.sync.serve(runtime) as server:
            user.set("alice")
            with arcp.sync.connect(server.url) as session:
                return session.invoke("peek", {})

    assert await soon(asyncio.to_thread(use)) == ["the host", "the host"]


async def test_a_requests_middleware_reaches_no_job(runtime):
    app = Starlette()
    runtime.mount(app)

    async def with_user(scope, receive, send):
        if scope["type"] != "lifespan":
            user.set("alice")
        await app(scope, receive, send)

    async with under_uvicorn(with_user) as address, arcp.connect(f"ws://{address}") as session:
        assert await soon(session.invoke("peek", {})) == UNSEEN


async def test_a_test_reaches_no_job_even_after_a_restart(runtime):
    user.set("alice")
    async with arcp.testing.Harness() as harness:
        session = await harness.connect(runtime)
        await harness.restart()
        assert await soon(session.invoke("peek", {})) == UNSEEN


async def test_each_job_has_its_own_copy_of_the_hosts_decimal_context(runtime):
    @runtime.agent
    async def divide(_, ctx):
        quotient = str(decimal.Decimal(2) / 3)
        decimal.getcontext().prec = 2
        await ctx.spend("1.234")
        return [quotient, str(ctx.budget["USD"])]

    with decimal.localcontext(prec=4, rounding=decimal.ROUND_DOWN) as hosts:
        async with runtime.serve(port=0), runtime.connect() as session:
            for _ in range(2):
                seen = await soon(session.invoke("divide", budget="USD:100"))
                assert (seen, hosts.prec) == (["0.6666", "98.766"], 4)
