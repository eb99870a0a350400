"""What an annotation asks of an array or an object, as msgspec reads it."""

import dataclasses
import typing
from collections import abc
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct

_ARRAYS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
}
_OBJECTS = (dict, abc.Mapping, abc.MutableMapping)
_WRAPPERS = (Annotated, typing.Final, typing.Required, typing.NotRequired)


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

    @property
    def has_hook(self) -> bool:
        return hasattr(self.cls, "__post_init__")

    def build(self, values: dict[str, Any]) -> Any:
        if issubclass(self.cls, dict):
            return values
        if issubclass(self.cls, Struct):
            return self.cls(**values)
        made = self.cls.__new__(self.cls)  # msgspec does not call a dataclass's `__init__` either.
        for field in dataclasses.fields(self.cls):
            value = values.get(field.name, field.default)
            if value is dataclasses.MISSING and callable(field.default_factory):
                value = field.default_factory()
            object.__setattr__(made, field.name, value)
        if self.has_hook:
            made.__post_init__()
        return made


def of(kind: Any, is_array: bool, metas: tuple[Any, ...] = ()) -> list[Collection | Record]:
    """Several are Structs with tags. With none, `kind` refuses the value or needs it whole."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any or kind is object:
        return [Collection(list if is_array else dict)]
    if origin in _WRAPPERS and arguments:
        return of(arguments[0], is_array, (*metas, *arguments[1:]))
    if isinstance(kind, typing.NewType):
        return of(kind.__supertype__, is_array, metas)
    if type(kind).__name__ == "TypeAliasType":
        return of(kind.__value__, is_array, metas)
    if isinstance(kind, typing.TypeVar):
        return of(kind.__bound__ or Any, is_array, metas)
    if origin in (typing.Union, UnionType):
        if Any in arguments:
            return of(Any, is_array)
        return [shape for one in arguments for shape in of(one, is_array, metas)]
    if is_array and origin in _ARRAYS:
        if origin is tuple and kind is not tuple and arguments[1:] != (...,):
            return []
        return [_bounded(Collection(_ARRAYS[origin], *arguments[:1]), metas)]
    if not is_array and origin in _OBJECTS:
        return [_bounded(Collection(dict, *arguments[::-1]), metas)]
    return [record] if not is_array and (record := _record(kind)) else []


def _bounded(shape: Collection, metas: tuple[Any, ...]) -> Collection:
    for meta in metas:
        if isinstance(meta, msgspec.Meta):
            longest = shape.longest if meta.max_length is None else meta.max_length
            shape = shape._replace(shortest=meta.min_length or shape.shortest, longest=longest)
    return shape


@lru_cache(maxsize=256)
def _record(kind: Any) -> Record | None:
    cls = typing.get_origin(kind) or kind
    options: dict[str, Any] = {}
    if isinstance(cls, type) and issubclass(cls, Struct):
        config = cls.__struct_config__
        if config.array_like:
            return None
        options = {
            name: getattr(config, name) for name in ("tag", "tag_field", "forbid_unknown_fields")
        }
        types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    elif cls is kind and (dataclasses.is_dataclass(cls) or hasattr(cls, "__required_keys__")):
        types = typing.get_type_hints(cls, include_extras=True)
    else:
        return None
    described: Any = msgspec.inspect.type_info(kind)
    fields = {one.encode_name: (one.name, _bare(types[one.name])) for one in described.fields}
    optional = [
        (f"f{index}", annotation, msgspec.field(default=UNSET, name=key))
        for index, (key, (_, annotation)) in enumerate(fields.items())
    ]
    required = [one.encode_name for one in described.fields if one.required]
    return Record(cls, fields, required, msgspec.defstruct(cls.__name__, optional, **options))


def _bare(kind: Any) -> Any:
    marked = typing.get_origin(kind) in (typing.Required, typing.NotRequired)
    return typing.get_args(kind)[0] if marked else kind
