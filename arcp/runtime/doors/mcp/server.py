"""The MCP server, on any transport: each agent is a tool, and each call is a job."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.shared import inbound
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from arcp import traces
from arcp.errors import AgentNotAvailable, ARCPError, ArtifactNotFound, InvalidRequest, JobNotFound
from arcp.piecewise import decoding
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.doors.mcp import parts, resources, results, schemas
from arcp.runtime.doors.mcp.asking import Unanswered
from arcp.runtime.doors.mcp.calls import Call
from arcp.runtime.doors.mcp.following import Following
from arcp.runtime.doors.mcp.jobs import Agent, Jobs, Schema
from arcp.runtime.doors.mcp.story import Story
from arcp.version import __version__
from arcp.wire.messages import ABSENT

Context = ServerRequestContext[Any]
Outcome = types.CallToolResult | types.InputRequiredResult

KEY = "arcp/idempotency_key"

_STATE = re.compile(r"(?P<job>[^:]{9,256}):(?P<position>[0-9]{1,18})")
_NO_SUCH_RESOURCE = -32002  # At 2026-07-28 this became INVALID_PARAMS.
_UNKNOWN_FATE = "; the job may go on or may have failed, so read its resource before you call again"
_INSTRUCTIONS = (
    "Each tool runs an agent as a job, which can outlast the call. If a call is cut off or says "
    "that its job keeps waiting, read the resource arcp://jobs/ID before you call again."
)


def new_server(jobs_of: Callable[[Context], Jobs], call_of: Callable[[Context], Call]) -> Server:
    """The SDK's default for each reply is what callers need: private, and never cached."""

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        try:
            agents = await jobs_of(context).agents()
        except ARCPError as error:
            raise results.protocol_error(error) from None
        return types.ListToolsResult(tools=[schemas.tool_of(agent) for agent in agents])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Outcome:
        call = call_of(context)
        try:
            return await call.run(_call(context, params, jobs_of(context), call))
        except ARCPError as error:
            if call.job_id is not None and error.retryable:
                error.message += _UNKNOWN_FATE
            return results.of_error(error, call.job_id)

    async def list_resources(
        context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        try:
            return await resources.listed(jobs_of(context), params.cursor if params else None)
        except ARCPError as error:
            raise results.protocol_error(error) from None

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=resources.TEMPLATES)

    async def read_resource(
        context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            contents = await resources.read(
                jobs_of(context), params.uri, as_an_event=_is_an_event(context)
            )
        except ARCPError as error:
            is_old = context.protocol_version not in MODERN_PROTOCOL_VERSIONS
            is_missing = isinstance(error, JobNotFound | ArtifactNotFound)
            code = _NO_SUCH_RESOURCE if is_old and is_missing else types.INVALID_PARAMS
            raise results.protocol_error(error, code, uri=params.uri) from None
        return types.ReadResourceResult(contents=contents)

    return Server(
        "arcp",
        version=__version__,
        instructions=_INSTRUCTIONS,
        get_tool_input_schema=lambda _: None,  # The SDK sees no arguments; see `_check_headers`.
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )


async def _call(
    context: Context, params: types.CallToolRequestParams, jobs: Jobs, call: Call
) -> Outcome:
    agents = await jobs.agents()
    agent = next((one for one in agents if schemas.name_of(one.target) == params.name), None)
    meta, told, replies = context.meta or {}, None, _replies(call)
    if (key := meta.get(KEY, call.key)) is not None and not isinstance(key, str):
        raise InvalidRequest(f"{KEY} must be text")
    call.key = key
    if params.request_state is not None:
        call.arguments = ABSENT
        call.job_id, told = await _resumed(jobs, params.name, params.request_state)
    elif agent is None:
        unknown = AgentNotAvailable(f"there is no tool {params.name!r:.200} for this caller")
        raise results.protocol_error(unknown)
    else:
        await _check_headers(context, agent, call)
        await _submit(jobs, agent, call, meta.get("traceparent", call.trace))
        replies = {}  # They were not given for this job's questions.
    assert call.job_id is not None
    following = Following(context, jobs, call.job_id, told, replies)
    try:
        if (needed := await following.run()) is not None:
            return needed
    except Unanswered as error:
        if jobs.is_alone:
            with suppress(InvalidRequest):  # It may have ended meanwhile.
                await jobs.cancel(call.job_id, "nobody can answer it")
        told_of = error.once_cancelled() if jobs.is_alone else error
        return results.of_no_result(told_of, following.story, context.protocol_version)
    except Exception as error:
        raise as_refusal(error) from None
    return await _result(context, jobs, following.story, agent.output_schema if agent else None)


async def _result(
    context: Context, jobs: Jobs, story: Story, schema: Schema | None
) -> types.CallToolResult:
    result = results.of_job(await story.in_full(jobs), schema, context.protocol_version)
    if not _is_an_event(context) or parts.fit_an_event(result):
        return result
    too_large = parts.needed_for(results.JOB_SCHEME + story.job_id, "its result")
    too_large.message = f"the job has succeeded, but {too_large.message}"
    if result.structured_content is not None:
        result.content[0] = types.TextContent(text="The result is the structured content.")
        if parts.fit_an_event(result):
            return result
    return results.of_no_result(too_large, story, context.protocol_version)


def _is_an_event(context: Context) -> bool:
    """In a session over HTTP, each reply is a server-sent event."""
    return context.request is not None and context.protocol_version not in MODERN_PROTOCOL_VERSIONS


async def _check_headers(context: Context, agent: Agent, call: Call) -> None:
    """A schema may have arguments repeated in headers, which a proxy then takes for true."""
    if context.request is None or context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        return
    if inbound.x_mcp_header_map(schema := schemas.tool_of(agent).input_schema):
        arguments = await decoding.decode(bytes(call.arguments) or b"{}", Any, "the arguments")
        if wrong := inbound.validate_mcp_param_headers(schema, arguments, context.request.headers):
            raise MCPError(wrong.code, wrong.message)


async def _submit(jobs: Jobs, agent: Agent, call: Call, trace: object) -> None:
    input, call.arguments = schemas.input_of(agent, call.arguments), ABSENT
    parent = trace if isinstance(trace, str) and traces.parse(trace) else None
    await call.submit(lambda: jobs.submit(agent.target, input, call.key, parent))


async def _resumed(jobs: Jobs, tool: str, state: str) -> tuple[str, int]:
    """The state needs no seal: it gives its holder only what the service lets that caller do."""
    try:
        if found := _STATE.fullmatch(state):
            job, position = await jobs.describe(found["job"]), int(found["position"])
            if schemas.name_of(job.agent) == tool and position <= (job.log_length or 0):
                return job.job_id, position
        raise InvalidRequest("the requestState is not one that this tool has given")
    except ARCPError as error:
        raise results.protocol_error(error) from None


def _replies(call: Call) -> dict[str, types.ElicitResult]:
    raw, call.replies = call.replies, ABSENT
    try:
        given = msgspec.json.decode(raw or b"{}")
        return {key: types.ElicitResult.model_validate(reply) for key, reply in given.items()}
    except (ValueError, msgspec.DecodeError, RecursionError):
        problem = InvalidRequest("each of inputResponses must be the result of an elicitation")
        raise results.protocol_error(problem) from None
