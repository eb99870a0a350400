"""`arcp artifact`: sending files to a runtime, and getting them back."""

import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer

from arcp import pieces, threads
from arcp.cli.calling.arguments import OutputOption
from arcp.cli.calling.client import Client, checked, command
from arcp.cli.display.meter import Meter
from arcp.cli.display.output import Output, destination
from arcp.cli.exits import Failure
from arcp.cli.reading import quantities
from arcp.cli.reading.requests import readable
from arcp.client import artifacts as transfers
from arcp.client.session import Session
from arcp.values import ArtifactRef

artifact = typer.Typer(help="Send a file, get one, or drop one.")

Uri = Annotated[str, typer.Argument(metavar="URI", help="arcp://artifacts/…")]


@artifact.command()
@command
async def put(
    client: Client,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file, or - for stdin.")],
    content_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Default: by the file's name.")
    ] = None,
    ttl: Annotated[str | None, typer.Option(metavar="DURATION", help="Keep it so long.")] = None,
) -> None:
    """Upload a file, and print its URI."""
    keep = checked(quantities.duration, ttl, "--ttl")
    path = None if str(file) == "-" else readable(file)
    async with client.connect() as session:
        ref = await upload(session, client.output, path, content_type=content_type, ttl=keep)
    if client.as_json:
        client.output.json(ref)
    else:
        client.output.line((ref.uri, ""))


@artifact.command()
@command
async def get(client: Client, uri: Uri, file: OutputOption = None) -> None:
    """Download an artifact, and check its hash."""
    path, output = destination(file), client.output
    if client.as_json and path is None:
        raise Failure("with --json, give -o FILE for the artifact's bytes")
    async with client.connect() as session:
        shown = path is not None or output.to_file
        with Meter(output, path.name if path else "artifact", shown=shown) as meter:
            data = transfers.fetch(session._exchange, ArtifactRef(uri.strip()), meter.update)
            await output.deliver(data, path)
    if client.as_json:
        output.json({"uri": uri, "path": str(path)})


@artifact.command()
@command
async def release(client: Client, uri: Uri) -> None:
    """Drop an artifact."""
    async with client.connect() as session:
        await session.release_artifact(uri.strip())
    if client.as_json:
        client.output.json({"uri": uri})


async def upload(
    session: Session,
    output: Output,
    path: Path | None,
    *,
    content_type: str | None = None,
    ttl: float | None = None,
    shown: bool = True,
) -> ArtifactRef:
    """`path`'s content, or stdin's."""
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
