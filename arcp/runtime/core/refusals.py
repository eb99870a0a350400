"""Saying no."""

import logging

from arcp.errors import ARCPError, InternalError

logger = logging.getLogger("arcp.runtime")


def as_refusal(error: BaseException) -> ARCPError:
    if isinstance(error, ARCPError):
        return error
    logger.error("a request failed", exc_info=error)
    return InternalError("the runtime failed to handle the request; its log has the cause")
