"""What ASGI servers and frameworks do differently: signals, paths and close codes."""

import asyncio
import signal
import socket
import sys
from subprocess import PIPE

import pytest

import arcp
from arcp.testing import sample_runtime
from tests.support.waiting import first, soon, until

# Granian and hypercorn take their signals through the event loop, and uvicorn does not.
SERVER = """
import asyncio, contextlib, multiprocessing, signal, socket, sys, time
import arcp, starlette.applications, uvicorn
runtime, app = arcp.Runtime(), starlette.applications.Starlette()
if sys.argv[2] == "lifespan":
    runtime.mount(app, grace=60)
else:
    app.mount("/arcp", runtime.asgi(grace=60))

@runtime.agent
async def patient(input, ctx):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[10])
    child.start()
    child.terminate()
    child.join()
    await ctx.ask("Well?")
    return child.exitcode

async def main():
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGUSR1, lambda: print(runtime._host.ready, flush=True))
    if sys.argv[3] == "loop":
        server.capture_signals = contextlib.nullcontext
        loop.add_signal_handler(signal.SIGTERM, server.handle_exit, signal.SIGTERM, None)
    await server.serve([socket.socket(fileno=int(sys.argv[1]))])

asyncio.run(main())
"""


@pytest.mark.parametrize(("mount", "handlers"), [("lifespan", "plain"), ("none", "loop")])
async def test_a_caller_gets_a_result_that_comes_within_the_grace(mount, handlers):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url, fd = f"ws://127.0.0.1:{listening.getsockname()[1]}/arcp", listening.fileno()
        server = await asyncio.create_subprocess_exec(
            sys.executable, "-c", SERVER, str(fd), mount, handlers, pass_fds=[fd], stdout=PIPE
        )

    async def drains():
        server.send_signal(signal.SIGUSR1)  # The server's other signals still reach it.
        return await server.stdout.readline() == b"False\n"

    try:
        async with arcp.connect(url, reconnect=False, request_timeout=60) as session:
            job = await session.submit("patient")
            question = await first(job, arcp.events.InputRequired)
            for _ in range(2):  # A worker may get one from its supervisor and one from its master.
                server.terminate()
                await until(drains)
            await job.answer(question.request_id, "yes")
            assert await soon(job.result()) == -signal.SIGTERM
        assert await soon(server.wait()) in (0, -signal.SIGTERM)
    finally:
        if server.returncode is None:
            server.kill()
        await soon(server.communicate())


def scope_of(type, **fields):
    here = ("127.0.0.1", 1)
    return {
        "type": type,
        "headers": [(b"host", b"localhost")],
        "client": here,
        "server": here,
    } | fields


@pytest.mark.parametrize(
    ("root_path", "path", "raw_path", "status"),
    [
        ("/api/arcp", "/api/arcp/readyz", b"/api/arcp/readyz", 200),
        ("/api/arcp", "/arcp/readyz", b"/arcp/readyz", 200),
        ("/api/arcp", "/readyz", None, 200),
        ("", "/readyz/", b"/arcp/readyz", 200),
        ("", "/", b"/arcp", 307),
        ("", "/", b"/arcp/", 200),
    ],
    ids=["whole", "behind a proxy", "older", "litestar", "litestar's mount", "litestar's console"],
)
async def test_a_path_is_found_however_it_is_cut(root_path, path, raw_path, status):
    app, sent = sample_runtime().asgi(), asyncio.Queue()
    scope = scope_of("http", method="GET", root_path=root_path, path=path, raw_path=raw_path)
    async with app.lifespan():
        await soon(app(scope, None, sent.put))
    assert sent.get_nowait()["status"] == status


async def test_a_server_that_refuses_the_close_code_still_closes():
    app, received, codes = sample_runtime().asgi(), asyncio.Queue(), []
    received.put_nowait({"type": "websocket.connect"})
    received.put_nowait({"type": "websocket.receive", "text": "not a hello"})

    async def send_as_daphne(message):
        if message["type"] == "websocket.close":
            if message["code"] != 1000 and not 3000 <= message["code"] <= 4999:
                raise ValueError("invalid close code")
            codes.append(message["code"])

    async with app.lifespan():
        await soon(app(scope_of("websocket", path="/arcp"), received.get, send_as_daphne))
    assert codes == [4008]


async def test_a_server_that_raises_in_place_of_a_disconnect_gets_no_error_back():
    app, sent, messages = sample_runtime().asgi(), asyncio.Queue(), [{"type": "websocket.connect"}]

    async def receive_as_granian():
        if not messages:
            raise RuntimeError("Transport not initialized or closed")
        return messages.pop()

    async with app.lifespan():
        await soon(app(scope_of("websocket", path="/arcp"), receive_as_granian, sent.put))
        assert (sent.get_nowait()["type"], app._links) == ("websocket.accept", set())
