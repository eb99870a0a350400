"""Lists of tools and refusals. The stand-in's texts are those of the official SDKs and FastMCP."""

import asyncio
import threading
import traceback

import pytest

import arcp
from tests.support.waiting import soon

KEY = "hunter2-key"
LISTING = "arcp.runtime.agents.mcp.listing"


class Tools:
    """A server of 2025. `instead` maps a method to the HTTP reply or the result that it gets."""

    def __init__(self, label, *names):
        self.label, self.names = label, list(names)
        self.instead, self.asked = {}, []
        self.version, self.session, self.schema = "2025-06-18", "first", None
        self.awake = threading.Event()
        self.awake.set()

    def __call__(self, request):
        if "id" not in (body := request.body or {}):
            return (202 if body else 405), None
        self.asked.append(method := body["method"])
        self.awake.wait(20)
        result = self.instead.get(method) or self.instead.get("*") or self._result(request, method)
        if isinstance(result, tuple):
            return result
        headers = {"content-type": "application/json", "mcp-session-id": self.session}
        return 200, {"jsonrpc": "2.0", "id": body["id"], "result": result}, headers

    def _result(self, request, method):
        if method == "initialize":
            about = {"name": self.label, "version": "1"}
            return {"protocolVersion": self.version, "capabilities": {}, "serverInfo": about}
        if request.headers["mcp-session-id"] != self.session:
            return 400, "Bad Request: No valid session ID provided"
        if method == "tools/call":
            return {"content": [{"type": "text", "text": self.label}]}
        schemas = {"inputSchema": {"type": "object"}}
        schemas |= {"outputSchema": self.schema} if self.schema else {}
        return {"tools": [{"name": name, **schemas} for name in self.names]}


def rpc_error(status, code, message):
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return status, error, {"content-type": "application/json"}


@pytest.fixture
def using(stage, http_server):
    async def start(*servers):
        staged = await stage()
        for server in servers:
            url = f"{http_server(server).url}/{KEY}-path/mcp?token={KEY}-query"
            staged.runtime.mcp(url, headers={"Authorization": f"Bearer {KEY}"})
        ctx = (await staged.start(lease={"tool.call": "*"})).ctx
        return lambda name: soon(ctx.call_tool(name))

    return start


async def failure(call, kind=arcp.InternalError):
    with pytest.raises(kind) as caught:
        await call
    assert KEY not in "".join(traceback.format_exception(caught.value))
    return caught.value


async def test_tools_are_listed_once_and_again_for_an_unknown_name_or_with_age(using, monkeypatch):
    early, late = Tools("early", "a"), Tools("late", "b")
    call = await using(early, late)
    assert await asyncio.gather(call("b"), call("b")) == [await call("b")] * 2 == ["late"] * 2
    assert [server.asked.count("tools/list") for server in (early, late)] == [1, 1]
    late.names.append("c")
    monkeypatch.setattr(f"{LISTING}._LIFETIME", 0)
    monkeypatch.setattr(f"{LISTING}._BRIEF_WAIT", 20)
    assert await call("c") == "late"
    early.names.append("b")
    assert await call("b") == "early"


async def test_a_server_that_is_down_keeps_its_names_and_holds_up_no_other(using, monkeypatch):
    for name in ("_LIFETIME", "_PAUSE_AFTER_FAILURE"):
        monkeypatch.setattr(f"{LISTING}.{name}", 0)
    early = Tools("early", "both")
    call = await using(early, Tools("late", "both", "b"))
    assert await call("both") == "early"
    early.instead["*"] = 503, None
    assert await call("b") == "late"
    error = await failure(call("both"))
    assert error.retryable and error.details == {"http_status": 503}
    monkeypatch.setattr(f"{LISTING}._BRIEF_WAIT", 0.01)
    early.awake.clear()
    assert await soon(call("b"), 5) == "late"
    early.awake.set()


async def test_a_server_that_never_answered_is_not_asked_at_each_call(using, monkeypatch, caplog):
    monkeypatch.setattr(f"{LISTING}._PAUSE_AFTER_FAILURE", 600)
    early = Tools("early", "a")
    early.instead["*"] = 503, None
    call = await using(early, Tools("late", "b"))
    assert [await call("b"), await call("b")] == ["late"] * 2
    assert early.asked.count("initialize") == 1 and "later servers get its calls" in caplog.text
    early.instead.clear()
    assert await call("a") == "early"


async def test_a_server_with_no_tools_or_an_endless_cursor_is_no_outage(using):
    bare, endless = Tools("bare"), Tools("endless")
    bare.instead["tools/list"] = rpc_error(200, -32601, "Method not found")
    tool = {"name": "a", "inputSchema": {"type": "object"}}
    endless.instead["tools/list"] = {"tools": [tool], "nextCursor": "again"}
    call = await using(bare, endless)
    assert await call("a") == "endless"
    assert "no tool named" in (await failure(call("b"), arcp.InvalidRequest)).message


async def test_each_refusal_is_named_without_a_secret(using, caplog):
    server = Tools("one", "a")
    call = await using(server)
    moved = 307, None, {"location": f"http://127.0.0.1:1/{KEY}-path/mcp"}
    refusals = [
        (rpc_error(401, -32001, f"bad token {KEY}"), "401; check the credentials", False),
        ((403, None), "403; check what", False),
        ((429, None), "answered 429", True),
        (moved, "redirect to http://127.0.0.1:1 ", False),
        (rpc_error(500, -32603, f"no row for {KEY}"), "no row for ***", True),
    ]
    for method, more in (("*", [((404, None), "streamable HTTP", False)]), ("tools/call", [])):
        for server.instead[method], words, retryable in refusals + more:
            error = await failure(call("a"))
            assert words in error.message and error.retryable == retryable
        server.instead.clear()
        assert await call("a") == "one"
    assert KEY not in caplog.text


async def test_a_refused_probe_and_a_redirect_within_the_origin_do_no_harm(using):
    server = Tools("one", "a")
    server.instead["server/discover"] = 403, None
    call = await using(
        lambda sent: server(sent) if sent.path == "/new" else (307, None, {"location": "/new"})
    )
    assert await call("a") == "one"
    server.instead["tools/call"] = 401, None
    assert not (await failure(call("a"))).retryable


async def test_a_session_that_is_refused_with_400_is_opened_again(using):
    server = Tools("one", "a")
    call = await using(server)
    await call("a")
    server.session = "second"
    assert await call("a") == "one"
    server.instead["tools/call"] = 400, "Bad Request"
    assert not (await failure(call("a"))).retryable
    assert server.asked.count("initialize") == 2


async def test_an_older_protocol_is_refused_by_name(using):
    server = Tools("one", "a")
    call, server.version = await using(server), "2024-10-07"
    error = await failure(call("a"))
    assert "2024-10-07" in error.message and "from 2024-11-05" in error.message
    assert not error.retryable
    server.version = "2024-11-05"
    assert await call("a") == "one"


async def test_a_failed_tool_keeps_its_cause_and_bad_arguments_are_told_apart(using):
    server = Tools("one", "a")
    server.schema = {"type": "object"}
    call = await using(server)
    assert not (await failure(call("a"))).retryable  # Its result lacks what the schema promises.
    server.instead["tools/call"] = {"content": [], "structuredContent": {"why": 7}, "isError": True}
    assert '{"why":7}' in (await failure(call("a"))).message
    for text, kind in {
        "MCP error -32602: Input validation error: Invalid arguments": arcp.InvalidRequest,
        "Input validation error: 'x' is not of type 'integer'": arcp.InvalidRequest,
        "Error executing tool a: 2 validation errors for aArguments\nb": arcp.InvalidRequest,
        "1 validation error for call[a]\nb": arcp.InvalidRequest,
        "Error executing tool a: 1 validation error for Row\nb": arcp.InternalError,
        "MCP error -32602: Output validation error: Invalid structured": arcp.InternalError,
    }.items():
        server.instead["tools/call"] = {
            "content": [{"type": "text", "text": text}],
            "isError": True,
        }
        error = await failure(call("a"), kind)
        assert text in error.message and not error.retryable
