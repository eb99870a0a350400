"""`arcp serve`: its options, and a runtime made from them."""

import ssl
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument, Option, command

_DEFAULT_STORE = "sqlite:///.arcp/jobs.db"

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
    _process("--log-level", metavar="LEVEL", help="debug, info, warning (default) or error."),
    _process("--log-format", metavar="FORMAT", help="text or json."),
    _process("--uvloop/--no-uvloop", default=None, help="Default: if it is installed."),
)
def serve(
    file: Path | None, stdio: bool, tokens: Sequence[str], origins: Sequence[str], **flags: Any
) -> int:
    """Host an app's agents.

    Flags override ARCP_* variables, then arcp.toml, then the app's own settings.
    """
    # The runtime is imported only now, so that `--help` and completion stay quick.
    from arcp.cli.hosting import config
    from arcp.transport.stdio import reserve_stdio

    flags["tokens"] = list(tokens) or None
    flags["origins"] = list(origins) or None
    settings = config.load(file, flags)
    # The app may print when it is imported, so stdout is reserved before that.
    with reserve_stdio() if stdio else nullcontext():
        return _serve(settings, stdio)


def _serve(settings: Mapping[str, Any], stdio: bool) -> int:
    from arcp.cli.hosting import apps, logbook, overrides, serving
    from arcp.runtime.app import Runtime

    runtime = apps.load(*settings["app"]) if "app" in settings else Runtime()
    logbook.start(settings.get("log_level"), settings.get("log_format"))
    overrides.apply(runtime, settings)
    own = runtime._host.settings
    shared = (own.store or "").startswith("postgres")
    if "app" not in settings and not shared:
        raise Failure(
            "name an APP, as `arcp serve agents.py`; a gateway without one needs "
            "--store postgresql://…"
        )
    listen = settings.get("listen", True)
    if not listen and (stdio or not shared):
        raise Failure("--no-listen is for a worker: it needs --store postgresql://… and no --stdio")
    if own.store is None:
        if own.credentials is not None and not own.secret_key:
            raise Failure(
                "this app issues credentials, which are sealed in .arcp/ with a secret key: "
                "set ARCP_SECRET_KEY, or keep nothing with --store memory"
            )
        runtime._configure(store=_DEFAULT_STORE)
    door: serving.Door
    if stdio:
        door = serving.on_stdio(runtime)
    elif listen:
        host, port = settings.get("host", "127.0.0.1"), settings.get("port", 7777)
        door = serving.on_socket(runtime, host, port, _tls(settings))
    else:
        door = serving.as_worker(runtime)
    return serving.run(runtime, door, settings.get("grace", 30.0), settings.get("uvloop"))


def _tls(settings: Mapping[str, Any]) -> ssl.SSLContext | None:
    cert, key = settings.get("tls_cert"), settings.get("tls_key")
    if cert is None:
        if key is not None:
            raise Failure("--tls-key needs --tls-cert")
        return None

    def no_password() -> str:
        raise Failure(f"the key in {key or cert} is encrypted; give one without a passphrase")

    for path in filter(None, (cert, key)):
        path.open().close()  # The ssl module would not say which file it cannot read.
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, no_password)
    except ssl.SSLError as error:
        raise Failure(
            f"{cert} and {key or 'the key in it'} are not a PEM certificate and its key "
            f"({error.reason or 'unreadable'})"
        ) from None
    return context
