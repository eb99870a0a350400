"""`arcp agents`: what a runtime offers."""

from collections.abc import Iterator

import msgspec

from arcp.cli import text
from arcp.cli.calling import needs
from arcp.cli.calling.arguments import complete_agent
from arcp.cli.calling.client import Client, client_command
from arcp.cli.display.output import Output, Span
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument
from arcp.cli.reading import schemas
from arcp.lease import Lease
from arcp.values import AgentInfo


@client_command(
    Argument("agent", required=False, help="Only it, in full.", shell_complete=complete_agent)
)
async def agents(client: Client, agent: str | None) -> None:
    """List the agents, with what each does, takes and needs."""
    async with client.connect() as session:
        offered = {one.name: one for one in session.agents}
    output = client.output
    if agent is not None:
        if (found := offered.get(agent.partition("@")[0])) is None:
            raise Failure(f"no agent named {agent!r}; {text.suggestion(agent, offered)}")
        if client.as_json:
            output.json(msgspec.structs.asdict(found))
        else:
            _describe(output, found)
            _list_needs(output, found)
    elif client.as_json:
        output.json([msgspec.structs.asdict(one) for one in offered.values()])
    elif offered:
        output.table(("AGENT", "VERSIONS", "DESCRIPTION"), map(_agent_row, offered.values()))
    else:
        output.note(("No agents", "dim"))


def _agent_row(agent: AgentInfo) -> tuple[Span | str, ...]:
    about = [text.one_line((agent.description or "").partition("\n\n")[0])]
    if (takes := schemas.summary(agent.input_schema, agent.input_schema)) != "any":
        about.append(f"takes {takes}")
    for version, lease in _needs(agent):
        about.append(f"needs{version} {', '.join(needs.listed(lease)) or 'nothing'}")
    return (
        (text.one_line(agent.name), "bold cyan"),
        _versions(agent),
        "\n".join(filter(None, about)),
    )


def _versions(agent: AgentInfo) -> str:
    several = len(agent.versions) > 1
    marked = (f"{one}*" if several and one == agent.default else one for one in agent.versions)
    return text.one_line(" ".join(marked))


def _needs(agent: AgentInfo) -> Iterator[tuple[str, Lease]]:
    """The default version's needs, and then each version that differs, with its label."""
    if agent.needs:
        yield "", agent.needs
    for version, lease in agent.needs_by_version.items():
        yield f" (version {text.one_line(version)})", lease


def _list_needs(output: Output, agent: AgentInfo) -> None:
    for version, lease in _needs(agent):
        output.line(("\nNeeds", "bold"), (version, "dim"))
        for grant in needs.listed(lease) or ["nothing"]:
            output.line((f"  {grant}", ""))


def _describe(output: Output, agent: AgentInfo) -> None:
    output.line((agent.name, "bold cyan"), (f"  versions {_versions(agent)}", "dim"))
    if agent.description:
        output.line((agent.description, ""))
    for title, schema in (("Input", agent.input_schema), ("Result", agent.output_schema)):
        fields = schemas.fields(schema)
        heading = (f"\n{title}", "bold")
        if not fields:
            output.line(heading, (f"  {schemas.summary(schema, schema)}", ""))
            continue
        output.line(heading)
        output.table(
            None, [_field_row(name, field, required, schema) for name, field, required in fields]
        )


def _field_row(
    name: str, field: schemas.Schema, required: bool, root: schemas.Schema | None
) -> tuple[Span, str]:
    about = [schemas.summary(field, root, depth=1)]
    if not required:
        about.append(f"= {text.json(field['default'])}" if "default" in field else "optional")
    about.append(str(field.get("description", "")))
    return (f"  {text.one_line(name)}", "cyan"), "  ".join(filter(None, about))
