"""The jobs of a run: submitting and following them, and reading back what became of them."""

import asyncio
import json
import re

import arcp
from arcp.store.store import open_store
from arcp.wire import records
from tests.chaos import saga_workload
from tests.chaos.audit import Case
from tests.chaos.callers import PATIENCE, budget_for, insist
from tests.chaos.saga_audit import SagaCase


def plan_jobs(random, count):
    return [_plan_job(random, number) for number in range(count)]


def _plan_job(random, number):
    agent = random.choice(["once", "again", "saga"])
    if agent == "saga":
        return saga_workload.plan_job(random, number)
    return Case(
        number,
        agent=agent,
        events=random.randint(0, 10),
        delay=random.choices([0, 0.002, 0.02, 0.2], [40, 40, 18, 2])[0],
        watched=random.random() < 0.2,
    )


async def see_through(case, submitter, watcher):
    if isinstance(case, SagaCase):
        await saga_workload.see_through(case, submitter, watcher)
        return
    try:
        async with asyncio.timeout(PATIENCE):
            order = {"number": case.number, "events": case.events, "delay": case.delay}
            options = {"idempotency_key": str(case.number), **budget_for(case.number)}
            job = await insist(lambda: submitter.submit(case.agent, order, **options))
            case.job_id = job.id
            handles = [job]
            if case.watched:
                handles.append(await insist(lambda: watcher.subscribe(job.id)))
            case.seen = [await _follow(handle) for handle in handles]
    except (TimeoutError, arcp.RequestTimeout):
        return
    except arcp.ARCPError as error:
        case.seen = [[("error", repr(error))]]
    case.hung = False


async def _follow(job):
    stream = []
    try:
        async for event in job.events():
            if not isinstance(event, arcp.events.Metric):
                stream.append(_event(event.message))
        result = await job.result()
        stream.append(("result", result["number"], result["attempt"]))
    except arcp.ARCPError as error:
        stream.append(("error", error.details.get("cause", error.message)))
    return stream


def _event(message):
    if retry := re.search(r"attempt (\d+)$", message):
        return "retrying", int(retry[1])
    return "event", *map(int, message.split())


def read_starts(cases, path):
    for line in path.read_text().splitlines():
        number, job_id, attempt = line.split()
        cases[int(number)].starts.append((job_id, int(attempt)))


async def read_store(cases, url):
    """Straight from the tables: a subscriber would not be shown what follows a job's end."""
    store = await open_store(url)
    try:
        jobs = await store.database.rows("SELECT id, idempotency_key FROM arcp_jobs")
        logs = await store.database.rows("SELECT job_id, data FROM arcp_log ORDER BY job_id, last")
    finally:
        await store.close()
    by_id = {case.job_id: case for case in cases}
    for job_id, key in jobs:
        if key is None:  # It is a tick's.
            continue
        if key.isdecimal():
            cases[int(key)].stored_ids.append(job_id)
        elif parent := by_id.get(key.partition("/")[0]):  # A child's key begins with its parent.
            parent.children += 1
    for job_id, data in logs:
        case = by_id.get(job_id)
        for record in data.split(b"\n") if case else ():
            durable = isinstance(case, SagaCase)
            case.stored += saga_workload.stored_entries(record) if durable else _stored(record)


def _stored(record):
    if record[0] not in records.TERMINAL:
        body = records.read_body(record)
        return [] if "unit" in body else [_event(body["message"])]  # Costs have their own audit.
    payload = json.loads(record[record.index(b"{") :])
    if "result" in payload:
        return [("result", payload["result"]["number"], payload["result"]["attempt"])]
    return [("error", payload.get("details", {}).get("cause", payload["message"]))]
