"""`arcp serve`: its options, and the way of serving that they choose."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument, Option, command

_listening = partial(Option, section="Listening")
_duration = partial(Option, metavar="DURATION", section="Jobs and sessions")
_process = partial(Option, section="Process")


@command(
    Argument("app", required=False, help="module:attribute or file.py. Without it, a gateway."),
    Option(
        "--config",
        "file",
        metavar="FILE",
        type=click.Path(path_type=Path),
        envvar="ARCP_CONFIG",
        help="Settings. Default: arcp.toml.",
    ),
    Option(
        "--store",
        metavar="URL",
        help="memory, sqlite:///FILE or postgresql://… Default: the app's, or .arcp/.",
    ),
    Option(
        "--token",
        "tokens",
        metavar="NAME=TOKEN",
        multiple=True,
        help="Admit a principal. Repeatable.",
    ),
    _listening("--host", metavar="ADDRESS", help="Default: 127.0.0.1."),
    _listening("--port", metavar="N", help="Default: 7777. 0 takes any."),
    _listening("--tls-cert", metavar="FILE", help="PEM certificate chain."),
    _listening("--tls-key", metavar="FILE", help="PEM private key."),
    _listening(
        "--secrets-need-tls/--no-secrets-need-tls",
        default=None,
        help="Keep jobs' keys and the console from unencrypted links.",
    ),
    _listening(
        "--origin",
        "origins",
        metavar="URL",
        multiple=True,
        help="Admit web pages from there. Repeatable.",
    ),
    _listening(
        "--door",
        "doors",
        metavar="NAME",
        multiple=True,
        help="Also serve http, mcp or a2a on that port. Repeatable.",
    ),
    _listening("--stdio", help="Serve one session on stdin and stdout."),
    _listening("--listen/--no-listen", default=None, help="A worker of a cluster needs no port."),
    _duration("--ttl", help="How long a job is kept from its finish."),
    _duration("--input-timeout", help="How long a question waits."),
    _duration("--unload-after", help="How long a waiting durable job stays in memory."),
    _duration("--resume-window", help="How long a lost session may resume."),
    _duration("--heartbeat", help="Between a session's heartbeats."),
    _duration("--node-timeout", help="Until a silent node counts as dead."),
    _duration("--grace", help="For running jobs at a shutdown. Default: 30s."),
    Option(
        "--max-running",
        metavar="N",
        help="Jobs at once; the rest queue.",
        section="Jobs and sessions",
    ),
    Option(
        "--strict/--no-strict",
        default=None,
        help="Follow the specification where the default is more lenient.",
        section="Jobs and sessions",
    ),
    _process("--reload", help="Restart when the app's code or the settings are saved."),
    _process("--log-level", metavar="LEVEL", help="debug, info, warning (default) or error."),
    _process("--log-format", metavar="FORMAT", help="text or json."),
    _process("--uvloop/--no-uvloop", default=None, help="Default: if it is installed."),
)
def serve(
    file: Path | None,
    stdio: bool,
    reload: bool,
    tokens: Sequence[str],
    origins: Sequence[str],
    doors: Sequence[str],
    **flags: Any,
) -> int:
    """Host an app's agents.

    Flags override ARCP_* variables, then arcp.toml, then the app's own settings.
    """
    flags["tokens"] = list(tokens) or None
    flags["origins"] = list(origins) or None
    flags["doors"] = ",".join(doors) or None
    if doors and (stdio or flags["listen"] is False):
        raise Failure("--door needs a port; for MCP on stdin and stdout, run `arcp mcp`")
    if reload and stdio:
        raise Failure("--reload cannot go with --stdio, whose one session would end at a restart")
    # The rest is imported only now, so that `--help` and completion stay quick.
    if reload:
        from arcp.cli.hosting.reloading import supervisor

        return supervisor.run(file, flags)
    from arcp.cli.hosting import config, launch
    from arcp.transport.stdio import reserve_stdio

    settings = config.load(file, flags)
    # The app may print when it is imported, so stdout is reserved before that.
    with reserve_stdio() if stdio else nullcontext():
        return launch.prepare(settings, stdio=stdio).run()
