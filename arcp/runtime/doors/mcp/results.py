"""How a call ends: a job's result as a tool's, or an error in one of MCP's two forms."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import jsonschema  # type: ignore[import-untyped]
import msgspec
from mcp import MCPError, types

from arcp import events
from arcp.errors import ARCPError, InternalError, InvalidRequest, Unavailable
from arcp.piecewise import weighing
from arcp.runtime.doors.mcp import portable, schemas
from arcp.runtime.doors.mcp.jobs import LARGEST_VALUE, Schema
from arcp.runtime.doors.mcp.story import Story
from arcp.values import ARTIFACT_SCHEME
from arcp.wire import bounds, failures

JOB_SCHEME = "arcp://jobs/"
JOB_ID = "arcp/job_id"
ERROR = "arcp/error"

_JSON = "application/json"
_MOST_ITEMS = 50_000
_DEEPEST = 100  # Clients' parsers stop at 200, with the envelope.
_MOST_CHECKED = 500  # A schema is checked in Python, at some 10 µs an item.
_FIRST_WITH_LINKS = "2025-06-18"
_NO_VALUE: Any = object()


class Value(NamedTuple):
    data: bytes
    content_type: str

    @property
    def text(self) -> str | None:
        kind = self.content_type.partition(";")[0].strip()
        try:
            is_text = kind.startswith("text/") or kind.endswith(("/json", "+json"))
            return self.data.decode() if is_text else None
        except UnicodeDecodeError:
            return None

    @property
    def in_base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def as_resource(self, uri: str) -> types.TextResourceContents | types.BlobResourceContents:
        if (text := self.text) is not None:
            return types.TextResourceContents(uri=uri, mime_type=self.content_type, text=text)
        return types.BlobResourceContents(uri=uri, mime_type=self.content_type, blob=self.in_base64)


def value_of(story: Story) -> Value:
    """Of a job that has ended. It raises the job's error."""
    end, id = story.end, story.job_id
    assert end is not None
    if end.code is not None:
        raise failures.to_error(end, id)
    if end.final_status not in ("success", None):  # Another runtime may give no code.
        raise InternalError(f"the job ended as {end.final_status}", retryable=False)
    if story.result_size > LARGEST_VALUE:
        raise InvalidRequest(
            f"the job has succeeded, but its result takes {story.result_size} bytes, and MCP "
            f"carries at most {LARGEST_VALUE}; read it with `arcp result {id} -o FILE`"
        )
    if story.stream is None or end.result_id is None:
        return Value(bytes(end.result or end.output or b"null"), _JSON)
    return Value(story.stream.getvalue(), end.content_type or "text/plain")


def of_job(story: Story, schema: Schema | None, version: str) -> types.CallToolResult:
    """`schema` is that of the agent's result, and `version` is the protocol's."""
    try:
        value = value_of(story)
    except ARCPError as error:
        return of_no_result(error, story, version)
    block, plain = _read(value, story.job_id)
    content = [] if plain is None else [block]
    content += _besides(story, plain, version)
    result = types.CallToolResult(content=content or [block], _meta={JOB_ID: story.job_id})
    if schema:
        if plain is _NO_VALUE and value.content_type != _JSON:
            plain = value.in_base64 if value.text is None else value.text
        if problem := _misfit(plain, portable.for_a_result(schema)):
            misfit = InternalError(f"the job has succeeded, but {problem}", retryable=False)
            return of_error(misfit, story.job_id, result.content)
        result.structured_content = plain if schemas.is_object(schema) else {"result": plain}
    elif isinstance(plain, dict):
        result.structured_content = plain
    return result


def _read(value: Value, job_id: str) -> tuple[types.ContentBlock, Any]:
    """Its block, and the value itself if it is JSON that the SDK can pass on quickly."""
    kind = value.content_type
    if (text := value.text) is not None:
        plain = _plain(value.data) if kind == _JSON else _NO_VALUE
        return types.TextContent(text=plain if isinstance(plain, str) else text), plain
    if kind.startswith(("image/", "audio/")):
        media = types.ImageContent if kind.startswith("image/") else types.AudioContent
        return media(data=value.in_base64, mime_type=kind), _NO_VALUE
    return types.EmbeddedResource(resource=value.as_resource(JOB_SCHEME + job_id)), _NO_VALUE


def _plain(json: bytes) -> Any:
    pieces = bounds.pieces_of(json, most=4 * _MOST_ITEMS)  # An item is at most a key and a text.
    structure = b"".join(pieces[::2])
    items = structure.count(b",") + structure.count(b"[") + structure.count(b"{")
    if (
        len(pieces) > 4 * _MOST_ITEMS
        or items > _MOST_ITEMS
        or bounds.depth_of(structure) > _DEEPEST
    ):
        return _NO_VALUE
    try:
        return msgspec.json.decode(json)
    except (ValueError, msgspec.DecodeError):
        return _NO_VALUE


def _misfit(plain: Any, schema: Schema) -> str | None:
    """A client would raise at such a result, and drop it with the job's id."""
    if plain is _NO_VALUE:
        return (
            f"its result follows only as text: structured content is JSON of at most {_MOST_ITEMS} "
            f"items and {_DEEPEST} levels"
        )
    if weighing.weigh([plain], _MOST_CHECKED) > _MOST_CHECKED:
        kind = schemas.resolved(schema, schema).get("type")
        schema = {"type": kind} if kind else {}
    error = next(jsonschema.Draft202012Validator(schema).iter_errors(plain), None)
    if error is None:
        return None
    return f"its result does not fit `{error.validator}` of its schema at {error.json_path:.200}"


def _besides(story: Story, plain: Any, version: str) -> list[types.ContentBlock]:
    """The job's artifacts, and then what its agent said."""
    artifacts = dict(story.artifacts)
    uri = plain.get("uri") if isinstance(plain, dict) else None
    if isinstance(uri, str) and uri.startswith(ARTIFACT_SCHEME):  # A child may have made it.
        artifacts.setdefault(uri, events.ArtifactRef(uri, str(plain.get("content_type") or "")))
    blocks = [_link(one, version) for one in artifacts.values()]
    if (said := story.said.last(story.said.length)) and said != plain:
        blocks.append(types.TextContent(text=said, _meta={"arcp/kind": "said"}))
    return blocks


def _link(artifact: events.ArtifactRef, version: str) -> types.ContentBlock:
    name = artifact.name or artifact.uri.removeprefix(ARTIFACT_SCHEME)
    if version < _FIRST_WITH_LINKS:
        return types.TextContent(text=f"{name} is the resource {artifact.uri}")
    return types.ResourceLink(
        uri=artifact.uri,
        name=name,
        mime_type=artifact.content_type or None,
        size=artifact.byte_size,
    )


def of_no_result(error: ARCPError, story: Story, version: str) -> types.CallToolResult:
    """The error, with what the job has made and said."""
    return of_error(error, story.job_id, _besides(story, None, version))


def of_error(
    error: ARCPError, job_id: str | None, besides: Sequence[types.ContentBlock] = ()
) -> types.CallToolResult:
    """A model sees only the text, so that names the job too."""
    text = f"{error.code}: {error.message}" + (f" ({JOB_SCHEME}{job_id})" if job_id else "")
    meta = {ERROR: fields_of(error)} | ({JOB_ID: job_id} if job_id else {})
    content = [types.TextContent(text=text), *besides]
    return types.CallToolResult(content=content, is_error=True, _meta=meta)


def fields_of(error: ARCPError) -> dict[str, Any]:
    return {name: getattr(error, name) for name in ("code", "message", "retryable", "details")}


def protocol_error(error: ARCPError, code: int = types.INVALID_PARAMS, **data: Any) -> MCPError:
    code = types.INTERNAL_ERROR if isinstance(error, InternalError | Unavailable) else code
    return MCPError(code, f"{error.code}: {error.message}", fields_of(error) | data)
