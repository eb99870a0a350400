"""`arcp artifact`: sending files to a runtime, and getting them back."""

from pathlib import Path

import click

from arcp.cli.calling.arguments import OUTPUT_FILE
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.uploads import upload
from arcp.cli.display.meter import Meter
from arcp.cli.display.output import destination
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument, Group, Option
from arcp.cli.reading import quantities, requests
from arcp.cli.reading.quantities import from_flag
from arcp.client import artifacts as transfers
from arcp.values import ArtifactRef

_URI = Argument("uri", help="arcp://artifacts/…")


@client_command(
    Argument("file", type=click.Path(path_type=Path), help="A file, or - for stdin."),
    Option("--content-type", metavar="TYPE", help="Default: by the file's name."),
    Option("--ttl", metavar="DURATION", help="Keep it so long."),
)
async def put(client: Client, file: Path, content_type: str | None, ttl: str | None) -> None:
    """Upload a file, and print its URI."""
    keep = from_flag(quantities.duration, ttl, "--ttl")
    path = None if str(file) == "-" else requests.readable(file)
    async with client.connect() as session:
        ref = await upload(session, client.output, path, content_type=content_type, ttl=keep)
    if client.as_json:
        client.output.json(ref)
    else:
        client.output.line((ref.uri, ""))


@client_command(_URI, OUTPUT_FILE)
async def get(client: Client, uri: str, file: Path | None) -> None:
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


@client_command(_URI)
async def release(client: Client, uri: str) -> None:
    """Drop an artifact."""
    async with client.connect() as session:
        await session.release_artifact(uri.strip())
    if client.as_json:
        client.output.json({"uri": uri})


artifact = Group("artifact", [put, get, release], help="Send a file, get one, or drop one.")
