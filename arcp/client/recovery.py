"""What becomes of each entry in the table when a new link follows a lost one."""

from msgspec.structs import replace

from arcp.client.compat import resuming
from arcp.client.compat.tracker import Tracker
from arcp.client.exchange import Exchange
from arcp.client.pending import Feed, Request, Watch
from arcp.client.reader import Reader
from arcp.errors import ARCPError, JobExpired, Unavailable
from arcp.wire import messages as m


class Recovery:
    """Carries a session's requests and jobs over to its next link. It has no state of its own."""

    def __init__(self, exchange: Exchange, reader: Reader, tracker: Tracker) -> None:
        self._exchange = exchange
        self._table = exchange.table
        self._reader = reader
        self._tracker = tracker

    def suspend(self) -> None:
        """Call when the link is lost, before reconnecting."""
        self._table.stop_clocks()
        self._tracker.link_lost()
        if resuming.is_better_to_start_anew(self._exchange.terms):
            self._exchange.forget_resume_token()

    def resume_points(self) -> list[int]:
        """Each `last_event_seq` to offer in turn. If all are refused, a new session has to do."""
        terms = self._exchange.terms
        if terms.resume_token is None:
            return []
        return resuming.points_to_offer(self._reader.last_seq, terms.profile)

    def restore(self, *, resumed: bool) -> None:
        """Call once the new link is ready. Unless `resumed`, its session is a new one."""
        table, terms = self._table, self._exchange.terms
        # An interrupted `invoke` may have started a job. Only asking again finds it, to cancel it.
        abandoned = [one for one in table.unanswered() if one.abandoned and one.size]
        table.forget_link()
        requests, watches = table.waiting(), table.watches()
        resuming.renew_request_ids(table, terms.profile)
        if not terms.positions:  # First, or a cancel would end a job whose frames go nowhere.
            self._tracker.reconnected(resumed=resumed)
        for request in [*abandoned, *requests]:
            # Without positions, it is the tracker that sends subscriptions again.
            if terms.positions or not isinstance(request.message, m.Subscribe):
                self._send_again(request)
        if terms.positions:
            resuming.end_jobs_of_another_runtime(table)
        if not resumed:
            asked_again = {request.feed for request in requests}
            for watch in watches:
                if type(watch) is Watch:
                    for feed in watch.feeds.copy():
                        if feed not in asked_again:
                            self._reattach(watch.job_id, feed)

    def _send_again(self, request: Request) -> None:
        message = request.message
        if request.sent_to is not None and isinstance(message, m.Submit):
            if request.sent_to != self._exchange.terms.store_id:
                lost = "the link dropped before the submit was answered; it may or may not have run"
                self._table.give_up(request, Unavailable(lost))
                return
            request.revise(replace(message, resent=True))
        elif isinstance(message, m.Subscribe):
            feed = request.feed
            assert feed is not None
            last_ts = feed.last_ts if feed.outcome is None else None
            request.revise(replace(message, after=feed.position, after_ts=last_ts))
        self._exchange.transmit(request)

    def _reattach(self, job_id: str, feed: Feed) -> None:
        if not self._exchange.terms.positions:
            self._table.remove_feed(job_id, feed, Unavailable("the session could not be resumed"))
            return
        feed.doubt()  # Another handle on the job may have its frames sent first.
        message = m.Subscribe(
            job_id,
            after=feed.position,
            after_ts=feed.last_ts,
            reattach=True,
            submitter=feed.submitted,
        )
        request = self._exchange.new_request(message, job_id, feed=feed)
        request.on_end(lambda: self._reattach_ended(job_id, feed, request))
        self._exchange.start(request)

    def _reattach_ended(self, job_id: str, feed: Feed, request: Request) -> None:
        error = request.outcome
        if not isinstance(error, ARCPError) or feed.outcome is not None:
            return
        if error.retryable:
            # The runtime's store is away. Start over with a new session, within `reconnect`.
            self._exchange.forget_resume_token()
            self._reader.forget_progress()
            if self._exchange.link is not None:
                self._exchange.link.abort(f"the job could not be attached again: {error}")
        elif isinstance(error, JobExpired):
            self._table.remove_feed(job_id, feed, error)
        else:
            lost = Unavailable(f"the session was lost, and the job with it: {error}")
            lost.__cause__ = error
            self._table.remove_feed(job_id, feed, lost)
