"""Hosts the sample agents on the official Python SDK's runtime, and prints its URL.

Run it with that SDK's interpreter. The tokens are `secret` and `other`. There is no `delegator`,
since this runtime gives an agent no way to delegate.
"""

import asyncio
import secrets
import sys
from importlib.metadata import version

from arcp import ARCPError, RuntimeInfo, serve_websocket
from arcp.runtime import (
    ARCPRuntime,
    InMemoryCredentialProvisioner,
    InMemoryRevocationLog,
    StaticBearerVerifier,
)

SDK = "agentruntimecontrolprotocol"
CHUNK = 64 * 1024


async def echo(input, ctx):
    return input


async def ticker(input, ctx):
    for number in range(input["n"]):
        await ctx.log("info", f"tick {number}")
        await asyncio.sleep(input["delay"])
    return {"n": input["n"]}


async def fail(input, ctx):
    raise RuntimeError("this agent always fails")


async def sleep(input, ctx):
    await asyncio.sleep(input["seconds"])
    return input


async def blob(input, ctx):
    async with ctx.stream_result() as stream:
        for start in range(0, input["bytes"], CHUNK):
            await stream.write(bytes(min(CHUNK, input["bytes"] - start)))


async def progress(input, ctx):
    for current in range(input["n"] + 1):
        await ctx.progress(current, total=input["n"])
    return input


async def mixed(input, ctx):
    await ctx.stream_result().write("streamed")
    return {"inline": True}


async def probe(input, ctx):
    outcomes = []
    for step in input["steps"]:
        try:
            if "sleep" in step:
                await asyncio.sleep(step["sleep"])
            elif "spend" in step:
                cost = {"name": "cost.probe", "value": step["spend"], "unit": step["currency"]}
                await ctx.metric(cost)
            else:
                ctx.authorize(step["namespace"], step["target"])
            outcomes.append("ok")
        except (ARCPError, ValueError) as error:
            if input.get("fatal"):
                raise
            outcomes.append(getattr(error, "code", "INVALID_REQUEST"))
    return {"outcomes": outcomes}


async def rotator(input, ctx):
    await ctx.rotate_credential(ctx.credentials[0].id, secrets.token_urlsafe())
    return {}


def versioned(number):
    async def agent(input, ctx):
        return {"version": number}

    return agent


async def main():
    runtime = ARCPRuntime(
        runtime=RuntimeInfo(name=SDK, version=version(SDK)),
        bearer=StaticBearerVerifier({"secret": "alice", "other": "bob"}),
        heartbeat_interval_sec=2,
        resume_window_sec=5,
        credential_provisioner=InMemoryCredentialProvisioner(),
        revocation_log=InMemoryRevocationLog(),
    )
    for agent in (echo, ticker, fail, sleep, blob, progress, mixed, probe, rotator):
        runtime.register_agent(agent.__name__, agent)
    for number in ("1", "2"):
        runtime.register_agent_version("versioned", number, versioned(number))
    server = await serve_websocket(runtime.accept, host="127.0.0.1", port=0)
    print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp", flush=True)
    sys.stdout = sys.stderr  # the SDK logs to stdout
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
