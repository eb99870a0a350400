"""Waiting until one of a server's files is saved.

An event only wakes the wait, and stamps decide. So other files in the same directories count for
nothing, and a save from before the watch began is not lost.
"""

import asyncio
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from arcp.cli.exits import Failure
from arcp.cli.hosting.reloading.stamps import Stamp, stamp

try:
    from watchfiles import awatch
except ImportError:
    raise Failure("--reload needs watchfiles: install arcp with its `reload` extra") from None

_QUIET = 0.2  # A burst of saves is over after this.
_LOOK_ANYWAY_MS = 500


async def next_save(files: Mapping[str, Stamp]) -> list[str]:
    """The files that differ from their stamps, once at rest. `files` may grow meanwhile."""
    while not (saved := _changed(files)):
        await _watch(files)
    while True:
        latest = {path: stamp(path) for path in files}
        await asyncio.sleep(_QUIET)
        if not _changed(latest):
            return _changed(files) or saved


async def _watch(files: Mapping[str, Stamp]) -> None:
    """Return when a file has changed, or other directories need watching."""
    directories = _directories(files)
    wakeups = awatch(
        *directories,
        watch_filter=None,
        debounce=100,
        recursive=False,
        rust_timeout=_LOOK_ANYWAY_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    try:
        async for _ in wakeups:
            if _changed(files) or _directories(files) != directories:
                return
    except (OSError, RuntimeError):
        # The system may be out of watchers, or a neighbour's name not UTF-8. Stamps still work.
        await asyncio.sleep(_LOOK_ANYWAY_MS / 1000)
    finally:
        await wakeups.aclose()


def _changed(files: Mapping[str, Stamp]) -> list[str]:
    return [path for path, known in files.items() if stamp(path) != known]


def _directories(files: Iterable[str]) -> set[Path]:
    """A watch on a file itself would end when an editor renames another over it."""
    parents = {Path(os.path.realpath(path)).parent for path in files}
    return {parent for parent in parents if os.path.isdir(parent)}
