"""The watch on a job whose frames do not say where in its log they belong.

That is every job on Python, TypeScript, Go and Rust. After a drop their history comes again from
its start, and the events that were seen must be skipped.
"""

from collections.abc import Callable
from datetime import datetime

from arcp.client.compat.history import History
from arcp.client.pending import Feed, Watch
from arcp.wire.messages import JobEvent
from arcp.wire.profiles import RuntimeProfile


class ForeignWatch(Watch):
    """Remembers enough of what it has seen to skip that much of a replayed history.

    A count alone would not do, since runtimes drop the start of a history once it is acknowledged.
    So it keeps the latest time seen and the count of events since that time was reached. Where
    events have no times, or all the same, that is the plain count.
    """

    __slots__ = (
        "_count",
        "_from_start",
        "_latest",
        "_on_removed",
        "_to_skip",
        "frames",
        "history",
        "last_number",
        "may_cancel",
        "new_events",
        "subscribed",
    )

    def __init__(self, job_id: str, feed: Feed) -> None:
        super().__init__(job_id, feed)
        self.subscribed = not feed.submitted  # Its frames come by subscription.
        self.may_cancel = feed.submitted  # It is sure that this very link started the job.
        self.frames = 0  # This counts repeats too, since they are a sign of life.
        self.new_events = 0
        self.history: History | None = None
        self.last_number = 0  # Where events keep their numbers, this alone tells a repeat.
        self._on_removed: Callable[[ForeignWatch], None] | None = None
        self._from_start = feed.position == 0
        self._latest: datetime | None = None
        self._count = 0
        self._to_skip = 0

    def mark_subscribed(self) -> None:
        self.subscribed = True

    @property
    def is_gathering(self) -> bool:
        return self.history is not None and self.history.is_gathering

    def expect_history(self, profile: RuntimeProfile) -> None:
        if profile.history_is_jumbled and not self.is_gathering:
            self.history = History()

    def rewind(self) -> bool:
        """Expect the history again. False if it must not be asked for: there is no place in it."""
        if self.last_number:
            return True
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
            return  # It is from before the latest time.
        if self._to_skip:
            self._to_skip -= 1
            return
        self._count += 1
        self.new_events += 1
        for feed in self.feeds:
            feed.add(event)

    def on_removed(self, callback: Callable[["ForeignWatch"], None]) -> None:
        self._on_removed = callback

    def removed(self) -> None:
        if self._on_removed is not None:
            self._on_removed(self)
