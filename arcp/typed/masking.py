"""Hiding a secret that is still plain data, by the schema of the type that it is to become."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from arcp.typed import contents, kinds, routes, schemas
from arcp.typed.schemas import Schema

_SECRET = "writeOnly"


@kinds.remembered
def schema_if_secret(kind: Any) -> Schema | None:
    """`None` if the type holds no secret. If a schema would miss one, the whole is a secret."""
    secrets = [part.kind for part in routes.parts(kind) if hasattr(part.kind, "get_secret_value")]
    if not secrets:
        return None
    with suppress(Exception):  # A user's hook may raise any.
        if all(_has_secret(schemas.schema(one)) for one in (kind, *secrets)):
            return schemas.schema(kind)
    return {_SECRET: True}


def may_hold_secret(kind: Any) -> bool:
    """By the types in it, or by a field that its schema marks."""
    return schema_if_secret(kind) is not None or _has_secret(schemas.schema(kind))


def masked(data: bytes, schema: Schema | None) -> bytes:
    """The JSON need not fit the schema."""
    if schema is None or not _has_secret(schema):
        return data
    try:
        value = masked_value(msgspec.json.decode(data), schema)
    except (msgspec.DecodeError, RecursionError):
        value = contents.MASK
    return msgspec.json.encode(value)


def masked_value(value: Any, schema: Schema) -> Any:
    """As `masked`, for lists, dicts and scalars."""
    return _masked(value, [schema], schema.get("$defs", {}))


def _has_secret(schema: Schema | None) -> bool:
    return f'"{_SECRET}":true'.encode() in msgspec.json.encode(schema)


def _masked(value: Any, possible: list[Any], defined: Schema) -> Any:
    possible = list(_alternatives(possible, defined, set()))
    if value is not None and any(one.get(_SECRET) for one in possible):
        return contents.MASK
    if isinstance(value, list):
        return [_masked(it, _of_item(at, possible), defined) for at, it in enumerate(value)]
    if isinstance(value, dict):
        return {key: _masked(it, _of_key(key, possible), defined) for key, it in value.items()}
    return value


def _alternatives(possible: list[Any], defined: Schema, seen: set[int]) -> Iterator[Schema]:
    for one in possible:
        if isinstance(one, dict) and id(one) not in seen:
            seen.add(id(one))
            yield one
            inner = [it for key in ("anyOf", "oneOf", "allOf") for it in one.get(key, ())]
            named = defined.get(one.get("$ref", "").rpartition("/")[2])
            yield from _alternatives([*inner, named], defined, seen)


def _of_item(index: int, possible: list[Schema]) -> list[Any]:
    return [(*one.get("prefixItems", ())[index:], one.get("items"))[0] for one in possible]


def _of_key(key: str, possible: list[Schema]) -> list[Any]:
    """A key that a record does not list may be another name for its secret."""
    found = [
        one.get("properties", {}).get(key, one.get("additionalProperties")) for one in possible
    ]
    found += [it for one in possible for it in one.get("patternProperties", {}).values()]
    is_unlisted = all(it in (None, False) for it in found)
    return (
        [{_SECRET: True}] if is_unlisted and any("properties" in it for it in possible) else found
    )
