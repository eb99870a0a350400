"""`typed.decode` for a text of any size, as work in short steps."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import ARCPError, InvalidRequest
from arcp.piecewise import pacing
from arcp.piecewise.heap import Hold
from arcp.piecewise.outline import Malformed, Outline
from arcp.piecewise.pacing import Work
from arcp.piecewise.reader import Reader
from arcp.typed import problems, routes

# Pydantic makes an error for each field that each object lacks, however short the object's text.
_BYTES_IN_AN_OBJECT = 128
_BYTES_IN_A_PART = 32  # Python code visits each part of a type that no library reads alone.
_FINER = 16
_MANY_ERRORS = 500


def cost(data: bytes, kind: Any) -> int:
    """Decoding it may take as long as this many bytes usually do."""
    if len(data) > pacing.STEP or routes.msgspec_decoder(kind) is not None:
        return len(data)
    parts = data.count(b",") * _BYTES_IN_A_PART if routes.is_taken_apart(kind) else 0
    return max(len(data), data.count(b"{") * _BYTES_IN_AN_OBJECT, parts)


async def decode(data: bytes, kind: Any, what: str) -> Any:
    """As `typed.decode`, while the loop goes on. The value is then the caller's like any other."""
    if pacing.fits(cost(data, kind)):
        return typed.decode(data, kind, what)
    return await pacing.run(decoded(data, kind, what, Hold()))


def at_once(data: bytes, kind: Any, what: str) -> Any:
    """As `typed.decode`, for a peer's text that `pacing.fits`."""
    try:
        if len(data) <= pacing.TRIFLE:
            return typed.decode(data, kind, what)
        return pacing.uncollected(typed.decode, data, kind, what)
    except InvalidRequest as error:
        problem = error.message
        if isinstance(cause := error.__cause__, problems.Problems) and cause.count > _MANY_ERRORS:
            pacing.rest()
    raise InvalidRequest(problem)  # It has no cause, since that one's frames may hold megabytes.


def decoded(data: bytes, kind: Any, what: str, hold: Hold, *, keep: bool = True) -> Work[Any]:
    """The value stays out of the collector's way until `hold` is released.

    Without `keep` it only checks, and what it returns is of no use.
    """
    window = yield from _window(data, kind)
    if len(data) <= window:
        return at_once(data, kind, what)
    outline = Outline(data, window)
    with refusing(data, what):
        yield from outline.scan()
        return (yield from pacing.steps(_read(outline, kind, hold, keep)))


def _window(data: bytes, kind: Any) -> Work[int]:
    step = pacing.STEP
    for start in range(0, 0 if routes.msgspec_decoder(kind) else len(data), step):
        if cost(data[start : start + step], kind) > step:
            return -(-step // _FINER)
        yield
    return step


def _read(outline: Outline, kind: Any, hold: Hold, keep: bool) -> Work[Any]:
    if outline.root is None:
        return typed.decoder(kind)(outline.data)
    hold.expect(outline.weight)
    if (adapter := routes.pydantic_adapter(kind)) is None:
        return (yield Reader(outline, hold).read(outline.root, kind, "", keep))
    from arcp.piecewise.models import ModelReader  # It imports pydantic.

    return (yield ModelReader(outline, hold).read(outline.root, adapter.core_schema, keep))


@contextmanager
def refusing(data: bytes, what: str) -> Iterator[None]:
    """Turn an error in reading `data` into the one that `typed.decode` raises."""
    try:
        yield
    except ARCPError:
        raise
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # They hold what was built so far.
        problem = problems.describe(error)
        if isinstance(error, Malformed) or problem.startswith(("JSON is malformed", "Input data")):
            typed.decode(data, msgspec.Raw, what)  # A piece's error has the wrong place in it.
        raise InvalidRequest(f"{what}: {problem or 'JSON is malformed'}") from None
