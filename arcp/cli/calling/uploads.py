"""Sending a file to a runtime as an artifact, with a meter."""

import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from arcp import pieces, threads
from arcp.cli.display.meter import Meter
from arcp.cli.display.output import Output
from arcp.client.session import Session
from arcp.values import ArtifactRef


async def upload(
    session: Session,
    output: Output,
    path: Path | None,
    *,
    content_type: str | None = None,
    ttl: float | None = None,
    shown: bool = True,
) -> ArtifactRef:
    """Upload the file at `path`, or stdin if it is `None`."""
    size = path.stat().st_size if path and path.is_file() else None
    with Meter(output, path.name if path else "stdin", shown=shown) as meter:
        return await session.put_artifact(
            path or _stdin(),
            content_type=content_type,
            ttl=ttl,
            on_progress=lambda done, _: meter.update(done, size),
        )


async def _stdin() -> AsyncIterator[bytes]:
    while block := await threads.run(os.read, sys.stdin.fileno(), pieces.PIECE):
        yield block
