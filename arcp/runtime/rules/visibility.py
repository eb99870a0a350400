"""How much of a job a caller sees, and the job's log and description as they show to it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import msgspec

from arcp.errors import PermissionDenied
from arcp.wire import messages as m
from arcp.wire import records

_STATUS = b'%c{"kind":"status"' % records.EVENT
_OF_QUESTIONS = (records.INPUT_REQUIRED, records.INPUT_ANSWERED, records.INPUT_WITHDRAWN)
_WITHHELD = "only its owner and its watchers see more"


class Sight(IntEnum):
    """A session's ledger stores these numbers. One that has none means `LOG`."""

    NAMED = -2  # It sees the questions that name it, and how the job ended.
    QUESTIONS = -1  # It also sees the questions that name nobody.
    LOG = 0  # It sees all but the values of messages, and of others' answers.
    ALL = 1


def shown(log: Sequence[bytes], sight: int, name: str) -> Sequence[bytes]:
    """Each record keeps its place, since a client counts them."""
    if sight == Sight.ALL:
        return log
    if sight == Sight.LOG:
        return [_without_value(one, name) if one[0] == records.TOLD else one for one in log]
    return [_narrowed(record, sight, name) for record in log]


def _without_value(record: bytes, name: str) -> bytes:
    body = records.read_body(record)
    if body.get("by") == name:
        return record
    body.pop("value", None)
    return records.with_body(record, body)


def _narrowed(record: bytes, sight: int, name: str) -> bytes:
    if record[0] in records.TERMINAL:
        return _bare_end(record)
    if record[0] == records.TOLD or record.startswith(_STATUS):
        body: dict[str, Any] = records.read_body(record)
        is_of_a_question = body.get("phase") in _OF_QUESTIONS and "request_id" in body
        if is_of_a_question and _sees_question(body.get("approvers"), sight, name):
            return _without_value(record, name) if record[0] == records.TOLD else record
    return records.HIDDEN


def _sees_question(approvers: list[str] | None, sight: int, name: str) -> bool:
    return sight == Sight.QUESTIONS if approvers is None else name in approvers


def _bare_end(record: bytes) -> bytes:
    """A success becomes a refusal, so that nobody takes its missing result for a null."""
    end = records.read_end(record)
    failure = _bare_failure(end.final_status, end.code or PermissionDenied.code, end.details)
    bare = m.JobEnd(end.final_status, completed_at=end.completed_at, retryable=False)
    bare.code, bare.message, bare.details = failure.code, failure.message, failure.details
    return b"%c%b" % (records.ERROR, msgspec.json.encode(bare))


def _bare_failure(status: str | None, code: str, details: dict[str, Any] | None) -> m.Failure:
    kept = {"status": status}
    if status == "cancelled" and isinstance(by := (details or {}).get("by"), str):
        kept["by"] = by
    return m.Failure(code, f"the job ended as {status}; {_WITHHELD}", False, kept)


def narrow_summary(entry: m.JobSummary, sight: int, name: str) -> None:
    """For a sight below `LOG`."""
    entry.lease, entry.lease_constraints, entry.budget, entry.spent = {}, None, None, None
    entry.children = entry.message_schema = entry.trace_id = None
    approvers = entry.approvers or {}
    mine = [id for id in entry.questions or () if _sees_question(approvers.get(id), sight, name)]
    entry.questions = mine or None
    entry.approvers = {id: approvers[id] for id in mine if id in approvers} or None
    if entry.error is not None:
        entry.error = _bare_failure(entry.status, entry.error.code, entry.error.details)


def narrow_subscribed(reply: m.Subscribed) -> None:
    """For a sight below `LOG`."""
    reply.lease, reply.lease_constraints, reply.budget, reply.trace_id = {}, None, None, None
