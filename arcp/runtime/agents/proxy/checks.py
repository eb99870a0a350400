"""The lease's say on each request and tunnel, and what the job's log gets of it."""

from typing import Any

import msgspec

from arcp.errors import (
    ARCPError,
    InternalError,
    InvalidRequest,
    LeaseExpired,
    PermissionDenied,
)
from arcp.runtime.agents.proxy.addresses import Destination
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.targets import NETWORK

_AROUND_AN_EVENT = 48  # Its call's id takes about this many bytes.


class Checks:
    def __init__(self, job: Job, limits: Limits) -> None:
        self.job = job
        self.last_refusal: ARCPError | None = None
        self._most_logged = limits.stored_bytes
        self._logged = 0

    def require_open(self, to: Destination) -> None:
        """A tunnel or a body may last, so it is checked again as its bytes pass."""
        try:
            self.job.require_unexpired()
            self.job.require_funds()
        except ARCPError as error:
            self.last_refusal = error
            message = f"the connection to {to.host}:{to.port} was cut: {error.message}"
            self.job.warn(message)
            self.count(len(message))
            if isinstance(error, LeaseExpired):  # §9.5: the timer may not have had its turn yet.
                self.job.fail(error)
            raise

    def count(self, logged: int) -> None:
        self._logged += logged + _AROUND_AN_EVENT
        if self._logged > (limit := self._most_logged):
            problem = f"the job's events exceed the stored_bytes limit of {limit}"
            self.job.fail(InternalError(problem))


class Fetch(Operation):
    """A request for `url`. Once it is entered, it has its `destination`."""

    destination: Destination

    def __init__(self, checks: Checks, url: str, *, is_tunnel: bool) -> None:
        super().__init__(checks.job, NETWORK, url)
        self._checks = checks
        self._is_tunnel = is_tunnel

    def check(self) -> None:
        if not self._is_tunnel and not self.target.startswith("http://"):
            raise InvalidRequest("the proxy forwards only http:// URLs; HTTPS needs CONNECT")
        destination = self.destination = Destination.of(self.target)
        if not self._is_tunnel:
            super().check()
            return
        patterns = (self._job.row.spec.lease or {}).get(NETWORK, [])
        if destination.is_within(patterns):
            return
        if not destination.has_paths_within(patterns):
            super().check()
        raise PermissionDenied(
            f"the lease allows only some paths of {destination.origin}, and HTTPS shows the "
            f"proxy no path; a program needs the pattern {destination.origin}/**",
            details={"namespace": NETWORK, "target": self.target},
        )

    def _emit(self, kind: bytes, **fields: Any) -> None:
        super()._emit(kind, **fields)
        self._checks.count(len(msgspec.json.encode(fields)))
