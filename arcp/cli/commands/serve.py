"""`arcp serve`: its options, and a runtime made from them."""

import ssl
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from arcp.cli.exits import Failure, guarded

_DEFAULT_STORE = "sqlite:///.arcp/jobs.db"


def _option(metavar: str, help: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


def _time(help: str) -> Any:
    return _option("DURATION", help, "Jobs and sessions")


@guarded
def serve(
    app: Annotated[
        str | None,
        typer.Argument(metavar="APP", help="module:attribute or file.py. Without it, a gateway."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="ARCP_CONFIG", help="Settings. Default: arcp.toml."),
    ] = None,
    store: Annotated[
        str | None,
        _option("URL", "memory, sqlite:///FILE or postgresql://… Default: the app's, or .arcp/."),
    ] = None,
    tokens: Annotated[
        list[str] | None, _option("NAME=TOKEN", "Admit a principal. Repeatable.", None, "--token")
    ] = None,
    host: Annotated[str | None, _option("ADDRESS", "Default: 127.0.0.1.", "Listening")] = None,
    port: Annotated[str | None, _option("N", "Default: 7777. 0 takes any.", "Listening")] = None,
    tls_cert: Annotated[str | None, _option("FILE", "PEM certificate chain.", "Listening")] = None,
    tls_key: Annotated[str | None, _option("FILE", "PEM private key.", "Listening")] = None,
    origins: Annotated[
        list[str] | None,
        _option("URL", "Admit web pages from there. Repeatable.", "Listening", "--origin"),
    ] = None,
    stdio: Annotated[
        bool,
        typer.Option(
            "--stdio", help="Serve one session on stdin and stdout.", rich_help_panel="Listening"
        ),
    ] = False,
    listen: Annotated[
        bool | None,
        typer.Option(help="A worker of a cluster needs no port.", rich_help_panel="Listening"),
    ] = None,
    ttl: Annotated[str | None, _time("How long a job is kept from its finish.")] = None,
    input_timeout: Annotated[str | None, _time("How long a question waits.")] = None,
    resume_window: Annotated[str | None, _time("How long a lost session may resume.")] = None,
    heartbeat: Annotated[str | None, _time("Between a session's heartbeats.")] = None,
    node_timeout: Annotated[str | None, _time("Until a silent node counts as dead.")] = None,
    grace: Annotated[str | None, _time("For running jobs at a shutdown. Default: 30s.")] = None,
    max_running: Annotated[
        str | None, _option("N", "Jobs at once; the rest queue.", "Jobs and sessions")
    ] = None,
    log_level: Annotated[
        str | None, _option("LEVEL", "debug, info, warning (default) or error.", "Process")
    ] = None,
    log_format: Annotated[str | None, _option("FORMAT", "text or json.", "Process")] = None,
    uvloop: Annotated[
        bool | None, typer.Option(help="Default: if it is installed.", rich_help_panel="Process")
    ] = None,
) -> int:
    """Host an app's agents.

    Flags override ARCP_* variables, then arcp.toml, then the app's own settings.
    """
    flags = {name: value for name, value in locals().items() if name not in ("config", "stdio")}

    from arcp.cli.hosting import config as configuration
    from arcp.transport.stdio import reserve_stdio

    settings = configuration.load(config, flags)
    # Before the app is imported, since it may print.
    with reserve_stdio() if stdio else nullcontext():
        return _serve(settings, stdio)


def _serve(settings: Mapping[str, Any], stdio: bool) -> int:
    from arcp.cli.hosting import apps, logbook, serving
    from arcp.runtime.app import Runtime

    runtime = apps.load(*settings["app"]) if "app" in settings else Runtime()
    logbook.start(settings.get("log_level"), settings.get("log_format"))
    apps.configure(runtime, settings)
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
        place = settings.get("host", "127.0.0.1"), settings.get("port", 7777)
        door = serving.on_socket(runtime, *place, _tls(settings))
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
        path.open().close()  # ssl would not say which file it cannot read
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, no_password)
    except ssl.SSLError as error:
        raise Failure(
            f"{cert} and {key or 'the key in it'} are not a PEM certificate and its key "
            f"({error.reason or 'unreadable'})"
        ) from None
    return context
