"""`arcp.Sandbox`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from arcp.errors import InvalidRequest
from arcp.units import Duration, seconds

_LEAST_MEMORY = 16 * 1024**2
_MOST = 2**62


@dataclass(frozen=True, slots=True, kw_only=True)
class Sandbox:
    """What a sandboxed program may read beside its lease, and how much it may use.

    `read` names files and whole directories, such as a tool's installation. `memory` is in bytes,
    `processes` counts threads too, and `cpu` is in seconds. Each is for all that the program starts
    together, and `None` lifts it. Anything else raises `InvalidRequest`.
    """

    read: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = ()
    memory: int | None = 4 * 1024**3
    processes: int | None = 512
    cpu: Duration | None = 3600

    def __post_init__(self) -> None:
        listed = self.read if isinstance(self.read, list | tuple | set) else [self.read]
        object.__setattr__(self, "read", tuple(map(_path, listed)))
        _require_count("memory", self.memory, _LEAST_MEMORY, "bytes, as in 512 * 1024**2")
        _require_count("processes", self.processes, 1, "processes")
        if self.cpu is not None:
            object.__setattr__(self, "cpu", seconds(self.cpu, "a sandbox's cpu"))


def chosen(sandbox: object) -> Sandbox | None:
    """What a `sandbox=` argument stands for."""
    if isinstance(sandbox, Sandbox):
        return sandbox
    if not isinstance(sandbox, bool | None):
        raise InvalidRequest(f"sandbox must be True or an arcp.Sandbox, not {sandbox!r:.200}")
    return Sandbox() if sandbox else None


def _path(given: object) -> str:
    path = os.fsdecode(given) if isinstance(given, str | os.PathLike) else ""
    path = "/" if path == "/**" else path.removesuffix("/**")
    if not path or "\0" in path or "*" in path:
        raise InvalidRequest(f"a sandbox's read takes files and directories, not {given!r:.200}")
    return os.path.expanduser(path)


def _require_count(name: str, value: object, least: int, unit: str) -> None:
    if value is not None and (type(value) is not int or not least <= value <= _MOST):
        raise InvalidRequest(
            f"a sandbox's {name} must be None or a whole number of {unit}, and at least {least}; "
            f"not {value!r:.200}"
        )
