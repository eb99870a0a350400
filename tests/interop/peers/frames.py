"""What the modelled peers share."""

import secrets
import time
import uuid
from datetime import UTC, datetime

FEATURES = (
    "heartbeat",
    "ack",
    "list_jobs",
    "subscribe",
    "lease_expires_at",
    "cost.budget",
    "progress",
    "result_chunk",
    "agent_versions",
)


def ulid():
    return "0" + "".join(secrets.choice("0123456789ABCDEFGHJKMNPQRSTVWXYZ") for _ in range(25))


def uuid7():
    text = str(uuid.uuid4())
    return f"{text[:14]}7{text[15:]}"


def now(decimals):
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    whole = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    return f"{whole}.{f'{nanoseconds:09d}'[:decimals]}Z"


def has_null(value):
    """Outside users' own JSON, and the few fields that may be null."""
    if isinstance(value, list):
        return any(map(has_null, value))
    if not isinstance(value, dict):
        return value is None
    free = ("input", "result", "output", "details", "args", "next_cursor", "parent_job_id")
    return any(has_null(inner) for name, inner in value.items() if name not in free)
