"""The frames of jobs on other runtimes, on their way from the reader to the feeds."""

from collections.abc import Callable

from arcp.client.compat import cancels
from arcp.client.compat.attribution import Attribution
from arcp.client.compat.early import EarlyFrames
from arcp.client.compat.tracker import Tracker
from arcp.client.compat.watch import ForeignWatch
from arcp.client.exchange import Exchange
from arcp.client.pending import Feed, Request
from arcp.errors import ARCPError
from arcp.wire import messages as m


class ForeignJobs:
    """Holds back what comes too early or out of order. `answer` ends a request."""

    def __init__(
        self,
        exchange: Exchange,
        attribution: Attribution,
        tracker: Tracker,
        answer: Callable[[Request, m.Message | ARCPError], None],
    ) -> None:
        self.early = EarlyFrames(exchange.table)
        self._exchange = exchange
        self._table = exchange.table
        self._attribution = attribution
        self._tracker = tracker
        self._answer = answer

    def event(self, frame: m.Frame, event: m.JobEvent, size: int) -> None:
        job_id = frame.job_id or ""
        if not isinstance(watch := self._table.find_watch(job_id), ForeignWatch):
            self._attribution.disregard(job_id)
            self.hold(job_id, event, size)
            if self._exchange.terms.profile.events_keep_numbers and frame.event_seq is not None:
                self.early.note_number(job_id, frame.event_seq)
        elif watch.history is None or frame.id is None:
            watch.take(event)
        else:
            for due in watch.history.add(frame.id, event, size):
                watch.take(due)

    def end(self, job_id: str, end: m.JobEnd, size: int) -> None:
        watch = self._table.find_watch(job_id)
        if watch is None or not watch.feeds[0].submitted:
            self.hold(job_id, end, size)
        if not isinstance(watch, ForeignWatch):
            return
        if watch.history is not None and watch.history.is_gathering:
            watch.history.end = end
        else:
            self._finish(watch, end)

    def hold(self, job_id: str, frame: m.JobEvent | m.JobEnd | ARCPError, size: int) -> None:
        if not self._exchange.terms.positions:  # Our own runtime accepts a job first.
            self.early.hold(job_id, frame, size)

    def catch_up(self, job_id: str, feed: Feed) -> None:
        """Give a job's new feed the frames that came before its acceptance."""
        held, watch = self.early.take(job_id), self._table.find_watch(job_id)
        if held is None or not isinstance(watch, ForeignWatch) or watch.feeds[0] is not feed:
            return
        watch.last_number = held.last_number
        for event in held.events:
            watch.take(event)
        if isinstance(held.end, ARCPError):
            self._table.remove_job(job_id, held.end)
        elif held.end is not None:
            self._finish(watch, held.end)

    def subscription_answered(self, job_id: str, *, refused: bool) -> None:
        watch = self._table.find_watch(job_id)
        if isinstance(watch, ForeignWatch) and watch.is_gathering:
            if refused:
                self._release_history(watch)
            else:
                self._tracker.after_round_trip(lambda _: self._release_history(watch))

    def _release_history(self, watch: ForeignWatch) -> None:
        history = watch.history
        if history is not None and self._table.find_watch(watch.job_id) is watch:
            for event in history.release():
                watch.take(event)
            if history.end is not None:
                self._finish(watch, history.end)

    def _finish(self, watch: ForeignWatch, end: m.JobEnd) -> None:
        for feed in watch.feeds:
            feed.marks_last_chunk = self._exchange.terms.profile.marks_last_chunk
        self._table.remove_job(watch.job_id, end)
        self._attribution.disregard(watch.job_id)
        for cancel, outcome in cancels.answered_by(end, watch.job_id, self._table):
            self._answer(cancel, outcome)
