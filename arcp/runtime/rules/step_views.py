"""A job's steps as its readers see them. Their values, arguments and errors are never shown."""

import msgspec

from arcp.runtime.rules import recording
from arcp.wire import teams

LONGEST_NAME = 200

_STATES = {
    recording.START: "started",
    recording.VALUE: "succeeded",
    recording.ERROR: "failed",
    recording.CANCEL: "cancelled",
    recording.FORGET: "forgotten",
}
_STEP = f"{recording.STEP}_"


class _Head(msgspec.Struct, gc=False):
    """These fields of a `recording.Entry` may be shown."""

    what: str
    call: str
    scope: str = ""
    name: str = ""
    took: float | None = None


_decode = msgspec.json.Decoder(_Head).decode


def step_of(stored: bytes) -> teams.Step | None:
    """`None` for an entry that says nothing of a step."""
    entry = _decode(memoryview(stored)[: stored.index(b"\n")])
    if not entry.call.startswith(_STEP) or entry.what not in _STATES:
        return None
    around = [call for call in entry.scope.split("/") if call.startswith(_STEP)]
    nth_try = entry.call.partition(".")[2]
    return teams.Step(
        id=entry.call,
        name=entry.name[:LONGEST_NAME],
        state=_STATES[entry.what],
        parent=around[-1] if around else None,
        took=entry.took,
        nth_try=int(nth_try) if nth_try else None,
    )
