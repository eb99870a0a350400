"""Paths, numpy's scalars and subclasses of the builtins, which msgspec leaves to its hooks."""

import math
import sys
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.inspect import CustomType, type_info

from arcp.typed import kinds

_OF_NUMPY: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "U": str, "M": str}
_SCHEMAS = {bool: "boolean", int: "integer", float: "number", str: "string"}
_SAMPLES: tuple[Any, ...] = (None, False, 0.0, "", [], {})
_WIDEST_FLOAT = 8


def builtin_of(cls: Any) -> type | None:
    """The JSON type that holds every value of `cls`."""
    if (numpy := sys.modules.get("numpy")) is not None and kinds.is_a(cls, numpy.generic):
        if cls in (numpy.generic, numpy.number, numpy.inexact, numpy.complexfloating):
            return None
        dtype = numpy.dtype(_concrete(cls))
        is_too_wide = dtype.kind == "f" and dtype.itemsize > _WIDEST_FLOAT
        return None if is_too_wide else _OF_NUMPY.get(dtype.kind)
    if kinds.is_a(cls, PurePath):
        return str
    return next((builtin for builtin in (str, int, float) if kinds.is_a(cls, builtin)), None)


def is_formless(cls: Any) -> bool:
    """Whether neither msgspec nor `read` can ever give one."""
    if not isinstance(cls, type) or hasattr(cls, "model_validate_json") or builtin_of(cls):
        return False
    with suppress(TypeError):  # A protocol may refuse to be asked.
        if any(isinstance(one, cls) for one in _SAMPLES):
            return False
    return not issubclass(cls, Enum) and isinstance(type_info(cls), CustomType)


def _concrete(cls: Any) -> Any:
    if (numpy := sys.modules.get("numpy")) is None:
        return cls
    signed = dict.fromkeys((numpy.integer, numpy.signedinteger), numpy.int64)
    widest = {numpy.unsignedinteger: numpy.uint64, numpy.floating: numpy.float64}
    return (signed | widest).get(cls, cls)


def read(cls: Any, value: Any) -> Any:
    if hasattr(cls, "model_validate_json"):
        return cls.model_validate_json(msgspec.json.encode(value))
    if (builtin := builtin_of(cls)) is None:
        if isinstance(value, cls):
            return value
        raise TypeError(f"{cls!r} cannot be read from JSON")
    value = msgspec.convert(value, builtin)
    try:
        if builtin is float and abs(value) > _largest(cls):
            raise OverflowError
        made = _concrete(cls)(value)
        if builtin is int and kinds.is_a(cls, _numpy_class("generic")) and int(made) != value:
            raise OverflowError  # Before its version 2, numpy wraps around.
    except OverflowError:
        raise ValueError(f"Number out of range for `{cls.__name__}`") from None
    return made


def _largest(cls: Any) -> float:
    if not kinds.is_a(cls, _numpy_class("floating")):
        return math.inf
    return float(sys.modules["numpy"].finfo(_concrete(cls)).max)


def _numpy_class(name: str) -> Any:
    return getattr(sys.modules.get("numpy"), name, ())


def schema(cls: Any) -> dict[str, Any]:
    if (builtin := builtin_of(cls)) is None:
        return {"title": getattr(cls, "__name__", "object")}
    return {"type": _SCHEMAS[builtin]}
