"""`arcp store`: work on a store that no runtime has open."""

from arcp.cli import signals
from arcp.cli.display.meter import Meter
from arcp.cli.display.output import Output
from arcp.cli.parsing.declarations import Argument, Group, Option, command


@command(
    Argument("source", help="As sqlite:///.arcp/jobs.db."),
    Argument("target", help="As postgresql://host/database."),
    Option("--json", "as_json", help="Write JSON, for programs."),
)
def copy(source: str, target: str, as_json: bool) -> None:
    """Copy a stopped runtime's store into an empty one."""
    from arcp.store.copy import copy as copy_store

    output = Output(as_json)
    with Meter(output, "copying") as meter:

        def advance(table: str, rows: int) -> None:
            meter.message = table
            meter.update(rows, None, "rows")

        copying = copy_store(source, target, advance)
        counts = signals.run_interruptibly(copying, lambda: "interrupted")
    if as_json:
        output.json(counts)
    else:
        output.table(("TABLE", "ROWS"), ((table, f"{rows:,}") for table, rows in counts.items()))


store = Group("store", [copy], help="Move a store.")
