"""Making a sandbox, up to where its launcher waits for orders."""

import asyncio
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from arcp.errors import InternalError
from arcp.runtime.agents.programs import launch
from arcp.runtime.agents.programs.launch import Gate
from arcp.runtime.agents.programs.process import STDERR, Turn, running
from arcp.runtime.agents.programs.sandbox import meter
from arcp.runtime.agents.programs.sandbox.confined import Confined
from arcp.runtime.agents.programs.sandbox.mounts import HOST_NAME, Mounts
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.agents.programs.sandbox.view import View

UNAVAILABLE = "sandbox_unavailable"

_PATIENCE = 60.0
_LAUNCHER = "/.launcher.py"
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--new-session", "--die-with-parent", "--hostname", HOST_NAME, "--chdir", "/"),
)
_INSTALL = "install bubblewrap 0.10 or later, as with `apt install bubblewrap`"
_ALLOW = (
    "let it make user namespaces. Docker: run with --security-opt seccomp=unconfined, "
    "apparmor=unconfined and systempaths=unconfined. Ubuntu 24.04: give bwrap an AppArmor profile "
    "with `userns`. Elsewhere: set the sysctls user.max_user_namespaces and "
    "kernel.unprivileged_userns_clone above 0"
)
_SIGNS_OF_A_BAN = ("namespace", "id map", "loopback", "mount proc", "not permitted", "slave")


@dataclass(frozen=True, slots=True)
class Prepared:
    process: Confined
    gate: Gate
    listeners: list[socket.socket]  # There is one for each port, in the sandbox's network.


def require_installed() -> str:
    """The path of bubblewrap."""
    if sys.platform != "linux":
        raise _unavailable(
            "it needs Linux; run the runtime in a Linux container or virtual machine"
        )
    if not launch.is_possible():
        raise _unavailable("it needs a Python interpreter, and this app is frozen or zipped")
    if (found := shutil.which("bwrap")) is None:
        raise _unavailable(f"bwrap is not on the PATH; {_INSTALL}")
    return found


@asynccontextmanager
async def prepared(
    view: View, sandbox: Sandbox, ports: Sequence[int], turn: Turn
) -> AsyncIterator[Prepared]:
    """Enter it on the loop's thread, since a sandbox dies with the thread that made it."""
    bwrap, process = require_installed(), Confined()
    async with AsyncExitStack() as stack:
        async with turn():
            with ExitStack() as until_started:
                gate = stack.enter_context(Gate(process.kill))
                mounts = Mounts(view, sandbox.memory, until_started)
                argv = [bwrap, *_ISOLATION, *mounts.arguments]
                argv += ["--ro-bind", launch.SCRIPT, _LAUNCHER, "--remount-ro", "/"]
                argv += gate.command(_LAUNCHER, ports)
                passed = [gate.descriptor, *mounts.descriptors]
                # What bubblewrap starts with stays readable in /proc/1/environ.
                env = launch.own_variables()
                await stack.enter_async_context(running(process, argv, env, passed=passed))
        gate.note_started()
        try:
            async with asyncio.timeout(_PATIENCE):
                if (ready := await gate.ready()) is None:
                    raise _failure(await _complaint(process))
        except TimeoutError:
            raise InternalError(f"a sandbox was not ready within {_PATIENCE:g} s") from None
        pid, listeners = ready
        for listener in listeners:
            stack.enter_context(listener)
        process.note_launcher(pid)
        meter.limit(pid, sandbox)
        with suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "w") as score:
            score.write("1000")  # A machine that runs out of memory must not pick the runtime.
        yield Prepared(process, gate, listeners)


async def _complaint(process: Confined) -> str:
    said = b""
    while more := await process.read(STDERR):
        said += more
    return " ".join(os.fsdecode(said).split())[-500:] or f"status {await process.wait()}"


def _failure(complaint: str) -> InternalError:
    if "unknown option" in complaint.lower():
        return _unavailable(f"bubblewrap is too old ({complaint}); {_INSTALL}")
    if any(sign in complaint for sign in _SIGNS_OF_A_BAN):
        return _unavailable(f"this system forbids bubblewrap ({complaint}); {_ALLOW}")
    return InternalError(f"a sandbox could not be made: {complaint}", retryable=False)


def _unavailable(why: str) -> InternalError:
    details = {"cause": UNAVAILABLE}
    return InternalError(f"no sandbox can be made: {why}", retryable=False, details=details)
