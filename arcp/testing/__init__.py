"""For testing agents and clients: a harness, a manual clock, a link to cut, and sample agents."""

from importlib import import_module
from typing import TYPE_CHECKING

# Loaded on first use, since pytest imports this package for its plugin in every run.
_HOMES = {
    "Harness": "harness",
    "SyncHarness": "harness",
    "ManualClock": "clock",
    "Proxy": "proxy",
    "sample_runtime": "samples",
}

if TYPE_CHECKING:
    from arcp.runtime.app import Runtime
    from arcp.testing.clock import ManualClock
    from arcp.testing.harness import Harness, SyncHarness
    from arcp.testing.proxy import Proxy
    from arcp.testing.samples import sample_runtime

    runtime: Runtime
    """One shared `arcp.testing.sample_runtime`, in memory and without tokens."""
else:

    def __getattr__(name):
        if name == "runtime":
            value = __getattr__("sample_runtime")()
        elif name in _HOMES:
            value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, value)

    def __dir__():
        return __all__


__all__ = ["Harness", "ManualClock", "Proxy", "SyncHarness", "runtime", "sample_runtime"]
