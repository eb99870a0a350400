"""`ctx.http`: an httpx client under a lease."""

import ssl
from collections.abc import Callable
from functools import cache
from typing import Self

from arcp.errors import InternalError
from arcp.lease import Budget
from arcp.runtime.agents.awaiting import needing_await
from arcp.runtime.core import tracing
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules import targets

try:
    import httpx
except ImportError:
    raise InternalError(
        "ctx.http needs httpx: install arcp with its `http` extra", retryable=False
    ) from None

_TIMEOUT = httpx.Timeout(120, connect=10)

# It may refuse a method, and may return a budget to use in place of what remains now.
Check = Callable[[str], Budget | None]


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class _Leased(httpx.AsyncHTTPTransport):
    """Every request passes through the transport, so every redirect is checked too."""

    def __init__(self, job: Job, check: Check) -> None:
        super().__init__(verify=_tls())
        self._job = job
        self._check = check

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await self._job.keep_pace()
        budget = self._check(request.method)
        with Operation(self._job, targets.NETWORK, str(request.url), budget=budget) as operation:
            path, mark, query = request.url.raw_path.partition(b"?")
            if targets.has_dot_segments(path.decode()):
                # Send the path that was checked: a server may route on the one before `%2e%2e`.
                checked = httpx.URL(operation.target).raw_path
                request.url = request.url.copy_with(raw_path=checked + mark + query)
            if "traceparent" not in request.headers:  # The agent's own may be of another trace.
                for name, value in tracing.headers(self._job.row).items():
                    request.headers.setdefault(name, value)
            response = await super().handle_async_request(request)
            operation.result = {"method": request.method, "status": response.status_code}
        return response


@needing_await("request", "get", "options", "head", "post", "put", "patch", "delete")
class _Client(httpx.AsyncClient):
    """It lasts as long as its job, whoever enters or closes it, as an SDK that is given it does."""

    def __init__(self, job: Job, transport: _Leased) -> None:
        super().__init__(transport=transport, follow_redirects=True, timeout=_TIMEOUT)
        self._job = job

    @property
    def is_closed(self) -> bool:
        return self._job.over

    async def aclose(self) -> None:
        return None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, exc_type: object = None, exc_value: object = None, traceback: object = None
    ) -> None:
        return None


def client(job: Job, tasks: Tasks, check: Check) -> httpx.AsyncClient:
    transport = _Leased(job, check)
    job.on_stop(lambda: tasks.spawn(transport.aclose()))
    return _Client(job, transport)
