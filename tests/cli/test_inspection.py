import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

import arcp
from arcp.testing import sample_runtime
from tests.support.waiting import first, soon, until


async def test_agents_are_listed_with_what_they_do_and_take(start, cli):
    await start()
    listed = (await cli("agents")).out
    assert "Emit n log events" in listed and "{n?: integer, delay?: number}" in listed
    assert "integer  = 3" in (await cli("agents", "ticker")).out
    by_name = {agent["name"]: agent for agent in (await cli("agents", "--json")).json}
    assert by_name["versioned"]["versions"] == ["1", "2"]
    (await cli("agents", "tiker")).refused("did you mean ticker?")


async def test_jobs_are_listed_newest_first_and_filtered(start, cli):
    session = await (await start()).connect()
    done = await session.submit("echo")
    await soon(done.result())
    running = await session.submit("sleep", {"seconds": 600})

    async def ids(*filters):
        return [job["id"] for job in (await cli("jobs", "--json", *filters)).json]

    assert await ids() == await ids("--since", "1h") == [running.id, done.id]
    assert await ids("--status", "success,error") == await ids("--agent", "echo") == [done.id]
    assert await ids("--since", "2999-01-01T00:00Z") == []
    table = await cli("jobs", "-n", "1")
    assert [line.split()[0] for line in table.out.splitlines()] == ["JOB", running.id]
    assert "--limit 0" in table.err
    (await cli("jobs", "--status", "dome")).refused("success")


async def test_a_detached_job_is_shown_answered_and_collected(start, cli):
    session = await (await start()).connect()
    id = (await cli("run", "ask", '"Who?"', "--detach", "--lease", "tool.call=a")).out.strip()
    await first(await session.subscribe(id), arcp.events.InputRequired)
    shown = (await cli("show", id)).out
    assert all(part in shown for part in ("input_required", "Who?", "tool.call a"))
    assert (await cli("answer", id, "007")).status == 0
    assert (await cli("result", id)).json == {"answer": "007"}
    (await cli("answer", id, "again")).refused("no open question", "success")
    (await cli("cancel", id)).refused()


async def test_one_of_several_questions_must_be_chosen(start, cli):
    async def both(input, ctx):
        return await asyncio.gather(ctx.ask("A?", int), ctx.ask("B?", bool))

    job = await (await (await start(both)).connect()).submit("both")

    async def asked():
        return len((await job.info()).questions) == 2

    await until(asked)
    (await cli("answer", job.id, "1")).refused("--question", "A?", "B?")
    _, second = (await cli("show", job.id, "--json")).json["questions"]
    await cli("answer", job.id, "yes", "--question", second["request_id"])
    (await cli("answer", job.id, "seven")).refused("int")
    await cli("answer", job.id, "7")
    assert await soon(job.result()) == [7, True]


async def test_a_cancelled_job_has_no_result(start, cli):
    await start()
    await cli("run", "sleep", '{"seconds": 600}', "--detach")
    assert (await cli("cancel", "last", "--reason", "not needed")).status == 0
    (await cli("result", "last")).refused("CANCELLED", "not needed", status=1)
    assert (await cli("show", "last", "--json")).json["error"]["code"] == "CANCELLED"


@pytest.mark.parametrize("command", ["show", "logs", "result", "cancel"])
async def test_an_unknown_job_is_refused(start, cli, command):
    await start()
    (await cli(command, "job_none")).refused("job_none")
    (await cli(command, "last")).refused("no job yet")


async def test_logs_end_at_the_present_unless_followed(start, cli):
    go_on = asyncio.Event()

    async def pauses(input, ctx):
        for index in range(1500):
            await ctx.log(f"line {index}")
        await ctx.status("paused")
        await go_on.wait()
        await ctx.log("\x1b[2J")

    served = await start(pauses)
    job = await (await served.connect()).submit("pauses")
    await first(job, arcp.events.Status)
    so_far = [json.loads(line) for line in (await cli("logs", job.id, "--json")).out.splitlines()]
    assert [event["kind"] for event in so_far] == ["log"] * 1500 + ["status"]
    await until(lambda: len(served.node.links) == 1)
    following = asyncio.create_task(cli("logs", job.id, "-f"))
    await until(lambda: sum(one.follows(job.id) for one in served.node.links) == 2)
    go_on.set()
    followed = (await following).out
    assert followed.count("\n") == 1502 and followed.endswith(" \\x1b[2J\n")
    assert (await cli("logs", job.id)).out == followed


async def test_a_file_goes_up_and_comes_back(start, cli):
    await start()
    Path("report.pdf").write_bytes(data := os.urandom(600_000))
    ref = (await cli("artifact", "put", "report.pdf", "--json")).json
    assert (ref["content_type"], ref["size"]) == ("application/pdf", len(data))
    assert (await cli("artifact", "get", ref["uri"])).data == data
    await cli("artifact", "get", ref["uri"], "-o", "copy")
    assert Path("copy").read_bytes() == data
    assert (await cli("artifact", "release", ref["uri"])).status == 0
    (await cli("artifact", "get", ref["uri"], "-o", "copy")).refused()
    assert Path("copy").read_bytes() == data
    (await cli("artifact", "put", "missing")).refused("missing", "No such file")
    (await cli("artifact", "put", ".")).refused("directory")


async def test_nodes_are_listed(start, cli):
    await start(max_running=7)
    (node,) = (await cli("nodes", "--json")).json
    row = (await cli("nodes")).out.splitlines()[1].split()
    assert row[:4] == [node["id"], node["host"], "ready", "0/7"]


async def test_a_store_is_copied_with_its_jobs(start, cli):
    async with sample_runtime(store="sqlite:///old.db").connect() as session:
        await session.invoke("echo", "kept")
    counts = (await cli("store", "copy", "sqlite:///old.db", "sqlite:///new.db", "--json")).json
    assert [rows for table, rows in counts.items() if table.endswith("jobs")] == [1]
    (await cli("store", "copy", "sqlite:///none.db", "sqlite:///other.db")).refused("none.db")
    await start(store="sqlite:///new.db")
    assert (await cli("result", "last")).out == "kept"


async def test_the_shell_completes_commands_agents_and_jobs(start, monkeypatch):
    job = await (await (await start()).connect()).submit("echo")

    async def offers(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "arcp"),
            env=os.environ | words | {"_ARCP_COMPLETE": "complete_bash"},
            stdout=asyncio.subprocess.PIPE,
        )
        return (await soon(child.communicate(), 60))[0].decode().split()

    assert await offers("arcp ca") == ["cancel"]
    assert await offers("arcp run ti") == ["ticker"]
    assert await offers("arcp logs job") == [job.id]
