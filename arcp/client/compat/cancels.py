"""Cancels that get no reply. Python answers one only with the job's end, if that is yet to come."""

from collections.abc import Iterator

from arcp.client.pending import PendingTable, Request
from arcp.errors import ARCPError, InvalidRequest
from arcp.wire import messages as m


def outcome(end: m.JobEnd, job_id: str) -> m.CancelAccepted | ARCPError:
    """What a job's end says to a cancel of that job."""
    if end.final_status == "cancelled" or end.code == "CANCELLED":
        return m.CancelAccepted()
    status = end.final_status or ("error" if end.code else "success")
    return InvalidRequest(
        f"the job has ended already, as {status}", details={"status": status}, job_id=job_id
    )


def answered_by(
    end: m.JobEnd, job_id: str, table: PendingTable
) -> Iterator[tuple[Request, m.CancelAccepted | ARCPError]]:
    """The job's unanswered cancels, each with its outcome. The caller may remove them meanwhile."""
    for request in table.unanswered_cancels(job_id):
        yield request, outcome(end, job_id)
