"""Things that other runtimes say, or must be told, in other words than the specification's."""

from typing import Any

from msgspec import Raw

from arcp.client.terms import Terms
from arcp.wire import messages as m
from arcp.wire.dialects import Dialect


def agent_fields(entry: Any) -> dict[str, Any]:
    """A v1.0 runtime lists its agents as bare names, without versions."""
    fields = entry if isinstance(entry, dict) else {"name": entry}
    return {**fields, "versions": fields.get("versions") or []}


def inline_result(end: m.JobEnd) -> Raw:
    """Go calls it `output`."""
    return end.result or end.output or m.NULL


def creation_time(job: m.JobSummary) -> str | None:
    """Python calls it `submitted_at`."""
    return job.created_at or job.submitted_at


def budget_amount(counter: Any) -> str:
    """Python writes a counter as "USD:5.00", where the specification has 5.0."""
    return str(counter).rpartition(":")[2]


def needs_bye(dialect: Dialect, terms: Terms) -> bool:
    """Python and TypeScript know `session.bye`, but not `session.close`."""
    return dialect.has_bye and not terms.positions
