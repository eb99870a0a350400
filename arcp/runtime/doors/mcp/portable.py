"""Schemas that clients' validators read as we mean them.

The TypeScript clients compile each with Ajv, one of them as draft 7. They enforce `format`, read a
pattern as JavaScript's, and hold each number as a float. A result that fails is thrown away.
"""

import re
from collections.abc import Callable
from typing import Any

from arcp.runtime.doors.mcp.jobs import Schema

_OF_ONE = ("items", "additionalProperties", "propertyNames")
_OF_SEVERAL = ("prefixItems", "anyOf", "oneOf", "allOf")
_BY_NAME = ("properties", "patternProperties", "$defs")
_SAFE_IN_A_RESULT = {
    *("type", "enum", "const", "required", "$ref", "$defs", "properties", "additionalProperties"),
    *("items", "prefixItems", "anyOf", "allOf", "minItems", "maxItems", "minLength", "maxLength"),
    *("minimum", "maximum", "title", "description", "default", "examples", "contentEncoding"),
}
# JavaScript refuses Python's groups and flags, its possessive repeats, and needless escapes.
_NOT_JAVASCRIPT = re.compile(r"\(\?[^:=!<]|[*+?}]\+|\{,|\\[^dDwWsSbBnrtux1-9^$\\.*+?()[\]{}|/]")


def for_arguments(schema: Schema) -> Schema:
    """The job checks its input in full, so a pattern that some client cannot read may be words."""

    def change(part: Schema) -> Schema:
        if _NOT_JAVASCRIPT.search(pattern := str(part.get("pattern", ""))):
            del part["pattern"]
            part["description"] = f"{part.get('description', '')} It matches {pattern}".strip()
        return part

    return _changed(schema, change)


def for_a_result(schema: Schema) -> Schema:
    """It takes all that `schema` takes."""

    def change(part: Schema) -> Schema:
        if "oneOf" in part:  # With fewer rules, a value may fit several.
            part.setdefault("anyOf", part["oneOf"])
        if "patternProperties" in part:
            part.pop("additionalProperties", None)
        return {key: value for key, value in part.items() if key in _SAFE_IN_A_RESULT}

    return _changed(schema, change)


def _changed(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def inner(part: Any) -> Any:
        return _changed(part, change) if isinstance(part, dict) else part

    copy = dict(schema)
    for key, value in schema.items():
        if key in _OF_ONE:
            copy[key] = inner(value)
        elif key in _OF_SEVERAL and isinstance(value, list):
            copy[key] = [inner(one) for one in value]
        elif key in _BY_NAME and isinstance(value, dict):  # MCP wants an object for each property.
            copy[key] = {name: {} if one is True else inner(one) for name, one in value.items()}
    if "prefixItems" in copy:  # Draft 7 would hold the first items to `items` too.
        copy["items"] = {}
    return change(copy)
