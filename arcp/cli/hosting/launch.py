"""From the settings of `arcp serve` to a runtime that is checked and ready to be served."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from arcp.cli.exits import Failure
from arcp.cli.hosting import apps, logbook, overrides, schedules, serving
from arcp.cli.hosting.shutdown import Shutdown
from arcp.runtime.app import Runtime
from arcp.runtime.doors import choice
from arcp.runtime.service.schedule_checks import require_usable

_DEFAULT_STORE = "sqlite:///.arcp/jobs.db"


@dataclass
class Launch:
    """It holds neither the store nor the port until it runs."""

    runtime: Runtime
    settings: Mapping[str, Any]
    stdio: bool
    port: int | None  # There is none for a worker, or on stdio.
    tls: ssl.SSLContext | None

    def run(
        self,
        on_start: Callable[[Shutdown], object] = lambda shutdown: None,
        on_port: Callable[[int], object] = lambda port: None,
        first: Callable[[], Awaitable[object]] | None = None,
    ) -> int:
        """`first` runs on the runtime's own event loop, before the store or the port is taken."""
        runtime, settings = self.runtime, self.settings

        @asynccontextmanager
        async def door() -> AsyncIterator[asyncio.Task[None] | None]:
            if first is not None:
                await first()
            async with self._door(on_port) as session:
                yield session

        grace = settings.get("grace", 30.0)
        with schedules.locating(settings):
            return serving.run(runtime, door(), grace, settings.get("uvloop"), on_start)

    def _door(self, on_port: Callable[[int], object]) -> serving.Door:
        if self.stdio:
            return serving.on_stdio(self.runtime)
        if self.port is None:
            return serving.as_worker(self.runtime)
        host = self.settings.get("host", "127.0.0.1")
        return serving.on_socket(
            self.runtime, host, self.port, self.tls, self.settings.get("doors", ()), on_port
        )

    async def check_schedules(self) -> None:
        """The start would do it too. With a shared store only that can, for the others' agents."""
        host = self.runtime._host
        if not _is_shared(host.settings.store):
            await require_usable(host.schedules, host.settings, host.agents, shared=False)


def prepare(settings: Mapping[str, Any], *, stdio: bool = False) -> Launch:
    runtime = apps.load(*settings["app"]) if "app" in settings else Runtime()
    logbook.start(settings.get("log_level"), settings.get("log_format"))
    overrides.apply(runtime, settings)
    own = runtime._host.settings
    shared = _is_shared(own.store)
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
    if stdio or not listen:
        return Launch(runtime, settings, stdio, port=None, tls=None)
    choice.load(settings.get("doors", ()), served=True)  # A reload must fail before it stops.
    return Launch(runtime, settings, stdio, settings.get("port", 7777), _tls(settings))


def _is_shared(store: str | None) -> bool:
    return (store or "").startswith("postgres")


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
