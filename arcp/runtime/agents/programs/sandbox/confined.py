"""The processes of a sandbox: bubblewrap outside, its init inside, and the program under that."""

import asyncio
import os
import signal
from contextlib import suppress

from arcp.runtime.agents.programs.process import Process, reap
from arcp.runtime.agents.programs.sandbox import meter

_FIRST_LOOK, _LONGEST_LOOK = 0.001, 0.05


class Confined(Process):
    """The kernel ends all inside when the init ends, and the init ends with bubblewrap."""

    init = 0
    _program = 0
    _init_started: list[bytes] | None = None

    def note_launcher(self, pid: int) -> None:
        """It will be the program, and leads a process group."""
        if not (fields := meter.status(f"/proc/{pid}")):
            raise ProcessLookupError(0, "its sandbox ended at the start")
        self._program = pid
        self._note_init(int(fields[meter.PARENT]))

    def _note_init(self, pid: int) -> None:
        self.init, self._init_started = pid, meter.status(f"/proc/{pid}")[meter.STARTED :][:1]

    def _find_init(self) -> None:
        """A sandbox that is not ready yet may have one, which has left bubblewrap's group."""
        with suppress(OSError), open(f"/proc/{self.pid}/task/{self.pid}/children") as children:
            for pid in children.read().split():
                self._note_init(int(pid))

    def _init_lives(self) -> bool:
        """An init becomes a zombie only when all else inside has gone."""
        if not self._init_started:
            return False
        try:
            fields = meter.status(f"/proc/{self.init}")
        except OSError:
            return True
        if fields[meter.STARTED :][:1] != self._init_started:  # Its id may be another's by now.
            self._init_started = None
            return False
        return fields[meter.STATE] != b"Z"

    def _signal_group(self, *, kill: bool) -> None:
        if not self.init and not self._exited.is_set():
            self._find_init()
        with suppress(ProcessLookupError):
            if not kill and self._program and self._init_lives() and not self._exited.is_set():
                # Once the program has exited, bubblewrap would end the rest before their grace.
                os.kill(self.pid, signal.SIGSTOP)
                os.killpg(self._program, signal.SIGTERM)
            elif self._init_lives():
                os.kill(self.init, signal.SIGKILL)
        if (kill or not self._init_lives()) and not self._exited.is_set():
            super()._signal_group(kill=True)

    async def _gone_within(self, limit: float) -> bool:
        pause = _FIRST_LOOK
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                while self._init_lives():
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_LOOK)
                self._signal_group(kill=True)
                await self._gone.wait()
        return self._gone.is_set()

    async def reap(self) -> None:
        await super().reap()
        self._init_lives()  # It forgets an init that has gone.
        if self._init_started:
            await reap(self.init)
