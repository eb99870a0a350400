"""A text that is read in pieces comes to the same as one that is read whole."""

import dataclasses
import json
import random
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
import pydantic
import pytest
import typing_extensions
from msgspec import Meta, Struct

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.piecewise import canonical, decoding, pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.outline import Outline, TooDeep


class Point(Struct, rename="camel", forbid_unknown_fields=True):
    the_xs: Annotated[list[float], Meta(min_length=1, max_length=9)]
    name: str = ""

    def __post_init__(self):
        if len(self.the_xs) == 4:
            raise ValueError("not four")


class Cat(Struct, tag=True):
    lives: list[int]


class Dog(Struct, tag=True):
    tricks: dict[int, Decimal] = {}


@dataclasses.dataclass(frozen=True)
class Tree:
    days: tuple[date, ...]
    kids: "list[Tree] | None" = None
    notes: set[str] = dataclasses.field(default_factory=set)


class Row(TypedDict):
    cells: list[Any]
    pair: NotRequired[tuple[int, list[int]]]


class Leaf(pydantic.BaseModel, extra="forbid"):
    xs: list[int] = pydantic.Field(alias="Xs", min_length=1, max_length=9)
    when: dict[str, date] | None = None
    _seen: int = 0

    @pydantic.field_validator("xs")
    @classmethod
    def not_four(cls, xs):
        if len(xs) == 4:
            raise ValueError("not four")
        return xs[::-1]

    def model_post_init(self, _):
        self._seen = len(self.xs)


class Branch(pydantic.BaseModel, strict=True):
    leaves: list[Leaf]
    more: "list[Branch]" = []
    free: Any = None
    either: list[int] | str = ""

    @pydantic.model_validator(mode="after")
    def not_three(self):
        if len(self.leaves) == 3:
            raise ValueError("not three")
        return self


class Notes(typing_extensions.TypedDict):
    cells: list[Any]
    leaf: NotRequired[Leaf]


@dataclasses.dataclass
class Span:
    days: tuple[date, ...]
    marks: frozenset[int] = frozenset()

    def __post_init__(self):
        if len(self.days) == 4:
            raise ValueError("not four")


@pydantic.dataclasses.dataclass
class Checked:
    lives: list[int]


class Holder(pydantic.BaseModel):
    type: Literal["Holder"]
    notes: Notes
    span: Span
    names: set[str]
    checked: Checked
    numbers: list[int] | list[float] | date


class Kitten(pydantic.BaseModel):
    type: Literal["Cat"]
    lives: list[int]


class Samples:
    """Texts that mostly fit their type, with odd spacing, repeated keys and awkward strings."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.faults = self.random.choice([0, 0, 0.02, 0.2])

    def pick(self, *choices):
        return self.random.choice(choices)

    def join(self, brackets, members):
        spaced = (
            self.pick("", "", "", " ", "\n" * 30) + one + self.pick("", " ") for one in members
        )
        return brackets[0] + (",".join(spaced) or self.pick("", " " * 70)) + brackets[1]

    def maybe(self, make):
        if self.random.random() < self.faults:
            return self.pick("1e999", "null", '"x"', self.anything(1))
        return make()

    def array(self, make, most=10):
        return self.join("[]", [self.maybe(make) for _ in range(self.random.randint(0, most))])

    def mapping(self, key, make):
        count = self.random.randint(0, 7)
        return self.join("{}", [f"{key()} :{self.maybe(make)}" for _ in range(count)])

    def record(self, **fields):
        members = [f'"{key}":{self.maybe(make)}' for key, make in fields.items()]
        members = [one for one in members if self.random.random() >= self.faults]
        if self.random.random() < 2 * self.faults:
            members.append(f'"other":{self.anything(2)}')
        self.random.shuffle(members)
        return self.join("{}", members)

    def text(self):
        letters = self.random.choices('ab,:[]{}"\\\\é😀\uffff\n', k=self.pick(0, 1, 1, 3, 40))
        return json.dumps("".join(letters), ensure_ascii=self.pick(True, False))

    def whole(self):
        return str(self.random.randint(-5, 10**6))

    def number(self):
        return self.pick(self.whole(), "1.50", "-0.0", "1E3", "1" * 25)

    def anything(self, depth=3):
        sort = self.random.randint(0 if depth < 3 else 2, 4 if depth else 1)
        if sort < 2:
            return self.pick(self.text, self.number, lambda: "true", lambda: "null")()
        if sort == 2:
            return self.mapping(self.text, lambda: self.anything(depth - 1))
        return self.array(lambda: self.anything(depth - 1), 5)

    def day(self):
        return '"2024-02-03"'

    def point(self):
        return self.record(theXs=lambda: self.array(self.number), name=self.text)

    def pet(self):
        if self.pick(True, False):
            return self.record(type=lambda: '"Cat"', lives=lambda: self.array(self.whole))
        tricks = self.mapping(lambda: self.maybe_key(), self.number)
        return self.record(type=lambda: '"Dog"', tricks=lambda: tricks)

    def maybe_key(self):
        return '"x"' if self.random.random() < self.faults else f'"{self.whole()}"'

    def tree(self, depth=2):
        return self.record(
            days=lambda: self.array(self.day, 4),
            kids=lambda: self.array(lambda: self.tree(depth - 1), depth),
            notes=lambda: self.array(self.text, 4),
        )

    def row(self):
        return self.record(
            cells=lambda: self.array(lambda: self.anything(1)),
            pair=lambda: f"[1,{self.array(self.whole)}]",
        )

    def leaf(self):
        return self.record(
            Xs=lambda: self.array(self.whole), when=lambda: self.mapping(self.text, self.day)
        )

    def branch(self, depth=1):
        return self.record(
            leaves=lambda: self.array(self.leaf, 3),
            more=lambda: self.array(lambda: self.branch(depth - 1), depth),
            free=lambda: self.anything(2),
            either=lambda: self.array(self.whole),
        )

    def holder(self):
        def integers():
            return self.array(self.whole)

        return self.record(
            type=lambda: '"Holder"',
            notes=lambda: self.record(cells=lambda: self.array(self.number), leaf=self.leaf),
            span=lambda: self.record(days=lambda: self.array(self.day, 5), marks=integers),
            names=lambda: self.array(self.text),
            checked=lambda: self.record(lives=integers),
            numbers=lambda: self.array(self.pick(self.whole, self.number)),
        )

    def one_of_several(self):
        return self.pick(self.holder, self.pet, self.branch, lambda: self.array(self.leaf, 3))()


KINDS = {
    "any": (Any, Samples.anything),
    "floats": (list[float], lambda samples: samples.array(samples.number, 40)),
    "struct": (Point, Samples.point),
    "tagged": (list[Cat | Dog | None], lambda samples: samples.array(samples.pet, 3)),
    "dataclass": (Tree, Samples.tree),
    "typed dict": (dict[str, Row], lambda samples: samples.mapping(samples.text, samples.row)),
    "model": (Branch, Samples.branch),
    "models": (list[Leaf], lambda samples: samples.array(samples.leaf, 3)),
    "holder": (Holder, Samples.holder),
    "union": (Holder | Kitten | Branch | list[Leaf], Samples.one_of_several),
    "tagged models": (
        Annotated[Holder | Kitten, pydantic.Discriminator("type")],
        Samples.one_of_several,
    ),
    "root model": (pydantic.RootModel[list[int]], lambda samples: samples.array(samples.whole, 40)),
}


def finish(work):
    steps = pacing.steps(work)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except InvalidRequest as error:
        return f"refused: {error.message}"


def scanned(data, *depth):
    outline = Outline(data)
    finish(outline.scan(*depth))
    return outline


def in_pieces(data, kind, keep=True):
    return finish(decoding.decoded(data, kind, "it", Hold(), keep=keep))


def sorted_in_pieces(data):
    with decoding.refusing(data, "it"):
        outline = scanned(data)
        if outline.root is None:
            return sorted_whole(data)
        return b"".join(finish(canonical.write(outline, outline.root)))


def sorted_whole(data):
    return msgspec.json.encode(typed.decode(data, Any, "it"), order="sorted")


def texts(monkeypatch, make, count):
    for seed in range(count):
        samples = Samples(seed)
        monkeypatch.setattr(pacing, "STEP", samples.pick(3, 16, 50, 200))
        yield make(samples).encode()


@pytest.mark.parametrize("name", KINDS)
def test_the_value_or_the_error_is_the_same(name, monkeypatch):
    kind, make = KINDS[name]
    refusals = []
    for data in texts(monkeypatch, make, 60):
        whole = outcome(typed.decode, data, kind, "it")
        assert outcome(in_pieces, data, kind) == whole, data
        checked = outcome(in_pieces, data, kind, False)
        refusals.append(isinstance(whole, str))
        assert checked == whole if refusals[-1] else not isinstance(checked, str), data
    assert any(refusals)
    assert not all(refusals)


def test_keys_keep_their_order(monkeypatch):
    for data in texts(monkeypatch, Samples.anything, 40):
        assert repr(outcome(in_pieces, data, Any)) == repr(outcome(typed.decode, data, Any, "it"))


def test_the_sorted_form_is_the_same(monkeypatch):
    for data in texts(monkeypatch, Samples.anything, 100):
        assert outcome(sorted_in_pieces, data) == outcome(sorted_whole, data), data


def test_the_depth_is_exact(monkeypatch):
    def depth_of(value):
        return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0

    for data in texts(monkeypatch, Samples.anything, 40):
        depth = depth_of(json.loads(data, object_pairs_hook=lambda pairs: [v for _, v in pairs]))
        scanned(data, depth)
        with pytest.raises(TooDeep):
            scanned(data, depth - 1)


def test_a_damaged_text_is_refused_if_it_would_be_whole(monkeypatch):
    def damaged(samples):
        samples.faults = 0
        text = samples.anything()
        at = samples.random.choice([at for at, one in enumerate(text) if one in ',:[]{}"'])
        return text[:at] + samples.pick(*',:[]{}"1', "", ",,") + text[at + samples.pick(0, 1) :]

    for data in texts(monkeypatch, damaged, 300):
        found, whole = outcome(in_pieces, data, Any), outcome(typed.decode, data, Any, "it")
        assert found == whole or found.startswith("refused") & whole.startswith("refused"), data
