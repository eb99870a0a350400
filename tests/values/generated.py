"""Types of every family, nested in one another, and values of them, all drawn from a seed."""

import dataclasses
import datetime as dt
import enum
import itertools
import random
import uuid
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import annotated_types
import attrs
import msgspec
import numpy
import pydantic
from typing_extensions import TypedDict

# Each constrained number is BOUNDED and no other is, so a test can find one in the JSON.
BOUNDED, BOUND = 7777, 9999
_BOUNDS = [pydantic.Field(le=BOUND), annotated_types.Le(BOUND), msgspec.Meta(le=BOUND)]
_TEXTS = ["", "null", "NaN", "straße", "a\nb", "🙂", '"', "7"]
_ZONES = [None, dt.UTC, dt.timezone(dt.timedelta(hours=5, minutes=30))]
_REQUIRED = object()


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 9


class Kind(NamedTuple):
    annotation: Any
    draw: Callable[[], Any]
    text: str


class Field(NamedTuple):
    name: str
    alias: str | None
    kind: Kind
    default: Any

    @property
    def options(self):
        return {} if self.default is _REQUIRED else {"default_factory": lambda: self.default}

    def __str__(self):
        default = "" if self.default is _REQUIRED else f" = {self.default!r}"
        return f"{self.name}{f'/{self.alias}' if self.alias else ''}: {self.kind.text}{default}"


def _dataclass(name, fields):
    def declared(field):
        # A plain default stays on the class, where an encoder may overlook it.
        if isinstance(field.default, int | str):
            return dataclasses.field(default=field.default)
        return dataclasses.field(**field.options)

    specs = [(one.name, one.kind.annotation, declared(one)) for one in fields]
    return dataclasses.make_dataclass(name, specs)


def _attrs(name, fields):
    body = {one.name: attrs.field(factory=one.options.get("default_factory")) for one in fields}
    return attrs.define(type(name, (), {"__annotations__": _annotations(fields), **body}))


def _struct(name, fields):
    specs = [
        (one.name, one.kind.annotation, msgspec.field(name=one.alias, **one.options))
        for one in fields
    ]
    return msgspec.defstruct(name, specs)


def _model(name, fields):
    specs = {
        one.name: (one.kind.annotation, pydantic.Field(alias=one.alias, **one.options))
        for one in fields
    }
    return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **specs)


def _typed_dict(name, fields):
    optional = {one.name: NotRequired[one.kind.annotation] for one in fields if one.options}
    return TypedDict(name, _annotations(fields) | optional)


def _annotations(fields):
    return {one.name: one.kind.annotation for one in fields}


class Types:
    """`in_model` keeps to what pydantic itself lets a model declare."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._numbers = itertools.count()

    def any(self, depth=3, in_model=False):
        makers = [self._scalar, self._container, self._record, self._record, self._union]
        return self._random.choice(makers if depth else makers[:1])(depth, in_model)

    def _one_of(self, annotation, *values):
        return Kind(annotation, lambda: self._random.choice(values), repr(annotation))

    def _scalar(self, _depth, in_model):
        of = self._one_of
        if self._random.random() < 0.3:
            bound = self._random.choice(_BOUNDS[:2] if in_model else _BOUNDS)
            return Kind(Annotated[int, bound], lambda: BOUNDED, f"{type(bound).__name__}(int)")
        kinds = [
            of(int, 0, -1, 2**63 - 1),
            of(float, 0.0, -1.5, 1e300, 0.1),
            of(bool, True, False),
            of(str, *_TEXTS),
            of(Decimal, Decimal("0.10"), Decimal("-12345678901234567890.5")),
            of(uuid.UUID, uuid.UUID(int=5)),
            of(Path, Path("a/b c")),
            of(dt.date, dt.date(2024, 2, 29)),
            of(dt.datetime, *(dt.datetime(2030, 1, 2, 3, 4, 5, 6, zone) for zone in _ZONES)),
            of(dt.timedelta, dt.timedelta(0), dt.timedelta(days=400, microseconds=1)),
            of(bytes, b"", b"abcd"),
            of(Colour, *Colour),
            of(Level, *Level),
            of(Literal["a", 2], "a", 2),
        ]
        if not in_model:
            kinds += [
                of(numpy.int64, numpy.int64(-3)),
                of(numpy.float32, numpy.float32(0.1)),
                of(numpy.bool_, numpy.True_, numpy.False_),
            ]
        return self._random.choice(kinds)

    def _container(self, depth, in_model):
        item, other = self.any(depth - 1, in_model), self._scalar(0, in_model)
        one, two = item.annotation, other.annotation

        def some(kind=item):
            return [kind.draw() for _ in range(self._random.choice([0, 1, 2, 2]))]

        return self._random.choice(
            [
                Kind(list[one], some, f"list[{item.text}]"),
                Kind(tuple[one, ...], lambda: tuple(some()), f"tuple[{item.text}, ...]"),
                Kind(
                    tuple[one, two],
                    lambda: (item.draw(), other.draw()),
                    f"tuple[{item.text}, {other.text}]",
                ),
                Kind(
                    dict[str, one],
                    lambda: dict(zip(_TEXTS, some(), strict=False)),
                    f"dict[str, {item.text}]",
                ),
                Kind(dict[int, one], lambda: dict(enumerate(some())), f"dict[int, {item.text}]"),
                Kind(frozenset[two], lambda: frozenset(some(other)), f"frozenset[{other.text}]"),
            ]
        )

    def _record(self, depth, in_model):
        families = [_dataclass, _model, _typed_dict] + ([] if in_model else [_attrs, _struct])
        family = self._random.choice(families)
        fields = [
            self._field(depth, in_model or family is _model, family, defaulted=place > 0)
            for place in range(self._random.randint(1, 3))
        ]
        fields.sort(key=lambda one: one.default is not _REQUIRED)
        record = family(f"Record{next(self._numbers)}", fields)

        def draw():
            given = [one for one in fields if not one.options or self._random.random() < 0.5]
            by_alias = family is _model
            return record(
                **{(by_alias and one.alias) or one.name: one.kind.draw() for one in given}
            )

        return Kind(record, draw, f"{family.__name__[1:]}({', '.join(map(str, fields))})")

    def _field(self, depth, in_model, family, defaulted):
        kind, number = self.any(depth - 1, in_model), next(self._numbers)
        aliased = family in (_model, _struct) and self._random.random() < 0.5
        default = kind.draw() if defaulted and self._random.random() < 0.6 else _REQUIRED
        return Field(f"field_{number}", f"fieldAlias{number}" if aliased else None, kind, default)

    def _union(self, depth, in_model):
        """No two members have the same JSON, so each value has one right class."""
        first = self._random.choice([self._record, self._container])(depth, in_model)
        others = [self._one_of(None, None), self._one_of(str, *_TEXTS)]
        if not first.text.startswith("dict"):
            others += [self._record(depth, in_model)] * 2
        second = self._random.choice(others)
        return Kind(
            first.annotation | second.annotation,
            lambda: self._random.choice([first, second]).draw(),
            f"({first.text} | {second.text})",
        )


def anatomy(value):
    """Two values have equal ones only if they are equal, and of the same classes throughout."""
    if isinstance(value, dict):
        parts = {anatomy(key): anatomy(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        parts = [anatomy(item) for item in value]
    elif isinstance(value, frozenset):
        parts = {anatomy(item) for item in value}
    elif type(value).__name__.startswith("Record"):
        parts = {name: anatomy(getattr(value, name)) for name in type(value).__annotations__}
    else:
        parts = value
    return type(value), parts
