"""Resuming a session on a new connection, in the form of either text."""

import contextlib
import time

from arcp_conformance.check import Failure, Skip
from arcp_conformance.frames import Frame
from arcp_conformance.runtime.session import Session
from arcp_conformance.runtime.target import Bench

Attempt = tuple[Session, Frame]


async def by_hello(bench: Bench, old: Session, after: int, **changes: str) -> Attempt:
    """v1.0's form."""
    new = await bench.connect(old.offered)
    return new, await new.greet(new.hello(resume=old.resume_block(after) | changes))


async def by_message(bench: Bench, old: Session, after: int, **changes: str) -> Attempt:
    """v1.1's form. It names two fields and shows no example, so the rest of a hello goes too."""
    new = await bench.connect(old.offered)
    new.id = old.id
    return new, await new.greet(new.hello(**old.resume_block(after) | changes), "session.resume")


async def try_resume(bench: Bench, old: Session, after: int, **changes: str) -> Attempt:
    """In v1.0's form, or in v1.1's if the runtime ignores or does not know that one."""

    def understood(attempt: Attempt) -> bool:
        new, answer = attempt
        return new.id in (None, old.id) and answer.get("payload.code") != "INVALID_REQUEST"

    first = await by_hello(bench, old, after, **changes)
    if not understood(first):
        with contextlib.suppress(Failure):
            if understood(second := await by_message(bench, old, after, **changes)):
                return second
    return first


def resumed(old: Session, attempt: Attempt) -> Session:
    """The new session of an attempt that has to succeed."""
    new, answer = attempt
    window = old.welcome.get("payload.resume_window_sec")
    # The runtime's clock began a little before the suite saw the last message.
    late = window and time.monotonic() - old.wire.last_message_at > 0.8 * window
    if late and answer.type != "session.welcome":
        raise Skip("the resume went too slowly to tell: lengthen the resume window")
    answer.is_a("session.welcome").has("session_id", old.id)
    return new


async def resume(bench: Bench, old: Session, after: int) -> Session:
    return resumed(old, await try_resume(bench, old, after))
