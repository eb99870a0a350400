"""The model that judges our frames refuses each kind of frame that the Rust SDK does."""

import json

import pytest

from tests.dialects import rust

GOOD = {
    "arcp": "1.1",
    "id": "msg_1",
    "timestamp": "2030-01-01T00:00:00Z",
    "type": "log",
    "payload": {"level": "info", "message": "hello"},
}


def test_a_good_frame_passes():
    assert rust.check(json.dumps(GOOD)) == GOOD


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"type": "job.event"}, "type"),
        ({"id": "01J"}, "msg_"),
        ({"job_id": "job_"}, "job_"),
        ({"timestamp": "2030-01-01T00:00:00"}, "RFC 3339"),
        ({"idempotency_key": ""}, "not empty"),
        ({"event_seq": 1.0}, "u64"),
        ({"pos": 1}, "unknown fields"),
        ({"payload": {"level": "warning", "message": ""}}, "level"),
        ({"type": "metric", "payload": {"name": "n", "value": 1}}, "lacks"),
        ({"type": "nack", "payload": {"code": "ARTIFACT_NOT_FOUND", "message": ""}}, "code"),
        ({"type": "job.accepted", "payload": {"job_id": "job_1", "credentials": None}}, "array"),
        ({"type": "subscribe.event", "payload": {"event": {}}}, "lacks"),
        ({"extensions": json.loads("[" * 127 + "]" * 127)}, "nested"),
    ],
)
def test_a_bad_frame_is_rejected(change, complaint):
    with pytest.raises(rust.Rejected, match=complaint):
        rust.check(json.dumps(GOOD | change))
