"""Running the process that stands in for this node's heartbeat, and telling it that we live."""

import asyncio
import logging
import os
import subprocess
import sys
from contextlib import suppress

from arcp.store import stand_in

logger = logging.getLogger("arcp.runtime")

_TICK = 1.0
_RESTART_DELAY = 30.0


class Deputy:
    """It uses no child watcher and no signal handler, since the event loop is the user's."""

    def __init__(self, orders: bytes) -> None:
        self._orders = orders
        self._pipe: int | None = None

    def heartbeat_tried(self) -> None:
        self._tell(stand_in.TRIED)

    def _tell(self, sign: bytes) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe, sign)

    async def run(self) -> None:
        while True:
            try:
                await self._keep_one()
            except OSError as error:
                logger.warning("a blocked event loop would get this node declared dead: %s", error)
            await asyncio.sleep(_RESTART_DELAY)

    async def _keep_one(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("there is no Python to run its stand-in with")
        # It has a session of its own, so that a Ctrl-C leaves it there for the drain.
        with subprocess.Popen(
            stand_in.command(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        ) as process:
            try:
                assert process.stdin is not None
                process.stdin.write(self._orders)
                self._pipe = process.stdin.fileno()
                if os.name == "posix":
                    os.set_blocking(self._pipe, False)
                while process.poll() is None:
                    await asyncio.sleep(_TICK)
                    self._tell(stand_in.TURNED)
            finally:
                self._pipe = None
                process.kill()
        raise OSError(f"its stand-in has ended with status {process.returncode}")
