"""Commands and their parameters: click's, with a help page in sections."""

import difflib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import click

from arcp.cli.exits import guarded

_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class Argument(click.Argument):
    """A positional argument. The help page shows its name in capitals."""

    def __init__(self, name: str, *, help: str, **settings: Any) -> None:
        super().__init__([name], **settings)
        self.section = "Arguments"
        self.row = (name.upper(), help)


class Option(click.Option):
    """A flag. It takes a value if it has a `metavar`, and is a switch otherwise."""

    def __init__(
        self,
        *names: str,
        help: str,
        metavar: str | None = None,
        section: str = "Options",
        **settings: Any,
    ) -> None:
        if metavar is None:
            settings["is_flag"] = True
        super().__init__(names, help=help, **settings)
        flags = ", ".join(name.replace("/", " / ") for name in names if name.startswith("-"))
        if variable := settings.get("envvar"):
            help += f" [env var: {variable}]"
        if default := settings.get("default"):
            help += f" [default: {default}]"
        self.section = section
        self.row = (f"{flags} {metavar}" if metavar else flags, help)


Parameter = Argument | Option


class Command(click.Command):
    """A command whose name and description are those of `function`."""

    def __init__(
        self,
        function: Callable[..., object],
        parameters: Sequence[Parameter],
        callback: Callable[..., int | None],
    ) -> None:
        super().__init__(
            function.__name__,
            help=inspect.getdoc(function),
            params=list(parameters),
            callback=guarded(callback),
        )
        self._parameters = parameters

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        _write_sections(formatter, self._parameters)


class Group(click.Group):
    """Commands under one name, which its help page lists in the order given."""

    def __init__(
        self,
        name: str,
        commands: Sequence[click.Command],
        *,
        help: str,
        options: Sequence[Option] = (),
    ) -> None:
        super().__init__(
            name,
            commands,
            help=help,
            params=list(options),
            no_args_is_help=False,
            context_settings=_SETTINGS,
        )
        self._options = options

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Only recent versions of click suggest a command themselves.
        if cmd_name not in self.commands and not ctx.resilient_parsing:
            nearest = ", ".join(map(repr, difflib.get_close_matches(cmd_name, self.commands)))
            advice = f" Did you mean {nearest}?" if nearest else ""
            ctx.fail(f"No such command {cmd_name!r}.{advice}")
        return self.commands.get(cmd_name)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        _write_sections(formatter, self._options)
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, (one.help or "").partition("\n")[0]) for name, one in self.commands.items()]
            )


def command(*parameters: Parameter) -> Callable[[Callable[..., int | None]], Command]:
    """Make a command of a function that takes `parameters` by keyword, and may return a status."""
    return lambda function: Command(function, parameters, callback=function)


def _write_sections(formatter: click.HelpFormatter, parameters: Sequence[Parameter]) -> None:
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for parameter in parameters:
        sections.setdefault(parameter.section, []).append(parameter.row)
    sections["Options"].append(("--help, -h", "Show this message and exit."))
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
