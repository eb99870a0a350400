"""What every client command shares: its options, its session, and how a signal ends it."""

import asyncio
import inspect
import os
import ssl
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from arcp.cli import signals
from arcp.cli.display.output import Output
from arcp.cli.exits import INTERRUPTED, Failure, guarded
from arcp.client.connect import Connecting, connect

T = TypeVar("T")

_PANEL = "Connection"
_SHOW_CURSOR = b"\x1b[?25h"


class Dialect(StrEnum):
    V1 = "v1"
    RFC1 = "rfc1"
    AUTO = "auto"


@dataclass
class Client:
    """Its fields are the options of every client command."""

    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            envvar="ARCP_URL",
            help="Default: ws://127.0.0.1:7777/arcp.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            metavar="TOKEN",
            envvar="ARCP_TOKEN",
            help="The bearer token.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    ca: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="ARCP_CA",
            help="Trust these PEM certificates for wss://.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    dialect: Annotated[
        Dialect, typer.Option(help="The runtime's wire format.", rich_help_panel=_PANEL)
    ] = Dialect.V1
    as_json: Annotated[bool, typer.Option("--json", help="Write JSON, for programs.")] = False

    def __post_init__(self) -> None:
        self.output = Output(self.as_json)
        self.interruption = "interrupted"  # a command adds what became of its job

    def connect(self) -> Connecting:
        return connect(
            self.url,
            token=self.token and self.token.strip(),
            dialect=self.dialect.value,
            ssl=self._trust(),
        )

    def _trust(self) -> ssl.SSLContext | None:
        if self.ca is None or not (self.url or "").strip().startswith(("wss:", "https:")):
            return None
        try:
            return ssl.create_default_context(cafile=self.ca.expanduser())
        except OSError as error:
            raise Failure(f"cannot read certificates from {self.ca}: {error.strerror}") from None


def command(function: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., int]:
    """Make a command of `async def function(client, *its own options)`."""
    shared = inspect.signature(Client).parameters
    _, *own = inspect.signature(function).parameters.values()

    def start(**options: Any) -> None:
        client = Client(**{name: options.pop(name) for name in shared})
        run_interruptibly(function(client, **options), lambda: client.interruption)

    parameters = [*own, *shared.values()]
    made = guarded(start)
    made.__name__, made.__doc__ = function.__name__, function.__doc__
    made.__annotations__ = {one.name: one.annotation for one in parameters}
    made.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    del made.__wrapped__  # type: ignore[attr-defined]
    return made


def run_interruptibly(work: Coroutine[Any, Any, T], farewell: Callable[[], str]) -> T:
    """The first signal cancels `work`, which may then tidy up. A second one ends the process."""
    received: list[int] = []

    def interrupt(number: int) -> None:
        if received:
            if sys.stderr.isatty():
                os.write(2, _SHOW_CURSOR + b"\n")
            os._exit(INTERRUPTED)
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)
        with signals.handled(loop, interrupt):
            try:
                return loop.run_until_complete(task)
            except asyncio.CancelledError:
                raise Failure(farewell(), 128 + received[0] if received else INTERRUPTED) from None


def checked(reader: Callable[[str], T], value: str | None, flag: str) -> T | None:
    try:
        return None if value is None else reader(value)
    except ValueError as error:
        raise Failure(f"{flag}: {error}") from None
