"""An artifact's name, which a reader may save it under."""

import os
import re
from contextlib import suppress
from pathlib import PurePath

from arcp.errors import InvalidRequest

_LONGEST = 255
# A lone surrogate stands for a byte of a path that is not UTF-8.
_UNFIT = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def checked(name: object) -> str:
    if not isinstance(name, str):
        raise InvalidRequest(f"an artifact's name is text, not a {type(name).__name__}")
    if name in ("", ".", "..") or _UNFIT.search(name):
        raise InvalidRequest(
            "an artifact's name is a plain file name, with no slash, backslash or control "
            f"character, not {name!r:.80}"
        )
    if (size := len(name.encode())) > _LONGEST:
        raise InvalidRequest(f"an artifact's name takes at most {_LONGEST} bytes, not {size}")
    return str.__str__(name)


def chosen(given: str | None, source: object) -> str | None:
    """The name that was given, or else a path's own, which is mended and never refused."""
    if given is not None:
        return checked(given)
    if isinstance(source, os.PathLike):
        with suppress(InvalidRequest):
            return checked(_UNFIT.sub("_", PurePath(os.fsdecode(source)).name))
    return None
