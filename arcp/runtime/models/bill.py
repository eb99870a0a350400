"""What a model call leaves behind: its charge, its lines in the job's log, and its span."""

from arcp.errors import ARCPError
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.models import contents
from arcp.runtime.models.meter import Meter
from arcp.runtime.models.prices import Tariff
from arcp.runtime.models.purse import Purse
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.routes import Route
from arcp.runtime.models.spans import CallSpan


class Bill:
    """Making one reserves the call's price. `operation` has been entered."""

    def __init__(
        self,
        job: Job,
        request: ModelRequest,
        route: Route,
        tariff: Tariff | None,
        *,
        purse: Purse,
        operation: Operation,
        traceparent: str,
    ) -> None:
        self.span = CallSpan(job.row, traceparent, route, request, job.redact_json)
        self._job = job
        self._model = request.model
        self._logs_content = route.log_content
        self._tariff = tariff
        self._purse = purse
        self._operation = operation
        self._closed = False
        if tariff is not None:
            purse.reserve(request.model, tariff)

    def close(self, meter: Meter | None, error: ARCPError | None, *, is_free: bool = False) -> None:
        """Only the first call counts."""
        if self._closed:
            return
        self._closed = True
        cost, basis, tariff = None, "", self._tariff
        if tariff is not None:
            self._purse.release(self._model, tariff)
            if not is_free:
                cost, basis = tariff.cost(meter)
        if error is None and meter is not None:
            result = self._operation.result = meter.summary()
            if cost is not None:  # As text it is exact, which the metric's number may not be.
                result |= {"cost": f"{cost:f}", "basis": basis}
            if self._logs_content:
                result["completion"] = contents.for_log(meter.content())
        self._operation.end(error)
        if cost is not None:
            self._job.charge_for_model(self._model, cost, basis)
        cause = None if error is None else str(error.details.get("http_status", error.code))
        self.span.end(meter, cost, cause)
