"""In a durable agent, a `ctx.run` that has ended is not run again."""

import asyncio
import sys
from dataclasses import astuple
from decimal import Decimal

import pytest

import arcp
from tests.durable.deployment import Deployment, answer, question, warnings
from tests.support.upstream import MockUpstream
from tests.support.waiting import soon, until

pytestmark = pytest.mark.usefixtures("bubblewrap")

ASK_A_MODEL = """
import json, os, urllib.request
body = json.dumps({"model": "small", "messages": [{"role": "user", "content": "Hi"}]}).encode()
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"], end="")
"""


class Bench(Deployment):
    """Its programs note each of their starts in a file."""

    def __init__(self, store, stack, directory):
        super().__init__(store, stack)
        self.directory = directory
        self.lease = {"fs.write": [f"{directory}/**"]}

    def program(self, name, then="cat /proc/sys/kernel/random/uuid"):
        return ["sh", "-c", f"cd {self.directory}; echo {name} >> starts; {then}"]

    def starts(self):
        starts = self.directory / "starts"
        return sorted(starts.read_text().split()) if starts.exists() else []

    async def begin(self, agent, **options):
        await self.start(agent, durable=True, settings={"unload_after": 0})
        return await self.submit(agent, **{"lease": self.lease} | options)

    async def replay(self, job):
        """Take an agent that asks twice through an unload and a crash, to its result."""
        await question(job, "one")
        await self.unloaded(job)
        await answer(job, "one", "")
        await question(job, "two")
        await self.restart(crash=True)
        await answer(job, "two", "")
        result = await soon(job.result())
        assert await warnings(job) == []
        return result


@pytest.fixture
def bench(sqlite_store, stack, tmp_path):
    (tmp_path / "work").mkdir()
    return Bench(sqlite_store, stack, tmp_path / "work")


async def ask_twice(ctx):
    await ctx.ask("one")
    await ctx.ask("two")


async def test_each_replay_gets_the_same_outcomes_however_the_calls_are_made(bench):
    seen = []

    async def it(_, ctx):
        async def tool(name: str) -> str:
            return (await ctx.run(bench.program(name))).stdout

        done = [await ctx.run(bench.program("alone", "printf 'caf\\351'; echo no >&2; exit 3"))]
        done += await asyncio.gather(*(ctx.run(bench.program(name)) for name in "aaab"))
        done += await asyncio.gather(tool("c"), tool("c"))
        done.append(await ctx.step("step", tool, "stepped"))
        done.append(await ctx.guard(tool)("guarded"))
        seen.append(done)
        await ask_twice(ctx)

    await bench.replay(await bench.begin(it, lease=bench.lease | {"tool.call": ["tool"]}))
    assert bench.starts() == ["a", "a", "a", "alone", "b", "c", "c", "guarded", "stepped"]
    assert len(seen) >= 3 and all(done == seen[0] for done in seen)
    assert len(set(seen[0])) == 9
    assert astuple(seen[0][0]) == (3, "caf\ufffd", "no\n", False)


async def test_a_timeout_is_raised_again_without_a_run(bench):
    seen = []

    async def it(_, ctx):
        with pytest.raises(arcp.Timeout) as raised:
            await ctx.run(bench.program("slow", "echo so far; sleep 60"), timeout=0.3)
        seen.append((raised.value.details, bench.starts()))
        await ask_twice(ctx)

    await bench.replay(await bench.begin(it))
    assert len(seen) >= 3 and all(one == seen[0] for one in seen)


@pytest.mark.parametrize("caller", ["def", "asyncio.run"])
async def test_it_is_recorded_from_a_thread(bench, caller):
    seen = []

    def plain(_, ctx):
        seen.append(ctx.run(bench.program("once")))
        ctx.ask("one")
        ctx.ask("two")

    async def threaded(_, ctx):
        seen.append(await asyncio.to_thread(lambda: asyncio.run(ctx.run(bench.program("once")))))
        await ask_twice(ctx)

    await bench.replay(await bench.begin(plain if caller == "def" else threaded))
    assert bench.starts() == ["once"]
    assert len(seen) >= 3 and len(set(seen)) == 1


async def test_only_the_run_that_a_crash_cut_off_runs_again(bench):
    async def it(_, ctx):
        cut = bench.program("cut", "[ -e go ] || sleep 60")
        await ctx.run(bench.program("done"))
        return (await ctx.run(cut)).returncode

    job = await bench.begin(it)
    await until(lambda: "cut" in bench.starts())
    await bench.stop(crash=True)
    (bench.directory / "go").touch()
    await bench.resume()
    assert await soon(job.result()) == 0
    assert bench.starts() == ["cut", "cut", "done"]


async def test_a_job_stays_loaded_while_its_program_runs(bench):
    async def it(_, ctx):
        held = bench.program("held", "until [ -e go ]; do sleep 0.01; done")
        await asyncio.gather(ctx.run(held), ask_twice(ctx))

    async def idle(_, ctx):
        await ctx.ask("one")

    await bench.start(it, idle, durable=True, settings={"unload_after": 0})
    job = await bench.submit(it, lease=bench.lease)
    await until(bench.starts)
    await answer(job, "one", "")
    await question(job, "two")
    await bench.unloaded(await bench.submit(idle))  # It began to wait later.
    assert job.id in bench.node.jobs
    (bench.directory / "go").touch()
    await bench.unloaded(job)
    await answer(job, "two", "")
    await soon(job.result())
    assert bench.starts() == ["held"]


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside a wait"])
async def test_a_programs_model_call_is_charged_once(bench, stack, beside):
    upstream, price = stack.enter_context(MockUpstream()), {"input": "1", "output": "4"}
    bench.routes = [dict(pattern="*", api="openai", price=arcp.Price(**price), **upstream.openai)]

    async def it(_, ctx):
        said = []
        for _ in range(2):
            running = ctx.run([sys.executable, "-c", ASK_A_MODEL])
            done, *_ = await asyncio.gather(running, ctx.sleep(0)) if beside else [await running]
            said.append(done.stdout or done.stderr)
            await ctx.ask(("one", "two")[len(said) - 1])
        return said, str(ctx.budget["USD"])

    job = await bench.begin(it, lease={"model.use": ["small"]}, budget="USD:1")
    said, left = await bench.replay(job)
    assert said == [request.text for request in upstream.requests]
    assert Decimal(left) == 1 - sum(one.usage.cost(**price) for one in upstream.requests)
