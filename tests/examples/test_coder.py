"""The coding agent, with a mock model and a real sandbox."""

import os
import sys

import pytest

import arcp
from arcp.testing import Harness
from tests.examples.test_examples import EXAMPLES, endpoint, load, run  # noqa: F401
from tests.sandbox.proxied import opened_world
from tests.support.daemon import require
from tests.support.upstream import ToolCall
from tests.support.waiting import soon


@pytest.fixture
def model(endpoint, monkeypatch):  # noqa: F811
    require("bwrap", "bash", "git")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    return endpoint


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def shell(command):
    return ToolCall("shell", command=command)


def submit(session, work, **options):
    lease = session.agents[0].needs | {"fs.write": [f"{work}/**"]}
    return session.submit("coder", {"repository": work, "goal": "Go.", **options}, lease=lease)


async def told(model, work, *commands, **options):
    """What the model is told of each command."""
    model.script = [list(map(shell, commands))]
    async with load("coder")["runtime"].connect() as session:
        await soon(await submit(session, work, **options), 60)
    return model.requests[-1].tool_results


def test_its_documented_command_mends_a_failing_test(model, work):
    (work / "add.py").write_text("def add(a, b):\n    return a - b\n")
    (work / "test_add.py").write_text("from add import add\ndef test(): assert add(2, 1) == 3\n")
    run("sh", "-c", "git init && git add .", cwd=work)
    test = shell("python -B -m pytest -q --disable-plugin-autoload")
    model.script = [test, shell("sed -i 's/a - b/a + b/' add.py && git diff"), test, "Mended."]
    lines = load("coder")["__doc__"].strip().splitlines()[-2:]
    assert all(line.strip() in (EXAMPLES / "README.md").read_text() for line in lines)
    command = "\n".join(lines).replace("/tmp/work", str(work))
    assert run("sh", "-c", command, cwd=EXAMPLES.parent).strip() == "Mended."
    before, edit, after = model.requests[-1].tool_results
    assert "1 failed" in before and before.endswith("[exit status 1]")
    assert "+    return a + b" in edit
    assert "1 passed" in after and after.endswith("[exit status 0]")
    assert "a + b" in (work / "add.py").read_text()


async def test_a_command_cannot_reach_outside_the_lease(model, work):
    require("curl")
    (beside := work.with_name("beside")).write_text("private")
    async with opened_world() as world:
        server = await world.origin(echoes=True)
        commands = f"cat {beside}", f"echo x > {beside}", f"curl -fsS --noproxy '' {server.url}"
        read, write, fetch = await told(model, work, *commands)
    assert "No such file" in read and "Read-only" in write and "403" in fetch
    assert beside.read_text() == "private" and not server.wires


async def test_the_model_gets_only_the_end_of_a_flood(model, work):
    [flood] = await told(model, work, "seq 500000; seq 500000 >&2")
    assert len(flood) < 17_000 and flood.endswith("500000\n\n[exit status 0]")


async def test_the_model_is_told_of_a_timeout(model, work):
    [late] = await told(model, work, "sleep 60", timeout=0.1)
    assert late.endswith("[bash did not end within 0.1 s]")


async def test_a_model_that_never_stops_runs_out_of_money(model, work):
    model.script, model.input_tokens = lambda _: shell("echo again >> log"), 500_000
    async with load("coder")["runtime"].connect() as session:
        with pytest.raises(arcp.BudgetExhausted):
            await soon(await submit(session, work), 60)
    assert 1 < len((work / "log").read_text().split()) <= len(model.requests) < 10


async def test_no_command_runs_twice_after_a_crash(model, work):
    def turn(request):
        if request.tool_results:
            return "Done."
        model.hold(times=1)
        return shell("echo once >> log")

    model.script = turn
    async with Harness() as harness:
        job = await submit(await harness.connect(load("coder")["runtime"]), work)
        await model.holding()
        await harness.restart(crash=True)
        assert await soon(job.result()) == "Done."
    assert (work / "log").read_text() == "once\n"
