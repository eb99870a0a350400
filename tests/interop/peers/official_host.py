"""The official Python SDK's runtime with these tests' agents. It prints its URL."""

import asyncio
import json
import sys
from collections import defaultdict

from arcp import RuntimeInfo, serve_websocket
from arcp.runtime import ARCPRuntime, StaticBearerVerifier

gates = defaultdict(lambda: asyncio.Semaphore(0))


async def echo(input, ctx):
    return input


async def ticker(input, ctx):
    for number in range(input["n"]):
        await ctx.log("info", f"tick {number}")
    return {"n": input["n"]}


async def fail(input, ctx):
    raise RuntimeError("this agent always fails")


async def sleep(input, ctx):
    await asyncio.sleep(input["seconds"])


async def blob(input, ctx):
    async with ctx.stream_result() as stream:
        for start in range(0, input["bytes"], 65536):
            await stream.write(b"\xff" * min(65536, input["bytes"] - start))


async def gated(gate, ctx):
    await ctx.log("info", "before")
    await gates[gate].acquire()
    await ctx.log("info", "after")
    return "through"


async def stepper(gate, ctx):
    for number in range(3):
        await ctx.log("info", f"tick {number}")
        await gates[gate].acquire()
    return "through"


async def release(gate, ctx):
    gates[gate].release()


async def emitter(bodies, ctx):
    for body in json.loads(bodies):
        await ctx.job.emit_event("x-vendor.acme.Found", body)


async def main():
    runtime = ARCPRuntime(
        runtime=RuntimeInfo(name="any", version="1"),
        bearer=StaticBearerVerifier({"secret": "alice"}),
    )
    for agent in (echo, ticker, fail, sleep, blob, gated, stepper, release, emitter):
        runtime.register_agent(agent.__name__, agent)
    server = await serve_websocket(runtime.accept, host="127.0.0.1", port=0)
    print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp", flush=True)
    sys.stdout = sys.stderr  # the SDK logs to stdout
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
