"""One feed for all of a session's handles on a job.

Python, TypeScript, Go and Rust do not say where in a job's log a frame belongs, so the frames for a
second handle could not be told from those for the first.
"""

import asyncio

from arcp.client.compat.watch import ForeignWatch
from arcp.client.pending import Feed, PendingTable
from arcp.wire import messages as m


def feed_of_accepted_job(table: PendingTable, accepted: m.Accepted, new: Feed) -> Feed:
    """Enter `new` in the table, unless a repeated key has named a job that has a feed."""
    watch = table.find_watch(accepted.job_id)
    if watch is None:
        table.add_feed(accepted.job_id, new, ForeignWatch)
        return new
    known = watch.feeds[0]
    known.keep_events(known.keeps_events or new.keeps_events)
    if known.opening is None:
        known.open(accepted)
    return known


async def join(table: PendingTable, watch: ForeignWatch) -> Feed | None:
    """The job's feed once it is open, or `None` if the subscription that was to open it failed."""
    feed = watch.feeds[0]
    feed.keep_events(True)
    while feed.opening is None:
        if asking := [request for request in table.waiting() if request.feed is feed]:
            await asking[0].change()
        elif feed.outcome is None:
            await asyncio.sleep(0)  # The first caller has its reply, and runs next.
        else:
            return None
    return feed
