"""`ctx.step`: a user's function as a recorded call, tried again as its `Retry` says."""

import asyncio
import builtins
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from arcp import forks, raised, typed
from arcp.errors import InvalidRequest
from arcp.runtime.agents import signatures
from arcp.runtime.calls import values
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.calls import Calls
from arcp.runtime.calls.effects import Body
from arcp.runtime.calls.scope import Scope
from arcp.runtime.calls.waits import Wait
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.reporting import for_callers
from arcp.runtime.rules import fingerprints
from arcp.runtime.rules.recording import SLEEP, STEP, inner_scope
from arcp.runtime.rules.retry import Retry, pause_after

# It marks a value that has no JSON form. The step has had its effect, so it is not tried again.
_UNENCODABLE = "unencodable"
_OWN_KEYWORDS = ("key", "type", "retry")
_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


async def run(
    calls: Calls,
    name: str,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    *,
    key: Any,
    type: Any,
    retry: Retry | None,
) -> Any:
    what = f"the value of step {name!r}"
    _check(name, fn, type, retry)
    bound = signatures.bound_arguments(fn) if calls.recorder.enabled else None
    job, arguments = calls.recorder.job, [bound, args] if bound else args
    if calls.recorder.enabled and key is None:
        arguments = await values.canonical(job, calls.makers.scope, arguments)
    scope, call = calls.makers.make(STEP, name, arguments, key=key, function=fn, given=args)
    calls.makers.name_as_released(scope, call, name)
    kind = signatures.return_type(fn) if type is None else type
    returned = values.Returned(job, kind, what, calls.recorder.warn)
    body: Body = partial(_call_and_read, returned, partial(_call, job, fn, args, returned))
    if calls.recorder.durable and not _IMMUTABLE.issuperset(map(builtins.type, args)):
        body = partial(_watching_arguments, calls, call, args, body)
    if retry is None:
        data = await calls.effects.perform(scope, call, body)
    else:
        call.has_tries = True
        try:
            data = await _with_tries(calls, scope, call, body, retry)
        except BaseException:
            scope.failed(call)
            raise
    return await returned.value(scope, data)


def _check(name: str, fn: object, kind: Any, retry: object) -> None:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise InvalidRequest(
            f"step {name!r} takes a function and its arguments, not a {type(fn).__name__}"
        )
    if not (name.isascii() or name.isprintable()):
        typed.encode(name, "the step's name")
    if retry is not None and not isinstance(retry, Retry):
        raise InvalidRequest(f"the retry of step {name!r} must be an arcp.Retry, not {retry!r}")
    if kind is not None:
        signatures.require_readable(kind, f"the type of step {name!r}")


async def _call_and_read(returned: values.Returned, call: Body) -> bytes:
    """The step's own value has been dropped before its copy is built."""
    return await returned.read_ahead(await call())


async def _call(
    job: Job, fn: Callable[..., Any], args: tuple[Any, ...], returned: values.Returned
) -> bytes:
    try:
        value = fn(*args) if inspect.iscoroutinefunction(fn) else await job.in_thread(fn, *args)
    except TypeError as error:
        _explain_taken_keyword(fn, len(args), error)
        raise
    if inspect.isawaitable(value):
        generation = forks.generation
        try:
            value = await value
        finally:
            forks.end_if_child(generation)
    try:
        return await returned.encode(value)
    except InvalidRequest as error:
        error.details["cause"] = _UNENCODABLE
        raise


def _explain_taken_keyword(fn: Callable[..., Any], given: int, error: TypeError) -> None:
    for one in signatures.parameters_of(fn)[given:]:
        lacks_it = "missing" in str(error) and repr(one.name) in str(error)
        if one.required and one.name in _OWN_KEYWORDS and lacks_it:
            raise InvalidRequest(
                f"{error}; ctx.step keeps {one.name}= for itself, so give that argument by "
                "position or through functools.partial"
            ) from error


async def _watching_arguments(calls: Calls, call: Call, args: tuple[Any, ...], body: Body) -> bytes:
    async def form() -> bytes:
        job = calls.recorder.job
        return fingerprints.canonical(await values.canonical(job, calls.makers.scope, args))

    if not call.own:
        return await body()
    before = await form()
    data = await body()
    if await form() != before:
        calls.recorder.warn(
            f"an argument of {call} changed while it ran, and a replay skips what a step does to "
            "its arguments; return the new value from the step"
        )
    return data


async def _with_tries(
    calls: Calls, scope: Scope, first: Call, body: Callable[[], Any], retry: Retry
) -> bytes:
    call, tries, past = first, 1, calls.recorder.past
    while True:
        pause, again = first.sequel(str(tries), SLEEP), first.sequel(str(tries + 1), STEP)
        try:
            return await calls.effects.perform(scope, call, body)
        except Exception as error:
            calls.recorder.job.require_live()
            # An edit of the policy must not change what a job has decided already.
            decided = past.knows(again.id) or past.knows(pause.id)
            if not decided and (scope.replaying_own or not _deserves(retry, tries, error)):
                raise
            if call.outcome is not None and (call.outcome.wrote or call.outcome.held):
                if call.live:
                    calls.recorder.warn(
                        f"{call} has streamed part of the result, so it is not tried again"
                    )
                raise
            calls.speech.take_back(inner_scope(scope.id, call.id))
            if not decided and call.live:
                cause = for_callers(raised.summary(error))
                calls.recorder.job.warn(f"{call} raised {cause:.500}; try {tries + 1} follows")
        if calls.recorder.durable:
            await calls.waits.wait(Wait(scope, pause, pause_after(retry, tries)))
        elif not decided:
            await asyncio.sleep(pause_after(retry, tries))
        call, tries = again, tries + 1


def _deserves(retry: Retry, tries: int, error: Exception) -> bool:
    if isinstance(error, InvalidRequest) and error.details.get("cause") == _UNENCODABLE:
        return False
    return tries < retry.attempts and isinstance(error, retry.on)
