import json
import signal
import socket
import ssl
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
import trustme

import arcp
from tests.cli.processes import ending, process
from tests.support.serving import serve_process
from tests.support.waiting import first, soon

APP = """
import asyncio, os
import arcp

runtime = arcp.Runtime({arguments})

@runtime.agent
async def loop(input):
    return type(asyncio.get_running_loop()).__module__.partition(".")[0]

@runtime.agent
async def gated(input, ctx):
    await ctx.log("started")
    while not os.path.exists("open"):
        await asyncio.sleep(0.01)
    return "finished"

@runtime.agent
async def broken(input):
    raise RuntimeError("\\x1b[2J")
"""


def write_app(arguments="", *, prints=False):
    loud = 'print("imported")\n' if prints else ""
    Path("app.py").write_text(loud + APP.format(arguments=arguments))


def serving(*arguments):
    return serve_process("app.py", *arguments, cwd=Path.cwd(), stderr=PIPE)


async def test_a_signal_lets_jobs_finish_and_they_are_kept_in_the_default_store(cli):
    write_app()
    async with serving() as server, arcp.connect(server.url) as session:
        assert await session.invoke("loop") == "uvloop"
        job = await session.submit("gated")
        await first(job, arcp.events.Log)
        server.send_signal(signal.SIGTERM)
        assert b"waiting up to 30 s" in await soon(server.stderr.readline())
        with pytest.raises(arcp.ARCPError) as refusal:
            await session.submit("loop")
        assert refusal.value.retryable
        Path("open").touch()
        assert await soon(job.result()) == "finished"
        assert await ending(server) == (0, b"", "")
    async with arcp.Runtime(store="sqlite:///.arcp/jobs.db").connect() as session:
        assert await soon((await session.subscribe(job.id)).result()) == "finished"


@pytest.mark.parametrize(("grace", "signals", "status"), [("1h", 2, 130), ("50ms", 1, 0)])
async def test_a_second_signal_or_the_grace_s_end_stops_it(grace, signals, status):
    write_app('store="sqlite:///own.db"')
    async with serving("--grace", grace, "--no-uvloop") as server:
        async with arcp.connect(server.url, reconnect=False) as session:
            assert await session.invoke("loop") == "asyncio"
            job = await session.submit("gated")
            await first(job, arcp.events.Log)
        server.send_signal(signal.SIGINT)
        await soon(server.stderr.readline())
        if signals == 2:
            server.send_signal(signal.SIGINT)
        assert (await ending(server))[0] == status
    assert not Path(".arcp").exists()
    async with arcp.Runtime(store="sqlite:///own.db").connect() as session:
        with pytest.raises(arcp.InternalError):
            await soon((await session.subscribe(job.id)).result())


async def test_a_config_file_gives_tls_tokens_and_a_json_log():
    write_app()
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("tls.pem")
    Path("arcp.toml").write_text(
        'app = "app.py"\nport = 0\nstore = "memory"\ntls_cert = "tls.pem"\nlog_format = "json"\n'
        '[tokens]\nalice = "secret"\n'
    )
    async with process("serve") as server:
        url = (await soon(server.stdout.readline(), 60)).decode().split()[-1]
        with pytest.raises(arcp.Unauthenticated):
            await arcp.connect(url, ssl=trust)
        async with arcp.connect(url, ssl=trust, token="secret") as session:
            with pytest.raises(arcp.InternalError) as failure:
                await session.invoke("broken")
        server.terminate()
        status, _, log = await ending(server)
    (record,) = (one for one in map(json.loads, log.splitlines()) if "exception" in one)
    assert (status, record["job_id"]) == (0, failure.value.job_id)
    assert "\x1b" not in log


async def test_a_gateway_hands_jobs_to_a_worker(postgres_store, cli):
    shared = "--store", postgres_store
    async with process("serve", "arcp.testing:runtime", "--no-listen", *shared) as worker:
        assert b"no listener" in await soon(worker.stdout.readline(), 60)
        # Second, so that it knows the worker's agents from its start.
        async with process("serve", "--port", "0", *shared) as gateway:
            url = (await soon(gateway.stdout.readline(), 60)).decode().split()[-1]
            assert (await cli("run", "echo", "1", "--url", url)).json == 1
            assert (await cli("nodes", "--url", url)).out.count("gateway") == 1
        worker.terminate()
        assert (await ending(worker))[0] == 0


async def test_on_stdio_an_app_may_print_while_it_is_imported():
    write_app(prints=True)
    command = [sys.executable, "-m", "arcp", "serve", "app.py", "--stdio", "--store", "memory"]
    async with arcp.spawn(command, request_timeout=60) as session:
        assert await session.invoke("loop") == "uvloop"
    async with process(*command[3:], stdin=PIPE) as server:
        assert await ending(server, b"") == (0, b"", "imported\n")


@pytest.mark.parametrize(
    ("source", "arguments", "words"),
    [
        ("", [], ["name an APP"]),
        ("", ["none.py"], ["none.py does not exist"]),
        ("", ["none:runtime"], ["no module named none"]),
        ("", ["app.py"], ["has no arcp.Runtime"]),
        ("\nimport absent", ["app"], ["absent", "app.py, line 3"]),
        ("def (", ["app.py"], ["SyntaxError", "line 2"]),
        ("raise SystemExit(5)", ["app.py"], ["SystemExit"]),
        ("a, b = Runtime(), Runtime()", ["app.py"], ["several", "app.py:a"]),
        ("runtime = Runtime()", ["app:runtim"], ["did you mean runtime?"]),
        ("runtime = Runtime()", ["app.py", "--store", "jobs.db"], ["sqlite:///"]),
        ("runtime = Runtime()", ["app.py", "--no-listen"], ["postgresql://"]),
        ("runtime = Runtime()", ["app.py", "--ttl", "1,5h"], ["--ttl", "1,5h"]),
        ("runtime = Runtime()", ["app.py", "--token", "c2VjcmV0=="], ["PRINCIPAL=TOKEN"]),
        ("runtime = Runtime()", ["app.py", "--tls-cert", "none.pem"], ["none.pem", "No such"]),
        ("runtime = Runtime()", ["app.py", "--tls-cert", "app.py"], ["PEM"]),
        ("runtime = Runtime()", ["app.py", "--tls-key", "app.py"], ["--tls-cert"]),
        ("runtime = Runtime()", ["app.py", "--config", "none.toml"], ["none.toml"]),
        (
            "class Issuer:\n    issue = revoke = print\nruntime = Runtime(credentials=Issuer())",
            ["app.py"],
            ["ARCP_SECRET_KEY", "--store memory"],
        ),
    ],
)
async def test_what_cannot_be_served_is_refused_in_a_line(cli, source, arguments, words):
    Path("app.py").write_text(f"from arcp import Runtime\n{source}\n")
    (await cli("serve", *arguments, "--port", "0")).refused(*words)
    assert not Path(".arcp").exists()


async def test_a_port_in_use_is_named(cli):
    write_app()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (await cli("serve", "app.py", "--port", port)).refused(str(port), "in use")


async def test_a_file_in_a_package_may_import_its_neighbours(cli):
    Path("shop").mkdir()
    Path("shop/__init__.py").write_text("from arcp.testing import sample_runtime as make")
    Path("shop/agents.py").write_text("from . import make\nruntime = make()")
    assert (await cli("run", "echo", "1", "--app", "shop/agents.py")).json == 1
