"""A job that waits for a person. Answer on the terminal, or in the console of `arcp serve`.

arcp run release '{"version": "1.4.0"}' --app examples/approval.py
"""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import arcp

runtime = arcp.Runtime()


@dataclass
class Release:
    version: str


def publish(version: str) -> str:
    marker = Path("RELEASED").resolve()
    marker.write_text(version + "\n")
    return str(marker)


@runtime.agent(retries=2)
async def release(request: Release, ctx: arcp.Context) -> str:
    """Mark a version as released, once someone approves."""
    # After a restart the job runs again, and finds its answer and its finished step on record.
    if not await ctx.ask(f"Release {request.version}?", bool, timeout=timedelta(hours=8)):
        return "declined"
    marker = await ctx.step("publish", publish, request.version)
    await ctx.log(f"wrote {marker}")
    return "released"
