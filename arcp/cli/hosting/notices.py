"""What a server tells the person who started it, apart from its log."""

import sys
from contextlib import suppress


def say(line: str) -> None:
    with suppress(OSError):  # A reader that has left must not spoil a shutdown or a reload.
        print(line, file=sys.stderr, flush=True)
