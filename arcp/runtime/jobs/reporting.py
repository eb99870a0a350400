"""What of an exception a job's callers may be told."""

from typing import TypeGuard

from arcp.errors import ARCPError
from arcp.secrecy import with_masked_urls

_LONGEST = 64 * 1024


def for_callers(text: str) -> str:
    """An exception's text, which may quote a URL with the agent's own key in it."""
    return with_masked_urls(text[:_LONGEST]).encode(errors="backslashreplace").decode()


def is_reportable(error: BaseException) -> TypeGuard[ARCPError]:
    """A subclass may have skipped `__init__`, or have its own idea of these attributes."""
    if not isinstance(error, ARCPError):
        return False
    try:
        str(error.message), str(error.code), bool(error.retryable), hash(error.job_id)
        return isinstance(error.details, dict)
    except Exception:
        return False
