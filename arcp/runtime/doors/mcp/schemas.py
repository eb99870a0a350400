"""An agent as a tool, whose arguments and structured result must be objects."""

from functools import lru_cache
from typing import Any

import msgspec
from mcp import types
from msgspec import Raw, Struct

from arcp.errors import InvalidRequest
from arcp.runtime.doors.mcp import portable
from arcp.runtime.doors.mcp.jobs import Agent, Schema
from arcp.wire.messages import ABSENT, NULL

_ANYTHING = {"description": "The agent's input, if it takes one: any JSON value."}
_ALLOW_MORE = ("patternProperties", "unevaluatedProperties", "allOf", "anyOf", "oneOf", "if")


class _Wrapped(Struct, forbid_unknown_fields=True):
    input: Raw = ABSENT


class _Empty(Struct, forbid_unknown_fields=True):
    pass


def name_of(target: str) -> str:
    return target.partition("@")[0]


def tool_of(agent: Agent) -> types.Tool:
    return types.Tool(
        name=name_of(agent.target),
        description=agent.description,
        input_schema=portable.for_arguments(_arguments_schema(agent)),
        output_schema=result_schema(agent.output_schema),
    )


def _arguments_schema(agent: Agent) -> Schema:
    if not (schema := agent.input_schema):
        return {"type": "object", "properties": {"input": _ANYTHING}}
    if schema.get("type") == "null":
        return {"type": "object", "properties": {}, "additionalProperties": False}
    if is_object(schema):
        closed = {} if _names_in(schema) is None else {"additionalProperties": False}
        return resolved(schema, schema) | closed
    return _wrapping("input", schema, required=not agent.input_optional)


def result_schema(schema: Schema | None) -> Schema | None:
    if not schema:
        return None
    schema = portable.for_a_result(schema)
    return resolved(schema, schema) if is_object(schema) else _wrapping("result", schema)


def _wrapping(name: str, schema: Schema, *, required: bool = True) -> Schema:
    """References begin at the root, so the definitions move there."""
    inner = dict(schema)
    outer: Schema = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    outer |= {"type": "object", "properties": {name: inner}, "additionalProperties": False}
    return outer | {"required": [name]} if required else outer


def is_object(schema: Schema) -> bool:
    return resolved(schema, schema).get("type") == "object"


def resolved(schema: Any, root: Schema) -> Schema:
    """With the definition that it refers to in the place of the reference."""
    if not isinstance(schema, dict):
        return {}
    target = root.get("$defs", {}).get(str(schema.get("$ref")).removeprefix("#/$defs/"))
    if not isinstance(target, dict):
        return schema
    return target | {key: value for key, value in schema.items() if key != "$ref"}


def input_of(agent: Agent, arguments: Raw) -> Raw:
    """The job's input, as the caller wrote it. With no arguments, the agent's default applies."""
    schema, name = agent.input_schema, name_of(agent.target)
    if schema and is_object(schema):
        if not arguments or _misfit(arguments, _Empty) is None:
            return NULL
        names = _names_in(schema)
        if names is not None and (error := _misfit(arguments, _taking(names))):
            raise _unknown(name, names, error)
        return arguments
    takes_none = schema is not None and schema.get("type") == "null"
    try:
        input = msgspec.json.decode(arguments or b"{}", type=_Wrapped).input
    except msgspec.ValidationError as error:
        if not schema:
            return arguments
        raise _unknown(name, () if takes_none else ("input",), str(error)) from None
    if schema and not (input or takes_none or agent.input_optional):
        raise InvalidRequest(f"{name} needs the argument `input`")
    return input or NULL


def _names_in(schema: Schema) -> tuple[str, ...] | None:
    """Of an object that allows no others in so many words. Its type would drop them in silence."""
    whole = resolved(schema, schema)
    is_open = whole.get("additionalProperties", False) is not False or whole.keys() & _ALLOW_MORE
    return None if is_open or "properties" not in whole else tuple(whole["properties"])


@lru_cache(maxsize=1024)
def _taking(names: tuple[str, ...]) -> type:
    """Decoding this passes over the values, and stops at the first other name."""
    keys = {f"field{number}": name for number, name in enumerate(names)}
    fields = [(field, Raw, ABSENT) for field in keys]
    try:
        return msgspec.defstruct("Arguments", fields, rename=keys, forbid_unknown_fields=True)
    except ValueError:  # A struct can have no name with a quote in it.
        return Raw


def _misfit(arguments: Raw, kind: type) -> str | None:
    try:
        msgspec.json.decode(arguments, type=kind)
    except msgspec.ValidationError as error:
        return str(error)
    return None


def _unknown(tool: str, names: tuple[str, ...], error: str) -> InvalidRequest:
    known = "only " + ", ".join(f"`{name}`" for name in names) if names else "no arguments"
    return InvalidRequest(f"{tool} takes {known:.2000}: {error:.200}")
