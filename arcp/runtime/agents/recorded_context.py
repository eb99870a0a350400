"""The context of an agent that may be run again. The others pay for none of this."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

from arcp import pieces, typed
from arcp.errors import InvalidRequest
from arcp.runtime.agents.awaiting import needs_await
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.files import Files, PathLike
from arcp.runtime.agents.output import Piece
from arcp.runtime.agents.patience import patiently
from arcp.runtime.agents.programs.completion import Completed, Run
from arcp.runtime.agents.tools import as_arguments
from arcp.runtime.calls import values
from arcp.runtime.calls.authors import NotingAuthor
from arcp.runtime.calls.call import runner
from arcp.runtime.calls.calls import Calls
from arcp.runtime.calls.scope import current_scope
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules import events
from arcp.runtime.rules.recording import EFFECT, TOOL
from arcp.units import Duration
from arcp.values import ArtifactRef, Credential

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class RecordedContext(Context):
    """For `retries`. No pause of the runtime's own may decide a race, so each holds its scope."""

    ask: Any = NotingAuthor(Context.ask)
    step: Any = NotingAuthor(Context.step)
    delegate: Any = NotingAuthor(Context.delegate)
    receive: Any = NotingAuthor(Context.receive)
    sleep: Any = NotingAuthor(Context.sleep)

    def _should_pause(self) -> bool:
        """Other tasks always yield, so that the clock cannot change which makes a call first."""
        return super()._should_pause() or runner() is not self._attempt.calls.makers.scope().owner

    async def _pause(self) -> None:
        with self._attempt.calls.makers.scope().holding():
            await super()._pause()

    async def _keep_spent(self) -> None:
        with self._attempt.calls.makers.scope().holding():
            await self._basics.journal.committed()

    async def write(
        self, data: Piece, *, content_type: str | None = None, more: bool = True
    ) -> None:
        await self._live()
        scope = self._attempt.calls.makers.scope()
        with scope.holding():
            size = self._output.size
            await self._output.write(data, content_type, more, scope.wrote if scope.id else None)
            if data and self._output.size == size:  # It yielded here the first time.
                await asyncio.sleep(0)

    @needs_await
    async def fetch_artifact(self, ref: object) -> bytes:
        with self._attempt.calls.makers.scope().holding():
            return await patiently(partial(super().fetch_artifact, ref))


class DurableContext(RecordedContext):
    """It records every effect, and reports nothing twice."""

    _repeated = False  # An earlier attempt reported the latest event.

    @property
    def budget(self) -> dict[str, Decimal]:
        calls = self._attempt.calls
        return calls.echo.budget(calls.makers.scope())

    async def _hold_place(self) -> None:
        """Outside a step, a timeout that fired in this wait would leave no record."""
        if (scope := current_scope.get(None)) is not None and scope.id:
            await super()._hold_place()

    async def _pause(self) -> None:
        if self._is_set_aside():
            await self._live()
        await super()._pause()

    def _is_set_aside(self) -> bool:
        return self._job.over and not self._job.row.ended

    def _is_repeat(self) -> bool:
        if self._is_set_aside():
            self._job.require_live()
        calls = self._attempt.calls
        return calls.echo.is_repeat(calls.makers.scope())

    def _emit(self, tag: int, kind: bytes, fields: object) -> bool:
        # An event that is refused must not be counted.
        events.encode(fields, self._job.redact_json)
        if self._is_set_aside():
            return True  # The pause raises.
        self._repeated = self._is_repeat()
        return self._should_pause() if self._repeated else super()._emit(tag, kind, fields)

    def _charge(self, unit: str, cost: Decimal) -> bool:
        if self._repeated:
            self._attempt.calls.echo.spent(unit, cost)
        return not self._repeated and super()._charge(unit, cost)

    async def _keep_spent(self) -> None:
        """A timeout that fired in a wait for the store would leave no record, so none is made."""
        calls = self._attempt.calls
        if calls.makers.scope().id:
            await super()._keep_spent()
        else:
            calls.recorder.commit_before_next_effect()
            if self._should_pause():
                await self._pause()

    def authorize(self, namespace: str, target: str) -> None:
        budget = self.budget
        quiet = self._is_repeat()
        with Operation(self._job, namespace, os.fspath(target), budget=budget, quiet=quiet):
            pass

    @cached_property
    def fs(self) -> Files:
        return _DurableFiles(self._job, self._attempt.calls)

    def _check_request(self, method: str) -> dict[str, Decimal] | None:
        if method not in _SAFE_METHODS and not self._attempt.calls.makers.scope().id:
            raise InvalidRequest(
                f"each replay of a durable agent would send this {method} again; "
                "make the request inside ctx.step"
            )
        return self.budget

    @needs_await
    async def call_tool(self, name: str, args: Mapping[str, Any] | None = None) -> Any:
        await self._admit()
        calls, call_now, what = self._attempt.calls, super().call_tool, f"the value of {name}"

        job, kind = self._job, self._facilities.tools.return_type(name)
        returned = values.Returned(job, kind, what, calls.recorder.warn)

        async def body() -> bytes:
            data = await returned.encode(await call_now(name, args))
            return await returned.read_ahead(data)

        arguments = await values.canonical(job, calls.makers.scope, as_arguments(args))
        scope, call = calls.makers.make(TOOL, str(name), arguments)
        return await returned.value(scope, await calls.effects.perform(scope, call, body))

    async def _run(self, run: Run) -> Completed:
        calls, run_now = self._attempt.calls, partial(super()._run, run)
        stdin = await values.digest(self._job, calls.makers.scope, run.input)
        recorded = await _once(calls, "run", run_now, [run.argv, run.cwd, stdin])
        completed: Completed = typed.decode(recorded, Completed, "the recorded output")
        return completed

    @needs_await
    async def rotate_credential(self, id: str) -> Credential:
        await self._live()
        rotate = super().rotate_credential

        async def body() -> None:
            await rotate(id)

        await _once(self._attempt.calls, "rotate_credential", body)
        return next(one for one in self.credentials if one.id == id)

    @needs_await
    async def put_artifact(
        self,
        data: pieces.Source,
        *,
        content_type: str | None = None,
        ttl: Duration | None = None,
        name: str | None = None,
    ) -> ArtifactRef:
        await self._live()
        put = partial(super().put_artifact, data, content_type=content_type, ttl=ttl, name=name)
        calls = self._attempt.calls
        if isinstance(data, str | bytes | PurePath):
            hint = await values.digest(self._job, calls.makers.scope, data)
            stored = await _once(calls, "put_artifact", partial(patiently, put), hint=hint)
        else:  # It can be read only once.
            stored = await _once(calls, "put_artifact", put)
        ref: ArtifactRef = typed.decode(stored, ArtifactRef, "the recorded artifact")
        return ref


class _DurableFiles(Files):
    """A write happens once. A read happens at each replay."""

    def __init__(self, job: Job, calls: Calls) -> None:
        super().__init__(job)
        self._calls = calls

    def _budget(self) -> dict[str, Decimal] | None:
        return self._calls.echo.budget(self._calls.makers.scope())

    @needs_await
    async def write_bytes(self, path: PathLike, data: bytes) -> None:
        write = super().write_bytes
        await _once(self._calls, "fs.write", lambda: write(path, data), hint=os.fspath(path))


async def _once(
    calls: Calls,
    name: str,
    effect: Callable[[], Awaitable[Any]],
    arguments: Any = None,
    *,
    hint: Any = None,
) -> bytes:
    async def body() -> bytes:
        return typed.encode(await effect(), name)

    calls.recorder.job.require_live()
    scope, call = calls.makers.make(EFFECT, name, arguments, hint=hint)
    return await calls.effects.perform(scope, call, body)
