"""Each place where a value crosses JSON keeps its type, its constraints and its secrets."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, TypedDict, Unpack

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


class Account(pydantic.BaseModel, populate_by_name=True):
    user: str
    api_key: pydantic.SecretStr = pydantic.Field(alias="apiKey")


MASK = "**********"


@pytest.mark.parametrize(
    ("kind", "plain", "shown"),
    [
        (pydantic.SecretStr, "hunter2", MASK),
        (Account, {"user": "ada", "apiKey": "hunter2"}, {"user": "ada", "apiKey": MASK}),
        (Account, {"user": "ada", "api_key": "hunter2"}, {"user": "ada", "api_key": MASK}),
        (list[Account] | None, [{"apiKey": "hunter2"}], [{"apiKey": MASK}]),
        (dict[str, tuple[int, pydantic.SecretStr]], {"a": [1, "hunter2"]}, {"a": [1, MASK]}),
    ],
)
async def test_plain_data_is_masked_where_it_is_declared_a_secret(
    harness, runtime, kind, plain, shown
):
    @runtime.tool
    async def echo(given: kind) -> kind:
        return plain

    @runtime.agent
    async def child(given: kind):
        pass

    @runtime.agent
    async def parent(_, ctx):
        with suppress(arcp.InvalidRequest):
            await ctx.call_tool("echo", {"given": plain})
        with suppress(arcp.InvalidRequest):
            await (await ctx.delegate("child", plain))

    session = await harness.connect(runtime)
    job = await session.submit("parent", lease=TOOLS | {"agent.delegate": ["*"]})
    await soon(job.result())
    events = [event async for event in job.events()]
    assert (await harness.wait_for(job, arcp.events.ToolCall)).args == {"given": shown}
    assert "hunter" not in repr(events)


async def test_a_secret_among_a_tools_keywords_is_masked(harness, runtime):
    class Options(TypedDict):
        user: str
        password: pydantic.SecretStr

    @runtime.tool
    async def sign_in(**options: Unpack[Options]) -> int:
        return len(options["password"].get_secret_value())

    @runtime.agent
    async def desk(options, ctx):
        return await ctx.call_tool("sign_in", options)

    session = await harness.connect(runtime)
    job = await session.submit("desk", {"user": "ada", "password": "hunter2"}, lease=TOOLS)
    assert await soon(job.result()) == 7
    call = await harness.wait_for(job, arcp.events.ToolCall)
    assert call.args == {"user": "ada", "password": MASK}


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
