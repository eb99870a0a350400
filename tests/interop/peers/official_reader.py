"""Prints a job's events as the official Python client reads them, with no acknowledgements."""

import asyncio
import json
import sys

import arcp
from arcp.client import ARCPClient


async def read(url, agent):
    client = ARCPClient(client=arcp.ClientInfo(name="any", version="1"), token="secret")
    await client.connect(await arcp.WebSocketTransport.connect(url))
    handle = await client.submit(agent=agent, input={})
    seen = [[event["kind"], event["body"]] async for event in handle.events()]
    await handle.done
    await client.close()
    return seen


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr  # the SDK logs to stdout
    print(json.dumps(asyncio.run(read(*input().split()))), file=replies, flush=True)
