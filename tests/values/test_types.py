"""How each sort of type is read and written. Large texts must come to the same as small ones."""

import collections
import dataclasses
import enum
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from ipaddress import IPv4Address
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)

import annotated_types as at
import attrs
import jsonschema
import msgspec
import numpy
import pydantic
import pytest
from msgspec import Meta, Struct
from pydantic import BaseModel, Field, SecretStr
from typing_extensions import TypeAliasType

from arcp import InvalidRequest, PermissionDenied, typed
from arcp.piecewise import pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.writer import Writer
from arcp.runtime.rules import fingerprints
from tests.sharing.test_piecewise import finish, in_pieces, outcome
from tests.values.generated import BOUND, BOUNDED, Types, anatomy

T = TypeVar("T")
Cents = Annotated[int, Field(le=100)]
Name = NewType("Name", Annotated[str, at.MaxLen(3)])
Nest = TypeAliasType("Nest", "Cents | list[Nest]")
Deep = TypeAliasType("Deep", "int | list[Deep]")
Many = TypeAliasType("Many", list[T], type_params=(T,))


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Shape(enum.Enum):
    ROUND = "round"
    SQUARE = "square"


class UserId(str):
    pass


@dataclass
class Address:
    city: str
    country: str = "FR"
    checked: bool = field(init=False, default=False)


@dataclass(slots=True, frozen=True, kw_only=True)
class Order:
    cents: Cents
    limit: int = Field(10, ge=1)
    tags: list[str] = field(default_factory=list)


class Row(TypedDict):
    cents: Cents
    note: NotRequired[Annotated[str, Field(pattern="^a")]]


class Pair(NamedTuple):
    left: Cents
    right: str = "r"


class Packed(Struct, array_like=True, tag=True):
    cents: Cents


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Till(Box[Cents]):
    till: int = 0


@dataclass
class Tree:
    cents: Cents
    kids: "list[Tree]"


@attrs.define
class Account:
    cents: Cents = attrs.field(converter=lambda cents: cents + 1, validator=attrs.validators.ge(0))
    _pin: int = 0


@dataclass
class Paid:
    receipt: str


@dataclass
class Declined:
    reason: str


@dataclass
class Refunded(Paid):
    cents: int = 0


@dataclass
class Voided:
    receipt: str


@dataclass
class Round:
    shape: Literal[Shape.ROUND]


@dataclass
class Square:
    shape: Literal[Shape.SQUARE]


@dataclass
class Sum:
    of: "Sum | Product | int"


@dataclass
class Product:
    of: "Sum | Product | int"


class Cat(BaseModel):
    name: str


class Dog(BaseModel, extra="forbid"):
    name: str


class Invoice(BaseModel, extra="forbid"):
    lines: list[int] = Field([], validation_alias="in", serialization_alias="out")
    first: int = Field(0, validation_alias=pydantic.AliasPath("all", 1, "n"))

    @pydantic.computed_field(alias="Total")
    def total(self) -> int:
        return sum(self.lines)


class Open(BaseModel, extra="allow"):
    values: list[int] = Field(serialization_alias="Values")
    raw: pydantic.Json[list[Decimal]]

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.values)


class Strict(BaseModel, strict=True):
    when: datetime
    days: tuple[date, ...]
    address: Address


class Capped(BaseModel):
    cents: list[Annotated[int, Meta(le=100)]] | None


class Login(BaseModel):
    password: SecretStr = Field(alias="Password")
    spares: dict[int, list[pydantic.SecretBytes]] = {}
    pin: pydantic.Secret[int] | None = None


class Hidden(BaseModel):
    internal: int = Field(exclude=True)
    client: Any = Field(None, exclude=True)


@pydantic.dataclasses.dataclass
class Aliased:
    user_name: str = Field(alias="userName")
    host: IPv4Address = IPv4Address("127.0.0.1")


class Loose(BaseModel):
    free: Any


def one_named(name, **fields):
    return dataclasses.make_dataclass(name, fields.items())


First, Second = one_named("Item", a=int), one_named("Item", b=str)
INVOICE = Invoice.model_validate({"in": [1, 2, 3] * 9, "all": [0, {"n": 5}]})
LOGIN = Login(Password="hunter2", spares={1: [b"hunter3"] * 9}, pin=1234)
REORDERED = collections.OrderedDict(a=1, b=2)
REORDERED.move_to_end("a")

ROUND_TRIPS = {
    "defaults on the class": (Address, msgspec.json.decode(b'{"city":"Nice"}', type=Address)),
    "slots": (Order, Order(cents=1, limit=2)),
    "typed dict": (list[Row], [{"cents": 1}, {"cents": 2, "note": "a"}]),
    "named tuple": (Pair, Pair(1)),
    "array-like": (Packed, Packed(1)),
    "generic": (tuple[Box[Cents], Till], (Box(1), Till(2))),
    "recursive": (Tree, Tree(1, [Tree(2, [])])),
    "alias": (tuple[Nest, Many[Cents], Name], ([1, [2, []]], [3], "abc")),
    "recursive alias": (Deep, [1, [2]]),
    "attrs": (Account, Account(1, pin=7)),
    "union": (list[Paid | Declined | Refunded | None], [Declined("a"), Paid("b"), Refunded("c")]),
    "twins": (list[Paid | Voided], [Voided("a"), Paid("a")]),
    "twin models": (list[Cat | Dog], [Dog(name="a"), Cat(name="a")]),
    "a twin alone": (tuple[Dog, Cat | Dog], (Dog(name="a"), Dog(name="b"))),
    "twins for pydantic": (Annotated[Dog | Cat, Field(union_mode="left_to_right")], Dog(name="a")),
    "a pair or many": (tuple[int, int] | list[tuple[int, int]], (1, 2)),
    "enum literals": (Round | Square, Square(Shape.SQUARE)),
    "lists in a union": (list[Paid] | list[Refunded], [Refunded("a", 1)]),
    "a class or a dict": (list[Paid | dict[str, str]], [Paid("a"), {"receipt": "a", "b": "c"}]),
    "computed and renamed": (list[Invoice | Cat], [INVOICE]),
    "model in a dataclass": (holder := one_named("Holder", item=Invoice), holder(INVOICE)),
    "root model": (root := pydantic.RootModel[list[Invoice]], root([INVOICE])),
    "extras and Json": (Open, Open(values=list(range(30)), raw='["0.10"]', more=1)),
    "strict": (Strict, Strict(when=datetime.max, days=(date.min,), address=Address("a"))),
    "secrets": (dict[str, Box[Login]], {"a": Box(LOGIN)}),
    "bare secret": (Box[SecretStr], Box(SecretStr("hunter2"))),
    "excluded": (Hidden, Hidden(internal=3)),
    "pydantic dataclass": (list[Aliased], [Aliased(userName="a")]),
    "url": (Box[pydantic.HttpUrl], Box(pydantic.HttpUrl("https://example.com/a"))),
    "bytes beside a model": (tuple[Cat, bytes], (Cat(name="a"), b"\xff")),
    "constrained bytes": (Annotated[bytes, Field(max_length=1, strict=True)], b"\xff"),
    "encodings": (tuple[pydantic.Base64Str, pydantic.Json[list[int]]], ("abcd", [1])),
    "truths as keys": (dict[bool, int], {True: 1, False: 0}),
    "flags": (list[Access], [Access.READ | Access.WRITE, Access(0)]),
    "one name twice": (tuple[First, Second], (First(1), Second("a"))),
    "numpy": (tuple[numpy.uint8, numpy.float32], (numpy.uint8(255), numpy.float32(0.1))),
    "numpy keys": (dict[numpy.int64, Cents], {numpy.int64(1): 1}),
    "subclass of str": (UserId, UserId("a")),
    "collections": (
        tuple[collections.deque[int], collections.Counter[str], Iterable[int]],
        (collections.deque([1]), collections.Counter("aab"), [1]),
    ),
    "ordered": (collections.OrderedDict[str, int], REORDERED),
    "big numbers": (tuple[Annotated[int, at.Gt(0)], Decimal], (10**40, Decimal("1e-40"))),
}


def written_in_pieces(encode, value):
    return finish(Writer(lambda piece: encode(piece, "it"), Hold()).text_of(value))


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(pacing, "STEP", 16)


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_a_value_comes_back_equal_and_fits_its_schema(name, short_steps):
    kind, value = ROUND_TRIPS[name]
    encode = typed.outcome_encoder_for(kind)
    data = encode(value, "it")
    assert msgspec.json.decode(written_in_pieces(encode, value)) == msgspec.json.decode(data)
    for back in typed.decode(data, kind, "it"), in_pieces(data, kind):
        assert (back, repr(back)) == (value, repr(value))
    shown = msgspec.json.decode(typed.encode(value, "it"))
    if name not in ("secrets", "extras and Json"):  # Pydantic's own schemas miss these.
        jsonschema.validate(shown, typed.schema(kind, written=True))


def upper(text):
    return text.upper()


def test_a_pydantic_field_gives_its_default_and_a_validator_its_value():
    assert typed.decode(b'{"cents":1}', Order, "it") == Order(cents=1, limit=10)
    assert typed.schema(Order)["properties"]["limit"] == {
        "type": "integer",
        "minimum": 1,
        "default": 10,
    }
    loud = Annotated[str, pydantic.AfterValidator(upper)]
    assert typed.decode(b'{"item":"a"}', Box[loud], "it") == Box("A")
    boxed = Annotated[Box[int], pydantic.BeforeValidator(lambda item: {"item": item})]
    assert typed.decode(b"[1]", list[boxed], "it") == [Box(1)]


def lookup(key):
    return {}[key]


REFUSALS = [
    (Cents, 101, "Expected `int` <= 100"),
    (Cents, "1", "Expected `int`, got `str`"),
    (Annotated[int | None, Field(gt=0)], 0, "Expected `int` > 0"),
    (Annotated[Decimal, Field(multiple_of=0.05)], "0.07", "multiple of 0.05"),
    (Annotated[list[int], at.Len(1, 2)], [1] * 30, "Expected `array` of length <= 2"),
    (Annotated[str, at.Predicate(str.islower)], "A", "that passes islower"),
    (Annotated[datetime, at.Timezone(...)], "2030-01-01T00:00:00", "Expected `datetime` with tz"),
    (Annotated[int, Meta(ge=0), at.Le(5)], -1, "Expected `int` >= 0"),
    (pydantic.constr(min_length=2, strip_whitespace=True), " a ", "at least 2 characters"),
    (dict[Name, int], {"long": 1}, "of length <= 3 - at `key` in `$`"),
    (list[Order], [{"cents": 1}] * 9 + [{"cents": 1, "limit": 0}], ">= 1 - at `$[9].limit`"),
    (Row, {"cents": 1, "note": "b"}, "should match pattern '^a' - at `$.note`"),
    (Row, {"note": "a" * 30}, "Object missing required field `cents`"),
    (Pair, [101], "<= 100 - at `$[0]`"),
    (Till, {"item": 101}, "<= 100 - at `$.item`"),
    (Nest, [[1, [101]]], "<= 100 - at `$[0][1][0]`"),
    (Box[Account], {"item": {"cents": -1}}, "must be >= 0: -1 - at `$.item`"),
    (Capped, {"cents": [1] * 9 + [101]}, "<= 100 - at `$.cents[9]`"),
    (tuple[Cat, Annotated[int, Meta(le=1)]], [{"name": "a"}, 2], "<= 1 - at `$[1]`"),
    (one_named("Holder", item=Cat), {"item": {"name": 1}}, "valid string - at `$.item.name`"),
    (
        one_named("Holder", item=pydantic.RootModel[Cat | Box[Cents]]),
        {"item": {"item": 101}},
        "to 100",
    ),
    (Invoice, {"Total": 1}, "Extra inputs are not permitted - at `$.Total`"),
    (Paid | Declined, {"reason": 1}, "Expected `str`, got `int` - at `$.reason`"),
    (Paid | Voided, {"receipt": "a"}, "It fits both Paid and Voided; give each a `Literal`"),
    (list[numpy.uint8], [256], "out of range for `uint8` - at `$[0]`"),
    (numpy.float32, 1e300, "out of range for `float32`"),
    (numpy.int64, 1.5, "Expected `int`, got `float`"),
    (Box[Annotated[str, pydantic.AfterValidator(lookup)]], {"item": "a"}, "KeyError: 'a' - at `$."),
    (list[Annotated[Cat, pydantic.BeforeValidator(lookup)]], ["a"], "raised KeyError: 'a'"),
]


@pytest.mark.parametrize(("kind", "given", "problem"), REFUSALS)
def test_what_does_not_fit_is_refused_with_its_path(kind, given, problem, short_steps):
    data = msgspec.json.encode(given)
    refusal = outcome(typed.decode, data, kind, "it")
    assert problem in refusal
    assert outcome(in_pieces, data, kind) == outcome(in_pieces, data, kind, False) == refusal


def test_a_validator_may_choose_its_error():
    def deny(_):
        raise PermissionDenied("not yours")

    with pytest.raises(PermissionDenied):
        typed.decode(b"[1]", list[Annotated[int, pydantic.AfterValidator(deny)]], "it")


def test_nested_unions_take_no_exponential_time():
    with pytest.raises(InvalidRequest, match="got `str`"):
        typed.decode(b'{"of":' * 60 + b'"x"' + b"}" * 60, Sum, "it")


@dataclass
class Seeded:
    seed: dataclasses.InitVar[int]


@pytest.mark.parametrize(
    ("kind", "problem"),
    [
        (str | bytes, "cannot tell bytes from str"),
        (list[int] | set[str], "cannot tell list"),
        (dict[int, int] | dict[str, int], "cannot tell dict"),
        (SecretStr | str, "cannot tell SecretStr from str"),
        (Seeded, "InitVar"),
        (Annotated[str, Meta(le=1)], "`le`"),
    ],
)
def test_a_type_that_json_cannot_hold_is_refused(kind, problem):
    with pytest.raises(TypeError, match=problem):
        typed.decoder(kind)


def test_equal_annotations_are_not_confused_and_need_no_hash():
    data = b'{"name":"a"}'
    assert [type(typed.decode(data, kind, "it")) for kind in (Cat | Dog, Dog | Cat)] == [Cat, Dog]
    assert typed.decode(b"1", Annotated[int, {"unit": "m"}], "it") == 1


def test_a_class_that_is_defined_in_a_function_may_name_itself():
    @dataclass
    class Link:
        next: "Link | None"

    assert typed.decode(b'{"next":{"next":null}}', Link, "it") == Link(Link(None))
    jsonschema.validate({"next": {"next": None}}, typed.schema(Link))


def test_a_schema_has_the_constraints_and_the_fields_of_a_nested_model():
    validator = jsonschema.Draft202012Validator(
        typed.schema(tuple[one_named("Holder", item=Cat), Row])
    )
    assert validator.is_valid([{"item": {"name": "a"}}, {"cents": 100}])
    assert not validator.is_valid([{"item": {"name": 1}}, {"cents": 100}])
    assert not validator.is_valid([{"item": {"name": "a"}}, {"cents": 101}])
    assert not validator.is_valid([{"item": {"name": "a"}}, {"cents": 1, "note": "b"}])


def test_a_schema_says_which_times_have_a_zone():
    class Shift(msgspec.Struct):
        start: datetime
        on_the_wall: Annotated[datetime, msgspec.Meta(tz=False)]
        alarm: time
        abroad: Annotated[time, msgspec.Meta(tz=True, description="There.")]
        breaks: set[datetime] = set()

    moment = {"type": "string", "format": "date-time"}
    assert typed.schema(Shift)["properties"] == {
        "start": moment,
        "on_the_wall": {"type": "string", "format": "date-time-local"},
        "alarm": {"type": "string", "format": "time-local"},
        "abroad": {"type": "string", "format": "time", "description": "There."},
        "breaks": {"type": "array", "items": moment, "uniqueItems": True, "default": []},
    }


def test_a_model_that_pydantic_cannot_describe_yet_is_still_read():
    class Frame(BaseModel, arbitrary_types_allowed=True):
        pixels: numpy.ndarray | None = None

    class Early(BaseModel):
        late: "Late"  # noqa: F821

    assert typed.schema(Frame) == {"title": "Frame"}
    holder = one_named("Holder", item=Early)
    assert typed.schema(holder)["properties"] == {"item": {"title": "Early"}}
    Early.model_rebuild(_types_namespace={"Late": int})
    assert typed.decode(b'{"item":{"late":1}}', holder, "it") == holder(Early(late=1))


def test_a_member_that_takes_the_keys_as_they_are_goes_first():
    class Renamed(BaseModel):
        title: str = Field(serialization_alias="name")

    assert typed.decode(b'{"name":"a"}', Renamed | Cat, "it") == Cat(name="a")


def test_what_is_hidden_leaves_the_runtime_only_if_it_is_a_secret_for_an_agent():
    value = [LOGIN, Hidden(internal=4321), Account(1, pin=4321), Loose(free=[SecretStr("hunter4")])]
    for encode in typed.encode, typed.outcome_encoder_for(Any):
        assert b"hunter" not in encode(value, "it")
    assert typed.encode_whole(value, "it").count(b"hunter") == 11
    assert b"4321" not in typed.encode_whole(value, "it") + typed.encode(value, "it")
    assert typed.encoder_for(Hidden)(Hidden(internal=1, client=object()), "it") == b'{"internal":1}'


@pytest.mark.parametrize("kind", [list[Login], one_named("Holder", item=Login)])
def test_no_traceback_quotes_a_secret(kind):
    login = {"Password": ["hunter" + "2"]}
    with pytest.raises(InvalidRequest, match="Password") as refusal:
        typed.decode(
            msgspec.json.encode([login] if kind == list[Login] else Box(login)), kind, "it"
        )
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


MANY = [0] * 40


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (
            {"rows": [*MANY, Box(numpy.zeros(2))]},
            "ndarray has no JSON form; call its .tolist() - at `$.rows[40].item`",
        ),
        ({"a b": Loose(free=[*MANY, numpy.zeros(2)])}, " - at `$['a b'].free[40]`"),
        ([*MANY, numpy.float32("nan")], "nan is not a JSON number - at `$[40]`"),
        (attrs.make_class("Gauge", ["level"])(float("inf")), "not a JSON number - at `$.level`"),
        ({"text": "a" * 900 + "\ud800"}, "surrogates not allowed - at `$.text`"),
        ([numpy.timedelta64(1, "ns")], "timedelta64 has no JSON form"),
        ({1: iter(MANY)}, "make a list of it - at `$['1']`"),
    ],
)
def test_what_has_no_json_form_is_named_by_its_path(value, problem, short_steps):
    refusal = outcome(typed.encode, value, "it")
    assert problem in refusal
    assert outcome(written_in_pieces, typed.encode, value) == refusal


def test_numpy_scalars_are_written_and_tell_calls_apart():
    scalars = [numpy.int64(1), numpy.True_, numpy.float16(0.5), numpy.datetime64("2030-01-02")]
    text = b'[1,true,0.5,"2030-01-02"]'
    assert typed.encode(scalars, "it") == fingerprints.canonical(scalars) == text
    assert typed.encode(Loose(free=scalars), "it") == b'{"free":%b}' % text


def test_a_call_of_the_first_release_keeps_its_name():
    value = [ROUND_TRIPS["defaults on the class"][1], Account(1)]
    assert typed.encode_as_released(value, "it") == msgspec.json.encode(value)


@pytest.mark.parametrize("seed", range(2))
def test_generated_values_are_the_same_in_pieces(seed, short_steps):
    types = Types(1000 + seed)
    for _ in range(30):
        kind = types.any()
        data = typed.encode(value := kind.draw(), "it")
        assert written_in_pieces(typed.encode, value) == data, kind.text
        assert anatomy(in_pieces(data, kind.annotation)) == anatomy(value), kind.text
        spoiled = data.replace(b"%d" % BOUNDED, b"%d" % (BOUND + 1))
        whole = outcome(typed.decode, spoiled, kind.annotation, "it")
        assert outcome(in_pieces, spoiled, kind.annotation) == whole, kind.text
