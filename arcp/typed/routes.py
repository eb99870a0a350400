"""Who reads a type: msgspec, pydantic, or `reading.py`, which gives each its share of the value."""

import itertools
import sys
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from arcp.typed import constraints, kinds, records, respelling, scalars

ARRAYS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Iterable, abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{cls: cls for cls in (frozenset, tuple, deque)},
}
OBJECTS: dict[Any, type] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    **{cls: cls for cls in (OrderedDict, defaultdict, Counter)},
}
MARKED = object()  # As a note on a union, it has each value name its class, unless a tag does.
_NOT_OF_MSGSPEC = (abc.Iterable, deque, *(cls for cls, made in OBJECTS.items() if made is not dict))


class Part(NamedTuple):
    kind: Any
    notes: tuple[Any, ...]
    in_model: bool


@kinds.remembered
def parts(kind: Any) -> list[Part]:
    """The type itself, and each that it holds at any depth."""
    return list(_parts(kind, False, set()))


def _parts(kind: Any, in_model: bool, seen: set[object]) -> Iterator[Part]:
    if (key := (kinds.identity(kind), in_model)) not in seen:
        seen.add(key)
        bare, notes = kinds.peel(kind)
        yield Part(bare, notes, in_model)
        for inner in _held_by(bare):
            yield from _parts(inner, in_model or kinds.is_pydantic(bare), seen)


def _held_by(kind: Any) -> list[Any]:
    if (fields := fields_of(kind)) is not None:
        return list(fields.values())
    arguments = () if typing.get_origin(kind) is Literal else typing.get_args(kind)
    return [one for one in arguments if one is not ... and not isinstance(one, list)]


def fields_of(kind: Any) -> dict[str, Any] | None:
    """The annotation of each field of a model or a record."""
    if kinds.is_model(kind) and hasattr(kind, "model_fields"):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    with suppress(NameError):  # Whoever reads the class will say so, unless it can resolve more.
        if (record := records.of(kind)) is not None:
            return {field.name: field.kind for field in record.fields}
    return None


@kinds.remembered
def msgspec_decoder(kind: Any) -> Callable[[Any], Any] | None:
    """`None` unless msgspec can read the type, and would overlook nothing in it."""
    for part in parts(kind):
        if kinds.is_pydantic(part.kind) or constraints.are_foreign(part.notes):
            return None
        if isinstance(part.kind, kinds.Retyped):
            return None
        cls = kinds.class_of(part.kind)
        if cls in _NOT_OF_MSGSPEC or (cls in OBJECTS and key_and_item(part.kind)[0] is bool):
            return None
    try:
        return msgspec.json.Decoder(kind, dec_hook=scalars.read).decode
    except (TypeError, NameError, NotImplementedError, RecursionError):
        return None


@kinds.remembered
def pydantic_adapter(kind: Any) -> Any:
    """`None` unless the type is a model or holds one, and pydantic would get all of it right."""
    if not _mentions_model(kind) or has_meta(kind) or twins(kind) or not suits_pydantic(kind):
        return None
    return sys.modules["pydantic"].TypeAdapter(kind) if kinds.is_model(kind) else adapter(kind)


def adapter(kind: Any) -> Any:
    """`None` if pydantic does not know the type."""
    pydantic = sys.modules["pydantic"]
    try:
        return pydantic.TypeAdapter(kind)
    except pydantic.PydanticUserError:
        return None


def _mentions_model(kind: Any) -> bool:
    return kinds.is_model(kind) or any(map(_mentions_model, typing.get_args(kind)))


def suits_pydantic(kind: Any) -> bool:
    """Outside a model msgspec writes the value, with base64 for bytes and with no aliases."""
    for part in parts(kind):
        if part.in_model or kinds.is_pydantic(part.kind):
            continue
        if kinds.is_a(part.kind, bytes | bytearray) or isinstance(part.kind, kinds.Retyped):
            return False
        if any(getattr(note, "validation_alias", None) for note in part.notes):
            return False
    return True


@kinds.remembered
def has_meta(kind: Any) -> bool:
    return any(constraints.of_msgspec(part.notes) for part in parts(kind))


@kinds.remembered
def twins(kind: Any) -> frozenset[type]:
    """The classes that share a union with another whose JSON can have the same keys."""
    found: set[type] = set()
    for part in parts(kind):
        if kinds.is_union(part.kind) and not part.in_model:
            bare = [kinds.peel(one)[0] for one in kinds.members(part.kind)]
            bare = [one for one in bare if not kinds.is_a(one, dict)]  # A dict names no class.
            keyed = [(one, keys) for one in bare if (keys := keys_of(one)) is not None]
            is_marked = any(note is MARKED for note in part.notes)
            for (one, its), (other, others) in itertools.combinations(keyed, 2):
                if its.shares_tags(others) and (is_marked or its.shares_keys(others)):
                    found |= {kinds.class_of(one), kinds.class_of(other)}
    for part in parts(kind):
        if not part.in_model and constraints.need_pydantic(part.notes):  # Pydantic chooses there.
            found -= {kinds.class_of(inner.kind) for inner in parts(part.kind)}
    return frozenset(found)


class Keys(NamedTuple):
    always: set[str]
    ever: set[str]
    literals: dict[str, tuple[Any, ...]]

    def shares_tags(self, other: "Keys") -> bool:
        shared = self.literals.keys() & other.literals.keys()
        return not any(set(self.literals[key]).isdisjoint(other.literals[key]) for key in shared)

    def shares_keys(self, other: "Keys") -> bool:
        return self.always <= other.ever and other.always <= self.ever


@kinds.remembered
def keys_of(kind: Any) -> Keys | None:
    if (fields := fields_of(kind)) is None or getattr(kind, "__pydantic_root_model__", False):
        return None
    if kinds.is_model(kind) and hasattr(kind, "model_fields"):
        named = {field.alias or name: fields[name] for name, field in kind.model_fields.items()}
        return Keys(set(named), set(named), _literals(named))
    record = records.of(kind)
    if record is None or record.is_array:
        return None
    named = {field.key: field.kind for field in record.fields}
    omits = issubclass(record.cls, msgspec.Struct) and record.cls.__struct_config__.omit_defaults
    always = {field.key for field in record.fields if field.required or not omits}
    tags = {} if record.tag_field is None else {record.tag_field: (record.tag,)}
    return Keys(always, set(named), _literals(named) | tags)


def _literals(fields: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    bare = {key: kinds.peel(kind)[0] for key, kind in fields.items()}
    return {key: typing.get_args(it) for key, it in bare.items() if kinds.class_of(it) is Literal}


def item_kinds(kind: Any) -> tuple[Any, ...] | None:
    """The types of the items of a tuple of a fixed length."""
    arguments = typing.get_args(kind)
    is_bare = kind is tuple or kind is typing.Tuple  # noqa: UP006
    return None if kinds.class_of(kind) is not tuple or is_bare or ... in arguments else arguments


def key_and_item(kind: Any) -> tuple[Any, Any]:
    arguments = typing.get_args(kind) or (Any, Any)
    return arguments[0], arguments[1] if len(arguments) > 1 else int  # A `Counter` has one.


@kinds.remembered
def is_taken_apart(kind: Any) -> bool:
    """Whether Python code may visit each part of its JSON."""
    if (found := pydantic_adapter(kind)) is not None:
        return respelling.is_needed(found.core_schema)
    return msgspec_decoder(kind) is None


@kinds.remembered
def formless(kind: Any) -> Any:
    """A class with no JSON form that each value of the type must hold, or else `None`."""
    return _formless(kind, set())


def _formless(kind: Any, within: set[object]) -> Any:
    bare, notes = kinds.peel(kind)
    if (
        kinds.identity(bare) in within
        or kinds.is_pydantic(bare)
        or constraints.need_pydantic(notes)
    ):
        return None
    cls, within = kinds.class_of(bare), within | {kinds.identity(bare)}
    if kinds.is_union(bare):
        found = [_formless(one, within) for one in typing.get_args(bare)]
        return found[0] if all(found) else None
    if (record := records.of(bare)) is not None:
        needed = [field.kind for field in record.fields if field.required]
    elif cls in ARRAYS or cls in OBJECTS:
        needed = list(item_kinds(bare) or ())
    else:
        return cls if scalars.is_formless(cls) else None
    return next(filter(None, (_formless(one, within) for one in needed)), None)
