"""How the gateway reads an answer that passes through it."""

import json

import pytest

from arcp.runtime.models.endpoints import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from arcp.runtime.models.meter import Meter
from arcp.runtime.models.requests import read

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 2}


def meter_of(endpoint=CHAT, content_type="text/event-stream", **fields):
    body = json.dumps({"model": "m", "stream": True, **fields}).encode()
    return Meter(read(endpoint, body), content_type)


def event(**fields):
    name = f"event: {fields['type']}\n" if "type" in fields else ""
    return f"{name}data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def chunk(text=None, finish=None, index=0, **more):
    choice = {"index": index, "delta": {"content": text}, "finish_reason": finish}
    return event(id="c1", model="m-1", choices=[choice], **more)


def counts(meter):
    summary = meter.summary()
    return summary.get("input_tokens"), summary.get("output_tokens")


OUTPUT = [{"type": "message", "content": [{"type": "output_text", "text": "né!"}]}]
RESPONSE = {"id": "c1", "model": "m-1", "usage": {"input_tokens": 10, "output_tokens": 2}}
START = {"id": "c1", "model": "m-1", "usage": {"input_tokens": 10, "output_tokens": 1}}
# Each has the events that pass at once, and those that are held back.
STREAMS = {
    CHAT: (
        b": waiting\n\n" + event(choices=[]) + chunk("né") + chunk("!", finish=""),
        chunk(finish="stop") + event(choices=[], usage=USAGE) + DONE,
    ),
    RESPONSES: (
        event(type="response.created", response={"id": "c1", "usage": None, "error": None})
        + event(type="response.output_text.delta", delta="né!"),
        event(type="response.completed", response=RESPONSE | {"output": OUTPUT}),
    ),
    MESSAGES: (
        event(type="message_start", message=START)
        + event(type="ping")
        + event(type="content_block_delta", index=0, delta={"text": "né!"}),
        event(
            type="message_delta",
            delta={"stop_reason": "end_turn"},
            usage={"input_tokens": None, "output_tokens": 2},
        )
        + event(type="message_stop"),
    ),
}


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("endpoint", STREAMS, ids=lambda endpoint: endpoint.path)
def test_a_stream_reads_the_same_wherever_it_is_split(endpoint, newline):
    early, late = (part.replace(b"\n", newline) for part in STREAMS[endpoint])
    whole = early + late
    splits = [[whole[:at], whole[at:]] for at in range(len(whole))]
    for pieces in [*splits, [bytes([byte]) for byte in whole]]:
        meter = meter_of(endpoint, stream_options={"include_usage": True})
        assert b"".join(map(meter.feed, pieces)) == early
        assert meter.finish() == late
        assert (meter.complete, counts(meter)) == (True, (10, 2))
    assert (meter.summary()["id"], meter.summary()["model"]) == ("c1", "m-1")
    assert meter.content()[0]["parts"] == [{"type": "text", "content": "né!"}]


@pytest.mark.parametrize("endpoint", STREAMS, ids=lambda endpoint: endpoint.path)
def test_a_stream_that_just_stops_is_not_complete(endpoint):
    early, late = STREAMS[endpoint]
    meter = meter_of(endpoint)
    assert meter.feed(early + late[:40]) + meter.finish() == early + late[:40]
    assert not meter.complete


@pytest.mark.parametrize(
    ("ending", "hidden", "used"),
    [
        (chunk(finish="stop"), event(choices=[], usage=USAGE), (10, 2)),
        (chunk(finish="stop"), event(usage=USAGE).rstrip(), (10, 2)),
        (chunk("!", finish="stop", usage=USAGE) + DONE, b"", (10, 2)),
        (chunk(finish="stop") + chunk(usage=USAGE), b"", (10, 2)),
        (chunk(finish="stop", usage=USAGE | {"total_tokens": 50}), b"", (10, 40)),
        (chunk(finish="stop"), b"", (None, None)),
        (DONE, b"", (None, None)),
        (
            b'data:{"choices":\ndata:[{"finish_reason":"stop","logprobs":NaN}]}\n\n',
            b"",
            (None,) * 2,
        ),
    ],
    ids=["apart", "unended", "with text", "with a choice", "total", "none", "only done", "lax"],
)
def test_servers_end_a_chat_in_many_ways(ending, hidden, used):
    meter = meter_of()
    assert meter.feed(chunk("a") + ending + hidden) == chunk("a")
    assert meter.finish() == ending
    assert (meter.complete, counts(meter)) == (True, used)


def test_several_choices_pass_until_the_last_one_ends():
    meter, early = meter_of(n=2), chunk(finish="stop") + chunk("b", index=1)
    assert meter.feed(early + chunk(finish="length", index=1)) == early
    meter.finish()
    assert meter.complete
    assert meter.summary()["finish_reasons"] == ["stop", "length"]


def test_text_that_looks_like_an_end_or_an_error_passes():
    text = chunk('data: [DONE]\n\n{"error": {}, "usage": {}, "finish_reason": "stop"}')
    assert meter_of().feed(text) == text


BUSY = {"type": "busy", "message": "private"}


@pytest.mark.parametrize(
    ("endpoint", "failure", "kind"),
    [
        (CHAT, event(error=BUSY) + DONE, "busy"),
        (CHAT, chunk(finish="error") + DONE, "error"),
        (CHAT, b"event: error\ndata: private\n\n" + DONE, "error"),
        (RESPONSES, event(type="error", code="busy", message="private"), "busy"),
        (RESPONSES, event(type="response.failed", response={"error": {"code": "busy"}}), "busy"),
        (MESSAGES, event(type="error", error=BUSY), "busy"),
    ],
)
def test_an_error_event_ends_a_stream_as_a_failure(endpoint, failure, kind):
    meter, early = meter_of(endpoint), STREAMS[endpoint][0]
    assert meter.feed(early + failure) == early
    assert meter.finish() == failure
    assert (meter.complete, meter.summary()["error"]) == (False, kind)
    assert "private" not in str(meter.summary())


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
@pytest.mark.parametrize(
    ("endpoint", "body", "used"),
    [
        (CHAT, {"choices": [{"message": {"content": "a"}}], "usage": USAGE}, (10, 2)),
        (RESPONSES, RESPONSE | {"status": "incomplete", "output": []}, (10, 2)),
        (MESSAGES, START | {"content": []}, (10, 1)),
        (EMBEDDINGS, {"data": [{"embedding": [0.5]}], "usage": {"total_tokens": 10}}, (10, None)),
    ],
)
def test_a_server_that_ignores_stream_is_read_too(endpoint, body, used, content_type):
    meter, sent = meter_of(endpoint, content_type), json.dumps(body).encode()
    assert meter.feed(b"\n\n") + meter.feed(sent[:9]) + meter.feed(sent[9:] + b"\n\n") == b""
    assert meter.finish() == b"\n\n" + sent + b"\n\n"
    assert (meter.complete, counts(meter)) == (True, used)


def test_a_stream_with_another_label_is_held_whole():
    meter, sent = meter_of(MESSAGES, "text/plain"), b"".join(STREAMS[MESSAGES])
    assert (meter.feed(sent), meter.finish()) == (b"", sent)
    assert (meter.complete, counts(meter)) == (True, (10, 2))


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"{}", b'{"error": "no"}', b"[" * 10_000])
def test_a_body_that_is_no_answer_is_not_complete(body):
    for endpoint in (CHAT, RESPONSES, MESSAGES, EMBEDDINGS):
        meter = meter_of(endpoint, "application/json", stream=False)
        assert (meter.feed(body), meter.finish(), meter.complete) == (b"", body, False)


def test_a_streamed_tool_call_is_put_together():
    meter = meter_of()
    first = {"id": "c", "function": {"name": "f", "arguments": '{"a"'}}
    for call in (first, {"function": {"arguments": ":1}"}}):
        meter.feed(event(choices=[{"delta": {"tool_calls": [{"index": 0, **call}]}}]))
    assert meter.content()[0]["parts"] == [
        {"type": "tool_call", "id": "c", "name": "f", "arguments": '{"a":1}'}
    ]
