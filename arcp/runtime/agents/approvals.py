"""The question that comes before a guarded call. A yes serves one run, of just what it showed."""

import asyncio
import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from arcp.errors import InvalidRequest, PermissionDenied, Timeout
from arcp.piecewise import weighing
from arcp.runtime.agents.showing import shown
from arcp.runtime.agents.signatures import GuardSignature
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.calls import Calls
from arcp.runtime.calls.scope import Scope
from arcp.runtime.jobs.operations import Operation
from arcp.runtime.rules import events
from arcp.runtime.rules.events import MAX_RECORD
from arcp.runtime.rules.recording import ASK, USED, Entry
from arcp.wire import records

Arguments = dict[str, Any]

NAMESPACE = "tool.call"

_PATIENCE_FOR_SIBLINGS = 60.0  # One of them might need what this call's caller holds.
_AGAIN = " again? Its last run was cut off, and may have had its effect."
# Python takes these for printable, though they show nothing.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# In the event, each quote and backslash takes two bytes, and the question needs room around them.
_LONGEST_PROMPT = MAX_RECORD // 2 - 1024


class Approval:
    """That of one call. Its questions' ids come from the call's, which pairs them in a replay."""

    question: Call | None = None  # This is the latest that it has asked.
    was_declined = False  # The answer was no, or none came in time.
    _refusal: Exception | None = None
    _approved = ""

    def __init__(
        self,
        calls: Calls,
        call: Call,
        signature: GuardSignature,
        data: Arguments,
        approvers: list[str] | None,
    ) -> None:
        self._naming = {"approvers": approvers} if approvers else {}
        self._questions, self._recorder = calls.questions, calls.recorder
        self._call, self._signature, self._data = call, signature, data
        self._name = signature.name
        self._runs = calls.approved_runs
        self._earlier_runs = set(self._runs)  # This call may be made by one of them.

    async def seek(
        self, scope: Scope, approve: bool | Callable[..., bool], timeout: float | None
    ) -> None:
        """A refusal is kept for `use`, so that it is logged once and replayed as it was.

        What is on record goes before `approve` and the budget, which may have changed since.
        """
        past = self._recorder.past
        try:
            for number in itertools.count(1):
                question = self._call.sequel(f"approval{number if number > 1 else ''}", ASK)
                if not past.knows(question.id):
                    if not self._is_needed(approve):
                        return
                    self._make_way()
                await self._ask(scope, question, timeout)
        except Exception as error:
            self._recorder.job.require_live()
            self._refusal = error

    def _is_needed(self, approve: bool | Callable[..., bool]) -> bool:
        if self.question is not None:
            past = self._recorder.past
            return self.question.id in past.used and self._call.id not in past.ends
        return self._signature.decide(approve, self._data) if callable(approve) else approve

    def _make_way(self) -> None:
        """Come before a new question. Nobody is asked about what the lease would refuse."""
        recorder = self._recorder
        with Operation(recorder.job, NAMESPACE, self._name, quiet=True):
            pass
        if self._call.id in recorder.past.ends:
            raise PermissionDenied(f"this call of {self._name} began without an approval")
        if self._call.id in recorder.past.starts:  # The replay would wait for the call to begin.
            recorder.forget(self._call.id)

    async def _ask(self, scope: Scope, question: Call, timeout: float | None) -> None:
        name, self._approved = self._name, self._spelled_out()
        prompt = f"Allow {self._approved}{'?' if self.question is None else _AGAIN}"
        event = {"phase": records.INPUT_REQUIRED, "message": prompt, "schema": events.schema(bool)}
        self.question = question
        try:
            if await self._questions.ask(scope, question, event | self._naming, bool, timeout):
                return
        except Timeout as error:
            self.was_declined = True
            problem = f"{name} was not approved: {error.message}"
            raise Timeout(problem, details=error.details) from None
        self.was_declined = True
        details = {"namespace": NAMESPACE, "target": name, "cause": "declined"}
        raise PermissionDenied(f"the approver declined this call of {name}", details=details)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """It spans the call's run, which a refusal of a parallel call then waits for."""
        run: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.question is not None and self._refusal is None:
            self._runs.add(run)
        try:
            yield
        finally:
            self._runs.discard(run)
            run.set_result(None)

    async def use(self) -> None:
        """Call it just before the tool. It raises unless that may run."""
        if self._refusal is not None:
            # At the first error, a framework cancels the other calls or ends the job.
            if siblings := self._runs - self._earlier_runs:
                await asyncio.wait(siblings, timeout=_PATIENCE_FOR_SIBLINGS)
            raise self._refusal
        if self.question is None:
            return
        recorder = self._recorder
        if self.question.id in recorder.past.used:
            raise PermissionDenied(f"the approval of {self._name} has served an earlier run")
        recorder.write(Entry(USED, self.question.id))
        await recorder.flush()
        recorder.job.require_live()
        if self._spelled_out() != self._approved:  # Not every argument can be copied.
            raise PermissionDenied(f"the arguments of {self._name} changed after they were shown")

    def _spelled_out(self) -> str:
        if weighing.weigh([self._data], MAX_RECORD) <= MAX_RECORD:
            text = _as_call(self._name, as_shown(self._signature, self._data))
            if len(text) <= _LONGEST_PROMPT:
                text = _visible(text)
                if len(text.encode()) <= _LONGEST_PROMPT:
                    return text
        raise InvalidRequest(
            f"the arguments of {self._name} are too large to show for approval, which takes at "
            f"most {_LONGEST_PROMPT} bytes; pass less, or a reference such as a path"
        )


def as_shown(signature: GuardSignature, data: Arguments) -> Arguments:
    return {key: shown(value, signature.type_of(key)) for key, value in data.items()}


def _as_call(name: str, arguments: Arguments) -> str:
    """Each value is whole, as JSON, so that no text in it can pass for another argument."""
    listed = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({', '.join(listed)})"


def _visible(text: str) -> str:
    if not text.isprintable():
        text = "".join(one if one.isprintable() else _escaped(one) for one in text)
    return _INVISIBLE.sub(lambda found: _escaped(found[0]), text)


def _escaped(character: str) -> str:
    return json.dumps(character)[1:-1]
