"""A job's log as server-sent events. An event's id is its position in the log."""

from typing import cast

import msgspec
from starlette.responses import Response

from arcp.errors import ARCPError, InvalidRequest, ResumeWindowExpired
from arcp.runtime.doors.feed import Entry
from arcp.runtime.doors.http import replies, shapes
from arcp.runtime.doors.http.call import Call
from arcp.values import Status
from arcp.wire import failures, features, records
from arcp.wire.messages import Count

CONTENT_TYPE = "text/event-stream"

_KEEP_ALIVE = 15.0  # Proxies close a response that is silent for 30 or 60 seconds.
# Neither has a blank line after it, at which some readers would give an empty event.
_OPENING, _COMMENT = b"retry: 1000\n", b":\n"
# JSON has line breaks only between its tokens, and here one would end the field.
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
_SEPARATORS = "\x85\u2028\u2029"  # Readers that use `str.splitlines` end a line at these.


async def events(call: Call) -> Response | None:
    after = _last_event_id(call) or call.query.after
    async with call.desk.follow(call.id, after=after) as feed:
        if after > feed.job.log_length:
            raise ResumeWindowExpired(
                f"the last event of job {call.id} is {feed.job.log_length}, not {after}; if you "
                "have had that one, the store has been restored, so read the events from the start"
            )
        if feed.job.ended and after == feed.job.log_length:
            return Response(status_code=204)  # It tells a browser to reconnect no more.
        await replies.begin(call.visit, f"{CONTENT_TYPE}; charset=utf-8")
        with call.visit.ending_with_caller():
            await replies.write(call.visit, _OPENING)
            try:
                while not feed.ended and call.visit.request.method != "HEAD":
                    await replies.write(call.visit, _framed(await feed.next(_KEEP_ALIVE), call.id))
            except ARCPError as error:
                notice = replies.encode({"kind": "interrupted", "error": error})
                await replies.write(call.visit, _frame(b"interrupted", notice))
        await replies.write(call.visit, more=False)
    return None


def _last_event_id(call: Call) -> int:
    given = call.headers.get("last-event-id") or "0"
    try:
        return int(msgspec.convert(given, Count, strict=False))
    except msgspec.ValidationError:
        raise InvalidRequest(f"Last-Event-ID is an event's id, not {given[:80]!r}") from None


def _framed(page: list[Entry], job_id: str) -> bytes:
    frames = []
    for entry in page:
        if entry.record is not records.HIDDEN:
            name, data = _end(entry, job_id) if entry.is_end else _event(entry)
            frames.append(b"id: %d\n%b" % (entry.position, _frame(name, data)))
    return b"".join(frames) or _COMMENT


def _frame(name: bytes, json: bytes) -> bytes:
    line = json.translate(_ONE_LINE)
    for separator in () if line.isascii() else _SEPARATORS:
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"event: %b\ndata: %b\n\n" % (name, line)


def _event(entry: Entry) -> tuple[bytes, bytes]:
    """Its fields are those of the class in `arcp.events`. Most bodies need no decoding for that."""
    found = records.read_event(entry.record)
    kind = "text" if found.kind == records.TEXT_KIND else found.kind
    if kind.startswith("x-vendor.") and not kind.startswith(features.VENDOR):
        return b"vendor", entry.record[1:]
    body = bytes(found.body)
    if kind == "status":
        event = entry.event()
        kind, found.ts, body = event.kind, None, replies.encode(event)
    head = replies.encode({"kind": kind} if found.ts is None else {"kind": kind, "ts": found.ts})
    return kind.encode(), head if body == b"{}" else b"%b,%b" % (head[:-1], body[1:])


def _end(entry: Entry, job_id: str) -> tuple[bytes, bytes]:
    end = entry.end()
    status = cast(Status, end.final_status)
    shown = shapes.End("end", end.completed_at, status, end.result or msgspec.UNSET)
    shown.content_type, shown.size = end.content_type, end.result_size
    if end.code is not None:
        shown.error = shapes.Error(**replies.fields_of(failures.to_error(end, job_id)))
    return b"end", replies.encode(shown)
