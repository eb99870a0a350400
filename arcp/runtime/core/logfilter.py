"""The job's id on standard `logging` records."""

import logging
from contextvars import ContextVar

current_job: ContextVar[str] = ContextVar("arcp_job_id", default="-")


class JobLogFilter(logging.Filter):
    """Give every record a `job_id`: of the job that it is about or was logged in, or else `-`.

    Add it to a handler, whose format may then use `%(job_id)s`.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        """Set `record.job_id` unless it is set. Every record passes."""
        if not hasattr(record, "job_id"):
            record.job_id = current_job.get()
        return True
