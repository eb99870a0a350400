"""The agents of a chaos run. Each start is noted in a file that the runtime knows nothing of."""

import asyncio
import os

import arcp
from tests.chaos import hooks
from tests.chaos.books_audit import PERIOD, SCHEDULES
from tests.chaos.callers import PRINCIPAL, spend
from tests.chaos.saga import errand, saga

TOKEN = "chaos"

# With so short an `unload_after`, some waits end in memory and the others in a replay.
runtime = arcp.Runtime(
    tokens={TOKEN: PRINCIPAL}, heartbeat=1, node_timeout=2, max_running=24, unload_after=0.02
)
for agent in (saga, errand):
    runtime.agent(durable=True, retries=1000)(agent)
runtime.on("question")(hooks.on_question)
runtime.on("end")(hooks.on_end)


@runtime.agent(name="once")
@runtime.agent(name="again", retries=1000)
async def work(order: dict[str, float], ctx: arcp.Context) -> dict[str, int]:
    number = int(order["number"])
    with open(os.environ["CHAOS_STARTS"], "a") as starts:
        starts.write(f"{number} {ctx.job_id} {ctx.attempt}\n")
    await spend(ctx)
    for index in range(int(order["events"])):
        await ctx.log(f"{ctx.attempt} {index}")
        await asyncio.sleep(order["delay"])
    await spend(ctx)
    return {"number": number, "attempt": ctx.attempt}


@runtime.agent(retries=1000)
async def chime(input: None, ctx: arcp.Context) -> None:
    await spend(ctx)


for name, second in SCHEDULES.items():
    cron = f"{second}-59/{PERIOD} * * * * *"
    runtime.schedule(name, "chime", cron=cron, principal=PRINCIPAL, overlap="allow")
