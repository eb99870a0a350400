"""The messages that were sent to a job: in order, each once."""

from bisect import insort
from typing import NamedTuple

import msgspec

from arcp.errors import InvalidRequest
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs import memos
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.limits import Limits
from arcp.store.rows import JobRow, MessageSignal


class Message(NamedTuple):
    """This is a stored format."""

    number: int
    id: str
    sent_at: float
    value: bytes


_ID_KEPT = 128  # A message's id stays in memory after its value has gone.

_decode = msgspec.msgpack.Decoder(Message).decode


def read(stored: dict[str, bytes]) -> list[Message]:
    """The messages among a job's memos."""
    return sorted(_decode(data) for name, data in stored.items() if name.startswith(memos.MESSAGE))


def require_room(job: JobRow, limits: Limits, size: int) -> None:
    count, total = job.state.unread or (0, 0)
    if size > limits.inbox_size:
        raise InvalidRequest(
            f"the message takes {size} bytes, over the inbox_size limit of {limits.inbox_size}; "
            "send large data as an artifact"
        )
    if count >= limits.inbox_messages or total + size > limits.inbox_size:
        name = "inbox_messages" if count >= limits.inbox_messages else "inbox_size"
        raise InvalidRequest(
            f"the inbox of job {job.id} has reached the {name} limit of {getattr(limits, name)}",
            retryable=True,
        )


def accept(job: Job, basics: Basics, signal: MessageSignal) -> Message:
    """Store a new message as unread, or raise if the inbox is full. The job needs no attempt."""
    state, size = job.row.state, len(signal.value)
    require_room(job.row, basics.settings.limits, size)
    count, total = state.unread or (0, 0)
    message = Message(state.messages + 1, signal.message_id, basics.clock.now(), signal.value)
    stored = msgspec.msgpack.encode(message._replace(value=signal.reference or signal.value))
    memos.store(job, basics.journal, memos.MESSAGE + message.id, stored)
    job.note(messages=message.number, unread=(count + 1, total + size))
    return message


def _weight(message: Message) -> int:
    return _ID_KEPT + len(message.id) + len(message.value)


class Inbox:
    """An attempt's view of them. It keeps the job's count of what is unread."""

    def __init__(self, job: Job, basics: Basics, stored: list[Message], taken: set[str]) -> None:
        self.unread = [message for message in stored if message.id not in taken]
        self._job = job
        self._basics = basics
        self._ids = {message.id for message in stored}
        self._taken = {message.id: message for message in stored if message.id in taken}
        job.keep(sum(map(_weight, stored)))

    def has_had(self, id: str) -> bool:
        return id in self._ids

    def add(self, signal: MessageSignal) -> None:
        row = self._job.row
        # A message that the job waits for is not kept, and may be what lets it end.
        if self.unread or "message" not in (row.state.waiting or ()):
            self._basics.holdings.require_room(row.principal, len(signal.value))
        self.unread.append(accept(self._job, self._basics, signal))
        self._job.keep(_weight(self.unread[-1]))
        self._ids.add(signal.message_id)

    def take(self) -> Message:
        """It is kept until `hand_out`, since its `receive` may yet be cancelled."""
        message = self.unread.pop(0)
        self._taken[message.id] = message
        self._count(-1, message)
        return message

    def hand_out(self, id: str) -> bytes:
        value = self._taken.pop(id).value
        self._job.keep(-len(value))
        return value

    def put_back(self, id: str) -> None:
        message = self._taken.pop(id)
        insort(self.unread, message)
        self._count(1, message)

    def _count(self, sign: int, message: Message) -> None:
        count, total = self._job.row.state.unread or (0, 0)
        unread = (count + sign, total + sign * len(message.value))
        self._job.note(unread=unread if unread[0] else None)
