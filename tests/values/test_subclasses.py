"""A step or a tool gives the subclass that it returned, or else warns."""

import abc
import enum
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import attrs
import msgspec
import pydantic
import pytest

import arcp
from arcp.testing import Harness
from tests.support.waiting import soon

T = TypeVar("T")


@dataclass
class Payment:
    cents: int


@dataclass
class Cash(Payment):
    pass


@dataclass(slots=True)
class Card(Payment):
    number: pydantic.SecretStr


@dataclass
class Split(Payment):
    parts: list[Payment] = field(default_factory=list)


@dataclass
class Sloppy(Payment):
    note: str = None


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Crate(Box[T]):
    pass


class Pair(NamedTuple):
    payment: Payment


class Sheet(TypedDict):
    payment: Payment


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


@attrs.define
class Square(Shape):
    side: int

    def area(self):
        return self.side**2


class Note(msgspec.Struct, forbid_unknown_fields=True):
    text: str


class Memo(Note):
    to: str = ""


class Pet(pydantic.BaseModel, extra="forbid"):
    name: str


class Cat(Pet):
    kind: Literal["cat"] = "cat"
    toys: list[str] = []


class Kitten(Cat):
    weeks: int = 0


class Dog(Pet):
    kind: Literal["dog"] = "dog"


class Home(pydantic.BaseModel):
    pet: Pet


class Colour(enum.Enum):
    RED = 1


CARD = Card(1, pydantic.SecretStr("hunter2"))
KITTEN = Kitten(name="Tom")


@pytest.fixture
async def harness():
    async with Harness() as harness:
        yield harness


def shop(kind, value, seen):
    runtime = arcp.Runtime()

    @runtime.tool
    async def make() -> kind:
        return value

    @runtime.agent(durable=True)
    async def buy(_, ctx):
        seen.extend([await ctx.step("make", make), await ctx.call_tool("make")])
        await ctx.ask("Done?")

    return runtime


async def warnings_across_a_restart(harness, runtime, *edited):
    job = await (await harness.connect(runtime)).submit("buy", lease={"tool.call": ["*"]})
    question = await harness.wait_for(job, arcp.events.InputRequired)
    await harness.restart(*edited)
    await job.answer(question.request_id, "yes")
    await soon(job.result())
    events = [event async for event in job.events()]
    assert "hunter" not in repr(events)
    return [event.message for event in events if isinstance(event, arcp.events.Log)]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Payment, Payment(1)),
        (Payment, Cash(1)),
        (Payment | None, CARD),
        (Payment | Cash, Cash(1)),
        (dict[str, tuple[Payment, ...]], {"a": (Cash(1), Payment(1), CARD)}),
        (Payment, Split(2, [Split(1, [CARD]), Payment(1)])),
        (Box[Payment], Box(Cash(1))),
        (Box[date], Crate(date(2030, 1, 1))),
        (tuple[Pair, Sheet], (Pair(Cash(1)), {"payment": CARD})),
        (Shape, Square(2)),
        (list[Note], [Memo("a"), Note("a")]),
        (pydantic.BaseModel, KITTEN),
        (list[Pet], [KITTEN, Cat(name="Tom"), Pet(name="Tom"), Dog(name="Rex")]),
        (list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]], [KITTEN]),
        (Annotated[list[Payment], msgspec.Meta(min_length=1)], [Cash(1)]),
        (Any, {"$classes": [None, "a:B"], "$value": 1}),
        pytest.param(Payment, Split(1, [Cash(1), Payment(2)] * 3000), id="a large record"),
        pytest.param(Pet, Kitten(name="Tom", toys=["ball" * 20] * 20_000), id="a large model"),
    ],
)
async def test_a_subclass_comes_back(harness, kind, value):
    seen = []
    assert await warnings_across_a_restart(harness, shop(kind, value, seen)) == []
    assert seen == [value] * 4
    assert {type(one) for one in seen} == {type(value)}


@pytest.mark.parametrize(
    ("kind", "value", "declared", "warning"),
    [
        (Home, Home(pet=KITTEN), Home(pet=Pet(name="Tom")), "holds a Kitten, which comes back as"),
        (Payment, Sloppy(1), Payment(1), "got `null` - at `$.note`; so it is read as its declared"),
    ],
)
async def test_a_subclass_that_cannot_come_back_is_warned_of(
    harness, kind, value, declared, warning
):
    seen = []
    warnings = await warnings_across_a_restart(harness, shop(kind, value, seen))
    assert seen == [declared] * 4
    assert warning in warnings[0]


async def test_a_replay_looks_only_among_the_subclasses_of_the_declared_class(harness):
    @dataclass
    class Unrelated:
        cents: int

    seen = []
    before, after = shop(Payment, Cash(1), seen), shop(Unrelated, None, seen)
    warnings = await warnings_across_a_restart(harness, before, after)
    assert seen == [Cash(1), Cash(1), Unrelated(1), Unrelated(1)]
    assert "no subclass has that name now" in warnings[0]


async def test_a_step_that_is_declared_to_return_any_enum_gives_its_value(harness):
    seen = []
    await warnings_across_a_restart(harness, shop(enum.Enum, Colour.RED, seen))
    assert seen == [1] * 4
