"""The ways in which other runtimes' resumes differ from the specification's (§6.3)."""

from arcp.client.compat.watch import ForeignWatch
from arcp.client.pending import PendingTable
from arcp.client.terms import Terms
from arcp.errors import Unavailable
from arcp.ids import new_id
from arcp.wire import features
from arcp.wire.profiles import RuntimeProfile


def is_better_to_start_anew(terms: Terms) -> bool:
    """Python's resume drops running jobs, and a subscription has all that it would replay."""
    return terms.profile.subscriptions_restart_seq and features.SUBSCRIBE in terms.features


def points_to_offer(last_seq: int, profile: RuntimeProfile) -> list[int]:
    """TypeScript refuses a resume that has missed nothing, so the second try misses one frame."""
    if profile.resume_needs_replay and last_seq:
        return [last_seq, last_seq - 1]
    return [last_seq]


def renew_request_ids(table: PendingTable, profile: RuntimeProfile) -> None:
    """TypeScript ignores a request whose id it has seen, even if the reply was lost."""
    if profile.drops_repeated_ids:
        for request in table.waiting():
            table.rename(request, new_id("msg"))


def end_jobs_of_another_runtime(table: PendingTable) -> None:
    """Our runtime may have taken over the address of another kind, and has none of its jobs."""
    for watch in table.watches():
        if isinstance(watch, ForeignWatch):
            table.remove_job(watch.job_id, Unavailable("the session could not be resumed"))
