"""A durable job's records of its model calls, and which of them a request takes.

A request comes over HTTP with no scope, so these records stand beside the scopes' logs.

- A request takes the earliest unclaimed record of an equal request.
- A failure is given again only if the job went on from it, to an entry or to another answer.
- A request with no equal takes the record of one with the same conversation, if there is just one
  such. It must be from before the entry that the replay has come to. Once the log is used up, it
  must have had no rival, and must not be one that a finished step may have made.
- A record that seems to be of no more use is shelved. That is a guess, so a replay that is held up
  may still take it.

The packed answer is a stored format: only add to it.
"""

import zlib
from collections.abc import Iterable
from typing import Final, NamedTuple

import msgspec

from arcp.runtime.rules.recording import Entry

# How an answer that is not whole ended.
BROKEN: Final = "broken"
LEFT: Final = "left"  # Its client stopped reading.


class Identity(NamedTuple):
    exact: str
    conversation: str  # It leaves out what deploys edit: instructions, tools and settings.


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes
    ending: str = ""


def pack(answer: Answer) -> bytes:
    """A stream repeats its envelope around each token, and shrinks to a small part."""
    head = msgspec.json.encode([answer.status, answer.headers, answer.ending])
    return zlib.compress(b"%b\n%b" % (head, answer.body), 1)


def unpack(data: bytes) -> Answer:
    head, _, body = zlib.decompress(data).partition(b"\n")
    status, headers, ending, *_ = msgspec.json.decode(head)
    return Answer(status, headers, body, ending)


def identity_of(record: Entry) -> Identity:
    assert record.request is not None
    return Identity(*record.request)


def _is_rival(request: Identity, record: Entry) -> bool:
    """The job made both requests, so the one is no edit of the other."""
    return request.exact in (record.rivals or ())


class Unclaimed:
    """The records of earlier attempts that no request of this one has taken."""

    def __init__(self, records: Iterable[Entry]) -> None:
        self._by_conversation: dict[str, list[Entry]] = {}
        for record in sorted(records, key=lambda record: record.nth):
            self._by_conversation.setdefault(identity_of(record).conversation, []).append(record)

    def __bool__(self) -> bool:
        return bool(self._by_conversation)

    def all(self) -> list[Entry]:
        return [record for records in self._by_conversation.values() for record in records]

    def like(self, request: Identity) -> list[Entry]:
        return self._by_conversation.get(request.conversation, [])

    def equal_to(self, request: Identity) -> Entry | None:
        alike = self.like(request)
        return next((one for one in alike if identity_of(one).exact == request.exact), None)

    def edited_into(self, request: Identity, model: str, before: float) -> Entry | None:
        """Where a failed model had a fallback, their names tell the two records apart."""
        alike = self.like(request)
        here = [one for one in alike if one.number < before and not _is_rival(request, one)]
        for candidates in (here, [one for one in here if one.name == model]):
            if len({identity_of(one).exact for one in candidates}) == 1:
                return candidates[0]
        return None

    def has_an_answer_after(self, failure: Entry) -> bool:
        later = (one for one in self.all() if one.nth > failure.nth and one.number > failure.number)
        return not all(one.failed for one in later)

    def has_a_lone_one(self, before: int) -> bool:
        """Whether the job had then made a call with no other request near it."""
        return any(one.number < before and not one.crowded for one in self.all())

    def take(self, record: Entry) -> None:
        conversation = identity_of(record).conversation
        if rest := [one for one in self._by_conversation[conversation] if one is not record]:
            self._by_conversation[conversation] = rest
        else:
            del self._by_conversation[conversation]
