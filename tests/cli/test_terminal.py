"""What only a real process shows: terminals, signals and pipes."""

import asyncio
import os
import signal
import sys

import pytest

from tests.cli.processes import ending, on_terminal, process
from tests.support.waiting import collect, soon, until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a pty")

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b2J"


async def only_job(session):
    (job,) = await until(lambda: collect(session.jobs()), 60)
    return await session.subscribe(job.id)


async def test_a_terminal_gets_a_bar_and_questions_but_no_control_from_the_agent(start):
    go_on = asyncio.Event()

    async def deploy(input, ctx):
        await ctx.log(HOSTILE)
        await ctx.progress(1, 4, units="hosts", message=HOSTILE)
        await go_on.wait()
        approved = await ctx.ask(f"{HOSTILE} Deploy?", bool)
        name = await ctx.ask("Name?")
        await ctx.write(f"{HOSTILE} {approved} {name}")

    session = await (await start(deploy)).connect()
    async with on_terminal("run", "deploy") as (child, terminal):
        await terminal.shows("25%")
        await terminal.shows("1/4 hosts")
        terminal.type("n\n")  # before the question: not an answer to it
        go_on.set()
        await terminal.shows("Deploy? (y/n)")
        terminal.type("maybe\n")
        await terminal.shows("yes or no")
        await terminal.shows("Deploy? (y/n)")
        terminal.type("y\n")
        await terminal.shows("Name?")
        job = await only_job(session)
        await job.answer((await job.info()).questions[0], "from elsewhere")
        await terminal.shows("\\x1b[2J\\x9b2J True from elsewhere\r\n")
        assert await soon(child.wait()) == 0
    assert not any(code in terminal.raw for code in (b"\x1b]", b"\x07", b"\x1b[2J", b"\xc2\x9b"))
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")  # the cursor is back


async def test_a_terminal_is_spared_binary_data(start):
    await start()
    async with on_terminal("run", "blob", '{"bytes": 100000}') as (child, terminal):
        await terminal.shows("100.0 kB of binary data not shown")
        assert await soon(child.wait()) == 0
    assert b"\\x" not in terminal.raw


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_cancels_the_job(start, number):
    session = await (await start()).connect()
    async with process("run", "ticker", '{"delay": 600}') as child:
        assert b"tick 0" in await soon(child.stderr.readline(), 60)
        child.send_signal(number)
        status, out, err = await ending(child)
    job = await only_job(session)
    assert (status, out, err) == (128 + number, b"", f"arcp: interrupted; {job.id} is cancelled\n")
    assert (await job.info()).status == "cancelled"


class SlowIssuer:
    """Holds back a job's acceptance."""

    def __init__(self):
        self.asked, self.go_on = asyncio.Event(), asyncio.Event()

    async def issue(self, request):
        self.asked.set()
        await self.go_on.wait()

    async def revoke(self, id):
        pass


@pytest.mark.parametrize("patient", [True, False])
async def test_ctrl_c_before_the_acceptance_still_cancels_unless_repeated(start, patient):
    issuer = SlowIssuer()
    session = await (await start(credentials=issuer)).connect()
    async with process("run", "sleep", '{"seconds": 600}', "--budget", "USD:1") as child:
        await soon(issuer.asked.wait(), 60)
        child.send_signal(signal.SIGINT)
        assert b"as soon as the job is accepted" in await soon(child.stderr.readline())
        if patient:
            issuer.go_on.set()
        else:
            child.send_signal(signal.SIGINT)
        status, _, err = await ending(child)
    issuer.go_on.set()
    assert (status, "is cancelled" in err) == (130, patient)
    if patient:
        assert (await (await only_job(session)).info()).status == "cancelled"


async def test_ctrl_c_leaves_a_job_that_is_only_awaited(start):
    job = await (await (await start()).connect()).submit("ask")
    async with process("result", job.id) as child:
        assert b"What is your name?" in await soon(child.stderr.readline(), 60)
        child.send_signal(signal.SIGINT)
        status, _, err = await ending(child)
    assert status == 130 and f"arcp answer {job.id}" in err
    assert (await job.info()).status == "input_required"


async def test_a_reader_that_leaves_ends_the_command_and_the_job_quietly(start):
    async def endless(input):
        while True:
            yield "y\n" * 1000
            await asyncio.sleep(0.01)

    session = await (await start(endless)).connect()
    reader, writer = os.pipe()
    os.close(reader)
    async with process("run", "endless", stdout=writer) as child:
        os.close(writer)
        assert await ending(child) == (141, None, "")
    assert (await (await only_job(session)).info()).status == "cancelled"


async def test_input_and_artifacts_come_from_stdin(start):
    session = await (await start()).connect()
    async with process("run", "echo", "-", stdin=asyncio.subprocess.PIPE) as child:
        assert await ending(child, '["é"]\r\n'.encode("utf-16")) == (0, '["é"]\n'.encode(), "")
    async with process("artifact", "put", "-", stdin=asyncio.subprocess.PIPE) as child:
        _, uri, _ = await ending(child, b"\0\xff")
    assert await session.fetch_artifact(uri.decode().strip()) == b"\0\xff"
