"""The OpenAPI document, with the agents that its reader may run."""

import re
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec import structs
from starlette.responses import Response

from arcp import events
from arcp.errors import ARCPError
from arcp.runtime.doors.http import operations, replies, shapes, streams
from arcp.runtime.doors.http.call import Call
from arcp.runtime.doors.http.operations import Media, Operation
from arcp.runtime.rules.offers import Offer
from arcp.typed.schemas import Schema
from arcp.version import __version__

_SCHEMAS = "#/components/schemas/"
_BINARY = {"type": "string", "format": "binary"}
_SCHEMA_OF_MEDIA: dict[str, Schema] = {replies.JSON: {}, streams.CONTENT_TYPE: {}, "*/*": {}}
_HEADERS = {
    operations.KEY: "With the same key, a repeat of the request does nothing more.",
    operations.LAST_EVENT_ID: "The id of the last event that you have had.",
    operations.RANGE: "One range with a start, as `bytes=1000-`.",
}
_REFUSALS = {
    400: "The request is malformed, or the value does not fit.",
    401: "The token is missing, wrong or expired.",
    402: "A quota is spent.",
    403: "The policy or the origin does not allow this.",
    404: "No such agent, job or artifact is visible to you.",
    409: "The job's status does not allow this.",
    410: "The job has expired, or the store has lost those events.",
    413: "The body is over its limit.",
    415: "The body is a form, or is encoded.",
    422: "The key was used for a different request.",
    429: "You are at one of your limits. Try again later.",
    503: "The node is stopping, or cannot reach its store. Try again.",
}
_DESCRIPTION = """\
The `data` of each server-sent event is an `Event`, or else an `Event.Vendor`. An agent's \
result has the schema `agent.NAME.output`, unless the agent streams it.\
"""


async def serve(call: Call) -> Response:
    desk = call.desk
    paths, schemas = _fixed_part()
    schemas, submits = dict(schemas), []
    for info in desk.service.descriptions.listed(desk.caller):
        for version in info.versions:
            offer = desk.service.descriptions.offer(desk.caller, f"{info.name}@{version}")
            names = [offer.name, offer.id] if version == info.default else [offer.id]
            submits.append(_describe(offer, names, schemas))
    if submits:
        schemas["Submit"] = {"oneOf": submits}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "arcp", "version": __version__, "description": _DESCRIPTION},
        "servers": [{"url": call.visit.root_url.rstrip("/")}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "responses": {
                f"Refused{status}": _response(meaning, shapes.Problem)
                for status, meaning in _REFUSALS.items()
            },
            "schemas": schemas,
        },
    }
    return replies.json(document)


DOCUMENT = Operation(
    "getDocument", "GET", "/api/openapi.json", serve, "Read this document", {200: ("It.", Any)}
)


def _describe(offer: Offer, names: list[str], schemas: dict[str, Schema]) -> Schema:
    """Add an agent's schemas, and return a reference to that of its submit."""
    prefix = "agent." + _as_key(names[0].replace("@", "_v"))
    for part, schema in (("input", offer.input_schema), ("output", offer.output_schema)):
        name = f"{prefix}.{part}"
        top = _moved(schema or {}, name)
        for inner, definition in top.pop("$defs", {}).items():
            schemas[_component(name, inner)] = _untitled(definition)
        schemas[name] = _untitled(top)
    general = _untitled(schemas["Submit"])
    own = {"agent": {"enum": names, "type": "string"}, "input": _ref(f"{prefix}.input")}
    may_omit = offer.input_optional or not (offer.input_schema or {}).get("type")
    schemas[f"{prefix}.submit"] = general | {
        "description": offer.description or "",
        "properties": general["properties"] | own,
        "required": ["agent"] if may_omit else ["agent", "input"],
    }
    return _ref(f"{prefix}.submit")


def _untitled(schema: Schema) -> Schema:
    """Generators name a class by its title, and two agents may have the same one."""
    return {key: value for key, value in schema.items() if key != "title"}


def _moved(schema: Any, owner: str) -> Any:
    """A copy whose references lead to the document's components."""
    if isinstance(schema, dict):
        return {key: _moved(inner, owner) for key, inner in schema.items()}
    if isinstance(schema, list):
        return [_moved(inner, owner) for inner in schema]
    if isinstance(schema, str) and schema.startswith("#/$defs/"):
        return _SCHEMAS + _component(owner, schema.removeprefix("#/$defs/"))
    return schema


def _component(owner: str, name: str) -> str:
    return f"{owner}.{_as_key(name)}"


def _as_key(name: str) -> str:
    """OpenAPI allows few characters there."""
    return re.sub(r"[^a-zA-Z0-9._-]", lambda found: f"-{ord(found[0]):x}-", name)


def _ref(name: str) -> Schema:
    return {"$ref": _SCHEMAS + name}


@cache
def _fixed_part() -> tuple[dict[str, Any], dict[str, Schema]]:
    every = (*operations.ALL, DOCUMENT)
    bodies = [kind for one in every for kind in (one.body, *(it for _, it in one.answers.values()))]
    kinds = [kind for kind in bodies if isinstance(kind, type)]
    _, schemas = _schemas_of([*kinds, shapes.Error, shapes.End])
    for kind in kinds:
        if issubclass(kind, shapes.Given):  # Some generators make a field with a default required.
            for field in schemas[kind.__name__]["properties"].values():
                field.pop("default", None)
    paths: dict[str, Any] = {}
    for one in every:
        paths.setdefault(one.path, {})[one.method.lower()] = _operation(one)
    return paths, schemas | _event_schemas()


def _schemas_of(kinds: list[Any]) -> tuple[tuple[Schema, ...], dict[str, Schema]]:
    def custom(kind: type) -> Schema:
        if kind is ARCPError:
            return _ref("Error")
        raise NotImplementedError

    found, named = msgspec.json.schema_components(
        kinds, schema_hook=custom, ref_template=_SCHEMAS + "{name}"
    )
    return found, named


def _event_schemas() -> dict[str, Schema]:
    found: dict[str, Schema] = {}
    for kind in get_args(events.Event):
        (schema,) = _schemas_of([kind])[1].values()
        if kind is events.Unknown:
            name, told = "Vendor", {"type": "string", "pattern": r"^x-vendor\."}
        else:
            name, told = kind.__name__, {"const": kind.kind}
        if kind is events.ResultChunk:
            schema["description"] = "A piece of a streamed result, as `utf8` or `base64`."
            schema["properties"]["data"] = {"type": "string"}
        schema["properties"]["kind"] = told
        del schema["title"]
        schema["required"] = sorted({"kind", *schema["required"]})
        found[f"Event.{name}"] = schema
    found["Event.Interrupted"] = {
        "description": "The stream ends, and not the job. If it is retryable, ask again.",
        "type": "object",
        "properties": {"kind": {"const": "interrupted"}, "error": _ref("Error")},
        "required": ["kind", "error"],
    }
    # A kind that may be any text would keep TypeScript from telling the others apart.
    known = [name for name in (*found, "End") if name != "Event.Vendor"]
    return found | {"Event": {"oneOf": [*map(_ref, known)]}}


def _operation(one: Operation) -> dict[str, Any]:
    text = {"type": "string"}
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "header", "description": _HEADERS[name], "schema": text}
        for name in one.headers
    ]
    if "{id}" in one.path:
        parameters.insert(0, {"name": "id", "in": "path", "required": True, "schema": text})
    for field in structs.fields(one.query):
        schema = msgspec.json.schema(field.type)
        given = schema["anyOf"][0] if "anyOf" in schema else schema  # A query has no null.
        parameters.append({"name": field.name, "in": "query", "schema": given})
    responses = {str(code): {"$ref": f"#/components/responses/Refused{code}"} for code in _REFUSALS}
    responses |= {str(code): _response(*answer) for code, answer in one.answers.items()}
    described = {
        "operationId": one.name,
        "summary": one.summary,
        "parameters": parameters,
        "responses": dict(sorted(responses.items())),
    }
    if one.body is not None:
        needed = isinstance(one.body, Media) or any(it.required for it in structs.fields(one.body))
        described["requestBody"] = {"required": needed, "content": _content(one.body)}
    return described


def _response(meaning: str, kind: Any) -> dict[str, Any]:
    return {"description": meaning} | ({} if kind is None else {"content": _content(kind)})


def _content(kind: Any) -> dict[str, Any]:
    if isinstance(kind, Media):
        return {one: {"schema": _SCHEMA_OF_MEDIA.get(one, _BINARY)} for one in kind.content_types}
    schema = {} if kind is Any else _ref(kind.__name__)
    return {replies.PROBLEM if kind is shapes.Problem else replies.JSON: {"schema": schema}}
