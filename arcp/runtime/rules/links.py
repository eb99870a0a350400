"""Symbolic links on the way to a path. A sandboxed program may make one wherever it writes."""

import os

from arcp import lease as leases
from arcp.lease import Lease

_MOST_LINKS = 40


def leading_to(path: str) -> dict[str, str]:
    """Each link on the way to an absolute `path`, with its target."""
    links: dict[str, str] = {}
    reached, ahead, followed = "/", path.split("/"), 0
    while ahead and followed < _MOST_LINKS:
        step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        try:
            target = links[step] = os.readlink(step)
        except (OSError, ValueError):
            reached = step
        else:
            reached = "/" if target.startswith("/") else reached
            ahead[:0], followed = target.split("/"), followed + 1
    return links


def made_under(lease: Lease, path: str) -> str | None:
    """A link on the way to `path` that a program with this lease could have made."""
    for link in leading_to(path) if lease.get("fs.write") else ():
        if all(leases.allows(lease, "fs.write", one) for one in (link, os.path.dirname(link))):
            return link
    return None
