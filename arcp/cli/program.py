"""The table of commands."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from arcp.cli import exits
from arcp.version import __version__

# Each command is the function or group of its name in that module.
_HOMES = {
    "serve": "serve",
    "run": "run",
    "agents": "inventory",
    "jobs": "listings",
    "show": "listings",
    "logs": "logs",
    "result": "control",
    "cancel": "control",
    "answer": "control",
    "nodes": "inventory",
    "artifact": "artifacts",
    "store": "stores",
}


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    first = arguments[0] if arguments else ""
    command = typer.main.get_command(_program([first] if first in _HOMES else list(_HOMES)))
    try:
        status = command.main(list(arguments) or ["--help"], "arcp", standalone_mode=False)
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "arcp")
        negative = getattr(error, "option_name", "")[1:2].isdigit()
        advice = "put -- before a negative number" if negative else f"see `{path} --help`"
        return exits.report(exits.Failure(f"{error.format_message()} ({advice})"))
    return status or exits.SUCCESS


def _program(names: Sequence[str]) -> typer.Typer:
    """Only the commands named are imported, so that each starts quickly."""
    program = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]})
    program.callback()(_root)
    for name in names:
        command = getattr(import_module(f"arcp.cli.commands.{_HOMES[name]}"), name)
        if isinstance(command, typer.Typer):
            program.add_typer(command, name=name)
        else:
            program.command(name)(command)
    return program


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"arcp {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Host long-running agents, and call them, over the Agent Runtime Control Protocol."""
