"""Questions about absolute paths that have no `.`, `..` or closing slash."""

import os
from collections.abc import Container, Iterator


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
