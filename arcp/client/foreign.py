"""The table's entry for a job whose frames do not say where in its log they belong."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from arcp.client.feed import Feed, Watch
from arcp.wire.messages import JobEvent


class ForeignWatch(Watch):
    """It remembers enough of what it has seen to skip that much of a replayed history.

    A count alone would not do, since runtimes drop the start of a history once it is acknowledged.
    So it keeps the latest time seen and the count of events since that time was reached. Where
    events have no times, or all the same, that is the plain count.
    """

    __slots__ = (
        "_count",
        "_from_start",
        "_latest",
        "_to_skip",
        "attempts",
        "frames",
        "lost_because",
        "on_end",
        "own",
        "silences",
        "subscribed",
    )

    def __init__(self, job_id: str, feed: Feed) -> None:
        super().__init__(job_id, feed)
        self.subscribed = not feed.submitted  # its frames come by subscription
        self.own = feed.submitted  # this session started it, and so holds its history
        self.frames = 0  # a sign of life
        self.silences = 0  # polls in a row without one, or a listing that has it
        self.attempts = 0  # subscriptions in a row that brought neither a reply nor news
        self.lost_because: str | None = None  # why no end is expected once it falls silent
        self.on_end: Callable[[ForeignWatch], None] | None = None
        self._from_start = feed.position == 0
        self._latest: datetime | None = None
        self._count = 0
        self._to_skip = 0

    def rewind(self) -> bool:
        """Expect the history again. False if it must not be asked for: there is no place in it."""
        history = self._from_start or self._latest is not None
        self._to_skip = self._count if history else 0
        return history

    def take(self, event: JobEvent) -> None:
        self.frames += 1
        time, latest = event.ts, self._latest
        if time is not None and time.tzinfo is None:
            time = None
        if time is not None and (latest is None or time > latest):
            self._latest, self._count, self._to_skip = time, 0, 0
        elif self._to_skip == self._count > 0 and latest is not None and time != latest:
            return  # from before the latest time
        if self._to_skip:
            self._to_skip -= 1
            return
        self._count += 1
        self.attempts = 0
        for feed in self.feeds:
            feed.add(event)

    def end(self, outcome: Any) -> None:
        super().end(outcome)
        if self.on_end is not None:
            self.on_end(self)
