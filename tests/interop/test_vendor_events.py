"""Vendor events and the `back_pressure` status, with the official Python SDK."""

import asyncio
import json

from arcp import events
from arcp.wire import bodies, v1
from tests.interop.support import only
from tests.support.waiting import collect, soon


async def test_its_client_reads_ours_and_is_told_that_it_lags(serve, official):
    sent = [["x-vendor.acme.found", {"none": None, "list": [1]}], ['x-vendor.É "x"', {}]]

    async def finder(input, ctx):
        for kind, body in sent:
            await ctx.emit(kind, body)

    served = await serve(finder, tokens={"secret": "alice"}, back_pressure_after=1)
    reader = official("official_reader.py")
    print(served.url, "finder", file=reader.stdin, flush=True)
    seen = json.loads(await soon(asyncio.to_thread(reader.stdout.readline), 90))
    kind, body = seen.pop(1)
    assert (kind, body["phase"], seen) == ("status", "back_pressure", sent)


@only("python")
async def test_our_client_reads_any_body_of_its_runtimes(theirs):
    plain = [{"a": None, "n": 2**70}, [1], "text", 1.5, None, {"whole": "🦊 \\ud83d"}]
    cut = {"a": "\udd8a🦊\ud83d", "b": "\\\ud83d\ud83d🦊"}
    job = await (await theirs.connect()).submit("emitter", json.dumps([*plain, cut]))
    seen = await collect(job.events())
    assert {(type(event), event.kind) for event in seen} == {
        (events.Unknown, "x-vendor.acme.Found")
    }
    assert [event.body for event in seen] == [*plain, {"a": "�🦊�", "b": "\\��🦊"}]


def test_a_log_line_or_a_result_that_is_cut_inside_an_emoji_is_read_too():
    def read(type, **payload):
        frame = {"type": type, "job_id": "job", "event_seq": 1, "payload": payload}
        return v1.ClientSide().decode(json.dumps(frame).encode()).message

    line = read("job.event", kind="log", body={"level": "info", "message": "\\ud83d \ud83d"})
    assert bodies.to_event(line).message == "\\ud83d �"
    assert json.loads(bytes(read("job.result", result="a\ud83d").result)) == "a�"
