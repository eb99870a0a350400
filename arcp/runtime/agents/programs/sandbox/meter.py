"""A sandbox's limits on memory, processes and CPU time.

The kernel's own limits count for each process, and that on processes does not bind root. So the
runtime also adds up what a sandbox uses, from the sandbox's own /proc.
"""

import math
import os
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import cast

from arcp.runtime.agents.programs.sandbox.options import Sandbox

# These are places in /proc/PID/stat, counted from the field after the name.
STATE, PARENT, _TIMES, _THREADS, STARTED, _RESIDENT = 0, 1, slice(11, 15), 17, 19, 21

_FIRST_READING, _BETWEEN_READINGS = 0.05, 0.5
_OWN_MEMORY = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+) kB", re.MULTILINE)


def limit(pid: int, sandbox: Sandbox) -> None:
    """For a process that has started no other yet."""
    import resource

    cpu = cast(float | None, sandbox.cpu)
    wanted = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_DATA: sandbox.memory,
        # Bubblewrap's init counts too.
        resource.RLIMIT_NPROC: sandbox.processes and sandbox.processes + 1,
        # It comes second to `watch`, which can name the limit.
        resource.RLIMIT_CPU: None if cpu is None else math.ceil(cpu) + 2,
    }
    for kind, value in wanted.items():
        if value is not None:
            present = [one for one in resource.prlimit(pid, kind) if one != resource.RLIM_INFINITY]
            lowest = min([value, *present])
            resource.prlimit(pid, kind, (lowest, lowest))


def status(process: str) -> list[bytes]:
    """Empty if the process at that path of a /proc has gone."""
    try:
        with open(f"{process}/stat", "rb", 0) as stat:
            return stat.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def watch(init: int, sandbox: Sandbox, ended: threading.Event) -> str | None:
    """Block until the sandbox is over a limit, and name that, as `memory limit of 1024 bytes`."""
    pause = _FIRST_READING
    while not ended.wait(pause):
        pause = min(2 * pause, _BETWEEN_READINGS)
        with suppress(OSError):  # It has just ended, or the runtime has no descriptor to spare now.
            if exceeded := _exceeded(f"/proc/{init}/root/proc", sandbox):
                return exceeded
    return None


def _exceeded(proc: str, sandbox: Sandbox) -> str | None:
    # Parents come first, so the time of a child that is reaped meanwhile does not count twice.
    pids = sorted(map(int, filter(str.isdigit, os.listdir(proc))))
    threads, ticks, resident = -1, 0, {}
    for pid in pids:
        if fields := status(f"{proc}/{pid}"):
            threads += int(fields[_THREADS])
            ticks += sum(map(int, fields[_TIMES]))
            resident[pid] = int(fields[_RESIDENT]) * os.sysconf("SC_PAGE_SIZE")
        if threads > (sandbox.processes or math.inf):
            return f"processes limit of {sandbox.processes}"
    if ticks / os.sysconf("SC_CLK_TCK") > cast(float, sandbox.cpu or math.inf):
        return f"cpu limit of {sandbox.cpu:g} s"
    most = sandbox.memory or math.inf
    if sum(resident.values()) <= most:  # This is quick, but counts a page for each that shares it.
        return None
    own = sum(_own_memory(f"{proc}/{pid}", size) for pid, size in resident.items())
    return f"memory limit of {sandbox.memory} bytes" if own > most else None


def _own_memory(process: str, resident: int) -> int:
    with suppress(FileNotFoundError, ProcessLookupError):
        try:
            return 1024 * sum(
                map(int, _OWN_MEMORY.findall(Path(process, "smaps_rollup").read_bytes()))
            )
        except PermissionError:
            return resident
    return 0
