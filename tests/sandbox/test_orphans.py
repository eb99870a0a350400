"""No program outlives a runtime that is killed, and no runtime keeps anything of a program."""

import asyncio
import json
import signal
import sys
from contextlib import suppress

import psutil
import pytest

import arcp
from tests.cluster.processes import NodeProcess, running
from tests.support.serving import ROOT
from tests.support.waiting import soon, until

pytestmark = pytest.mark.usefixtures("bubblewrap")

APP = """
import arcp
runtime = arcp.Runtime()
script = '''
exec 9>> lock.$0
if [ -e up.$0 ]; then flock -n 9 && echo alone || echo overlap; exit; fi
flock 9; trap '' TERM HUP; exec >&- 2>&-; sleep 60 & : > up.$0; wait
'''
for name, sandbox in (("plain", False), ("boxed", True)):
    runtime.command(name, ["sh", "-c", script, name], cwd="work", retries=1, sandbox=sandbox)
runtime.command("escapes", ["sh", "-c", "setsid sh -c 'echo $$ > pid; exec sleep 60' & wait"])
"""


@pytest.fixture(params=["asyncio", "uvloop"])
def loop_name(request):
    return pytest.importorskip(request.param).__name__


async def report_of(module, *arguments, within=()):
    python = [sys.executable, "-Werror", "-m", f"tests.sandbox.{module}"]
    process = await asyncio.create_subprocess_exec(
        *(*within, *python, *map(str, arguments)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=ROOT,
    )
    try:
        report, complaints = await soon(process.communicate(), 100)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    assert (process.returncode, complaints.decode()) == (0, "")
    return json.loads(report)


async def test_no_process_survives_a_kill_at_any_moment(loop_name):
    report = await report_of("killing", 100, 1, loop_name)
    assert report["left"] == []
    assert {"0", "3"} <= set(report["programs running"])


async def test_nor_where_the_kernel_cannot_kill_a_group(loop_name):
    assert (await report_of("killing", 10, 1, loop_name, "watcher"))["left"] == []


@pytest.mark.parametrize("variant", ["forks", "cancels"])
async def test_nor_beside_a_forked_child_or_during_a_grace(loop_name, variant):
    report = await report_of("killing", 2, 1, loop_name, variant)
    assert (report["left"], report["forked"]) == ([], 2 * (variant == "forks"))


async def test_a_retry_runs_alone_and_only_an_unsandboxed_setsid_gets_away(
    tmp_path, sqlite_store, stack
):
    (tmp_path / "app.py").write_text(APP)
    (work := tmp_path / "work").mkdir()
    node = NodeProcess("app.py", sqlite_store, cwd=tmp_path)
    await stack.enter_async_context(running(node))
    session = await stack.enter_async_context(arcp.connect(node.url))
    lease, pid = {"fs.write": [f"{work}/**"]}, tmp_path / "pid"
    jobs = [await session.submit(name, lease=lease) for name in ("plain", "boxed")]
    await session.submit("escapes")
    escaped = psutil.Process(int(await until(lambda: pid.exists() and pid.read_text())))
    stack.callback(escaped.send_signal, signal.SIGKILL)
    await until(lambda: len(list(work.glob("up.*"))) == 2)
    await node.kill()
    await node.start()
    assert [await soon(job.result()) for job in jobs] == ["alone\n"] * 2
    assert escaped.status() != psutil.STATUS_ZOMBIE


async def test_programs_leave_no_descriptor_task_or_zombie_even_to_a_process_1(loop_name):
    as_process_1 = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    assert await report_of("leaking", loop_name, within=as_process_1) == {}
