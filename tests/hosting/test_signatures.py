"""How the parameters of agents, tools and steps are read. Every annotation here is postponed."""

from __future__ import annotations

import inspect
import math
import threading
from collections.abc import Awaitable
from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper, wraps
from typing import (
    TYPE_CHECKING,
    Annotated,
    Literal,
    NotRequired,
    Optional,
    Self,
    TypedDict,
    Unpack,
)
from unittest.mock import AsyncMock, Mock

import pydantic
import pytest
from pydantic import AliasChoices, Field
from typing_extensions import TypeAliasType

import arcp
from arcp import events
from tests.support.waiting import soon

if TYPE_CHECKING:
    from decimal import Decimal

    from arcp import Context

EVERY_TOOL = {"tool.call": ["**"]}


@dataclass
class Point:
    x: int = 0


class Model(pydantic.BaseModel):
    x: int


async def within(body, runtime=None, **options):
    """What `await body(ctx)` gives or raises in a job that may call every tool."""
    runtime, outcome = runtime or arcp.Runtime(), []

    @runtime.agent
    async def caller(input, ctx):
        try:
            outcome.append(await body(ctx))
        except Exception as error:
            outcome.append(error)

    async with runtime.connect() as session:
        await soon(session.invoke("caller", lease=EVERY_TOOL, **options))
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


async def call(tool, *calls):
    """The value of the last of the calls."""
    runtime = arcp.Runtime()
    runtime.tool(name="it")(tool)

    async def body(ctx):
        return [await ctx.call_tool("it", args) for args in calls][-1]

    return await within(body, runtime)


async def invoke(agent, *inputs):
    """The result for the last of the inputs."""
    runtime = arcp.Runtime()
    runtime.agent(name="it")(agent)
    async with runtime.connect() as session:
        return [await soon(session.invoke("it", input)) for input in inputs][-1]


# Defaults and constraints


def search(
    limit: int = Field(10, le=20),
    seen: list[int] = Field(default_factory=list),  # noqa: B008
    start: Annotated[int, Field(default=1, alias="from")] = Field(ge=0),
    end: Annotated[int, Field(default=2, validation_alias=AliasChoices("to", "until"))] = 3,
    size: int = Field(default_factory=lambda others: others["limit"] * 2),
):
    seen.append(1)
    return limit, seen, start, end, size


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, (10, [1], 1, 3, 20)),
        ({"limit": 4, "from": 5, "until": 6}, (4, [1], 5, 6, 8)),
        ({"start": 5, "to": 6}, (10, [1], 5, 6, 20)),
    ],
)
async def test_a_field_gives_a_tools_parameter_its_default_and_aliases(args, expected):
    assert await call(search, args, args) == expected


def refund(cents: Annotated[int, Field(le=10_000)], days: int = Field(le=5)):
    return cents, days


@pytest.mark.parametrize(
    ("tool", "args", "cause"),
    [
        (refund, {"cents": 5_000_000, "days": 1}, r"it\(cents=\).*10000"),
        (refund, {"cents": 1, "days": 6}, r"it\(days=\).* 5"),
        (search, {"limit": 21}, r"it\(limit=\).*20"),
        (search, {"from": -1}, r"it\(from=\).* 0"),
        (refund, {"cents": 1}, "missing 'days'; it takes cents, days"),
        (refund, {"cent": 1, "day": 1}, "unexpected 'cent', 'day'; missing 'cents', 'days'"),
        (refund, {"cents": 1, "days": 1, 2: 3}, "unexpected 2"),
        (refund, '{"cents": 1}', "mapping of names to values, not a str; decode JSON text first"),
        (search, {"from": 1, "start": 1}, "'from' is given under two names"),
    ],
)
async def test_each_wrong_argument_is_named(tool, args, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        await call(tool, args)


async def test_none_fits_a_parameter_that_defaults_to_it():
    def tool(a: int = None, b: int = Field(None), c: int = 1):  # noqa: RUF013
        return a, b

    assert await call(tool, {"a": None, "b": None}) == (None, None)
    with pytest.raises(arcp.InvalidRequest, match=r"it\(c=\)"):
        await call(tool, {"c": None})


def annotated(n: Annotated[int, Field(le=5, alias="m", description="Few.")]):
    return n


def assigned(n: int = Field(le=5, description="Few.")):
    return n


@pytest.mark.parametrize("agent", [annotated, assigned])
async def test_a_field_constrains_an_agents_input_and_its_schema(agent):
    runtime = arcp.Runtime()
    runtime.agent(name="it")(agent)
    async with runtime.connect() as session:
        assert await soon(session.invoke("it", 5)) == 5
        for input in (6, None):
            with pytest.raises(arcp.InvalidRequest, match="the input of it"):
                await session.submit("it", input)
        (info,) = session.agents
    assert info.input_schema == {"type": "integer", "maximum": 5, "description": "Few."}


MISSING = object()


@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        (str, "world", "world"),
        (int, Field(10), 10),
        (Point, Field({"x": 5}, validate_default=True), Point(5)),
        (int, None, None),
        (Point, Point(5), Point(5)),
        (Point, None, Point(0)),
        (dict, MISSING, {}),
        (str | None, "world", None),
    ],
)
async def test_with_no_input_an_agent_gets_its_default(kind, default, expected):
    async def agent(input: kind = default):
        return input == expected

    assert await invoke(agent, None)


async def test_no_job_changes_the_default_of_the_next():
    async def agent(seen: list[int] = [], *, more: int = Field(1)):  # noqa: B006
        seen.append(more)
        return seen

    assert await invoke(agent, None, None) == [1]


# Where a name is looked up


async def test_a_tools_types_may_be_local_to_its_factory():
    runtime = arcp.Runtime()

    def register():
        @dataclass
        class Outer:
            x: int

        def inner():
            @runtime.tool
            def tool(a: Outer, b: Optional["Later"]):  # noqa: UP037, UP045
                return a.x + b.x

            @dataclass
            class Later:
                x: int

        inner()

    register()
    args = {"a": {"x": 1}, "b": {"x": 2}}
    assert await within(lambda ctx: ctx.call_tool("tool", args), runtime) == 3


def factory():
    @dataclass
    class Gone:
        x: int

    def lost(value: Gone): ...

    def optional(value: Gone = None):
        return "ran"

    def enclosing(value: Gone):
        return isinstance(value, Gone)

    return lost, optional, enclosing


async def test_a_type_whose_factory_has_returned_is_found_or_refused_at_registration():
    lost, optional, enclosing = factory()
    assert await call(enclosing, {"value": {"x": 1}}) is await invoke(enclosing, {"x": 1}) is True
    assert await call(optional, {}) == "ran"
    with pytest.raises(arcp.InvalidRequest, match=r"lost\(value=\).*'Gone'.*top level"):
        arcp.Runtime().tool(lost)


EARLY = arcp.Runtime()


@EARLY.tool
def early(value: Below, price: Decimal | None = None) -> Below:
    return value


@EARLY.agent
def make(x: int) -> Below:
    return Below(x)


@dataclass
class Below:
    x: int


async def test_a_type_may_be_defined_below_the_function():
    async def body(ctx):
        with pytest.raises(arcp.InvalidRequest, match=r"early\(price=\).*TYPE_CHECKING"):
            await ctx.call_tool("early", {"value": {"x": 1}, "price": "1"})
        return await ctx.call_tool("early", {"value": {"x": 1}}), await ctx.step("make", make, 2)

    assert await within(body, EARLY) == (Below(1), Below(2))


@dataclass
class Service:
    key: str = "secret"

    @dataclass
    class Point:
        y: int

    def list(self, points: list[Point]):
        return points[0].y

    @staticmethod
    def static(points: list[Point]):
        return points[0].y

    @classmethod
    def load(cls, key: str) -> list[Self] | None:
        return [cls(key)]

    def __call__(self, points: list[Point]):
        return points[0].y


class Derived(Service):
    pass


@pytest.mark.parametrize("function", [Derived().list, Service.static, Service()])
async def test_a_method_sees_the_types_of_its_class(function):
    assert await call(function, {"points": [{"y": 1}]}) == await invoke(function, [{"y": 1}]) == 1


async def test_a_dataclass_does_not_publish_its_defaults_as_a_description():
    runtime = arcp.Runtime()
    runtime.agent(Service())
    async with runtime.connect() as session:
        assert session.agents[0].description is None


async def test_a_name_in_quotes_means_what_it_does_in_the_functions_own_module():
    source = "def agent(input: Optional['Item']): return input"
    for kind, value in ((int, 1), (str, "a")):
        module = {"Optional": Optional, "Item": kind}
        exec(compile(source, "module", "exec", dont_inherit=True), module)
        assert await invoke(module["agent"], value) == value


# The context


async def test_a_stand_in_for_the_context_may_be_its_annotation():
    @dataclass
    class FakeContext:
        job_id: str

    async def agent(input, job: FakeContext):
        return job.job_id

    assert (await invoke(agent, 1)).startswith("job_")


@pytest.mark.parametrize("kind", [int, str | None, list[str], Literal["a"], Point, Model])
def test_an_agents_second_value_is_refused_with_the_remedy(kind):
    def weather(city: str, days: kind): ...

    with pytest.raises(arcp.InvalidRequest, match=r"days would get the context.*one input type"):
        arcp.Runtime().agent(weather)


def by_name(input, ctx: dict):
    return ctx.attempt


def as_on_lambda(input, context: dict[str, int]):
    return context.attempt


def unused(input, _: str):
    return _.attempt


def by_place(input, job: object):
    return job.attempt


def by_type(input, limit: int = 1, job: arcp.sync.Context | None = None):
    return job.attempt


@pytest.mark.parametrize("agent", [by_name, as_on_lambda, unused, by_place, by_type])
async def test_an_agent_gets_the_context_by_name_place_or_type(agent):
    assert await invoke(agent, None) == 1


def context_first(ctx: arcp.Context, input: int): ...


def needs_a_thread(thread: threading.Thread): ...


class Unbound:
    def method(self, input): ...


@pytest.mark.parametrize(
    ("register", "function", "cause"),
    [
        ("agent", context_first, "first parameter, ctx, is the input"),
        ("agent", Unbound.method, "unbound method"),
        ("agent", classmethod(by_name), "Class.method"),
        ("agent", {"key": "secret"}, "not a dict$"),
        ("tool", "search", "pass name="),
        ("agent", needs_a_thread, "Thread has no JSON form"),
        ("tool", needs_a_thread, r"thread=\).*Thread has no JSON form"),
    ],
)
def test_what_could_never_run_is_refused_with_the_remedy(register, function, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        getattr(arcp.Runtime(), register)(function)


@pytest.mark.parametrize(
    "written",
    [
        arcp.Context,
        "arcp.Context | None",
        Optional["arcp.Context"],
        Annotated[arcp.Context, "the job"],
        "Context",
        "Optional[Context]",
        Optional["Context"],
        TypeAliasType("Job", arcp.Context),
    ],
)
async def test_a_tool_gets_the_context_under_any_name(written):
    async def tool(job, n: int):
        return job.attempt + n

    tool.__annotations__["job"] = written
    assert await call(tool, {"n": 1}) == 2
    with pytest.raises(arcp.InvalidRequest, match="unexpected 'job'"):
        await call(tool, {"n": 1, "job": 1})


async def test_an_optional_context_that_cannot_be_resolved_may_be_another_librarys():
    async def tool(span: Context | None = None):
        return span

    assert await call(tool, {}) is None


async def test_a_plain_tool_gets_a_blocking_context_for_the_length_of_its_call():
    runtime, seen = arcp.Runtime(), []

    @runtime.tool
    def paid(job: arcp.sync.Context):
        job.log("ran")
        return job, threading.current_thread()

    job, thread = await within(lambda ctx: ctx.call_tool("paid"), runtime, on_event=seen.append)
    assert [one.message for one in seen if isinstance(one, events.Log)] == ["ran"]
    assert job.ended
    assert thread is not threading.current_thread()


# Kinds of callables and of parameters


async def add(a: int, b: int = 2):
    return a + b


def supplying_b(function):
    @wraps(function)
    async def wrapper(a):
        return await function(a, 2)

    return wrapper


@supplying_b
async def supplied(a: int, b: int):
    return a + b


def resigned(*args, **kwargs):
    return sum([*args, *kwargs.values()]) + 2


resigned.__signature__ = inspect.signature(supplied, follow_wrapped=False)


def positional(a: int, b: int = Field(2), /):
    return a + b


def reordered(b: int, a: int):
    return a + b


@pytest.mark.parametrize(
    "function",
    [
        supplied,
        resigned,
        positional,
        update_wrapper(partial(reordered, 2), reordered),
        lambda a: add(a),
        lru_cache(lambda a: a + 2),
        Mock(return_value=3),
        AsyncMock(return_value=3),
    ],
)
async def test_any_callable_is_a_tool_and_an_agent(function):
    assert await call(function, {"a": 1}) == await invoke(function, 1) == 3


async def test_a_builtin_is_a_tool():
    assert await call(math.sqrt, {"x": 4}) == 2
    assert await call(dict, {"x": 4}) == {"x": 4}


async def test_a_decorator_may_take_the_context_for_itself():
    def guarded(function):
        @wraps(function)
        async def wrapper(input, ctx):
            return await function(input) + ctx.attempt

        return wrapper

    @guarded
    async def agent(point: Point):
        return point.x

    assert await invoke(agent, {"x": 1}) == 2


async def test_a_tools_parameters_may_have_any_names():
    def tool(self: int, function: int, name: int, key: int, *args: str, **kwargs: str):
        return self + function + name + key + kwargs["args"] + kwargs["kwargs"]

    names = ["self", "function", "name", "key", "args", "kwargs"]
    assert await call(tool, dict.fromkeys(names, 1)) == 6


class Options(TypedDict):
    at: Point
    label: NotRequired[str]


async def test_keywords_are_checked_against_an_unpacked_typed_dict():
    def tool(**options: Unpack[Options]):
        return options

    assert await call(tool, {"at": {"x": 1}, "label": "a"}) == {"at": Point(1), "label": "a"}
    with pytest.raises(arcp.InvalidRequest, match=r"arguments of tool it.*`at`"):
        await call(tool, {"label": "a"})


# Steps


async def point():
    return Point(1)


def deferred() -> Awaitable[Point]:
    return point()


async def test_a_steps_value_comes_back_as_what_its_callable_gives():
    async def body(ctx):
        return [
            await ctx.step("class", Point, 1),
            await ctx.step("awaitable", deferred),
            await ctx.step("self", Service.load, "a"),
            await ctx.step("self", Derived.load, "b"),
        ]

    assert await within(body) == [Point(1), Point(1), [Service("a")], [Derived("b")]]


async def test_a_step_says_that_it_keeps_key_for_itself():
    async def fetch(bucket, key): ...

    with pytest.raises(arcp.InvalidRequest, match=r"keeps key= for itself.*partial"):
        await within(lambda ctx: ctx.step("fetch", fetch, "bucket", key="a"))


@pytest.mark.parametrize("kind", [threading.Thread, ["yes", "no"], "int"])
async def test_a_type_that_nothing_fits_is_refused_before_anything_is_asked_or_run(kind):
    ran, seen = [], []

    async def body(ctx):
        for attempt in (
            lambda: ctx.ask("Which?", kind),
            lambda: ctx.receive(kind),
            lambda: ctx.step("step", ran.append, 1, type=kind),
        ):
            with pytest.raises(arcp.InvalidRequest, match="cannot be read from JSON"):
                await attempt()

    await within(body, on_event=seen.append)
    assert ran == seen == []
