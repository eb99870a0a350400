"""What a value holds, as far as it is written."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import repeat
from types import MemberDescriptorType
from typing import Any

from msgspec import Struct

from arcp.typed import kinds, records

ARRAYS = (list, tuple, set, frozenset, deque)
CONTAINERS = (*ARRAYS, Mapping)
SCALARS = frozenset({str, int, float, bool, type(None)})
MASK = "*" * 10  # Pydantic shows a secret so.


class Layout:
    """Where the values of a Struct, a dataclass or an attrs class are."""

    def __init__(self, cls: Any, names: list[str]) -> None:
        self.names = names
        self.public = [name for name in names if not records.is_private(cls, name)]
        self._outside_slots = {
            name
            for name in self.public
            if not isinstance(getattr(cls, name, None), MemberDescriptorType)
        }

    def are_set(self, some: list[Any]) -> bool:
        """msgspec leaves out a field whose value is the default that the class holds."""
        owned = map(getattr, some, repeat("__dict__"), repeat(()))
        return not self._outside_slots or all(map(self._outside_slots.issubset, owned))

    def values(self, some: list[Any]) -> list[Any]:
        found: list[Any] = []
        for name in self.public:
            found += map(getattr, some, repeat(name), repeat(None))
        return found


@kinds.remembered
def layout(cls: Any) -> Layout | None:
    if issubclass(cls, Struct):
        return Layout(cls, list(cls.__struct_fields__))
    if dataclasses.is_dataclass(cls):
        return Layout(cls, [field.name for field in dataclasses.fields(cls)])
    if records.is_attrs(cls):
        return Layout(cls, [field.name for field in cls.__attrs_attrs__])
    return None


def fields(value: Any, *, private: bool = False) -> dict[str, Any]:
    """Those that a record has been given. Anything else has none."""
    if (found := layout(type(value))) is None:
        return {}
    names = found.names if private else found.public
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def members(value: Any) -> Iterable[Any]:
    if isinstance(value, ARRAYS):
        return value
    return value.values() if isinstance(value, dict | Mapping) else fields(value).values()


def is_secret(value: Any) -> bool:
    return hasattr(type(value), "get_secret_value")


def require_finite(value: Any) -> None:
    """NaN and infinity would silently become null, or the text "NaN"."""
    stack = [value]
    while stack:
        item = stack.pop()
        if item is None or isinstance(item, str | int):
            continue
        if isinstance(item, float | Decimal):
            if not (item.is_finite() if isinstance(item, Decimal) else math.isfinite(item)):
                raise ValueError(f"{item} is not a JSON number")
        elif isinstance(item, dict):
            stack.extend(item.values())
        elif isinstance(item, ARRAYS):
            stack.extend(item)
        elif hasattr(item, "model_dump"):
            stack.append(item.model_dump())
        else:
            stack.extend(members(item))
