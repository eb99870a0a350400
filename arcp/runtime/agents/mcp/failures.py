"""What goes wrong with an MCP server, as an error that a job and its caller may see."""

import re
from collections.abc import Iterable

from mcp import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS
from mcp_types.version import LATEST_PROTOCOL_VERSION, OLDEST_SUPPORTED_VERSION

from arcp import raised
from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.runtime.agents.mcp.http import Refusal
from arcp.secrecy import with_masked_urls

_SHORTEST_SECRET = 6  # A shorter value may be in a message by chance.

# The protocol has no mark for bad arguments, so each SDK's own words must do.
_BAD_ARGUMENTS = re.compile(
    r"(MCP error -32602: )?(Input validation error|Invalid arguments for tool)"
    r"|Error executing tool \S+: \d+ validation errors? for \w+Arguments\n"
    r"|\d+ validation errors? for call\["
)


class Failures:
    def __init__(self, server: str, secrets: Iterable[str]) -> None:
        self.server = server
        long_enough = (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted(long_enough, key=len, reverse=True)

    def of_opening(self, error: BaseException) -> InternalError:
        cause = _cause(error)
        if isinstance(cause, Refusal):
            return self._of_refusal(cause)
        if "unsupported protocol version" in str(cause).lower():
            return InternalError(
                f"{self.server} speaks no version of MCP from {OLDEST_SUPPORTED_VERSION} to "
                f"{LATEST_PROTOCOL_VERSION}: {self._describe(cause)}",
                retryable=False,
            )
        return InternalError(f"cannot reach {self.server}: {self._describe(cause)}")

    def of_request(self, error: Exception) -> ARCPError:
        cause = _cause(error)
        if isinstance(cause, Refusal):
            return self._of_refusal(cause)
        if isinstance(error, ConnectionClosedError):
            return InternalError(f"{self.server} went away before it answered")
        if isinstance(error, TimeoutError):
            return InternalError(f"{self.server} did not answer")
        if isinstance(error, MCPError):
            kind = InvalidRequest if error.code == INVALID_PARAMS else InternalError
            return kind(f"{self.server} refused the request: {self._hide(error.message)}")
        # These mean an answer that does not fit its schema. The tool has run, and would again.
        misfit = isinstance(cause, RuntimeError | ValueError)
        return InternalError(f"{self.server} failed: {self._describe(cause)}", retryable=not misfit)

    def of_tool(self, name: str, complaint: str) -> ARCPError:
        kind = InvalidRequest if _BAD_ARGUMENTS.match(complaint) else InternalError
        message = f"tool {name} failed: {self._hide(complaint)}"
        return kind(message, retryable=False, details={"tool": name})

    def _of_refusal(self, refusal: Refusal) -> InternalError:
        return InternalError(
            f"{self.server} {self._hide(str(refusal))}",
            retryable=refusal.may_pass,
            details={"http_status": refusal.status},
        )

    def _describe(self, cause: BaseException) -> str:
        return with_masked_urls(self._hide(str(cause))) or type(cause).__name__

    def _hide(self, text: str) -> str:
        """A server may quote the key that it was sent."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _cause(error: BaseException) -> BaseException:
    error = next(raised.leaves(error))
    if isinstance(error, ConnectionClosedError) and error.__cause__ is not None:
        return error.__cause__
    return error
