"""`arcp agents` and `arcp nodes`: what a runtime is made of."""

from datetime import UTC, datetime
from typing import Annotated

import msgspec
import typer

from arcp.cli import text
from arcp.cli.calling.arguments import complete_agent
from arcp.cli.calling.client import Client, command
from arcp.cli.display.output import Output, Span
from arcp.cli.exits import Failure
from arcp.cli.reading import quantities, schemas
from arcp.values import AgentInfo, NodeInfo


@command
async def agents(
    client: Client,
    name: Annotated[
        str | None,
        typer.Argument(metavar="AGENT", help="Only it, in full.", autocompletion=complete_agent),
    ] = None,
) -> None:
    """List the agents, with what each does and takes."""
    async with client.connect() as session:
        offered = {agent.name: agent for agent in session.agents}
    output = client.output
    if name is not None:
        if (agent := offered.get(name.partition("@")[0])) is None:
            raise Failure(f"no agent named {name!r}; {text.suggestion(name, offered)}")
        if client.as_json:
            output.json(msgspec.structs.asdict(agent))
        else:
            _describe(output, agent)
    elif client.as_json:
        output.json([msgspec.structs.asdict(agent) for agent in offered.values()])
    elif offered:
        output.table(("AGENT", "VERSIONS", "DESCRIPTION"), map(_agent_row, offered.values()))
    else:
        output.note(("No agents", "dim"))


def _agent_row(agent: AgentInfo) -> tuple[Span | str, ...]:
    about = [text.one_line((agent.description or "").partition("\n\n")[0])]
    if (takes := schemas.summary(agent.input_schema, agent.input_schema)) != "any":
        about.append(f"takes {takes}")
    return (
        (text.one_line(agent.name), "bold cyan"),
        _versions(agent),
        "\n".join(filter(None, about)),
    )


def _versions(agent: AgentInfo) -> str:
    several = len(agent.versions) > 1
    marked = (f"{one}*" if several and one == agent.default else one for one in agent.versions)
    return text.one_line(" ".join(marked))


def _describe(output: Output, agent: AgentInfo) -> None:
    output.line((agent.name, "bold cyan"), (f"  versions {_versions(agent)}", "dim"))
    if agent.description:
        output.line((agent.description, ""))
    for title, schema in (("Input", agent.input_schema), ("Result", agent.output_schema)):
        fields = schemas.fields(schema)
        output.line(
            (f"\n{title}", "bold"), ("" if fields else f"  {schemas.summary(schema, schema)}", "")
        )
        rows = []
        for name, field, required in fields:
            default = f"= {text.json(field['default'])}" if "default" in field else "optional"
            about = (schemas.summary(field, schema, 1), "" if required else default)
            said = "  ".join(filter(None, (*about, str(field.get("description", "")))))
            rows.append(((f"  {text.one_line(name)}", "cyan"), said))
        if rows:
            output.table(None, rows)


@command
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
        quantities.shown_duration((datetime.now(UTC) - node.started_at).total_seconds()),
        str(len(node.agents)) if node.agents else "gateway",
    )
