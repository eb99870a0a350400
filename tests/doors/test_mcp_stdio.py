"""`arcp mcp`, as a desktop client starts it. Each start takes a second, so tests do much."""

import asyncio
import json
import math
import os
import select
import subprocess
import sys
from contextlib import suppress

import pytest
from mcp import MCPError, types

import arcp
from arcp import Policy
from arcp.cli.bridging import stdio
from arcp.cli.bridging.over_session import OverSession
from arcp.cli.display.output import Output
from arcp.runtime.doors.mcp import incoming, resources
from arcp.runtime.doors.mcp.calls import Call
from arcp.wire.messages import NULL
from tests.doors.app import report
from tests.doors.mcp_clients import (
    STATELESS,
    Forms,
    Progress,
    drives_report,
    error_of,
    has_status,
    in_each_era,
    job_id,
    job_resource,
    over_stdio,
    texts,
)
from tests.durable.deployment import waiting_for
from tests.support.serving import ROOT
from tests.support.waiting import soon, until
from tests.teams.company import ids, small_company

__all__ = ["small_company"]

NEEDS = {"tool.call": ["refund", "wire"]}


async def naps(input: int = 60, ctx: arcp.Context = None) -> bytes:
    await ctx.sleep(input)
    return b"\xff"


def reaching(company):
    return {"ARCP_URL": company.root.replace("http", "ws", 1) + "arcp", "ARCP_TOKEN": "alice"}


@in_each_era
async def test_calls_survive_restarts_and_only_a_cancel_ends_their_jobs(small_company, era):
    company = small_company

    async def after_a_crash(form):
        await company.restart(crash=True)
        return {"value": "Night"}

    async def napping():
        progress = Progress()
        call = asyncio.create_task(client.call_tool("naps", progress_callback=progress))
        return call, await company.session.subscribe(await progress.job_id())

    company.policies["alice"] = Policy(lease={"tool.call": ["refund"]})
    await company.start(report, naps, durable=True, needs=NEEDS)
    async with over_stdio(era=era, forms=Forms(after_a_crash), **reaching(company)) as client:
        assert (client.protocol_version == STATELESS) is (era == STATELESS)
        tools = (await client.list_tools()).tools
        assert [tool.input_schema.get("required") for tool in tools] == [["input"], None]
        id = job_id(await drives_report(client, Progress()))
        assert await ids(company.session) == [id]
        assert (await job_resource(client, id))["said"] == "Drafting owls. Calling it Night."
        assert (await company.session.subscribe(id)).lease == {"tool.call": ["refund"]}

        call, job = await napping()
        await waiting_for(job, "timer")
        await company.restart()
        company.clock.advance(61)
        assert (await soon(call)).content[0].resource.blob == "/w=="

        call, job = await napping()
        call.cancel()
        await has_status(job, "cancelled")

        call, job = await napping()
    with suppress(MCPError):
        await soon(call)
    assert (await job.info()).status == "running"


APP = """
import os, arcp
print("loading")
runtime = arcp.Runtime()

@runtime.agent(needs={"tool.call": ["refund"]})
async def lease(input: None, ctx):
    os.write(1, b"working")
    return ctx.lease

@runtime.agent
async def asks(input: list[str] | None, ctx):
    await ctx.ask("Refund?", bool, approvers=input)

@runtime.agent(needs={"agent.delegate": ["asks"]})
async def delegates(input: list[str], ctx):
    await (await ctx.delegate("asks", input))
"""


async def test_an_app_runs_inside_it_under_the_flags_and_prints_to_stderr(tmp_path):
    (tmp_path / "agents.py").write_text(APP)
    flags = ("--app", "agents.py", "--grant-needs", "--lease", "tool.call=a", "--budget", "USD:2")
    async with over_stdio(*flags, cwd=tmp_path) as client:
        lease = json.loads(texts(await client.call_tool("lease"))[0])
        for tool, approvers, why in [
            ("asks", None, "shows no forms"),
            ("delegates", ["carol"], "only carol may answer"),
        ]:
            result = await client.call_tool(tool, {"input": approvers})
            assert why in (message := error_of(result)["message"]) and "`arcp serve`" in message
            assert (await job_resource(client, job_id(result)))["status"] == "cancelled"
    assert lease == {"tool.call": ["a", "refund"], "cost.budget": ["USD:2"]}


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_a_lost_session_is_replaced_and_only_a_policy_grants_needs(small_company, dialect):
    company = small_company
    await company.start(naps, needs=NEEDS)
    session = await company.connect(dialect=dialect)
    jobs = OverSession(session, lambda: company.connect(dialect=dialect), {}, False, Output(False))
    unaided = await jobs.submit("naps", NULL, None, None)
    company.policies["alice"] = Policy(lease=NEEDS)
    await session.close()
    granted = await jobs.submit("naps", NULL, None, None)
    assert [(await jobs.describe(id)).lease or {} for id in (unaided, granted)] == [{}, NEEDS]


async def bridged(company, **options):
    session = await company.connect(**options)
    return session, OverSession(
        session, lambda: company.connect(**options), {}, False, Output(False)
    )


async def submitting(jobs, session):
    """A call whose submit has entered the session's table."""
    call = Call(incoming.Incoming(b""))
    task = asyncio.create_task(call.submit(lambda: jobs.submit("naps", NULL, None, None)))
    await until(lambda: session._exchange.table.waiting() or task.done())
    task.cancel()
    return call


async def test_a_call_that_is_cancelled_in_an_outage_is_never_submitted(small_company):
    await small_company.start(naps, durable=True)
    session, jobs = await bridged(small_company)
    await small_company.stop(crash=True)
    await until(lambda: not session._exchange.ready)
    await soon((await submitting(jobs, session)).cancel(jobs))
    await small_company.resume()
    retried = await soon(jobs.submit("naps", NULL, None, None))
    assert await ids(session) == [retried]


async def test_a_cancelled_call_whose_submit_had_left_has_its_job_cancelled(small_company):
    await small_company.start(naps, durable=True)
    session, jobs = await bridged(small_company)
    session._exchange.flush = lambda: None  # The link loses what is sent.
    cancel = asyncio.create_task((await submitting(jobs, session)).cancel(jobs))
    await small_company.stop(crash=True)
    await until(lambda: not session._exchange.ready)
    del session._exchange.flush
    await small_company.resume()
    await soon(cancel)
    assert [job.status async for job in session.jobs()] == ["cancelled"]


async def test_a_cancel_outlasts_its_session(small_company, capsys):
    await small_company.start(naps, durable=True)
    _, jobs = await bridged(small_company, reconnect=False)
    id = await jobs.submit("naps", NULL, None, None)
    await small_company.stop()
    cancel = asyncio.create_task(jobs.cancel(id, "enough"))
    await until(lambda: f"{id} is not cancelled yet" in capsys.readouterr().err)
    await small_company.resume()
    await soon(cancel)
    assert (await jobs.describe(id)).status == "cancelled"


async def test_a_call_that_is_not_json_is_refused_quietly(small_company):
    await small_company.start(naps)
    envelope = {types.PROTOCOL_VERSION_META_KEY: STATELESS, types.CLIENT_CAPABILITIES_META_KEY: {}}
    params = {"name": "naps", "arguments": {"input": math.nan}, "_meta": envelope}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    (stdin, requests), (replies, stdout) = os.pipe(), os.pipe()
    with open(stdin, "rb"), open(stdout, "wb"), open(replies, "rb") as reader:
        serving = asyncio.create_task(stdio.serve((await bridged(small_company))[1], stdin, stdout))
        with open(requests, "w") as writer:
            print(json.dumps(call), file=writer, flush=True)
            await until(lambda: select.select([reader], [], [], 0)[0])
        await soon(serving)
        error = json.loads(reader.readline())["error"]
    assert error["code"] == -32700 and "NaN" in error["message"]


async def test_the_url_of_the_door_gets_a_hint(serve):
    served = await serve(arcp.Runtime(), doors=["mcp"])
    with pytest.raises(arcp.ARCPError, match="takes sessions at the path /arcp"):
        await arcp.connect(served.root + "mcp")


async def test_an_approver_sees_its_question_through_a_session(small_company):
    async def refund(input: None, ctx):
        await ctx.say("private")
        await asyncio.gather(ctx.ask("Refund?", bool, approvers=["carol"]), ctx.ask("Which?"))

    async def asks_twice():
        return len((await job.info()).questions) == 2

    await small_company.start(refund)
    job = await small_company.submit(refund)
    await until(asks_twice)
    jobs = OverSession(await small_company.connect("carol"), None, {}, False, Output(False))
    seen = json.loads(
        (await soon(resources.read(jobs, f"arcp://jobs/{job.id}", as_an_event=False)))[0].text
    )
    assert (seen["said"], [one["prompt"] for one in seen["questions"]]) == ("", ["Refund?"])


@pytest.mark.parametrize(
    ("missing", "status", "words"),
    [("mcp", 2, "install arcp with its `mcp` extra"), ("nothing", 3, "127.0.0.1")],
)
async def test_a_start_that_fails_says_why_on_stderr(unused_tcp_port, missing, status, words):
    code = f"import sys; sys.modules[{missing!r}] = None; from arcp.cli import main; main()"
    command = [sys.executable, "-c", code, "mcp", "--url", f"ws://127.0.0.1:{unused_tcp_port}"]
    options = {"cwd": ROOT, "input": "", "capture_output": True, "text": True, "timeout": 60}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    assert words in done.stderr
