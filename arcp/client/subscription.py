"""Subscribing to a job."""

from arcp.client.compat import sharing
from arcp.client.compat.attribution import Attribution
from arcp.client.compat.watch import ForeignWatch
from arcp.client.exchange import Exchange
from arcp.client.pending import Feed, Watch
from arcp.errors import ARCPError, Cancelled
from arcp.wire import features
from arcp.wire import messages as m


async def subscribe(
    exchange: Exchange, attribution: Attribution, job_id: str, *, history: bool
) -> Feed:
    """A feed of the job, once the runtime has agreed to send its frames."""
    table = exchange.table
    exchange.require(features.SUBSCRIBE, "subscriptions")
    while isinstance(watch := table.find_watch(job_id), ForeignWatch):
        if shared := await sharing.join(table, watch):
            return shared
        exchange.require(features.SUBSCRIBE, "subscriptions")  # The session may have ended.
    start = 0 if history else None
    feed = Feed(submitted=False, keeps_events=True, position=start)
    message = m.Subscribe(job_id, history=history, from_event_seq=start)
    request = exchange.new_request(message, job_id, feed=feed)
    # The feed is entered first, since the history may come before the reply.
    table.add_feed(job_id, feed, Watch if exchange.terms.positions else ForeignWatch)
    if history and isinstance(watch := table.find_watch(job_id), ForeignWatch):
        watch.expect_history(exchange.terms.profile)
    exchange.start(request)
    try:
        feed.open(await table.wait(request))
    except BaseException as error:
        refused = isinstance(error, ARCPError) and not request.unanswered
        table.remove_feed(job_id, feed, Cancelled("the subscription was given up"))
        if not refused and table.find_watch(job_id) is None:
            attribution.disregard(job_id)
            exchange.notify(m.Unsubscribe(job_id))
        raise
    return feed
