"""A job's program in its sandbox, with the proxy and the meter that last as long as it does."""

import errno
import os
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from arcp.errors import InternalError, InvalidRequest, PermissionDenied
from arcp.lease import Lease, allows
from arcp.runtime.agents.programs.launch import Orders
from arcp.runtime.agents.programs.process import Process, Turn
from arcp.runtime.agents.programs.sandbox import bubblewrap, meter, mounts, system
from arcp.runtime.agents.programs.sandbox.confined import Confined
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.agents.programs.sandbox.view import SCRATCH, View
from arcp.runtime.agents.proxy import variables
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import targets

if TYPE_CHECKING:
    from arcp.runtime.agents.proxy.server import Proxy

_PROXY_PORT = 61080  # It is above the range from which Linux picks a free port.


class Enclosure:
    exceeded: str | None = None  # The sandbox was ended for passing this limit.

    def __init__(
        self, job: Job, basics: Basics, sandbox: Sandbox, gateway_port: int | None
    ) -> None:
        self._job = job
        self._basics = basics
        self._sandbox = sandbox
        self._lease = job.row.spec.lease or {}
        self._ports = [_PROXY_PORT + (gateway_port == _PROXY_PORT)]
        self._ports += [] if gateway_port is None else [gateway_port]
        self._proxy: Proxy | None = None

    @property
    def refusal(self) -> str | None:
        """Why the proxy refused the latest request, if it did."""
        error = self._proxy and self._proxy.last_refusal
        return error.message if error else None

    def variables(self) -> dict[str, str]:
        user = mounts.user_name()
        own = dict.fromkeys(("HOME", "TMPDIR", "TEMP"), SCRATCH)
        # Without an address, git refuses to commit.
        own |= {"PATH": system.search_path(), "USER": user, "EMAIL": f"{user}@{mounts.HOST_NAME}"}
        return own | variables.for_proxy(self._lease, self._ports[0])

    def cut_off(self) -> None:
        if self._proxy is not None:
            self._proxy.close()

    @asynccontextmanager
    async def started(self, orders: Orders, turn: Turn) -> AsyncIterator[Process]:
        # A runtime without sandboxes loads no HTTP parser.
        from arcp.runtime.agents.proxy.server import Proxy

        job, basics = self._job, self._basics
        view, cwd = await job.in_thread(self._survey, orders.cwd)
        async with bubblewrap.prepared(view, self._sandbox, self._ports, turn) as prepared:
            job.require_live()
            listener, gateway, *_ = *prepared.listeners, None
            self._proxy = Proxy(job, basics.tasks, basics.settings.limits, listener, gateway)
            ended = threading.Event()
            try:
                metering = partial(self._meter, prepared.process, ended)
                threading.Thread(target=metering, name="arcp-meter", daemon=True).start()
                try:
                    await prepared.gate.open(Orders(orders.argv, cwd, orders.env).encode(None))
                except FileNotFoundError as error:
                    if error.filename != orders.argv[0]:
                        raise OSError(errno.ENOENT, "its cwd does not exist", cwd) from None
                    raise OSError(errno.ENOENT, _why_not_found(orders, cwd, view)) from None
                prepared.gate.close()
                yield prepared.process
            finally:
                self.cut_off()
                try:
                    await prepared.process.end()
                finally:
                    ended.set()

    def _survey(self, cwd: str | None) -> tuple[View, str]:
        hidden, start_directory = self._basics.store.files, targets.start_directory.get()
        view = _view(self._lease, self._sandbox, hidden, start_directory)
        if cwd is not None and cwd.partition("/")[0] == "~":
            raise InvalidRequest(f"the working directory {cwd} starts with ~; give its whole path")
        cwd = SCRATCH if cwd is None else targets.canonical("fs.read", cwd)
        # One that is leased but missing fails later, with the usual error.
        if not (view.has_directory(cwd) or allows(self._lease, "fs.read", cwd)):
            raise PermissionDenied(
                f"the working directory {cwd} is outside the sandbox; the lease, as the policy "
                f"leaves it, needs {cwd}/**",
                details={"namespace": "fs.read", "target": cwd},
            )
        return view, cwd

    def _meter(self, process: Confined, ended: threading.Event) -> None:
        """It has a thread of its own, so that no other work can hold its readings up."""
        loop = self._basics.tasks.loop
        if exceeded := meter.watch(process.init, self._sandbox, ended):
            self.exceeded = exceeded
            with suppress(RuntimeError):  # The loop may have closed.
                loop.call_soon_threadsafe(process.kill)


def _why_not_found(orders: Orders, cwd: str, view: View) -> str:
    name = orders.argv[0]
    places = [""] if "/" in name else os.get_exec_path(orders.env)
    if any(view.has_file(os.path.join(cwd, place, name)) for place in places):
        return "its interpreter is not in the sandbox; check its first line, and its line endings"
    if " " in name:
        return "No such file or directory; no shell splits argv, so give each word as an item"
    if "/" in name and not os.path.isabs(name):
        return f"No such file or directory in its cwd, which is {cwd}"
    return (
        "No such file or directory in the sandbox; for a program outside /usr, name its "
        "directory in arcp.Sandbox(read=)"
    )


async def try_out(sandbox: Sandbox, start_directory: str, what: str) -> None:
    """Raise unless such a sandbox can be made here."""
    try:
        view = _view({}, sandbox, (), start_directory)
        async with bubblewrap.prepared(view, sandbox, [0], nullcontext):
            pass
    except (InternalError, OSError) as error:
        details = error.details if isinstance(error, InternalError) else {}
        problem = error.message if isinstance(error, InternalError) else error
        raise InternalError(f"{what}, but {problem}", retryable=False, details=details) from None


def _view(lease: Lease, sandbox: Sandbox, hidden: Sequence[str], start_directory: str) -> View:
    bubblewrap.require_installed()
    read = cast(Sequence[str], sandbox.read)
    return View(lease, read, hidden, start_directory)
