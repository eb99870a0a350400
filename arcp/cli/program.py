"""The table of commands, and the options of `arcp` itself."""

import io
import os
import re
from collections.abc import Callable, Sequence
from importlib import import_module

import click

from arcp.cli import exits
from arcp.cli.parsing.declarations import Group, Option
from arcp.version import __version__

# Each command is the attribute of its name in the module of its name, in `commands`.
_COMMANDS = (
    "serve",
    "run",
    "mcp",
    "agents",
    "jobs",
    "show",
    "logs",
    "result",
    "cancel",
    "answer",
    "send",
    "rerun",
    "delete",
    "usage",
    "schedules",
    "nodes",
    "artifact",
    "store",
)


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    exits.command_line.set(arguments)
    if request := os.environ.get("_ARCP_COMPLETE"):
        from arcp.cli.parsing import completion

        return exits.guarded(completion.answer)(_program(_COMMANDS), request)
    # A command that is named is the only one imported, so that it starts quickly.
    names = arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS
    try:
        status = _program(names).main(list(arguments) or ["--help"], "arcp", standalone_mode=False)
    except click.UsageError as error:
        if re.search(r"(?im)^--token[\n=]bearer$", "\n".join(arguments)):
            # Click would quote the token, as an extra argument.
            return exits.report(exits.Failure("--token takes the token alone, without Bearer"))
        return exits.report(exits.Failure(_explained(error)))
    except click.Abort:
        return exits.INTERRUPTED
    return status or exits.SUCCESS


def _program(names: Sequence[str]) -> Group:
    return Group(
        "arcp",
        [getattr(import_module(f"arcp.cli.commands.{name}"), name) for name in names],
        help="Host long-running agents, and call them, over the Agent Runtime Control Protocol.",
        options=[
            _action("--version", _show_version, help="Show the version."),
            _action(
                "--install-completion",
                _install_completion,
                help="Install completion for the current shell.",
            ),
            _action(
                "--show-completion",
                _show_completion,
                help="Print the current shell's completion script.",
            ),
        ],
    )


def _explained(error: click.UsageError) -> str:
    path = error.ctx.command_path if error.ctx else "arcp"
    advice = f"see `{path} --help`"
    if not isinstance(error, click.NoSuchOption):
        # `show` is click's only documented way to the message, and puts the usage before it.
        shown = io.StringIO()
        error.show(shown)
        message = shown.getvalue().split("Error: ", 1)[-1].strip()
        return f"{message} ({advice})"
    message = f"No such option: {error.option_name}"
    if error.possibilities:
        message += f" (Possible options: {', '.join(sorted(error.possibilities))})"
    if error.option_name[1:2].isdigit():
        advice = "put -- before a negative number"
    return f"{message} ({advice})"


def _action(flag: str, act: Callable[[], None], *, help: str) -> Option:
    """A switch that acts in place of a command."""

    def callback(context: click.Context, _: click.Parameter, given: bool) -> None:
        if given and not context.resilient_parsing:
            context.exit(exits.guarded(act)())

    return Option(flag, help=help, callback=callback, is_eager=True, expose_value=False)


def _show_version() -> None:
    print(f"arcp {__version__}")


def _install_completion() -> None:
    from arcp.cli.parsing import shells

    shell = shells.current()
    print(f"{shell} completion installed in {shells.install(shell)}")
    print("Completion will take effect once you restart the terminal")


def _show_completion() -> None:
    from arcp.cli.parsing import shells

    print(shells.script(shells.current()))
