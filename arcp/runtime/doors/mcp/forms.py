"""The type of an answer as an elicitation's form, and a filled form as that answer."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from arcp.errors import InvalidRequest
from arcp.runtime.doors.mcp.jobs import Schema
from arcp.runtime.doors.mcp.schemas import resolved

_ALONE = "value"
_FORMATS = ("date", "date-time", "email", "uri")
_KEYWORDS = {
    "boolean": (),
    "string": ("minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
}
_DEFAULTS = {"boolean": bool, "string": str, "integer": int, "number": int | float, "array": list}


class _Field(NamedTuple):
    shown: Schema
    read: Callable[[Any], Any]
    nullable: bool = False


class Form:
    """A model has a field for each of its own. What no field can hold is typed as JSON."""

    def __init__(self, schema: Schema | None, *, has_lists: bool) -> None:
        """`has_lists` says that the client can show a choice of several, and options' titles."""
        self._root, self._has_lists = schema or {}, has_lists
        whole = resolved(schema, self._root)
        self._is_model = whole.get("type") == "object" and bool(whole.get("properties"))
        parts = whole["properties"] if self._is_model else {_ALONE: whole}
        self._needed = whole.get("required", ()) if self._is_model else (_ALONE,)
        self._fields = {name: self._field(part) for name, part in parts.items()}

    @property
    def schema(self) -> Schema:
        fields = self._fields
        return {
            "type": "object",
            "properties": {name: field.shown for name, field in fields.items()},
            "required": [name for name in fields if self._is_required(name)],
        }

    @property
    def is_yes_or_no(self) -> bool:
        return not self._is_model and self._fields[_ALONE].shown["type"] == "boolean"

    def _is_required(self, name: str) -> bool:
        return name in self._needed and not self._fields[name].nullable

    def answer(self, content: Mapping[str, Any]) -> Raw:
        """Only the job can tell whether it fits."""
        values = {}
        for name, field in self._fields.items():
            given = content.get(name)
            # Clients send a box that was left empty in either way.
            if given is not None and (given != "" or self._is_required(name)):
                values[name] = field.read(given)
            elif self._is_required(name):
                raise InvalidRequest(f"the field `{name}` is missing")
            elif name in self._needed:
                values[name] = None
        return Raw(msgspec.json.encode(values if self._is_model else values[_ALONE]))

    def _field(self, part: Any) -> _Field:
        outer = resolved(part, self._root)
        options = [resolved(one, self._root) for one in outer.get("anyOf", ())]
        others = [one for one in options if one.get("type") != "null"]
        nullable = len(others) < len(options)
        schema = others[0] | outer if nullable and len(others) == 1 else outer
        notes: Schema = {key: schema[key] for key in ("title", "description") if key in schema}
        if (native := self._native(schema)) is None:
            return self._as_json(outer, notes)._replace(nullable=nullable)
        shown, default = notes | native.shown, schema.get("default")
        if isinstance(default, _DEFAULTS[shown["type"]]):
            shown["default"] = default
        return _Field(shown, native.read, nullable)

    def _native(self, schema: Schema) -> _Field | None:
        kind = schema.get("type")
        shown: Schema
        if choices := _choices(schema):
            shown = {"type": "string", "enum": list(choices)}
            if "enumNames" in schema:
                shown["enumNames"] = schema["enumNames"]
            elif self._has_lists and (titled := _titled(schema)):
                shown = {"type": "string", "oneOf": titled}
            return _Field(shown, _chosen_from(choices))
        if kind == "array" and self._has_lists:
            choices = _choices(item := resolved(schema.get("items"), self._root))
            if not choices or not all(isinstance(one, str) for one in choices.values()):
                return None
            titled = _titled(item)
            shown = {key: schema[key] for key in ("type", "minItems", "maxItems") if key in schema}
            shown["items"] = {"anyOf": titled} if titled else {"type": "string", "enum": [*choices]}
            return _Field(shown, _as_given)
        if not isinstance(kind, str) or kind not in _KEYWORDS:
            return None
        shown = {key: schema[key] for key in ("type", *_KEYWORDS[kind]) if key in schema}
        if schema.get("format") in _FORMATS:
            shown["format"] = schema["format"]
        return _Field(shown, _as_given)

    def _as_json(self, schema: Schema, notes: Schema) -> _Field:
        rules = {key: value for key, value in schema.items() if key not in (*notes, "default")}
        if not rules:
            return _Field(
                {"type": "string", "description": "Text, or JSON."} | notes, _json_or_text
            )
        text = msgspec.json.encode(rules).decode()
        if "$ref" in text and "$defs" in self._root:
            text = msgspec.json.encode(rules | {"$defs": self._root["$defs"]}).decode()
        hint = f"{notes.get('description', '')} JSON that fits {text:.2000}".strip()
        return _Field(notes | {"type": "string", "description": hint}, _json)


def asks_for_a_secret(schema: Any) -> bool:
    """MCP forbids that in a form, whose content its client may keep or show to a model."""
    return b'"writeOnly":true' in msgspec.json.encode(schema)


def _choices(schema: Schema) -> dict[str, Any]:
    """Each by its label. There are none if two would look alike."""
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    values = values or [one["const"] for one in _titled(schema)]
    labels = [one if isinstance(one, str) else msgspec.json.encode(one).decode() for one in values]
    return dict(zip(labels, values, strict=True)) if len(set(labels)) == len(values) else {}


def _titled(schema: Schema) -> list[Schema]:
    """Its options, if each is one text with a title."""
    options = schema.get("oneOf") or schema.get("anyOf") or ()
    found = [
        {"const": one["const"], "title": one["title"]}
        for one in options
        if isinstance(one, dict) and isinstance(one.get("const"), str) and "title" in one
    ]
    return found if len(found) == len(options) else []


def _chosen_from(choices: dict[str, Any]) -> Callable[[Any], Any]:
    return lambda given: choices.get(given, given) if isinstance(given, str) else given


def _as_given(given: Any) -> Any:
    return given


def _json(given: Any) -> Any:
    try:
        return msgspec.json.decode(given, type=Raw) if isinstance(given, str) else given
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"it must be JSON: {error}") from None


def _json_or_text(given: Any) -> Any:
    try:
        return _json(given)
    except InvalidRequest:
        return given
