"""An agent as a tool, whose arguments and structured result must be objects."""

from typing import Any

import msgspec
from mcp import types
from msgspec import Raw, Struct

from arcp.errors import InvalidRequest
from arcp.runtime.doors.mcp.jobs import Agent, Schema
from arcp.wire.messages import ABSENT, NULL

_ANYTHING = {"description": "The agent's input, if it takes one: any JSON value."}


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
        input_schema=_arguments_schema(agent),
        output_schema=result_schema(agent.output_schema),
    )


def _arguments_schema(agent: Agent) -> Schema:
    if not (schema := agent.input_schema):
        return {"type": "object", "properties": {"input": _ANYTHING}}
    if schema.get("type") == "null":
        return {"type": "object", "properties": {}, "additionalProperties": False}
    if is_object(schema):
        return resolved(schema, schema)
    return _wrapping("input", schema, required=not agent.input_optional)


def result_schema(schema: Schema | None) -> Schema | None:
    if not schema:
        return None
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
    schema = agent.input_schema
    try:
        if not arguments:
            return NULL
        if schema and is_object(schema):
            msgspec.json.decode(arguments, type=_Empty)
            return NULL
        return msgspec.json.decode(arguments, type=_Wrapped).input or NULL
    except msgspec.ValidationError as error:
        if not schema or is_object(schema):
            return arguments
        name = name_of(agent.target)
        raise InvalidRequest(f"{name} takes only the argument `input`: {error!s:.200}") from None
