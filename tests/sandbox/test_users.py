"""What a program can reach from a real runtime that runs as root, or as an ordinary user."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import arcp
from arcp import events
from tests.support.daemon import require
from tests.support.serving import ROOT
from tests.support.waiting import first, soon, until

pytestmark = pytest.mark.usefixtures("bubblewrap")

APP = """
import arcp
runtime = arcp.Runtime()
limits = arcp.Sandbox(memory=64 * 1024**2, processes=8, cpu=0.3)
runtime.command("command", lambda script: ["sh", "-c", script], sandbox=True)

@runtime.agent
async def sh(script, ctx):
    return await ctx.run(["sh", "-c", script])

@runtime.agent
async def limited(argv, ctx):
    return await ctx.run(argv, sandbox=limits)
"""
# Python and the code may lie below a directory that only root may enter. In a mount namespace of
# its own, this covers each such directory with an open one that holds only what is needed.
AS_NOBODY = """
import ctypes, os, pwd, sys
def call(name, *arguments):
    assert getattr(ctypes.CDLL(None), name)(*arguments) == 0, (name, arguments)
def mount(source, target, kind, flags):
    call("mount", source.encode(), target.encode(), kind, ctypes.c_ulong(flags), None)
NEW_MOUNTS, BIND, RECURSIVE, PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
call("unshare", NEW_MOUNTS)
mount("none", "/", None, RECURSIVE | PRIVATE)
os.umask(0o022)
needed = {path: os.open(path, os.O_PATH) for path in sys.argv[1].split(os.pathsep)}
for path, descriptor in needed.items():
    parts = path.split("/")
    for parent in ("/".join(parts[:depth]) for depth in range(2, len(parts))):
        if os.path.exists(parent) and not os.stat(parent).st_mode & 1:
            mount("tmpfs", parent, b"tmpfs", 0)
for path, descriptor in needed.items():
    if not os.path.exists(path):
        os.makedirs(path)
        mount(f"/proc/self/fd/{descriptor}", path, None, BIND | RECURSIVE)
nobody = pwd.getpwnam("nobody")
os.setgroups([]), os.setgid(nobody.pw_gid), os.setuid(nobody.pw_uid)
os.execv(sys.argv[2], sys.argv[2:])
"""


class Site:
    def __init__(self, session, home, uid):
        self.session, self.home, self.uid = session, home, uid

    async def run(self, agent, input, lease=None):
        return await soon(self.session.invoke(agent, input, lease=lease), 60)

    async def allows(self, script, lease=None):
        return (await self.run("sh", f"cd {self.home}; {script}", lease))["returncode"] == 0


@pytest.fixture(params=["root", "nobody"] if os.getuid() == 0 else ["oneself"])
async def site(request, stack):
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="arcp-user-"))).resolve()
    for name in ("app/app.py", "data/read/file", "data/write/file", "data/private/file"):
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(APP if name.endswith(".py") else "text")
    command = [sys.executable, "-B", "-m", "arcp", "serve", "app.py", "--port", "0"]
    command += ["--store", f"sqlite:///{home}/data/jobs.db"]
    if request.param == "nobody":
        for path in [home, *home.rglob("*")]:
            shutil.chown(path, "nobody")
        needed = sorted(map(os.path.realpath, {sys.prefix, sys.base_prefix, ROOT, home}))
        command = [sys.executable, "-I", "-c", AS_NOBODY, os.pathsep.join(needed), *command]
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "PLAIN": "needle"}
    process = await asyncio.create_subprocess_exec(
        *command, cwd=home / "app", env=env, stdout=asyncio.subprocess.PIPE
    )
    stack.push_async_callback(lambda: soon(process.communicate()))
    stack.callback(lambda: process.returncode is None and process.kill())
    url = (await soon(process.stdout.readline(), 60)).decode().split()[-1]
    return Site(await stack.enter_async_context(arcp.connect(url)), home, home.stat().st_uid)


async def serving(stack, heard):
    async def answer(reader, writer):
        heard.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await stack.enter_async_context(await asyncio.start_server(answer, "127.0.0.1"))
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def check_files(site):
    data = site.home / "data"
    lease = {"fs.read": [f"{data}/read/**"], "fs.write": [f"{data}/write/**"]}
    assert await site.allows("cp data/read/file data/write/copy", lease)
    assert (data / "write/copy").stat().st_uid == site.uid
    for script in (
        "cat data/private/file",
        "cat app/app.py",
        "ln -s ../private/file data/write/link; cat data/write/link",
        "echo > data/read/file",
        "echo > data/private/file",
        "echo > data/new",
    ):
        assert not await site.allows(script, lease), script
    assert {path.read_text() for path in data.glob("*/file")} == {"text"}
    assert not (data / "new").exists()


async def check_the_runtimes_own(site):
    lease = {"fs.write": [f"{site.home}/data/**"]}
    assert b"SQLite" in (site.home / "data/jobs.db").read_bytes()
    assert await site.allows("grep -rq text data", lease)
    assert not await site.allows("grep -rq -e SQLite -e arcp_jobs data", lease)
    assert not await site.allows("rm data/jobs.db", lease)
    for agent in ("sh", "command"):
        seen = str(await site.run(agent, "cat /proc/[0-9]*/environ | tr '\\0' ' '"))
        assert "ARCP_JOB_ID" in seen and "needle" not in seen


async def check_servers(site, stack):
    heard = []
    named, other = await serving(stack, heard), await serving(stack, heard)
    lease = {"net.fetch": [f"{named}/open/**"]}
    assert await site.allows(f"curl -f {named}/open/a", lease)
    for target in (f"{named}/shut", f"{other}/open/b", f"--noproxy '*' {named}/open/c"):
        assert not await site.allows(f"curl -f {target}", lease), target
    assert not await site.allows(f"curl -f {named}/open/d")
    assert heard == ["/open/a"]


async def check_limits(site):
    python = [sys.executable, "-S", "-c"]
    assert (await site.run("limited", [*python, "bytearray(30 << 20)"]))["returncode"] == 0
    for argv, complaint in (
        ([*python, "bytearray(99 << 20)"], "MemoryError"),
        (["sh", "-c", "while :; do :; done"], "cpu limit"),
        (
            ["sh", "-c", "for n in $(seq 20); do sleep 60 & done; wait"],
            "fork" if site.uid else "processes limit",
        ),
    ):
        assert complaint in (await site.run("limited", argv))["stderr"]


async def check_a_cancel(site):
    place = site.home / "data/write"
    script = f"trap ': > {place}/trapped' TERM; echo up >&2; sleep 60 & wait"
    job = await site.session.submit("command", script, lease={"fs.write": [f"{place}/**"]})
    await first(job, events.Log)
    await job.cancel()
    await until((place / "trapped").exists)


async def test_a_program_has_what_its_lease_allows_and_no_more(site, stack):
    require("curl")
    await check_files(site)
    await check_the_runtimes_own(site)
    await check_servers(site, stack)
    await check_limits(site)
    await check_a_cancel(site)
