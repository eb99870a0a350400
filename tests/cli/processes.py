"""The command as a real process: on pipes, or on a terminal of its own."""

import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE

from tests.support.waiting import soon, until


@asynccontextmanager
async def process(*arguments, **options):
    options = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | options
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "arcp", *arguments, **options
    )
    try:
        yield child
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await soon(child.communicate())


async def ending(child, stdin=None):
    out, err = await soon(child.communicate(stdin), 60)
    return child.returncode, out, (err or b"").decode()


class Terminal:
    def __init__(self, descriptor):
        self.raw = b""
        self._descriptor = descriptor
        self._seen = 0

    def read(self):
        with suppress(OSError):
            while data := os.read(self._descriptor, 65536):
                self.raw += data

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    async def shows(self, wanted):
        """Wait for `wanted`, after what was last waited for."""

        def found():
            self.read()
            plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))
            return plain.find(wanted, self._seen) + 1

        try:
            self._seen = await until(found, 60)
        except TimeoutError:
            raise AssertionError(f"no {wanted!r} in {self.raw[-2000:]!r}") from None


@asynccontextmanager
async def on_terminal(*arguments):
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    terminal, environment = Terminal(ours), os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    asyncio.get_running_loop().add_reader(ours, terminal.read)
    try:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        async with process(*arguments, env=environment, **streams) as child:
            yield child, terminal
    finally:
        asyncio.get_running_loop().remove_reader(ours)
        os.close(ours)
        os.close(theirs)
