"""A pydantic model reads what it has written.

It writes serialization aliases, computed fields and parsed `Json`, none of which it validates. An
object that has all the keys that the model writes is changed into what the model takes.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

Schema = dict[str, Any]

_RECORDS = ("model-fields", "dataclass-args", "typed-dict")
_NOT_SCHEMAS = ("default", "metadata", "expected", "members")

_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode  # A number keeps all its digits.


def nodes(schema: Any) -> Iterator[Schema]:
    """Each dict in a core schema."""
    if isinstance(schema, dict):
        if is_node := isinstance(schema.get("type"), str):
            yield schema
        for key, inner in schema.items():
            if not (is_node and key in _NOT_SCHEMAS):
                yield from nodes(inner)
    elif isinstance(schema, list | tuple):
        for inner in schema:
            yield from nodes(inner)


def is_needed(schema: Schema) -> bool:
    return any(
        node["type"] == "json"
        or node.get("computed_fields")
        or node.get("validation_alias") != node.get("serialization_alias")
        for node in nodes(schema)
    )


def respelled(data: bytes, schema: Schema, config: Any = None) -> bytes:
    try:
        value = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return data
    respeller = _Respeller()
    respeller.visit(schema, value, config or {})
    return msgspec.json.encode(value) if respeller.changes else data


def computed_keys(schema: Schema) -> list[str]:
    return [one.get("alias") or one["property_name"] for one in schema.get("computed_fields", ())]


def _fields(schema: Schema) -> dict[str, Schema]:
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {one["name"]: one for one in fields}


def _paths(name: str, field: Schema, config: Schema) -> list[list[Any]]:
    """The places where the field is looked for."""
    alias = field.get("validation_alias")
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else [alias] if isinstance(alias[0], str) else alias
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*paths, [name]] if by_name else paths


def _put(holder: Any, path: list[Any], value: Any) -> None:
    step, *rest = path
    if isinstance(holder, list):
        holder += [None] * (max(step + 1, -step) - len(holder))
    if not rest:
        holder[step] = value
        return
    inner = holder[step] if isinstance(holder, list) else holder.get(step)
    sort = list if isinstance(rest[0], int) else dict
    holder[step] = inner if isinstance(inner, sort) else sort()
    _put(holder[step], rest, value)


class _Respeller:
    def __init__(self) -> None:
        self.changes = 0
        self._definitions: dict[str, Schema] = {}
        self._seen: set[tuple[int, int]] = set()

    def visit(self, schema: Schema, value: Any, config: Schema) -> None:
        if not isinstance(value, dict | list):
            return
        schema, config = self._core(schema, config)
        if (sort := schema["type"]) in ("union", "tagged-union"):
            self._union(schema, value, config)
        elif isinstance(value, list):
            items = schema.get("items_schema") or []
            items = items if isinstance(items, list) else [items]
            for index, item in enumerate(value if items else ()):
                self.visit(items[min(index, len(items) - 1)], item, config)
        elif sort in _RECORDS:
            self._record(schema, value, config)
        elif "values_schema" in schema:
            for item in value.values():
                self.visit(schema["values_schema"], item, config)

    def _core(self, schema: Schema, config: Schema) -> tuple[Schema, Schema]:
        """What is left without references, defaults and validators."""
        while True:
            self._definitions.update((one["ref"], one) for one in schema.get("definitions", ()))
            config = schema.get("config") or config
            if schema["type"] == "definition-ref":
                inner = self._definitions.get(schema["schema_ref"])
            else:
                inner = (
                    schema.get("schema") or schema.get("json_schema") or schema.get("lax_schema")
                )
            if inner is None or schema["type"] == "json":
                return schema, config
            schema = inner

    def _union(self, schema: Schema, value: Any, config: Schema) -> None:
        if (place := (id(schema), id(value))) in self._seen:  # Nested unions would multiply.
            return
        self._seen.add(place)
        choices, key = schema["choices"], schema.get("discriminator")
        if isinstance(choices, dict):
            tag = value.get(key) if isinstance(key, str) and isinstance(value, dict) else None
            choices = [it for name, it in choices.items() if name == tag] or choices.values()
        choices = [one[0] if isinstance(one, tuple) else one for one in choices]
        before = self.changes
        for choice in [one for one in choices if self._takes(one, value, config)] or choices:
            if self.changes == before:
                self.visit(choice, value, config)

    def _takes(self, schema: Schema, value: Any, config: Schema) -> bool:
        """Whether this member of a union has a use for each key as it is."""
        schema, config = self._core(schema, config)
        if schema["type"] not in _RECORDS or not isinstance(value, dict):
            return schema["type"] in ("any", "dict") and isinstance(value, dict)
        fields = _fields(schema).items()
        return value.keys() <= {path[0] for one in fields for path in _paths(*one, config)}

    def _record(self, schema: Schema, value: dict[str, Any], config: Schema) -> None:
        fields = _fields(schema)
        paths = {name: _paths(name, field, config) for name, field in fields.items()}
        keys = {name: field.get("serialization_alias") or name for name, field in fields.items()}
        is_written = all(
            keys[name] in value
            or field.get("serialization_exclude")
            or field.get("serialization_exclude_if")
            or field.get("required") is False
            for name, field in fields.items()
        )
        read = {path[0] for some in paths.values() for path in some}
        moved = {}
        for name, field in fields.items():
            key = next(
                (path[0] for path in paths[name] if path == [path[0]] and path[0] in value), None
            )
            if key is None and is_written and keys[name] not in read:
                key = moved[name] = keys[name]
            if key not in value:
                continue
            self.visit(field["schema"], value[key], config)
            if is_written and self._is_parsed(field["schema"], value[key]):
                value[key] = msgspec.json.encode(value[key]).decode()
                self.changes += 1
        for name, key in moved.items():
            if key in value:
                _put(value, paths[name][0], value.pop(key))
                self.changes += 1
        extra = schema.get("extra_behavior") or config.get("extra_fields_behavior") or "ignore"
        for key in computed_keys(schema) if is_written and extra != "ignore" else ():
            if key in value and key not in read:
                del value[key]
                self.changes += 1

    def _is_parsed(self, schema: Schema, value: Any) -> bool:
        return not isinstance(value, str | None) and self._core(schema, {})[0]["type"] == "json"
