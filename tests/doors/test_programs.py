"""The HTTP door in real processes: with curl, with schemathesis, and under a server's signals."""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import PIPE, STDOUT
from typing import Literal

import pytest
import schemathesis
from jsonschema import Draft202012Validator

import arcp
from tests.doors.app import report
from tests.doors.web import Web, events_in, web
from tests.support.serving import serve_process
from tests.support.waiting import collect, soon

__all__ = ["web"]


async def start_curl(*arguments, **options):
    ours = ["-sS", "--fail-with-body", "--noproxy", "*", "--oauth2-bearer", "alice-token"]
    return await asyncio.create_subprocess_exec("curl", *ours, *arguments, stdout=PIPE, **options)


async def curl(*arguments, **options):
    process = await start_curl(*arguments, **options)
    out, _ = await soon(process.communicate())
    assert process.returncode == 0, out
    return out.decode()


async def test_curl_drives_an_agent_across_a_crash(tmp_path):
    flags = "tests.doors.app:runtime", "--door", "http", "--store", f"sqlite:///{tmp_path}/jobs.db"
    submit = "-H", "Idempotency-Key: k", "-d", '{"agent": "report", "input": "bees"}'
    async with serve_process(*flags) as server:
        port = server.url.split(":")[2].partition("/")[0]
        api = f"http://127.0.0.1:{port}/api"
        job = f"{api}/jobs/{json.loads(await curl(f'{api}/jobs', *submit))['id']}"
        following = await start_curl("-N", f"{job}/events", stderr=PIPE)
        heard = await soon(following.stdout.readuntil(b"Which title?"))
    heard += (await soon(following.communicate()))[0]
    assert following.returncode != 0
    before = events_in(heard.decode())
    async with serve_process(*flags, port=port):
        assert job.endswith(json.loads(await curl(f"{api}/jobs", *submit))["id"])
        answer = json.dumps({"request_id": before[-1]["request_id"], "value": "Hive"})
        await curl(f"{job}/answer", "-d", answer)
        after = events_in(await curl(f"{job}/events", "-H", f"Last-Event-ID: {before[-1]['id']}"))
        assert before + after == events_in(await curl(f"{job}/events"))
        uri = json.loads(await curl(f"{job}/result"))["uri"]
        await curl("-OJ", f"{api}/artifacts/{uri.rpartition('/')[2]}", cwd=tmp_path)
    said = "".join(one["text"] for one in before + after if one["event"] == "text")
    assert said == "Drafting bees. Calling it Hive."
    assert (tmp_path / "report.md").read_text() == "# Hive\n\nAll about bees.\n"


@dataclass
class Part:
    name: str
    size: Literal["s", "m"] = "s"
    parts: list["Part"] = field(default_factory=list)


async def count(part: Part) -> int:
    """Count the parts."""
    return len(part.parts)


async def test_the_document_has_each_agent_that_its_reader_may_run(serve, stack):
    runtime = arcp.Runtime(policy=arcp.Policy(agents=["count", "report"]))
    for options in ({}, {"version": "2+b"}, {"name": "hidden"}):
        runtime.agent(**options)(count)
    runtime.agent(report)
    api = await stack.enter_async_context(Web((await serve(runtime, doors=["http"])).root))
    document = await api.read("openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    assert "hidden" not in json.dumps(document)

    def fits(name, value):
        schema = document | {"$ref": f"#/components/schemas/{name}"}
        return Draft202012Validator(schema).is_valid(value)

    tree = {"name": "a", "parts": [{"name": "b", "size": "m"}]}
    for agent in ("count", "count@1", "count@2+b"):
        assert fits("Submit", {"agent": agent, "input": tree, "ttl": 5})
    assert not fits("Submit", {"agent": "count", "input": {"name": "a", "parts": [{"name": 1}]}})
    assert not fits("Submit", {"agent": "report", "input": tree})
    assert fits("agent.count.output", 1) and not fits("agent.count.output", "1")
    job = await api.submit("report", "bees")
    answer = {"request_id": (await api.question(job))["request_id"], "value": "Hive"}
    await api.post(f"{job}/answer", json=answer)
    seen = await api.events(job)
    assert len(seen) > 7 and all(fits("Event", one) for one in seen)


CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,negative_data_rejection,ignored_auth"
)


async def test_schemathesis_finds_no_reply_outside_the_document(serve, stack, tmp_path, caplog):
    async def fails(input: None) -> None:
        raise arcp.ARCPError("no", code="NO")

    async def streams(input: str, ctx: arcp.Context) -> None:
        await ctx.write(input)

    async def listens(input: None, ctx: arcp.Context) -> None:
        while True:
            await ctx.receive(object)

    runtime = arcp.Runtime(tokens={"a": "alice"})
    for agent in (count, fails, streams, listens, report):
        runtime.agent(agent)
    served = await serve(runtime, doors=["http"])
    api = await stack.enter_async_context(Web(served.root, "a"))
    # It cannot guess ids, and would wait for the end of a job that it has delayed.
    known = {
        "getResult": await api.submit("fails"),
        "getEvents": await api.submit("streams", "x"),
        "getQuestions": await api.submit("report", "x"),
        "send": await api.submit("listens"),
        "cancel": await api.submit("listens"),
        "getArtifact": (await api.post("artifacts", content=b"data")).json()["uri"],
        "releaseArtifact": (await api.post("artifacts")).json()["uri"],
    }
    config = 'include-operation-id = "{}"\nparameters = {{ id = "{}" }}\n'
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            "[[operations]]\n" + config.format(name, path.rpartition("/")[2])
            for name, path in known.items()
        )
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{served.root}api/openapi.json"]
    command += ["-H", "Authorization: Bearer a", "--checks", CHECKS, "--seed", "1"]
    command += ["--max-examples", os.environ.get("ARCP_TEST_EXAMPLES", "10")]
    process = await asyncio.create_subprocess_exec(
        *command, stdout=PIPE, stderr=STDOUT, cwd=tmp_path
    )
    try:
        out = (await soon(process.communicate(), 100))[0].decode()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    assert (process.returncode, "Tested: 16" in out) == (0, True), out
    assert "a request failed" not in caplog.text


SERVER = """
import socket, sys
import arcp.testing, starlette.applications, uvicorn
runtime, app = arcp.testing.sample_runtime(), starlette.applications.Starlette()
if sys.argv[2] == "lifespan":
    runtime.mount(app, doors=["http"])
else:
    app.mount("/arcp", runtime.asgi(doors=["http"]))
server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
server.run([socket.socket(fileno=int(sys.argv[1]))])
"""


@pytest.mark.parametrize("mount", ["lifespan", "none"])
async def test_an_open_stream_does_not_keep_another_server_from_stopping(mount):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        root, fd = f"http://127.0.0.1:{listening.getsockname()[1]}/arcp/", listening.fileno()
        server = await asyncio.create_subprocess_exec(
            sys.executable, "-c", SERVER, str(fd), mount, pass_fds=[fd], stderr=PIPE
        )
    try:
        async with Web(root) as api:
            job = await api.submit("sleep", {"seconds": 600})
            async with api.stream("GET", f"{job}/events") as reply:
                server.terminate()
                assert "event: interrupted" in await collect(reply.aiter_lines())
        assert await soon(server.stderr.read()) == b""
    finally:
        if server.returncode is None:
            server.kill()
        await soon(server.communicate())
