"""What blocking code may store as an artifact."""

import os
from collections.abc import Iterable
from typing import IO, cast

from arcp import pieces
from arcp.blocking.portal import from_caller

Source = pieces.Source | IO[bytes] | Iterable[bytes]


def as_async(data: Source) -> pieces.Source:
    if isinstance(data, bytes | bytearray | memoryview | str | os.PathLike):
        return data
    if (read := getattr(data, "read", None)) is not None:  # Iterating would go line by line.
        return from_caller(iter(lambda: read(pieces.PIECE) or b"", b""))
    if isinstance(data, Iterable) and not isinstance(data, dict):
        return from_caller(data)
    return cast(pieces.Source, data)  # Anything unusable is refused by name further on.
