"""Opening a path that was checked, whatever has been swapped into it since."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress


def open_without_links(path: str, flags: int, may_make: Callable[[str], bool]) -> int:
    """`path` had no links when it was checked, so one met now was swapped in since."""
    if os.open not in os.supports_dir_fd:  # Windows cannot open below a descriptor.
        return os.open(path, flags | getattr(os, "O_BINARY", 0), 0o666)
    *parents, name = path.split("/")
    through = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as opened:
        directory = os.open("/", through)
        opened.callback(os.close, directory)
        for depth, part in enumerate(parents[1:], 2):
            if flags & os.O_CREAT and may_make("/".join(parents[:depth])):
                with suppress(OSError):  # It exists, or opening it will say what is wrong.
                    os.mkdir(part, dir_fd=directory)
            directory = os.open(part, through, dir_fd=directory)
            opened.callback(os.close, directory)
        return os.open(name or ".", flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=directory)
