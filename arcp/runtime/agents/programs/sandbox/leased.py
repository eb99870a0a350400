"""The files and directories that a lease grants whole, which alone can be mounted."""

import os
from dataclasses import dataclass

from arcp.errors import InvalidRequest, PermissionDenied
from arcp.lease import Lease
from arcp.runtime.agents.programs.sandbox import trees

_MOST_MOUNTS = 256  # The time of a start grows with the square of their number.
_KERNELS = ("/proc", "/dev", "/sys")


@dataclass(frozen=True, slots=True)
class Grant:
    namespace: str
    pattern: str
    path: str
    is_tree: bool

    def __str__(self) -> str:
        return f"{self.namespace} {self.pattern!r:.200}"

    @property
    def writes(self) -> bool:
        return self.namespace == "fs.write"

    @property
    def details(self) -> dict[str, str]:
        return {"namespace": self.namespace, "pattern": self.pattern}


def grants(lease: Lease) -> list[Grant]:
    """Less those that another covers. What may be written may be read."""
    found: dict[str, Grant] = {}
    whole: set[str] = set()
    for namespace in ("fs.write", "fs.read"):
        listed = [_grant(namespace, pattern) for pattern in lease.get(namespace, ())]
        for grant in sorted(listed, key=lambda one: (len(one.path), not one.is_tree)):
            if trees.nearest(grant.path, whole) is None and grant.path not in found:
                _require_mountable(grant)
                found[grant.path] = grant
                whole.update([grant.path] if grant.is_tree else [])
    if len(found) > _MOST_MOUNTS:
        raise InvalidRequest(
            f"the lease has {len(found)} paths, and a sandbox mounts at most {_MOST_MOUNTS}; "
            "lease their directories, as dir/**"
        )
    return list(found.values())


def reaches_the_kernel(path: str) -> bool:
    """Through these a program would see the runtime's process, or the machine's disks."""
    return path == "/" or trees.nearest(path, _KERNELS) is not None


def _grant(namespace: str, pattern: str) -> Grant:
    fixed, star, _ = pattern.partition("*")
    path = (fixed.rpartition("/")[0] if star else fixed) or "/"
    is_tree = bool(star) and set(pattern.removeprefix(path).strip("/").split("/")) == {"**"}
    return Grant(namespace, pattern, path, is_tree)


def _require_mountable(grant: Grant) -> None:
    if not grant.is_tree and ("*" in grant.pattern or os.path.isdir(grant.path)):
        example = grant.path.rstrip("/") or "dir"
        raise InvalidRequest(
            f"a sandbox cannot mount {grant} without granting more; the lease, as the policy "
            f"leaves it, may name single files, or a whole directory as {example:.200}/**",
            details=grant.details,
        )
    is_new_file = grant.writes and not (grant.is_tree or os.path.lexists(grant.path))
    if is_new_file and "." not in os.path.basename(grant.path):
        raise InvalidRequest(
            f"a sandbox cannot mount {grant}, which is missing and may be meant as a directory; "
            f"lease {grant.path:.200}/**, or make the file first",
            details=grant.details,
        )
    if reaches_the_kernel(grant.path):
        raise PermissionDenied(
            f"a sandbox cannot mount {grant}, since it reaches /proc, /dev or /sys; lease the "
            "directories that the program needs, as dir/** or ./**",
            details=grant.details,
        )
