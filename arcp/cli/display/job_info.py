"""What both a list of jobs and the page of one job say about a job."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from arcp import errors
from arcp.cli import text
from arcp.cli.display import amounts
from arcp.cli.display.output import Span
from arcp.values import TERMINAL, JobInfo

_STYLES = {
    "running": "cyan",
    "input_required": "bold yellow",
    "success": "green",
    "error": "red",
    "timed_out": "red",
}


def fields(job: JobInfo) -> dict[str, Any]:
    return msgspec.structs.asdict(job) | {"error": job.error and errors.fields_of(job.error)}


def status(job: JobInfo) -> Span:
    return text.one_line(job.status), _STYLES.get(job.status, "dim")


def labels(job: JobInfo) -> list[str]:
    return [text.literal(f"{key}={value}") for key, value in job.labels.items()]


def approvers(job: JobInfo) -> list[str]:
    """Those that any of its open questions names."""
    return sorted({name for some in job.approvers.values() for name in some})


def starts_later(job: JobInfo) -> bool:
    return job.status == "pending" and job.start_at is not None and job.start_at > datetime.now(UTC)


def age(job: JobInfo) -> str:
    return _between(job.created_at, None)


def took(job: JobInfo) -> str:
    unknown = job.finished_at is None and job.status in TERMINAL
    return "" if unknown else _between(job.started_at, job.finished_at)


def _between(start: datetime | None, end: datetime | None) -> str:
    if start is None:
        return ""
    return amounts.duration(((end or datetime.now(UTC)) - start).total_seconds())
