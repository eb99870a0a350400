"""ours.py, made to do the same work on every run, however slowly it runs.

The clocks stand still, so no timer fires and every commit looks quick. The client and the runtime
take turns, so their frames come in the same batches. LOCKSTEP_FILE names the file that they lock.
"""

import asyncio
import fcntl
import gc
import itertools
import os
import select
import selectors
import time

LONGEST_WAIT = 600


def stop_clocks() -> None:
    readings = {"monotonic": 1000.0, "time": 1_800_000_000.125, "time_ns": 1_800_000_000 * 10**9}
    for name, reading in readings.items():
        # A function in C costs about as much as the clock that it replaces.
        setattr(time, name, itertools.repeat(reading).__next__)


class TakingTurns(selectors.DefaultSelector):
    """Holds the lock for as long as the event loop has something to do."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = os.open(os.environ["LOCKSTEP_FILE"], os.O_CREAT | os.O_RDWR)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0 and not self._wait(0):
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            if not self._wait(LONGEST_WAIT):
                raise SystemExit("nothing came: does the workload wait for a timer?")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        return super().select(0)

    def _wait(self, timeout: float) -> list[int]:
        return select.select([self.fileno()], (), (), timeout)[0]


def main() -> None:
    stop_clocks()
    # These come second, because a module may keep the clock that it finds at import.
    import ours
    import workloads

    import arcp

    if not arcp.__file__.startswith(os.environ["PYTHONPATH"]):
        raise SystemExit(f"{arcp.__file__} is not in the tree that should be counted")
    # Otherwise the imports would decide whether a full collection falls within the count.
    _ = arcp.Runtime, arcp.connect
    gc.collect()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(TakingTurns())) as runner:
        runner.run(workloads.play_role(ours.serve, ours.connect))


if __name__ == "__main__":
    main()
