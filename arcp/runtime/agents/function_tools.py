"""A user's function as a tool: its arguments are checked, and it runs as its form asks."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arcp import typed
from arcp.errors import Cancelled, InternalError, InvalidRequest
from arcp.piecewise import weighing
from arcp.runtime.agents import signatures
from arcp.runtime.agents.awaiting import UnawaitedCall
from arcp.runtime.agents.blocking_context import Context as BlockingContext
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.threaded import JobPortal
from arcp.runtime.calls import values
from arcp.runtime.jobs.job import Job


@dataclass(frozen=True, slots=True)
class Invoker:
    """It runs a tool's function as its form asks, with the kind of context that suits it."""

    name: str
    form: signatures.Form
    contexts: list[str]  # These parameters get the context.
    call: Callable[[dict[str, Any]], Any]

    async def invoke(self, job: Job, given: dict[str, Any], ctx: Context) -> Any:
        if self.form == "coroutine":
            value = self.call(given | dict.fromkeys(self.contexts, ctx))
        elif self.contexts:
            return await self._with_blocking_context(job, given, ctx)
        else:
            value = await job.in_thread(self.call, given)
            if not inspect.iscoroutine(value):  # A lambda may have called an async def.
                return value
        if inspect.isawaitable(value):
            value = await value
        if type(value) is UnawaitedCall:
            value.refuse("was returned")
        if inspect.iscoroutine(value):  # The agent would take it for a yes.
            value.close()
            problem = f"the tool {self.name} returned a call of {value.__name__}"
            raise InternalError(f"{problem}; write `await` before it", retryable=False)
        return value

    async def _with_blocking_context(self, job: Job, given: dict[str, Any], ctx: Context) -> Any:
        portal = JobPortal(asyncio.get_running_loop())
        contexts = dict.fromkeys(self.contexts, BlockingContext(portal, ctx))
        try:
            value = await job.in_thread(self.call, given | contexts)
        finally:
            ended = Cancelled(f"the call of tool {self.name} has ended")
            portal.close(job.why_over() if job.over else ended)
        if inspect.iscoroutine(value):
            value.close()
            raise InternalError(
                f"the tool {self.name} is a plain def, and handed its blocking ctx to async code: "
                "make it an async def, or give its decorator functools.wraps",
                retryable=False,
            )
        return value


class FunctionTool:
    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        signatures.require_callable(function, "a tool")
        if name is not None and not isinstance(name, str):
            raise InvalidRequest(f"the name of a tool is text, not {type(name).__name__}")
        self.name = name or signatures.name_of(function)
        self._function = function
        self._form = signatures.form_of(function)
        if self._form not in ("coroutine", "plain"):
            raise InvalidRequest(f"the tool {self.name} is a generator; a tool returns one value")
        self._signature = signatures.ToolSignature(function, self.name)

    @property
    def return_type(self) -> Any:
        return self._signature.result_type

    def argument_types(self) -> dict[str, Any]:
        return self._signature.argument_types()

    async def call(self, job: Job, args: dict[str, Any], ctx: Context) -> Any:
        given = await self._checked(job, args)
        invoker = Invoker(self.name, self._form, self._signature.contexts, self._call)
        return await invoker.invoke(job, given, ctx)

    def _call(self, given: dict[str, Any]) -> Any:
        positional, keywords = self._signature.arrange(given)
        return self._function(*positional, **keywords)

    async def _checked(self, job: Job, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments by their parameters' names, each as its annotation says."""
        signature = self._signature
        matched, given = signature.match(args), {}
        for parameter, key, value in matched.named:
            if value is not None or not parameter.defaults_to_none:
                kind = signature.type_of(parameter)
                value = await _as_type(job, value, kind, f"{self.name}({key}=)")
            given[parameter.name] = value
        if not matched.extra and signature.extra_type is Any:
            return given
        what = f"the arguments of tool {self.name}"
        checked = await _as_type(job, matched.extra, signature.extra_type, what)
        extra: dict[str, Any] = matched.extra | checked  # A `TypedDict` drops unknown keys.
        return extra | given


async def _as_type(job: Job, value: Any, kind: Any, what: str) -> Any:
    if kind is not Any:
        data = await values.encode(job, value, what, typed.encoder_for(kind))
        return await values.decode(job, data, kind, what)
    return await copy_of_data(job, value) if job.row.spec.durable else value


async def copy_of_data(job: Job, value: Any) -> Any:
    """A replay skips the tool, so the first run must not see what the tool does to its argument."""
    try:
        await values.encode(job, value, "it")  # A connection or a client stays as it is.
        if weighing.fits(value):
            return copy.deepcopy(value)
        return await job.in_thread(copy.deepcopy, value)
    except (InvalidRequest, TypeError, RecursionError, copy.Error):
        return value
