"""`arcp mcp`: serve a runtime's agents to an MCP client that has started this command."""

from collections.abc import Sequence
from contextlib import aclosing
from importlib import import_module
from typing import TYPE_CHECKING, Any

from arcp.cli.calling.arguments import APP, grant_options
from arcp.cli.calling.client import Client, client_command
from arcp.cli.exits import Failure
from arcp.cli.hosting import embedding
from arcp.cli.reading import requests

if TYPE_CHECKING:
    from arcp.runtime.app import Runtime


def _prepared(
    app: str | None, lease: Sequence[str], budget: Sequence[str], grant_needs: bool
) -> dict[str, Any]:
    from arcp.transport.stdio import reserve_stdio

    try:
        import_module("arcp.cli.bridging.stdio")
    except ModuleNotFoundError as error:
        raise Failure(f"arcp mcp needs {error.name}: install arcp with its `mcp` extra") from None
    with reserve_stdio():  # The app may print as it is imported.
        own = requests.read_grants(lease, budget)
        runtime = embedding.load(app) if app else None
    return {"app": runtime, "own": own, "grant_needs": grant_needs}


@client_command(
    APP,
    *grant_options("Each job's terms"),
    prepare=_prepared,
)
async def mcp(
    client: Client, app: "Runtime | None", own: dict[str, list[str]], grant_needs: bool
) -> None:
    """Serve the agents as MCP tools on stdin and stdout."""
    from arcp.cli.bridging import stdio
    from arcp.cli.bridging.over_session import OverSession
    from arcp.transport.stdio import reserve_stdio

    with reserve_stdio() as (stdin, stdout):
        async with embedding.session(app, verbose=False) if app else client.connect() as session:
            reopen = None if app else client.connect
            jobs = OverSession(session, reopen, own, grant_needs, client.output)
            async with aclosing(jobs):
                await stdio.serve(jobs, stdin, stdout)
