"""The sample agents in a process whose wall clock is off by SKEW seconds."""

import os
import time

from arcp.clock import SystemClock
from arcp.testing import sample_runtime

_skew, _time, _time_ns = int(os.environ["SKEW"]), time.time, time.time_ns
time.time = lambda: _time() + _skew
time.time_ns = lambda: _time_ns() + _skew * 10**9
SystemClock.now = staticmethod(time.time)

runtime = sample_runtime()
