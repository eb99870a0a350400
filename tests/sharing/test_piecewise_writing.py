"""A value that is written in pieces comes to the same as one that is written whole."""

import dataclasses
import enum
from collections import OrderedDict, defaultdict, namedtuple
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
import pydantic
import pytest

from arcp import typed
from arcp.piecewise import pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.writer import Writer
from arcp.runtime.rules import fingerprints
from tests.sharing.test_piecewise import KINDS, finish, outcome, texts

MANY = list(range(300))
Pair = namedtuple("Pair", "left right")


class Colour(enum.StrEnum):
    RED = "red"


class Sparse(msgspec.Struct, rename="camel", omit_defaults=True, tag=True, frozen=True):
    the_rows: Any
    none: list[int] = []


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    first: Any
    second: Any


class Plain(pydantic.BaseModel, extra="allow"):
    before: int = 1
    values: list[float] | None = pydantic.Field(None, serialization_alias="Values")
    days: dict[int, date] = {}
    hidden: list[int] = pydantic.Field([], exclude=True)
    inner: "Plain | None" = None
    others: "list[Plain]" = []
    free: Any = None

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.values or ())


class Secretive(Plain):
    secret: str = "not declared"


class Reversing(pydantic.BaseModel):
    values: list[int]

    @pydantic.field_serializer("values")
    def reverse(self, values):
        return values[::-1]


class Summing(pydantic.BaseModel):
    values: Annotated[list[int], pydantic.PlainSerializer(sum)]


def reordered():
    members = OrderedDict.fromkeys(map(str, MANY))
    members.move_to_end("0")
    return members


def endless():
    value = MANY[:3]
    value.append(value)
    return value


IN_PIECES = {
    "text": 'é😀"\n' * 4000,
    "bytes": bytes(range(256)) * 61,
    "containers": [Pair(MANY, tuple(MANY)), defaultdict(list, a=MANY), {Colour.RED: MANY}],
    "number keys": {number: [number] for number in MANY} | {"7": MANY},
    "reordered": reordered(),
    "records": Sparse([Slotted(MANY, {"b": MANY, "a": Decimal("1.0")}), PurePath("a")]),
    "model": Plain(values=MANY, days=dict.fromkeys(MANY, date.min), free=MANY, more=1),
    "models": [Plain(inner=Plain(values=MANY), others=[Plain(values=MANY), Plain()] * 2)],
}
OTHERS = {
    "sets": [set(MANY), frozenset(map(str, MANY))],
    "subclass": Plain(inner=Secretive(values=MANY), others=[Secretive(values=MANY)], hidden=MANY),
    "extra": Plain(more=MANY),
    "serializers": [Reversing(values=MANY), Summing(values=MANY), pydantic.RootModel(MANY)],
    "raw": [msgspec.Raw(b"[\n%b1]" % (b"1, " * 9000))],
    "not a number": [*MANY, float("nan")],
    "not a number in a model": Plain(values=[*MANY, float("inf")]),
    "no form": {"a": [*MANY, object()]},
    "bad key": {(1, 2): MANY},
    "bad text": "a" * 9000 + "\ud800",
    "endless": endless(),
}


def in_pieces(value, encode=partial(typed.encode, what="it")):  # noqa: B008
    return finish(Writer(encode, Hold()).text_of(value))


def require_the_same(value):
    assert outcome(in_pieces, value) == outcome(typed.encode, value, "it")
    text = finish(fingerprints.canonical_in_steps(value))
    assert (text or b"null") == fingerprints.canonical(value)


@pytest.mark.parametrize("name", IN_PIECES | OTHERS)
def test_the_text_or_the_error_and_the_fingerprint_are_the_same(name, monkeypatch):
    monkeypatch.setattr(pacing, "STEP", 256)
    require_the_same((IN_PIECES | OTHERS)[name])


@pytest.mark.parametrize("name", KINDS)
def test_so_are_those_of_generated_values(name, monkeypatch):
    kind, make = KINDS[name]
    for data in texts(monkeypatch, make, 12):
        monkeypatch.setattr(pacing, "STEP", max(16, pacing.STEP))
        require_the_same(outcome(typed.decode, data, kind, "it"))


@pytest.mark.parametrize("name", IN_PIECES)
def test_no_piece_is_large(name, monkeypatch):
    monkeypatch.setattr(pacing, "STEP", 256)
    sizes = []

    def encode(piece):
        sizes.append(len(text := typed.encode(piece, "it")))
        return text

    assert len(in_pieces(IN_PIECES[name], encode)) > 4 * max(sizes)
