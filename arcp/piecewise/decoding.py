"""`typed.decode` for a text of any size, as work in short steps."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.piecewise import pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.outline import Malformed, Outline
from arcp.piecewise.pacing import Work
from arcp.piecewise.reader import Reader


async def decode(data: bytes, kind: Any, what: str) -> Any:
    """As `typed.decode`, while the loop goes on. The value is then the caller's like any other."""
    if pacing.fits(len(data)):
        return typed.decode(data, kind, what)
    return await pacing.run(decoded(data, kind, what, Hold()))


def decoded(data: bytes, kind: Any, what: str, hold: Hold) -> Work[Any]:
    """The value stays out of the collector's way until `hold` is released."""
    outline = Outline(data)
    with refusing(data, what):
        if len(data) > pacing.STEP:
            yield from outline.scan()
        return (yield from pacing.steps(read(outline, kind, hold, keep=True)))


def read(outline: Outline, kind: Any, hold: Hold, *, keep: bool) -> Work[Any]:
    """Without `keep` it only checks, and what it returns is of no use."""
    if outline.root is None:
        return typed.decoder(kind)(outline.data)
    hold.expect(outline.weight)
    if (adapter := typed.pydantic_adapter(kind)) is None:
        return (yield Reader(outline, hold).read(outline.root, kind, "", keep))
    from arcp.piecewise.models import ModelReader  # It imports pydantic.

    return (yield ModelReader(outline, hold).read(outline.root, adapter.core_schema, keep))


@contextmanager
def refusing(data: bytes, what: str) -> Iterator[None]:
    """Turn an error in reading `data` into the one that `typed.decode` raises."""
    try:
        yield
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        traceback.clear_frames(error.__traceback__)  # They hold what was built so far.
        problem = typed.describe(error)
        if isinstance(error, Malformed) or problem.startswith(("JSON is malformed", "Input data")):
            typed.decode(data, msgspec.Raw, what)  # A piece's error has the wrong place in it.
        raise InvalidRequest(f"{what}: {problem or 'JSON is malformed'}") from None
