"""Starting, finding and steering jobs."""

from typing import cast

from msgspec import structs
from starlette.responses import Response

from arcp import traces
from arcp.client import listing, submission
from arcp.errors import InvalidRequest, JobNotFound
from arcp.ids import new_id
from arcp.runtime.doors.http import replies, shapes
from arcp.runtime.doors.http.call import Call
from arcp.runtime.rules import views
from arcp.wire import messages as m

_DONE = 204


async def agents(call: Call) -> Response:
    return replies.json(shapes.Agents(call.desk.service.descriptions.listed(call.desk.caller)))


async def submit(call: Call) -> Response:
    given = await call.body(shapes.Submit, "input")
    options = structs.asdict(given)
    del options["agent"], options["input"]
    if call.key is not None:
        if given.idempotency_key not in (None, call.key):
            raise InvalidRequest("Idempotency-Key and idempotency_key differ; give one of them")
        options["idempotency_key"] = call.key
    if given.trace_id is not None and not traces.is_well_formed(given.trace_id):
        raise InvalidRequest("trace_id must be 32 hex digits or a traceparent")
    request = submission.request_for(given.agent, None, cast(submission.SubmitOptions, options))
    request.input = given.input
    return await _start(call, request, given.trace_id)


async def rerun(call: Call) -> Response:
    given = await call.body(shapes.Rerun)
    request = m.Submit("", idempotency_key=call.key, rerun_of=call.id, keep_steps=given.keep_steps)
    return await _start(call, request)


async def _start(call: Call, request: m.Submit, trace: str | None = None) -> Response:
    desk = call.desk
    call.visit.bounds.check_lengths(request)
    if trace is None:
        trace, request.tracestate = call.headers.get("traceparent"), call.headers.get("tracestate")
    job = await desk.submit(request, trace)
    try:
        summary = await desk.describe(job.id)
    except JobNotFound:  # Its ttl was shorter than this request, which has still succeeded.
        summary = views.summary(job, desk.caller.features, 0)
    location = f"{call.visit.root_url}api/jobs/{job.id}"
    return replies.json(listing.to_info(summary), 202, {"Location": location})


async def search(call: Call) -> Response:
    asked: shapes.JobsQuery = call.query
    wanted = m.JobFilter(
        status=[*asked.status] or None,
        agent=asked.agent,
        created_after=asked.created_after,
        labels=_labels(asked.label),
        principal=asked.principal,
        roots=asked.roots,
        answerable=asked.answerable,
    )
    request = m.ListJobs(wanted, asked.limit, asked.cursor)
    page = await call.desk.service.summaries.page(call.desk.caller, request)
    return replies.json(shapes.Jobs([*map(listing.to_info, page.jobs or ())], page.next_cursor))


def _labels(pairs: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or labels.setdefault(key, value) != value:
            raise InvalidRequest(f"a label is KEY=VALUE, with each key once, not {pair[:80]!r}")
    return labels


async def describe(call: Call, status: int = 200) -> Response:
    return replies.json(listing.to_info(await call.desk.describe(call.id)), status)


async def questions(call: Call) -> None:
    job = await call.desk.describe(call.id)
    mine = job.answerable or ()
    await replies.begin(call.visit, replies.JSON)
    await replies.write(call.visit, b'{"questions":[')
    comma = b""
    async for one in call.desk.open_questions(job):  # Together they may take a gigabyte.
        shown = shapes.Question(
            one.request_id, one.prompt, one.schema, one.approvers, one.request_id in mine
        )
        await replies.write(call.visit, comma + replies.encode(shown))
        comma = b","
    await replies.write(call.visit, b"]}\n", more=False)


async def input(call: Call) -> None:
    desk, offset, size = call.desk, 0, None
    while size is None or offset < size:
        async with desk.turn_to_read():
            piece = await desk.service.inputs.read(desk.caller, call.id, offset)
        if size is None:
            await replies.begin(call.visit, replies.JSON, size := piece.size)
        offset += len(piece.data)
        await replies.write(call.visit, piece.data, more=offset < size)


async def cancel(call: Call) -> Response:
    given = await call.body(shapes.Cancel)
    await call.desk.cancel(call.id, given.reason)
    return Response(status_code=_DONE)


async def answer(call: Call) -> Response:
    given = await call.body(shapes.Answer, "value")
    call.visit.bounds.check_lengths(given)
    await call.desk.answer(call.id, given.request_id, given.value)
    return Response(status_code=_DONE)


async def send(call: Call) -> Response:
    given = await call.body(shapes.Send, "value")
    await call.desk.send(call.id, call.key or new_id("msg"), given.value)
    return Response(status_code=_DONE)


async def delete(call: Call) -> Response:
    await call.desk.service.deleting.delete(call.desk.caller, call.id)
    return Response(status_code=_DONE)
