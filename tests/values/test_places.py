"""Each place where a value crosses JSON keeps its type, its constraints and its secrets."""

import logging
from dataclasses import dataclass
from typing import Annotated

import jsonschema
import numpy
import pydantic
import pytest

import arcp
from arcp.testing import Harness
from tests.support.waiting import soon
from tests.values.test_types import INVOICE, LOGIN, Declined, Invoice, Login, Paid, Voided

TOOLS = {"tool.call": ["*"]}


@pytest.fixture
async def harness():
    async with Harness() as harness:
        yield harness


@pytest.fixture
def runtime():
    return arcp.Runtime()


async def test_a_tool_refuses_what_a_pydantic_field_forbids(harness, runtime):
    @runtime.tool
    async def refund(cents: Annotated[int, pydantic.Field(le=10_000)]):
        return cents

    @runtime.agent
    async def desk(cents, ctx):
        return await ctx.call_tool("refund", {"cents": cents})

    session = await harness.connect(runtime)
    assert await soon(session.invoke("desk", 10_000, lease=TOOLS)) == 10_000
    with pytest.raises(arcp.InvalidRequest, match=r"refund\(cents=\): Expected `int` <= 10000"):
        await soon(session.invoke("desk", 5_000_000, lease=TOOLS))


async def test_a_secret_reaches_the_code_and_no_reader(harness, runtime, caplog):
    caplog.set_level(logging.DEBUG, "arcp")
    seen = []

    @runtime.tool
    async def sign_in(login: Login, key: pydantic.SecretStr) -> Login:
        seen.extend([login, key])
        return login

    async def fetch() -> Login:
        return LOGIN

    @runtime.agent
    async def child(login: Login):
        seen.append(login)

    @runtime.agent(durable=True)
    async def parent(login: Login, ctx):
        stepped = await ctx.step("fetch", fetch)
        untyped = await ctx.step("untyped", lambda: LOGIN)
        called = await ctx.call_tool("sign_in", {"login": login, "key": login.password})
        await (await ctx.delegate("child", login))
        answer, message = await ctx.ask("Again?", Login), await ctx.receive(Login)
        seen.extend([login, stepped, called, answer, message])
        return [login, untyped]

    session = await harness.connect(runtime)
    job = await session.submit("parent", LOGIN, lease=TOOLS | {"agent.delegate": ["*"]})
    question = await harness.wait_for(job, arcp.events.InputRequired)
    await harness.restart()
    await job.answer(question.request_id, LOGIN)
    await job.send(LOGIN)
    result = await soon(job.result())
    assert seen == [LOGIN, LOGIN.password, *[LOGIN] * 6]
    assert result[0]["Password"] == "**********"
    told = [result, await job.info(), [event async for event in job.events()], caplog.text]
    assert "hunter" not in repr(told)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Invoice, INVOICE), (Paid | Declined, Declined("no")), (Paid | Voided, Voided("a"))],
)
async def test_a_step_gives_the_class_that_it_returned(harness, runtime, kind, value):
    seen = []

    async def charge() -> kind:
        return value

    @runtime.agent(durable=True)
    async def shop(_, ctx):
        seen.append(await ctx.step("charge", charge))
        await ctx.ask("Done?")

    job = await (await harness.connect(runtime)).submit("shop")
    question = await harness.wait_for(job, arcp.events.InputRequired)
    await harness.restart()
    await job.answer(question.request_id, "yes")
    await soon(job.result())
    assert seen == [value, value]


@pytest.mark.parametrize(("kind", "value"), [(Invoice, INVOICE), (Paid | Declined, Declined("no"))])
async def test_a_result_fits_its_schema_and_is_read_as_its_type(harness, runtime, kind, value):
    @runtime.agent
    async def echo(given: kind) -> kind:
        return given

    session = await harness.connect(runtime)
    assert await soon(session.invoke("echo", value, result_type=kind)) == value
    jsonschema.validate(await soon(session.invoke("echo", value)), session.agents[0].output_schema)


@dataclass
class Address:
    city: str
    country: str = "FR"


async def test_a_default_that_the_input_took_is_in_the_result(harness, runtime):
    @runtime.agent
    async def echo(address: Address):
        return {"to": [address]}

    result = await soon((await harness.connect(runtime)).invoke("echo", {"city": "Nice"}))
    assert result == {"to": [{"city": "Nice", "country": "FR"}]}


async def test_a_numpy_scalar_is_a_result_and_an_array_is_named(harness, runtime):
    runtime.agent(lambda _: {"count": numpy.int64(3)}, name="count")
    runtime.agent(lambda _: {"rows": [{"vector": numpy.zeros(2)}]}, name="embed")
    session = await harness.connect(runtime)
    assert await soon(session.invoke("count")) == {"count": 3}
    with pytest.raises(arcp.InternalError, match=r"\.tolist\(\) - at `\$.rows\[0\].vector`"):
        await soon(session.invoke("embed"))


async def test_a_step_whose_value_could_never_be_recorded_does_not_run(harness, runtime):
    ran = []

    async def embed() -> tuple[str, numpy.ndarray]:
        ran.append(True)

    @runtime.agent
    async def index(_, ctx):
        await ctx.step("embed", embed)

    with pytest.raises(arcp.InvalidRequest, match="declared to hold a ndarray, which has no JSON"):
        await soon((await harness.connect(runtime)).invoke("index"))
    assert not ran


async def test_no_job_runs_for_a_result_type_that_cannot_be_read(harness, runtime):
    runtime.agent(lambda _: "done", name="work")
    session = await harness.connect(runtime)
    with pytest.raises(TypeError, match="cannot tell bytes from str"):
        await session.invoke("work", result_type=str | bytes)
    assert [job async for job in session.jobs()] == []
