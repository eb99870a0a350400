"""A runtime whose agents misuse stdio in every way. As a script, it serves on stdio."""

import asyncio
import ctypes
import os
import subprocess
import sys

from arcp.testing import sample_runtime

runtime = sample_runtime()


@runtime.agent
async def noisy(input):
    print('{"type": "from print"}')
    sys.__stdout__.write('{"type": "from the first stdout"}\n')
    sys.__stdout__.flush()
    os.write(1, b'{"type": "from the descriptor"}\n')
    libc = ctypes.CDLL(None)
    libc.puts(b'{"type": "from C"}')
    libc.fflush(None)
    subprocess.run(["echo", '{"type": "from a child"}'], check=True)
    return {"stdin": sys.stdin.read()}


@runtime.agent
async def die(status):
    print("last words")
    os._exit(status)


@runtime.agent
async def pid(input):
    return os.getpid()


if __name__ == "__main__":
    print('{"type": "from before serving"}')
    asyncio.run(runtime.serve_stdio())
