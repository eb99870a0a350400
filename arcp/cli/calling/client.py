"""What every command that calls a runtime shares: its options, and its way to a session."""

import ssl
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, get_args

import click

from arcp.cli import signals
from arcp.cli.display.output import Output
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Command, Option, Parameter
from arcp.client.connect import Connecting, Dialect, connect

ClientFunction = Callable[..., Coroutine[Any, Any, None]]

_SECTION = "Connection"
_OPTIONS = (
    Option("--json", "as_json", help="Write JSON, for programs."),
    Option(
        "--url",
        metavar="URL",
        envvar="ARCP_URL",
        help="Default: ws://127.0.0.1:7777/arcp.",
        section=_SECTION,
    ),
    Option(
        "--token", metavar="TOKEN", envvar="ARCP_TOKEN", help="The bearer token.", section=_SECTION
    ),
    Option(
        "--ca",
        metavar="FILE",
        type=click.Path(path_type=Path),
        envvar="ARCP_CA",
        help="Trust these PEM certificates for wss://.",
        section=_SECTION,
    ),
    Option(
        "--proxy",
        metavar="URL",
        envvar="ARCP_PROXY",
        help="Go through this proxy. `env` takes HTTPS_PROXY and NO_PROXY.",
        section=_SECTION,
    ),
    Option(
        "--secrets-need-tls",
        envvar="ARCP_SECRETS_NEED_TLS",
        help="Refuse to send the token over a network unencrypted.",
        section=_SECTION,
    ),
    Option(
        "--dialect",
        metavar="[v1|rfc1|auto]",
        type=click.Choice(get_args(Dialect)),
        default="v1",
        help="The runtime's wire format.",
        section=_SECTION,
    ),
)


class Client:
    """One command's runtime and output, as the shared options chose them."""

    def __init__(
        self,
        *,
        url: str | None,
        token: str | None,
        ca: Path | None,
        proxy: str | None,
        secrets_need_tls: bool,
        dialect: Dialect = "v1",
        as_json: bool = False,
    ) -> None:
        self._url = url
        self._token = token
        self._ca = ca
        self._proxy = True if proxy and proxy.lower() in ("env", "true") else proxy
        self._secrets_need_tls = secrets_need_tls
        self._dialect = dialect
        self.as_json = as_json
        self.output = Output(as_json)
        # This is said if a signal ends the command, which adds what became of its job.
        self.interruption = "interrupted"

    def connect(self) -> Connecting:
        return connect(
            self._url,
            token=self._token,
            dialect=self._dialect,
            ssl=self._trust(),
            proxy=self._proxy,
            secrets_need_tls=self._secrets_need_tls,
        )

    def _trust(self) -> ssl.SSLContext | None:
        if self._ca is None or not (self._url or "").strip().startswith(("wss:", "https:")):
            return None
        try:
            return ssl.create_default_context(cafile=self._ca.expanduser())
        except OSError as error:
            raise Failure(f"cannot read certificates from {self._ca}: {error.strerror}") from None


def client_command(
    *parameters: Parameter, prepare: Callable[..., dict[str, Any]] = dict
) -> Callable[[ClientFunction], Command]:
    """Make a command of an async function that takes a `Client`, and `parameters` by keyword.

    They first go through `prepare`, while no event loop runs.
    """

    def make(function: ClientFunction) -> Command:
        def start(
            url: str | None,
            token: str | None,
            ca: Path | None,
            proxy: str | None,
            secrets_need_tls: bool,
            dialect: Dialect,
            as_json: bool,
            **own: Any,
        ) -> None:
            client = Client(
                url=url,
                token=token,
                ca=ca,
                proxy=proxy,
                secrets_need_tls=secrets_need_tls,
                dialect=dialect,
                as_json=as_json,
            )
            signals.run_interruptibly(
                function(client, **prepare(**own)), lambda: client.interruption
            )

        return Command(function, [*parameters, *_OPTIONS], callback=start)

    return make
