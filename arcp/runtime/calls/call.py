"""One call of an agent, from its making until the agent has its outcome or gives it up."""

import asyncio
from threading import Thread
from typing import Any

from arcp.blocking.portal import calling_thread
from arcp.futures import resolve
from arcp.runtime.rules import recording
from arcp.runtime.rules.captures import Captures
from arcp.runtime.rules.recording import Entry, Ties


def runner() -> asyncio.Task[Any] | Thread | None:
    """The thread or the task that waits on the current call."""
    return calling_thread() or asyncio.current_task()


class Call:
    gap = 0.0
    nth = 0
    uses = 0
    legacy: str | None = None
    recalled: bytes | None = None  # Release 0.1.0 recorded this value for it.
    likeness = ""  # A rerun's kept places go by this.
    kept = 0  # It has the kept place with this number.
    captures: Captures | None = None
    ties: Ties | None = None
    has_tries = False  # A failure of it need not be the last word.
    live = False  # It really runs or waits in this attempt.
    outcome: Entry | None = None
    waiter: asyncio.Future[Entry | None] | None = None
    started = False  # This attempt has recorded its start.
    handed = False
    began_at = 0.0  # Its body began then, by the monotonic clock.
    took: float | None = None  # A step's body has run for this many seconds.

    def __init__(self, id: str, kind: str, name: str, *, own: bool, thread: Thread | None) -> None:
        self.id = id
        self.kind = kind
        self.name = name
        self.own = own  # Its scope's own task or thread waits on it.
        self.thread = thread
        self.task: asyncio.Task[Any] | None = asyncio.current_task()

    def __str__(self) -> str:
        return recording.describe(self.kind, self.name)

    def sequel(self, suffix: str, kind: str) -> "Call":
        """A later try of a step, or the pause before one."""
        id = f"{kind}_{self.id.partition('_')[2]}.{suffix}"
        sequel = Call(id, kind, self.name, own=self.own, thread=self.thread)
        sequel.likeness, sequel.kept, sequel.ties = self.likeness, self.kept, self.ties
        sequel.has_tries = self.has_tries
        return sequel

    def wait(self) -> asyncio.Future[Entry | None]:
        self.waiter = asyncio.get_running_loop().create_future()
        return self.waiter

    def release(self, entry: Entry | None = None) -> None:
        if self.waiter is not None:
            resolve(self.waiter, entry)
