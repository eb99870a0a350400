"""What an annotation asks of an array or an object, as msgspec reads it."""

import dataclasses
import typing
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct

from arcp.typed import constraints, kinds, records, routes

_IN_PIECES = (list, set, frozenset, tuple, dict)
_SCALARS = (NoneType, bool, int, float, str)


class Collection(NamedTuple):
    """Any number of members of one type."""

    makes: type
    item: Any = Any
    key: Any = str
    shortest: int = 0
    longest: int | None = None


class Record(NamedTuple):
    """A Struct, a dataclass or a TypedDict."""

    cls: Any
    fields: dict[str, tuple[str, Any]]  # Each key in JSON has an attribute's name and its type.
    required: list[str]
    partial: Any  # This Struct reads any of the fields, and has `UNSET` for the others.
    build: Callable[[dict[str, Any]], Any]

    @property
    def has_hook(self) -> bool:
        return hasattr(self.cls, "__post_init__")


def of(kind: Any, is_array: bool, outer: tuple[Any, ...] = ()) -> list[Collection | Record]:
    """Several are Structs with tags. With none, `kind` refuses the value or needs it whole."""
    kind, notes = kinds.peel(kind)
    bounds, origin = constraints.bounds(notes := (*notes, *outer)), kinds.class_of(kind)
    if constraints.need_pydantic(notes) or any("length" not in name for name, _ in bounds):
        return []
    if kind is Any or kind is object:
        return [_bounded(Collection(list if is_array else dict), bounds)]
    if kinds.is_union(kind):
        return _of_union(kind, is_array, notes)
    if (makes := (routes.ARRAYS if is_array else routes.OBJECTS).get(origin)) in _IN_PIECES:
        if routes.item_kinds(kind) is not None:
            return []
        arguments = typing.get_args(kind)
        return [
            _bounded(Collection(makes, *(arguments[:1] if is_array else arguments[::-1])), bounds)
        ]
    return [record] if not (is_array or bounds) and (record := _record(kind)) else []


def _of_union(kind: Any, is_array: bool, notes: tuple[Any, ...]) -> list[Collection | Record]:
    members = kinds.members(kind)
    if routes.msgspec_decoder(kind) is None:
        others = [kinds.peel(one)[0] for one in members if one not in _SCALARS]
        if len(others) > 1 and (is_array or not all(map(_is_tagged, others))):
            return []
    elif Any in members:
        return of(Any, is_array)
    return [shape for one in members for shape in of(one, is_array, notes)]


def _is_tagged(kind: Any) -> bool:
    return kinds.is_a(kind, Struct) and bool(_record(kind) and kind.__struct_config__.tag_field)


def _bounded(shape: Collection, bounds: list[constraints.Bound]) -> Collection:
    shortest = max((limit for name, limit in bounds if name == "min_length"), default=0)
    longest = min((limit for name, limit in bounds if name == "max_length"), default=None)
    return shape._replace(shortest=shortest, longest=longest)


@kinds.remembered
def _record(kind: Any) -> Record | None:
    if kinds.is_pydantic(kind) or (record := records.of(kind)) is None or record.is_array:
        return None
    cls, options = record.cls, {}
    if issubclass(cls, Struct):
        options = {"tag": record.tag, "tag_field": record.tag_field}
    elif not (dataclasses.is_dataclass(cls) or issubclass(cls, dict)):
        return None
    if any(field.alias for field in record.fields):
        return None
    optional = [
        (f"f{index}", _unmarked(field.kind), msgspec.field(default=UNSET, name=field.key))
        for index, field in enumerate(record.fields)
    ]
    partial = msgspec.defstruct(
        cls.__name__, optional, forbid_unknown_fields=record.is_closed, **options
    )
    fields = {field.key: (field.name, field.kind) for field in record.fields}
    required = [field.key for field in record.fields if field.required]
    return Record(cls, fields, required, partial, record.build)


def _unmarked(kind: Any) -> Any:
    """A Struct's field cannot be `NotRequired`, and a pydantic `Field` must add no default."""
    bare, notes = kinds.peel(kind)
    return Annotated[bare, *constraints.flattened(notes), None] if notes else bare
