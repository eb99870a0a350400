"""The official MCP client, in each era and on each transport."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from tests.support.serving import ROOT
from tests.support.waiting import TIMEOUT, until

STATELESS, HANDSHAKE = "2026-07-28", "legacy"
in_each_era = pytest.mark.parametrize("era", [STATELESS, HANDSHAKE])
ACCEPT = {"Accept": "application/json, text/event-stream"}


@asynccontextmanager
async def over_http(root, era=STATELESS, token="alice", *, forms=None, headers=None, path="mcp"):
    given = {"Authorization": f"Bearer {token}", **(headers or {})}
    async with (
        httpx2.AsyncClient(headers=given, timeout=TIMEOUT, trust_env=False, verify=False) as http,
        _client(streamable_http_client(root + path, http_client=http), era, forms) as client,
    ):
        yield client


def over_stdio(*arguments, era=HANDSHAKE, forms=None, cwd=ROOT, **variables):
    command = ["-m", "arcp", "mcp", *arguments]
    env = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    parameters = StdioServerParameters(command=sys.executable, args=command, env=env, cwd=cwd)
    return _client(parameters, era, forms)


def _client(server, era, forms):
    mode = "auto" if era == STATELESS else era
    return Client(server, mode=mode, elicitation_callback=forms, read_timeout_seconds=TIMEOUT)


class Forms:
    """A user, who gives these replies in turn. A dict fills the form, and a text is an action."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.shown = []
        self.closed = 0

    async def __call__(self, context, form):
        self.shown.append(form)
        try:
            reply = self.replies.pop(0)
            reply = await reply(form) if callable(reply) else reply
        except asyncio.CancelledError:
            self.closed += 1
            raise
        if isinstance(reply, str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)


class Progress(list):
    async def __call__(self, progress, total, message):
        self.append((progress, total, message))

    @property
    def messages(self):
        return [message for _, _, message in self]

    async def job_id(self):
        await until(lambda: self)
        return self.messages[0].rpartition("/")[2]


def texts(result):
    return [block.text for block in result.content if block.type == "text"]


def job_id(result):
    return result.meta["arcp/job_id"]


def error_of(result):
    assert result.is_error, result
    error = result.meta["arcp/error"]
    assert texts(result)[0].startswith(f"{error['code']}: {error['message']}")
    return error


async def job_resource(client, id):
    return json.loads((await client.read_resource(f"arcp://jobs/{id}")).contents[0].text)


async def one_round(client, tool, arguments=None, state=None, replies=None, **options):
    """One request of a round trip."""
    responses = {
        key: types.ElicitResult(action="accept", content={"value": value})
        for key, value in (replies or {}).items()
    }
    return await client.session.call_tool(
        tool,
        arguments,
        request_state=state,
        input_responses=responses or None,
        allow_input_required=True,
        **options,
    )


async def has_status(job, status):
    async def has():
        return (await job.info()).status == status

    await until(has)


class Wire:
    """A client that writes its own JSON, for what the official one would not send."""

    def __init__(self, http, url):
        self.http, self.url = http, url

    async def post(self, message, **headers):
        body = message if isinstance(message, bytes) else json.dumps({"jsonrpc": "2.0"} | message)
        return await self.http.post(self.url, content=body, headers=_named(headers))

    def stream(self, message, **headers):
        body = {"jsonrpc": "2.0"} | message
        return self.http.stream("POST", self.url, json=body, headers=_named(headers))

    def stateless_call(self, tool, arguments=None, meta=None, **headers):
        envelope = {
            types.PROTOCOL_VERSION_META_KEY: STATELESS,
            types.CLIENT_CAPABILITIES_META_KEY: {},
        }
        params = {"name": tool, "arguments": arguments, "_meta": envelope | (meta or {})}
        headers |= {"mcp_protocol_version": STATELESS, "mcp_method": "tools/call", "mcp_name": tool}
        return self.stream({"id": 1, "method": "tools/call", "params": params}, **headers)

    async def initialize(self, version="2025-11-25"):
        client = {"name": "wire", "version": "1"}
        params = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
        return await self.post({"id": 0, "method": "initialize", "params": params})

    async def session(self, version="2025-11-25"):
        id = (await self.initialize(version)).headers["mcp-session-id"]
        await self.post({"method": "notifications/initialized"}, mcp_session_id=id)
        return id


def _named(headers):
    return {name.replace("_", "-"): value for name, value in headers.items()}


@asynccontextmanager
async def wire(root, token="alice"):
    headers = {**ACCEPT, "Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with httpx2.AsyncClient(
        headers=headers, timeout=TIMEOUT, trust_env=False, verify=False
    ) as http:
        yield Wire(http, root + "mcp")


def reply_in(response):
    """The last message of a response, which may be a stream."""
    lines = [line for line in response.text.splitlines() if line.startswith("data:")]
    return json.loads(lines[-1].removeprefix("data:") if lines else response.text)


async def drives_report(client, progress, topic="owls"):
    """The client's user must title it Night."""
    result = await client.call_tool("report", {"input": topic}, progress_callback=progress)
    assert not result.is_error, result
    (link,) = [block for block in result.content if block.type == "resource_link"]
    assert (link.name, link.mime_type) == ("report.md", "text/markdown")
    assert result.structured_content["uri"] == link.uri
    assert texts(result)[-1] == f"Drafting {topic}. Calling it Night."
    (file,) = (await client.read_resource(link.uri)).contents
    assert file.text == f"# Night\n\nAll about {topic}.\n"
    await until(lambda: progress.messages[-1] == texts(result)[-1])
    assert {"drafting", f"Drafting {topic}. ", "writing"} <= set(progress.messages)
    assert progress.messages.count("drafting") == 1
    numbers = [number for number, _, _ in progress]
    assert numbers == sorted(set(numbers))
    assert (1, 2, "drafting") in progress and (2, 2, "writing") in progress
    return result
