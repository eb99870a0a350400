"""`arcp nodes`: the processes of a runtime."""

from datetime import UTC, datetime

from arcp.cli.calling.client import Client, client_command
from arcp.cli.display import amounts
from arcp.cli.display.output import Span
from arcp.values import NodeInfo


@client_command()
async def nodes(client: Client) -> None:
    """List the processes that make up the runtime."""
    async with client.connect() as session:
        found = await session.nodes()
    if client.as_json:
        client.output.json(found)
    else:
        headings = ("NODE", "HOST", "STATE", "JOBS", "SESSIONS", "UP", "AGENTS")
        client.output.table(headings, map(_node_row, found))


def _node_row(node: NodeInfo) -> tuple[Span | str, ...]:
    return (
        node.id,
        node.host,
        ("draining", "yellow") if node.draining else ("ready", "green"),
        f"{node.running}/{node.max_running}",
        str(node.sessions),
        amounts.duration((datetime.now(UTC) - node.started_at).total_seconds()),
        str(len(node.agents)) if node.agents else "gateway",
    )
