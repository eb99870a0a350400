"""What becomes of each entry in the table when a new link follows a lost one."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from arcp.client.exchange import Exchange
from arcp.client.feed import Feed, Watch
from arcp.client.foreign import ForeignWatch
from arcp.client.pending import Request
from arcp.errors import ARCPError, JobExpired, Unavailable
from arcp.ids import new_id
from arcp.wire import features
from arcp.wire import messages as m


def suspend(exchange: Exchange) -> None:
    """Stop the requests' clocks: the time to reconnect is bounded by itself."""
    for entry in exchange.table:
        if isinstance(entry, Request):
            entry.deadline = None
    terms = exchange.terms
    if terms.profile.subscriptions_restart_seq and features.SUBSCRIBE in terms.features:
        # Its resume drops running jobs, and a subscription's history has all that it would replay.
        exchange.terms = replace(terms, resume_token=None)


def resume_points(exchange: Exchange) -> list[int]:
    """Each `last_event_seq` to offer in turn. If all are refused, a new session has to do."""
    terms, seq = exchange.terms, exchange.last_seq
    if terms.resume_token is None:
        return []
    return [seq, seq - 1] if terms.profile.resume_needs_replay and seq else [seq]


def restore(exchange: Exchange, *, resumed: bool) -> None:
    # An interrupted `invoke` may have started a job: only asking again can find it, to cancel it.
    abandoned = [r for r in exchange.unanswered.values() if r.cancel_if_abandoned]
    exchange.unanswered.clear()
    exchange.reader.unacknowledgeable.clear()
    entries = list(exchange.table)
    requests = [entry for entry in entries if isinstance(entry, Request)]
    if exchange.terms.profile.drops_repeated_ids:
        for request in requests:
            exchange.table.rename(request, new_id("msg"))
    for request in [*abandoned, *requests]:
        if exchange.terms.positions or not isinstance(request.message, m.Subscribe):
            _send_again(exchange, request)
    if not exchange.terms.positions:
        exchange.tracker.reconnected(resumed=resumed)
    else:  # another kind of runtime may have taken the address, and has none of the old jobs
        for foreign in (entry for entry in entries if isinstance(entry, ForeignWatch)):
            exchange.table.settle(foreign.job_id, Unavailable("the session could not be resumed"))
    if not resumed:
        asked_again = {id(request.feed) for request in requests}
        for watch in (entry for entry in entries if type(entry) is Watch):
            for feed in list(watch.feeds):
                if id(feed) not in asked_again:
                    _reattach(exchange, watch.job_id, feed)


def _send_again(exchange: Exchange, request: Request) -> None:
    message = request.message
    if request.sent_to is not None and isinstance(message, m.Submit):
        if request.sent_to != exchange.terms.store_id:
            lost = "the link dropped before the submit was answered; it may or may not have run"
            exchange.table.settle(request.id, Unavailable(lost))
            return
        message.resent = True
        exchange.reader.unacknowledgeable.add(request.id)
    elif isinstance(message, m.Subscribe):
        message.after = request.feed.position
    exchange.transmit(request)


def _reattach(exchange: Exchange, job_id: str, feed: Feed) -> None:
    if not exchange.terms.positions:
        exchange.unwatch(job_id, feed, Unavailable("the session could not be resumed"))
        return
    message = m.Subscribe(job_id, after=feed.position, reattach=True, submitter=feed.submitted)
    request = exchange.new_request(message, job_id)
    request.feed = feed
    request.outcome.add_done_callback(partial(_reattached, exchange, job_id, feed))
    exchange.start(request)


def _reattached(exchange: Exchange, job_id: str, feed: Feed, reply: asyncio.Future[Any]) -> None:
    error = reply.result()
    if not isinstance(error, ARCPError) or feed.outcome is not None:
        return
    if error.retryable:
        # The runtime's store is away. Start over with a new session, within `reconnect`.
        exchange.terms = replace(exchange.terms, resume_token=None)
        exchange.reader.progressed = False
        if exchange.link is not None:
            exchange.link.abort(f"the job could not be attached again: {error}")
    else:
        lost = Unavailable(f"the session was lost, and the job with it: {error}")
        lost.__cause__ = error
        exchange.unwatch(job_id, feed, error if isinstance(error, JobExpired) else lost)
