"""Giving out the values that a rerun has kept. Each goes to one call, in whichever attempt."""

from collections import defaultdict, deque

from arcp import lease as leases
from arcp.piecewise.pacing import Work
from arcp.runtime.calls.call import Call
from arcp.runtime.rules import kept
from arcp.runtime.rules.recording import TOOL, Recording

_IN_A_STEP = 512


class Keepsakes:
    """A call's entries name the value that it took, so a later attempt gives that to no other."""

    def __init__(self, recorded: Recording, lease: leases.Lease) -> None:
        self.memos: dict[int, bytes] = {}
        self._recorded = recorded
        self._lease = lease
        self._free: dict[str, deque[int]] = defaultdict(deque)

    def read(self, memos: dict[str, bytes]) -> Work[None]:
        """It takes its own out of the job's `memos`."""
        recorded = self._recorded
        self.memos = yield from kept.untaken(memos, recorded)
        begun = {start.kept for id, start in recorded.starts.items() if id not in recorded.ends}
        for count, (number, memo) in enumerate(self.memos.items(), 1):
            if number not in begun:
                self._free[kept.likeness_of(memo)].append(number)
            if count % _IN_A_STEP == 0:
                yield

    def reserve(self, call: Call) -> bool:
        """Whether the call has a kept value, or had one in an earlier attempt."""
        if (end := self._recorded.ends.get(call.id)) is not None:
            return end.kept > 0
        if not call.kept:
            if (start := self._recorded.starts.get(call.id)) is not None:
                call.kept = start.kept
            elif (free := self._free.get(call.likeness)) and self._is_allowed(call):
                call.kept = free.popleft()
        return call.kept > 0

    def _is_allowed(self, call: Call) -> bool:
        """A tool that today's lease lacks is called, and so refused as in any other job."""
        return call.kind != TOOL or leases.allows(self._lease, "tool.call", call.name)

    def value(self, call: Call) -> kept.Value | None:
        return kept.decode(self.memos[call.kept]) if self.reserve(call) else None

    def settle(self, call: Call, *, taken: bool) -> None:
        """A value that its call gave up is left for an equal one."""
        if taken:
            del self.memos[call.kept]
        else:
            self._free[call.likeness].appendleft(call.kept)
