"""The memory that each principal's live jobs keep on this node, against `held_bytes`."""

import random

from arcp.errors import InvalidRequest
from arcp.piecewise.heap import Crowd

JOB = 24 * 1024  # A job that waits takes about this much, beside its input.
CALL = 4 * 1024  # Each call of a crowd takes about this much, with its task.
THREAD = 256 * 1024  # This is more than a thread touches, since the system has only so many.
CROWD = 1200 * JOB  # With more than this held, a full collection would hold the loop up.

# A decoded array or object, and each value in one, take about this much more than their JSON.
_CONTAINER, _VALUE = 96, 32
_SMALL = 256
_WINDOW, _WINDOWS = 256, 256


def weight(input: bytes) -> int:
    """About what a job with this input holds. A large input is judged by a sample."""
    size = len(input)
    if size <= _SMALL:
        return JOB + size
    sample = input
    if (step := size // _WINDOWS) > _WINDOW:
        starts = range(random.randrange(step), size, step)
        sample = b"".join([input[start : start + _WINDOW] for start in starts])
    containers = sample.count(b"[") + sample.count(b"{")
    values = sample.count(b",") + sample.count(b":")
    return JOB + size + (containers * _CONTAINER + values * _VALUE) * size // len(sample)


class Holdings:
    """A principal that holds nothing has room for anything, so no input is refused for good."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: dict[str, int] = {}
        self._of_parents: dict[str, int] = {}
        self._total = 0
        self._crowd: Crowd | None = None

    def require_room(self, principal: str, size: int) -> None:
        held = self._held.get(principal)
        if held and held + size > self._limit:
            raise InvalidRequest(
                f"the live jobs of {principal} hold {held} bytes of memory, and {size} more would "
                f"pass the held_bytes limit of {self._limit}; wait for some to end, or cancel them",
                retryable=True,
            )

    def is_full(self, principal: str) -> bool:
        """Its queued jobs must wait. Parents are left out, since they may wait for those."""
        held = self._held.get(principal, 0) - self._of_parents.get(principal, 0)
        return held > 0 and held + JOB > self._limit

    def mark_as_parents(self, principal: str, size: int) -> None:
        """This much of what it holds belongs to jobs that have had a child."""
        if total := self._of_parents.pop(principal, 0) + size:
            self._of_parents[principal] = total

    def change(self, principal: str, size: int) -> None:
        if held := self._held.pop(principal, 0) + size:
            self._held[principal] = held
        self._total += size
        if self._crowd is None:
            if self._total > CROWD:
                self._crowd = Crowd()
        elif self._total < CROWD // 4:
            self._crowd.leave()
            self._crowd = None
        else:
            self._crowd.changed()
