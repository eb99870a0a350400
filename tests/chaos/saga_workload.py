"""The durable jobs of a run: talking with them, and reading back what became of them."""

import asyncio
import json

import arcp
from arcp import events
from arcp.wire import records
from tests.chaos.callers import PATIENCE, budget_for, insist
from tests.chaos.saga import MOVES
from tests.chaos.saga_audit import SagaCase


def plan_job(random, number):
    return SagaCase(
        number,
        moves=random.choices(MOVES, k=random.randint(1, 5)),
        delay=random.choices([0, 0.002, 0.02, 0.1], [40, 40, 18, 2])[0],
        watched=random.random() < 0.2,
        eager=random.random() < 0.3,
    )


async def see_through(case, submitter, watcher):
    order = {"number": case.number, "moves": case.moves, "delay": case.delay}
    options = {"idempotency_key": str(case.number), "lease": {"agent.delegate": ["errand"]}}
    options |= budget_for(case.number)
    try:
        async with asyncio.timeout(PATIENCE):
            job = await insist(lambda: submitter.submit("saga", order, **options))
            case.job_id = job.id
            others = [await insist(lambda: watcher.subscribe(job.id))] if case.watched else []
            await _talk(case, job)
            case.seen = [await _follow(handle) for handle in (job, *others)]
    except (TimeoutError, arcp.RequestTimeout):
        return
    except arcp.ARCPError as error:
        case.seen = [[("error", repr(error))]]
    case.hung = False


async def _talk(case, job):
    unsent, text = case.labels("receive"), ""

    async def send_next():
        message = f"{unsent.pop(0)}=message"
        await insist(lambda: job.send(message))

    while case.eager and unsent:
        await send_next()
    async for event in job.events():
        if isinstance(event, events.InputRequired):
            await asyncio.sleep(5 * case.delay)
            await insist(lambda one=event: job.answer(one.request_id, f"{one.prompt}=answer"))
        elif isinstance(event, events.Text):
            text += event.text
            if unsent and f"receive {unsent[0]}: " in text:
                await asyncio.sleep(5 * case.delay)
                await send_next()


async def _follow(job):
    stream = []
    try:
        async for event in job.events():
            match event:
                case events.Text():
                    stream.append(("text", event.text))
                case events.Rewind():
                    stream.append(("rewind", event.keep))
                case events.InputRequired():
                    stream.append(("question", event.prompt, event.request_id))
        stream.append(("result", tuple(map(tuple, await job.result()))))
    except arcp.ARCPError as error:
        stream.append(("error", error.details.get("cause", error.message)))
    return stream


def read_calls(cases, path):
    for line in path.read_text().splitlines():
        what, label, attempt, value = line.split(maxsplit=3)
        cases[int(label.partition(".")[0])].calls.append((what, label, int(attempt), value))


def stored_entries(record):
    """What a stored record adds to a stream. The runtime's own notices add nothing."""
    if record[0] in records.TERMINAL:
        end = json.loads(record[record.index(b"{") :])
        if "result" in end:
            return [("result", tuple(map(tuple, end["result"])))]
        return [("error", end.get("details", {}).get("cause", end["message"]))]
    body = records.read_body(record)
    if record[0] == records.TEXT:
        return [("text", body["text"])]
    if record[0] == records.REWIND:
        return [("rewind", body["keep"])]
    if body.get("phase") == records.INPUT_REQUIRED:
        return [("question", body["message"], body["request_id"])]
    return []
