"""The sample agents, which a runtime hosts for the checks to run."""

from collections.abc import Awaitable, Callable

SAMPLE_AGENTS = {
    *("echo", "ticker", "fail", "sleep", "blob", "progress", "mixed", "versioned"),
    *("probe", "delegator", "rotator"),
}

# Long enough that a job is still running when a check ends, which cancels it.
LONG_SLEEP = {"seconds": 60}
LONG_TICKER = {"n": 1200, "delay": 0.05}

# Every sample agent ends at once with this input.
NO_WORK = {"n": 0, "delay": 0, "seconds": 0, "bytes": 0, "steps": []}

# Given a sample agent's name, it skips the check unless the runtime hosts that agent.
NeedsAgent = Callable[[str], Awaitable[None]]
