"""How a load is written. The modules of `loads/` hold them.

    def agents(runtime: arcp.Runtime) -> None: ...

    @load(agents=agents, stores=("sqlite",), max_running=2)
    async def long_queue(scene: Scene) -> None:
        '''One line on what it does.'''

The load runs in the benchmark's process, and the runtime and the echoing neighbour in one each.
A load checks its own outcome with `assert`: what must work has worked, and a refusal names its
limit.
"""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

import arcp
from arcp.client.connect import Connecting

MIB = 1024**2
TOKEN, NEIGHBOUR = "load", "neighbour"  # Each is also its principal's name.


@dataclass
class Scene:
    """What a load is given, and where it says what the runtime may keep for it."""

    url: str
    store: str  # This is the store's URL.
    directory: Path
    server: psutil.Process
    begin: Callable[[], None]  # It forgets what was measured so far, as after a preparation.
    accepted: int = 0  # The runtime has accepted this many bytes of the load's requests.
    decoded: int = 0  # The inputs of the jobs that run at once take this much memory.
    notes: list[str] = field(default_factory=list)  # They are printed under the load's line.

    def connect(self, **options: Any) -> Connecting:
        return arcp.connect(self.url, token=TOKEN, **options)


Run = Callable[[Scene], Awaitable[None]]


@dataclass(frozen=True)
class Load:
    run: Run
    agents: Callable[[arcp.Runtime], None] | None
    stores: tuple[str, ...]
    open_files: int | None
    fills_disk: bool
    over_http: bool
    options: dict[str, Any]


_LOADS: dict[str, Load] = {}


def load(
    *,
    agents: Callable[[arcp.Runtime], None] | None = None,
    stores: tuple[str, ...] = ("sqlite",),
    open_files: int | None = None,
    fills_disk: bool = False,
    over_http: bool = False,
    **options: Any,
) -> Callable[[Run], Run]:
    """Register a load under its function's name, to run on each of `stores`.

    `agents` is called in the runtime's process, and `echo` is always there. `open_files` limits
    that process. If the load `fills_disk`, an echo may be refused for that. With `over_http`,
    every second echo goes through the HTTP door. The `options` go to `Runtime`.
    """

    def register(run: Run) -> Run:
        name = run.__name__.replace("_", "-")
        if name in _LOADS:
            raise ValueError(f"two loads are named {name}")
        _LOADS[name] = Load(run, agents, stores, open_files, fills_disk, over_http, options)
        return run

    return register


def every_load() -> dict[str, Load]:
    package = importlib.import_module("benchmarks.neighbours.loads")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _LOADS
