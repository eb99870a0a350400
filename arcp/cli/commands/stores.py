"""`arcp store`: work on a store that no runtime has open."""

from typing import Annotated

import typer

from arcp.cli.calling.client import run_interruptibly
from arcp.cli.display.meter import Meter
from arcp.cli.display.output import Output
from arcp.cli.exits import guarded

store = typer.Typer(help="Move a store.")


@store.command()
@guarded
def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="As sqlite:///.arcp/jobs.db.")],
    target: Annotated[str, typer.Argument(metavar="TARGET", help="As postgresql://host/database.")],
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON, for programs.")] = False,
) -> None:
    """Copy a stopped runtime's store into an empty one."""
    from arcp.store.copy import copy as copy_store

    output = Output(as_json)
    with Meter(output, "copying") as meter:

        def advance(table: str, rows: int) -> None:
            meter.message = table
            meter.update(rows, None, "rows")

        counts = run_interruptibly(copy_store(source, target, advance), lambda: "interrupted")
    if as_json:
        output.json(counts)
    else:
        output.table(("TABLE", "ROWS"), ((table, f"{rows:,}") for table, rows in counts.items()))
