"""`ctx.guard`: any function as a leased, logged and recorded tool, with an optional approval."""

import asyncio
import contextvars
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from arcp import raised
from arcp.blocking.portal import Portal, in_caller
from arcp.errors import InvalidRequest, PermissionDenied, Timeout
from arcp.piecewise import weighing
from arcp.runtime.agents import signatures
from arcp.runtime.agents.approvals import NAMESPACE, Approval, Arguments, as_shown
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.function_tools import Invoker, copy_of_data
from arcp.runtime.agents.signatures import frameworks
from arcp.runtime.calls import values
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.scope import Scope
from arcp.runtime.core import tracing
from arcp.runtime.jobs.operations import Operation, without_secrets
from arcp.runtime.rules.approvers import Approvers, checked_approvers
from arcp.runtime.rules.recording import TOOL
from arcp.units import Duration

Run = Callable[[Arguments], Awaitable[Any]]


class Guard:
    """It may be made in any thread. Each call is decided on the job's loop."""

    def __init__(
        self,
        ctx: Context,
        function: Callable[..., Any],
        approve: bool | Callable[..., bool],
        approvers: Approvers,
        timeout: Duration | None,
        if_declined: Any,
    ) -> None:
        self._ctx, self._job = ctx, ctx._job
        self._function = function
        self._signature = signature = signatures.GuardSignature(function)
        self._name = name = signature.name
        _check_approval(
            name, approve, approvers=approvers, timeout=timeout, if_declined=if_declined
        )
        self._approve, self._timeout = approve, ctx._patience(timeout)
        self._approvers = checked_approvers(approvers)
        self._if_declined = if_declined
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
        identity = await self._identity(data)
        scope, call = calls.makers.make(TOOL, self._name, identity, function=self._function)
        approval = Approval(calls, call, self._signature, data, self._approvers)
        # A call that takes a kept value has happened already, so there is nothing to approve.
        approve = False if calls.effects.is_kept(call) else self._approve
        await approval.seek(scope, approve, self._timeout)
        try:
            with approval.in_force():
                return await self._perform(scope, call, approval, data, bound | data, run)
        except (PermissionDenied, Timeout):
            if self._if_declined is None or not approval.was_declined:
                raise
            return self._if_declined

    async def _perform(
        self,
        scope: Scope,
        call: Call,
        approval: Approval,
        data: Arguments,
        given: Arguments,
        run: Run,
    ) -> Any:
        job, calls = self._job, self._ctx._attempt.calls
        # Under `retries` other tools run again. A deploy may have taken `approve` from this one.
        is_approved = self._approve or approval.question or calls.recorder.past.knows(call.id)
        if job.row.spec.durable or (job.row.spec.recorded and is_approved):
            operate = partial(self._operate, data, approval, partial(self._watched, run, given))
            return await self._recorded(scope, call, operate)
        await self._ctx._live()
        return await self._operate(data, approval, partial(run, given))

    async def _watched(self, run: Run, given: Arguments) -> Any:
        """Run it, and notice what its record would lose."""
        calls, states = self._ctx._attempt.calls, frameworks.states_in(given)
        before = await values.digest(self._job, calls.makers.scope, states)
        value = await run(given)
        states = frameworks.states_in(given)
        if await values.digest(self._job, calls.makers.scope, states) != before:
            calls.recorder.warn(
                f"the framework's deps or context changed while {self._name} ran, and a replay "
                "skips what a guarded tool does to them; change them in an unguarded tool"
            )
        self._signature.require_recordable_value(value)
        return value

    async def _identity(self, data: Arguments) -> Any:
        if not self._job.row.spec.recorded:
            return None
        if weighing.is_large(data):
            return await values.canonical(self._job, self._ctx._attempt.calls.makers.scope, data)
        return json.dumps(as_shown(self._signature, data), sort_keys=True)

    async def _operate(
        self, data: Arguments, approval: Approval, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        job, name = self._job, self._name
        await job.keep_pace()
        shown = data if weighing.is_large(data) else as_shown(self._signature, data)
        operation = Operation(job, NAMESPACE, name, tool=name, args=shown)
        try:
            with operation, tracing.span(f"tool {name}"):
                await approval.use()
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
        self._signature.require_recordable_type()
        kind, warn = self._signature.result_type, self._ctx._attempt.calls.recorder.warn
        return values.Returned(self._job, kind, f"the value of {self._name}", warn)


def _check_approval(name: str, approve: object, **options: object) -> None:
    if not (signatures.form_of(approve) == "plain" if callable(approve) else type(approve) is bool):
        raise InvalidRequest(
            f"approve= of {name} is True, False or a plain function of the tool's arguments"
        )
    for option, value in options.items():
        if value is not None and not approve:
            raise InvalidRequest(f"{option}= is about an approval, so {name} needs approve=")


async def _on_loop(loop: asyncio.AbstractEventLoop, run: Run, given: Arguments) -> Any:
    """The function may use clients that belong to its caller's loop."""

    async def work() -> Any:
        return await run(given)

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), loop))
