"""Questions about absolute paths that have no `.`, `..` or closing slash."""

import os
from collections.abc import Container, Iterator

_MOST_LINKS = 40


def upwards(path: str) -> Iterator[str]:
    """The path itself, and then each directory that it lies in."""
    while path != "/":
        yield path
        path = os.path.dirname(path)
    yield path


def nearest(path: str, roots: Container[str]) -> str | None:
    """The innermost of `roots` that is `path`, or holds it."""
    return next((above for above in upwards(path) if above in roots), None)


def holds(root: str, path: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")


def links_to(path: str) -> dict[str, str]:
    """Each symbolic link on the way to `path`, with its target."""
    links: dict[str, str] = {}
    reached, ahead = "/", path.split("/")
    for _ in range(_MOST_LINKS):
        while ahead:
            step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
            if os.path.islink(step):
                target = links[step] = os.readlink(step)
                reached, ahead = (
                    "/" if target.startswith("/") else reached,
                    [
                        *target.split("/"),
                        *ahead,
                    ],
                )
                break
            reached = step
    return links
