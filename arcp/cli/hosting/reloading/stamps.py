"""Telling one version of a file from the next."""

import os

Stamp = tuple[int, int, int] | None  # A missing file has none.


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
