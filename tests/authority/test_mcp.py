import asyncio
import os
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

import arcp
from arcp import events
from tests.support.waiting import soon, until

LEGACY = [sys.executable, Path(__file__).with_name("mcp_legacy_server.py")]
EVERY = {"tool.call": ["**"]}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def using(stage):
    async def start(*servers, lease=EVERY, **options):
        staged = await stage()
        for server in servers:
            staged.runtime.mcp(server, **options)
        return await staged.start(lease=lease)

    return start


async def test_a_commands_tools_are_called_under_the_lease_with_the_trace(using, tmp_path):
    options = {"prefix": "mcp:old/", "env": {"GREETING": "in "}, "cwd": tmp_path}
    held = await using(LEGACY, lease={"tool.call": ["mcp:old/*e*"]}, **options)
    call = held.ctx.call_tool
    seen = await call("mcp:old/echo", {"path": b"a"})
    assert seen["arguments"] == {"path": "YQ=="}
    assert seen["_meta"]["traceparent"].split("-")[1] == held.job.trace_id
    assert await call("mcp:old/text") == f"in {tmp_path.resolve()}"
    assert await call("mcp:old/image") == [
        {"type": "image", "data": "AA==", "mimeType": "image/png"}
    ]
    with pytest.raises(arcp.PermissionDenied):
        await call("mcp:old/pid")
    assert len(await held.events(events.ToolResult)) == 4


async def test_failures_are_mapped_and_leave_the_server_running(using):
    call = (await using(LEGACY)).ctx.call_tool
    before = await asyncio.gather(call("pid"), call("pid"))
    for name, error, cause in [
        ("fail", arcp.InternalError, "it broke"),
        ("refuse", arcp.InvalidRequest, "not that"),
        ("unknown", arcp.InvalidRequest, "no tool named"),
    ]:
        with pytest.raises(error, match=cause):
            await call(name)
    with pytest.raises(TimeoutError):
        await soon(call("hang"), 0.05)
    assert before == [await call("pid")] * 2


async def test_a_server_that_dies_fails_its_calls_and_is_started_again(using, caplog):
    call = (await using(LEGACY)).ctx.call_tool
    pids = [(await call("pid"))["pid"]]
    for lost in await soon(asyncio.gather(call("hang"), call("die"), return_exceptions=True)):
        assert isinstance(lost, arcp.InternalError) and lost.retryable and "went away" in str(lost)
    pids.append((await call("pid"))["pid"])
    os.kill(pids[-1], signal.SIGKILL)
    await until(lambda: caplog.text.count("has exited") == 2)
    pids.append((await call("pid"))["pid"])
    await until(lambda: [is_running(pid) for pid in pids] == [False, False, True])


@pytest.mark.parametrize(
    ("command", "cause"),
    [("no-such-program --flag", "No such file"), ([sys.executable, "-c", ""], "exited")],
)
async def test_a_server_that_cannot_start_is_named_and_hides_no_other(using, command, cause):
    call = (await using(command, LEGACY)).ctx.call_tool
    assert await soon(call("pid"))
    with pytest.raises(arcp.InternalError, match=cause):
        await soon(call("unknown"))


async def test_a_server_that_never_answers_is_given_up(using, monkeypatch):
    monkeypatch.setattr("arcp.runtime.agents.mcp.connection.PATIENCE", 0.2)
    call = (await using([sys.executable, "-c", "import sys; sys.stdin.read()"])).ctx.call_tool
    with pytest.raises(arcp.InternalError, match="did not answer"):
        await soon(call("any"))


def test_a_busy_server_ends_with_its_runtime_which_can_start_again(monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    runtime = arcp.Runtime()
    runtime.mcp(LEGACY)

    @runtime.agent
    async def user(_, ctx):
        pid = (await ctx.call_tool("pid"))["pid"]
        with pytest.raises(TimeoutError):
            await soon(ctx.call_tool("linger"), 0.05)
        return pid

    async def main():
        async with runtime.connect() as session:
            pid = await soon(session.invoke("user", lease=EVERY))
        assert not is_running(pid) and len(asyncio.all_tasks()) == 1

    for _ in range(2):
        asyncio.run(main())


@contextmanager
def serving_http(listener):
    tools = MCPServer("numbers")

    @tools.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @tools.tool()
    def seen(ctx: Context) -> dict[str, str]:
        request = ctx.request_context
        return {"result": request.request.headers["x-key"] + request.meta["traceparent"]}

    server = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(), log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
    thread.start()
    try:
        deadline = time.monotonic() + 20
        while not server.started and time.monotonic() < deadline:
            time.sleep(0.005)
        yield
    finally:
        server.should_exit = True
        thread.join(20)
        listener.close()


async def test_an_http_servers_tools_work_through_its_restart(using, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    with serving_http(listener):
        held = await using(f"http://127.0.0.1:{address[1]}/mcp", headers={"x-key": "key\n"})
        call = held.ctx.call_tool
        assert await soon(call("add", {"a": 1, "b": 2})) == 3
        assert (await call("seen"))["result"].startswith(f"key00-{held.job.trace_id}-")
        with pytest.raises(arcp.InvalidRequest, match="tool add failed"):
            await call("add", {"a": "one"})
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(address)
        with pytest.raises(arcp.InternalError, match="MCP server"):
            await soon(call("add", {"a": 1, "b": 2}))
        with serving_http(holder):
            assert await soon(call("add", {"a": 2, "b": 2})) == 4


async def test_an_http_server_that_forgot_its_session_is_greeted_again(using, http_server):
    sessions = []

    def answer(request):
        method, reply = (request.body or {}).get("method"), {"jsonrpc": "2.0"}
        if method == "initialize":
            sessions.append(str(len(sessions)))
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "old", "version": "1"}
        elif not str(method).startswith("tools/"):
            return (202 if str(method).startswith("notifications/") else 405), None
        elif request.headers["mcp-session-id"] != sessions[-1]:
            return 404, None
        else:
            tools = [{"name": "session", "inputSchema": {"type": "object"}}]
            result = {"tools": tools, "content": [{"type": "text", "text": sessions[-1]}]}
        headers = {"content-type": "application/json", "mcp-session-id": sessions[-1]}
        return 200, reply | {"id": request.body["id"], "result": result}, headers

    call = (await using(http_server(answer).url)).ctx.call_tool
    assert await soon(call("session")) == "0"
    sessions.append("restarted")
    assert await soon(call("session")) == "2"


@pytest.mark.parametrize(
    ("server", "options"),
    [
        ("", {}),
        ([], {}),
        (None, {}),
        ("ws://a.test/mcp", {}),
        ("https://me:hunter2/x@a.test/mcp", {}),
        ("server --key 'hunter2", {}),
        ("https://a.test/mcp", {"env": {}}),
        ("https://a.test/mcp", {"headers": {"x-key": "two\nlines"}}),
        (["server"], {"headers": {}}),
    ],
)
def test_a_wrong_server_is_refused_at_registration(server, options):
    with pytest.raises(arcp.InvalidRequest) as caught:
        arcp.Runtime().mcp(server, **options)
    assert "hunter2" not in str(caught.value)


async def test_a_server_that_exits_at_an_unknown_method_is_greeted_in_the_old_way(using, caplog):
    call = (await using([*LEGACY, "--strict"])).ctx.call_tool
    first, second = await soon(asyncio.gather(call("pid"), call("pid")))
    assert first == second
    with pytest.raises(arcp.InternalError, match="went away"):
        await soon(call("die"))
    assert await soon(call("pid")) != first
    assert caplog.text.count("has exited") == 2


async def test_an_announced_change_moves_a_name_to_the_earlier_server(using, monkeypatch):
    monkeypatch.setattr("arcp.runtime.agents.mcp.listing._BRIEF_WAIT", 20)
    call = (await using([*LEGACY, "--only=grow"], LEGACY)).ctx.call_tool
    later = await soon(call("pid"))
    earlier = await soon(call("grow"))
    assert await soon(call("pid")) == earlier != later


async def test_a_key_in_a_commands_environment_is_hidden_in_its_errors(using):
    call = (await using(LEGACY, env={"API_KEY": "hunter2"})).ctx.call_tool
    with pytest.raises(arcp.InternalError, match=r"it broke\*\*\*$"):
        await soon(call("fail"))


async def test_a_cancelled_call_is_cancelled_at_the_server(using):
    call = (await using(LEGACY)).ctx.call_tool
    hanging = asyncio.ensure_future(call("hang"))
    for _ in range(2):  # The second call certainly follows it.
        assert await soon(call("cancelled")) == {"count": 0}
    hanging.cancel()
    await soon(asyncio.wait([hanging]))
    assert await soon(call("cancelled")) == {"count": 1}
