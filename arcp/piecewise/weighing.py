"""How much work it is to encode a value, found in a bounded time."""

import dataclasses
from collections.abc import Collection
from typing import Any

from msgspec import Raw, Struct, structs

from arcp.piecewise import pacing

BYTES_IN_A_VALUE = 8  # Encoding one value takes about as long as decoding this many bytes.
LETTERS_IN_A_VALUE = 32
DEEPEST = 50  # What is nested further is not counted, since a value may contain itself.

_FEW, _SHORT = 14, 256  # So many texts of this length weigh less than `pacing.TRIFLE`.
_SIMPLE = frozenset({int, float, bool, type(None)})
_ARRAYS = (list, tuple, set, frozenset)
_TEXTS = (str, bytes, bytearray, Raw)


def in_a_step() -> int:
    return pacing.STEP // BYTES_IN_A_VALUE


def fits(value: Any) -> bool:
    """As `pacing.fits`."""
    return _is_trifle(value) or pacing.fits(weigh([value], in_a_step()) * BYTES_IN_A_VALUE)


def _is_trifle(value: Any) -> bool:
    """Most values are flat and short, which is quicker to see than to weigh."""
    kind = type(value)
    members = value.values() if kind is dict else value if kind is list else (value,)
    if len(members) > _FEW:
        return False
    for member in members:
        if (kind := type(member)) not in _SIMPLE and (kind is not str or len(member) > _SHORT):
            return False
    return True


def is_large(value: Any) -> bool:
    return weigh([value], most := in_a_step()) > most


def weigh(values: list[Any], most: int) -> int:
    """About how many values these have, with themselves. It stops counting beyond `most`."""
    weight = len(values)
    for _ in range(DEEPEST):
        inner: list[Any] = []
        for value in values:
            if (kind := type(value)) in _SIMPLE:
                continue
            if kind is str:
                weight += len(value) // LETTERS_IN_A_VALUE
                continue
            members = value if kind is list else value.values() if kind is dict else _members(value)
            if (weight := weight + len(members)) > most:
                break
            inner += members
        if not inner or weight > most:
            break
        values = inner
    return weight


def _members(value: Any) -> Collection[Any]:
    kind = type(value)
    if issubclass(kind, _TEXTS):
        return range(len(value) // LETTERS_IN_A_VALUE)
    if issubclass(kind, dict):
        return dict.values(value)
    if issubclass(kind, _ARRAYS):
        return value  # type: ignore[no-any-return]
    return structs.astuple(value) if issubclass(kind, Struct) else fields(value).values()


def fields(value: Any) -> dict[str, Any]:
    """Those of a Struct, a dataclass or a pydantic model. Anything else has none."""
    kind = type(value)
    if hasattr(kind, "__pydantic_serializer__") and hasattr(kind, "model_dump"):
        return {**vars(value), **(value.__pydantic_extra__ or {})}
    if issubclass(kind, Struct):
        return structs.asdict(value)
    if dataclasses.is_dataclass(kind):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(kind)}
    return {}
