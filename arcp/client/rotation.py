"""Following the rotation of a job's credentials (§9.8)."""

import msgspec

from arcp.values import Credential
from arcp.wire import records
from arcp.wire.decoding import text_field
from arcp.wire.messages import JobEvent


def apply(status: JobEvent, credentials: list[Credential]) -> list[Credential]:
    """The credentials after `status`. A new value is cut from the event, to keep it off disk."""
    if text_field(status.body, "phase") != records.CREDENTIAL_ROTATED:
        return credentials
    id, value = text_field(status.body, "id"), text_field(status.body, "value")
    body = {"phase": records.CREDENTIAL_ROTATED, "message": id}
    status.body = msgspec.Raw(msgspec.json.encode(body))
    if value is None:
        return credentials
    return [
        msgspec.structs.replace(old, value=value) if old.id == id else old for old in credentials
    ]
