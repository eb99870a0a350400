"""The constraints in an `Annotated`, whether msgspec, annotated-types or pydantic spells them."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from decimal import Decimal
from typing import Any

import msgspec

from arcp.typed import kinds

Bound = tuple[str, Any]

_CLASSES = {
    "Gt": "gt",
    "Ge": "ge",
    "Lt": "lt",
    "Le": "le",
    "MultipleOf": "multiple_of",
    "MinLen": "min_length",
    "MaxLen": "max_length",
    "Timezone": "tz",
    "Predicate": "func",
}
_OF_META = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "tz")
_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_REWRITING = {"PlainSerializer", "WrapSerializer", "EncodedStr", "EncodedBytes", "Json"}
_UNDOING = {"BeforeValidator", "PlainValidator", "WrapValidator"}
_COUNTED = {"string": "Length", "array": "Items", "object": "Properties"}


def _is_multiple(value: Any, unit: Any) -> bool:
    if isinstance(value, Decimal):
        return not value % Decimal(str(unit))
    if isinstance(value, int) and isinstance(unit, int):
        return not value % unit
    return abs(math.remainder(value, unit)) <= 1e-9 * abs(float(unit))


def _is_in_zone(value: Any, zone: Any) -> bool:
    if isinstance(zone, tzinfo):
        return bool(value.utcoffset() == value.replace(tzinfo=zone).utcoffset())
    return (value.tzinfo is not None) == bool(zone)


_TESTS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "gt": (operator.gt, "> {}"),
    "ge": (operator.ge, ">= {}"),
    "lt": (operator.lt, "< {}"),
    "le": (operator.le, "<= {}"),
    "multiple_of": (_is_multiple, "that's a multiple of {}"),
    "min_length": (lambda value, limit: len(value) >= limit, "of length >= {}"),
    "max_length": (lambda value, limit: len(value) <= limit, "of length <= {}"),
    "pattern": (lambda value, pattern: re.search(pattern, value), "matching regex {!r}"),
    "tz": (_is_in_zone, "with tz={}"),
    "func": (lambda value, holds: holds(value), "that passes {}"),
}


def flattened(notes: Iterable[Any]) -> list[Any]:
    """Outside a model no serializer runs, so none of them is kept, nor what would undo one."""
    found = list(_flattened(notes))
    names = {type(note).__name__ for note in found}
    unused = _REWRITING | _UNDOING if names & _REWRITING else set()
    return [note for note in found if type(note).__name__ not in unused]


def _flattened(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        if kinds.is_field_info(note):
            yield from _flattened(note.metadata)
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False) is True:
            yield from _flattened(note)
        else:
            yield note


def bounds(notes: Iterable[Any]) -> list[Bound]:
    """Those that need no pydantic to be checked."""
    found: list[Bound] = []
    for note in flattened(notes):
        if isinstance(note, msgspec.Meta):
            found += [(name, it) for name in _OF_META if (it := getattr(note, name)) is not None]
        elif type(note).__module__ == "annotated_types" and type(note).__name__ in _CLASSES:
            name = _CLASSES[type(note).__name__]
            found.append((name, getattr(note, name)))
    return found


def of_msgspec(notes: Iterable[Any]) -> list[Bound]:
    return bounds(note for note in notes if isinstance(note, msgspec.Meta))


def need_pydantic(notes: Iterable[Any]) -> bool:
    return any(
        kinds.is_pydantic(note) or type(note).__module__.startswith("pydantic.")
        for note in flattened(notes)
    )


def are_foreign(notes: Iterable[Any]) -> bool:
    """Whether msgspec would overlook any of them."""
    others = [note for note in notes if not isinstance(note, msgspec.Meta)]
    return bool(bounds(others)) or need_pydantic(others) or any(map(kinds.is_field_info, others))


def check(value: Any, limits: list[Bound]) -> None:
    for name, limit in limits if value is not None else ():
        holds, wording = _TESTS[name]
        if not holds(value, limit):
            shown = getattr(limit, "__name__", "its check") if name == "func" else limit
            raise msgspec.ValidationError(f"Expected `{_sort_of(value)}` {wording.format(shown)}")


def _sort_of(value: Any) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        return "array"
    return "object" if isinstance(value, dict) else type(value).__name__


def described(schema: dict[str, Any], notes: tuple[Any, ...]) -> dict[str, Any]:
    """`schema` with as much of `notes` as JSON Schema can say."""
    schema = _bounded(schema, bounds(notes))
    for note in notes:
        if isinstance(note, msgspec.Meta) or kinds.is_field_info(note):
            texts = {name: getattr(note, name) for name in ("title", "description", "examples")}
            schema |= {name: text for name, text in texts.items() if text is not None}
        if isinstance(note, msgspec.Meta):
            schema |= note.extra_json_schema or {}
    return schema


def _bounded(schema: dict[str, Any], limits: list[Bound]) -> dict[str, Any]:
    if "anyOf" in schema:
        return schema | {"anyOf": [_bounded(one, limits) for one in schema["anyOf"]]}
    schema, sort = dict(schema), schema.get("type")
    for name, limit in limits:
        if name in _KEYWORDS and sort in ("integer", "number") and isinstance(limit, int | float):
            schema[_KEYWORDS[name]] = limit
        elif name.endswith("_length") and sort in _COUNTED and "contentEncoding" not in schema:
            schema[name[:3] + _COUNTED[sort]] = limit
        elif name == "pattern":
            schema[name] = limit
    return schema
