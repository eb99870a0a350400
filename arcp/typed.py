"""Users' values to JSON and back, by their annotations. Pydantic is used only if they use it."""

import dataclasses
import math
import sys
import typing
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import msgspec

from arcp.errors import InvalidRequest

SHOWN_PROBLEMS = 10
_LONGEST_DESCRIPTION = 4096

Problem = tuple[str, tuple[Any, ...]]  # This is what pydantic found wrong, and where.


def _to_builtin(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    for builtin in (str, int, float):  # subclasses, such as numpy's float64
        if isinstance(value, builtin):
            return builtin(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _from_builtin(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    raise TypeError(f"{kind!r} cannot be read from JSON")


def _schema_of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return {"type": "string"}
    return {"title": getattr(kind, "__name__", "object")}


_encode = msgspec.json.Encoder(enc_hook=_to_builtin).encode


def encode(value: Any, what: str) -> bytes:
    """`value` as JSON; raises `InvalidRequest` naming `what` if it has no faithful JSON form."""
    try:
        encoded = _encode(value)
        # NaN and infinity would silently become null, or the text "NaN".
        find = encoded.find  # three times as fast as `in`, on short values
        if find(b"null") >= 0 or find(b'NaN"') >= 0 or find(b'Infinity"') >= 0:
            _refuse_non_finite(value)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidRequest(f"{what} cannot be encoded as JSON: {error}") from error
    # Only a `msgspec.Raw` can bring a line break, which would split a frame or a stored record.
    return encoded.replace(b"\n", b" ")


def _refuse_non_finite(value: Any) -> None:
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
        elif isinstance(item, list | tuple | set | frozenset):
            stack.extend(item)
        elif isinstance(item, msgspec.Struct):
            stack.extend(msgspec.structs.astuple(item))
        elif dataclasses.is_dataclass(item):
            stack.extend(getattr(item, field.name) for field in dataclasses.fields(item))
        elif hasattr(item, "model_dump"):
            stack.append(item.model_dump())


def decode(data: bytes | msgspec.Raw, kind: Any, what: str) -> Any:
    """JSON as a `kind`; raises `InvalidRequest` naming `what` and the field that does not fit."""
    try:
        return decoder(kind)(data)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"{what}: {describe(error)}") from error


@lru_cache(maxsize=1024)
def decoder(kind: Any) -> Callable[[bytes | msgspec.Raw], Any]:
    if (adapter := pydantic_adapter(kind)) is not None:
        return lambda data: adapter.validate_json(bytes(data))
    return msgspec_decoder(kind)


@lru_cache(maxsize=1024)
def msgspec_decoder(kind: Any) -> Callable[[bytes | memoryview | msgspec.Raw], Any]:
    return msgspec.json.Decoder(kind, dec_hook=_from_builtin).decode


def schema(kind: Any) -> dict[str, Any] | None:
    """The JSON Schema of `kind`, or `None` where anything goes."""
    if kind is Any or kind is object:
        return None
    if (adapter := pydantic_adapter(kind)) is not None:
        return dict(adapter.json_schema())
    found = msgspec.json.schema(kind, schema_hook=_schema_of)
    if "$ref" not in found:
        return found
    # Lift the top definition out, so that a reader sees the fields without following a $ref.
    reference, definitions = found["$ref"], found["$defs"]
    name = reference.rpartition("/")[2]
    top = dict(definitions[name])
    if f'"{reference}"'.encode() not in msgspec.json.encode(definitions):
        del definitions[name]
    return top | ({"$defs": definitions} if definitions else {})


def pydantic_adapter(kind: Any) -> Any:
    pydantic = sys.modules.get("pydantic")
    return pydantic.TypeAdapter(kind) if pydantic and mentions_pydantic(kind) else None


def mentions_pydantic(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_validator__") or any(
        map(mentions_pydantic, typing.get_args(kind))
    )


def describe(error: Exception) -> str:
    """It may quote the value, so a long one loses its middle."""
    text, half = _describe(error), _LONGEST_DESCRIPTION // 2
    return text if len(text) <= _LONGEST_DESCRIPTION else f"{text[:half]}...{text[-half:]}"


def _describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if hasattr(error, "errors"):  # pydantic's own text spans many lines and repeats the input
        return describe_problems([(one["msg"], one["loc"]) for one in first_errors(error)])
    return str(error)


def first_errors(error: Any) -> list[dict[str, Any]]:
    """Those of a pydantic error that are shown. Its `errors()` would build every one."""
    text = error.json(include_url=False, include_context=False, include_input=False)
    shown = msgspec.json.decode(text, type=list[msgspec.Raw])[:SHOWN_PROBLEMS]
    return [msgspec.json.decode(one) for one in shown]


def describe_problems(problems: list[Problem]) -> str:
    return "; ".join(
        f"{text} - at `{'.'.join(['$', *map(str, place)])}`"
        for text, place in problems[:SHOWN_PROBLEMS]
    )
