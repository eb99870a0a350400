import asyncio
import os
import signal
import socket
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import STDOUT

import pytest

import arcp
from tests.cli.processes import process
from tests.support.waiting import first, soon, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it finds processes in /proc")

APP = """
import asyncio, importlib, os, pathlib, sys, time
import arcp
import words

runtime = arcp.Runtime()

@runtime.agent
async def word(input):
    return words.WORD

@runtime.agent
async def lazy(input):
    import later
    return later.WORD

@runtime.agent(durable=True)
async def patient(input, ctx):
    before = await ctx.step("before", lambda: words.WORD)
    await ctx.log("waiting")
    return [before, await ctx.receive(), words.WORD]

@runtime.agent
async def gated(input, ctx):
    await ctx.log("started")
    while not os.path.exists("open"):
        await asyncio.sleep(0.01)
    return "finished"

@runtime.agent
def stubborn(input, ctx):
    ctx.log("started")
    time.sleep(60)

@runtime.agent
async def crash(input):
    os._exit(7)

@runtime.agent
async def author(input):
    os.makedirs("work", exist_ok=True)
    files = [pathlib.Path(name) for name in ("work/draft.py", "sketch.py", "unused.py")]
    for file in files:
        file.write_text("")
    importlib.invalidate_caches()
    importlib.import_module("sketch")
    sys.path.append("work")
    import draft
    for file in files:
        file.write_text("CHANGED = True")
"""

# An import stops here for as long as the file `hold` exists.
HOLD = """
import os, time
print("holding", flush=True)
while os.path.exists("hold"):
    time.sleep(0.01)
"""


class Command:
    """A running `arcp serve --reload`, with its stdout and stderr as one list of lines."""

    def __init__(self, child):
        self.child = child
        self.lines = []

    async def says(self, wanted):
        try:
            async with asyncio.timeout(60):
                while line := (await self.child.stdout.readline()).decode():
                    self.lines.append(line)
                    if wanted in line:
                        return line
        except TimeoutError:
            pass
        raise AssertionError(f"no {wanted!r} in {self.lines}")

    async def url(self):
        return (await self.says("Listening on")).split()[-1]

    def count(self, wanted):
        return sum(wanted in line for line in self.lines)

    def servers(self):
        """The arguments of each other process in the command's group."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if int(entry.name) != self.child.pid == os.getpgid(int(entry.name)):
                    found.append((entry / "cmdline").read_bytes())
        return [arguments for arguments in found if arguments]  # A zombie has none.

    async def ending(self):
        self.lines += (await soon(self.child.stdout.read())).decode().splitlines()
        status = await soon(self.child.wait())
        await until(lambda: not self.servers())
        assert not self.count("Traceback"), self.lines
        assert not list(Path("temporary").iterdir())
        return status


@asynccontextmanager
async def reloading(*arguments, port=0):
    environment = os.environ | {"TMPDIR": str(Path("temporary").resolve())}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    options = {"env": environment, "stderr": STDOUT, "start_new_session": True}
    async with process("serve", "--reload", "--port", str(port), *arguments, **options) as child:
        try:
            yield Command(child)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


@pytest.fixture(autouse=True)
def _project(_own_place):
    Path("temporary").mkdir()
    Path("app.py").write_text(APP)
    set_word("one")


def set_word(word, module="words", then=""):
    """Save as many editors do, by a rename."""
    Path("swap").write_text(f"WORD = {word!r}\n{then}")
    os.replace("swap", f"{module}.py")


@pytest.mark.parametrize("store", [(), ("--store", "memory")], ids=["default", "memory"])
async def test_a_durable_job_and_its_client_go_on_through_an_error_and_a_reload(store):
    async with reloading("app.py", "--token", "alice=s3cret", *store) as command:
        url = await command.url()
        async with arcp.connect(url, token="s3cret") as session:
            job = await session.submit("patient")
            await first(job, arcp.events.Log)
            Path("words.py").write_text("WORD = 'two'\ndef broken(:\n")
            assert f"{Path('words.py').resolve()}, line 2" in await command.says("SyntaxError")
            await command.says("still serving the previous version")
            assert await soon(session.invoke("word")) == "one"
            set_word("two")
            assert await command.url() == url
            await soon(job.send("hello"))
            assert await soon(job.result()) == ["one", "hello", "two"]
        (arguments,) = command.servers()
        assert b"s3cret" not in arguments
        command.child.terminate()
        assert await command.ending() == 0
    assert command.count("temporary file") == bool(store)
    assert Path(".arcp").exists() != bool(store)


async def test_a_schedule_that_cannot_run_leaves_the_previous_version_serving():
    # The policy fails on any event loop but that of its first call, as a pool of connections would.
    policy = """
loops = set()
async def policy(who):
    loops.add(asyncio.get_running_loop())
    return arcp.Policy(agents="word") if len(loops) == 1 else None
runtime = arcp.Runtime(policy=policy)
"""
    Path("app.py").write_text(APP.replace("runtime = arcp.Runtime()", policy))
    schedule = '[schedules.daily]\ncron = "@daily"\nprincipal = "local"\nagent = "{}"\n'
    async with reloading("app.py") as command:
        url = await command.url()
        async with arcp.connect(url, reconnect=False) as session:
            for agent, cause in ("wrod", "no agent named"), ("lazy", "does not let local run"):
                Path("swap").write_text(schedule.format(agent))
                os.replace("swap", "arcp.toml")
                assert cause in await command.says("arcp.toml: [schedules.daily]")
                await command.says("still serving the previous version")
                assert await soon(session.invoke("word")) == "one"
        Path("arcp.toml").write_text(schedule.format("word"))
        async with arcp.connect(await command.url()) as session:
            assert [one.name for one in await session.schedules()] == ["daily"]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "group"])
async def test_a_hang_up_leaves_no_temporary_store(send):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    try:
        async with reloading("app.py", "--store", "memory") as command:
            await command.url()
            send(command.child.pid, signal.SIGHUP)
            assert await command.ending() == 128 + signal.SIGHUP
    finally:
        signal.signal(signal.SIGHUP, before)


async def test_errors_at_the_first_start_and_a_crash_are_mended_by_saves():
    Path("arcp.toml").write_text('app = "app"\nttl = = 1\n')
    Path("words.py").unlink()
    async with reloading() as command:
        assert "line 2" in await command.says("arcp.toml")
        await command.says("not serving")
        Path("arcp.toml").write_text('app = "app"\n')
        assert "app.py, line 4" in await command.says("No module named 'words'")
        await command.says("not serving")
        set_word("new")
        url = await command.url()
        async with arcp.connect(url, reconnect=False) as session:
            with pytest.raises(arcp.Unavailable):
                await soon(session.invoke("crash"))
        await command.says("ended with status 7")
        Path("app.py").touch()
        assert await command.url() == url


async def test_only_the_app_s_own_modules_restart_it_and_a_burst_does_so_once():
    set_word("one", "later")
    async with reloading("app.py") as command, arcp.connect(await command.url()) as session:
        assert await soon(session.invoke("lazy")) == "one"
        await soon(session.invoke("author"))
        # With the same size and time, cached bytecode would pass for the new text.
        before = os.stat("later.py")
        for word in ("two", "six", "ten"):
            Path("swap").write_text(f"WORD = {word!r}\n")
            os.utime("swap", ns=(before.st_atime_ns, before.st_mtime_ns + 1))
            os.replace("swap", "later.py")
        await command.url()
        assert await soon(session.invoke("lazy")) == "ten"
        command.child.terminate()
        assert await command.ending() == 0
    assert [line for line in command.lines if "reloading" in line] == [
        "arcp: later.py changed; reloading\n"
    ]


async def test_a_save_during_a_reload_is_not_lost_and_plain_jobs_do_not_hold_it_up():
    async with reloading("app.py", "--grace", "1h") as command:
        async with arcp.connect(await command.url()) as session:
            job = await session.submit("stubborn")
            await first(job, arcp.events.Log)
            Path("hold").touch()
            set_word("two", then=HOLD)
            await command.says("holding")
            set_word("three")
            await soon(command.url())
            assert await soon(session.invoke("word")) == "three"
            with pytest.raises(arcp.InternalError):
                await soon(job.result())
        assert len(command.servers()) == 1


async def test_an_app_that_takes_a_lock_at_its_import_gets_it_from_the_previous_server():
    lock = "import fcntl\nfcntl.flock(held := open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    set_word("one", then=lock)
    async with reloading("app.py") as command:
        url = await command.url()
        set_word("two", then=lock)
        await command.says("stopping it to try again")
        assert await command.url() == url


@pytest.mark.parametrize(("presses", "status"), [(1, 0), (2, 130)])
async def test_ctrl_c_counts_once_although_it_reaches_both_processes(presses, status):
    async with reloading("app.py") as command, arcp.connect(await command.url()) as session:
        job = await session.submit("gated")
        await first(job, arcp.events.Log)
        os.killpg(command.child.pid, signal.SIGINT)
        await command.says("waiting up to 30 s")
        if presses == 2:
            os.killpg(command.child.pid, signal.SIGINT)
        else:
            Path("open").touch()
            assert await soon(job.result()) == "finished"
        assert await command.ending() == status


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
async def test_neither_the_serving_nor_the_loading_process_outlives_the_command(number, status):
    async with reloading("app.py", "--store", "memory") as command:
        await command.url()
        Path("hold").touch()
        set_word("two", then=HOLD)
        await command.says("holding")
        assert len(command.servers()) == 2
        command.child.send_signal(number)
        assert await command.ending() == status


async def test_an_app_that_issues_credentials_stays_in_memory_where_a_stop_revokes_them():
    issuer = "class Issuer:\n    issue = revoke = print\n"
    Path("app.py").write_text(f"import arcp\n{issuer}runtime = arcp.Runtime(credentials=Issuer())")
    async with reloading("app.py", "--store", "memory") as command:
        await command.says("jobs end at each reload")
        await command.url()
        assert not list(Path("temporary").rglob("*.db"))


async def test_a_port_that_is_taken_at_the_first_start_ends_the_command():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with reloading("app.py", port=taken.getsockname()[1]) as command:
            await command.says("cannot listen")
            assert await command.ending() == 2


async def test_what_no_save_could_mend_is_refused(cli):
    (await cli("serve", "app.py", "--reload", "--stdio")).refused("--reload", "--stdio")
    (await cli("serve", "app.py", "--reload", "--port", "many")).refused("--port")
    (await cli("serve", "app.py", "--reload", "--config", os.devnull)).refused("regular file")


async def test_without_watchfiles_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    for name in [name for name in sys.modules if name.startswith("arcp.cli.hosting.reloading")]:
        monkeypatch.delitem(sys.modules, name)
    (await cli("serve", "app.py", "--reload")).refused("install arcp with its `reload` extra")
