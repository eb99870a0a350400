"""The runtime inside other servers."""

import asyncio
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager
from urllib.parse import urljoin

import httpx
import pytest
import trustme
from fastapi import FastAPI
from starlette.applications import Starlette
from websockets.exceptions import ConnectionClosed, InvalidStatus

import arcp
from arcp import events
from arcp.testing import Proxy, sample_runtime
from arcp.transport.asgi import AsgiLink
from tests.hosting.web import under_uvicorn
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.raw import Raw
from tests.support.waiting import TIMEOUT, collect, first, soon, until


def mounted(runtime, framework=FastAPI, path="/arcp", **options):
    app = framework()
    runtime.mount(app, path, **options)
    return app


def plainly_mounted(runtime):
    app = FastAPI()
    app.mount("/arcp", runtime.asgi())
    return app


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False, verify=False, follow_redirects=True) as client:
        yield client


@pytest.mark.parametrize(
    ("build", "root", "paths"),
    [
        (mounted, "/arcp", ["/arcp", "/arcp/", "/arcp/arcp"]),
        (lambda one: mounted(one, Starlette, "v1/jobs/"), "/v1/jobs", ["/v1/jobs", "/v1/jobs/"]),
        (lambda one: mounted(one, path="/"), "", ["/arcp"]),
        (arcp.Runtime.asgi, "", ["/arcp", "/arcp/", "/"]),
    ],
    ids=["fastapi", "starlette", "at the root", "standalone"],
)
async def test_it_runs_for_the_servers_lifespan_and_answers_any_client(http, build, root, paths):
    runtime = sample_runtime()
    async with under_uvicorn(build(runtime)) as address:
        assert runtime._host.ready
        for path in paths:
            raw = await Raw.open(f"ws://{address}{path}")
            await raw.hello()
            await raw.submit("echo", path)
            assert (await raw.expect("job.result"))["payload"]["result"] == path
            await raw.close()
        page = await http.get(f"http://{address}{root}")
        assert (page.url.path, page.headers["content-type"][:9]) == (f"{root}/", "text/html")
        assert "content-security-policy" in page.headers
        assert (await http.get(f"http://{address}{root}/readyz")).text == "ready\n"
        assert (await http.post(f"http://{address}{root}/readyz")).status_code == 405
    assert not runtime._host.running


async def test_the_apps_own_lifespan_surrounds_the_runtime_and_grace_lets_jobs_finish():
    runtime, order, closing = arcp.Runtime(), [], asyncio.Event()

    @runtime.agent
    async def slow(input):
        await closing.wait()
        await asyncio.sleep(0.4)
        order.append("job")

    @asynccontextmanager
    async def lifespan(app):
        order.append(runtime._host.running)
        yield {"pool": 1}
        order.append(runtime._host.running)

    app = FastAPI(lifespan=lifespan)
    runtime.mount(app, grace=TIMEOUT)
    async with under_uvicorn(app) as address, arcp.connect(f"ws://{address}/arcp") as session:
        await session.submit("slow")
        closing.set()
    assert order == [False, "job", False]


async def test_a_store_that_cannot_open_fails_the_start_with_its_cause(tmp_path):
    sent = asyncio.Queue()
    app = arcp.Runtime(store=f"sqlite:///{tmp_path}").asgi()
    await soon(app({"type": "lifespan"}, lambda: asyncio.sleep(0), sent.put))
    message = sent.get_nowait()
    assert (message["type"], str(tmp_path) in message["message"]) == (
        "lifespan.startup.failed",
        True,
    )


def test_mount_names_what_it_takes():
    with pytest.raises(arcp.InvalidRequest, match="FastAPI or Starlette"):
        arcp.Runtime().mount("/arcp")


PLAIN_MOUNT = """
import asyncio, signal, socket, sys, arcp, starlette.applications, uvicorn
signal.signal(signal.SIGINT, signal.default_int_handler)
runtime, app = arcp.Runtime(), starlette.applications.Starlette()
app.mount("/arcp", runtime.asgi())
@runtime.agent
async def careful(input, ctx):
    try:
        await ctx.log("started")
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.3)
        print("cleaned up", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_plain_mount_starts_at_its_first_request_and_stops_before_its_server(number):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url, fd = f"ws://127.0.0.1:{listening.getsockname()[1]}/arcp", listening.fileno()
        command = [sys.executable, "-c", PLAIN_MOUNT, str(fd)]
        with subprocess.Popen(command, pass_fds=[fd], stdout=subprocess.PIPE) as server:
            try:
                with arcp.sync.connect(url, request_timeout=60) as session:
                    next(session.submit("careful").events())
                server.send_signal(number)
                assert server.communicate(timeout=TIMEOUT)[0] == b"cleaned up\n"
            finally:
                server.kill()


def test_a_plain_mount_stops_with_its_event_loop_and_starts_on_the_next(tmp_path):
    runtime = sample_runtime(store=f"sqlite:///{tmp_path}/jobs.db")
    app = plainly_mounted(runtime)

    async def use():
        async with under_uvicorn(app) as address, arcp.connect(f"ws://{address}/arcp") as session:
            await soon(session.invoke("echo"))
            return len(await collect(session.jobs()))

    for count in (1, 2):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            assert runner.run(use()) == count
        assert not runtime._host.running


@pytest.mark.parametrize(
    "options",
    [{"additional_headers": {"X-Forwarded-For": "192.0.2.1"}}, {"origin": "https://example.com"}],
)
async def test_a_runtime_without_tokens_refuses_what_is_not_local(options):
    async with under_uvicorn(mounted(arcp.Runtime())) as address:
        with pytest.raises(InvalidStatus, match="403"):
            await Raw.open(f"ws://{address}/arcp", **options)


async def test_a_frame_too_large_for_the_server_fails_only_its_call():
    app = mounted(sample_runtime())
    async with under_uvicorn(app) as address, arcp.connect(f"ws://{address}/arcp") as session:
        with pytest.raises(arcp.InvalidRequest, match=str(AsgiLink.frame_limit)):
            await session.submit("echo", "x" * AsgiLink.frame_limit)
        assert await soon(session.invoke("echo", 1)) == 1


async def test_the_runtimes_own_frame_limit_holds():
    async with under_uvicorn(
        mounted(sample_runtime(limits=arcp.Limits(frame_size=999)))
    ) as address:
        raw = await Raw.open(f"ws://{address}/arcp")
        await raw.socket.send("x" * 1000)
        with pytest.raises(ConnectionClosed, match="frame_size limit of 999"):
            await raw.read()


async def test_a_reader_that_stalls_fills_no_buffer_and_misses_nothing():
    app, size = sample_runtime().asgi(), 24_000_000
    async with (
        under_uvicorn(app) as address,
        Proxy(f"ws://{address}/arcp") as proxy,
        arcp.connect(proxy.url) as slow,
    ):
        (link,) = app._links
        job = await slow.submit("blob", {"bytes": size})
        proxy.stall()
        async with arcp.connect(f"ws://{address}/arcp") as other:
            await until(lambda: collect(other.jobs(status="success")))
        await until(lambda: not link.writable)
        assert link._outbox_size < size / 4
        proxy.flow()
        assert len(await soon(job.result())) == size


async def test_a_job_outlives_a_cut_link_and_a_restart_of_the_server(tmp_path):
    runtime = arcp.Runtime(store=f"sqlite:///{tmp_path}/jobs.db")

    @runtime.agent(retries=1)
    async def patient(input, ctx):
        return await ctx.ask("Well?"), ctx.attempt

    async with Proxy("ws://127.0.0.1/arcp") as proxy:
        async with under_uvicorn(mounted(runtime)) as address:
            proxy.target = f"ws://{address}/arcp"
            session = await arcp.connect(proxy.url)
            job = await session.submit("patient")
            proxy.cut()
            question = await first(job, events.InputRequired)
        async with under_uvicorn(mounted(runtime)) as address, session:
            proxy.target = f"ws://{address}/arcp"
            await job.answer(question.request_id, "yes")
            assert await soon(job.result()) == ["yes", 2]


async def test_it_serves_behind_nginx_with_tls_and_a_prefix(tmp_path):
    require("nginx")
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    async with under_uvicorn(mounted(sample_runtime(tokens={"secret": "alice"}))) as address:
        upstream = [f"ws://{address}/arcp"]
        with Nginx(upstream, certificate=tmp_path / "pem", prefix="/team") as nginx:
            for url in (nginx.url, nginx.url + "/"):
                async with arcp.connect(url, token="secret", ssl=trusting) as session:
                    blob = await soon(session.invoke("blob", {"bytes": 2_000_000}))
                    assert await session.fetch_artifact(await session.put_artifact(blob)) == blob
            with pytest.raises(arcp.Unauthenticated):
                await arcp.connect(nginx.url, token="wrong", ssl=trusting)
            root = nginx.url.replace("wss", "https")
            async with httpx.AsyncClient(verify=trusting, trust_env=False) as http:
                assert urljoin(root, (await http.get(root)).headers["location"]) == root + "/"
                assert (await http.get(root + "/metrics")).status_code == 401
