"""What the quota said of a durable agent's checks, so that each replay is told the same.

Other jobs spend the quota, and time resets it, so no replay could work that out. A check that is
part of a recorded call needs none of this. The others are `ctx.authorize`, and reads of files and
URLs. Each is known by its scope, its target and its count among equals, and a memo says from which
count on the verdict changed. So checks that all pass store nothing. The memos are a stored format.
"""

from collections import Counter

import msgspec

from arcp.errors import BudgetExhausted, InternalError
from arcp.runtime.calls.calls import Calls
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs import memos
from arcp.runtime.rules.fingerprints import digest
from arcp.wire import failures
from arcp.wire.messages import Failure

_MEMO = "verdict:"  # Its number follows.
_MOST_CHANGES = 10_000


class Change(msgspec.Struct, gc=False):
    check: str
    nth: int
    refusal: Failure | None


def stored_in(found: dict[str, bytes]) -> list[Change]:
    names = sorted(name for name in found if name.startswith(_MEMO))
    return [msgspec.json.decode(found[name], type=Change) for name in names]


class Verdicts:
    def __init__(self, calls: Calls, basics: Basics, stored: list[Change]) -> None:
        self._calls = calls
        self._job = calls.recorder.job
        self._journal = basics.journal
        self._counts: Counter[str] = Counter()
        self._changes: dict[str, list[Change]] = {}
        self._written = 0
        for change in stored:
            self._note(change)

    def require(self, namespace: str, target: str, *, is_repeat: bool) -> None:
        """`is_repeat` is true if the check is known to have been made before."""
        scope = self._calls.makers.scope()
        check = digest(ascii((scope.id, namespace, target)).encode())
        nth = self._counts[check] = self._counts[check] + 1
        changes = self._changes.get(check, ())
        refusal = next((one.refusal for one in reversed(changes) if one.nth <= nth), None)
        if not (is_repeat or self._calls.echo.is_in_the_past(scope)):
            before, refusal = refusal, self._refusal_now()
            if refusal != before or (changes and changes[-1].nth > nth):
                self._store(Change(check, nth, refusal))
        if refusal is not None:
            raise failures.to_error(refusal)

    def _refusal_now(self) -> Failure | None:
        try:
            self._job.require_quota()
        except BudgetExhausted as error:
            return failures.to_failure(error)
        return None

    def _store(self, change: Change) -> None:
        if self._written >= _MOST_CHANGES:
            problem = f"the agent went on after its quota had refused it {_MOST_CHANGES} targets"
            self._job.fail(InternalError(problem, retryable=False))
            return
        self._note(change)
        name = f"{_MEMO}{self._written:05}"
        memos.store(self._job, self._journal, name, msgspec.json.encode(change))
        self._calls.recorder.commit_before_next_effect()

    def _note(self, change: Change) -> None:
        """It replaces what a lost attempt was told from that count on."""
        self._written += 1
        changes = self._changes.setdefault(change.check, [])
        while changes and changes[-1].nth >= change.nth:
            changes.pop()
        changes.append(change)
