"""The steps that an attempt is in, and whether a request with no scope must come from one."""

from collections.abc import Callable
from time import monotonic

from arcp.runtime.calls.activity import Activity
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.scope import Scope

_REST = 10  # A look at the agent's tasks holds for this many times as long as it took.
_QUICK = 0.001  # One that took less is always made afresh.
_FEW = 32  # So is one among this many steps, since other code may have woken after the last.


class RunningSteps:
    on_end: Callable[[], object] | None = None

    def __init__(self, activity: Activity) -> None:
        self.scopes: dict[Scope, Call] = {}
        self._activity = activity
        self._only_steps_work_until = self._others_work_until = 0.0

    def ended(self, scope: Scope) -> None:
        del self.scopes[scope]
        if self.on_end is not None:
            self.on_end()

    def at_work(self) -> frozenset[Scope]:
        """The steps in which all of the agent's working code is, or none if some is outside."""
        if not self.scopes or (began := monotonic()) < self._others_work_until:
            return frozenset()
        steps = frozenset(self.scopes)
        if began < self._only_steps_work_until:
            return steps
        outer = {scope.id.rpartition("/")[0] for scope in steps}
        innermost = frozenset(scope for scope in steps if scope.id not in outer)
        found = next(filter(self._activity.works_only_in, dict.fromkeys((innermost, steps))), None)
        if (took := monotonic() - began) > _QUICK and len(steps) > _FEW:
            if found is None:
                self._others_work_until = began + _REST * took
            else:
                self._only_steps_work_until = began + _REST * took
        return found or frozenset()
