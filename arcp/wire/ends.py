"""A job's end as a v1 frame that is about to be sent."""

import re

import msgspec

_HEAD = re.compile(
    rb'{"arcp":"[^"]*","id":"[^"]*","type":"job\.(result|error)","session_id":"[^"]*",'
    rb'"job_id":"([^"]*)"'
)


def read(frame: bytes) -> tuple[str, bool]:
    """Its job's id, and whether the job has failed. Any other frame has an empty id."""
    found = _HEAD.match(frame)
    return (found[2].decode(), found[1] == b"error") if found else ("", False)


def with_job_in_details(error: bytes) -> bytes:
    """The same `job.error`, which a client can no longer take as the end of any call."""
    frame = msgspec.json.decode(error)
    payload = frame["payload"]
    payload["details"] = payload.get("details", {}) | {"job_id": frame.pop("job_id")}
    return msgspec.json.encode(frame)
