"""A guarded call's arguments as plain data: all of them, less their secrets."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.typed import contents, kinds, masking, routes
from arcp.typed.schemas import Schema

# These modules' values have no JSON form here, but a framework can make them from a model's text.
_SPELLED_OUT = ("ipaddress", "fractions", "decimal", "zoneinfo")
_URLS = ("Url", "MultiHostUrl")  # Older versions of pydantic make these.


class _Fields(dict[str, Any]):
    """Those of a record, whose own class has said which are secret."""


def shown(value: Any, kind: Any) -> Any:
    """`value` is declared as a `kind`. This is a stored format."""
    try:
        return _masked(_plain(value), masking.schema_if_secret(kind))
    except RecursionError:
        raise InvalidRequest("an argument contains itself, or is nested too deeply") from None


def _masked(plain: Any, schema: Schema | None) -> Any:
    return plain if schema is None else _with_records(plain, masking.masked_value(plain, schema))


def _with_records(plain: Any, masked: Any) -> Any:
    """A schema knows a field by its alias, and would take its real name for a secret's."""
    if isinstance(masked, list):
        return list(map(_with_records, plain, masked))
    if not isinstance(masked, dict):
        return masked
    if isinstance(plain, _Fields):
        return plain
    return {key: _with_records(plain[key], item) for key, item in masked.items()}


def _plain(value: Any) -> Any:
    """It goes field by field, since a class's own serializer may leave some out."""
    cls = type(value)
    if cls in contents.SCALARS:
        return value
    if contents.is_secret(value):
        return contents.MASK
    if isinstance(value, Mapping):
        pairs = [[_plain(key), _plain(item)] for key, item in value.items()]
        by_text = {key if type(key) is str else json.dumps(key): item for key, item in pairs}
        return by_text if len(by_text) == len(pairs) else pairs  # No key may hide another.
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=json.dumps)
    if isinstance(value, contents.ARRAYS):
        return list(map(_plain, value))
    if kinds.is_model(cls):
        fields = {
            name: contents.MASK if field.exclude else getattr(value, name, None)
            for name, field in kinds.field_infos(cls).items()
        }
        return _record(cls, (getattr(value, "model_extra", None) or {}) | fields)
    if contents.layout(cls) is not None:
        masks = dict.fromkeys(contents.fields(value, private=True), contents.MASK)
        return _record(cls, masks | contents.fields(value))
    return _scalar(value)


def _record(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
    schemas = _secrets_of(cls)
    plain = {name: _masked(_plain(item), schemas.get(name)) for name, item in fields.items()}
    # Only the declared type tells whether a type variable stands for a secret.
    return plain if getattr(cls, "__parameters__", ()) else _Fields(plain)


@kinds.remembered
def _secrets_of(cls: type) -> dict[str, Schema | None]:
    with suppress(Exception):  # An annotation is code, and may raise any.
        declared = routes.fields_of(cls) or {}
        return {name: masking.schema_if_secret(kind) for name, kind in declared.items()}
    return {}


def _scalar(value: Any) -> Any:
    try:
        return msgspec.json.decode(typed.encode(value, "it"))
    except InvalidRequest:
        if isinstance(value, re.Pattern):
            return _plain(value.pattern)
        module, name = type(value).__module__, type(value).__name__
        is_url = module.startswith("pydantic_core") and name in _URLS
        if is_url or module in _SPELLED_OUT or isinstance(value, complex | float):
            return str(value)
        return f"<{name}>"
