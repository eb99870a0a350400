"""The other principal: `neighbour.py URL PID [--full-disk] [--over-http]`.

It calls `echo` until its stdin ends.

For each line on stdin it prints, as JSON, the calls since the line before and the most CPU time
that the process PID used during one of them. A call that fails ends the program, unless it was
refused for a full disk that was expected.
"""

import asyncio
import json
import sys
import time

import psutil

import arcp
from benchmarks.neighbours.load import NEIGHBOUR
from benchmarks.neighbours.web import Web, request

_PAUSE = 0.005
_PATIENCE = 60.0


async def echo(session: arcp.Session, number: int, full_disk: bool) -> None:
    try:
        if await session.invoke("echo", number) != number:
            raise SystemExit("an echo was wrong")
    except arcp.InternalError as error:
        if not (full_disk and error.retryable and "is full" in error.message):
            raise


async def echo_over_http(web: Web, number: int) -> None:
    submit = request("api/jobs", {"agent": "echo", "input": number}, token=NEIGHBOUR)
    id = json.loads((await web.call(submit))[1])["id"]
    if json.loads((await web.call(request(f"api/jobs/{id}/result", token=NEIGHBOUR)))[1]) != number:
        raise SystemExit("an echo over HTTP was wrong")


async def call_echo(url: str, server: psutil.Process, flags: list[str]) -> None:
    def cpu() -> float:
        used = server.cpu_times()
        return used.user + used.system

    lines = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)

    async with arcp.connect(url, token=NEIGHBOUR, reconnect=False) as session:
        calls, worst, longest = 0, 0.0, 0.0
        line = asyncio.create_task(lines.readline())
        web = await Web.open(url) if "--over-http" in flags else None
        while True:
            cpu_before, began = cpu(), time.perf_counter()
            async with asyncio.timeout(_PATIENCE):
                if web is not None and calls % 2:
                    await echo_over_http(web, calls)
                else:
                    await echo(session, calls, "--full-disk" in flags)
            calls += 1
            worst = max(worst, cpu() - cpu_before)
            longest = max(longest, time.perf_counter() - began)
            if line.done():
                if not line.result():
                    return
                print(json.dumps({"calls": calls, "cpu": worst, "wall": longest}), flush=True)
                calls, worst, longest = 0, 0.0, 0.0
                line = asyncio.create_task(lines.readline())
            await asyncio.sleep(_PAUSE)


if __name__ == "__main__":
    asyncio.run(call_echo(sys.argv[1], psutil.Process(int(sys.argv[2])), sys.argv[3:]))
