"""For testing agents and clients: a manual clock, a link to cut, and sample agents."""

from arcp.testing.clock import ManualClock
from arcp.testing.proxy import Proxy
from arcp.testing.samples import sample_runtime

runtime = sample_runtime()

__all__ = ["ManualClock", "Proxy", "runtime", "sample_runtime"]
