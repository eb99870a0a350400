"""What a team's daily questions cost as kept jobs pile up."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, nullcontext
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import arcp
from arcp.testing import ManualClock
from benchmarks.waiting import STORES, cap_memory, print_table
from tests.cluster.processes import run_script
from tests.support.postgres import Postgres
from tests.support.waiting import soon, until

FEW = 1000
DAYS = 50
FIRST_DAY = datetime(2030, 1, 1, 12, tzinfo=UTC)
OWNERS = ("ana", "ben", "cy", "dee", "eli")
AGENTS = ("order", "refund")
COST = Decimal("0.01")
OPEN = 50  # So many questions wait for the approver. They are the oldest jobs.
APPROVED_EACH = 50  # She has answered one job in so many.
PAGE = 200
AT_ONCE = 200
ROUNDS = 300
MOST = 2.0
PATIENCE = 3600


async def work(asks: bool, ctx: arcp.Context) -> None:
    await ctx.spend(COST)
    if asks:
        await ctx.ask("Go on?", bool, approvers=["carol"])


def policy(principal: arcp.Principal) -> arcp.Policy:
    return arcp.Policy(watch="*" if principal.name == "operator" else ())


class Company:
    """A runtime on a socket, whose store is filled by real jobs over `DAYS` of its clock."""

    def __init__(self, store: str | None, jobs: int, stack: AsyncExitStack) -> None:
        self.jobs = jobs
        self._clock = ManualClock(FIRST_DAY.timestamp())
        self._stack = stack
        self._runtime = arcp.Runtime(
            store=store,
            auth=lambda token: arcp.Principal(token),
            policy=policy,
            clock=self._clock,
            ttl=timedelta(days=365),
        )
        for name in AGENTS:
            self._runtime.agent(name=name)(work)
        self._runtime.agent(name="waiting", durable=True)(work)

    async def fill(self) -> None:
        self._url = (await self._stack.enter_async_context(self._runtime.serve(port=0))).url
        async with self._runtime.connect(OWNERS[0]) as session:
            for _ in range(OPEN):
                await session.submit("waiting", True)
        for day in range(DAYS):
            await self._work(range(day * self.jobs // DAYS, (day + 1) * self.jobs // DAYS))
            self._clock.advance(timedelta(days=1))
            if self.jobs > FEW:
                print(f"\rDay {day + 1} of {DAYS}", end="", file=sys.stderr)
        self.owner, self.operator, self.approver = [
            await self._stack.enter_async_context(arcp.connect(self._url, token=name))
            for name in (OWNERS[0], "operator", "carol")
        ]
        await until(lambda: count(self.approver, status="input_required"))

    async def _work(self, numbers: range) -> None:
        async with AsyncExitStack() as day:
            *owners, carol = [
                await day.enter_async_context(self._runtime.connect(name))
                for name in (*OWNERS, "carol")
            ]
            todo = iter(numbers)

            async def worker() -> None:
                for number in todo:
                    await run_job(owners[number % len(owners)], carol, number)

            await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


async def run_job(owner: arcp.Session, approver: arcp.Session, number: int) -> None:
    asks, labels = number % APPROVED_EACH == 0, {"order": str(number), "region": "north"}
    job = await owner.submit(AGENTS[number % len(AGENTS)], asks, labels=labels)
    if asks:
        async for event in job.events():
            if isinstance(event, arcp.events.InputRequired):
                await (await approver.subscribe(job.id)).answer(event.request_id, True)
    await job


async def count(session: arcp.Session, **filters: object) -> int:
    """Of the first page."""
    found = 0
    async with aclosing(session.jobs(**filters)) as jobs:  # type: ignore[arg-type]
        async for _ in jobs:
            if (found := found + 1) == PAGE:
                break
    return found


# Each returns whether its answer was right.


async def owners_page(company: Company) -> bool:
    return await count(company.owner, labels={"region": "north"}) == PAGE


async def operators_page(company: Company) -> bool:
    return await count(company.operator, labels={"region": "north"}) == PAGE


async def oldest_order(company: Company) -> bool:
    return await count(company.operator, labels={"order": "1"}) == 1


async def two_labels(company: Company) -> bool:
    return await count(company.operator, labels={"order": "1", "region": "north"}) == 1


async def open_questions(company: Company) -> bool:
    return await count(company.approver, status="input_required") == OPEN


async def month(company: Company) -> bool:
    rows = await company.operator.usage(since=date(2030, 1, 1), until=date(2030, 2, 1))
    jobs = OPEN + 31 * company.jobs // DAYS
    spent = sum(row.spent["USD"] for row in rows)
    return sum(row.jobs for row in rows) == jobs and spent == jobs * COST


QUESTIONS: dict[str, Callable[[Company], Awaitable[bool]]] = {
    f"An owner's page of {PAGE} by a label that all jobs have": owners_page,
    "The same for an operator, over five principals": operators_page,
    "The oldest job by its order number": oldest_order,
    "The same, by that and the common label": two_labels,
    f"An approver's {OPEN} open questions": open_questions,
    "A month's usage by principal and agent": month,
}


async def medians(ask: Callable[[Company], Awaitable[bool]], pair: list[Company]) -> list[float]:
    """In turns, so that a change in the machine's load falls on both sizes alike."""
    times: list[list[float]] = [[] for _ in pair]
    for _ in range(ROUNDS):
        for company, taken in zip(pair, times, strict=True):
            began = time.perf_counter()
            if not await soon(ask(company)):
                raise SystemExit(f"{ask.__name__} is wrong with {company.jobs:,} jobs")
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken) for taken in times]


async def measure(name: str, many: int) -> dict[str, list[float]]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Postgres(synced=True) if name == "postgres" else nullcontext() as database,
    ):
        async with AsyncExitStack() as stack:
            pair = []
            for jobs in (FEW, many):
                store = f"sqlite:///{directory}/{jobs}.db" if name == "sqlite" else None
                pair.append(Company(database.new_store() if database else store, jobs, stack))
                await soon(pair[-1].fill(), PATIENCE)
            print(file=sys.stderr)
            return {what: await medians(ask, pair) for what, ask in QUESTIONS.items()}


async def main(options: argparse.Namespace) -> int:
    table: dict[str, dict[str, str]] = {}
    worst = 0.0
    for name in options.stores:
        for what, (few, many) in (await measure(name, options.jobs)).items():
            figure = f"{few * 1000:.2f} → {many * 1000:.2f} ({many / few:.2f})"
            table.setdefault(what, {})[name] = figure
            worst = max(worst, many / few)
    print(f"Median ms with {FEW:,} → {options.jobs:,} jobs kept, and their ratio\n")
    print_table(table, options.stores)
    return int(worst > MOST)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/benchmark history", description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    parser.add_argument("--jobs", type=int, default=1_000_000, help="that the larger store keeps")
    arguments = parser.parse_args()
    if arguments.jobs <= FEW or arguments.jobs % DAYS:
        parser.error(f"--jobs must be over {FEW}, and a multiple of {DAYS}")
    cap_memory()
    run_script(lambda: main(arguments), *(["initdb"] if "postgres" in arguments.stores else []))
