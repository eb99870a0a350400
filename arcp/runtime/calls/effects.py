"""Calls that do something: steps, tools, the start of a child. Each happens once."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

from arcp import raised
from arcp.runtime.calls.activity import Activity
from arcp.runtime.calls.call import Call, runner
from arcp.runtime.calls.echo import Echo
from arcp.runtime.calls.keepsakes import Keepsakes
from arcp.runtime.calls.long_steps import LongSteps
from arcp.runtime.calls.makers import Makers
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.running_steps import RunningSteps
from arcp.runtime.calls.scope import Scope, current_scope
from arcp.runtime.calls.speech import Speech
from arcp.runtime.rules import kept, recorded_errors, streams
from arcp.runtime.rules.recording import ERROR, STEP, VALUE, Entry, inner_scope
from arcp.runtime.rules.streams import Span

Body = Callable[[], Awaitable[bytes]]

# The body awaited something that was cancelled, though nobody cancelled the call.
_CANCELLED_WITHIN = b"cancelled"


class Result(Protocol):
    """What it needs of the attempt's streamed result."""

    async def write(
        self, data: str | bytes, content_type: str | None, more: bool, spans: list[Span]
    ) -> None: ...

    def held_in(self, spans: list[Span]) -> bytes | None:
        """Those bytes, if they are held in memory and so would be lost with the attempt."""

    def hold_again(self, data: bytes) -> Span: ...

    def require_caught_up(self) -> None: ...


class Effects:
    result: Result | None = None  # A job that cannot run again has nothing to go on with.
    keepsakes: Keepsakes | None = None  # Only a rerun with `keep_steps` has them.

    def __init__(
        self, recorder: Recorder, activity: Activity, makers: Makers, speech: Speech, echo: Echo
    ) -> None:
        self._recorder = recorder
        self._job = recorder.job
        self._activity = activity
        self._makers = makers
        self._speech = speech
        self._echo = echo
        self.running = RunningSteps(activity)
        self._long_steps = LongSteps(recorder.job, self.running.scopes)

    def is_kept(self, call: Call) -> bool:
        """Whether it takes a kept value, and so will not really happen."""
        if self.keepsakes is None:
            return False
        end = self._recorder.past.ends.get(call.id)
        if end is not None and end.what == VALUE and call.kept:
            return self.keepsakes.places[call.kept].has_value
        return self.keepsakes.has_value(call)

    async def perform(self, scope: Scope, call: Call, body: Body) -> bytes:
        """What `body` returns or raises, now or in an earlier attempt."""
        if (recorded := scope.recall_in_a_row(call)) is not None:
            return self._pass_over(scope, call, recorded)
        inner: Scope | None = None
        scope.open(call)
        try:
            if (recorded := await scope.recall(call)) is not None:
                failure = self._failure_of(scope, call, recorded)
                if not call.live:
                    value = self._pass_over(scope, call, recorded)
                    if failure is not None:
                        raise failure
                    return value
            self._job.note_resumed()
            data, error, cancels, in_pieces = call.recalled, None, _cancels(), False
            if data is None:
                if self.keepsakes is not None:
                    body = self._in_a_rerun(self.keepsakes, call, body)
                await self._prepare(scope, call)
                inner = scope.inner(call, runner())
                data, error = await self._run(call, inner, body)
                in_pieces = await self._recorder.prepare(call, data)
            self._job.require_live()
            if not scope.id and scope.is_lone(call):
                self.caught_up()
            call.wait()
            scope.settle(
                call,
                VALUE if error is None else ERROR,
                data,
                outlasted_cancel=_cancels() > cancels,
                in_pieces=in_pieces,
                **self._output_of(inner),
            )
            await scope.outcome(call)
            if error is not None:
                raise self._as_replayed(error, data)
            return data
        finally:
            if not call.handed or call.outcome is None or call.outcome.what != VALUE:
                if not call.has_tries:
                    scope.failed(call)
            elif call.kept and self.keepsakes is not None:
                self.keepsakes.taken(call)
            if inner is not None:
                for span in inner.wrote:
                    streams.extend(scope.wrote, span)
            if call.handed:
                scope.close(call)
            else:
                scope.close(call, **self._output_of(inner))

    def _in_a_rerun(self, keepsakes: Keepsakes, call: Call, body: Body) -> Body:
        if (value := keepsakes.value(call)) is not None:
            return partial(self._repeat, call, value)
        if (pointer := keepsakes.pointer(call)) is not None:
            self._recorder.add_memo(*pointer)
        elif (warning := keepsakes.warning(call)) is not None:
            self._recorder.warn(warning)
        return body

    async def _repeat(self, call: Call, value: kept.Value) -> bytes:
        """In place of the body, so that the job's text and result are whole without it."""
        scope = current_scope.get()
        self._job.report("kept", f"{call} takes its value from {self._job.row.spec.rerun_of}")
        if value.said:
            self._speech.say(scope.id, value.said)
        if value.streamed and self.result is not None:
            piece = value.streamed.decode() if value.is_text else value.streamed
            await self.result.write(piece, value.content_type, True, scope.wrote)
        return value.data

    def _as_replayed(self, error: BaseException, recorded: bytes) -> BaseException:
        """A handler that needs what a replay would lack must fail now, and not days later."""
        if not self._recorder.durable or recorded == _CANCELLED_WITHIN:
            return error
        rebuilt, whole = recorded_errors.rebuild(recorded)
        object.__setattr__(rebuilt, "__cause__", error)  # It may be a frozen dataclass.
        return error if whole or not isinstance(rebuilt, type(error)) else rebuilt

    async def _prepare(self, scope: Scope, call: Call) -> None:
        await self._activity.before_effect(call, scope)
        if self._recorder.enabled:
            scope.start_effect(call)
            await self._recorder.flush()
        self._job.require_live()

    async def _run(
        self, call: Call, inner: Scope, body: Body
    ) -> tuple[bytes, BaseException | None]:
        token = current_scope.set(inner)
        self._makers.step_began(inner)
        self.running.scopes[inner], call.began_at = call, monotonic()
        if self._long_steps.timer is None and call.kind == STEP:
            self._long_steps.watch()
        try:
            data = await (_without_exits(body) if self._recorder.durable else body())
            inner.end()
        except Exception as error:
            return self._encode(error), error
        except asyncio.CancelledError as error:
            if self._job.over or _cancels():
                raise
            return _CANCELLED_WITHIN, error
        finally:
            inner.finished, inner.kinship = True, None
            self._makers.step_ended(inner)
            self.running.ended(inner)
            if inner in self._long_steps.noted:
                self._long_steps.note()
            if self._recorder.enabled and call.kind == STEP:
                # Whole milliseconds keep its entry short.
                call.took = int((monotonic() - call.began_at) * 1000) / 1000
            self._speech.end(inner.id)
            with suppress(ValueError):  # A task that is collected unfinished ends up anywhere.
                current_scope.reset(token)
        return data, None

    def _encode(self, error: Exception) -> bytes:
        return recorded_errors.encode(error, self._job.redact) if self._recorder.enabled else b""

    def _output_of(self, inner: Scope | None) -> dict[str, Any]:
        if inner is None or not inner.wrote:
            return {}
        held = None if self.result is None else self.result.held_in(inner.wrote)
        return {"wrote": inner.wrote} if held is None else {"held": held}

    def _failure_of(self, scope: Scope, call: Call, recorded: Entry) -> BaseException | None:
        """Under `retries`, a step whose error cannot be rebuilt is made to run again."""
        if recorded.what != ERROR:
            return None
        if recorded.data == _CANCELLED_WITHIN:
            return asyncio.CancelledError()
        error, whole = recorded_errors.rebuild(recorded.data)
        stem, _, count = call.id.partition(".")[0].rpartition("_")
        repeats = (f"{stem}_{int(count) + 1}", f"{stem}_{count}.2")
        if not (whole or self._recorder.durable or any(map(self._recorder.past.knows, repeats))):
            self._job.warn(f"{call} runs again, since its {type(error).__name__} cannot be rebuilt")
            scope.loosen()
            self._recorder.forget(recorded.call)
            call.live, call.handed = True, False
        return error

    def _pass_over(self, scope: Scope, call: Call, recorded: Entry) -> bytes:
        self._echo.recalled(recorded)
        self._speech.passed(inner_scope(scope.id, recorded.call))
        if recorded.held is not None and self.result is not None:
            streams.extend(scope.wrote, self.result.hold_again(recorded.held))
        for span in recorded.wrote or ():
            streams.extend(scope.wrote, span)
        data, recorded.data = recorded.data, b""  # It is needed once.
        return data

    def caught_up(self) -> None:
        """Nothing is under way, so the attempt has said and written all that it will again."""
        self._speech.end_all()
        if self.result is not None:
            self.result.require_caught_up()


async def _without_exits(body: Body) -> bytes:
    """Only an `Exception` can be recorded."""
    try:
        return await body()
    except raised.EXITS as error:
        raised.make_ordinary(error, "a step")
        raise


def _cancels() -> int:
    task = asyncio.current_task()
    return 0 if task is None else task.cancelling()
