"""`ctx.guard`: any function as a leased, logged and recorded tool, with an optional approval."""

import asyncio
import contextvars
import inspect
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from arcp import raised
from arcp.blocking.portal import Portal, in_caller
from arcp.errors import ARCPError, InvalidRequest, PermissionDenied, Timeout
from arcp.piecewise import weighing
from arcp.runtime.agents import approvals, signatures
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.function_tools import Invoker, copy_of_data
from arcp.runtime.calls import values
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.scope import Scope
from arcp.runtime.core import tracing
from arcp.runtime.jobs.operations import Operation, without_secrets
from arcp.runtime.rules import events
from arcp.runtime.rules.recording import ASK, TOOL
from arcp.units import Duration
from arcp.wire import records

Arguments = dict[str, Any]
Run = Callable[[Arguments], Awaitable[Any]]

_NAMESPACE = "tool.call"


class Guard:
    """It may be made in any thread. Each call is decided on the job's loop."""

    def __init__(
        self,
        ctx: Context,
        function: Callable[..., Any],
        approve: bool | Callable[..., bool],
        timeout: Duration | None,
    ) -> None:
        self._ctx, self._job = ctx, ctx._job
        self._signature = signature = signatures.GuardSignature(function)
        self._name = name = signature.name
        _check_approval(name, approve, timeout)
        self._approve, self._timeout = approve, ctx._patience(timeout)
        form = signatures.form_of(function)
        self.is_async = form == "coroutine"
        self._invoker = Invoker(name, form, signature.contexts, signature.call)
        if self._job.row.spec.durable:
            self._returned()  # It refuses the type now, where no framework can swallow that.

    # Where the function runs

    def awaitable(self) -> Callable[..., Any]:
        """A framework would put a plain function in a thread, which a wait would then hold."""

        async def guarded(*args: Any, **kwargs: Any) -> Any:
            job, signature = self._job, self._signature
            bound = signature.bind(args, kwargs)
            run: Run = partial(self._invoker.invoke, job, ctx=self._ctx)
            if self.is_async and not signature.contexts and not job.is_on_its_loop():
                run = partial(_on_loop, asyncio.get_running_loop(), run)
            return await job.on_its_loop(partial(self._call, bound, run))

        return self._signature.describe(guarded)

    def blocking(self, portal: Portal, ctx: object) -> Callable[..., Any]:
        signature = self._signature

        async def run(given: Arguments) -> Any:
            variables = contextvars.copy_context()  # They have the call's scope and its span.
            given = given | dict.fromkeys(signature.contexts, ctx)
            return await in_caller(variables.run)(signature.call, given)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            return portal.call(self._call, signature.bind(args, kwargs), run)

        return signature.describe(guarded)

    # One call

    async def _call(self, bound: Arguments, run: Run) -> Any:
        await self._ctx._admit()
        job, calls = self._job, self._ctx._attempt.calls
        data = self._signature.data_in(bound)
        if self._approve or job.row.spec.durable:
            with calls.makers.scope().holding():
                data = {key: await copy_of_data(job, value) for key, value in data.items()}
        scope, call = calls.makers.make(TOOL, self._name, await self._identity(data))
        refusal = await self._refusal(scope, call, data)
        operate = partial(self._operate, data, refusal, partial(run, bound | data))
        # Under `retries` other tools run again, but one approval must not serve two runs.
        if job.row.spec.durable or (job.row.spec.recorded and self._approve):
            return await self._recorded(scope, call, operate)
        await self._ctx._live()
        return await operate()

    async def _identity(self, data: Arguments) -> Any:
        if not self._job.row.spec.recorded:
            return None
        if weighing.is_large(data):
            return await values.canonical(self._job, self._ctx._attempt.calls.makers.scope, data)
        return json.dumps(self._shown(data), sort_keys=True)

    def _shown(self, data: Arguments) -> Arguments:
        type_of = self._signature.type_of
        return {key: approvals.shown(value, type_of(key)) for key, value in data.items()}

    async def _refusal(self, scope: Scope, call: Call, data: Arguments) -> ARCPError | None:
        """The question's id comes from the call's, which pairs them in each replay.

        What is on record goes before `approve` and the budget, which may have changed since.
        """
        name, calls = self._name, self._ctx._attempt.calls
        question, past = call.sequel("approval", ASK), calls.recorder.past
        if not past.knows(question.id):
            if not (self._approve(**data) if callable(self._approve) else self._approve):
                return None
            try:
                with Operation(self._job, _NAMESPACE, name, quiet=True):
                    pass
            except ARCPError as error:
                return error
            if past.knows(call.id):
                return PermissionDenied(f"this call of {name} began without an approval")
        try:
            event = self._question(data)
            if await calls.questions.ask(scope, question, event, bool, self._timeout):
                return None
        except Timeout as error:
            return Timeout(f"{name} was not approved: {error.message}", details=error.details)
        details = {"namespace": _NAMESPACE, "target": name, "cause": "declined"}
        return PermissionDenied(f"the approver declined this call of {name}", details=details)

    def _question(self, data: Arguments) -> dict[str, Any]:
        if weighing.weigh([data], events.MAX_RECORD) > events.MAX_RECORD:
            raise approvals.too_large(self._name)
        prompt = approvals.prompt(self._name, self._shown(data))
        return {"phase": records.INPUT_REQUIRED, "message": prompt, "schema": events.schema(bool)}

    async def _operate(
        self, data: Arguments, refusal: ARCPError | None, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        """A refused call comes here too, so that it is logged once and replayed as it was."""
        job, name = self._job, self._name
        await job.keep_pace()
        shown = data if weighing.is_large(data) else self._shown(data)
        operation = Operation(job, _NAMESPACE, name, tool=name, args=shown)
        try:
            with operation, tracing.span(f"tool {name}"):
                if refusal is not None:
                    raise refusal
                value = await run()
                operation.result = without_secrets(value, self._signature.result_type)
        except raised.EXITS as error:
            if not self._ctx._attempt.may_exit():
                raised.make_ordinary(error, f"tool {name}")
            raise
        return value

    async def _recorded(
        self, scope: Scope, call: Call, operate: Callable[[], Awaitable[Any]]
    ) -> Any:
        returned = self._returned()

        async def body() -> bytes:
            data = await returned.encode(await operate())
            return await returned.read_ahead(self._job.redact_json(data))

        data = await self._ctx._attempt.calls.effects.perform(scope, call, body)
        return await returned.value(scope, data)

    def _returned(self) -> values.Returned:
        kind, warn = self._signature.result_type, self._ctx._attempt.calls.recorder.warn
        return values.Returned(self._job, kind, f"the value of {self._name}", warn)


def _check_approval(name: str, approve: object, timeout: Duration | None) -> None:
    if inspect.iscoroutinefunction(approve) or not (callable(approve) or type(approve) is bool):
        raise InvalidRequest(
            f"approve= of {name} is True, False or a plain function of the tool's arguments"
        )
    if timeout is not None and not approve:
        raise InvalidRequest(f"timeout= limits the wait for an approval, so {name} needs approve=")


async def _on_loop(loop: asyncio.AbstractEventLoop, run: Run, given: Arguments) -> Any:
    """The function may use clients that belong to its caller's loop."""

    async def work() -> Any:
        return await run(given)

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), loop))
