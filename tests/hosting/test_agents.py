"""The shapes and types that an agent may have. Every annotation here is postponed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, TypedDict

import jsonschema
import msgspec
import pydantic
import pytest

import arcp
from tests.support.waiting import soon

if TYPE_CHECKING:
    from arcp import Context


@dataclass
class Data:
    n: int


class Dictionary(TypedDict):
    n: int


class Struct(msgspec.Struct):
    n: int


class Model(pydantic.BaseModel):
    n: int


@pytest.mark.parametrize("kind", [Data, Dictionary, Struct, Model])
async def test_a_type_validates_the_input_and_publishes_schemas(kind):
    runtime = arcp.Runtime()

    @runtime.agent
    def same(values: list[kind]) -> kind:
        assert values == [kind(n=1)]
        return values[0]

    async with runtime.connect() as session:
        assert await soon(session.invoke("same", [kind(n=1)], result_type=kind)) == kind(n=1)
        with pytest.raises(arcp.InvalidRequest, match=r"input of same.*\.n"):
            await session.submit("same", [{"n": "many"}])
        assert [job async for job in session.jobs(status="error")] == []
        (info,) = session.agents
    jsonschema.validate([{"n": 1}], info.input_schema)
    assert not jsonschema.Draft202012Validator(info.input_schema).is_valid([{"n": "many"}])
    assert info.output_schema["required"] == ["n"]


def passing(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def awaiting(function):
    @wraps(function)
    async def wrapper(*args, **kwargs):
        return await function(*args, **kwargs)

    return wrapper


async def coroutine(data: Data, ctx: Context, suffix="!") -> str:
    """Shout."""
    await ctx.log("ran")
    return f"{data.n}{suffix}"


async def async_generator(data: Data, ctx: Context, suffix="!"):
    """Shout."""
    await ctx.log("ran")
    yield f"{data.n}{suffix}"


def plain(data: Data, ctx: arcp.sync.Context, suffix="!") -> str:
    """Shout."""
    ctx.log("ran")
    return f"{data.n}{suffix}"


def generator(data: Data, ctx: arcp.sync.Context, suffix="!"):
    """Shout."""
    ctx.log("ran")
    yield f"{data.n}{suffix}"


async def configured(before: str, data: Data, suffix: str, ctx: Context) -> str:
    """Shout."""
    return await coroutine(data, ctx, suffix)


async def keyword(data: Data, suffix="!", ctx: Context = None) -> str:
    """Shout."""
    return await coroutine(data, ctx, suffix)


class LoudShouter:
    """Shout."""

    async def __call__(self, data: Data, *, ctx: Context) -> str:
        return await coroutine(data, ctx)

    @passing
    def method(self, data: Data, ctx: arcp.sync.Context) -> str:
        """Shout."""
        return plain(data, ctx)


FORMS = [coroutine, async_generator, plain, generator]
DRESSES = [passing, partial(partial, suffix="!"), lambda form: partial(passing(form))]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        *((dress(form), form.__name__) for form in FORMS for dress in DRESSES),
        (awaiting(coroutine), "coroutine"),
        (partial(configured, "", suffix="!"), "configured"),
        (keyword, "keyword"),
        (LoudShouter(), "loud_shouter"),
        (LoudShouter().method, "method"),
    ],
)
async def test_a_wrapped_agent_keeps_its_name_description_types_and_context(function, name):
    runtime, seen = arcp.Runtime(), []
    assert runtime.agent(function) is function
    async with runtime.connect() as session:
        assert await soon(session.invoke(name, {"n": 1}, on_event=seen.append)) == "1!"
        (info,) = session.agents
    assert (info.description, info.input_schema["required"]) == ("Shout.", ["n"])
    assert seen[0].message == "ran"


async def test_a_lambda_may_return_a_coroutine_unless_it_passes_on_its_blocking_context():
    async def increment(n):
        return n + 1

    runtime = arcp.Runtime()
    runtime.agent(name="fine")(lambda n: increment(n))
    runtime.agent(name="mixed")(lambda n, ctx: coroutine(n, ctx))
    async with runtime.connect() as session:
        assert await soon(session.invoke("fine", 1)) == 2
        with pytest.raises(arcp.InternalError, match="make it an async def"):
            await soon(session.invoke("mixed", 1))


def unresolved(input: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda input: 1, {}, "pass name="),
        (lambda: 1, {"name": "a"}, r"must take \(input\)"),
        (lambda a, b, c: 1, {"name": "a"}, r"must take \(input\)"),
        (unresolved, {}, "'Missing' is not defined"),
        (plain, {"version": 2}, "version of plain is text"),
        (plain, {"retries": -1}, "0 or more"),
        ("survey", {}, "pass name="),
    ],
)
def test_an_unusable_agent_is_refused_with_the_cause(function, options, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        arcp.Runtime().agent(**options)(function)
