"""A job's text and messages, through pipes and on a terminal."""

import json
import os
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import arcp
from arcp.cli.display.running_text import RunningText
from tests.cli.processes import ending, on_terminal, process
from tests.support.serving import serve_process
from tests.support.talkers import REDRAFT, redrafting
from tests.support.waiting import soon, until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a pty")

APP = """
import arcp

runtime = arcp.Runtime()


@runtime.agent(durable=True)
async def order(_: None, ctx: arcp.Context) -> list:
    await ctx.say("Name?")
    name = await ctx.receive()
    await ctx.say("How many?")
    return [name, await ctx.receive(int)]


@runtime.agent(durable=True)
async def deploy(_: None, ctx: arcp.Context) -> list:
    await ctx.say("Hello.")
    wish = await ctx.receive()
    return [wish, await ctx.ask("Pay $5?", bool), await ctx.ask("Sure?", bool)]
"""


async def order(input, ctx):
    await ctx.say("Name?")
    name = await ctx.receive()
    await ctx.say("How many?")
    return [name, await ctx.receive(int), await ctx.receive(bool)]


async def waiting_for_message(job, kind):
    async def waits():
        return (await job.info()).message_schema == {"type": kind}

    await until(waits)


async def test_text_goes_to_stderr_and_leaves_the_result_alone(start, cli):
    async def talker(input, ctx):
        for piece in ("Hel", "lo\r", "\n\x1b[2J", "there"):
            await ctx.say(piece)
            await ctx.write(".")
        await ctx.log("noted")
        await ctx.say("Bye")

    await start(talker)
    ran = await cli("run", "talker")
    first, second, logged, last = ran.err.splitlines(keepends=True)
    assert (ran.out, first, second, last) == ("....", "Hello\n", "\\x1b[2Jthere\n", "Bye\n")
    assert logged.endswith("info     noted\n")
    assert (await cli("run", "talker", "-q")).err == ""


async def test_a_rewind_is_a_line_in_a_pipe_and_an_event_in_json(start, cli):
    await start(redrafting)
    ran = await cli("run", "redrafting", json.dumps(REDRAFT))
    before, rewind, after = (line for line in ran.err.splitlines() if "hung up" not in line)
    assert (ran.out, before, after) == ("done", "Dear 🦊, no 🌧", "yes.")
    assert rewind.endswith("rewind   the last 4 characters are taken back")

    logged = (await cli("logs", "last", "-f")).out.splitlines()
    assert [line[9:] for line in logged if "hung up" not in line] == [
        "text     Dear 🦊, no 🌧",
        "rewind   the text after character 8 is taken back",
        "text     yes.",
    ]

    ran = await cli("run", "redrafting", json.dumps(REDRAFT), "--json")
    told = [json.loads(line) for line in ran.err.splitlines() if "hung up" not in line]
    assert ran.json == "done"
    assert [(one["kind"], one.get("text", one.get("keep"))) for one in told] == [
        ("text", "Dear 🦊, "),
        ("text", "no 🌧"),
        ("rewind", 8),
        ("text", "yes."),
    ]


async def test_a_terminal_loses_the_text_that_a_replay_takes_back(start):
    runtime, runs = arcp.Runtime(unload_after=0), []

    @runtime.agent(durable=True)
    async def fickle(input, ctx):
        runs.append(ctx)
        await ctx.say("Dear 🦊, no 🌧" if len(runs) == 1 else "Dear 🦊, yes.")
        while await ctx.step("is this the first run", lambda: len(runs) == 1):
            await ctx.sleep(0.05)
        return "done"

    await start(runtime)
    async with on_terminal("run", "fickle") as (child, terminal):
        await terminal.shows("done")
        assert await soon(child.wait()) == 0
    assert "no 🌧\r\x1b[JDear 🦊, yes.\r\ndone".encode() in terminal.raw


@pytest.mark.parametrize(
    ("said", "count", "written"),
    [
        ("ab\ncd", 1, "\r\x1b[Jc"),
        ("ab\ncd\n", 5, "\r\x1b[A\x1b[A\x1b[Ja"),
        ("0123456789", 10, "\r\x1b[J"),  # A full row leaves the cursor in it.
        ("🦊🦊🦊🦊🦊🦊", 5, "\r\x1b[A\x1b[J🦊"),
        ("a\x1b\x1b\x1b", 3, "\r\x1b[A\x1b[Ja"),
        ("ab", 3, None),
        ("a\nb\nc\nd\ne", 9, None),
    ],
)
def test_erasing_counts_the_screen_s_rows(said, count, written):
    pieces = []
    running = RunningText(pieces.append)
    running.add(said)
    pieces.clear()
    assert running.erase(count, os.terminal_size((10, 4))) == (written is not None)
    assert "".join(pieces) == (written or "")


def test_every_line_of_logged_text_is_indented():
    pieces = []
    running = RunningText(pieces.append, indent=2)
    for piece in ("a\n", "b", "\nc\u2028d\x0c"):
        running.add(piece, heading="> ")
    running.end()
    assert "".join(pieces) == "> a\n  b\n  c\\u2028d\\x0c\n"


async def test_send_reads_its_value_by_the_type_that_the_job_waits_for(start, cli):
    job = await (await (await start(order)).connect()).submit("order")
    await waiting_for_message(job, "string")
    assert "message (string)" in (await cli("show", job.id)).out
    heading, row = (await cli("jobs")).out.splitlines()
    assert row[heading.index("WAITS FOR") :] == "message"
    assert (await cli("send", "last", "42", "--json")).json == {"id": job.id}
    await waiting_for_message(job, "integer")
    (await cli("send", job.id, "many")).refused("the message", "int")
    (await cli("send", job.id, "3", "--text")).refused("the message", "int")
    assert (await cli("send", job.id, "3")).status == 0
    await waiting_for_message(job, "boolean")
    (await cli("send", job.id, "maybe")).refused("the message is yes or no")
    assert (await cli("send", job.id, "y")).status == 0
    assert await soon(job.result()) == ["42", 3, True]
    (await cli("send", job.id, "late")).refused("has ended")


async def test_run_sends_a_pipe_s_lines_and_then_leaves_the_job_to_others(start):
    session = await (await start(order)).connect()
    async with process("run", "order", stdin=PIPE) as child:
        child.stdin.write("\ufeffnull\r\nmany\r\n7".encode())
        child.stdin.close()
        shown = (await soon(child.stderr.readuntil(b" VALUE`"), 60)).decode()
        job = await session.subscribe(shown.split()[-2])
        await job.send(False)
        assert (await ending(child))[:2] == (0, b'["null",7,false]\n')
    assert "Expected `int`" in shown and f"arcp send {job.id}" in shown


@pytest.mark.parametrize("lines", [b"Ada\n2\n", b"Ada\n"])
async def test_under_app_the_end_of_the_input_cancels_only_a_job_that_still_waits(lines):
    Path("app.py").write_text(APP)
    async with process("run", "order", "--app", "app.py", stdin=PIPE) as child:
        status, out, err = await ending(child, lines)
    if lines.endswith(b"2\n"):
        assert (status, out) == (0, b'["Ada",2]\n'), err
    else:
        assert (status, out) == (2, b"") and "stdin has ended" in err


async def test_run_leaves_stdin_to_the_next_program_if_the_job_takes_no_message(start):
    await start()
    Path("lines").write_text("for another\n")
    with Path("lines").open() as lines:
        async with process("run", "sleep", '{"seconds": 0.3}', stdin=lines) as child:
            assert (await ending(child))[0] == 0
        assert lines.read() == "for another\n"


async def test_a_chat_on_a_terminal_lives_through_deploys(stack):
    async def deploy(source, port=0):
        Path("app.py").write_text(source)
        serving = serve_process("app.py", port=port, cwd=Path.cwd(), env=environment)
        return await stack.enter_async_context(serving)

    async def redeploy(server, source):
        server.terminate()
        await soon(server.wait())
        return await deploy(source, server.url.rpartition(":")[2].partition("/")[0])

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "ARCP_UNLOAD_AFTER": "0"}
    server = await deploy(APP)
    async with on_terminal("run", "deploy", "--url", server.url) as (child, terminal):
        await terminal.shows("Hello.\r\n> ")
        server = await redeploy(server, APP)
        terminal.type("42\n")
        await terminal.shows("Pay $5? (y/n)")
        await redeploy(server, APP.replace("$5?", "$5,000?"))
        terminal.type("y\n")
        await terminal.shows("Pay $5,000? (y/n)")
        terminal.type("n\n")
        await terminal.shows("Sure? (y/n)")
        terminal.type("y\n")
        assert await soon(child.wait()) == 0
    assert terminal.raw.count(b"Hello.") == 1
    async with arcp.connect(server.url) as session:
        job = await session.subscribe((await anext(session.jobs())).id)
        assert await soon(job.result()) == ["42", False, True]


async def test_an_event_during_the_prompt_gets_its_own_line(start):
    contexts = []

    async def listener(input, ctx):
        contexts.append(ctx)
        return await ctx.receive()

    await start(listener)
    async with on_terminal("run", "listener") as (child, terminal):
        await terminal.shows("> ")
        await contexts[0].log("meanwhile")
        await terminal.shows("meanwhile\r\n> ")
        terminal.type("back\n")
        await terminal.shows("back\r\n")
        assert await soon(child.wait()) == 0
