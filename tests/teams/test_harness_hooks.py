"""A hook that connects to its runtime, in a user's test and under `arcp run --app`."""

import arcp
from arcp.testing import Harness
from tests.cli.processes import ending, process
from tests.support.waiting import soon, until

FAILING = """
import arcp

runtime = arcp.Runtime()

@runtime.agent
async def work(input):
    return 1

@runtime.on("end")
async def tell(job):
    raise ConnectionError
"""


async def test_a_hook_reaches_the_harness_and_not_the_real_store(tmp_path):
    runtime, results = arcp.Runtime(store=f"sqlite:///{tmp_path}/real.db"), []

    @runtime.agent
    async def refund(order: str) -> str:
        return order

    @runtime.on("end")
    async def ledger(job: arcp.JobInfo) -> None:
        async with runtime.connect(job.principal) as session:
            results.append(await (await session.subscribe(job.id)))

    async with Harness() as harness:
        await soon((await harness.connect(runtime)).invoke("refund", "A-17"))
        await until(lambda: results)
    assert results == ["A-17"]
    assert list(tmp_path.iterdir()) == []


async def test_an_embedded_run_says_that_a_call_is_lost(tmp_path):
    (tmp_path / "app.py").write_text(FAILING)
    async with process("run", "work", "--app", "app.py", cwd=tmp_path) as child:
        status, out, err = await ending(child)
    assert (status, out.strip()) == (0, b"1")
    assert "loses" in err and "tell" in err and "Traceback" not in err
