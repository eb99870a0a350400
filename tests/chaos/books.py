"""Reading back a run's spending, ticks and hooks' calls, once its nodes have stopped."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import arcp
from arcp.store.store import open_store
from arcp.wire import records
from tests.chaos.books_audit import Books, Entry
from tests.chaos.callers import CURRENCY, PRINCIPAL
from tests.operations.plain_http import get
from tests.support.waiting import until

_PATIENCE = 60  # A call that was claimed and then forgotten falls due again after 40 s.


async def wait_for_hooks(node):
    """Until no call is owed. The audit reports any that is never made."""

    async def nothing_is_owed():
        page = (await get(node, "/metrics")).body.decode()
        owed = re.findall(r"^arcp_hook_calls_owed\S* (\S+)$", page, re.MULTILINE)
        return owed and not any(map(float, owed))

    with suppress(TimeoutError):
        await until(nothing_is_owed, _PATIENCE)


async def read(url, hook_notes, span, node_faults):
    # The tables come first, since a runtime would end the jobs that the last nodes left.
    store = await open_store(url)
    try:
        rows = await store.database.rows("SELECT id, status, finished_at FROM arcp_jobs")
        logs = await store.database.rows("SELECT job_id, data FROM arcp_log")
        owed = await store.database.rows("SELECT job_id FROM arcp_hook_calls")
    finally:
        await store.close()
    async with arcp.Runtime(store=url).connect(PRINCIPAL) as session:
        infos = {info.id: info async for info in session.jobs()}
        usage = await session.usage(by="agent")
    jobs = {id: _entry(infos[id], status, at is not None) for id, status, at in rows}
    for job_id, data in logs:
        for record in data.split(b"\n"):
            if record[0] not in records.TERMINAL:
                _note(jobs[job_id], records.read_body(record))
    notes = [line.split() for line in hook_notes.read_text().splitlines()]
    return Books(
        jobs=list(jobs.values()),
        usage={row.agent: (row.jobs, row.spent.get(CURRENCY, 0)) for row in usage},
        calls=[(job_id, what) for outcome, job_id, what in notes if outcome == "made"],
        failed_calls=sum(outcome == "failed" for outcome, _, _ in notes),
        still_owed={row[0] for row in owed},
        span=span,
        node_faults=node_faults,
    )


def _entry(info, status, ended):
    agent = info.agent.partition("@")[0]
    entry = Entry(info.id, agent, status, info.created_at.timestamp(), ended, info.parent_id)
    entry.spent = info.spent.get(CURRENCY, Decimal(0))
    if info.budget:
        (given,) = info.lease["cost.budget"]
        entry.budget = Decimal(given.partition(":")[2]), info.budget[CURRENCY]
    if name := info.labels.get("schedule"):
        entry.tick = name, int(datetime.fromisoformat(info.labels["tick"]).timestamp())
    return entry


def _note(entry, body):
    if body.get("name") == "cost.work":
        entry.costs.append(Decimal(str(body["value"])))
    elif body.get("phase") == records.INPUT_REQUIRED:
        entry.questions.append(body["request_id"])
