"""Where each message to a task went, so that its retry goes to the same question or to the inbox.

The job takes an answer or a message once, but does not know an answer's `messageId`. A receipt is
an empty artifact of the sender's, so every node finds it, and the first to be stored stands.
"""

from datetime import timedelta

from arcp.errors import ArtifactNotFound
from arcp.runtime.doors.desk import Desk
from arcp.wire import messages as m

_KEPT_FOR = timedelta(days=7).total_seconds()
_TYPE = "application/vnd.arcp.receipt; question="


async def find(desk: Desk, key: str) -> str | None:
    """The question's id, or an empty text for the inbox. `key` is a digest in hexadecimal."""
    try:
        found = await desk.service.transfers.find(desk.caller, _id(key))
    except ArtifactNotFound:
        return None
    is_own = found.principal == desk.caller.principal.name
    return (found.content_type or "").removeprefix(_TYPE) if is_own else None


async def store(desk: Desk, key: str, question_id: str) -> str:
    """Returns what stands, which a concurrent retry may have stored."""
    receipt = m.PutArtifact(b"", _id(key), content_type=_TYPE + question_id, ttl_sec=_KEPT_FOR)
    await desk.service.transfers.put(desk.caller, receipt)
    stored = await find(desk, key)
    return question_id if stored is None else stored


def _id(key: str) -> str:
    return f"art_{key[:26].upper()}"
