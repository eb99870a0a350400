"""One attempt's use of the gateway. A request meets, in order: the lease, the replay, the funds."""

import asyncio
from contextlib import ExitStack
from typing import Any

from arcp import traces
from arcp.errors import ARCPError, InvalidRequest, Unauthenticated
from arcp.runtime.calls.calls import Calls
from arcp.runtime.calls.model_calls import ModelCalls, NewCall
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.expenses import MODEL_CURRENCY
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.models import contents, prices, refusals, requests
from arcp.runtime.models.bill import Bill
from arcp.runtime.models.endpoints import Endpoint
from arcp.runtime.models.flight import Flight
from arcp.runtime.models.listener import Exchange, TooLarge
from arcp.runtime.models.purse import Purse
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.routes import Route, Routes
from arcp.runtime.models.upstream import Upstream
from arcp.runtime.rules import quota
from arcp.runtime.rules.model_records import LEFT, Answer, Identity

MOST_OPEN = 1024  # A job may have this many requests at once.

_MOST_SHOWN = contents.MOST_LOGGED + 32 * 1024
_MODELS = "model.use"
_HOSTED = "hosted/"  # A lease's `*` stops at the slash, so it grants none of these.


def dead_key() -> Unauthenticated:
    return Unauthenticated(
        "this is not the key of a running job; a key ends with its job's attempt, so make the "
        "client from ctx.models inside the agent"
    )


class Access:
    def __init__(
        self, calls: Calls, basics: Basics, routes: Routes, upstream: Upstream, traceparent: str
    ) -> None:
        self.job = job = calls.recorder.job
        self.last_refusal: ARCPError | None = None  # It is that of the latest request, if any.
        self._recorder = calls.recorder
        self._activity = calls.activity
        self._records = calls.model_calls()
        self._basics = basics
        self._routes = routes
        self._upstream = upstream
        self._traceparent = traceparent
        self._purse = Purse(job, calls.recorder.warn, outlasts_a_crash=basics.store.durable)
        self._flights: set[Flight] = set()
        self._open = 0
        job.cut_model_calls = self._cut
        job.on_stop(self._cut)

    def _cut(self) -> None:
        for flight in list(self._flights):
            flight.cut()

    async def serve(self, exchange: Exchange, endpoint: Endpoint) -> None:
        self.last_refusal, body = None, b""
        self._open += 1
        try:
            if self._open > MOST_OPEN:
                problem = f"the job has {MOST_OPEN} model calls open, which is the most"
                await self._refuse(exchange, InvalidRequest(problem, retryable=True), 429)
                return
            await self.job.keep_pace()  # A refusal is logged too.
            body = await exchange.body(self._basics.settings.limits.model_request_size)
            self.job.keep(2 * len(body))
            await self._answer(exchange, self._read(endpoint, body))
        except TooLarge:
            limit = self._basics.settings.limits.model_request_size
            error = InvalidRequest(f"the request is over the model_request_size limit of {limit}")
            self._log_refusal(error)
            await self._refuse(exchange, error, 413)
        except ARCPError as error:
            await self._refuse(exchange, error)
        finally:
            self._open -= 1
            self.job.keep(-2 * len(body))

    async def _refuse(
        self, exchange: Exchange, error: ARCPError, status: int | None = None
    ) -> None:
        if self.job.over:
            error, status = dead_key(), None
        self.last_refusal = error
        await exchange.respond(*refusals.answer(error, status))

    # The lease

    def _read(self, endpoint: Endpoint, body: bytes) -> ModelRequest:
        self._require_live()
        try:
            request = requests.read(endpoint, body)
        except ARCPError as error:
            self._log_refusal(error)
            raise
        self._require(_MODELS, request.model)
        for name in request.hosted_tools:
            self._require("tool.call", _HOSTED + name)
        return request

    def _require(self, namespace: str, target: str) -> None:
        """A check that passes is logged only when the call is made."""
        try:
            with Operation(self.job, namespace, target, prepaid=True, quiet=True):
                return
        except ARCPError:
            with Operation(self.job, namespace, target, prepaid=True, quiet=self._is_replaying()):
                raise

    def _log_refusal(self, error: ARCPError) -> None:
        if not self._is_replaying():
            self.job.warn(f"a model call was refused: {error.message}")

    def _is_replaying(self) -> bool:
        return self._records is not None and self._records.replaying

    def _require_live(self) -> None:
        if self.job.over:
            raise dead_key()

    # The replay

    async def _answer(self, exchange: Exchange, request: ModelRequest) -> None:
        flight, record = self._flight_repeated_by(exchange, request), None
        if flight is None:
            if (records := self._records) is not None:
                identity = Identity(*request.identity())
                if (answer := await records.recall(identity, request.model)) is not None:
                    await self._replay(exchange, answer, records)
                    return
                record = records.begin(identity, request.model)
            flight = await self._launch_or_record_why_not(exchange, request, record)
        if not await flight.deliver(exchange):
            raise dead_key()

    def _flight_repeated_by(self, exchange: Exchange, request: ModelRequest) -> Flight | None:
        if exchange.headers.get("x-stainless-retry-count", "0") == "0":
            return None
        orphans = (flight for flight in self._flights if flight.is_orphan)
        return next((one for one in orphans if one.request.body == request.body), None)

    async def _replay(self, exchange: Exchange, answer: Answer, records: ModelCalls) -> None:
        self.last_refusal = refusals.in_headers(answer.headers)
        headers = answer.headers
        if answer.status != 200:  # The pause before the next try has been waited out once.
            headers = headers | {"retry-after-ms": "1"}
        if not answer.ending:
            await exchange.respond(answer.status, headers, answer.body)
            return
        exchange.begin(answer.status, headers)
        await exchange.write(answer.body)
        if answer.ending == LEFT:
            await records.outlast_replay()

    # A new call

    async def _launch_or_record_why_not(
        self, exchange: Exchange, request: ModelRequest, record: NewCall | None
    ) -> Flight:
        try:
            return await self._launch(exchange, request, record)
        except ARCPError as error:
            if record is not None:
                await record.prepare(Answer(*refusals.answer(error)), failed=True)
                record.keep()
            raise
        except asyncio.CancelledError:
            if record is not None:
                record.abandon()
            raise

    async def _launch(
        self, exchange: Exchange, request: ModelRequest, record: NewCall | None
    ) -> Flight:
        job, endpoint = self.job, request.endpoint
        job.note_resumed()
        await self._activity.before_model_call()
        await self._recorder.flush()
        route = self._routes.find(endpoint.api, request.model)
        with ExitStack() as until_billed:
            args = _arguments(request, route)
            operation = Operation(job, _MODELS, request.model, args=args, most_shown=_MOST_SHOWN)
            until_billed.enter_context(operation)
            route = route or self._refuse_unrouted(request)
            tariff = self._tariff(route, request)
            await self._purse.wait_for_room(tariff)
            self._require_live()
            job.require_unexpired()
            bill = Bill(
                job,
                request,
                route,
                tariff,
                purse=self._purse,
                operation=operation,
                traceparent=self._parent_span(exchange),
            )
            until_billed.pop_all()
        flight = Flight(job, request, route, bill, record, self._basics)
        headers = exchange.headers | bill.span.headers()
        reply = self._upstream.open(
            route, endpoint.upstream_path, exchange.query, headers, request.body
        )
        self._flights.add(flight)
        self._activity.model_calls += 1
        flight.start(reply, self._landed)
        return flight

    def _landed(self, flight: Flight) -> None:
        self._flights.remove(flight)
        self._activity.model_calls -= 1
        self._activity.stir()

    def _refuse_unrouted(self, request: ModelRequest) -> Route:
        api = request.endpoint.api
        patterns = ", ".join(route.pattern for route in self._routes.of(api)) or "none"
        problem = f"the runtime has no route for {request.model} on the {api} API"
        hint = ", and * stops at a slash where ** does not" if "/" in request.model else ""
        raise InvalidRequest(f"{problem}; it has {patterns}{hint}")

    def _tariff(self, route: Route, request: ModelRequest) -> prices.Tariff | None:
        tariff = prices.tariff(route, request)
        has_quota = quota.has_currency(self.job.row.spec.quota, MODEL_CURRENCY)
        if tariff is None and (self._purse.is_limited or has_quota):
            limit = "budget" if self._purse.is_limited else "quota"
            raise InvalidRequest(
                f"no price is known for {request.model}, so it cannot be called under a {limit}; "
                "give its route a price"
            )
        if self.job.row.state.budget and not self._purse.is_limited:
            self._recorder.warn(f"models are paid in {MODEL_CURRENCY}, which the budget leaves out")
        return tariff

    def _parent_span(self, exchange: Exchange) -> str:
        """An instrumented client names its own span, which counts if it is in the job's trace."""
        given = exchange.headers.get("traceparent", "")
        parent = traces.parse(given)
        is_ours = parent and parent.span_id and parent.trace_id == self.job.row.spec.trace_id
        return given if is_ours else self._traceparent


def _arguments(request: ModelRequest, route: Route | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {"target": request.model, "path": request.endpoint.path}
    if request.hosted_tools:
        arguments["hosted_tools"] = request.hosted_tools
    if route is not None and route.log_content:
        arguments["prompt"] = contents.for_log(request.content())
    return arguments
