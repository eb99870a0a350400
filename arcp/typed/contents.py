"""What a value holds, as far as it is written."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from arcp.typed import kinds, records

ARRAYS = (list, tuple, set, frozenset, deque)
SCALARS = frozenset({str, int, float, bool, type(None)})


@kinds.remembered
def field_names(cls: type) -> tuple[str, ...] | None:
    """Those of a Struct, a dataclass or an attrs class."""
    if issubclass(cls, Struct):
        return cls.__struct_fields__
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if records.is_attrs(cls):
        return tuple(field.name for field in cls.__attrs_attrs__)  # type: ignore[attr-defined]
    return None


def fields(value: Any, *, private: bool = False) -> dict[str, Any]:
    """Those that a record has been given. Anything else has none."""
    cls = type(value)
    return {
        name: getattr(value, name)
        for name in field_names(cls) or ()
        if hasattr(value, name) and (private or not records.is_private(cls, name))
    }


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
        elif hasattr(item, "model_dump"):
            stack.append(item.model_dump())
        else:
            stack.extend(members(item))
