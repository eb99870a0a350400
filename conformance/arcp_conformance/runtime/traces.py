"""A `trace_id` is the bare trace id in v1.0, and the whole traceparent in v1.1."""

import secrets
from collections.abc import Awaitable, Callable

from arcp_conformance.check import Failure, require
from arcp_conformance.frames import Frame


async def in_either_form(attempt: Callable[[str], Awaitable[None]]) -> None:
    """Give `attempt` a trace in one form and, if it fails, in the other."""
    trace_id = secrets.token_hex(16)
    try:
        await attempt(trace_id)
    except Failure as first:
        try:
            await attempt(f"00-{trace_id}-{secrets.token_hex(8)}-01")
        except Failure:
            raise first from None


def require_trace(accepted: Frame, sent: str, where: str) -> None:
    trace_id = max(sent.split("-"), key=len)
    kept = accepted.get("payload.trace_id") or accepted.get("trace_id")
    require(trace_id in str(kept), f"the submit's trace on {where}", kept)
