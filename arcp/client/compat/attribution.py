"""Which request a frame answers, when the runtime does not say. Such runtimes answer in order.

Python names no request in an error, and TypeScript and Go name none in an acceptance. TypeScript
also refuses a request with a `job.error`, as if a job had failed.
"""

from arcp.client.compat.recent import RecentIds
from arcp.client.compat.watch import ForeignWatch
from arcp.client.exchange import Exchange
from arcp.client.pending import Request
from arcp.errors import ARCPError, HeartbeatLost, ResumeWindowExpired
from arcp.wire import messages as m

OF_A_SUBMIT = ("AGENT_NOT_AVAILABLE", "AGENT_VERSION_NOT_AVAILABLE", "DUPLICATE_KEY")
_OF_A_NAMED_JOB = ("JOB_NOT_FOUND", "PERMISSION_DENIED")


class Attribution:
    """Finds the request, and leaves it to the reader to end it."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._table = exchange.table
        self._disregarded = RecentIds()
        self._refused = RecentIds()
        self.expects_old_refusals = False
        self._asked_about = RecentIds()  # A lost link had a request about each of these jobs.

    def link_lost(self) -> None:
        """A resume may replay the refusals of its requests, which answer no new one."""
        terms = self._exchange.terms
        if terms.profile.refuses_with_job_error and not terms.positions:
            for request in self._table.unanswered():
                self.expects_old_refusals = True
                if request.job_id is not None:
                    self._asked_about.add(request.job_id)

    def replay_ended(self) -> None:
        self.expects_old_refusals, self._asked_about = False, RecentIds()

    def is_old_refusal(self, job_id: str, failure: m.JobEnd) -> bool:
        """Whether a `job.error` is such a refusal, and names a job that has not failed."""
        if not self.expects_old_refusals or self._exchange.terms.positions:
            return False
        if failure.request_id is not None:
            return False
        if failure.code in _OF_A_NAMED_JOB:
            return job_id in self._asked_about
        return failure.code == "DUPLICATE_KEY"

    def disregard(self, job_id: str) -> None:
        """The job exists, but has no feed. If it fails, that is no refusal of a submit."""
        self._disregarded.add(job_id)

    def note_refusal(self, job_id: str, failure: m.JobEnd) -> None:
        """The job's error has answered its submit, so a late acceptance must answer no other."""
        if failure.code != "DUPLICATE_KEY":  # That one names the job of an earlier submit.
            self._refused.add(job_id)

    def answered_by(
        self, frame: m.Frame, reply: m.Message, kinds: tuple[type[m.Message], ...]
    ) -> Request | None:
        """The request, of one of `kinds`, for a reply without a `request_id`."""
        if isinstance(reply, m.Accepted) and reply.job_id in self._refused:
            self._refused.discard(reply.job_id)
            return None
        return self._table.oldest_unanswered(kinds, getattr(reply, "job_id", frame.job_id))

    def refused_by(self, frame: m.Frame, failure: m.JobEnd) -> Request | None:
        """The request that a `job.error` refuses, or `None` if a job has really failed."""
        table, code = self._table, failure.code
        if failure.request_id is not None:
            return table.find_unanswered(failure.request_id)
        if self.expects_old_refusals or not self._exchange.ready:  # A resume has replayed it.
            return None
        if frame.pos is not None and self._exchange.terms.positions:
            return None
        if not self._exchange.terms.profile.refuses_with_job_error:
            return None
        if code == "DUPLICATE_KEY":
            return table.oldest_unanswered((m.Submit,))
        watch = table.find_watch(frame.job_id or "")
        if isinstance(watch, ForeignWatch) and watch.may_cancel:
            return None  # The job has failed just as a cancel set out.
        if code in _OF_A_NAMED_JOB and (
            request := table.oldest_unanswered((m.Cancel, m.Subscribe), frame.job_id)
        ):
            return request
        if watch is not None or frame.job_id in self._disregarded or code == "JOB_NOT_FOUND":
            return None
        return table.oldest_unanswered((m.Submit,))

    def cause_of(self, error: ARCPError) -> Request | None:
        """The oldest request that can have caused a `session.error`, or else the oldest."""
        if isinstance(error, HeartbeatLost | ResumeWindowExpired):
            return None  # These come unasked, before a close.
        oldest = None
        for request in self._table.unanswered():
            if isinstance(request.message, m.Cancel):
                # Python answers a cancel only with the job's end, which comes late or never.
                fits = error.code in _OF_A_NAMED_JOB and request.outcome is None
            elif isinstance(request.message, m.Submit):
                fits = error.code != "JOB_NOT_FOUND"
            else:
                fits = error.code not in OF_A_SUBMIT
            if fits:
                return request
            oldest = oldest or request
        # A cancel that crossed its job's end has had its answer, and its refusal still comes.
        return None if error.code == "JOB_NOT_FOUND" else oldest
